"""The user's ignored files, such as `.env` or a local database. They never enter git."""

import filecmp
import itertools
import json
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Literal

from pytest_until.journal import write_atomically
from pytest_until.support.folders import is_cache, is_environment
from pytest_until.workspace import ignore
from pytest_until.workspace.copying import Room, clone, is_folder, precedence, remove

DRAFT, EDITED, SET_ASIDE = ".until-draft", "edited-ignored-files", "new-ignored-files"
Kind = Literal["file", "environment", "folder"]
Stamp = tuple[int, int]  # a file's size, and when it was last written


def walk(top: Path, paths: Iterable[str]) -> Iterator[tuple[str, Kind]]:
    """Go through what snapshots leave out, past the caches."""
    for path in (path.rstrip("/") for path in paths):
        with suppress(OSError):
            if kind := kind_of(top / path):
                yield path, kind
            if kind == "folder":
                yield from walk(top, [f"{path}/{name}" for name in os.listdir(top / path)])


def kind_of(path: Path) -> Kind | None:
    """Return None for what is not worth a copy: a cache, another worktree, a socket."""
    found, name = path.lstat(), path.name
    if stat.S_ISDIR(found.st_mode):
        if is_environment(path):
            return "environment"
        return None if is_cache(path) or ignore.is_worktree(path) else "folder"
    is_litter = name in (".git", ".coverage") or name.startswith(".coverage.") or name.endswith(".pyc")
    if is_litter or not (stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode)):
        return None
    return "file"


def stamp_of(path: Path | str) -> Stamp | None:
    try:
        found = os.lstat(path)
    except OSError:
        return None
    return found.st_size, found.st_mtime_ns


