"""Find out whether tests notice a small change to the lines that they run."""

import ast
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Literal

from pytest_until.guidance.pickers import probing, tools
from pytest_until.guidance.pickers.covered import Coverage
from pytest_until.model import Lab
from pytest_until.support.masking import clip
from pytest_until.support.source import Function, functions, own_nodes, parse

PROBE = f"__import__({probing.MODULE!r})"
LONGEST_S = 240  # pytest may be silent for five minutes
Kind = Literal["result", "value", "condition", "raise", "statement"]
Fate = Literal["caught", "crashed", "survived", "unknown"]
CHANGES = {
    "result": "`{}` is returned slightly wrong",
    "value": "`{}` is slightly wrong",
    "condition": "the condition `{}` is inverted",
    "raise": "`{}` returns instead",
    "statement": "`{}` is left out",
}


@dataclass(frozen=True)
class Mutant:
    """One small change to a function. It stays equal to itself when the function's lines move."""

    path: str
    function: str
    kind: Kind
    code: str
    repeat: int  # how often the same change comes before it in the function
    line: int = field(compare=False)  # of its statement

    def __str__(self) -> str:
        return f"line {self.line}: {CHANGES[self.kind].format(clip(self.code, 100))}"


def mutants(path: str, name: str, function: Function) -> dict[Mutant, ast.AST]:
    """Return a function's mutants and their nodes: each statement's main one first, then its parts."""
    statements = [node for node in own_nodes(function) if isinstance(node, ast.stmt)]
    statements.sort(key=lambda node: not isinstance(node, ast.Return | ast.Raise))
    by_statement = [[(each.lineno, *site) for site in _sites(each)] for each in statements]
    found, repeats = {}, Counter[tuple[str, str]]()
    for line, kind, node in (site for rank in zip_longest(*by_statement) for site in rank if site):
        code = ast.unparse(node)
        found[Mutant(path, name, kind, code, repeats[kind, code], line)] = node
        repeats[kind, code] += 1
    return found


def fates(
    lab: Lab,
    groups: Sequence[Sequence[Mutant]],
    coverage: Coverage,
    *,
    in_kept: bool = False,
    one_each: bool = False,
    seconds: float = LONGEST_S,
    after_a_survivor_s: float = LONGEST_S,
) -> dict[Mutant, Fate]:
    """Try mutants in one start of pytest, each against the tests that run its line, as long as time allows.

    With `one_each`, a group ends at its first mutant that is caught.
    """
    numbers = {mutant: number for number, mutant in enumerate(each for group in groups for each in group)}
    tests = {mutant: coverage.tests(mutant.path, mutant.line) for mutant in numbers}
    if not (ids := {test for found in tests.values() for test in found}):
        return {}
    source, edits = lab.kept() if in_kept else lab.here, {}
    if in_kept:  # a turn that was cut short may have left its work in the tree
        edits = {path: tools.text(source, path) for path in lab.changed() if path.endswith(".py")}
    edits |= {
        path: _with_switches(path, tools.text(source, path), numbers) for path in {m.path for m in numbers}
    }
    request = [
        [{"number": numbers[m], "tests": tests[m], "drops_a_raise": m.kind == "raise"} for m in group]
        for group in groups
    ]
    place = lab.current(edits, kept_config=True)
    clocks = {"seconds": seconds, "after_a_survivor_s": after_a_survivor_s}
    answers = dict(probing.run(lab, place, ids, groups=request, one_each=one_each, **clocks)[1])
    return {mutant: answers[number] for mutant, number in numbers.items() if number in answers}


def _sites(statement: ast.stmt) -> Iterator[tuple[Kind, ast.AST]]:
    match statement:
        case ast.Expr(ast.Constant()):
            pass
        case ast.Return(ast.expr() as value) | ast.Expr(
            ast.Yield(ast.expr() as value) | ast.YieldFrom(value)
        ):
            yield "result", value
            yield from _parts(value)
        case ast.Raise(error):
            yield "raise", statement
            yield from _parts(error)
        case ast.Expr(value):
            yield "statement", statement
            yield from _parts(value)
        case ast.Return() | ast.Break() | ast.Continue() | ast.Delete():
            yield "statement", statement
        case ast.If(test):
            yield "condition", test
        case ast.Assign(_, value) | ast.AugAssign(value=value) | ast.AnnAssign(value=ast.expr() as value):
            yield "value", value
            yield from _parts(value)


def _parts(value: ast.expr | None) -> Iterator[tuple[Kind, ast.AST]]:
    match value:
        case ast.Call(_, arguments, keywords):
            parts = [*arguments, *(keyword.value for keyword in keywords if keyword.arg)]
        case ast.List(parts) | ast.Tuple(parts) | ast.Dict(_, parts):
            pass
        case ast.Await(part) | ast.ListComp(part) | ast.GeneratorExp(part) | ast.DictComp(_, part):
            parts = [part]
        case _:
            parts = []
    for part in parts:
        if not isinstance(part, ast.Starred):
            yield "value", part
            yield from _parts(part)


def _with_switches(path: str, text: str, numbers: Mapping[Mutant, int]) -> str:
    """Write all of a module's mutants into its source at once, each behind its number."""
    if not (tree := parse(text)):
        return text
    names = {mutant.function for mutant in numbers if mutant.path == path}
    mutated = [(name, function) for name, function in functions(tree) if name in names]
    switches = {
        node: (mutant.kind, numbers[mutant])
        for name, function in mutated
        for mutant, node in mutants(path, name, function).items()
        if mutant in numbers
    }
    return ast.unparse(ast.fix_missing_locations(_Switches(switches, dict(mutated).values()).visit(tree)))


class _Switches(ast.NodeTransformer):
    def __init__(self, switches: Mapping[ast.AST, tuple[Kind, int]], watched: Collection[ast.AST]) -> None:
        self._switches, self._watched = switches, watched

    def visit(self, node: ast.AST) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node, Function) and node in self._watched:
            watch = ast.withitem(_expression(f"{PROBE}.watch()"))
            head = 0 if ast.get_docstring(node) is None else 1
            node.body[head:] = [ast.With([watch], node.body[head:])]
        if node not in self._switches:
            return node
        kind, number = self._switches[node]
        if isinstance(node, ast.expr):
            change = "invert" if kind == "condition" else "bend"
            return ast.Call(_expression(f"{PROBE}.{change}"), [ast.Constant(number), node], [])
        assert isinstance(node, ast.stmt)
        instead = ast.Return(None) if kind == "raise" else ast.Pass()
        return ast.If(_expression(f"{PROBE}.is_on({number})"), [instead], [node])


def _expression(source: str) -> ast.expr:
    return ast.parse(source, mode="eval").body
