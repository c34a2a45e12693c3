"""Plan a quick run: the red checks first, then the guards that a change most likely broke."""

import os
from collections.abc import Collection, Iterable, Mapping

from pytest_until.checks.suite import Order, file_of
from pytest_until.judge.baseline import Baseline, same_failure
from pytest_until.model import Result

LEAST_GUARD_S, SLOW_TARGET_S = 0.05, 1.0
GUARDS_SHARE, SHORT_TURN_S = 0.1, 5


def spare_seconds(agent_seconds: float) -> float:
    """Guards get up to a tenth of the agent's time. After a short turn, a wait is felt most."""
    return GUARDS_SHARE * max(0, agent_seconds - SHORT_TURN_S)


def plan(
    baseline: Baseline,
    red: Mapping[str, Result],
    suspects: Iterable[str],
    changed: Collection[str],
    spare_s: float,
) -> Order:
    """`suspects` are tests that were gained or broken before. `changed` are files, since the start."""
    edited_tests = [
        path
        for path in changed
        if path.endswith(".py") and (path in baseline.collect_seconds or "test" in path)
    ]
    files = dict.fromkeys([*map(file_of, red), *edited_tests])
    seconds, unspent = baseline.seconds_by_file, max(spare_s, LEAST_GUARD_S)
    words = {word for path in changed for word in _words(path)}
    near, again = {os.path.dirname(path) for path in (*changed, *files)}, set(map(file_of, suspects))

    def unlikeliness(file: str) -> tuple[bool, int, bool, float]:
        return file not in again, -len(words & _words(file)), os.path.dirname(file) not in near, seconds[file]

    for file in sorted(
        (file for file in seconds if seconds[file] < unspent and file not in files), key=unlikeliness
    ):
        if (unspent := unspent - seconds[file]) < 0:
            break
        files[file] = None
    costs = {
        name: r.seconds
        for name, r in baseline.results.items()
        if r.seconds > 0.005 and file_of(name) in files
    }
    return Order(
        first=list(red),
        rest="if-red",
        files=list(files),
        serial=True,
        slow_s=max(spare_s, SLOW_TARGET_S),
        causes={name: result.cause for name, result in red.items()},
        guards_s=max(spare_s, LEAST_GUARD_S),
        costs=costs,
        new_modules=[path.removeprefix("src/").partition("/")[0].removesuffix(".py") for path in changed],
    )


def _words(path: str) -> set[str]:
    return set(path.removesuffix(".py").replace("/", "_").split("_")) - {"test", "tests", "src", ""}


def same_kind_of_failure(one: Result, other: Result) -> bool:
    """Other values at the same line, with the same exception."""

    def kind(result: Result) -> tuple[str, str]:
        name = result.message.partition(":")[0].partition(" ")[0]
        return result.cause, "AssertionError" if name == "assert" else name

    return same_failure(one, other) or kind(one) == kind(other)
