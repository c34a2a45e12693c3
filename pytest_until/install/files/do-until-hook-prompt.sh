#!/bin/sh
# @SIGNATURE@.
# Hands the raw text of /until and /sprint-until to pytest-until, on standard input.
input=$(cat)
# Codex runs this for every prompt, so Python starts only for one that may be ours.
if [ "$1" = codex ]; then
    [ -z "$PYTEST_UNTIL_CHILD" ] || exit 0
    case $input in *'$until'* | *'$sprint-until'*) ;; *) exit 0 ;; esac
fi
python=@PYTHON@
[ -x "$python" ] && exec "$python" -P -m pytest_until.frontends.stop_hook prompt "${1:-claude}" <<END
$input
END
echo '{"decision": "block", "reason": "until: the Python that do-until was set up with is gone, so nothing was started. Run do-until setup again."}'
