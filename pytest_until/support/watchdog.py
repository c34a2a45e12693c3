"""End this process's children when it dies without a chance to do so itself, as under SIGKILL.

The watchdog is a shell in a session of its own. It reads the list of children from a pipe, which the system
closes when this process dies, and it starts Python only if the last list was not empty.
"""

import atexit
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from pytest_until.support import process_tree

WATCH = 'last=; while read -r line; do last=$line; done; [ -z "$last" ] || exec "$@" $last'
ESCALATION = ((signal.SIGINT, 0.7), (signal.SIGTERM, 0.5), (signal.SIGKILL, 2.0))
POLL_S = 0.02

_children: dict[str, int | None] = {}  # their markers, and their sessions where those are certain
_watchdog: subprocess.Popen[bytes] | None = None
_changing = threading.RLock()


def watch(token: str, session: int | None = None) -> None:
    """Have the processes with this marker, or in this session, ended if this process dies."""
    with _changing:
        _children[token] = session
        _send_list()


def release(token: str) -> None:
    """Take back a `watch`."""
    with _changing:
        if token in _children:
            del _children[token]
            _send_list()


@contextmanager
def own_pids() -> Iterator[set[int]]:
    """Give the watchdog's id, if there is one. No other starts while the block is open."""
    with _changing:
        yield {_watchdog.pid} if _watchdog else set()


def _send_list() -> None:
    global _watchdog
    if _watchdog is None or _watchdog.poll() is not None:
        _watchdog = subprocess.Popen(
            ["/bin/sh", "-c", WATCH, "until-watchdog", sys.executable, "-P", "-m", __name__],
            bufsize=0,
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    assert _watchdog.stdin
    line = " ".join(f"{token}:{session or ''}" for token, session in _children.items())
    with suppress(BrokenPipeError):  # it was killed just now; the next list starts another
        _watchdog.stdin.write(f"{line}\n".encode())


@atexit.register
def _leave_no_orphan() -> None:
    """A container's first process may never reap one."""
    if _watchdog and not _children:
        with _changing, _watchdog:
            _watchdog.kill()


def _end(children: Sequence[str]) -> None:
    pairs = [child.split(":") for child in children]
    tokens, sessions = [token for token, _ in pairs], [int(session) for _, session in pairs if session]
    process_tree.escalate(
        lambda: process_tree.marked(*tokens, sessions=sessions), lambda: time.sleep(POLL_S), ESCALATION
    )


if __name__ == "__main__":
    _end(sys.argv[1:])
