"""Gather results on the user's tree: a quick run that only looks for red, or a whole run."""

import os
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from pytest_until.checks.records import SuiteRun
from pytest_until.checks.runner import CheckRunner
from pytest_until.checks.suite import Order
from pytest_until.judge import flakiness, quick
from pytest_until.judge.baseline import Baseline, same_failure
from pytest_until.judge.verdict import Verdict
from pytest_until.model import Result
from pytest_until.support.nodeids import THRESHOLD, file_of, unit_of

OLD = "(This is from before the last turn. It has not been run since.)\n"


@dataclass
class Evidence:
    fresh: dict[str, Result]
    whole: bool
    absent: list[str] = field(default_factory=list)  # the start's tests that were looked for in vain
    carried: dict[str, Result] = field(default_factory=dict)  # from the verdict before, for what did not run
    collected: list[str] = field(default_factory=list)
    run: SuiteRun = field(default_factory=SuiteRun)
    red: bool = False  # a check that was red is red still, so a whole run would change nothing

    @property
    def results(self) -> dict[str, Result]:
        return self.fresh | {name: result for name, result in self.carried.items() if name not in self.fresh}

    @property
    def failures(self) -> dict[str, Result]:
        return {name: result for name, result in self.fresh.items() if result.status == "failed"}


def whole(runner: CheckRunner, baseline: Baseline, watch: Collection[str]) -> Evidence:
    order = Order(whole=True, watch=watch, strict=not baseline.complete and baseline.collected is None)
    with ThreadPoolExecutor(1) as pool:
        # Collecting runs no test, so it may overlap with the run.
        listing = pool.submit(baseline.list_tests, runner)
        run = runner.tests(runner.here, order)
        listing.result()
    results, collected = baseline.align(run)
    baseline.time(results)
    absent = [] if run.abandoned else baseline.absent(runner, results, collected)
    results |= {check.name: runner.check(runner.here, check) for check in runner.commands.checks}
    return Evidence(results, not run.abandoned, absent, collected=collected, run=run)


def red_first(
    runner: CheckRunner,
    baseline: Baseline,
    previous: Verdict,
    in_order: Mapping[str, Result],
    *,
    tree: str,
    spare_s: float,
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
    order = quick.plan(baseline, tests, previous.gained, runner.trees.diff(baseline.tree, tree), spare_s)
    if order.files and (tests or found.red):
        _run_tests(runner, baseline, replace(order, red=found.red, watch=watch), found)
    # A gain is a guard by now, and like any other is blamed only for failing in the suite's order.
    gains = flakiness.passing(previous.gained, found.failures)
    found.fresh |= flakiness.retry(runner, runner.here, gains, failed_in_order=False).passed
    # A test that fails in a new way may only miss the tests before it, or mind the standby's imports.
    resembles = same_failure if tree == previous.tree else quick.same_kind_of_failure
    again = (found.fresh[name] for name in tests if name in found.fresh and name in in_order)
    found.red |= any(result.status == "failed" and resembles(in_order[result.id], result) for result in again)
    for check in checks if found.red else ():
        known = baseline.results.get(check.name)
        if check.name not in found.fresh and known and known.seconds <= max(spare_s, quick.LEAST_GUARD_S):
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
