"""Tell real failures from flaky ones, and from a world that broke outside the tree."""

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from pytest_until.checks.runner import CheckRunner
from pytest_until.judge import ratchet
from pytest_until.judge.ratchet import Rules
from pytest_until.model import CannotCheck, Place, Result
from pytest_until.support import interrupts
from pytest_until.support.nodeids import STARTUP, THRESHOLD, with_containers

if TYPE_CHECKING:
    from pytest_until.judge.baseline import Baseline
    from pytest_until.judge.evidence import Evidence

UNSTEADY_PASSES = 5  # for a target that was flaky at the start
OUTAGE_PATIENCE_S, OUTAGE_RETRY_S = 30, 3
IsFine = Callable[[Result], bool]


@dataclass
class Retrial:
    passed: dict[str, Result] = field(default_factory=dict)  # in the suite's order, after all
    order_bound: set[str] = field(default_factory=set)  # they pass alone, and fail in the suite


def passes(result: Result) -> bool:
    return result.status == "passed"


def retry(
    runner: CheckRunner, place: Place, names: Collection[str], *, failed_in_order: bool, fine: IsFine = passes
) -> Retrial:
    """Only a pass in the suite's order excuses a failure: one that depends on order is real."""
    retrial, waiting, tries = Retrial(), list(names), 1
    if failed_in_order:
        alone = passing(runner.only(place, waiting), waiting, fine)
        retrial.passed = {name: result for name, result in alone.items() if "::" not in name}
        waiting = [name for name in alone if name not in retrial.passed]
        tries = 2  # having seen a pass, one more failure could still be chance
    for _ in range(tries):
        retrial.passed |= passing(runner.only(place, waiting, in_order=True), waiting, fine)
        waiting = [name for name in waiting if name not in retrial.passed]
    retrial.order_bound = set(waiting) if failed_in_order else set()
    return retrial


def passing(
    results: Mapping[str, Result], names: Collection[str], fine: IsFine = passes
) -> dict[str, Result]:
    return {name: results[name] for name in names if name in results and fine(results[name])}


def failing(results: Mapping[str, Result], names: Collection[str], fine: IsFine = passes) -> list[str]:
    """What failed to collect has no result of its own once it is mended, so only what was reported counts."""
    return [
        name for name in names if any(n in results and not fine(results[n]) for n in with_containers(name))
    ]


def outage_passed(runner: CheckRunner, kept_tree: str, broken: Mapping[str, Result], fine: IsFine) -> bool:
    """Return False if the change is to blame, and True if something outside broke and has come back."""
    if runner.first_files.changed(runner.facts.modules):  # in place, the kept tree would have that edit too
        return False
    kept, names = runner.place("start", kept_tree), list(broken)
    for in_order in (False, True):
        if len(failing(runner.only(kept, names, in_order=in_order), names, fine)) < len(names):
            return False
    runner.journal.note(
        f"{names[0]} fails on the last kept tree too; waiting for what broke outside the tree"
    )
    patience = time.time() + OUTAGE_PATIENCE_S
    while time.time() < patience:
        interrupts.sleep_until(min(patience, time.time() + OUTAGE_RETRY_S))
        if not failing(runner.only(kept, names), names, fine):
            return True
    why = broken[names[0]].message.partition("\n")[0]
    what = "pytest" if names[0] == STARTUP else names[0]
    raise CannotCheck(f"something outside the tree broke: {what} now fails on the last kept tree too ({why})")


def retry_guards(
    runner: CheckRunner, baseline: "Baseline", found: "Evidence", suspects: Collection[str], rules: Rules
) -> Retrial:
    """Run newly broken guards again. Those that pass count as passed in the evidence."""
    names = [name for name in suspects if name in baseline.results and name not in found.absent]
    retrial = retry(runner, runner.here, names, failed_in_order=found.whole, fine=holds(baseline, rules))
    if not baseline.is_whole_in_place:  # a run at the start came between the failure and its retrial
        left = [n for n in names if "::" in n and n not in retrial.passed.keys() | retrial.order_bound]
        again = retry(runner, runner.here, left, failed_in_order=found.whole)
        retrial = Retrial(retrial.passed | again.passed, retrial.order_bound | again.order_bound)
    found.fresh |= retrial.passed
    if retrial.order_bound:  # run alone, the start may have looked better than it was
        baseline.finish(runner)
    return retrial


def holds(baseline: "Baseline", rules: Rules) -> IsFine:
    def is_fine(result: Result) -> bool:
        compared = ratchet.compare(baseline.results, {result.id: result}, (), rules)
        return not (compared.broken or compared.lost) and (
            result.status != "failed" or result.id in baseline.results
        )

    return is_fine


def repeat_gains(
    runner: CheckRunner,
    baseline: "Baseline",
    found: "Evidence",
    gained: Collection[str],
    seen: Collection[str],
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
    alone = passing(runner.only(runner.here, once), once)
    # One that fails alone may need the tests before it. If not, two more passes are unlikely.
    doubted = [name for name in once if name not in alone]
    if needing_order := baseline.out_of_order.intersection(doubted):
        baseline.explain_in_order(runner, needing_order)
        doubted = [name for name in doubted if baseline.results[name].status == "failed"]
    for names in [[*doubted, *unsteady]] * 2 + [unsteady] * (UNSTEADY_PASSES - 3):
        if not shaky:
            shaky = set(names) - passing(runner.only(runner.here, names, in_order=True), names).keys()
    for name in shaky:
        start = baseline.results[name]
        sometimes = "it passes only sometimes; otherwise:"
        message, detail = f"{sometimes} {start.message}", f"{sometimes}\n{start.detail}"
        found.fresh[name] = replace(start, message=message, detail=detail)
