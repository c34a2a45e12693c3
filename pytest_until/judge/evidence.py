"""What a run of the checks showed, and the whole run that a green verdict needs."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from pytest_until.checks.records import SuiteRun, is_hang
from pytest_until.checks.runner import CheckRunner
from pytest_until.checks.suite import Meanwhile, Order
from pytest_until.judge.baseline import Baseline
from pytest_until.model import Result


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


def whole(
    runner: CheckRunner, baseline: Baseline, watch: Collection[str], meanwhile: Meanwhile | None = None
) -> Evidence:
    is_first = not baseline.complete and baseline.collected is None
    lacks_clocks = baseline.in_place and not (baseline.complete or runner.clock.given)
    order = Order(whole=True, watch=watch, strict=is_first, ends_at_a_hang=lacks_clocks)
    with ThreadPoolExecutor(1) as pool:
        # Collecting runs no test, so it may overlap with the run.
        listing = pool.submit(baseline.list_tests, runner)
        run = runner.tests(runner.here, order, meanwhile)
        listing.result()
    if lacks_clocks and run.abandoned and any(map(is_hang, run.results.values())):
        baseline.finish(runner)  # it gives each test a limit of its own
        return whole(runner, baseline, watch)
    results, collected = baseline.align(run)
    absent = [] if run.abandoned else baseline.absent(runner, results, collected)
    results |= {check.name: runner.check(runner.here, check) for check in runner.commands.checks}
    if not run.abandoned:
        baseline.time(run, results)
    return Evidence(results, not run.abandoned, absent, collected=collected, run=run)
