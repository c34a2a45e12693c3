"""One loop per tree."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pytest_until.model import UsageError
from pytest_until.support import locks


@contextmanager
def locked(top: Path, wait_s: float = 0) -> Iterator[None]:
    """Lock the folder itself: no clean-up can delete that, and the system frees it when we die."""
    folder = os.open(top, os.O_RDONLY)
    try:
        if not locks.take(folder, wait_s):
            raise UsageError(f"a loop is already running in {top}; `do-until status` shows it")
        yield
    finally:
        os.close(folder)
