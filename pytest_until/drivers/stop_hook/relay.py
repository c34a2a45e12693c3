"""Hand a stop to the process that `understudy` left waiting. This module must import next to nothing."""

import marshal
import os
import socket
from contextlib import chdir, suppress

FOLDER, SOCKET = "work/understudy", "socket"


def ask(session_folder: str, client: str, payload: bytes) -> str:
    """Return its reply, or "" if nobody is there."""
    with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        with chdir(f"{session_folder}/{FOLDER}"):  # a socket's path must be short
            connection.connect(SOCKET)
        connection.sendall(marshal.dumps((client, payload, dict(os.environ))))
        with connection.makefile("rb") as stream:
            return stream.read().decode()
    return ""
