"""Child processes: each has a clock, bounded output, and ends with its whole tree."""

from __future__ import annotations

import os
import select
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import psutil

from pytest_until.support import process_tree, watchdog
from pytest_until.support.interrupts import checkpoint
from pytest_until.support.process_tree import ESCALATION

MARKER = process_tree.MARKER  # in each child's environment: this process's name, a dash, and the child's own
KEPT_HEAD, KEPT_TAIL = 64 * 1024, 448 * 1024  # of each output stream
LONGEST_LINE = 16 * 1024 * 1024
POLL_S = 0.05

_name = os.urandom(8).hex()
_running: set[Child] = set()
_starting = threading.RLock()


def launch_environment() -> dict[str, str]:
    """Return the environment that this process was started with, before any plugin changed it."""
    with suppress(OSError):  # in a sandbox, /proc may know this process only as `self`
        entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
        return dict(entry.split("=", 1) for entry in entries if "=" in entry[1:])
    return process_tree.environment_of(os.getpid()) or dict(os.environ)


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

    `stdin` is the whole input, or an open file that stays the caller's to close.
    `on_line` gets each line of standard output. Standard error joins it, or with `split_stderr` goes to
    `on_error_line`.
    `life_file` lets `end_survivors` find the child after this process was killed.
    """

    def __init__(
        self,
        argv: Sequence[str],
        *,
        cwd: Path,
        env: Mapping[str, str],
        stdin: str | BinaryIO = "",
        on_line: Callable[[str], None] | None = None,
        on_error_line: Callable[[str], None] | None = None,
        split_stderr: bool = False,
        life_file: Path | None = None,
    ) -> None:
        import sh

        name = os.path.join(cwd, argv[0]) if os.sep in argv[0] else argv[0]
        program = shutil.which(name, path=env.get("PATH", os.defpath))
        if program is None:
            raise FileNotFoundError(f"{argv[0]}: no such program")
        self._token = f"{_name}-{os.urandom(4).hex()}"
        argv = [program, *argv[1:]]
        if life_file:
            life_file.write_text(self._token)
        process_tree.adopt_orphans()
        watchdog.watch(self._token)
        self._streams = [_Stream(on_line), *([_Stream(on_error_line)] if split_stderr else [])]
        self._awaited = False
        with _starting, ExitStack() as files:
            given = stdin
            if isinstance(stdin, str):
                given = files.enter_context(tempfile.TemporaryFile())
                given.write(stdin.encode(errors="replace"))
                given.seek(0)
            ends = [files.enter_context(open(stream.writer, "wb")) for stream in self._streams]
            try:
                self._process = sh.Command(argv[0])(
                    *argv[1:],
                    _in=given,
                    _out=ends[0],
                    _cwd=str(cwd),
                    _env={**env, "PWD": str(cwd), MARKER: self._token},
                    _bg=True,
                    _bg_exc=False,
                    _preexec_fn=_hear_hangups,
                    _new_session=True,
                    _tty_out=False,
                    _return_cmd=True,
                    **({"_err": ends[1]} if split_stderr else {"_err_to_out": True}),
                ).process
            except sh.ForkException as error:
                self._close()
                cause = str(error).strip().splitlines()[-1].strip()
                raise OSError(f"{program} could not start: {cause}") from None
            self.pid: int = self._process.pid
            _running.add(self)

    def alive(self) -> bool:
        return bool(self._process.is_alive()[0])

    def wait(self, timeout_s: float, watch: Callable[[], bool] | None = None) -> Exit:
        """Wait for the exit, the timeout, or `watch` to return True; then end what is left."""
        self._awaited = True
        if self.alive():  # or its number may be another's by now
            watchdog.watch(self._token, self.pid)
        began = time.monotonic()
        cut_short = False
        try:
            while not cut_short and self.alive():
                checkpoint()
                self._pump(POLL_S)
                cut_short = time.monotonic() - began > timeout_s or bool(watch and watch())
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
        steps = ESCALATION if gently else ESCALATION[-1:]
        process_tree.escalate(self._family, lambda: self._pump(0.005), steps)
        drained = time.monotonic() + 1
        while self._pump(0) and time.monotonic() < drained:
            pass
        if self.alive():  # in a sandbox that lists no processes
            with suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)
        _running.discard(self)
        self._close()

    def _close(self) -> None:
        watchdog.release(self._token)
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
            return process_tree.marked(self._token, sessions=[self.pid])
        with _starting, watchdog.own_pids() as shells:
            others = {child.pid: child for child in _running if child is not self}
            alone = not any(child._awaited for child in others.values())
            return process_tree.adopted(self.pid, self._token, {*others, *shells}, alone=alone)


def run(
    argv: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    timeout_s: float,
    stdin: str | BinaryIO = "",
    on_line: Callable[[str], None] | None = None,
    on_error_line: Callable[[str], None] | None = None,
    watch: Callable[[], bool] | None = None,
    split_stderr: bool = False,
    life_file: Path | None = None,
) -> Exit:
    """Start a `Child` and wait for it."""
    checkpoint()
    child = Child(
        argv,
        cwd=cwd,
        env=env,
        stdin=stdin,
        on_line=on_line,
        on_error_line=on_error_line,
        split_stderr=split_stderr,
        life_file=life_file,
    )
    return child.wait(timeout_s, watch)


def _hear_hangups() -> None:
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # sh ignores it, and the user's tests would inherit that


def shell(command: str) -> list[str]:
    return ["/bin/sh", "-c", command]


def end_survivors(life_file: Path) -> bool:
    """End all that was started by the killed loop that wrote `life_file`. Tell whether any of it lived."""
    token = life_file.read_text(errors="replace") if life_file.exists() else ""
    loop = token.partition("-")[0]
    if len(loop) != len(_name):  # a damaged file must not match other loops' children
        return False
    wanted = token if loop == _name else loop
    return process_tree.escalate(lambda: process_tree.marked(wanted), lambda: time.sleep(0.02))
