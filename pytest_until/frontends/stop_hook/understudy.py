"""A process that loads the judge while the agent works, and answers the next stop. It only saves time.

It has loaded none of the project, serves once, and exits when its folder goes, or after an hour.
"""

import importlib
import marshal
import os
import shutil
import signal
import socket
import sys
import threading
import time
from contextlib import suppress

from pytest_until.checks.launcher import STANDBY_LIFE_S
from pytest_until.checks.lingering import Lingering
from pytest_until.frontends.stop_hook.session import Session

FOLDER, SOCKET = "work/understudy", "socket"  # the hook script knows them too
PRELOADED = ("pytest_until.frontends.stop_hook.stopping", "pytest_until.judge.objections", "dotenv.parser")
POLL_S = 0.5


def leave(session: Session) -> None:
    folder = session.folder / FOLDER
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        folder.mkdir()
        Lingering.start([sys.executable, "-P", "-m", f"{__package__}.understudy"], folder, os.environ, folder)


def serve() -> None:
    from pytest_until.frontends.stop_hook.answers import answer

    for name in PRELOADED:
        importlib.import_module(name)
    if connection := _next_stop():
        os.chdir("/")
        with connection.makefile("rb") as stream:
            client, payload, environment = marshal.load(stream)
        os.environ.clear()
        os.environ.update(environment)
        threading.Thread(target=_end_with_the_hook, args=(connection,), daemon=True).start()
        connection.sendall(answer("stop", client, payload).encode())
        connection.shutdown(socket.SHUT_WR)


def _next_stop() -> socket.socket | None:
    expires = time.time() + STANDBY_LIFE_S
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(SOCKET)
        listener.listen(1)
        listener.settimeout(POLL_S)
        while os.path.exists(SOCKET) and time.time() < expires:
            with suppress(TimeoutError):
                return listener.accept()[0]
    return None


def _end_with_the_hook(connection: socket.socket) -> None:
    """The client ends the hook on Esc or on its timeout, and knows nothing of this process."""
    with suppress(OSError):
        connection.recv(1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    serve()
