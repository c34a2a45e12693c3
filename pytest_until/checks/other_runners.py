"""Run the checks that write JUnit XML, whose cases are judged like pytest's own tests."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from pytest_until.checks import junit, shell
from pytest_until.checks.records import SuiteRun
from pytest_until.checks.suite import Order
from pytest_until.model import Check, Place, Result, ShellCheck
from pytest_until.support.masking import clip, printable
from pytest_until.support.nodeids import file_of
from pytest_until.workspace.git import nul_joined
from pytest_until.workspace.snapshots import Snapshots


def with_reports(checks: Sequence[Check]) -> list[ShellCheck]:
    return [check for check in checks if isinstance(check, ShellCheck) and check.junit]


def chosen(
    checks: Sequence[Check], order: Order, known: Collection[tuple[str, str]], ours: Collection[str]
) -> list[ShellCheck]:
    """Pick the checks that may hold what an order asks for. `ours` are the files of pytest's tests."""
    asked = {*map(file_of, order.first), *(order.files or ())}
    if order.paths or (order.files is None and not asked):
        return [] if order.paths else with_reports(checks)
    owners = {check for check, file in known if file in asked}
    unknown = {*map(file_of, order.first)} - {file for _, file in known} - set(ours)
    return [check for check in with_reports(checks) if unknown or check.name in owners]


def add_cases(run: SuiteRun, check: str, cases: Collection[Result], files: Collection[str] | None) -> None:
    run.facts.cases.update((check, file_of(case.id)) for case in cases)
    wanted = [case for case in cases if files is None or file_of(case.id) in files]
    junit.merge(run.results, wanted)
    run.collected = list(dict.fromkeys([*run.collected, *(case.id for case in wanted if "::" in case.id)]))


class Reporting:
    def __init__(self, snapshots: Snapshots, start: str) -> None:
        self._snapshots, self._start, self._home = snapshots, start, snapshots.repository.root

    def run(self, place: Place, tree: str, check: ShellCheck, limit_s: float) -> tuple[Result, list[Result]]:
        """Return the check's own result, and its cases. It fails only where no case explains a failure."""
        pattern = (check.junit or "").removeprefix(f"{self._home}/")
        users = {place.root / path for path in self._snapshots.trees.files(self._start)}
        for path in junit.reports(place.root, pattern).keys() - users:
            if junit.is_report(path):
                path.unlink()
        before = junit.reports(place.root, pattern)
        ended = shell.execute(check.command, place, self._home, limit_s)
        written = [path for path, at in junit.reports(place.root, pattern).items() if before.get(path) != at]
        cases: dict[str, Result] = {}
        reader = junit.Cases(place.root, self._home, self._snapshots.trees.files(tree))
        try:
            for report in written:
                junit.merge(cases, reader.read(report))
            fault = "" if cases else f"it wrote no test case to {check.junit}"
        except junit.Unreadable as error:
            fault = str(error)
        if place.root == self._home:
            self._tidy([path for path in written if path not in users and junit.is_report(path)])
        result = replace(shell.result_of(check.name, check.command, ended, limit_s), value=None)
        if fault and result.status == "passed":
            output = clip(printable(ended.output).strip(), shell.LONGEST_DETAIL)
            result = replace(result, status="failed", message=fault, detail=output)
        elif not (fault or ended.cut_short) and any(case.status == "failed" for case in cases.values()):
            result = Result(check.name, "passed", ended.seconds)
        return result, list(cases.values())

    def _tidy(self, reports: Collection[Path]) -> None:
        """A report that git does not ignore would pass for a part of the change."""
        repository = self._snapshots.repository
        if inside := [str(path) for path in reports if path.resolve().is_relative_to(repository.top)]:
            kept = repository.git("check-ignore", "-z", "--stdin", stdin=nul_joined(inside), ok=(0, 1, 128))
            for path in set(inside) - set(kept.split("\0")):
                Path(path).unlink()
