"""A standby that outlives the process that started it, since the Stop hook is a new one each time."""

import os
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from pytest_until.support import interrupts, process, process_tree, watchdog

POLL_S = 0.002
AFTER_THE_REPLY = ["/bin/sh", "-c", 'sleep 0.05; exec "$@"', "sh"]  # or it would compete for the cores


class Lingering:
    """Is waited for as a `process.Child` is. It exits by itself when its folder goes, or after an hour."""

    def __init__(self, pid: int, token: str) -> None:
        self.pid, self._token = pid, token

    @staticmethod
    def start(argv: Sequence[str], cwd: Path, env: Mapping[str, str], folder: Path) -> None:
        token = os.urandom(8).hex()
        marked, none = {**env, "PWD": str(cwd), process_tree.MARKER: token}, subprocess.DEVNULL
        child = subprocess.Popen(
            [*AFTER_THE_REPLY, *argv],
            cwd=cwd,
            env=marked,
            stdin=none,
            stdout=none,
            stderr=none,
            start_new_session=True,
        )
        child.returncode = 0  # nobody here will wait for it
        (folder / "process").write_text(f"{child.pid} {token}")

    @classmethod
    def find(cls, folder: Path) -> "Lingering | None":
        """The marker proves that the number still belongs to the process that we started."""
        with suppress(OSError, ValueError):
            pid, token = (folder / "process").read_text().split()
            if process_tree.marker_of(int(pid)) == token:
                return cls(int(pid), token)
        return None

    def wait(self, timeout_s: float, watch: Callable[[], bool]) -> process.Exit:
        """Wait for the tests that it was told to run. From here on, it ends with this process."""
        watchdog.watch(self._token)
        began, cut_short = time.monotonic(), False
        try:
            with suppress(psutil.Error):
                running = psutil.Process(self.pid)
                while not cut_short and running.status() != psutil.STATUS_ZOMBIE:
                    interrupts.checkpoint()
                    time.sleep(POLL_S)
                    cut_short = time.monotonic() - began > timeout_s or watch()
        finally:
            self.end()
        return process.Exit(0, "", "", time.monotonic() - began, cut_short)

    def end(self, *, gently: bool = True) -> None:
        steps = process_tree.ESCALATION if gently else process_tree.ESCALATION[-1:]
        process_tree.escalate(lambda: process_tree.marked(self._token), lambda: time.sleep(POLL_S), steps)
        watchdog.release(self._token)
