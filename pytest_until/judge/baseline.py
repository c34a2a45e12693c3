"""Each check's result at the start: measured at once, or later and only as far as it is needed."""

import re
from collections.abc import Callable, Collection, Iterable
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import dropwhile

from pytest_until.checks import layout
from pytest_until.checks.records import SuiteRun, is_hang
from pytest_until.checks.runner import CheckRunner
from pytest_until.checks.shell import CANNOT_RUN
from pytest_until.checks.suite import Order
from pytest_until.judge import flakiness, not_judged
from pytest_until.judge.ratchet import Results, aliases, renamed
from pytest_until.model import CannotCheck, Place, Result
from pytest_until.support.nodeids import SESSION, STARTUP, THRESHOLD, file_of, with_containers

FILE_OVERHEAD_S, TEST_OVERHEAD_S = 0.001, 0.001
SMALL_SUITE_S = 2  # a quicker one is simply run
SUSPECT_S = 60  # at the start, a test that takes longer seems to hang
UNTIMED_S = 60  # what a test is taken to cost that was never timed
WHOLE_START = Order(whole=True, strict=True)
MENDABLE = re.compile("canary|given up|last teardown")
# How a conftest fails that the project's source, or a new version of pytest, has left behind.
OUTDATED = re.compile(r"(Import|ModuleNotFound|Attribute|PluginValidation|Type)Error|Pytest\w+Warning|Failed")
CHANGEABLE = re.compile(r"0x[0-9a-f]+|pytest-\d+|\d{4,}\.\d+")


def same_failure(one: Result, other: Result) -> bool:
    return CHANGEABLE.sub("", one.message) == CHANGEABLE.sub("", other.message)


def same_kind_of_failure(one: Result, other: Result) -> bool:
    """Other values at the same line, with the same exception."""

    def kind(result: Result) -> tuple[str, str]:
        name = result.message.partition(":")[0].partition(" ")[0]
        return result.cause, "AssertionError" if name == "assert" else name

    return same_failure(one, other) or kind(one) == kind(other)


