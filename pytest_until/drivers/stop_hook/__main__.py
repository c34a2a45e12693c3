"""What the hook scripts run: `python -m pytest_until.drivers.stop_hook stop|prompt CLIENT [FOLDER]`.

Whatever happens, it prints one JSON object and exits 0. A client ignores a reply that follows a stray line,
and takes exit status 2 for a block.
"""

import os
import sys

from pytest_until.drivers.stop_hook import relay


def main(event: str, client: str, session_folder: str = "") -> None:
    with os.fdopen(os.dup(1), "w") as channel:
        os.dup2(2, 1)  # the project's hooks may print
        payload = sys.stdin.buffer.read()
        if not (session_folder and (reply := relay.ask(session_folder, client, payload))):
            from pytest_until.drivers.stop_hook.answers import answer

            reply = answer(event, client, payload)
        channel.write(reply)


if __name__ == "__main__":
    main(*sys.argv[1:4])
