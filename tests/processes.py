"""Ask whether a process that a test started is still there."""

import psutil


def lives(pid) -> bool:
    """Tell whether it runs. An orphan that has ended stays a zombie for as long as init takes to reap it."""
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
