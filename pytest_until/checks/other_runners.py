"""Run the checks that write JUnit XML, whose cases are judged like pytest's own tests."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path

from pytest_until.checks import halves, junit, shell
from pytest_until.checks.checkouts import Checkouts
from pytest_until.checks.clock import Clock
from pytest_until.checks.records import Facts, SuiteRun
from pytest_until.checks.suite import Order
from pytest_until.model import Check, Place, Result, ShellCheck
from pytest_until.support.masking import clip, printable
from pytest_until.support.nodeids import file_of
from pytest_until.workspace.git import nul_joined


def with_reports(checks: Sequence[Check]) -> list[ShellCheck]:
    return [check for check in checks if isinstance(check, ShellCheck) and check.junit]


def _needed(checks: Sequence[Check], order: Order, facts: Facts) -> list[ShellCheck]:
    """Pick the checks that may hold what an order asks for."""
    if order.paths:
        return []
    wanted = set(map(file_of, order.first))
    is_unknown = wanted - facts.case_files - facts.tests
    if is_unknown or (order.files is None and not wanted):
        return with_reports(checks)
    wanted.update(order.files or ())
    owners = {check for check, file in facts.cases if file in wanted}
    return [check for check in with_reports(checks) if check.name in owners]


class OtherRunners:
    def __init__(
        self, checkouts: Checkouts, start: str, clock: Clock, is_in_goal: Callable[[Check], bool]
    ) -> None:
        self._checkouts, self._start, self._clock, self._is_in_goal = checkouts, start, clock, is_in_goal
        self._snapshots, self._home = checkouts.snapshots, checkouts.snapshots.trees.repository.root
        self._last: dict[tuple[Path, str], tuple[str, Result]] = {}  # from a whole run, with its tree

    def add_to(
        self, run: SuiteRun, place: Place, checks: Sequence[Check], order: Order, facts: Facts
    ) -> None:
        """Their tests cannot be listed or picked out, so each check that is needed runs whole."""
        checkouts, files = self._checkouts, order.files
        for check in _needed(checks, order, facts):
            # In a copy only the cases matter, and a linter could keep them from running.
            command = halves.only_tests(check.command) if checkouts.is_scratch(place) else check.command
            with checkouts.one_at_a_time:
                own, cases = self._run(place, replace(check, command=command))
                if order.whole and command == check.command:
                    self._last[place.root, check.name] = checkouts.tree_in(place), own
            run.facts.cases.update((check.name, file_of(case.id)) for case in cases)
            wanted = [case for case in cases if files is None or file_of(case.id) in files]
            junit.merge(run.results, [*wanted, *[own] * (own.status == "failed")])
            run.collected = list(dict.fromkeys([*run.collected, *(c.id for c in wanted if "::" in c.id)]))

    def own_result(self, place: Place, check: ShellCheck) -> Result:
        """It fails only where no case explains a failure. Just after a whole run, that run's is returned."""
        with self._checkouts.one_at_a_time:
            tree, own = self._last.pop((place.root, check.name), ("", None))
            return own if own and tree == self._checkouts.tree_in(place) else self._run(place, check)[0]

    def _run(self, place: Place, check: ShellCheck) -> tuple[Result, list[Result]]:
        self._checkouts.journal.activity(f"running {check.name}")
        tree, limit_s = self._checkouts.tree_in(place), self._clock.limit(check.name)
        pattern = (check.junit or "").removeprefix(f"{self._home}/")
        users = {place.root / path for path in self._snapshots.trees.files(self._start)}
        for path in junit.reports(place.root, pattern).keys() - users:
            if junit.is_report(path):
                path.unlink()
        before = junit.reports(place.root, pattern)
        ended = shell.execute(check.command, self._checkouts.for_commands(place), self._home, limit_s)
        written = [path for path, at in junit.reports(place.root, pattern).items() if before.get(path) != at]
        cases: dict[str, Result] = {}
        reader = junit.Cases(place.root, self._home, self._snapshots.trees.files(tree))
        try:
            for report in written:
                junit.merge(cases, reader.read(report))
            fault = "" if cases else f"it wrote no test case to {check.junit}"
        except junit.Unreadable as error:
            fault = str(error)
        if place == self._checkouts.here:
            self._tidy([path for path in written if path not in users and junit.is_report(path)])
        result = replace(shell.result_of(check.name, check.command, ended, limit_s), value=None)
        if fault and result.status == "passed":
            output = clip(printable(ended.output).strip(), shell.LONGEST_DETAIL)
            result = replace(result, status="failed", message=fault, detail=output)
        elif not (fault or ended.cut_short) and any(case.status == "failed" for case in cases.values()):
            result = Result(check.name, "passed", ended.seconds)
        in_goal = self._is_in_goal(check)
        return replace(result, in_goal=in_goal), [replace(case, in_goal=in_goal) for case in cases.values()]

    def _tidy(self, reports: Collection[Path]) -> None:
        """Delete the reports that git does not ignore, which would pass for a part of the change."""
        repository = self._snapshots.repository
        if inside := [str(path) for path in reports if path.resolve().is_relative_to(repository.top)]:
            kept = repository.git("check-ignore", "-z", "--stdin", stdin=nul_joined(inside), ok=(0, 1, 128))
            for path in set(inside) - set(kept.split("\0")):
                Path(path).unlink()
