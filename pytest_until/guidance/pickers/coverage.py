"""Coverage: live code that no test runs, and then code whose effect no test checks. Mutants are the proof."""

import math
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from difflib import SequenceMatcher
from functools import partial

from pytest_until.guidance.pickers import covered, history, live_code, mutation, shortcuts, survivors, tools
from pytest_until.guidance.pickers.covered import Coverage
from pytest_until.guidance.pickers.live_code import Live
from pytest_until.guidance.pickers.mutation import Mutant
from pytest_until.guidance.pickers.offers import FLOOR, Offer, just_failed
from pytest_until.model import Assessment, CannotCheck, Focus, Lab, State
from pytest_until.support import suppressions
from pytest_until.support.source import functions, own_nodes, parse, span

NAME = "coverage"
MEASURE = "uncovered lines"
MOST_RANGES, MOST_NEIGHBOURS = 20, 3
MOST_FUNCTIONS, MOST_PER_FUNCTION = 8, 8  # that are mutated after a turn
FOR_SKIPPED_TESTS = 0.1  # of a gap's value, where a test that is skipped here may well cover it
HIDES_LINES = re.compile(
    r"^\s*(omit|include|exclude_also|exclude_lines)\s*=.*(?:\n[ \t]+\S.*)*", re.MULTILINE
)
CRAFT = (
    "Go through the public API, put the tests beside the module's others and in their style, and name each "
    "for the behaviour that it pins. Take expected values from the docs or the code's evident intent, not "
    "from its output; if the code is wrong, report that on a `FOUND:` line and do not enshrine it."
)
UNCOVERED = (
    "Write tests for `{function}` in {path}. No test runs line {lines}.{neighbours} "
    f"{CRAFT} Assert exact results: the work is kept only if the new tests fail when those lines are "
    "mutated to give a slightly different result. Hiding lines from coverage is refused. If no caller can "
    "reach them, change nothing and end with `BLOCKED:` and the reason."
)
SKIPPED = (
    "\n\nThis machine skips {count} of the tests, such as {test}. If skipped tests do this job already, "
    "write no copy of them: end with `BLOCKED:` and what they need in order to run."
)
UNCHECKED = (
    "Tests run `{function}` in {path}, but all of them still pass after any one of these changes to it:"
    "{mutants}\n\nAdd tests, or assertions, that would catch them. Leave the function as it is. "
    f"{CRAFT} The work is kept only if one of these changes now fails a test. If none of them makes a "
    "difference that a caller could see, change nothing and end with `BLOCKED:` and the reason."
)


def offers(state: State) -> Iterator[Offer]:
    """Yield functions with uncovered lines, and then those with survivors, the most valuable first."""
    lab, kept = state.lab, state.lab.kept()
    before, churn = covered.measure(lab, kept), history.churn(lab)
    live = [each for found in live_code.functions(lab, kept).values() for each in found]
    skipped, doubtful = "\n".join(before.skipped).lower(), before.half_measured()

    def offer(path: str, item: str, brief: str, assess: Callable[[Lab], Assessment]) -> Offer:
        warning = SKIPPED.format(count=len(before.skipped), test=before.skipped[0]) if skipped else ""
        return Offer(Focus(NAME, brief + warning, item=item, assess=assess), 0 if path in doubtful else FLOOR)

    def value(function: Live) -> float:
        in_doubt = function.path in doubtful or function.node.name.strip("_").lower() in skipped
        share = FOR_SKIPPED_TESTS if in_doubt else 1
        return share * function.weight * (1 + math.log1p(churn[function.path]))

    gaps = {each: lines for each in live if (lines := _gap(each, before))}
    in_order = sorted(gaps, key=lambda each: -value(each) * math.sqrt(len(gaps[each])))
    for function in in_order:
        near = [each for each in in_order if each.path == function.path and each != function]
        also = ", ".join(f"`{each.name}` (line {_ranges(gaps[each])})" for each in near[:MOST_NEIGHBOURS])
        neighbours = f" If it takes little more, cover {also} too." if also else ""
        brief = UNCOVERED.format(
            function=function.name, path=function.path, lines=_ranges(gaps[function]), neighbours=neighbours
        )
        item = f"{NAME}:{function.path}:{function.name}"
        yield offer(function.path, item, brief, partial(_assess_gap, before, function))
    for alive in survivors.search(lab, sorted(live, key=lambda each: -value(each)), before):
        path, name = alive[0].path, alive[0].function
        # What outlives a kept turn is likely to be a mutant that changes nothing.
        if (item := f"{NAME}:{path}:{name}:mutants") not in state.tried or just_failed(item, state):
            brief = UNCHECKED.format(
                function=name, path=path, mutants="".join(f"\n- {each}" for each in alive)
            )
            yield offer(path, item, brief, partial(_assess_survivors, alive))


def _gap(function: Live, coverage: Coverage) -> set[int]:
    """Return a function's uncovered lines. They only count if one of them can be mutated."""
    node, missed = function.node, coverage.missed(function.path)
    if missed.isdisjoint(span(node)):
        return set()
    lines = {getattr(each, "lineno", 0) for each in own_nodes(node)} & missed
    lines -= live_code.lines_that_cannot_run(node) | set(range(node.body[0].lineno))
    mutable = any(mutant.line in lines for mutant in mutation.mutants(function.path, function.name, node))
    return lines if mutable else set()


