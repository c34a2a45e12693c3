"""One loop per tree."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pytest_until.model import UsageError
from pytest_until.support import interrupts


@contextmanager
def locked(top: Path, wait_s: float = 0) -> Iterator[None]:
    """Lock the folder itself: no clean-up can delete that, and the system frees it when we die."""
    folder = os.open(top, os.O_RDONLY)
    try:
        patience = time.monotonic() + wait_s
        while not _take(folder):
            if time.monotonic() >= patience:
                raise UsageError(f"a loop is already running in {top}; `do-until status` shows it")
            interrupts.sleep_until(time.time() + 0.05)
        yield
    finally:
        os.close(folder)


def _take(folder: int) -> bool:
    try:
        fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
