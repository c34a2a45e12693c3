"""What the hook scripts run, with `stop|prompt CLIENT`.

Whatever happens, it prints one JSON object and exits 0. A client ignores a reply that follows a stray line,
and takes exit status 2 for a block.
"""

import os
import sys

from pytest_until.frontends.stop_hook.answers import answer


def main(event: str, client: str) -> None:
    with os.fdopen(os.dup(1), "w") as channel:
        os.dup2(2, 1)  # the project's hooks may print
        channel.write(answer(event, client, sys.stdin.buffer.read()))


if __name__ == "__main__":
    main(*sys.argv[1:3])
