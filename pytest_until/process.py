"""Child processes: each has a clock, bounded output, and ends with its whole tree.

Signals only set a flag. Waiting raises `Interrupted`, so no other step is ever cut in half.
"""

from __future__ import annotations

import os
import select
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil

MARKER = "PYTEST_UNTIL_CHILD"
KEPT_HEAD, KEPT_TAIL = 64 * 1024, 448 * 1024  # of each output stream
LONGEST_LINE = 16 * 1024 * 1024
POLL_S = 0.05
ESCALATION = ((signal.SIGINT, 1.5), (signal.SIGTERM, 1.0), (signal.SIGKILL, 1.0))
# Outlives a killed loop, and records when the child ended. The trap keeps it there until then.
WRAPPER = 'trap : INT TERM HUP; life=$1; shift; "$@"; status=$?; touch -c "$life"; exit $status'


class Interrupted(BaseException):
    """Ctrl-C, SIGTERM or SIGHUP."""


class OutOfTime(Interrupted):
    """The run's deadline has come."""


@dataclass
class _Stop:
    asked: bool = False
    cancelling: bool = False
    deadline: float | None = None


_stop = _Stop()
_running: set[Child] = set()
_starting = threading.RLock()


@contextmanager
def interruptible(first_ctrl_c: Callable[[], None] | None = None) -> Iterator[None]:
    """Turn signals into `Interrupted`. With `first_ctrl_c`, the first Ctrl-C only calls that."""

    def handle(number: int, frame: object) -> None:
        nonlocal first_ctrl_c
        if number == signal.SIGINT and first_ctrl_c:
            gentle, first_ctrl_c = first_ctrl_c, None
            gentle()
        else:
            _stop.asked = True

    # nohup ignores SIGHUP, and means it.
    hangup = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
    before = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM, *hangup)}
    try:
        yield
    finally:
        _stop.asked = False
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def deadline(epoch: float | None) -> Iterator[None]:
    """Make every wait raise `OutOfTime` from this moment of the wall clock on."""
    before, _stop.deadline = _stop.deadline, epoch
    try:
        yield
    finally:
        _stop.deadline = before


@contextmanager
def cancelling() -> Iterator[None]:
    """End the waits of other threads, for as long as it takes to join them."""
    _stop.cancelling = True
    try:
        yield
    finally:
        _stop.cancelling = False


def checkpoint() -> None:
    if _stop.asked or _stop.cancelling:
        raise Interrupted
    if _stop.deadline is not None and time.time() >= _stop.deadline:
        raise OutOfTime


def sleep_until(epoch: float) -> None:
    """Sleep by the wall clock, which goes on while a laptop sleeps."""
    checkpoint()
    while (left := epoch - time.time()) > 0:
        time.sleep(min(left, POLL_S))
        checkpoint()


def launch_environment() -> dict[str, str]:
    """Return the environment that this process was started with, before any plugin changed it."""
    return dict(psutil.Process().environ())


@dataclass(frozen=True)
class Exit:
    status: int  # negative for a signal
    output: str
    stderr: str
    seconds: float
    cut_short: bool  # by the clock, or by `watch`


class _Stream:
    """The head and the tail of what comes through one pipe."""

    def __init__(self, on_line: Callable[[str], None] | None) -> None:
        self.reader, self.writer = os.pipe()
        self.open = True
        self._on_line, self._line = on_line, bytearray()
        self._kept, self._dropped = bytearray(), 0

    def read(self) -> None:
        chunk = os.read(self.reader, 1 << 16)
        self.open = bool(chunk)
        self._kept += chunk
        if len(self._kept) > KEPT_HEAD + 2 * KEPT_TAIL:
            self._dropped += len(self._kept) - KEPT_HEAD - KEPT_TAIL
            del self._kept[KEPT_HEAD:-KEPT_TAIL]
        if self._on_line:
            *ends, rest = (chunk or b"\n").split(b"\n")
            for end in ends:
                if line := self._line + end:
                    self._on_line(line.decode(errors="replace"))
                self._line.clear()
            if len(self._line) < LONGEST_LINE:
                self._line += rest

    def text(self) -> str:
        gap = f"\n[... {self._dropped} bytes left out ...]\n".encode() if self._dropped else b""
        return (self._kept[:KEPT_HEAD] + gap + self._kept[KEPT_HEAD:]).decode(errors="replace")


