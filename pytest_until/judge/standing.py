"""From evidence to a standing: compare with the start, and give each broken guard a fair retrial."""

from collections.abc import Collection
from dataclasses import replace

from pytest_until.checks.runner import CheckRunner
from pytest_until.judge import flakiness, quick, ratchet
from pytest_until.judge.baseline import Baseline
from pytest_until.judge.evidence import Evidence
from pytest_until.judge.ratchet import Comparison, Rules
from pytest_until.model import Result
from pytest_until.support.nodeids import THRESHOLD, matches

UNSTEADY_PASSES = 5  # for a target that was flaky at the start


def weigh(
    runner: CheckRunner, baseline: Baseline, found: Evidence, rules: Rules, *, replayed: bool
) -> Comparison:
    """Unless the start's oracle is `replayed`, a test that was lost has simply not passed."""
    now = found.results
    doubtful = [name for name, result in now.items() if result.status != "passed" or name in rules.metrics]
    baseline.explain(runner, [*doubtful, *found.absent], now)
    standing = ratchet.compare(baseline.results, now, found.absent, rules)
    standing.added.difference_update(baseline.collected or ())  # the start had them, but did not run them
    for name in standing.tolerated & baseline.flaky:  # chance excuses only the failure that it showed
        start = baseline.results.get(name)
        if not (start and quick.same_kind_of_failure(start, now[name])):
            standing.tolerated.remove(name)
            standing.broken[name] = now[name]
    standing.lost = {n: r for n, r in standing.lost.items() if not matches(n, runner.settings.allow)}
    for name, result in standing.lost.items() if not replayed else ():
        start = baseline.results[name]
        was_target = start.status == "failed" and start.in_goal
        (standing.red if was_target else standing.broken)[name] = replace(result, status="failed")
    return standing


def retry_guards(
    runner: CheckRunner, baseline: Baseline, found: Evidence, suspects: Collection[str], rules: Rules
) -> flakiness.Retrial:
    """Run newly broken guards again. Those that pass count as passed in the evidence."""
    names = [name for name in suspects if name in baseline.results and name not in found.absent]
    retrial = flakiness.retry(
        runner, runner.here, names, failed_in_order=found.whole, fine=holds(baseline, rules)
    )
    if not baseline.in_place:  # a run at the start came between the failure and its retrial
        left = [n for n in names if "::" in n and n not in retrial.passed.keys() | retrial.order_bound]
        again = flakiness.retry(runner, runner.here, left, failed_in_order=found.whole)
        retrial = flakiness.Retrial(retrial.passed | again.passed, retrial.order_bound | again.order_bound)
    found.fresh |= retrial.passed
    if retrial.order_bound:  # run alone, the start may have looked better than it was
        baseline.finish(runner)
    return retrial


def holds(baseline: Baseline, rules: Rules) -> flakiness.IsFine:
    def is_fine(result: Result) -> bool:
        standing = ratchet.compare(baseline.results, {result.id: result}, (), rules)
        return not (standing.broken or standing.lost) and (
            result.status != "failed" or result.id in baseline.results
        )

    return is_fine


def repeat_gains(
    runner: CheckRunner, baseline: Baseline, found: Evidence, gained: Collection[str], seen: Collection[str]
) -> None:
    """A target must pass twice, or it may only pass sometimes. `seen` have passed once before."""
    targets = [
        name
        for name in gained
        if name in found.fresh and name != THRESHOLD and found.fresh[name].status == "passed"
        if name in baseline.results
        and baseline.results[name].status == "failed"
        and found.fresh[name].in_goal
    ]
    unsteady = [name for name in targets if name in baseline.unsteady]
    shaky = found.run.retried.intersection(targets)
    once = [name for name in targets if name not in seen and name not in unsteady]
    alone = flakiness.passing(runner.only(runner.here, once), once)
    # One that fails alone may need the tests before it. If not, two more passes are unlikely.
    doubted = [name for name in once if name not in alone]
    for names in [[*doubted, *unsteady]] * 2 + [unsteady] * (UNSTEADY_PASSES - 3):
        if not shaky:
            shaky = (
                set(names) - flakiness.passing(runner.only(runner.here, names, in_order=True), names).keys()
            )
    for name in shaky:
        start = baseline.results[name]
        sometimes = "it passes only sometimes; otherwise:"
        message, detail = f"{sometimes} {start.message}", f"{sometimes}\n{start.detail}"
        found.fresh[name] = replace(start, message=message, detail=detail)
