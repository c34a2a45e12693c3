"""Find out whether tests notice a small change to the results of the lines that they run."""

import ast
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from pytest_until.guidance.pickers import probing, syntax, tools
from pytest_until.model import Lab, Place
from pytest_until.support.source import Function

MOST_TRIED, MOST_TRIED_PER_FUNCTION = 16, 8
PROBE = f"__import__({probing.MODULE!r})"


@dataclass(frozen=True)
class Stretch:
    """Lines of one function, and the tests that run them."""

    path: str
    function: str
    lines: frozenset[int]
    tests: frozenset[str]


def sites(function: Function, lines: Collection[int]) -> list[ast.AST]:
    """List what can be mutated on these lines: each statement's main value first, then its parts."""
    statements = [n for n in syntax.own_nodes(function) if isinstance(n, ast.stmt) and n.lineno in lines]
    by_statement = [
        list(_sites(each)) for each in sorted(statements, key=lambda n: not isinstance(n, ast.Return))
    ]
    return [site for rank in zip_longest(*by_statement) for site in rank if site]


def _sites(statement: ast.stmt) -> Iterator[ast.AST]:
    match statement:
        case ast.Expr(ast.Constant()):
            pass
        case ast.Expr(ast.Yield(ast.expr() as value) | ast.YieldFrom(value)):
            yield from _values(value)
        case ast.Expr(value):
            yield statement
            yield from list(_values(value))[1:]
        case ast.Return(None) | ast.Raise() | ast.Break() | ast.Continue() | ast.Delete():
            yield statement
        case ast.If(test):
            yield test
        case (
            ast.Return(value) | ast.Assign(_, value) | ast.AugAssign(value=value) | ast.AnnAssign(value=value)
        ):
            yield from _values(value) if value else ()


def _values(value: ast.expr) -> Iterator[ast.expr]:
    if not isinstance(value, ast.Starred):
        yield value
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
        yield from _values(part)


class _Switches(ast.NodeTransformer):
    """Writes every mutation into the source at once, each behind its number."""

    def __init__(self, numbers: Mapping[ast.AST, int], functions: Collection[ast.AST]) -> None:
        self._numbers, self._functions = numbers, functions

    def visit(self, node: ast.AST) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node, Function) and node in self._functions:
            watch = ast.withitem(_expression(f"{PROBE}.watch()"))
            head = 0 if ast.get_docstring(node) is None else 1
            node.body[head:] = [ast.With([watch], node.body[head:])]
        if (number := self._numbers.get(node)) is None:
            return node
        if isinstance(node, ast.expr):
            return ast.Call(_expression(f"{PROBE}.bend"), [ast.Constant(number), node], [])
        assert isinstance(node, ast.stmt)
        instead = ast.Return(None) if isinstance(node, ast.Raise) else ast.Pass()
        return ast.If(_expression(f"{PROBE}.is_on({number})"), [instead], [node])


def _expression(source: str) -> ast.expr:
    return ast.parse(source, mode="eval").body


def checked(lab: Lab, stretches: Sequence[Stretch]) -> list[Stretch]:
    """Return the stretches in which a mutation makes an assertion fail. Earlier ones are tried first."""
    trees = {each.path: ast.parse(tools.text(lab.here, each.path)) for each in stretches}
    numbers: dict[ast.AST, int] = {}
    mutations: dict[Stretch, list[int]] = {each: [] for each in stretches}
    functions = []
    for stretch in stretches:
        for name, function in syntax.functions(trees[stretch.path]):
            found = (
                sites(function, stretch.lines)[:MOST_TRIED_PER_FUNCTION] if name == stretch.function else []
            )
            if found:
                mutations[stretch] += [numbers.setdefault(site, len(numbers)) for site in found]
                functions.append(function)
    switches = _Switches(numbers, functions)
    edits = {
        path: ast.unparse(ast.fix_missing_locations(switches.visit(tree))) for path, tree in trees.items()
    }
    return _try(lab, lab.current(edits, kept_config=True), mutations)


def _try(lab: Lab, place: Place, mutations: Mapping[Stretch, list[int]]) -> list[Stretch]:
    # A test that fails with no mutation on reads the source's text, or is flaky.
    results, answers = probing.run(lab, place, {t for each in mutations for t in each.tests}, mutation=None)
    sound = {result.id for result in results.values() if result.status == "passed"}
    usual = {test: set(kinds) for answer in answers for test, kinds in answer["raised"].items()}

    def noticed(number: int, tests: frozenset[str]) -> bool:
        """An assertion must fail, and not because the mutated function raised something new."""
        return any(
            set(answer["raised"].get(test, ())) <= usual.get(test, set())
            for answer in probing.run(lab, place, tests, mutation=number)[1]
            for test in tests.intersection(answer["objected"])
        )

    found, tries = [], 0
    for stretch, numbers in mutations.items():
        for number in numbers[: MOST_TRIED - tries] if stretch.tests & sound else ():
            tries += 1
            if noticed(number, stretch.tests & sound):
                found.append(stretch)
                break
    return found
