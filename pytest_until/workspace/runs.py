"""Each run's folder in the user's cache: its log and its scratch trees."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pytest_until.workspace.copying import remove
from pytest_until.workspace.lock import Busy, locked

LOG, WORK = "events.jsonl", "work"
KEPT_RUNS, KEPT_DAYS = 20, 30


def name(began: float, chance: str) -> str:
    """Return a run's name: its time in UTC, and a little chance for runs that begin together."""
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(began))}-{chance}"


@contextmanager
def folder_for(cache: Path, run: str = "") -> Iterator[Path]:
    """Give the folder of a new run, or of this one. What lies in its `WORK` is deleted afterwards."""
    folder = cache / "runs" / (run or name(time.time(), os.urandom(2).hex()))
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    with locked(folder, wait_s=60):  # `prune` may hold it for a moment
        shutil.rmtree(folder / WORK, ignore_errors=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder / WORK, ignore_errors=True)
            with suppress(OSError):
                folder.rmdir()  # if nothing was logged


def folders(cache: Path) -> list[Path]:
    """List the runs in one project's cache that have a log, oldest first."""
    return [path.parent for path in sorted(cache.glob(f"runs/*/{LOG}"), key=os.path.getmtime)]


def is_old(moment: float) -> bool:
    return time.time() - moment > KEPT_DAYS * 86400


def prune(cache: Path) -> None:
    """Delete old logs and snapshots, and the scratch trees of killed runs, which hold ignored files."""
    for work in cache.glob(f"runs/*/{WORK}"):
        with suppress(OSError, Busy), locked(work.parent):
            for slot in ("start", "trial", "review"):
                shutil.rmtree(work / slot, ignore_errors=True)
    with suppress(OSError):  # gates take no lock, so another may be pruning too
        old = [
            folder for folder in sorted(cache.glob("runs/*"))[:-KEPT_RUNS] if is_old(folder.stat().st_mtime)
        ]
        for folder in old:
            _remove(folder)
        # Git renews the time of an object whenever a snapshot has it.
        for file in cache.glob("objects/??/*") if old else ():
            if is_old(file.stat().st_mtime):
                file.unlink()


def _remove(folder: Path) -> None:
    """Delete a run's folder. An earlier version's backup of ignored files may be the only copy, and stays."""
    for path in folder.iterdir():
        if "ignored-files" not in path.name:
            remove(path)
    with suppress(OSError):
        folder.rmdir()
