"""Code quality: how far the cyclomatic complexity of functions lies above a limit."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from pytest_until.guidance.pickers import covered, shortcuts, tools
from pytest_until.guidance.pickers.offers import Offer
from pytest_until.model import Assessment, Focus, Lab, Place, State
from pytest_until.support.source import functions, own_nodes, parse, span

NAME = "quality"
MEASURE = "excess complexity"
LIMIT = 10  # McCabe's
POINTS_PER_GAIN = 5  # few maintainers want working code rewritten before it is twice over the limit
DECISIONS = (ast.If, ast.IfExp, ast.For, ast.AsyncFor, ast.While, ast.ExceptHandler, ast.match_case)


@dataclass(frozen=True)
class Tangle:
    complexity: int
    path: str
    name: str
    lines: range


def offers(state: State) -> Iterator[Offer]:
    tangles = _tangles(state.lab, state.lab.kept())
    for tangle in tangles:
        instructions = (
            f"Simplify `{tangle.name}` ({tangle.path}:{tangle.lines.start}) without changing what it does. "
            f"Its cyclomatic complexity is {tangle.complexity}; aim for {LIMIT} or less. "
            "Make it easier to read: return early, use a table, or name a step that stands on its own. "
            "Do not merely cut it into pieces, and keep its signature and comments. If it is as clear as "
            "its job allows, change nothing and end with `BLOCKED:` and the reason. "
            "The work is kept only if the complexity falls and no case is dropped."
        )
        item = f"{NAME}:{tangle.path}:{tangle.name}"
        focus = Focus(NAME, instructions, item=item, assess=partial(_assess, tangles))
        yield Offer(focus, (tangle.complexity - LIMIT) / POINTS_PER_GAIN)


def complexity(function: ast.AST) -> int:
    return 1 + sum(map(_decisions, own_nodes(function)))


def _decisions(node: ast.AST) -> int:
    if isinstance(node, ast.BoolOp):
        return len(node.values) - 1
    if isinstance(node, ast.comprehension):
        return 1 + len(node.ifs)
    return isinstance(node, DECISIONS)


def _tangles(lab: Lab, place: Place) -> list[Tangle]:
    return _tangles_in({path: tools.text(place, path) for path in tools.source_files(lab, place)})


def _tangles_in(sources: Mapping[str, str]) -> list[Tangle]:
    found = [
        Tangle(complexity(node), path, name, span(node))
        for path, source in sources.items()
        for name, node in functions(parse(source))
    ]
    return sorted((each for each in found if each.complexity > LIMIT), key=lambda each: -each.complexity)


def _excess(tangles: list[Tangle]) -> int:
    return sum(tangle.complexity - LIMIT for tangle in tangles)


def _assess(tangles: list[Tangle], lab: Lab) -> Assessment:
    edit = shortcuts.Edit.of(lab)
    if shortcut := shortcuts.deleted_code(edit) or _dropped_cases(lab, edit):
        return Assessment(False, shortcut)
    # Every changed file counts, so that moving a function out of the product's folders gains nothing.
    anywhere = shortcuts.Edit.of(lab, with_tests=True)
    before = _excess(tangles)
    after = before + _excess(_tangles_in(anywhere.after)) - _excess(_tangles_in(anywhere.before))
    evidence = f"complexity above {LIMIT} per function went from {before} to {after}"
    return Assessment(after < before, evidence, MEASURE, before, after)


def _dropped_cases(lab: Lab, edit: shortcuts.Edit) -> str:
    """Name a branch that no test ran and that was cut, going by its values being nowhere to be found."""
    remaining = {value for source in edit.after.values() for _, value in _literals(parse(source))}
    for tangle in _tangles_in(edit.before):
        lost = {
            line: value
            for line, value in _results(edit.before[tangle.path])
            if line in tangle.lines and value not in remaining
        }
        if untested := sorted(set(lost) - covered.tested_lines(lab, tangle.path)) if lost else []:
            where = f"{tangle.path}:{untested[0]}"
            return f"the case that gives {lost[untested[0]]} ({where}) is gone, and no test ran it"
    return ""


def _results(source: str) -> Iterator[tuple[int, str]]:
    """Yield the literals that a module returns or assigns."""
    tree = parse(source)
    for statement in ast.walk(tree) if tree else ():
        if isinstance(statement, ast.Return | ast.Assign | ast.AugAssign):
            yield from _literals(statement)


def _literals(code: ast.AST | None) -> Iterator[tuple[int, str]]:
    for node in ast.walk(code) if code else ():
        if isinstance(node, ast.Constant) and node.value not in (None, 0, 1, ""):
            yield node.lineno, repr(node.value)[:60]
