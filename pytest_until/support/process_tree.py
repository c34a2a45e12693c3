"""Find everything that a child started, wherever it has gone, and end it."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

MARKER = "PYTEST_UNTIL_CHILD"
ESCALATION = ((signal.SIGINT, 1.5), (signal.SIGTERM, 1.0), (signal.SIGKILL, 1.0))
_starting = threading.Lock()
_spared: set[int] = set()


def run_apart(
    argv: Sequence[str], cwd: Path, env: Mapping[str, str] | None, stdin: bytes, timeout_s: float
) -> subprocess.CompletedProcess[bytes]:
    """Run a helper such as git, out of reach of Ctrl-C and of another thread's search for orphans."""
    pipe = subprocess.PIPE
    with _starting:
        helper = subprocess.Popen(
            argv, cwd=cwd, env=env, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
        )
        _spared.add(helper.pid)
    with helper:
        try:
            output, errors = helper.communicate(stdin, timeout_s)
        finally:
            helper.kill()
            helper.wait()
            _spared.discard(helper.pid)
    return subprocess.CompletedProcess(argv, helper.returncode, output, errors)


@cache
def adopt_orphans() -> None:
    """Become a subreaper, so that a daemon whose parent has exited can still be found."""
    if sys.platform == "linux":
        import ctypes

        set_child_subreaper = 36
        ctypes.CDLL(None).prctl(set_child_subreaper, 1, 0, 0, 0)


def environment_of(pid: int) -> dict[str, str] | None:
    """Return the environment that a process was started with, or None if the system will not tell."""
    try:
        return dict(psutil.Process(pid).environ())
    except (psutil.Error, OSError, SystemError):  # the last on macOS, for a process that is exiting
        return None


def marker_of(pid: int) -> str | None:
    """Return a process's marker: "" if it has none, and None if that is unknown."""
    env = environment_of(pid)
    return None if env is None else env.get(MARKER, "")


def adopted(leader: int, token: str, others: Collection[int], *, alone: bool) -> list[psutil.Process]:
    """List the family of our child `leader`, as a subreaper sees it. `others` are our other children."""
    family, children = [], []
    with _starting, suppress(psutil.Error):  # a sandbox may hide this process from itself
        children = [child for child in psutil.Process().children() if child.pid not in _spared]
    for process in children:
        with suppress(psutil.Error, OSError):
            if process.pid == leader or (
                process.pid not in others and _is_orphan_of(process, leader, token, alone)
            ):
                family += [process, *process.children(recursive=True)]
    return family


def _is_orphan_of(process: psutil.Process, leader: int, token: str, alone: bool) -> bool:
    session = os.getsid(process.pid)
    if session == os.getsid(0):
        return False  # a hook's, which is waiting for its exit status
    if process.status() == psutil.STATUS_ZOMBIE:
        os.waitpid(process.pid, os.WNOHANG)
        return False
    if session == leader:
        return True
    # An orphan that cleared its environment can only be this child's when no other is at work.
    found = marker_of(process.pid)
    return found == token or (alone and found in ("", os.environ.get(MARKER)))


def marked(*tokens: str, sessions: Collection[int] = ()) -> list[psutil.Process]:
    """List the processes whose marker begins with a token, or that are in `sessions`, and their children."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if os.getsid(process.pid) in sessions or (marker_of(process.pid) or "").startswith(tokens):
                found += [process, *process.children(recursive=True)]
    return [process for process in found if process.pid != os.getpid()]


def escalate(
    find: Callable[[], list[psutil.Process]],
    pause: Callable[[], object],
    steps: Sequence[tuple[int, float]] = ESCALATION,
) -> bool:
    """Signal what `find` lists until none of it lives. Tell whether anything did."""
    known: set[psutil.Process] = set()
    signalled: set[tuple[psutil.Process, int]] = set()
    for number, grace_s in steps:
        patience = time.monotonic() + grace_s
        while True:
            known.update(find())
            living = {(process, number) for process in known if _is_living(process)}
            if not living:
                return bool(signalled)
            for process, _ in living - signalled:
                with suppress(psutil.Error):
                    process.send_signal(number)
            signalled |= living
            if time.monotonic() > patience:
                break
            pause()
    return True


def _is_living(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
