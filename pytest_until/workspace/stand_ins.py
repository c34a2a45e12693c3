"""What a scratch tree gets in place of the user's ignored files, environments and neighbouring folders.

Files are copied. An environment is too large for that, so its stand-in reads the user's packages in place,
and takes whatever an installer adds or removes.
"""

import os
import re
import zlib
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pytest_until.support import layering
from pytest_until.support.folders import is_cache, is_environment
from pytest_until.workspace.copying import Room, is_folder, precedence, remove
from pytest_until.workspace.ignored import is_test_database, kind_of, stamp_of

MOST_NAMES = 100_000  # looked at for one tree; deeper folders are left out whole
LONGEST_SCRIPT = 64 * 1024
NODE_CACHES = (".cache", ".vite", ".vite-temp", ".tmp")


@dataclass(frozen=True)
class Item:
    kind: Literal["folder", "copy", "link", "text"]
    source: str = ""  # the file to copy, the link's target, or the text
    mode: int = 0o644  # of a text

    def stands_at(self, place: Path) -> bool:
        """Tell whether `place` already is this item."""
        if place.is_symlink() or self.kind == "link":
            return self.kind == "link" and place.is_symlink() and os.readlink(place) == self.source
        if self.kind == "copy":
            return stamp_of(place) == stamp_of(self.source) and place.is_file()
        if self.kind == "text":
            return place.is_file() and place.read_bytes() == os.fsencode(self.source)
        return place.is_dir()


