"""Locks on open files, which the system frees when their holder dies."""

import fcntl
import time

from pytest_until.support import interrupts

POLL_S = 0.02


def take(file: int, wait_s: float) -> bool:
    """Lock a file descriptor until it is closed. Return False if another still holds it after `wait_s`."""
    patience = time.monotonic() + wait_s
    while True:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= patience:
                return False
            interrupts.sleep_until(time.time() + POLL_S)
        else:
            return True