class Backup:
    """Copies in a private folder, from which deleted or overwritten files are put back.

    A file for which there is no room is hard-linked, which saves it from deletion but not from being written
    to. A link cannot cross file systems, so `nearby`, a folder on the tree's own, takes those that must.
    """

    def __init__(self, top: Path, folder: Path, nearby: Path | None = None) -> None:
        self.top, self.folder = top, folder
        self._stores = [folder, *filter(None, [nearby])]
        self._notes = folder.with_name(f"{folder.name}.json")  # what `recover` cannot see from the copies
        self._room = Room(0, 0)
        self._taken: dict[str, int] = {}  # of the room, by each copy
        self._seen: dict[str, Stamp | None] = {}
        self._linked: dict[str, Stamp] = {}
        self._held: set[str] = set()
        self._made: dict[str, Stamp | None] = {}  # during a turn, so they are not the user's
        self._made_before: set[str] = set()  # those of them that stood there when this turn began
        self._folders: set[str] = set()
        self._modes: dict[str, int] = {}  # of the folders, ignored or not
        self._repositories: list[str] = []  # a nested `.git` is put back whole, or left as it is
        self.overwritten: set[str] = set()  # their copies stay as they were before the agent's edit
        self.unprotected: set[str] = set()  # unreadable, or too much to copy and impossible to link
        self.damaged: set[str] = set()  # overwritten or deleted, with no original to put back

    def begin(self, left_out: Iterable[str], held: Iterable[str] = ()) -> None:
        """`held` are the files that snapshots hold. The repositories nested among them are kept too."""
        self._room, self._held = Room.at(self.folder), set(held)
        self._modes = dict.fromkeys(_folders_of(self._held), 0)
        self.refresh(left_out)
        for folder in self._modes:
            if os.path.lexists(f"{self.top}/{folder}/.git"):
                self._repositories.append(path := f"{folder}/.git")
                if not (self._copy_of(path) or self._link(path)):
                    self.unprotected.add(path)

    def refresh(self, left_out: Iterable[str] = ()) -> None:
        """Call before a turn: what changed, came or went since the last one is the user's doing."""
        self._folders = {path for path in self._folders if is_folder(self.top / path)}
        self._made_before = {path for path, made in self._made.items() if made and self._stamp(path) == made}
        for path, kind in walk(self.top, left_out):
            if kind == "folder":
                self._folders.add(path)
            elif kind != "environment" and path not in self._made_before:
                self._seen.setdefault(path, None)
        stamps = {path: self._stamp(path) for path in self._seen}
        for path in sorted(stamps, key=lambda path: precedence(path, (stamps[path] or (0, 0))[0])):
            stamp = stamps[path]
            if path not in self.overwritten and (stamp != self._seen[path] or not self._copy_of(path)):
                self._forget(path)
                if stamp and not self._keep(path, stamp):
                    self.unprotected.add(path)
        self._seen = stamps
        self._modes |= {path: mode for path in {*self._modes, *self._folders} if (mode := self._mode(path))}
        self._notes.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        write_atomically(self._notes, json.dumps({"linked": self._linked, "modes": self._modes}))

    def created(self, left_out: Iterable[str]) -> list[str]:
        """Call after a turn. List the ignored files that were not there before it."""
        files = (path for path, kind in walk(self.top, left_out) if kind == "file")
        new = [
            p for p in files if not self._seen.get(p) and p not in self._held and p not in self._made_before
        ]
        self._made |= {path: self._stamp(path) for path in (*new, *self._made_before)}
        return sorted(new)

    def put_back(self) -> list[str]:
        """Call after a turn. Return the files that were gone, and are back."""
        changed = (path for path, seen in self._seen.items() if seen and self._stamp(path) != seen)
        gone = (path for path in self._repositories if not self._stamp(path))
        back = [path for path in (*changed, *gone) if self._put_back(path)]
        self.put_back_folders()
        return back

    def recover(self) -> list[str]:
        """Like `put_back`, for the backup that a killed loop left."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            notes = json.loads(self._notes.read_bytes())
            self._linked = {path: (size, time) for path, (size, time) in dict(notes["linked"]).items()}
            self._modes = dict(notes["modes"])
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
        """Put an overwritten file's original back, and keep what stood in its place beside the backup."""
        if path not in self.overwritten or not (copy := self._copy_of(path)):
            return
        for above in reversed(Path(path).parents[:-1]):
            if os.path.lexists(self.top / above) and not is_folder(self.top / above):
                self._move_out(str(above), EDITED)
        if os.path.lexists(self.top / path):
            self._move_out(path, EDITED)
        self._restore(copy, path)
        self.overwritten.discard(path)

    def set_aside(self, path: str) -> Path:
        """Move a new ignored file out of the tree, to a place beside the backup. Return that place."""
        place = self._move_out(path, SET_ASIDE)
        for above in Path(path).parents[:-1]:
            if str(above) not in self._modes:  # an empty folder could still be imported
                with suppress(OSError):
                    (self.top / above).rmdir()
        return place

    def put_back_folders(self) -> None:
        """Git removes a folder with its last file, and makes it again with the usual mode."""
        for path in self._folders:
            with suppress(OSError):
                (self.top / path).mkdir(parents=True, exist_ok=True)
        for path, mode in self._modes.items():
            if mode and mode != (now := self._mode(path)) and now & 0o777 == self._usual_mode:
                with suppress(OSError):
                    (self.top / path).chmod(mode)

    def close(self) -> None:
        """Delete every copy of a file that still stands as the user left it."""
        for path in {*self._seen, *self._repositories} - self.overwritten:
            if self._stamp(path):
                self._forget(path)
        self._notes.unlink(missing_ok=True)
        for store in self._stores:
            for folder, _, _ in os.walk(store, topdown=False):
                with suppress(OSError):
                    remove(Path(folder, DRAFT))
                    os.rmdir(folder)

    def originals(self) -> list[Path]:
        """List the folders in which overwritten files are as they were."""
        return [s for s in self._stores if any(os.path.lexists(s / path) for path in self.overwritten)]

    def _keep(self, path: str, stamp: Stamp) -> bool:
        self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        room = self._room.size
        # Any other error, such as a full disk, is raised: no agent may start.
        with suppress(PermissionError, FileNotFoundError, FileExistsError, NotADirectoryError):
            if _transfer(self.top / path, self.folder / path, partial(self._room.copy, size=stamp[0])):
                self._taken[path] = room - self._room.size
                return True
            if self._link(path):
                self._linked[path] = stamp
                return True
        return False

    def _link(self, path: str) -> bool:
        for store in self._stores:
            with suppress(OSError):
                store.mkdir(parents=True, exist_ok=True, mode=0o700)
                return _transfer(self.top / path, store / path, _hard_link)
        return False

    def _put_back(self, path: str) -> bool:
        copy, file = self._copy_of(path), self.top / path
        if is_spoilt := not copy or (path in self._linked and stamp_of(copy) != self._linked[path]):
            self.damaged.add(path)
        if not copy:
            return False
        with suppress(OSError):  # something else may stand where its folder was
            if not os.path.lexists(file):
                self._restore(copy, path)
                return True
            if is_spoilt or _are_alike(copy, file):
                return False
        self.overwritten.add(path)
        return False

    def _restore(self, copy: Path, path: str) -> None:
        is_link = path in self._linked or path in self._repositories
        _transfer(copy, self.top / path, _hard_link if is_link else _copy)

    def copy_out(self, path: str) -> Path:
        """Keep a file that is about to be replaced beside the backup. Return its place there."""
        _copy(self.top / path, place := self._free_place(path, EDITED))
        return place

    def _move_out(self, path: str, name: str) -> Path:
        shutil.move(self.top / path, place := self._free_place(path, name))
        return place

    def _free_place(self, path: str, name: str) -> Path:
        """A file that was moved out before keeps its place."""
        folders = (self.folder.with_name(f"{name}-{n}" if n > 1 else name) for n in itertools.count(1))
        folder = next(folder for folder in folders if _is_free(folder, path))
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        return folder / path

    def _copy_of(self, path: str) -> Path | None:
        return next((store / path for store in self._stores if os.path.lexists(f"{store}/{path}")), None)

    def _forget(self, path: str) -> None:
        if copy := self._copy_of(path):
            remove(copy)
        self._linked.pop(path, None)
        if path in self._taken:
            self._room.size += self._taken.pop(path)
            self._room.files += 1

    def _stamp(self, path: str) -> Stamp | None:
        return stamp_of(f"{self.top}/{path}")

    @cached_property
    def _usual_mode(self) -> int:
        """The mode of a new folder. Asking for the umask would change it, for every thread."""
        with tempfile.TemporaryDirectory() as scratch:
            (probe := Path(scratch, "new")).mkdir()
            return probe.stat().st_mode & 0o777

    def _mode(self, path: str) -> int:
        """Return a folder's mode, or 0 if there is no folder."""
        with suppress(OSError):
            mode = os.lstat(f"{self.top}/{path}").st_mode
            return stat.S_IMODE(mode) if stat.S_ISDIR(mode) else 0
        return 0


