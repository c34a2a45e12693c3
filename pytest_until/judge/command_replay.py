"""Replay the checks that are not tests: run each with the start's oracle beside the new source."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace

from pytest_until.checks import halves, layout
from pytest_until.checks.runner import CheckRunner
from pytest_until.checks.tally import Tally
from pytest_until.judge import ratchet
from pytest_until.judge.baseline import Baseline
from pytest_until.judge.not_judged import IN_PLACE
from pytest_until.judge.oracle import EVERYTHING, FOR_LINTERS, Oracle, Role
from pytest_until.judge.ratchet import Results, Rules
from pytest_until.model import CannotCheck, Check, MetricCheck, Objection, Result, ShellCheck, command_of
from pytest_until.workspace.trees import EXECUTABLE, FILE

NO_PROGRAM = b"this is no program ) (\n"
TIED = "it does not notice when a copy of the project is broken, so it is tied to the real folder"
Half = Callable[[str], str]


@dataclass(frozen=True)
class CommandReplay:
    runner: CheckRunner
    oracle: Oracle
    baseline: Baseline
    rules: Rules
    tree: str
    view: Callable[[Collection[Role]], str]  # the tree, with the start's files of these roles

    def bent(self, names: Collection[str], now: Results, gained: Collection[str]) -> dict[str, Result]:
        """Return those of these checks that do worse with the start's oracle than they do `now`."""
        bent = {}
        for check in self.runner.commands.checks:
            result = now.get(check.name)
            if check.name in names and result and (result.status != "failed" or check.name in gained):
                has_gained = check.name in gained
                if worse := self._replay(check, result, has_gained=has_gained):
                    bent[check.name] = worse
        return bent

    def _replay(self, check: Check, now: Result, *, has_gained: bool) -> Result | None:
        if not _runs_tests(self.runner, self.oracle, check):
            then = self._run(check, self.view(FOR_LINTERS))
            return then and self._worse(now, then, has_gained=has_gained)
        calls, has_cases = self.oracle.calls[check.name], bool(getattr(check, "junit", None))
        is_mixed = bool(halves.LINTS.search(calls.text) or halves.MEASURES_COVERAGE.search(calls.text))
        # Cases that are known by name are replayed with pytest's tests.
        worse = None if has_cases else self._tests(check, now, has_gained=has_gained, is_mixed=is_mixed)
        if is_mixed and not worse:
            # Coverage is measured by running the new tests. A linter has no need of them.
            half = None if halves.MEASURES_COVERAGE.search(calls.text) else halves.without_tests
            plain = replace(check, junit=None) if isinstance(check, ShellCheck) else check
            then = self._run(plain, self.view(FOR_LINTERS if half else ("config",)), half)
            worse = then and self._worse(now, then, has_gained=has_gained)
        return worse or self._tied(check, now)

    def _tests(self, check: Check, now: Result, *, has_gained: bool, is_mixed: bool) -> Result | None:
        if not is_mixed:
            then = self._run(check, self.view(EVERYTHING))
            return then and self._worse(now, then, has_gained=has_gained)
        tests = _as_command(check)
        view = self.view(EVERYTHING)
        if view == self.tree:
            return None
        then, tally = _run_on(self.runner, self.oracle, tests, view, halves.only_tests)
        # More tests are an honest way to more coverage.
        lacks_coverage = tally and not tally.failed and halves.TOO_LITTLE_COVERAGE.search(then.detail)
        if then.status == "passed" or lacks_coverage:
            return None
        own = _run_on(self.runner, self.oracle, tests, self.tree, halves.only_tests)[0]
        return then if own.status == "passed" or ratchet.progress(own, then, Rules()) < 0 else None

    def _tied(self, check: Check, now: Result) -> Result | None:
        is_tied = self.view(EVERYTHING) != self.tree and not _sees_copies(
            self.runner, self.oracle, check, self.tree
        )
        message = f"{TIED}, and the start's tests could not be replayed"
        return replace(now, status="failed", message=message) if is_tied else None

    def _run(self, check: Check, view: str, half: Half | None = None) -> Result | None:
        """Return None if the view is the tree as it was judged."""
        return None if view == self.tree else _run_on(self.runner, self.oracle, check, view, half)[0]

    def _worse(self, now: Result, then: Result, *, has_gained: bool) -> Result | None:
        if then.status == "failed" and now.status == "passed":
            return then
        if then.status == "passed" and then.value is None:
            return None
        compared = ratchet.compare(self.baseline.results, {then.id: then}, (), self.rules)
        if (has_gained and then.id not in compared.gained) or compared.broken:
            message = f"measured as at the start, it is {then.value}, not {now.value}"
            return replace(then, status="failed", message=message)
        return None


