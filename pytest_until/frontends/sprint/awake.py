"""Keep the machine from going to sleep, where the system offers that."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from pytest_until.support import process


@contextmanager
def staying_awake(env: Mapping[str, str]) -> Iterator[None]:
    """The helper watches this process, so it ends with it even after a kill."""
    pid = str(os.getpid())
    if sys.platform == "darwin":
        argv = ["caffeinate", "-i", "-w", pid]
    else:
        argv = ["systemd-inhibit", "--what=sleep:idle", "--who=pytest-until", "--why=A sprint is running"]
        argv += ["tail", f"--pid={pid}", "-f", os.devnull]
    try:
        helper = process.Child(argv, cwd=Path("/"), env=env)
    except FileNotFoundError:
        helper = None
    try:
        yield
    finally:
        if helper:
            helper.end()
