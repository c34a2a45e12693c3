"""One loop per tree."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pytest_until import process
from pytest_until.model import UsageError


@contextmanager
def locked(top: Path, wait_s: float = 0) -> Iterator[None]:
    """Lock the folder itself: no clean-up can delete that, and the system frees it when we die."""
    folder = os.open(top, os.O_RDONLY)
    try:
        # `is_locked` holds the lock for a moment, so even a refusal waits a little.
        patience = time.monotonic() + max(wait_s, 0.2)
        while not _take(folder, fcntl.LOCK_EX):
            if time.monotonic() > patience:
                raise UsageError(f"a loop is already running in {top}; `do-until status` shows it")
            process.sleep_until(time.time() + 0.05)
        yield
    finally:
        os.close(folder)


def is_locked(top: Path) -> bool:
    folder = os.open(top, os.O_RDONLY)
    try:
        return not _take(folder, fcntl.LOCK_SH)
    finally:
        os.close(folder)


def _take(folder: int, kind: int) -> bool:
    try:
        fcntl.flock(folder, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
