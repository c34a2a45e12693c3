"""Compare results with the start's, by name. Pure functions."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from pytest_until.model import MetricCheck, Result
from pytest_until.support.nodeids import SESSION, containers

Results = Mapping[str, Result]


@dataclass(frozen=True)
class Rules:
    metrics: Mapping[str, MetricCheck] = field(default_factory=dict)
    excused: Callable[[str], bool] = lambda name: False  # known-red, or flaky at the start
    strict: bool = False  # even a target may not report more problems
    start_in_place: bool = True  # the start was measured in the user's tree, not in a copy


@dataclass
class Comparison:
    red: dict[str, Result] = field(default_factory=dict)  # targets and new tests that fail
    broken: dict[str, Result] = field(default_factory=dict)  # guards that fail
    lost: dict[str, Result] = field(default_factory=dict)  # ran at the start; now missing or skipped
    gained: set[str] = field(default_factory=set)
    added: set[str] = field(default_factory=set)
    tolerated: set[str] = field(default_factory=set)
    moved: dict[str, str] = field(default_factory=dict)  # a red test's old id, and its new one


def aliases(start: Sequence[str], now: Sequence[str]) -> dict[str, str]:
    """Map ids that change from run to run to the start's, by function and position."""
    known, present = set(start), set(now)
    functions = {name.partition("[")[0] for name in present - known if "[" in name}
    before, after = _by_function(start, functions), _by_function(now, functions)
    return {
        new: old
        for function, names in after.items()
        if len(names) == len(before.get(function, ()))
        for old, new in zip(before[function], names, strict=True)
        if new not in known and old not in present
    }


def _by_function(names: Iterable[str], functions: Collection[str]) -> dict[str, list[str]]:
    grouped: dict[str, list[str]] = {}
    for name in names if functions else ():
        if (function := name.partition("[")[0]) in functions:
            grouped.setdefault(function, []).append(name)
    return grouped


def renamed(results: Results, names: Mapping[str, str]) -> dict[str, Result]:
    return {names.get(n, n): replace(r, id=names[n]) if n in names else r for n, r in results.items()}


def progress(before: Result, after: Result, rules: Rules) -> int:
    """Return 1 if a check's number improved, -1 if it got worse, else 0."""
    if before.value is None or after.value is None:
        return 0
    metric = rules.metrics.get(after.id)
    gain = metric.progress(before.value, after.value) if metric else before.value - after.value
    return (gain > 0) - (gain < 0) if abs(gain) > (metric.margin if metric else 0) else 0


def compare(start: Results, now: Results, absent: Iterable[str], rules: Rules) -> Comparison:
    """`absent` are the start's ids that this run looked for and did not find."""
    compared = Comparison()
    missing = {name for name in absent if name in start and start[name].status != "skipped"}
    missing -= set(_settle_containers(start, now, missing, compared))
    moved = _failing_successors(start, now, missing)
    compared.moved = {old: new for new, old in moved.items()}
    missing -= compared.moved.keys()
    for name, result in now.items():
        before = start.get(moved.get(name, name))
        if result.status == "failed" and name not in compared.broken:
            _place_failure(result, before, start, rules, compared)
        elif result.status == "skipped" and before and before.status != "skipped":
            compared.lost[name] = replace(result, message=f"it is skipped or xfailed: {result.message}")
        elif result.status == "passed":
            _place_pass(result, before, start, rules, compared)
    compared.lost |= {name: Result(name, "skipped", message="it no longer runs") for name in missing}
    compared.lost = {name: result for name, result in compared.lost.items() if not rules.excused(name)}
    return compared


def _settle_containers(
    start: Results, now: Results, missing: set[str], compared: Comparison
) -> Iterator[str]:
    """Yield the missing ids that a collection error, new or mended, accounts for."""
    for name in missing:
        for holder in containers(name):
            if holder in now and now[holder].status == "failed":
                if start[name].status == "passed":
                    compared.broken[holder] = now[holder]
                yield name
    inside: dict[str, list[Result]] = {name: [] for name in missing if start[name].status == "failed"}
    for result in now.values() if inside else ():
        for holder in containers(result.id) if "::" in result.id or ".py" in result.id else ():
            if holder in inside and (result.in_goal or not start[holder].in_goal):
                inside[holder].append(result)
    for name, results in inside.items():
        statuses = {result.status for result in results}
        if statuses - {"skipped"}:
            yield name
            if "failed" not in statuses:
                compared.gained.add(name)


def _failing_successors(start: Results, now: Results, missing: set[str]) -> dict[str, str]:
    """A red test that was moved or renamed, and fails as it did, is still the same failure."""
    gone = [start[name] for name in sorted(missing) if start[name].status == "failed" and "::" in name]
    by_name = {result.id.partition("::")[2]: result.id for result in gone}
    by_message = {result.message: result.id for result in gone}
    moved: dict[str, str] = {}
    for name, result in now.items() if gone else ():
        if result.status == "failed" and name not in start:
            old = by_name.get(name.partition("::")[2]) or by_message.get(result.message)
            if old and old not in moved.values():
                moved[name] = old
    return moved


def _place_failure(
    result: Result, before: Result | None, start: Results, rules: Rules, compared: Comparison
) -> None:
    name = result.id
    if rules.excused(name):
        compared.tolerated.add(name)
    elif before is None and name == SESSION:  # a run that cannot be believed has gained nothing
        compared.broken[name] = result
    elif before is None:
        # A copy of the start that cannot even collect must not excuse everything in it.
        if rules.start_in_place and not result.in_goal and _was_uncollected(name, start):
            compared.tolerated.add(name)
        else:
            compared.red[name] = result
    elif before.status != "failed":
        compared.broken[name] = result
    elif (change := progress(before, result, rules)) < 0 and (
        rules.strict or not result.in_goal or name in rules.metrics
    ):
        compared.broken[name] = replace(result, message=_worse(before, result))
    else:
        if result.in_goal:
            compared.red[name] = result
        else:
            compared.tolerated.add(name)
        if change > 0:
            compared.gained.add(name)


def _place_pass(
    result: Result, before: Result | None, start: Results, rules: Rules, compared: Comparison
) -> None:
    if before is None:
        (compared.gained if _was_uncollected(result.id, start) else compared.added).add(result.id)
    elif before.status == "failed" or (change := progress(before, result, rules)) > 0:
        compared.gained.add(result.id)
    elif change < 0:
        compared.broken[result.id] = replace(result, status="failed", message=_worse(before, result))


def _was_uncollected(name: str, start: Results) -> bool:
    return any(holder in start and start[holder].status == "failed" for holder in containers(name))


def _worse(before: Result, after: Result) -> str:
    return f"it went from {before.value:g} to {after.value:g}"


def improvements(before: Results, after: Results, rules: Rules) -> list[str]:
    """Of the gains since the start, list those that go beyond the ones made before."""

    def is_better(old: Result, new: Result) -> bool:
        return (old.status, new.status) == ("failed", "passed") or progress(old, new, rules) > 0

    return [name for name, result in after.items() if name not in before or is_better(before[name], result)]


def setbacks(gains: Results, red: Results, measures: Mapping[str, float], rules: Rules) -> dict[str, Result]:
    """Return the gains that were given up again."""
    lost = {name: red[name] for name, gain in gains.items() if gain.status == "passed" and name in red}
    for name in gains.keys() & measures.keys() - lost.keys():
        now = replace(red.get(name, gains[name]), status="failed", value=measures[name])
        if progress(gains[name], now, rules) < 0:
            lost[name] = replace(now, message=_worse(gains[name], now))
    return lost
