"""Each run's folder in the user's cache: its journal, logs, scratch trees and backups."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from pytest_until.workspace.attempts import KEPT_RUNS, is_old
from pytest_until.workspace.ignored import Backup
from pytest_until.workspace.repository import Repository

JOURNAL, WORK, BACKUP, LIFE = "events.jsonl", "work", "ignored-files", "agent.alive"


def name(began: float, chance: str) -> str:
    """A run's name is its time in UTC, and a little chance for other worktrees' runs."""
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(began))}-{chance}"


def new_folder(repository: Repository) -> Path:
    folder = repository.cache / "runs" / name(time.time(), os.urandom(2).hex())
    folder.mkdir(parents=True, mode=0o700)
    return folder


def backup(repository: Repository, folder: Path) -> Backup:
    """Return the backup of ignored files of the run in `folder`."""
    return Backup(repository.top, folder / BACKUP, repository.git_dir / f"until-links-{folder.name}")


def folders(cache: Path) -> list[Path]:
    """List the runs in one project's cache that have a journal, oldest first."""
    return [path.parent for path in sorted(cache.glob(f"runs/*/{JOURNAL}"), key=os.path.getmtime)]


def prune(repository: Repository) -> None:
    """A backup of ignored files is only left behind when it is the only copy, so it always stays."""
    for folder in sorted(repository.cache.glob("runs/*"))[:-KEPT_RUNS]:
        with suppress(OSError):  # gates take no lock, so another may be pruning too
            if is_old(folder.stat().st_mtime):
                for path in folder.iterdir():
                    if BACKUP not in path.name:
                        shutil.rmtree(path) if path.is_dir() else path.unlink()
                folder.rmdir()
