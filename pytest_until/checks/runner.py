"""Run checks in a copy, in the user's tree or in a scratch tree, and prove whose code they ran."""

import glob
import os
from collections.abc import Collection, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from pytest_until.checks import (
    environments,
    last_seen,
    layout,
    libraries,
    other_runners,
    readiness,
)
from pytest_until.checks.checkouts import Checkouts
from pytest_until.checks.clock import Clock
from pytest_until.checks.commands import Commands, Definition
from pytest_until.checks.copies import Copy
from pytest_until.checks.databases import Database
from pytest_until.checks.first_files import FirstFiles
from pytest_until.checks.launcher import Launcher
from pytest_until.checks.memory import Memory
from pytest_until.checks.readiness import PREPARE
from pytest_until.checks.records import Facts, SuiteRun
from pytest_until.checks.suite import Meanwhile, Order, Suite
from pytest_until.checks.tally import Tally
from pytest_until.journal import Journal
from pytest_until.model import CannotCheck, Check, Place, Result, ShellCheck, UsageError
from pytest_until.options import INSIDE_TURN
from pytest_until.request import Request, option_value, pytest_config, typed_paths, words
from pytest_until.settings import Settings
from pytest_until.support.nodeids import file_of
from pytest_until.workspace.git import unbound
from pytest_until.workspace.repository import project_cache
from pytest_until.workspace.users_tree import UsersTree

WORTH_WORKERS_S = 5


@dataclass(frozen=True)
class Goal:
    """Which checks must be green whatever they were at the start. The rest are guards."""

    tests: Literal["all", "selection", "none"] = "all"  # all: the selection if there is one
    checks: Collection[str] | None = None  # by name; None for all


