"""End this process's children when it dies without a chance to do so itself, as under SIGKILL.

The watchdog is a shell in a session of its own. It reads the list of children from a pipe, which the system
closes when this process dies, and it starts Python only if the last list was not empty.
"""

import atexit
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from pytest_until.support import locks, process_tree

WATCH = 'last=; while read -r line; do last=$line; done; [ -z "$last" ] || exec "$@" $last'
# The lock is the shell's stdout, so the command does not inherit it. The colon keeps the shell from an exec.
FOLLOW = 'read -r _; "$@" >/dev/null; :'
ESCALATION = ((signal.SIGINT, 0.7), (signal.SIGTERM, 0.5), (signal.SIGKILL, 2.0))
POLL_S = 0.02

_children: dict[str, int | None] = {}  # their markers, and their sessions where those are certain
_shells: set[subprocess.Popen[bytes]] = set()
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
    """Give the ids of this module's shells. None starts while the block is open."""
    with _changing:
        yield {shell.pid for shell in _shells}


@contextmanager
def after_death(argv: Sequence[str], env: Mapping[str, str], *, holding: Path) -> Iterator[None]:
    """Run `argv` in `/` if this process dies inside the block, once its children have ended.

    The file `holding` is locked until the block is left, or else until `argv` has exited.
    """
    with holding.open("ab") as lock:
        locks.take(lock.fileno())
        with _changing:
            follower = _start(FOLLOW, argv, env, stdin=_lifeline()[0], stdout=lock.fileno())
        try:
            yield
        finally:
            _dismiss(follower)


def wait_for_watchdog(path: Path, timeout_s: float) -> bool:
    """Wait until no `after_death` holds `path`. Return False if one still does when the time is up."""
    with suppress(FileNotFoundError), path.open("rb") as lock:
        return locks.take(lock.fileno(), timeout_s, shared=True)
    return True


@cache
def _lifeline() -> tuple[int, int]:
    """Return a pipe that nobody writes to. It ends when both this process and its watchdog have."""
    return os.pipe()


def _send_list() -> None:
    global _watchdog
    if _watchdog is None or _watchdog.poll() is not None:
        if _watchdog:
            _dismiss(_watchdog)
        argv = [sys.executable, "-P", "-m", __name__]
        _watchdog = _start(WATCH, argv, os.environ, stdin=subprocess.PIPE, stdout=_lifeline()[1])
    assert _watchdog.stdin
    line = " ".join(f"{token}:{session or ''}" for token, session in _children.items())
    with suppress(BrokenPipeError):  # it was killed just now; the next list starts another
        _watchdog.stdin.write(f"{line}\n".encode())


def _start(
    script: str, argv: Sequence[str], env: Mapping[str, str], *, stdin: int, stdout: int
) -> subprocess.Popen[bytes]:
    shell = subprocess.Popen(
        ["/bin/sh", "-c", script, "until-watchdog", *argv],
        bufsize=0,
        cwd="/",
        env=env,
        stdin=stdin,
        stdout=stdout,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    _shells.add(shell)
    return shell


def _dismiss(shell: subprocess.Popen[bytes]) -> None:
    with _changing, shell:
        shell.kill()
        _shells.discard(shell)


@atexit.register
def _leave_no_orphan() -> None:
    """A container's first process may never reap one."""
    if _watchdog and not _children:
        _dismiss(_watchdog)


def _end(children: Sequence[str]) -> None:
    pairs = [child.split(":") for child in children]
    tokens, sessions = [token for token, _ in pairs], [int(session) for _, session in pairs if session]
    process_tree.escalate(
        lambda: process_tree.marked(*tokens, sessions=sessions), lambda: time.sleep(POLL_S), ESCALATION
    )


if __name__ == "__main__":
    _end(sys.argv[1:])
