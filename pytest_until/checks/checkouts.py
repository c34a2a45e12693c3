"""The runner's own tree and its scratch trees: each with its environment, and made ready by `prepare`."""

import os
import threading
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from pytest_until.checks import environments
from pytest_until.checks.readiness import Preparation
from pytest_until.journal import Journal
from pytest_until.model import Place, Result
from pytest_until.workspace.scratch import Scratch
from pytest_until.workspace.snapshots import Snapshots


@dataclass
class _Checkout:
    scratch: Scratch
    tree: str
    built_for: str  # the tree whose build products it was given, if that is known
    prepared: bool = False
    failure: Result | None = None  # of `prepare`


@dataclass
class Checkouts:
    here: Place
    python: str
    snapshots: Snapshots
    journal: Journal
    folder: Path
    preparation: Preparation | None
    installs: bool  # an installer is likely to be run in a copy

    def __post_init__(self) -> None:
        self.one_at_a_time = threading.RLock()  # held by what runs, since the start is listed beside a run
        self._slots: dict[str, Scratch] = {}
        self._copies: dict[Path, _Checkout] = {}
        self._left_out: set[str] = set()

    def check_out(self, slot: str, tree: str) -> Place:
        scratch = self._slots.setdefault(slot, Scratch(self.snapshots, self.folder / slot))
        with self.one_at_a_time if self.preparation else nullcontext():  # or it could copy half a build
            built_for = self.preparation.built_for() if self.preparation else ""
            scratch.check_out(tree)
        self._copies[scratch.root] = _Checkout(scratch, tree, built_for)
        self.note_left_out(scratch.left_out)
        python = scratch.stand_in(self.python)
        own = Path(python) if python != self.python else None
        if self.installs and not own:
            own = environments.layered(self.folder / "environments" / slot, self.python, self.here.env)
        return environments.of_a_copy(scratch.root, self.here.root / slot, own, self.here.env)

    def note_left_out(self, paths: Iterable[str]) -> None:
        for path in sorted(set(paths) - self._left_out):
            self._left_out.add(path)
            self.journal.note(f"{path} could not be copied, so copies of the project lack it")

    def importing(self, place: Place, roots: Iterable[str]) -> Place:
        """Return a copy with these of its folders first on PYTHONPATH."""
        given = place.env.get("PYTHONPATH", "").split(os.pathsep)
        home = self.snapshots.trees.repository.root
        inside = [os.path.relpath(path, home) for path in given if Path(path).is_relative_to(home)]
        first = [os.path.normpath(place.root / root) for root in (*inside, *roots)]
        path = os.pathsep.join(filter(None, dict.fromkeys([*first, *given])))
        return Place(place.root, {**place.env, "PYTHONPATH": path})

    def for_commands(self, place: Place) -> Place:
        """Return the place for a check's command. A copy sees the user's packages, so uv need not sync."""
        return Place(place.root, {**place.env, "UV_NO_SYNC": "1"}) if self.is_scratch(place) else place

    def is_scratch(self, place: Place) -> bool:
        return place.root in self._copies

    def tree_in(self, place: Place) -> str:
        return self._copies[place.root].tree if self.is_scratch(place) else self.snapshots.take()

    def root_of(self, file: Path) -> Path:
        return next(
            filter(file.is_relative_to, (*self._copies, self.here.root)), self.snapshots.trees.repository.root
        )

    def rewritten(self, slot: str) -> list[str]:
        return self._slots[slot].rewritten()

    def prepare(self, place: Place, *, forced: bool = False) -> Result | None:
        """Run `prepare`, if this checkout needs it or a copy is `forced` to. Return its failure."""
        if not self.preparation:
            return None
        with self.one_at_a_time:
            if not (copy := self._copies.get(place.root)):
                return self.preparation.in_own_checkout(place)
            if forced or not copy.prepared:
                edited = copy.scratch.rewritten()
                copy.failure = self.preparation.in_scratch(
                    place, copy.tree, copy.built_for, edited, forced=forced
                )
                copy.prepared = True
            return copy.failure