class CheckRunner:
    """Its checkout, `here`, is a copy or the user's tree. `request` and `settings` are the user's."""

    def __init__(
        self,
        request: Request,
        settings: Settings,
        where: Copy | UsersTree,
        journal: Journal,
        folder: Path,
        start: str,
        goal: Goal,
        *,
        is_agents: bool = False,
    ) -> None:
        """An agent may install anything, so its copy always has an environment of its own."""
        self.request, self.settings, self.journal, self.goal = request, settings, journal, goal
        self.copy = where if isinstance(where, Copy) else None
        self.snapshots = snapshots = where.snapshots
        self.trees, self.start = snapshots.trees, start
        repository, root = self.trees.repository, request.root
        self.args = (*settings.pytest_args, *request.pytest_args)
        self.facts = Facts()
        files = self.trees.files(start)
        self.packages = layout.packages(files)
        self.pytest_config = pytest_config(lambda n: self.trees.text(start, n) if n in files else None) or {}
        added = words(self.pytest_config.get("addopts")) + words(request.env.get("PYTEST_ADDOPTS"))
        self._all_args = (*added, *self.args)
        self.has_workers = any(arg.startswith(("-n", "--numprocesses", "--tx")) for arg in self._all_args)
        self.caches = self._caches()
        self.clock = Clock(_seconds(self.option("--timeout") or request.env.get("PYTEST_TIMEOUT")))
        self.commands = Commands((), {}, request.python, root, (), self.clock)
        for path in settings.guard or ():  # a typing error must not leave the run without guards
            if not path.exists() and not any((root / f).is_relative_to(path) for f in files):
                raise UsageError(f"--until-guard: there is nothing at {path}")
        self.coverage_table = ""  # pytest-cov's, from the last whole run in this tree
        self.not_judged: dict[
            str, bool
        ] = {}  # whether each red test that was tried passes in the user's tree
        installs = bool(settings.prepare) or any(os.path.basename(path) == "uv.lock" for path in files)
        self.users_env = environments.activated(unbound(request.env), request.python) | {
            INSIDE_TURN: str(root)
        }
        self._here = self._own_place(installs=installs or is_agents)
        self.python = self._here.env.get(environments.OWN_PYTHON, request.python)
        self.pythons = {request.python, self.python}
        self.first_files = FirstFiles(snapshots, folder)
        self.memory = memory = self._memory(folder)
        self.facts.strays.update(memory.strays)
        self.checkouts = Checkouts(
            self._here, self.python, snapshots, journal, folder, self._preparation(), installs
        )
        self._has_native_code = any(map(readiness.NATIVE.search, files))
        self._database = None
        if "--reuse-db" in self._all_args:
            self._database = Database(snapshots, memory, made_from=None if self.copy else start)
        self._others = other_runners.OtherRunners(self.checkouts, start, self.clock, self._is_in_goal)
        scope = {
            "since": self.memory.began,
            "goal": goal.tests,
            "typed_keyword": any(arg.startswith("-k") for arg in self.args),
            "guards": settings.guard and [os.path.relpath(path, root) for path in settings.guard],
            "ignore": [os.path.relpath(path, root) for path in settings.holdout],
            "packages": self.packages,
            "homes": [(str(each.top), str(each.root)) for each in (snapshots.repository, repository)],
            "junit": str(self.junit_path or ""),
            "up_to_top": os.path.relpath(repository.top, root),
        }
        rsyncs = bool(self.option("--rsyncdir") or self.pytest_config.get("rsyncdirs"))
        launcher = Launcher(request, self.args, folder, repository.cache, rsyncs=rsyncs)
        self.suite = Suite(launcher, self._here, self.clock, scope, journal)

    @property
    def here(self) -> Place:
        return self._importing_itself(self._here)

    @property
    def junit_path(self) -> Path | None:
        """Where the user has asked pytest to write JUnit XML."""
        path = self.option("--junitxml", "--junit-xml")
        return self.request.cwd / os.path.expanduser(os.path.expandvars(path)) if path else None

    def _own_place(self, *, installs: bool) -> Place:
        env = self.users_env
        if not (copy := self.copy):
            return Place(self.request.root, env)
        return environments.of_a_copy(copy.root, copy.root, copy.own_python(env, installs=installs), env)

    def _importing_itself(self, place: Place) -> Place:
        """Return a copy with its own code first on PYTHONPATH. The user's tree stays as it is."""
        if place.root == self.request.root:
            return place
        return self.checkouts.importing(place, [*self.import_roots(), *sorted(self.facts.import_roots)])

    def _preparation(self) -> readiness.Preparation | None:
        if not (prepare := self.settings.prepare):
            return None
        if self.copy:
            return readiness.Preparation(prepare, self.snapshots, self.memory, list, self.copy.being_prepared)
        return readiness.Preparation(prepare, self.snapshots, self.memory, self.loaded_ignored, nullcontext)

    def for_another(self, where: Copy | UsersTree) -> "CheckRunner":
        """Return a runner of the same checks for an agent's copy, or to test the user's tree."""
        settings = self.settings if isinstance(where, Copy) else replace(self.settings, prepare=None)
        folder = self.checkouts.folder / "others"
        other = CheckRunner(
            self.request, settings, where, self.journal, folder, self.start, self.goal, is_agents=True
        )
        other.commands = replace(self.commands, tallies={})
        other.facts.add(vars(self.facts))
        other.clock.limits.update(self.clock.limits)
        return other

    def _caches(self) -> last_seen.Caches:
        root, env = self.request.root, self.request.env
        overrides = [arg.partition("cache_dir=")[2] for arg in self._all_args if "cache_dir=" in arg]
        folder = overrides[-1] if overrides else self.pytest_config.get("cache_dir")
        pytests = last_seen.pytests_file(root, folder and str(folder), env)
        return last_seen.Caches(project_cache(root, env) / "last-seen.json", pytests, self.journal.mask)

    def _memory(self, folder: Path) -> Memory:
        """Return what an earlier process of this run knew, or else note how things stand now."""
        if not self.copy and (recalled := Memory.recall(folder)):
            return recalled
        memory = self.copy.memory if self.copy else Memory(folder)
        memory.begin(self._users_packages(), self.snapshots.rules)
        return memory

    def changed_packages(self) -> list[str]:
        """List the user's packages that came, or changed their version, since the run began."""
        return sorted(set(self._users_packages()).difference(self.memory.packages))

    def has_lost_a_package(self) -> bool:
        installed = {package.split()[0] for package in self._users_packages()}
        return any(package.split()[0] not in installed for package in self.memory.packages)

    def _users_packages(self) -> list[str]:
        return libraries.installed([self.request.python], self._here.env)

    def loaded_ignored(self) -> set[str]:
        """Name the ignored files that the tests have loaded as code, binaries included."""
        top, root = self.snapshots.repository.top, self.here.root
        loaded = (self.facts.modules | self.facts.binaries).difference(
            self.trees.files(self.snapshots.take())
        )
        files = {path: Path(os.path.normpath(root / path)) for path in loaded if "-packages/" not in path}
        return {path for path, file in files.items() if file.is_relative_to(top) and file.is_file()}

    def command_for(self, name: str) -> str | None:
        """Return the command that reproduces a result, if pytest does not."""
        if name == PREPARE and self.settings.prepare:
            return self.settings.prepare.command
        checks = other_runners.with_reports(self.commands.checks)
        return next((c.command for c in checks if (c.name, file_of(name)) in self.facts.cases), None)

    def option(self, *names: str) -> str | None:
        """Return the value that pytest will see for one of its options."""
        return option_value(self._all_args, *names)

    def use_checks(self, checks: Sequence[Check], definitions: dict[str, Definition]) -> None:
        self.commands = replace(
            self.commands, checks=checks, definitions=definitions, import_roots=self.import_roots()
        )

    def import_roots(self) -> list[str]:
        configured = words(self.pytest_config.get("pythonpath"))
        return list(
            dict.fromkeys([*configured, *layout.import_roots(self.packages), *sorted(self.facts.strays)])
        )

    def place(self, slot: str, tree: str) -> Place:
        """Check a snapshot out in a scratch tree. It replaces what the slot held."""
        place, root, cwd = self.checkouts.check_out(slot, tree), self.request.root, self.request.cwd
        # The run may have been started in a folder that this tree does not have yet.
        below = cwd.relative_to(root) if cwd.is_relative_to(root) else ""
        (place.root / below).mkdir(parents=True, exist_ok=True)
        return self._importing_itself(place)

    def from_any_place(self, file: str) -> str:
        """Return a file's path from the project's root, whichever copy of the project it is in."""
        return os.path.relpath(file, self.checkouts.root_of(Path(file)))

    def rewritten(self, slot: str) -> list[str]:
        return self.checkouts.rewritten(slot)

    def tests(self, place: Place, order: Order, meanwhile: Meanwhile | None = None) -> SuiteRun:
        """Run pytest's tests and those of the checks with JUnit XML, in a checkout that is ready for them."""
        unready = self.checkouts.prepare(place)
        with nullcontext() if order.collect_only else self.checkouts.one_at_a_time:
            run = self._pytest(place, order, meanwhile) if self._needs_pytest(order) else SuiteRun()
        self._others.add_to(run, place, self.commands.checks, order, self.facts)
        self.facts.add(vars(run.facts))
        if order.collect_only:
            return run
        if stale := self._stale(place):  # what the tests said of the old binary is neither gain nor loss
            run, unready = SuiteRun(abandoned=True), stale
        if unready:
            run.results[PREPARE], self.memory.was_unready = unready, True
            self.memory.save()
        elif self.memory.was_unready and not order.paths:
            run.results[PREPARE] = Result(PREPARE, "passed")
        return run

    def _needs_pytest(self, order: Order) -> bool:
        others = self.facts.case_files - self.facts.tests
        asked = order.files or {file_of(name) for name in order.first}
        return bool(order.paths) or (self.settings.pytest and not (asked and others.issuperset(asked)))

    def _stale(self, place: Place) -> Result | None:
        if self.settings.prepare or place != self.here or not (self._has_native_code or self.facts.binaries):
            return None
        changes, binaries = self.trees.diff(self.start, self.snapshots.take()), self.facts.binaries
        if not binaries and self.settings.pytest and any(map(readiness.NATIVE.search, changes)):
            binaries = set(readiness.ignored_binaries(self.snapshots))  # a test may start one as a program
        if self.copy and binaries:
            return readiness.stale_in_a_copy(binaries, self.copy.changed_files(), changes)
        return readiness.stale(place.root, binaries, changes, self.memory)

    def _pytest(self, place: Place, order: Order, meanwhile: Meanwhile | None) -> SuiteRun:
        if self._database and not order.collect_only:
            is_scratch = self.checkouts.is_scratch(place)
            order = replace(order, database="temporary" if is_scratch else self._database.fate())
        run = self.suite.run(self._importing_itself(place), order, meanwhile)
        if strays := run.facts.strays:
            self.facts.strays |= strays
            self.memory.strays = sorted(self.facts.strays)
            self.memory.save()
            run = self.suite.run(self._importing_itself(place), order)
            if run.facts.strays:
                where = os.path.normpath(self.request.root / min(run.facts.strays))
                raise CannotCheck(
                    f"a copy of the project still imports code from {where}, so it proves nothing"
                )
        for package, where in run.facts.stale:
            raise CannotCheck(not_from_the_tree(package, where))
        if place == self.here:
            self._learn(order, run)
        return run

    def _learn(self, order: Order, run: SuiteRun) -> None:
        if order.whole:
            self.coverage_table = run.coverage_table
        if self._database and run.made_database and order.database == "new":
            self._database.made()

    def only(self, place: Place, names: Collection[str], *, in_order: bool = False) -> dict[str, Result]:
        """Run these checks: alone, or `in_order` with the tests that the suite runs before them."""
        results = {
            check.name: self.check(place, check) for check in self.commands.checks if check.name in names
        }
        if tests := [name for name in names if name not in results]:
            files = sorted({file_of(name) for name in tests})
            # A folder, or the run itself, is no test that could be picked out.
            others = self.facts.case_files
            if not all(os.path.splitext(file)[1] or file in others for file in files):
                order = Order(whole=True)
            elif in_order:
                order = Order(tests, "before")
            else:
                order = Order(tests, "none", files, serial=True)
            results |= self.tests(place, order).renamed_as(tests)
        return results

    def count_left_out(self, whole: SuiteRun) -> int:
        """Count the project's tests that lay outside a whole run of the goal and its guards."""
        found = whole.found
        is_bounded = typed_paths(self.args) or self.settings.guard is not None
        modules = filter(layout.is_test_module, self.trees.files(self.snapshots.latest))
        if self.settings.pytest and is_bounded and not whole.collect_seconds.keys() >= set(modules):
            configured = words(self.pytest_config.get("testpaths"))
            paths = [path for each in configured for path in glob.glob(each, root_dir=self._here.root)]
            everything = self.tests(self.here, Order(paths=paths or ["."], collect_only=True, serial=True))
            held_out = [
                n for n in everything.collected if self.settings.holds_out(self.request.root / file_of(n))
            ]
            found = max(found, everything.found - len(held_out))
        others = self.facts.case_files - self.facts.tests
        return max(found - sum(file_of(name) not in others for name in whole.collected), 0)

    def xdist_advice(self, results: Iterable[Result]) -> str:
        """Tests may not be safe side by side, so only the user can turn workers on."""
        seconds = [result.seconds for result in results if "::" in result.id]
        cores = os.cpu_count() or 1
        saved = sum(seconds) - max([sum(seconds) / cores, *seconds])
        if saved < WORTH_WORKERS_S or self.has_workers:
            return ""
        return (
            f"with pytest-xdist, `-n auto` could save up to {saved:.0f} s of each whole run on {cores} cores"
        )

    def adopt_loaded_files(self) -> list[str]:
        """Snapshot from now on the ignored tests, conftests and configuration that pytest has loaded."""
        if self.copy:  # an ignored file there is the user's, and no agent can have changed it
            return []
        return self.snapshots.include(self.facts.tests | self.facts.loaded)

    def check(self, place: Place, check: Check) -> Result:
        """Run one check. Of one with JUnit XML this is its own result, apart from those of its cases."""
        self.checkouts.prepare(place)  # the run of the tests reports its failure
        if isinstance(check, ShellCheck) and check.junit:
            return self._others.own_result(place, check)
        with self.checkouts.one_at_a_time:
            self.journal.activity(f"running {check.name}")
            result = self.commands.run(self.checkouts.for_commands(self._importing_itself(place)), check)
        if place == self.here and (tally := self.tally(place, check)):
            self.memory.tests_run[f"{self.snapshots.take()} {check.name}"] = tally.ran
        return replace(result, in_goal=self._is_in_goal(check))

    def tally(self, place: Place, check: Check) -> Tally | None:
        """Return what a command said of its tests when it last ran there."""
        return self.commands.tallies.get((place.root, check.name))

    def _is_in_goal(self, check: Check) -> bool:
        return self.goal.checks is None or check.name in self.goal.checks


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
