"""Run checks in the user's tree or in a scratch tree, and prove whose code they ran."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from pytest_until.checks import layout
from pytest_until.checks.clock import Clock
from pytest_until.checks.commands import Commands, Definition
from pytest_until.checks.launcher import Launcher
from pytest_until.checks.records import Facts, SuiteRun
from pytest_until.checks.suite import Order, Suite
from pytest_until.journal import Journal
from pytest_until.model import CannotCheck, Check, Place, Result, UsageError
from pytest_until.options import INSIDE_TURN
from pytest_until.request import Request, option_value, pytest_config, words
from pytest_until.settings import Settings
from pytest_until.support.nodeids import file_of
from pytest_until.workspace.git import unbound
from pytest_until.workspace.scratch import Scratch
from pytest_until.workspace.snapshots import Snapshots

WORTH_WORKERS_S = 5


@dataclass(frozen=True)
class Goal:
    """Which checks must be green whatever they were at the start. The rest are guards."""

    tests: Literal["all", "selection", "none"] = "all"  # all: the selection if there is one
    checks: Collection[str] | None = None  # by name; None for all


class CheckRunner:
    def __init__(
        self,
        request: Request,
        settings: Settings,
        snapshots: Snapshots,
        journal: Journal,
        folder: Path,
        start: str,
        goal: Goal,
    ) -> None:
        self.request, self.settings, self.journal, self.goal = request, settings, journal, goal
        self.snapshots, self.trees, self._folder = snapshots, snapshots.trees, folder
        repository, root = snapshots.repository, request.root
        self.here = Place(root, unbound(request.env) | {INSIDE_TURN: str(root)})
        self.args = (*settings.pytest_args, *request.pytest_args)
        self.facts = Facts()
        self.libraries: Sequence[str] = ()
        files = self.trees.files(start)
        self.packages = layout.packages(files)
        self.pytest_config = pytest_config(lambda n: self.trees.text(start, n) if n in files else None) or {}
        added = words(self.pytest_config.get("addopts")) + words(request.env.get("PYTEST_ADDOPTS"))
        self._all_args = (*added, *self.args)
        self.clock = Clock(_seconds(self.option("--timeout") or request.env.get("PYTEST_TIMEOUT")))
        self.commands = Commands((), {}, request.python, root, (), self.clock)
        self._scratch: dict[str, Scratch] = {}
        self.overwritten: dict[str, Path] = {}  # ignored files that an agent edited, and their earlier copies
        self.originals: dict[str, Path] = {}  # those of them that are oracle
        for path in settings.guard or ():  # a typing error must not leave the run without guards
            if not path.exists() and not any((root / f).is_relative_to(path) for f in files):
                raise UsageError(f"--until-guard: there is nothing at {path}")
        scope = {
            "goal": goal.tests,
            "typed_keyword": any(arg.startswith("-k") for arg in self.args),
            "guards": settings.guard and [os.path.relpath(path, root) for path in settings.guard],
            "ignore": [os.path.relpath(path, root) for path in settings.holdout],
            "packages": self.packages,
            "home": str(repository.top),
            "home_root": str(root),
            "up_to_top": os.path.relpath(repository.top, root),
        }
        rsyncs = bool(self.option("--rsyncdir") or self.pytest_config.get("rsyncdirs"))
        launcher = Launcher(request, self.args, folder, repository.cache, rsyncs=rsyncs)
        self.suite = Suite(launcher, self.here, self.clock, scope, journal)

    def option(self, *names: str) -> str | None:
        """Return the value that pytest will see for one of its options."""
        return option_value(self._all_args, *names)

    def use_checks(self, checks: Sequence[Check], definitions: dict[str, Definition]) -> None:
        self.commands = replace(
            self.commands, checks=checks, definitions=definitions, import_roots=self.import_roots()
        )

    def copy_of(self, users: "CheckRunner") -> None:
        """This runner's own tree is a copy: it has the user's checks, and may not import the user's code."""
        self.commands = replace(users.commands, clock=self.clock)
        self.facts.strays = users.facts.strays
        self.suite.scope |= {key: users.suite.scope[key] for key in ("home", "home_root")}

    def import_roots(self) -> list[str]:
        configured = words(self.pytest_config.get("pythonpath"))
        return list(
            dict.fromkeys([*configured, *layout.import_roots(self.packages), *sorted(self.facts.strays)])
        )

    def place(self, slot: str, tree: str, *, ignored: Mapping[str, Path] | None = None) -> Place:
        """Check a snapshot out. It replaces what the slot held. `ignored` are copies to use of such files."""
        scratch = self._scratch.setdefault(slot, Scratch(self.snapshots, self._folder / slot))
        scratch.check_out(tree, ignored)
        root, cwd = self.here.root, self.request.cwd
        # The run may have been started in a folder that this tree does not have yet.
        (scratch.root / (cwd.relative_to(root) if cwd.is_relative_to(root) else "")).mkdir(
            parents=True, exist_ok=True
        )
        # uv would otherwise point the user's environment at this copy.
        env = {**self.here.env, INSIDE_TURN: str(scratch.root), "UV_NO_SYNC": "1"}
        return self._importing(
            Place(scratch.root, env), [*self.import_roots(), *sorted(self.facts.import_roots)]
        )

    def from_any_place(self, file: str) -> str:
        """Return a file's path from the project's root, whichever copy of the project it is in."""
        roots = (
            scratch.root for scratch in self._scratch.values() if Path(file).is_relative_to(scratch.root)
        )
        return os.path.relpath(file, next(roots, self.here.root))

    def rewritten(self, slot: str) -> list[str]:
        return self._scratch[slot].rewritten()

    def _importing(self, place: Place, roots: Iterable[str]) -> Place:
        given = place.env.get("PYTHONPATH", "").split(os.pathsep)
        inside = [
            os.path.relpath(path, self.here.root)
            for path in given
            if Path(path).is_relative_to(self.here.root)
        ]
        first = [os.path.normpath(place.root / root) for root in (*inside, *roots)]
        path = os.pathsep.join(filter(None, dict.fromkeys([*first, *given])))
        return Place(place.root, {**place.env, "PYTHONPATH": path})

    def tests(self, place: Place, order: Order) -> SuiteRun:
        run = self.suite.run(place, order)
        if strays := run.facts.strays:
            self.facts.strays |= strays
            run = self.suite.run(self._importing(place, sorted(strays)), order)
            if run.facts.strays:
                where = os.path.normpath(self.here.root / min(run.facts.strays))
                raise CannotCheck(
                    f"a copy of the project still imports code from {where}, so it proves nothing"
                )
        for package, where in run.facts.stale:
            raise CannotCheck(not_from_the_tree(package, where))
        self.facts.add(vars(run.facts))
        if place == self.here and (order.rest == "if-red" or not self.libraries):
            self.libraries = run.libraries
        return run

    def only(self, place: Place, names: Collection[str], *, in_order: bool = False) -> dict[str, Result]:
        """Run these checks: alone, or `in_order` with the tests that the suite runs before them."""
        results = {
            check.name: self.check(place, check) for check in self.commands.checks if check.name in names
        }
        if tests := [name for name in names if name not in results]:
            files = sorted({file_of(name) for name in tests})
            # A folder, or the run itself, is no test that could be picked out.
            if not all(os.path.splitext(file)[1] for file in files):
                order = Order(whole=True)
            elif in_order:
                order = Order(tests, "before")
            else:
                order = Order(tests, "none", files, serial=True)
            results |= self.tests(place, order).renamed_as(tests)
        return results

    def xdist_advice(self, results: Iterable[Result]) -> str:
        """Tests may not be safe side by side, so only the user can turn workers on."""
        seconds = [result.seconds for result in results if "::" in result.id]
        cores = os.cpu_count() or 1
        saved = sum(seconds) - max([sum(seconds) / cores, *seconds])
        if saved < WORTH_WORKERS_S or any(
            arg.startswith(("-n", "--numprocesses", "--tx")) for arg in self._all_args
        ):
            return ""
        return (
            f"with pytest-xdist, `-n auto` could save up to {saved:.0f} s of each whole run on {cores} cores"
        )

    def adopt_loaded_files(self) -> list[str]:
        """Snapshot from now on the ignored tests, conftests and configuration that pytest has loaded."""
        return self.snapshots.include(self.facts.tests | self.facts.loaded)

    def check(self, place: Place, check: Check) -> Result:
        self.journal.activity(f"running {check.name}")
        in_goal = self.goal.checks is None or check.name in self.goal.checks
        return replace(self.commands.run(place, check), in_goal=in_goal)


def not_from_the_tree(package: str, where: str) -> str:
    return (
        f"the tests import {package} from a copy in {where}, not from the project's tree, so they cannot"
        " judge a change; install the project with `pip install -e .`"
    )


def _seconds(timeout: str | None) -> float | None:
    try:
        return float(timeout or 0) or None
    except ValueError:
        raise UsageError(f"--timeout takes seconds, not {timeout!r}") from None
