"""For work in place: copies of the ignored settings and modules as they were before any agent worked."""

import filecmp
import json
import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from pytest_until.checks.layout import CODE
from pytest_until.support.credentials import DOTENV
from pytest_until.workspace import ignored
from pytest_until.workspace.snapshots import Snapshots

MOST_MODULES = 2000


class FirstFiles:
    """Paths are from the project's root."""

    def __init__(self, snapshots: Snapshots, folder: Path) -> None:
        self._snapshots, self._repository = snapshots, snapshots.repository
        self._folder = folder / "first-files"
        self._listing = self._folder.with_suffix(".json")  # of all the ignored code

    def keep(self) -> None:
        """Make the copies, unless an earlier process of this run has."""
        if self._listing.exists():
            return
        left_out = self._snapshots.left_out()
        code = self._code(left_out)
        modules = sorted((path for path in code if path.endswith(".py")), key=lambda path: path.count("/"))
        self._folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._listing.write_text(json.dumps(code))
        for path in (*self._env_files(left_out), *modules[:MOST_MODULES]):
            with suppress(PermissionError, FileNotFoundError, IsADirectoryError):
                self._copy_of(path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(self._repository.root / path, self._copy_of(path))

    def pass_on(self, folder: Path) -> None:
        """Put the copies in `folder`, for a later run that keeps this one's start."""
        shutil.copytree(self._folder, folder / self._folder.name)
        shutil.copy(self._listing, folder)

    def take_over(self, folder: Path, ended: float) -> None:
        """Go back to the copies that an earlier run passed on, but for files written since it `ended`."""
        if not (folder / self._listing.name).exists():
            return
        shutil.copy(folder / self._listing.name, self._listing)
        for copy in [path for path in self._folder.rglob("*") if path.is_file()]:
            path = copy.relative_to(self._folder)
            if (self._repository.top / path).stat().st_mtime <= ended:
                copy.unlink()
                with suppress(FileNotFoundError):  # that run made the file
                    shutil.copy(folder / self._folder.name / path, copy)

    def is_new(self, code: str) -> bool:
        """Tell whether a file of ignored code came during the run."""
        return self._listing.exists() and code not in self._listed

    def new_code(self) -> list[str]:
        return list(filter(self.is_new, self._code(self._snapshots.left_out())))

    @cached_property
    def _listed(self) -> set[str]:
        return set(json.loads(self._listing.read_bytes()))

    def _code(self, left_out: Collection[str]) -> list[str]:
        found = (path for path, kind in ignored.walk(self._repository.top, left_out) if kind == "file")
        return [self._repository.from_root(path) for path in found if CODE.search(path)]

    def _is_kept(self, path: str) -> bool:
        return self._copy_of(path).exists()

    def changed(self, modules: Collection[str]) -> dict[str, Path | None]:
        """Find the `.env` files, and those of these modules, that differ now. A new one has no original."""
        if not self._folder.exists():  # someone has deleted the cache
            return {}
        found: dict[str, Path | None] = {}
        for path in (*self._env_files(self._snapshots.left_out()), *filter(self._is_kept, modules)):
            with suppress(FileNotFoundError):
                if not self._is_kept(path):
                    found[path] = None
                elif not filecmp.cmp(self._copy_of(path), self._repository.root / path, shallow=False):
                    found[path] = self._copy_of(path)
        return found

    def _env_files(self, left_out: Collection[str]) -> list[str]:
        top, named = self._repository.top, filter(DOTENV.search, left_out)
        readable = (path for path in named if (top / path).is_file() and os.access(top / path, os.R_OK))
        return list(map(self._repository.from_root, readable))

    def _copy_of(self, path: str) -> Path:
        return self._folder / self._repository.from_top(path)
