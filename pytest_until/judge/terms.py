"""What differs between the front ends in what is asked of a tree, and the rules that follow from it."""

import os
import re
import shlex
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from pytest_until.checks.runner import CheckRunner
from pytest_until.judge.baseline import Baseline, same_failure
from pytest_until.judge.checkpoint import Checkpoint
from pytest_until.judge.verdict import Verdict
from pytest_until.model import CannotCheck, NothingToCheck, Result
from pytest_until.request import typed_paths
from pytest_until.support.nodeids import containers, matches, with_containers

NO_MATCH = "it selects no test that runs. If the task is not to write one, the check is wrong: say so"


@dataclass(frozen=True)
class Terms:
    commits: bool = False  # each kept tree becomes a commit, so even a red check may not get worse
    red_is_red: bool = False  # an old failure fails too, unless the settings tolerate it
    flaky_is_red: bool = False  # if nothing else is red at the start
    may_be_empty: bool = False  # having nothing to check is no error
    may_write_tests: bool = False  # so a selection that matches no test is red, and no mistake
    is_final: bool = False  # no other verdict follows
    limit_s: float | None = None  # a verdict that takes longer is red

    @property
    def starts_early(self) -> bool:
        """An agent waits for the start, and needs no more of it than a target."""
        return not (self.commits or self.is_final)


def red_is_red(verdict: Verdict, checkpoint: Checkpoint, runner: CheckRunner) -> Verdict:
    """Mark the failures that the base has too, and let through only those that the settings tolerate."""
    settings, start, now = runner.settings, checkpoint.baseline.results, checkpoint.whole.fresh
    suspects = {*verdict.tolerated, *verdict.red, *verdict.flaky}
    failing = {name: now[name] for name in suspects if name in now and now[name].status == "failed"}
    old = {name for name, result in failing.items() if name in start and _fails_as(result, start[name])}
    tolerated = {
        name for name in old - verdict.red.keys() if settings.tolerate or matches(name, settings.known_red)
    }
    red = {name: failing[name] for name in sorted(failing.keys() - tolerated - verdict.broken.keys())}
    return replace(verdict, red={**verdict.red, **red}, tolerated=frozenset(tolerated), old=frozenset(old))


def _fails_as(now: Result, before: Result) -> bool:
    """A command may report fewer problems than before, but no other."""
    if before.status != "failed":
        return False
    if "::" in now.id or now.id.endswith(".py") or not now.detail:
        return same_failure(now, before)
    if now.value and before.value and now.value < before.value:
        return {line for line in _lines(now) if re.search(r"\w\.\w+:", line)} <= _lines(before)
    return _lines(now) <= _lines(before)


def _lines(result: Result) -> set[str]:
    """Line numbers and timings move."""
    return set(re.sub(r"(?<![A-Za-z\d])\d[\d.]*", "", result.detail).splitlines())


def require_something(
    runner: CheckRunner, terms: Terms, results: Iterable[Result], *, is_selected: bool
) -> None:
    """Refuse a first run in which there was nothing to check."""
    if terms.may_be_empty:
        return
    commands, found = runner.commands.names, list(results)
    has_goal = any(result.in_goal for result in found if result.id not in commands)
    if is_selected and runner.goal.tests != "none" and not has_goal:
        raise NothingToCheck("nothing to check: the selection matches no test that runs")
    if not found:
        raise NothingToCheck("nothing to check: no test ran, and no other check is defined")


def require_a_pass(verdict: Verdict, checkpoint: Checkpoint, runner: CheckRunner) -> None:
    """A run in which no test passed verifies nothing, unless the project has only other checks."""
    commands = runner.commands.names
    tests = [result for name, result in checkpoint.whole.fresh.items() if name not in commands]
    if (
        verdict.outcome == "verified"
        and tests
        and not any(r.status == "passed" and "::" in r.id for r in tests)
    ):
        first = next((result for result in tests if result.status == "failed"), tests[0])
        why = first.message.strip().partition("\n")[0]
        failed = sum(result.status == "failed" for result in tests)
        raise CannotCheck(
            f"no test passed ({failed} failed, {len(tests) - failed} skipped) with {runner.request.python}, "
            f"so nothing is verified. {first.id}: {why}"
        )


def with_selection(verdict: Verdict, checkpoint: Checkpoint, runner: CheckRunner, terms: Terms) -> Verdict:
    """A selection that matches no test has no red test either, and that is not green."""
    if not checkpoint.whole.run.selected and not terms.may_write_tests:
        return verdict
    tests, typed = _goal_tests(checkpoint.baseline, checkpoint.whole.fresh.values(), runner), runner.args
    if terms.may_write_tests:
        missing = _unmatched(typed_paths(typed), tests, runner)
        check = shlex.join(["pytest", *(missing or runner.request.pytest_args)])
        red = {check: Result(check, "failed", message=NO_MATCH)}
        return replace(verdict, red=red) if verdict.green and (missing or not tests) else verdict
    is_collected = all("::" in name or name in runner.commands.names for name in verdict.failing)
    if is_collected and not tests and verdict.complete:
        raise NothingToCheck("nothing to check: the selection matches no test that runs")
    known = {*checkpoint.whole.fresh, *checkpoint.baseline.results, *(checkpoint.baseline.collected or ())}
    for word in _unmatched([word for word in typed_paths(typed) if "::" in word], known, runner):
        raise NothingToCheck(f"nothing to check: {word} names no test that runs")
    return verdict


def _goal_tests(baseline: Baseline, now: Iterable[Result], runner: CheckRunner) -> set[str]:
    """Name the goal's tests that are known to have run, at the start or since."""
    known, commands = (*baseline.results.values(), *now), runner.commands.names
    return {r.id for r in known if r.in_goal and r.status != "skipped" and "::" in r.id} - commands


def _unmatched(words: Iterable[str], found: Collection[str], runner: CheckRunner) -> list[str]:
    """List the words that name none of `found`. What failed to collect may hold anything."""
    held, request = {holder for name in found for holder in with_containers(name)}, runner.request

    def is_there(word: str) -> bool:
        path, colons, names = word.partition("::")
        full = os.path.realpath(request.cwd / path)
        name = os.path.relpath(full, request.root) + colons + names
        is_uncollected = any(holder in found for holder in containers(name) if "::" not in holder)
        return name in held or is_uncollected or (not colons and os.path.exists(full))

    return [word for word in words if not is_there(word)]
