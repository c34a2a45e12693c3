#!/bin/sh
# @SIGNATURE@.
# Runs at every stop of every conversation, so Python starts only for one that has a loop.
input=$(cat)
[ -z "$PYTEST_UNTIL_CHILD" ] || exit 0
for marker in "$HOME"/.until/armed/*; do
    case $input in *\""${marker##*/}"\"*)
        [ -e "$marker" ] || exit 0
        python=@PYTHON@ main=@PACKAGE@/frontends/stop_hook/__main__.py
        set -- stop "${1:-claude}" "$HOME/.until/sessions/${marker##*/}/work/understudy/socket"
        # By its path it starts in a third of the time, but an upgrade may have moved it.
        if [ -f "$main" ]; then set -- -S "$main" "$@"; else set -- -m pytest_until.frontends.stop_hook "$@"; fi
        [ -x "$python" ] && exec "$python" -P "$@" <<END
$input
END
        echo '{"systemMessage": "until: the Python that do-until was set up with is gone, so nothing was verified. Run do-until setup again."}'
        exit 0
    esac
done