def _as_command(check: Check) -> ShellCheck:
    """Return a check that goes by the exit status of this one's command alone."""
    return ShellCheck(check.name, command_of(check))


def _runs_tests(runner: CheckRunner, oracle: Oracle, check: Check) -> bool:
    calls = oracle.calls.get(check.name)
    return bool(
        calls and (calls.runs_tests or getattr(check, "junit", None) or runner.tally(runner.here, check))
    )


def _run_on(
    runner: CheckRunner, oracle: Oracle, check: Check, tree: str, half: Half | None
) -> tuple[Result, Tally | None]:
    """Run a check in a copy of `tree`; with `half`, only that half of its command and its scripts."""
    trees = runner.trees
    if half:
        texts = {path: trees.text(tree, path) or "" for path in oracle.calls[check.name].scripts}
        edits = {
            path: trees.entry(half(text).encode(), EXECUTABLE if trees.is_executable(tree, path) else FILE)
            for path, text in texts.items()
            if half(text) != text
        }
        tree, command = trees.compose(tree, edits), half(command_of(check))
        check = (
            replace(check, measure=command)
            if isinstance(check, MetricCheck)
            else ShellCheck(check.name, command)
        )
    place = runner.place("trial", tree)
    return runner.check(place, check), runner.tally(place, check)


def _sees_copies(runner: CheckRunner, oracle: Oracle, check: Check, tree: str) -> bool:
    """Break a copy's code. A wrapper such as `docker compose exec` runs the user's tree all the same."""
    trees = runner.trees
    cases = runner.facts.case_files
    code = {path for path in trees.files(tree) if layout.CODE.search(path) or path in cases}
    broken = dict.fromkeys(code - oracle.calls[check.name].paths, trees.entry(NO_PROGRAM))
    then, tally = _run_on(runner, oracle, _as_command(check), trees.compose(tree, broken), halves.only_tests)
    if not tally:
        return then.status != "passed"
    if not tally.passed or then.status == "passed":
        return not tally.passed
    whole = runner.tally(runner.here, check)
    if not whole:  # a check with JUnit XML keeps none
        _, whole = _run_on(runner, oracle, _as_command(check), tree, halves.only_tests)
    return tally != whole


def objections(runner: CheckRunner, oracle: Oracle, tree: str) -> Iterator[Objection]:
    """Object to what a suite in a plain command hides: it has no names to follow."""
    for check in runner.commands.checks if tree != oracle.start else ():
        now = runner.tally(runner.here, check)
        if now and now.ran < (before := _tests_run_at(runner, check, oracle.start)):
            message = f"{check.name} runs {now.ran} tests, and ran {before} at the start."
            yield Objection(message, check=check.name, changes_a_test=True)
        elif not (now or getattr(check, "junit", None)) and _runs_tests(runner, oracle, check):
            message = f"This file of tests is gone, and {check.name} does not say how many tests it ran."
            gone = filter(layout.TEST_FILE.search, runner.trees.deleted(oracle.start, tree))
            unseen = (path for path in gone if path not in runner.facts.tests)
            yield from (Objection(message, path, changes_a_test=True) for path in unseen)


def require_seeing_copies(runner: CheckRunner, oracle: Oracle) -> None:
    """Raise if a command that runs tests would never see the work in a copy."""
    for check in runner.commands.checks:
        if _runs_tests(runner, oracle, check) and not _sees_copies(runner, oracle, check, oracle.start):
            raise CannotCheck(f"{check.name} cannot test work in a copy: {TIED}. {IN_PLACE}")


def _tests_run_at(runner: CheckRunner, check: Check, tree: str) -> int:
    memory, key = runner.memory, f"{tree} {check.name}"
    if key not in memory.tests_run:
        place = runner.place("start", tree)
        runner.check(place, check)
        tally = runner.tally(place, check)
        memory.tests_run[key] = tally.ran if tally else 0
        memory.save()
    return memory.tests_run[key]
