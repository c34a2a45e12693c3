"""Copies that share nothing writable with their originals, and the room that they may take."""

import fcntl
import os
import shutil
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

MOST_BYTES, MOST_FILES = 1024**3, 20_000  # in one copy of the project; a clone takes no bytes
SMALL_FILE = 1024**2
LARGE_FILES_SHARE = 0.9  # of the room that is left, so that small files still fit
FICLONE = 0x40049409


@dataclass
class Room:
    """What may still be copied."""

    size: int
    files: int

    @classmethod
    def at(cls, folder: Path) -> "Room":
        """Return the room for copies in `folder`, which need not exist. Half the free space stays free."""
        existing = next(path for path in (folder, *folder.parents) if path.exists())
        return cls(min(MOST_BYTES, shutil.disk_usage(existing).free // 2), MOST_FILES)

    def count(self, size: int) -> None:
        self.size, self.files = self.size - size, self.files - 1

    def copy(self, source: Path, target: Path, size: int) -> bool:
        """Clone or copy a file or a symlink, with its times and mode. Return False if there is no room."""
        if self.files <= 0:
            return False
        if size > min(SMALL_FILE, self.size) and clone(source, target):
            self.count(0)
        elif size <= max(self.size, 0) * (LARGE_FILES_SHARE if size > SMALL_FILE else 1):
            shutil.copy2(source, target, follow_symlinks=False)
            self.count(size)
        else:
            return False
        return True


def precedence(path: str, size: int) -> tuple[int, int]:
    """Sort shallow files first, and the small among them: `.env` matters more than a build product."""
    return path.count("/"), size


def clone(source: Path, target: Path) -> bool:
    """Make a copy-on-write copy, where the file system can (APFS, Btrfs, XFS). Tell whether it could."""
    if source.is_symlink():
        return False
    if sys.platform == "darwin":
        return bool(_libc().clonefile(os.fsencode(source), os.fsencode(target), 0) == 0)
    with suppress(OSError):
        with source.open("rb") as original, target.open("xb") as copy:
            fcntl.ioctl(copy, FICLONE, original.fileno())
        shutil.copystat(source, target)
        return True
    target.unlink(missing_ok=True)
    return False


@cache
def _libc() -> Any:
    import ctypes

    return ctypes.CDLL(None)


def is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def remove(path: Path) -> None:
    """Remove a file, a link or a folder, but never what a link leads to."""
    shutil.rmtree(path) if is_folder(path) else path.unlink(missing_ok=True)
