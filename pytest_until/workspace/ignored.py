"""The user's ignored files, such as `.env` or a local database. They never enter git."""

import filecmp
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal

from pytest_until.workspace import ignore
from pytest_until.workspace.snapshots import LARGEST_FILE

MOST_BYTES, MOST_FILES = 1024**3, 20_000  # in one backup; past that, files are hard-linked
DRAFT = ".until-draft"
Kind = Literal["file", "huge", "environment", "folder"]


def walk(top: Path, paths: Iterable[str]) -> Iterator[tuple[str, Kind]]:
    """Go through what snapshots leave out, past the caches."""
    for path in (path.rstrip("/") for path in paths):
        with suppress(OSError):
            found = (top / path).lstat()
            if stat.S_ISDIR(found.st_mode):
                if ignore.is_environment(top / path):
                    yield path, "environment"
                elif not ignore.is_cache(top / path) and not ignore.is_worktree(top / path):
                    yield path, "folder"
                    yield from walk(top, [f"{path}/{name}" for name in os.listdir(top / path)])
            elif (stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode)) and not _is_litter(path):
                yield path, "huge" if found.st_size > LARGEST_FILE else "file"


def _is_litter(path: str) -> bool:
    name = os.path.basename(path)
    return name in (".git", ".coverage") or name.startswith(".coverage.") or name.endswith(".pyc")


