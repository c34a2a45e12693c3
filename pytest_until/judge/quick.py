"""Plan a quick run: the red checks first, then the guards that a change most likely broke."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from pytest_until.checks.suite import Order
from pytest_until.judge.baseline import FILE_OVERHEAD_S, TEST_OVERHEAD_S, Baseline, same_failure
from pytest_until.model import Result
from pytest_until.support.nodeids import file_of, unit_of

LEAST_GUARD_S, LEAST_COLLECTED_S, SLOW_TARGET_S = 0.01, 0.025, 1.0
GUARDS_SHARE, SHORT_TURN_S = 0.1, 5


def spare_seconds(agent_seconds: float) -> float:
    """Guards get up to a tenth of the agent's time. After a short turn, a wait is felt most."""
    return GUARDS_SHARE * max(0, agent_seconds - SHORT_TURN_S)


def plan(
    baseline: Baseline,
    red: Mapping[str, Result],
    suspects: Collection[str],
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
    too_long = {file for file in files if seconds.get(file, 0) > unspent and file not in changed}
    left_out = _beyond_the_time(baseline, too_long, {*red, *suspects}, unspent)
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
        slow_s=max(spare_s, SLOW_TARGET_S),
        causes={name: result.cause for name, result in red.items()},
        lead_in_s=min(max(spare_s, LEAST_COLLECTED_S), SLOW_TARGET_S),
        guards_s=max(spare_s, LEAST_GUARD_S),
        costs={name: cost for name, cost in baseline.costs.items() if file_of(name) in files},
        new_modules=[path.removeprefix("src/").partition("/")[0].removesuffix(".py") for path in changed],
    )


def _beyond_the_time(baseline: Baseline, files: set[str], wanted: set[str], spare_s: float) -> set[str]:
    """In a module of hundreds of tests, collecting those that will not run takes longer than the rest."""
    units: dict[str, float] = defaultdict(float)
    for name in baseline.tests_in(files) if files else ():
        units[unit_of(name)] += baseline.costs.get(name, 0) + TEST_OVERHEAD_S
    needed, left_out, unspent = set(map(unit_of, wanted)), set(), max(spare_s, LEAST_COLLECTED_S)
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


def same_kind_of_failure(one: Result, other: Result) -> bool:
    """Other values at the same line, with the same exception."""

    def kind(result: Result) -> tuple[str, str]:
        name = result.message.partition(":")[0].partition(" ")[0]
        return result.cause, "AssertionError" if name == "assert" else name

    return same_failure(one, other) or kind(one) == kind(other)
