"""One loop and one sprint at a time in each git worktree, and one run that works in the tree itself."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from pytest_until.model import UsageError
from pytest_until.support import locks
from pytest_until.workspace.repository import Repository

Kind = Literal["loop", "sprint"]


class Busy(UsageError):
    """Another process holds the lock."""


@contextmanager
def locked(folder: Path, wait_s: float = 0, *, holder: str = "") -> Iterator[None]:
    """Lock a folder. The system frees it when we die."""
    handle = os.open(folder, os.O_RDONLY)
    try:
        if not locks.take(handle, wait_s):
            raise Busy(f"{holder or f'a loop is already running in {folder}'}; `do-until status` shows it")
        yield
    finally:
        os.close(handle)


@contextmanager
def one_of_its_kind(repository: Repository, kind: Kind) -> Iterator[None]:
    repository.ours.mkdir(exist_ok=True, mode=0o700)
    (folder := repository.ours / kind).mkdir(exist_ok=True)
    with locked(folder, holder=f"a {kind} is already running in {repository.top}"):
        yield