class StandIns:
    """A plan of what `folder` should hold beside the snapshot. Its paths are from `folder`.

    `folder` stands for the parent of the tree `top`, which is the user's tree `home` or a copy of that.
    Nothing is taken from `cache`.
    """

    def __init__(self, folder: Path, top: Path, home: Path, cache: Path) -> None:
        self._folder, self._top, self._cache = folder, top, cache
        self._items: dict[str, Item] = {}
        self._places = {top: top.name, home: top.name}  # of the folders that links may lead into
        self.environments: dict[Path, Path] = {}  # the user's virtual environments, and their stand-ins
        self.left_out: list[str] = []

    def add(self, sources: Mapping[str, Path]) -> None:
        """Plan a stand-in for each of these files or folders, shallow ones first."""
        waiting = deque(sources.items())
        while waiting:
            path, source = waiting.popleft()
            with suppress(OSError):
                waiting += self._plan(path, source, may_open=len(self._items) + len(waiting) < MOST_NAMES)

    def add_link(self, path: str, target: Path) -> list[str]:
        """Plan for a link of the snapshot's to lead to a stand-in of `target`. Return the paths it takes."""
        if link := self._link_within(path, target):
            self._items[path] = link
            return [path]
        place = f"linked-{zlib.crc32(os.fsencode(target)):x}"
        self._items[path] = Item("link", os.path.relpath(place, os.path.dirname(path)))
        if self._top.is_relative_to(target):
            self.left_out.append(path)
        else:
            self._places[target] = place
            self.add({place: target})
        return [path, place]

    def prune(self, paths: Iterable[str], products: Collection[str], *, keep_caches: bool) -> None:
        """Remove what is at or below `paths` and not as planned. Bytecode and `products` stay."""
        needed = {os.path.dirname(path) for path in (*self._items, *products)}
        needed |= {str(above) for path in needed for above in Path(path).parents}
        waiting = [path.rstrip("/") for path in paths]
        while waiting:
            path = waiting.pop()
            place, item = self._folder / path, self._items.get(path)
            if path in products or (keep_caches and not item and _is_cache(place)):
                continue
            if is_folder(place) and (item.kind == "folder" if item else path in needed):
                waiting += [f"{path}/{name}" for name in os.listdir(place)]
            elif not (item.stands_at(place) if item else place.name == "__pycache__"):
                remove(place)

    def write(self, products: Collection[str]) -> None:
        """Make what is planned and missing, outside `products`. A file with no room joins `left_out`."""
        built = tuple(f"{path}/" for path in products if is_folder(self._folder / path))
        room = Room.at(self._folder)
        sizes = {p: (stamp_of(i.source) or (0, 0))[0] for p, i in self._items.items() if i.kind == "copy"}
        ready: dict[str, bool] = {}
        own = f"{self._top.name}/"
        for path in sorted(
            self._items, key=lambda p: (not p.startswith(own), precedence(p, sizes.get(p, 0)))
        ):
            if path.startswith(built):
                continue
            place, above = self._folder / path, os.path.dirname(path)
            if above not in ready:
                ready[above] = self._make_folder(above)
            if os.path.lexists(place):
                if path in sizes:
                    room.count(sizes[path])
            elif ready[above] and not self._write(self._items[path], place, room, sizes.get(path, 0)):
                self.left_out.append(path)

    def _make_folder(self, path: str) -> bool:
        """The snapshot may have a file in its place, or a link to who knows where."""
        place = self._folder.resolve() / path
        with suppress(FileExistsError, NotADirectoryError):
            if os.path.realpath(place) == str(place):
                place.mkdir(parents=True, exist_ok=True)
                return True
        return False

    @staticmethod
    def _write(item: Item, place: Path, room: Room, size: int) -> bool:
        if item.kind == "folder":
            place.mkdir()
        elif item.kind == "link":
            place.symlink_to(item.source)
        elif item.kind == "text":
            place.write_bytes(os.fsencode(item.source))
            place.chmod(item.mode)
        else:
            try:
                return room.copy(Path(item.source), place, size)
            except (FileNotFoundError, PermissionError):
                return False
        return True

    def _plan(self, path: str, source: Path, *, may_open: bool) -> list[tuple[str, Path]]:
        """Plan one path, and return what is to be planned next."""
        if source.is_symlink():
            return self._plan_link(path, source)
        kind = None if source == self._cache else kind_of(source)
        if kind == "environment":
            self._plan_environment(path, source)
        elif kind == "folder" and not may_open:
            self.left_out.append(f"{path}/")
        elif kind == "folder":
            self._items[path] = Item("folder")
            return [(f"{path}/{name}", source / name) for name in os.listdir(source)]
        elif kind:
            self._items[path] = Item("copy", str(source))
        return []

    def _plan_link(self, path: str, source: Path) -> list[tuple[str, Path]]:
        """A link leads to the stand-in of its target. A target with none is copied to the link's place."""
        target = Path(os.path.realpath(source))
        if link := self._link_within(path, target):
            self._items[path] = link
        elif target.is_symlink() or self._top.is_relative_to(target):  # a loop, or a folder above the tree
            self.left_out.append(path)
        elif target.is_char_device():
            self._items[path] = Item("link", str(target))
        else:
            self._places[target] = path
            return [(path, target)]
        return []

    def _link_within(self, path: str, target: Path) -> Item | None:
        for known in (target, *target.parents):
            if known in self._places:
                there = self._folder / self._places[known] / target.relative_to(known)
                return Item("link", os.path.relpath(there, (self._folder / path).parent))
        return None

    def _plan_environment(self, path: str, source: Path) -> None:
        self._items[path] = Item("folder")
        if source.name == "node_modules":
            self._plan_node_modules(path, source)
        elif (source / "pyvenv.cfg").exists():
            self._plan_virtual_environment(path, source)
        elif (source / "conda-meta").exists():  # its programs still run, but conda sees nothing to change
            self._items |= {f"{path}/bin/{p.name}": Item("link", str(p)) for p in source.glob("bin/*")}
        else:  # tox, nox and direnv keep theirs one folder down; pixi installs its own again
            for inner in source.glob("*/pyvenv.cfg"):
                self._plan_virtual_environment(f"{path}/{inner.parent.name}", inner.parent)

    def _plan_virtual_environment(self, path: str, source: Path) -> None:
        self.environments[source.resolve()] = self._folder / path
        for packages in source.glob("lib/*/site-packages"):
            place = f"{path}/{packages.relative_to(source)}/{layering.PTH_FILE}"
            own = "".join(f"{folder}\n" for folder in self._editable_folders(packages))
            self._items[place] = Item("text", own + layering.pth_text([packages]))
        for file in (*source.iterdir(), *source.glob("bin/*")):
            place = f"{path}/{file.relative_to(source)}"
            if file.is_symlink():  # the interpreter, and lib64
                self._items[place] = Item(
                    "link", os.readlink(file).replace(f"{source}/", f"{self._folder / path}/")
                )
            elif file.is_file():
                self._items[place] = _program(file, source, self._folder / path)

    def _editable_folders(self, packages: Path) -> Iterator[Path]:
        """Yield this tree's version of each folder that an editable install puts on the path."""
        for file in sorted(packages.glob("*.pth")):
            for folder in map(Path, os.fsdecode(file.read_bytes()).splitlines()):
                if folder.is_relative_to(self._top):
                    yield self._folder / self._top.name / folder.relative_to(self._top)

    def _plan_node_modules(self, path: str, source: Path) -> None:
        """Link each package by itself: an installer replaces such a link, and does not follow it."""
        for file in source.iterdir():
            place = f"{path}/{file.name}"
            if file.is_symlink():  # a command, one of pnpm's packages, or the project's own
                target = Path(os.path.normpath(file.parent / os.readlink(file)))
                is_near = not os.path.isabs(os.readlink(file)) and "node_modules" in target.parts
                link = Item("link", os.readlink(file)) if is_near else self._link_within(place, target)
                self._items[place] = link or Item("link", str(target))
            elif file.is_file():
                self._items[place] = Item("copy", str(file))
            elif file.name.startswith((".", "@")):
                if file.name not in NODE_CACHES and file.is_dir():
                    self._plan_node_modules(place, file)
            else:
                self._items[place] = Item("link", str(file))


def _is_cache(place: Path) -> bool:
    """Tell whether a tool keeps this up to date by itself, and would take long to make it again."""
    if place.name in (".tox", ".nox") or is_test_database(place.name):
        return True
    return is_folder(place) and place.name != ".git" and is_cache(place) and not is_environment(place)


def _program(file: Path, environment: Path, stand_in: Path) -> Item:
    """A script names its environment, as `pip` and `activate` do. Its copy must name the stand-in."""
    found = file.stat()
    content = file.read_bytes() if found.st_size <= LONGEST_SCRIPT else b"\0"
    if b"\0" in content:
        return Item("copy", str(file))
    text = os.fsdecode(content)
    program = re.match(r"#!(/\S+/bin/(python[^/\s]*))\n", text)
    if program and Path(program[1]).parent.parent.resolve() == environment.resolve():
        script = layering.script(stand_in / "bin" / program[2], text[program.end() :])
        return Item("text", script, found.st_mode & 0o777)
    return Item("text", text.replace(str(environment), str(stand_in)), found.st_mode & 0o777)
