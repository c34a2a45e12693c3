"""The files that snapshots leave out, such as `.env` or a local database."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from pytest_until.support.folders import is_cache, is_environment
from pytest_until.workspace import ignore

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


def is_test_database(path: str) -> bool:
    return fnmatchcase(os.path.basename(path), ignore.TEST_DATABASE)


def stamp_of(path: Path | str) -> Stamp | None:
    try:
        found = os.lstat(path)
    except OSError:
        return None
    return found.st_size, found.st_mtime_ns