def _measure_turn(lab: Lab) -> Coverage | str:
    """Return the changed tree's coverage, or why it does not count."""
    edit = shortcuts.Edit.of(lab)
    if shortcut := shortcuts.deleted_code(edit) or _hidden_lines(lab, edit):
        return shortcut
    try:
        return covered.measure(lab, lab.current(kept_config=True))
    except CannotCheck as cause:
        return str(cause)


def _hidden_lines(lab: Lab, edit: shortcuts.Edit) -> str:
    for new in suppressions.added(edit.before, edit.after):
        if new.kind.startswith("pragma"):
            return f"`{new.text}` ({new.path}:{new.line}) hides lines from coverage, which tests none of them"
    for path in (path for path in lab.changed() if path.endswith(("coveragerc", ".toml", ".cfg", ".ini"))):
        was, now = ({m[0] for m in HIDES_LINES.finditer(tools.text(p, path))} for p in (lab.kept(), lab.here))
        if now - was:
            return f"{path} changes which lines are measured, which tests none of them"
    return ""


def _assess_gap(before: Coverage, asked: Live, lab: Lab) -> Assessment:
    if isinstance(after := _measure_turn(lab), str):
        return Assessment(False, after)
    old, new = before.uncovered, after.uncovered
    counts = f"{MEASURE} went from {old} to {new}"
    groups = [
        group
        for path in after.lines
        for group in _mutants_on(lab, path, _newly_tested(lab, path, before, after))
    ]
    if new >= old or not groups:
        return Assessment(False, f"no coverage was gained by new tests: {counts}", MEASURE, old, new)
    # Mutants are rationed: the function that was asked for goes first, then the largest.
    groups.sort(
        key=lambda group: ((group[0].path, group[0].function) != (asked.path, asked.name), -len(group))
    )
    fates = mutation.fates(
        lab, [group[:MOST_PER_FUNCTION] for group in groups[:MOST_FUNCTIONS]], after, one_each=True
    )
    if not (checked := [mutant.function for mutant, fate in fates.items() if fate == "caught"]):
        mutant = next((each for each, fate in fates.items() if fate == "survived"), groups[0][0])
        evidence = (
            f"the new tests run `{mutant.function}`, but no assertion fails when it is mutated ({mutant})"
        )
        return Assessment(False, evidence, MEASURE, old, new)
    evidence = f"{counts}; the new tests catch mutations of {', '.join(checked)}"
    if unproven := [group[0].function for group in groups if group[0].function not in checked]:
        evidence += f" (they also run {', '.join(unproven[:MOST_FUNCTIONS])}, with no such proof)"
    return Assessment(True, evidence, MEASURE, old, new)


def _assess_survivors(alive: Sequence[Mutant], lab: Lab) -> Assessment:
    if isinstance(after := _measure_turn(lab), str):
        return Assessment(False, after)
    path, name = alive[0].path, alive[0].function
    same = [
        each for group in _mutants_on(lab, path, after.lines.get(path, {})) for each in group if each in alive
    ]
    fates = mutation.fates(lab, [same], after)
    if not (dead := [mutant for mutant, fate in fates.items() if fate in ("caught", "crashed")]):
        return Assessment(False, f"still no test fails when `{name}` is mutated ({alive[0]})")
    evidence = (
        f"the tests now catch {len(dead)} of {len(alive)} mutants of `{name}` that survived ({dead[0]})"
    )
    return Assessment(True, evidence)


def _mutants_on(lab: Lab, path: str, lines: Collection[int]) -> Iterator[list[Mutant]]:
    """Yield the mutants on some lines of the changed tree, function by function."""
    for name, function in functions(parse(tools.text(lab.here, path))) if lines else ():
        if group := [each for each in mutation.mutants(path, name, function) if each.line in lines]:
            yield group


def _newly_tested(lab: Lab, path: str, before: Coverage, after: Coverage) -> set[int]:
    """Return the lines that were there before, uncovered, and that a test now runs."""
    missed = before.missed(path)
    if missed and before.digests.get(path) != after.digests.get(path):
        old, new = (tools.text(place, path).split("\n") for place in (lab.kept(), lab.here))
        moved: set[int] = set()
        for kind, a, a_end, b, b_end in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
            was, now = range(a + 1, a_end + 1), range(b + 1, b_end + 1)
            if kind == "equal":
                moved.update(line for earlier, line in zip(was, now, strict=True) if earlier in missed)
            elif missed.intersection(was) and not any(before.tests(path, line) for line in was):
                moved.update(now)  # the new test found a bug there
        missed = moved
    return {line for line in missed if after.tests(path, line)}


def _ranges(lines: Collection[int]) -> str:
    """Write 1, 2, 3 and 7 as "1-3, 7"."""
    runs: list[list[int]] = []
    for line in sorted(lines):
        if runs and runs[-1][-1] == line - 1:
            runs[-1].append(line)
        else:
            runs.append([line])
    return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs[:MOST_RANGES])
