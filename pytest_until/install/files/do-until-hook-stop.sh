#!/bin/sh
# @SIGNATURE@.
# Runs at every stop of every conversation, so Python starts only for one that has a loop.
input=$(cat)
[ -z "$PYTEST_UNTIL_CHILD" ] || exit 0
for marker in "$HOME"/.until/armed/*; do
    case $input in *\""${marker##*/}"\"*)
        [ -e "$marker" ] || exit 0
        python=@PYTHON@
        [ -x "$python" ] && exec "$python" -P -m pytest_until.frontends.stop_hook stop "${1:-claude}" <<END
$input
END
        echo '{"systemMessage": "until: the Python that do-until was set up with is gone, so nothing was verified. Run do-until setup again."}'
        exit 0
    esac
done
