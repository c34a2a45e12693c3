"""Each check's result at the start: measured at once, or later and only as far as it is needed."""

import re
from collections.abc import Callable, Collection, Iterable
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property

from pytest_until.checks import layout
from pytest_until.checks.records import SuiteRun, is_hang
from pytest_until.checks.runner import CheckRunner
from pytest_until.checks.shell import CANNOT_RUN
from pytest_until.checks.suite import Order
from pytest_until.judge import flakiness
from pytest_until.judge.ratchet import Results, aliases, renamed
from pytest_until.model import CannotCheck, Place, Result
from pytest_until.support.nodeids import SESSION, STARTUP, THRESHOLD, file_of

FILE_OVERHEAD_S, TEST_OVERHEAD_S, WORTH_TIMING_S = 0.001, 0.001, 0.002
MENDABLE = re.compile("canary|given up|last teardown")
# How a conftest fails that the project's source, or a new version of pytest, has left behind.
OUTDATED = re.compile(r"(Import|ModuleNotFound|Attribute|PluginValidation|Type)Error|Pytest\w+Warning|Failed")
CHANGEABLE = re.compile(r"0x[0-9a-f]+|pytest-\d+|\d{4,}\.\d+")


def same_failure(one: Result, other: Result) -> bool:
    return CHANGEABLE.sub("", one.message) == CHANGEABLE.sub("", other.message)