class Backup:
    """Copies in a private folder, from which deleted files are put back.

    A hard link cannot cross file systems, so `nearby`, a folder on the tree's own, takes those that must.
    """

    def __init__(self, top: Path, folder: Path, nearby: Path | None = None) -> None:
        self.top, self.folder = top, folder
        self._stores = [folder, *filter(None, [nearby])]
        self._seen: dict[str, tuple[int, int] | None] = {}
        self._linked: set[str] = set()
        self._folders: list[str] = []
        self._repositories: list[str] = []  # a nested `.git` is put back whole, or left as it is
        self.overwritten: set[str] = set()  # their copies stay as they were before the agent's edit
        self.unprotected: set[str] = set()  # unreadable, or too much to copy and impossible to link

    def begin(self, left_out: Iterable[str], held: Iterable[str] = ()) -> None:
        """`held` are the files that snapshots hold. The repositories nested among them are kept too."""
        found = dict(walk(self.top, left_out))
        self._folders = [path for path, kind in found.items() if kind == "folder"]
        files = [path for path, kind in found.items() if kind in ("file", "huge")]
        room = MOST_BYTES
        # Shallow files first: `.env` matters more than the thousandth build product.
        for count, path in enumerate(sorted(files, key=lambda path: path.count("/"))):
            size = (self._stamp(path) or (0, 0))[0]
            if found[path] == "huge" or count >= MOST_FILES or size > room:
                self._linked.add(path)
            else:
                room -= size
            self._seen[path] = None
        self.refresh()
        for folder in {*self._folders, *_folders_of(held)}:
            if os.path.lexists(f"{self.top}/{folder}/.git"):
                self._keep_repository(f"{folder}/.git")

    def refresh(self) -> None:
        """Call before a turn: what changed or went since the last one is the user's doing."""
        for path, seen in self._seen.items():
            stamp = self._stamp(path)
            if path not in self.overwritten and (stamp != seen or not self._copy_of(path)):
                self._forget(path)
                if stamp and not self._keep(path):
                    self.unprotected.add(path)
            self._seen[path] = stamp
        self._folders = [path for path in self._folders if (self.top / path).is_dir()]

    def put_back(self) -> list[str]:
        """Call after a turn. Return the files that were gone, and are back."""
        self.put_back_folders()
        changed = (path for path, seen in self._seen.items() if seen and self._stamp(path) != seen)
        gone = (path for path in self._repositories if not self._stamp(path))
        return [path for path in (*changed, *gone) if self._put_back(path)]

    def recover(self) -> list[str]:
        """Like `put_back`, for the backup that a killed loop left."""
        for store in self._stores:
            for folder, folders, files in os.walk(store):
                whole = [
                    name for name in folders if name in (".git", DRAFT) or Path(folder, name).is_symlink()
                ]
                folders[:] = set(folders) - set(whole)
                for name in {*files, *whole} - {DRAFT}:
                    if name == ".git":
                        self._repositories.append(os.path.relpath(f"{folder}/{name}", store))
                    else:
                        self._seen[os.path.relpath(f"{folder}/{name}", store)] = (-1, -1)
        return self.put_back()

    def swap_back(self, path: str) -> None:
        """Put an overwritten file's original back, and keep the edited one beside the backup."""
        file, copy = self.top / path, self.folder / path
        if file.is_file() and copy.is_file() and not file.is_symlink():
            edited = self.folder.with_name("edited-ignored-files") / path
            _transfer(file, edited, link=False)
            _transfer(copy, file, link=False)
            self.overwritten.discard(path)

    def put_back_folders(self) -> None:
        """Git removes a folder with its last file, though the user had it empty."""
        for path in self._folders:
            with suppress(OSError):
                (self.top / path).mkdir(parents=True, exist_ok=True)

    def close(self) -> None:
        """Delete every copy of a file that still stands as the user left it."""
        for path in {*self._seen, *self._repositories} - self.overwritten:
            if self._stamp(path):
                self._forget(path)
        for store in self._stores:
            for folder, _, _ in os.walk(store, topdown=False):
                with suppress(OSError):
                    _remove(Path(folder, DRAFT))
                    os.rmdir(folder)

    def originals(self) -> list[Path]:
        """List the folders in which overwritten files are as they were."""
        return [s for s in self._stores if any(os.path.lexists(s / path) for path in self.overwritten)]

    def _keep_repository(self, path: str) -> None:
        self._linked.add(path)
        self._repositories.append(path)
        if not (self._copy_of(path) or self._keep(path)):
            self.unprotected.add(path)

    def _keep(self, path: str) -> bool:
        file, link = self.top / path, path in self._linked
        for store in self._stores if link else [self.folder]:
            try:
                store.mkdir(parents=True, exist_ok=True, mode=0o700)
                _transfer(file, store / path, link=link)
            except OSError as error:
                if not link and not isinstance(error, PermissionError | FileNotFoundError):
                    raise  # a full disk: no agent may start
            else:
                return True
        return False

    def _put_back(self, path: str) -> bool:
        if not (copy := self._copy_of(path)):
            return False
        file = self.top / path
        with suppress(OSError):  # something else may stand where its folder was
            if not os.path.lexists(file):
                is_huge = copy.lstat().st_size > LARGEST_FILE
                _transfer(copy, file, link=path in self._linked or is_huge)
                return True
            if _are_alike(copy, file):
                return False
        self.overwritten.add(path)
        return False

    def _copy_of(self, path: str) -> Path | None:
        return next((store / path for store in self._stores if os.path.lexists(f"{store}/{path}")), None)

    def _forget(self, path: str) -> None:
        if copy := self._copy_of(path):
            _remove(copy)

    def _stamp(self, path: str) -> tuple[int, int] | None:
        try:
            found = os.lstat(f"{self.top}/{path}")
        except OSError:
            return None
        return found.st_size, found.st_mtime_ns


def _transfer(source: Path, target: Path, *, link: bool) -> None:
    """Half a file must never pass for the whole one, whenever the disk fills or the process dies."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(DRAFT)
    put: Callable[..., object] = partial(os.link if link else shutil.copy2, follow_symlinks=False)
    try:
        if _is_folder(source):
            shutil.copytree(source, draft, symlinks=True, copy_function=put)
        else:
            put(source, draft)
        draft.replace(target)
    finally:
        _remove(draft)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _remove(path: Path) -> None:
    shutil.rmtree(path) if _is_folder(path) else path.unlink(missing_ok=True)


def _folders_of(paths: Iterable[str]) -> set[str]:
    return {
        str(above) for folder in set(map(os.path.dirname, paths)) for above in Path(folder, "_").parents[:-1]
    }


def _are_alike(copy: Path, file: Path) -> bool:
    if copy.is_symlink() or file.is_symlink():
        return copy.readlink() == file.readlink()
    return copy.samefile(file) or filecmp.cmp(copy, file, shallow=False)
