"""A quick run, which only looks for red: the red checks, then the guards that a change most likely broke."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from pytest_until.checks.runner import CheckRunner
from pytest_until.checks.suite import Order
from pytest_until.judge import flakiness
from pytest_until.judge.baseline import (
    FILE_OVERHEAD_S,
    TEST_OVERHEAD_S,
    Baseline,
    same_failure,
    same_kind_of_failure,
)
from pytest_until.judge.evidence import Evidence
from pytest_until.judge.verdict import Verdict
from pytest_until.model import Result
from pytest_until.support.nodeids import THRESHOLD, file_of, unit_of

GUARDS_S = 0.025  # while a target is red, the agent waits no longer for other tests
SLOW_TARGET_S = 1.0
WHOLE_RUNS_SHARE = 0.1
OLD = "(This is from before the last turn. It has not been run since.)\n"


def spare_seconds(agent_seconds: float) -> float:
    """Return how long a suite may take that is simply run, after a turn of this length."""
    return WHOLE_RUNS_SHARE * agent_seconds


def red_first(
    runner: CheckRunner,
    baseline: Baseline,
    previous: Verdict,
    in_order: Mapping[str, Result],
    *,
    tree: str,
    watch: Collection[str],
) -> Evidence:
    """`in_order` holds the failures as the last whole run saw them."""
    failing, checks = previous.failing, runner.commands.checks
    found = Evidence(
        {check.name: runner.check(runner.here, check) for check in checks if check.name in failing}, False
    )
    found.carried = {**previous.gained, **{name: _as_old(result) for name, result in failing.items()}}
    found.red = bool(found.failures)
    tests = {
        name: result for name, result in failing.items() if name not in found.fresh and name != THRESHOLD
    }
    if not all(os.path.splitext(file_of(name))[1] for name in tests):
        return replace(found, red=False)  # a folder, or pytest itself, failed: there is nothing to pick out
    order = _plan(baseline, tests, previous.gained, runner.trees.diff(baseline.tree, tree))
    if order.files and (tests or found.red):
        _run_tests(runner, baseline, replace(order, red=found.red, watch=watch), found)
    # A gain is a guard by now, and like any other is blamed only for failing in the suite's order.
    gains = flakiness.passing(previous.gained, found.failures)
    found.fresh |= flakiness.retry(runner, runner.here, gains, failed_in_order=False).passed
    # A test that fails in a new way may only miss the tests before it.
    resembles = same_failure if tree == previous.tree else same_kind_of_failure
    again = (found.fresh[name] for name in tests if name in found.fresh and name in in_order)
    found.red |= any(result.status == "failed" and resembles(in_order[result.id], result) for result in again)
    for check in checks if found.red else ():
        known = baseline.results.get(check.name)
        if check.name not in found.fresh and known and known.seconds <= GUARDS_S:
            found.fresh[check.name] = runner.check(runner.here, check)
    return found


def _as_old(result: Result) -> Result:
    return result if result.detail.startswith(OLD) else replace(result, detail=OLD + result.detail)


def _run_tests(runner: CheckRunner, baseline: Baseline, order: Order, found: Evidence) -> None:
    found.run, files = runner.tests(runner.here, order), set(order.files or ())
    results, collected = baseline.align(found.run, files)
    if order.left_out:  # nobody looked for them
        collected += (name for name in baseline.tests_in(files) if unit_of(name) in order.left_out)
    found.absent = [] if found.run.abandoned else baseline.absent(runner, results, collected, files)
    # A pass out of order says nothing of a test that only fails in order.
    found.fresh |= {n: r for n, r in results.items() if r.status == "failed" or n not in baseline.order_bound}
    present = set(collected)
    found.carried = {n: r for n, r in found.carried.items() if n in present or file_of(n) not in files}


def _plan(
    baseline: Baseline, red: Mapping[str, Result], suspects: Collection[str], changed: Collection[str]
) -> Order:
    """`suspects` are tests that were gained or broken before. `changed` are files, since the start."""
    edited_tests = [
        path
        for path in changed
        if path.endswith(".py") and (path in baseline.collect_seconds or "test" in path)
    ]
    files = dict.fromkeys([*map(file_of, red), *edited_tests])
    seconds, unspent = baseline.seconds_by_file, GUARDS_S
    too_long = {file for file in files if seconds.get(file, 0) > unspent and file not in changed}
    left_out = _beyond_the_time(baseline, too_long, {*red, *suspects})
    for file in _likeliest_first(seconds, set(map(file_of, suspects)), changed, files):
        if file not in files and seconds[file] <= unspent:
            files[file], unspent = None, unspent - seconds[file]
        if unspent < FILE_OVERHEAD_S * 3:
            break
    return Order(
        first=list(red),
        rest="if-red",
        files=list(files),
        left_out=left_out,
        serial=True,
        slow_s=SLOW_TARGET_S,
        causes={name: result.cause for name, result in red.items()},
        guards_s=GUARDS_S,
        costs={name: baseline.cost(name) for name in baseline.tests_in(files)},
    )


def _beyond_the_time(baseline: Baseline, files: set[str], wanted: set[str]) -> set[str]:
    """In a module of hundreds of tests, collecting those that will not run takes longer than the rest."""
    units: dict[str, float] = defaultdict(float)
    for name in baseline.tests_in(files) if files else ():
        units[unit_of(name)] += baseline.cost(name) + TEST_OVERHEAD_S
    needed, left_out, unspent = set(map(unit_of, wanted)), set(), GUARDS_S
    for unit in (unit for unit in units if unit not in needed):
        if units[unit] <= unspent:
            unspent -= units[unit]
        else:
            left_out.add(unit)
    return left_out


def _likeliest_first(
    seconds: Mapping[str, float], again: set[str], changed: Collection[str], red: Collection[str]
) -> Iterator[str]:
    """Files with earlier gains; those named like a changed file; its neighbours; the quickest."""
    yield from sorted(again & seconds.keys())
    words = {word for path in changed for word in _words(path)}
    is_named_alike = re.compile("|".join(map(re.escape, words))).search
    likeness = {file: len(words & _words(file)) for file in filter(is_named_alike, seconds if words else ())}
    yield from sorted(filter(likeness.get, likeness), key=lambda file: (-likeness[file], seconds[file]))
    near = tuple({f"{os.path.dirname(path)}/" for path in (*changed, *red)})
    quickest = sorted(seconds, key=seconds.__getitem__)
    yield from (file for file in quickest if file.startswith(near))
    yield from quickest


def _words(path: str) -> set[str]:
    return set(path.removesuffix(".py").replace("/", "_").split("_")) - {"test", "tests", "src", ""}
