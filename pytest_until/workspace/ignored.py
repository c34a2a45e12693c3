"""The user's ignored files, such as `.env` or a local database. They never enter git."""

import filecmp
import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pytest_until.workspace import ignore
from pytest_until.workspace.snapshots import LARGEST_FILE

MOST_BYTES, MOST_FILES = 1024**3, 20_000  # in one backup; past that, files are hard-linked
Kind = Literal["file", "huge", "environment", "folder"]


def walk(top: Path, paths: Iterable[str]) -> Iterator[tuple[str, Kind]]:
    """Go through what snapshots leave out, past the caches."""
    for path in (path.rstrip("/") for path in paths):
        with suppress(OSError):
            found = (top / path).lstat()
            if stat.S_ISDIR(found.st_mode):
                if ignore.is_environment(top / path):
                    yield path, "environment"
                elif not ignore.is_cache(top / path) and not (top / path / ".git").is_file():
                    yield path, "folder"
                    yield from walk(top, [f"{path}/{name}" for name in os.listdir(top / path)])
            elif (stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode)) and not _is_litter(path):
                yield path, "huge" if found.st_size > LARGEST_FILE else "file"


def _is_litter(path: str) -> bool:
    name = os.path.basename(path)
    return name in (".git", ".coverage") or name.startswith(".coverage.") or name.endswith(".pyc")


class Backup:
    """Copies in a private folder, from which deleted files are put back."""

    def __init__(self, top: Path, folder: Path) -> None:
        self.top, self.folder = top, folder
        self._seen: dict[str, tuple[int, int] | None] = {}
        self._linked: set[str] = set()
        self._folders: list[str] = []
        self.overwritten: set[str] = set()  # their copies stay as they were before the agent's edit

    def begin(self, left_out: Iterable[str]) -> None:
        found = dict(walk(self.top, left_out))
        self._folders = [path for path, kind in found.items() if kind == "folder"]
        files = [path for path, kind in found.items() if kind in ("file", "huge")]
        room = MOST_BYTES
        # Shallow files first: `.env` matters more than the thousandth build product.
        for count, path in enumerate(sorted(files, key=lambda path: path.count("/"))):
            if found[path] == "file" and count < MOST_FILES:
                room -= (self._stamp(path) or (0, 0))[0]
            if found[path] == "huge" or count >= MOST_FILES or room < 0:
                self._linked.add(path)
            self._seen[path] = None
        self.refresh()

    def refresh(self) -> None:
        """Call before a turn: what changed or went since the last one is the user's doing."""
        for path, seen in self._seen.items():
            if (stamp := self._stamp(path)) != seen and stamp and path not in self.overwritten:
                with suppress(PermissionError):
                    self._transfer(self.top / path, self.folder / path, link=path in self._linked)
            self._seen[path] = stamp
        self._folders = [path for path in self._folders if (self.top / path).is_dir()]

    def put_back(self) -> list[str]:
        """Call after a turn. Return the files that were gone, and are back."""
        self.put_back_folders()
        back = []
        for path, seen in self._seen.items():
            stamp, copy = self._stamp(path), self.folder / path
            if seen is None or stamp == seen or not os.path.lexists(copy):
                continue
            if stamp is None:
                self._transfer(copy, self.top / path, link=path in self._linked)
                back.append(path)
            elif (
                copy.is_file()
                and (self.top / path).exists()
                and not filecmp.cmp(copy, self.top / path, shallow=False)
            ):
                self.overwritten.add(path)
        return back

    def put_back_folders(self) -> None:
        """Git removes a folder with its last file, though the user had it empty."""
        for path in self._folders:
            with suppress(OSError):
                (self.top / path).mkdir(parents=True, exist_ok=True)

    def close(self) -> None:
        """Delete every copy of a file that still stands as the user left it."""
        for path, seen in self._seen.items():
            if path not in self.overwritten and (seen is None or self._stamp(path)):
                (self.folder / path).unlink(missing_ok=True)
        for folder, _, _ in os.walk(self.folder, topdown=False):
            with suppress(OSError):
                os.rmdir(folder)

    def _stamp(self, path: str) -> tuple[int, int] | None:
        try:
            found = os.lstat(f"{self.top}/{path}")
        except OSError:
            return None
        return found.st_size, found.st_mtime_ns

    @staticmethod
    def _transfer(source: Path, target: Path, *, link: bool) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        if link:
            with suppress(OSError):  # a link cannot cross file systems
                os.link(source, target, follow_symlinks=False)
        else:
            shutil.copy2(source, target, follow_symlinks=False)