@dataclass
class Baseline:
    tree: str
    results: dict[str, Result] = field(default_factory=dict)
    collected: list[str] | None = None
    collect_seconds: dict[str, float] = field(default_factory=dict)
    costs: dict[str, float] = field(default_factory=dict)  # each test's seconds, when it last ran
    suite_seconds: float | None = None  # how long all the checks take; a guess, until they have run
    flaky: set[str] = field(default_factory=set)
    unsteady: set[str] = field(default_factory=set)  # flaky, but targets, since the user named them
    order_bound: set[str] = field(default_factory=set)
    volatile: set[str] = field(default_factory=set)  # files that a run of the tests writes
    adopted: set[str] = field(default_factory=set)  # those of them that are work all the same
    seen_red: set[str] = field(default_factory=set)  # before any agent worked, by us or by plain pytest
    seen_passing: set[str] = field(default_factory=set)  # then too, by an earlier run of ours
    witnessed: set[str] = field(default_factory=set)  # their results are from then
    out_of_order: set[str] = field(default_factory=set)  # they failed with tests before them left out
    suspected: set[str] = field(default_factory=set)  # they only seemed to hang
    complete: bool = False
    in_place: bool = False  # the first run, whole or not, was in the runner's own checkout

    @property
    def is_whole_in_place(self) -> bool:
        return self.complete and self.in_place

    def was_seen_red(self, name: str) -> bool:
        return not self.seen_red.isdisjoint(with_containers(name))

    @property
    def by_products(self) -> set[str]:
        """Name the files whose changes are nobody's work.

        Code never is one, even if a formatter writes it.
        """
        return {path for path in self.volatile - self.adopted if not layout.CODE.search(path)}

    def copy(self) -> "Baseline":
        twin = copy(self)
        twin.results, twin.volatile, twin.adopted = dict(self.results), set(self.volatile), set(self.adopted)
        return twin

    def survey(self, runner: CheckRunner, place: Place) -> SuiteRun:
        """Run everything."""
        run = runner.tests(place, replace(WHOLE_START, strict=place == runner.here))
        self.take(runner, place, run)
        return run

    def take(
        self, runner: CheckRunner, place: Place, run: SuiteRun, failed_before: Collection[str] = ()
    ) -> None:
        """Take in a run of the start's tests, and run the other checks. A test that failed is run again."""
        self.in_place, self.complete = place == runner.here, not run.partial
        commands = {check.name: runner.check(place, check) for check in runner.commands.checks}
        self.results, self.collected = run.results | commands, run.collected
        self.collect_seconds, self.suspected = run.collect_seconds, run.suspected
        self._learn(runner, self.results.values())
        self.time(run, self.results)
        if not run.results.keys() & {STARTUP, SESSION}:
            runner.clock.learn([Result(SESSION, "passed", run.longest_silence)])
        failed = {name for name, result in self.results.items() if result.status == "failed"}
        if self.in_place:
            not_judged.find(runner, filter(None, [self.results.get(STARTUP)]))
            self._refuse_unusable()
            self.seen_red = failed | self.seen_red.difference(self.results)
            self.seen_passing = self.seen_passing.difference(self.results) if run.partial else set()
            self.witnessed = set(self.results) if run.partial else set()
            self.out_of_order = failed.intersection(dropwhile(run.results.__contains__, run.collected))
        settled = {
            *filter(lambda n: is_hang(self.results[n]), failed),
            *(failed_before if run.partial else ()),
        }
        again = [name for name in run.collected if name in failed and name not in settled]
        retrial = flakiness.retry(runner, place, again, failed_in_order=True)
        self.order_bound, self.unsteady = retrial.order_bound, retrial.passed.keys() & run.named
        self.flaky = retrial.passed.keys() - run.named
        excused = retrial.passed.keys() | retrial.order_bound
        red = (self.results[name] for name in sorted(failed - excused))
        # What is seen to fail outside the goal before any work is tolerated, wherever else it may pass.
        not_judged.find(runner, (result for result in red if result.in_goal or not self.in_place))
        if not self.in_place:
            self.volatile = self.volatile.union(runner.rewritten("start"))

    def clear_the_slow(self, runner: CheckRunner, now: Results) -> None:
        """A test that seemed to hang, and still takes long to pass, was only slow."""
        for name in self.suspected & now.keys():
            if now[name].status == "passed" and now[name].seconds > SUSPECT_S / 10:
                self.results[name], self.suspected = now[name], self.suspected - {name}
                runner.clock.learn([now[name]])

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
        had = {*(self.collected or ()), *runner.commands.names}
        unknown = [n for n in names if n not in self.results and (n in had or n.startswith("pytest "))]
        if self.complete or not unknown:
            return
        place = self._place(runner)
        found = runner.only(place, unknown)
        learnt = {name: found[name] for name in unknown if name in found}
        self._learn(runner, learnt.values())
        self.results |= learnt
        not_judged.find(runner, learnt.values())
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

    def explain_in_order(self, runner: CheckRunner, names: Collection[str]) -> None:
        """These may have failed at the start only for want of the tests before them."""
        self.results |= flakiness.passing(runner.only(self._place(runner), names, in_order=True), names)
        self.out_of_order = self.out_of_order.difference(names)

    def finish(self, runner: CheckRunner) -> None:
        """Run the whole start in a copy. What was seen before the agent worked counts for more."""
        if not self.complete:
            kept = {name: self.results[name] for name in self.witnessed - self.out_of_order}
            suspected, flaky, unsteady = self.suspected, self.flaky, self.unsteady
            self.survey(runner, self._place(runner))
            self.results |= kept
            self.suspected, self.out_of_order = suspected & kept.keys(), set()
            self.flaky, self.unsteady = self.flaky.difference(kept) | flaky, self.unsteady | unsteady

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
        found = {*collected, *now, SESSION, THRESHOLD, *runner.commands.names}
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
        return collected if files is None else [name for name in collected if file_of(name) in files]

    def time(self, run: SuiteRun, results: Results) -> None:
        """`results` are the run's, with those of the other checks."""
        self.costs = {name: round(result.seconds, 4) for name, result in results.items()}
        tests = sum(result.seconds + TEST_OVERHEAD_S for result in run.results.values())
        commands = sum(
            r.seconds for name, r in results.items() if name not in run.results and "::" not in name
        )
        # Starting pytest is left out, since every other run pays for that too.
        self.suite_seconds = commands + min(tests + sum(run.collect_seconds.values()), run.seconds or tests)
        vars(self).pop("seconds_by_file", None)

    def cost(self, name: str) -> float:
        return self.costs.get(name, self.results[name].seconds if name in self.results else UNTIMED_S)

    @cached_property
    def seconds_by_file(self) -> dict[str, float]:
        """How long each test file takes to collect and run, with pytest's own overhead."""
        seconds = {file: spent + FILE_OVERHEAD_S for file, spent in self.collect_seconds.items()}
        for name in self.collected or ():
            if (file := file_of(name)) in seconds:
                seconds[file] += self.cost(name) + TEST_OVERHEAD_S
        return seconds

    def _place(self, runner: CheckRunner) -> Place:
        return runner.place("start", self.tree)

    def _learn(self, runner: CheckRunner, results: Iterable[Result]) -> None:
        for result in results:
            runner.clock.learn([result])
            if result.message.startswith(CANNOT_RUN):
                raise CannotCheck(
                    f"the check {result.id!r} cannot run:{result.message.removeprefix(CANNOT_RUN)}"
                )
        collected = [file for file in self.collect_seconds if file not in self.results]
        runner.clock.learn(Result(file, "passed", self.collect_seconds[file]) for file in collected)
