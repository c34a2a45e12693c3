"""Tell real failures from flaky ones, and from a world that broke outside the tree."""

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from pytest_until.checks.runner import CheckRunner
from pytest_until.model import CannotCheck, Place, Result
from pytest_until.support import interrupts
from pytest_until.support.nodeids import STARTUP, containers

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
        name
        for name in names
        if any(n in results and not fine(results[n]) for n in (name, *containers(name)))
    ]


def outage_passed(runner: CheckRunner, kept_tree: str, broken: Mapping[str, Result], fine: IsFine) -> bool:
    """Return False if the change is to blame, and True if something outside broke and has come back."""
    kept, names = runner.place("start", kept_tree, ignored=runner.overwritten), list(broken)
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
