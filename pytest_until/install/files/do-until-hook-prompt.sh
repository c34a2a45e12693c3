#!/bin/sh
# @SIGNATURE@.
# Hands the raw text of /until and /sprint-until to pytest-until, on standard input.
python=@PYTHON@
[ -x "$python" ] && exec "$python" -P -m pytest_until.frontends.stop_hook prompt claude
cat > /dev/null
echo '{"decision": "block", "reason": "until: the Python that do-until was set up with is gone, so nothing was started. Run do-until setup again."}'