class Child:
    """A running command, in a session of its own. Raises FileNotFoundError if there is no such program.

    `on_line` gets each line of standard output. Standard error joins it unless `split_stderr`.
    `life_file` lets `end_survivors` find the child after this process was killed.
    """

    def __init__(
        self,
        argv: Sequence[str],
        *,
        cwd: Path,
        env: Mapping[str, str],
        stdin: str = "",
        on_line: Callable[[str], None] | None = None,
        split_stderr: bool = False,
        life_file: Path | None = None,
    ) -> None:
        import sh

        name = os.path.join(cwd, argv[0]) if os.sep in argv[0] else argv[0]
        program = shutil.which(name, path=env.get("PATH", os.defpath))
        if program is None:
            raise FileNotFoundError(f"{argv[0]}: no such program")
        self._token, self._life_file = os.urandom(8).hex(), life_file
        argv = [program, *argv[1:]]
        if life_file:
            life_file.write_text(self._token)
            argv = ["/bin/sh", "-c", WRAPPER, "sh", str(life_file), *argv]
        _adopt_orphans()
        self._streams = [_Stream(on_line), *([_Stream(None)] if split_stderr else [])]
        self._awaited = False
        with _starting, ExitStack() as files:
            given = files.enter_context(tempfile.TemporaryFile())
            given.write(stdin.encode(errors="replace"))
            given.seek(0)
            ends = [files.enter_context(open(stream.writer, "wb")) for stream in self._streams]
            self._process = sh.Command(argv[0])(
                *argv[1:],
                _in=given,
                _out=ends[0],
                _cwd=str(cwd),
                _env={**env, "PWD": str(cwd), MARKER: self._token},
                _bg=True,
                _bg_exc=False,
                _new_session=True,
                _tty_out=False,
                _return_cmd=True,
                **({"_err": ends[1]} if split_stderr else {"_err_to_out": True}),
            ).process
            self.pid: int = self._process.pid
            _running.add(self)

    def alive(self) -> bool:
        return bool(self._process.is_alive()[0])

    def wait(self, timeout_s: float, watch: Callable[[], bool] | None = None) -> Exit:
        """Wait for the exit, the timeout, or `watch` to return True; then end what is left."""
        self._awaited = True
        began = touched = time.monotonic()
        cut_short = False
        try:
            while not cut_short and self.alive():
                checkpoint()
                self._pump(POLL_S)
                now = time.monotonic()
                cut_short = now - began > timeout_s or bool(watch and watch())
                if self._life_file and now - touched > 1:
                    touched = now
                    with suppress(OSError):
                        os.utime(self._life_file)
        finally:
            self.end()
        texts = [stream.text() for stream in self._streams]
        status = self._process.exit_code
        return Exit(
            -9 if status is None else status,
            texts[0],
            "".join(texts[1:]),
            time.monotonic() - began,
            cut_short,
        )

    def end(self, *, gently: bool = True) -> None:
        """End the child and everything that it started: INT, then TERM, then KILL."""
        if self not in _running:
            return
        _escalate(self._family, lambda: self._pump(0.005), ESCALATION if gently else ESCALATION[-1:])
        drained = time.monotonic() + 1
        while self._pump(0) and time.monotonic() < drained:
            pass
        self.alive()
        _running.discard(self)
        for stream in self._streams:
            os.close(stream.reader)

    def _pump(self, timeout_s: float) -> bool:
        waiting = {stream.reader: stream for stream in self._streams if stream.open}
        # Closed pipes mean that the exit is a moment away.
        ready = select.select(list(waiting), [], [], timeout_s if waiting else min(timeout_s, 0.001))[0]
        for reader in ready:
            waiting[reader].read()
        return bool(ready)

    def _family(self) -> list[psutil.Process]:
        if sys.platform != "linux":
            return _marked(self._token, self.pid if self.alive() else None)
        family = []
        with _starting:
            others = {child.pid: child for child in _running if child is not self}
            alone = not any(child._awaited for child in others.values())
            for process in psutil.Process().children():
                with suppress(psutil.Error, ProcessLookupError):
                    if process.pid not in others and self._owns(process, alone):
                        family += [process, *process.children(recursive=True)]
        return family

    def _owns(self, process: psutil.Process, alone: bool) -> bool:
        if process.pid == self.pid:
            return self.alive()
        session = os.getsid(process.pid)
        if session == os.getsid(0):
            return False  # git, or something that a hook started
        if process.status() == psutil.STATUS_ZOMBIE:
            os.waitpid(process.pid, os.WNOHANG)
            return False
        token = process.environ().get(MARKER)
        # An orphan that cleared its environment can only be this child's when no other is at work.
        return session == self.pid or token == self._token or (token is None and alone)


def run(
    argv: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    timeout_s: float,
    stdin: str = "",
    on_line: Callable[[str], None] | None = None,
    watch: Callable[[], bool] | None = None,
    split_stderr: bool = False,
    life_file: Path | None = None,
) -> Exit:
    """Start a `Child` and wait for it."""
    checkpoint()
    child = Child(
        argv, cwd=cwd, env=env, stdin=stdin, on_line=on_line, split_stderr=split_stderr, life_file=life_file
    )
    return child.wait(timeout_s, watch)


def shell(command: str) -> list[str]:
    return ["/bin/sh", "-c", command]


def end_survivors(life_file: Path) -> bool:
    """End what a killed loop had started with this `life_file`. Tell whether anything was alive."""
    token = life_file.read_text(errors="replace") if life_file.exists() else ""
    return bool(token) and _escalate(lambda: _marked(token), lambda: time.sleep(0.02))


def _marked(token: str, leader: int | None = None) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.pid == leader or process.environ().get(MARKER) == token:
                found += [process, *process.children(recursive=True)]
    return [process for process in found if process.pid != os.getpid()]


def _escalate(
    find: Callable[[], list[psutil.Process]],
    pause: Callable[[], object],
    steps: Sequence[tuple[int, float]] = ESCALATION,
) -> bool:
    known: set[psutil.Process] = set()
    for number, grace_s in steps:
        signalled: set[psutil.Process] = set()
        patience = time.monotonic() + grace_s
        while time.monotonic() < patience:
            known.update(find())
            living = set(filter(_is_living, known))
            if not living:
                return bool(known)
            for process in living - signalled:
                with suppress(psutil.Error):
                    process.send_signal(number)
            signalled |= living
            pause()
    return True


def _is_living(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


@cache
def _adopt_orphans() -> None:
    """Become a subreaper, so that a daemon whose parent has exited can still be found."""
    if sys.platform == "linux":
        import ctypes

        set_child_subreaper = 36
        ctypes.CDLL(None).prctl(set_child_subreaper, 1, 0, 0, 0)
