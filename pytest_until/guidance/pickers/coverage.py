"""Coverage: lines that no test runs. They count as covered once a test notices a mutation of them."""

from collections.abc import Collection, Iterator, Mapping
from difflib import SequenceMatcher
from functools import partial

from pytest_until.guidance.pickers import mutation, probing, shortcuts, syntax, tools
from pytest_until.model import Assessment, CannotCheck, Focus, Lab, Place, State
from pytest_until.support.source import parse

NAME = "coverage"
MEASURE = "uncovered lines"
MOST_RANGES = 20

# For each file and statement, some of the tests that run it; None if nothing does.
Lines = Mapping[str, Mapping[int, list[str] | None]]


def lacks(lab: Lab) -> str:
    return "" if tools.has_module(lab, "coverage") else "coverage.py (pip install coverage)"


def items(state: State) -> Iterator[Focus]:
    """Yield one item per function, the one with most uncovered lines first."""
    kept = state.lab.kept()
    before = _measure(state.lab, kept)
    gaps = [gap for path in before for gap in _stretches(kept, path, _missed(before, path), before)]
    for gap in sorted(gaps, key=lambda gap: -len(gap.lines)):
        instructions = (
            f"Write tests for `{gap.function}` in {gap.path}. No test runs line {_ranges(gap.lines)}. "
            "Assert exact results: the work is kept only if the new tests fail when those lines are "
            "mutated to give a slightly different result."
        )
        item = f"{NAME}:{gap.path}:{gap.function}"
        yield Focus(NAME, instructions, item=item, assess=partial(_assess, before, gap))


def tested_lines(lab: Lab, path: str) -> set[int]:
    """Return the lines of a file in the kept tree that are known to run under test."""
    try:
        lines = {} if lacks(lab) else _measure(lab, lab.kept()).get(path, {})
    except CannotCheck:
        return set()
    # A line belongs to the statement that began last.
    starts = sorted(lines)
    spans = zip(starts, [*starts[1:], tools.text(lab.kept(), path).count("\n") + 2], strict=False)
    return {line for start, end in spans if lines[start] is not None for line in range(start, end)}


@tools.remembered
def _measure(lab: Lab, place: Place) -> Lines:
    results, answers = probing.run(lab, place, None, files=tools.source_files(lab, place))
    if not answers:
        why = next((f": {r.message}\n{r.detail}" for r in results.values() if r.status == "failed"), "")
        raise CannotCheck(f"the tests could not be run under coverage.py{why}")
    merged: dict[str, dict[int, list[str] | None]] = {}
    for answer in answers:
        for path, lines in answer.items():
            known = merged.setdefault(path, {})
            for line, tests in lines.items():
                earlier = known.get(int(line))
                known[int(line)] = earlier if tests is None else (earlier or []) + tests
    return merged


def _missed(lines: Lines, path: str) -> set[int]:
    return {line for line, tests in lines.get(path, {}).items() if tests is None}


def _stretches(place: Place, path: str, wanted: Collection[int], lines: Lines) -> Iterator[mutation.Stretch]:
    """Group some lines by function. Those with nothing to mutate can never count, and are left out."""
    for name, function in syntax.functions(parse(tools.text(place, path))) if wanted else ():
        own = {getattr(node, "lineno", 0) for node in syntax.own_nodes(function)}
        found = frozenset(line for line in own if line in wanted and line >= function.body[0].lineno)
        if mutation.sites(function, found):
            tests = frozenset(test for line in found for test in lines[path][line] or ())
            yield mutation.Stretch(path, name, found, tests)


def _assess(before: Lines, gap: mutation.Stretch, lab: Lab) -> Assessment:
    if shortcut := shortcuts.deleted_code(shortcuts.Edit.of(lab)):
        return Assessment(False, shortcut)
    try:
        after = _measure(lab, lab.current(kept_config=True))
    except CannotCheck as cause:
        return Assessment(False, str(cause))
    old, new = (sum(len(_missed(lines, path)) for path in lines) for lines in (before, after))
    counts = f"{MEASURE} went from {old} to {new}"
    covered: list[mutation.Stretch] = []
    for path in after:
        covered += _stretches(lab.here, path, _newly_tested(lab, path, before, after), after)
    if new >= old or not covered:
        return Assessment(False, f"no coverage was gained by new tests: {counts}", MEASURE, old, new)
    # Mutations are rationed: the function that was asked for goes first, then the largest.
    covered.sort(key=lambda each: ((each.path, each.function) != (gap.path, gap.function), -len(each.lines)))
    if not (checked := mutation.checked(lab, covered)):
        evidence = (
            f"the new tests run `{covered[0].function}`, but no assertion fails when its result is mutated"
        )
        return Assessment(False, evidence, MEASURE, old, new)
    proven = sum(len(each.lines) for each in checked)
    evidence = (
        f"{counts}; the new tests catch mutations of {', '.join(each.function for each in checked[:5])}"
    )
    if unproven := sum(len(each.lines) for each in covered) - proven:
        evidence += f" ({unproven} more lines are run, with no such proof)"
    return Assessment(True, evidence, MEASURE, old, new)


def _newly_tested(lab: Lab, path: str, before: Lines, after: Lines) -> set[int]:
    """Return the lines that were there before, uncovered, and that a test now runs."""
    if not (missed := _missed(before, path)):
        return set()
    old, new = (tools.text(place, path).split("\n") for place in (lab.kept(), lab.here))
    if old != new:
        moved: set[int] = set()
        for kind, a, a_end, b, b_end in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
            was, now = range(a + 1, a_end + 1), range(b + 1, b_end + 1)
            if kind == "equal":
                moved.update(line for earlier, line in zip(was, now, strict=True) if earlier in missed)
            elif missed.intersection(was) and not any(map(before[path].get, was)):
                moved.update(now)  # the new test found a bug there
        missed = moved
    return {line for line in missed if after[path].get(line)}


def _ranges(lines: Collection[int]) -> str:
    """Write 1, 2, 3 and 7 as "1-3, 7"."""
    runs: list[list[int]] = []
    for line in sorted(lines):
        if runs and runs[-1][-1] == line - 1:
            runs[-1].append(line)
        else:
            runs.append([line])
    return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs[:MOST_RANGES])