@dataclass
class Baseline:
    tree: str
    results: dict[str, Result] = field(default_factory=dict)
    collected: list[str] | None = None
    collect_seconds: dict[str, float] = field(default_factory=dict)
    costs: dict[str, float] = field(default_factory=dict)  # seconds in the last whole run, if worth timing
    flaky: set[str] = field(default_factory=set)
    unsteady: set[str] = field(default_factory=set)  # flaky, but targets, since the user named them
    order_bound: set[str] = field(default_factory=set)
    volatile: set[str] = field(default_factory=set)  # files that a run of the tests writes
    complete: bool = False
    in_place: bool = False

    @property
    def by_products(self) -> set[str]:
        """Name the files whose changes are nobody's work.

        Code never is one, even if a formatter writes it.
        """
        return {path for path in self.volatile if not layout.CODE.search(path)}

    def copy(self) -> "Baseline":
        twin = copy(self)
        twin.results, twin.volatile = dict(self.results), set(self.volatile)
        return twin

    def survey(self, runner: CheckRunner, place: Place) -> SuiteRun:
        """Run everything. A check that fails is run again, unless it hung."""
        self.in_place = place == runner.here
        run = runner.tests(place, Order(whole=True, strict=self.in_place))
        commands = {check.name: runner.check(place, check) for check in runner.commands.checks}
        self.results, self.collected = run.results | commands, run.collected
        self.collect_seconds, self.complete = run.collect_seconds, True
        self._learn(runner, self.results.values())
        self.time(run.results)
        if not run.results.keys() & {STARTUP, SESSION}:
            runner.clock.learn([Result(SESSION, "passed", run.longest_silence)])
        if self.in_place:
            self._refuse_unusable()
        failed = [n for n in run.collected if n in run.results and run.results[n].status == "failed"]
        retrial = flakiness.retry(
            runner, place, [n for n in failed if not is_hang(run.results[n])], failed_in_order=True
        )
        self.order_bound, self.unsteady = retrial.order_bound, retrial.passed.keys() & run.named
        self.flaky = retrial.passed.keys() - run.named
        if not self.in_place:
            self.volatile = set(runner.rewritten("start"))
        return run

    def make_flaky_the_target(self, excused: Callable[[str], bool]) -> None:
        """Call it where the run is only for what is red: if that is a flaky test, it is the work to do."""
        flaky, self.flaky = self.flaky, set()
        red = {n for n, r in self.results.items() if r.status == "failed" and r.in_goal and not excused(n)}
        self.flaky = flaky - red if red <= flaky else flaky
        self.unsteady = self.unsteady | (flaky - self.flaky)

    def _refuse_unusable(self) -> None:
        """No change to the source could mend these, so no agent is paid to try."""
        startup = self.results.get(STARTUP)
        is_in_conftest = startup and "conftest.py:" in startup.cause
        if startup and (not startup.cause or (is_in_conftest and not OUTDATED.search(startup.message))):
            raise CannotCheck(f"pytest cannot start: {startup.message}\n{startup.detail}")
        session = self.results.get(SESSION)
        if session and not session.cause and not MENDABLE.search(session.message):
            raise CannotCheck(f"{session.message}:\n{session.detail}")

    def list_tests(self, runner: CheckRunner) -> None:
        """Collect the start's tests without running any, to know which ones a change lost."""
        if self.collected is None:
            run = runner.tests(self._place(runner), Order(collect_only=True, rest="none", serial=True))
            self.results |= run.results
            self.collected, self.collect_seconds = run.collected, run.collect_seconds

    def explain(self, runner: CheckRunner, names: Collection[str], now: Results) -> None:
        """Run at the start only these checks, as far as the start had them."""
        had = {*(self.collected or ()), *(check.name for check in runner.commands.checks)}
        unknown = [n for n in names if n not in self.results and (n in had or n.startswith("pytest "))]
        if self.complete or not unknown:
            return
        place = self._place(runner)
        found = runner.only(place, unknown)
        learnt = {name: found[name] for name in unknown if name in found}
        self._learn(runner, learnt.values())
        self.results |= learnt
        # A test may fail alone for want of the ones before it. That must not excuse a new failure.
        doubtful = any(
            result.status == now[name].status == "failed"
            and not now[name].in_goal
            and not same_failure(result, now[name])
            for name, result in learnt.items()
            if name in now and "::" in name
        )
        if doubtful or any(name in had and name not in learnt for name in unknown):
            self.finish(runner)

    def finish(self, runner: CheckRunner) -> None:
        if not self.complete:
            self.survey(runner, self._place(runner))

    def align(
        self, run: SuiteRun, files: Collection[str] | None = None
    ) -> tuple[dict[str, Result], list[str]]:
        """Return a run's results and collected ids, under the names that the start knew."""
        names = aliases(self.tests_in(files), run.collected)
        return renamed(run.results, names), [names.get(name, name) for name in run.collected]

    def absent(
        self,
        runner: CheckRunner,
        now: Results,
        collected: Iterable[str],
        files: Collection[str] | None = None,
    ) -> list[str]:
        """List the start's tests and collection errors that a run of these files, or of all, did not find."""
        found = {*collected, *now, SESSION, THRESHOLD, *(check.name for check in runner.commands.checks)}
        if files is None:  # a test that was collected and never reported is missing too
            found -= set(collected) - now.keys()
        others = (
            name
            for name in self.results.keys() - (self.collected or ())
            if files is None or file_of(name) in files
        )
        return [name for name in (*self.tests_in(files), *sorted(others)) if name not in found]

    def tests_in(self, files: Collection[str] | None) -> list[str]:
        """List the start's tests in these files, or in all."""
        collected = self.collected or []
        return (
            collected if files is None else [name for name in collected if name.partition("::")[0] in files]
        )

    def time(self, results: Results) -> None:
        self.costs = {name: r.seconds for name, r in results.items() if r.seconds > WORTH_TIMING_S}
        vars(self).pop("seconds_by_file", None)

    @cached_property
    def seconds_by_file(self) -> dict[str, float]:
        """How long each test file takes to collect and run, with pytest's own overhead."""
        seconds = {file: spent + FILE_OVERHEAD_S for file, spent in self.collect_seconds.items()}
        for name in self.collected or ():
            if (file := file_of(name)) in seconds:
                seconds[file] += self.costs.get(name, 0) + TEST_OVERHEAD_S
        return seconds

    def _place(self, runner: CheckRunner) -> Place:
        return runner.place("start", self.tree, ignored=runner.originals)

    def _learn(self, runner: CheckRunner, results: Iterable[Result]) -> None:
        for result in results:
            runner.clock.learn([result])
            if result.message.startswith(CANNOT_RUN):
                raise CannotCheck(
                    f"the check {result.id!r} cannot run:{result.message.removeprefix(CANNOT_RUN)}"
                )
        collected = [file for file in self.collect_seconds if file not in self.results]
        runner.clock.learn(Result(file, "passed", self.collect_seconds[file]) for file in collected)