def _transfer(source: Path, target: Path, put: Callable[[Path, Path], bool]) -> bool:
    """Half a file must never pass for the whole one, whenever the disk fills or the process dies."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(DRAFT)
    try:
        if is_folder(source):
            shutil.copytree(source, draft, symlinks=True, copy_function=lambda a, b: put(Path(a), Path(b)))
        elif not put(source, draft):
            return False
        draft.replace(target)
    finally:
        remove(draft)
    return True


def _hard_link(source: Path, target: Path) -> bool:
    os.link(source, target, follow_symlinks=False)
    return True


def _copy(source: Path, target: Path) -> bool:
    return clone(source, target) or bool(shutil.copy2(source, target, follow_symlinks=False))


def _is_free(folder: Path, path: str) -> bool:
    parents = (folder / above for above in Path(path).parents)
    return not os.path.lexists(folder / path) and all(is_folder(p) or not os.path.lexists(p) for p in parents)


def _folders_of(paths: Iterable[str]) -> set[str]:
    return {
        str(above) for folder in set(map(os.path.dirname, paths)) for above in Path(folder, "_").parents[:-1]
    }


def _are_alike(copy: Path, file: Path) -> bool:
    if copy.is_symlink() or file.is_symlink():
        return copy.readlink() == file.readlink()
    return copy.samefile(file) or stamp_of(copy) == stamp_of(file) or filecmp.cmp(copy, file, shallow=False)
