"""What the hook scripts run, with `stop|prompt CLIENT [SOCKET]`: as a module, or by its path with `-S`.

Whatever happens, it prints one JSON object and exits 0. A client ignores a reply that follows a stray line,
and takes exit status 2 for a block. Most stops are only handed on, so it imports next to nothing.
"""

import _socket
import marshal
import os
import sys


def main(event: str, client: str, understudy: str = "") -> None:
    with os.fdopen(os.dup(1), "w") as channel:
        os.dup2(2, 1)  # the project's hooks may print
        payload = sys.stdin.buffer.read()
        if not (understudy and (reply := ask(understudy, client, payload))):
            if sys.flags.no_site:
                import site

                site.main()
            from pytest_until.frontends.stop_hook.answers import answer

            reply = answer(event, client, payload)
        channel.write(reply)


def ask(understudy: str, client: str, payload: bytes) -> str:
    """Return the reply of the process that waits at this socket, or "" if nobody is there."""
    connection = _socket.socket(_socket.AF_UNIX)
    try:
        os.chdir(os.path.dirname(understudy))  # a socket's path must be short
        connection.connect(os.path.basename(understudy))
        connection.sendall(marshal.dumps((client, payload, dict(os.environ))))
        return b"".join(iter(lambda: connection.recv(1 << 16), b"")).decode()
    except OSError:
        return ""
    finally:
        connection.close()
        os.chdir("/")


if __name__ == "__main__":
    main(*sys.argv[1:4])
