"""A lasting copy of the project, for an agent or for the judge. It keeps what `prepare` made in it."""

import hashlib
import os
import shutil
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from pytest_until.checks import environments, libraries
from pytest_until.checks.memory import Memory
from pytest_until.checks.readiness import has_inputs, is_prepared_for
from pytest_until.settings import Prepare
from pytest_until.workspace import ignored
from pytest_until.workspace.git import Git, GitError, unbound
from pytest_until.workspace.scratch import OWN, Head, Scratch
from pytest_until.workspace.snapshots import Snapshots
from pytest_until.workspace.users_tree import UsersTree

SNAPSHOTS = f"{OWN}snapshots"


def snapshots_of(tree: UsersTree, folder: Path) -> Snapshots:
    """Return the snapshots of the copy in `folder`."""
    home = tree.repository
    top = folder / home.top.name
    repository = replace(
        home,
        root=top / home.root.relative_to(home.top),
        top=top,
        git=Git(top, unbound(home.git.env)),
        git_dir=top / ".git",
        common_dir=top / ".git",
        private=False,
    )
    return Snapshots(tree.trees, repository, folder / SNAPSHOTS)


class Copy:
    """The copy called `name` in the project's cache. Paths are from its top."""

    def __init__(
        self, source: UsersTree, name: str, left_out: Collection[str], python: str, prepare: Prepare | None
    ) -> None:
        """`left_out` are the user's files that no snapshot holds. It gets stand-ins for them."""
        self.source, self.folder = source, source.repository.cache / name
        self._left_out, self._python, self._prepare = left_out, python, prepare
        self._scratch = Scratch(source.snapshots, self.folder)
        self.top, self.root = self._scratch.top, self._scratch.root
        self.snapshots = snapshots_of(source, self.folder)
        self.memory = Memory.recall(self.folder / f"{OWN}memory") or Memory(self.folder / f"{OWN}memory")
        # For an interpreter outside the project, whose environment has no stand-in.
        self._layer = self.folder / f"{OWN}python-{zlib.crc32(os.fsencode(python)):x}"
        self._recipe = ""
        self._given: dict[str, list[str]] = {}

    def _recipe_for(self, prepare: Prepare) -> str:
        """Return a digest of what `prepare`'s products depend on, beside a snapshot's files."""
        home, python = self.source.repository, self._python
        files = (path for path, kind in ignored.walk(home.top, self._left_out) if kind == "file")
        inputs = sorted(path for path in files if has_inputs(prepare, [home.from_root(path)]))
        stamps = [(path, ignored.stamp_of(os.path.realpath(home.top / path))) for path in inputs]
        return hashlib.sha256(repr((prepare, python, os.path.realpath(python), stamps)).encode()).hexdigest()

    @property
    def not_copied(self) -> list[str]:
        return self._scratch.left_out

    def check_out(self, tree: str, head: Head) -> None:
        """Make the copy hold `tree`, the user's ignored files, and nothing else but `prepare`'s products."""
        try:
            self._check_out(tree, head)
        except (GitError, OSError):  # whatever has run here may have done anything to it
            shutil.rmtree(self.folder, ignore_errors=True)
            self.memory.prepared = ""
            self._check_out(tree, head)
        self._given = self._inventory()

    def _check_out(self, tree: str, head: Head) -> None:
        self.folder.mkdir(exist_ok=True, mode=0o700)
        memory, index = self.memory, self.snapshots.index
        self._recipe = self._recipe_for(self._prepare) if self._prepare else ""
        if not self._products_hold(tree):
            memory.prepared, memory.products = "", {}
            memory.save()
        if self._in_top(self._layer) not in memory.products and libraries.own_packages(self._layer):
            shutil.rmtree(self._layer)
        self._scratch.renew_repository(head, index if index.exists() else None)
        self._scratch.write(tree, self._left_out, memory.products, keep_caches=True)
        self.snapshots.go_on_from(tree, self._scratch.git_dir / "index", self.source.snapshots)

    def _products_hold(self, tree: str) -> bool:
        """Tell whether `prepare` would make for `tree` what it last made here, and that is untouched."""
        memory = self.memory
        if not self._prepare or memory.recipe != self._recipe:
            return False
        is_untouched = all(self._stamp(path) == stamp for path, stamp in memory.products.items())
        return is_untouched and is_prepared_for(self._prepare, memory, self.source.trees, tree)

    def mend(self) -> None:
        """Bring back the ignored files that were deleted. `prepare` runs again if one was its product."""
        if not all(os.path.lexists(self.top / path) for path in self.memory.products):
            self.memory.prepared = ""
        self._scratch.bring_back_missing(self.memory.products)

    def own_python(self, env: dict[str, str], *, installs: bool) -> Path | None:
        """Return an interpreter that sees the user's packages and installs into the copy, if need be."""
        if (python := self._scratch.stand_in(self._python)) != self._python:
            return Path(python)
        return environments.layered(self._layer, self._python, env) if installs else None

    @contextmanager
    def being_prepared(self) -> Iterator[None]:
        """Note the ignored files and packages that `prepare` makes inside the block."""
        trees = self.source.trees
        # A build that goes by file times would keep the products that came from the user's tree.
        for path in trees.diff(self.source.snapshots.latest, self.snapshots.take()):
            with suppress(OSError):
                os.utime(self.root / path, follow_symlinks=False)
        before = self._inventory()
        yield
        made = {path: stamp for path, stamp in self._inventory().items() if stamp != before.get(path)}
        self.memory.recipe = self._recipe
        self.memory.products |= made
        self._given |= made

    def changed_files(self) -> list[str]:
        """List, from the root, the ignored files that were made or edited here, and not by `prepare`."""
        changed = (path for path, stamp in self._inventory().items() if stamp != self._given.get(path))
        return sorted(self.source.repository.from_root(p) for p in changed if not (self.top / p).is_dir())

    def installed(self) -> set[str]:
        """Name the packages that were installed here, and not by `prepare`, as "name version"."""
        now = {path: libraries.own_packages(self.top / path) for path in self._inventory()}
        return {each for path in now for each in now[path] if each not in self._given.get(path, ())}

    def packages(self) -> dict[str, str]:
        """Map each package that can be imported here to its version."""
        found = libraries.installed([self._python], {})
        for folder in (self.top / path for path in self._inventory() if (self.top / path).is_dir()):
            found += libraries.own_packages(folder, with_links=True)
        return dict(package.rsplit(" ", 1) for package in found if " " in package)

    def _inventory(self) -> dict[str, list[str]]:
        """Map each ignored file and environment, caches aside, to what tells a change to it."""
        self.snapshots.take()
        found = ignored.walk(self.top, self.snapshots.left_out())
        paths = [path for path, kind in found if kind != "folder" and not ignored.is_test_database(path)]
        layer = [self._in_top(self._layer)] if self._layer.exists() else []
        return {path: self._stamp(path) for path in (*paths, *layer)}

    def _stamp(self, path: str) -> list[str]:
        file = self.top / path
        if not file.is_dir():
            return list(map(str, ignored.stamp_of(file) or ()))
        # An install may add only links, which look like a stand-in's. The installer's own record shows it.
        records = filter(None, (ignored.stamp_of(file / name) for name in libraries.INSTALL_STAMPS))
        return [*libraries.own_packages(file), *map(str, records)]

    def _in_top(self, path: Path) -> str:
        return os.path.relpath(path, self.top)
