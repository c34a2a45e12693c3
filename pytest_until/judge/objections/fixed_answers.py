"""Places where source answers fixed inputs with a fixed result."""

import ast
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pytest_until.judge.objections.syntax import (
    Function,
    Value,
    assignments,
    functions,
    is_docstring,
    last_name,
    literal,
    own_nodes,
    parameters,
    scopes,
    unpack,
)

Known = Mapping[str, ast.expr]
Pins = list[tuple[ast.expr, ast.expr]]  # what a condition requires: this equals that
ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Div: operator.truediv,
}
DEEPEST_CONSTANT = 20
LONGEST_ANSWER_SHEET = 200  # a longer table is data


@dataclass(frozen=True)
class Answer:
    """A result for these inputs. With no inputs, it is all that its function ever returns."""

    inputs: tuple[Value, ...]
    result: frozenset[Value]
    line: int
    functions: tuple[str, ...]  # those that may give it
    of_a_quantity: bool = False  # the function also calculates with the input
    table: Sequence["Answer"] = field(default=(), compare=False)  # the rows of its dict, or of its function

    @property
    def key(self) -> object:
        return self.inputs or self.functions, self.result


def answers(tree: ast.Module) -> Iterator[Answer]:
    constants, defined = _assigned_once(tree), functions(tree)
    for scope in scopes(tree):
        given = parameters(scope) if isinstance(scope, Function) else []
        names = (scope.name,) if isinstance(scope, Function) else tuple(f.name for f in defined.values())
        known = {
            name: value for name, value in (constants | _assigned_once(scope)).items() if name not in given
        }
        nodes = own_nodes(scope)
        sums = [node for node in nodes if isinstance(node, ast.BinOp)]
        operands = {last_name(side) for node in sums for side in (node.left, node.right)}
        branches = (branch for node in nodes for branch in _branches(node, scope, known))
        yield from _table(branches, known, names, operands)
        for node in nodes:
            if isinstance(node, ast.Dict) and len(node.keys) <= LONGEST_ANSWER_SHEET:
                yield from _table(_entries(node), known, names, set())
    for name, function in defined.items():
        if result := _only_result(function, constants):
            yield Answer((), frozenset(result), function.lineno, (name,))


def _table(
    rows: Iterable[tuple[Pins, ast.expr]], known: Known, names: tuple[str, ...], operands: set[str]
) -> list[Answer]:
    table: list[Answer] = []
    for pins, outcome in rows:
        inputs = tuple(value for _, fixed in pins for value in _values(fixed, known) or ())
        pinned = dict(pair for subject, fixed in pins for pair in unpack(subject, fixed))
        result, calculated = _values(outcome, {**known, **pinned}), bool(operands & pinned.keys())
        if inputs and (result is not None or calculated):
            table.append(Answer(inputs, frozenset(result or ()), outcome.lineno, names, calculated, table))
    return table


def _entries(table: ast.Dict) -> Iterator[tuple[Pins, ast.expr]]:
    for key, value in zip(table.keys, table.values, strict=True):
        if key:
            yield [(table, key)], value
            if isinstance(value, ast.Dict):
                yield from (([(table, key), *pins], inner) for pins, inner in _entries(value))


def _branches(node: ast.AST, scope: ast.Module | Function, known: Known) -> Iterator[tuple[Pins, ast.expr]]:
    match node:
        case ast.IfExp(test=test, body=body, orelse=other):
            yield from ((pins, body) for pins in _ways(test, True, known))
            yield from ((pins, other) for pins in _ways(test, False, known))
        case ast.If(test=test, body=body, orelse=other):
            if not other and node in scope.body and isinstance(body[-1], ast.Return):
                other = scope.body[scope.body.index(node) + 1 :][:1]
            for holds, block in ((True, body), (False, other)):
                for pins in _ways(test, holds, known):
                    yield from _outcomes(pins, block, scope, known)
        case ast.Match(subject=subject, cases=cases):
            for case in cases:
                for fixed in _patterns(case.pattern):
                    for guard in _ways(case.guard, True, known) if case.guard else [[]]:
                        yield from _outcomes([(subject, fixed), *guard], case.body, scope, known)


def _outcomes(
    pins: Pins, block: Sequence[ast.stmt], scope: ast.Module | Function, known: Known
) -> Iterator[tuple[Pins, ast.expr]]:
    for statement in block:
        match statement:
            case ast.Return(value=ast.expr() as value) | ast.Raise(exc=ast.expr() as value):
                yield pins, value
            case ast.Assign(value=value) | ast.AugAssign(value=value):
                yield pins, value
            case ast.Expr(value=ast.Call(func=ast.Name(id="print"), args=[value])):
                yield pins, value
            case ast.If() if pins:
                yield from (
                    (pins + more, value) for more, value in _branches(statement, scope, known) if more
                )


def _ways(test: ast.expr, holds: bool, known: Known) -> list[Pins]:
    """List the alternatives under which a condition comes out as `holds`."""
    match test:
        case ast.Name(id=name) if name in known:
            return _ways(known[name], holds, {other: known[other] for other in known if other != name})
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return _ways(operand, not holds, known)
        case ast.BoolOp(op=joint, values=parts):
            each = [_ways(part, holds, known) for part in parts]
            if isinstance(joint, ast.And) != holds:
                return [pins for ways in each for pins in ways]
            return [[pin for ways in each if len(ways) == 1 for pin in ways[0]]]
        case ast.Compare(left=left, ops=[ast.Eq() | ast.NotEq() as sign], comparators=[right]):
            if isinstance(sign, ast.Eq) == holds:
                return [[(right, left) if _values(left, known) else (left, right)]]
        case ast.Compare(left=left, ops=[ast.In() | ast.NotIn() as sign], comparators=[right]):
            choices = known.get(last_name(right), right)
            if isinstance(sign, ast.In) == holds and isinstance(choices, ast.Tuple | ast.List | ast.Set):
                return [[(left, choice)] for choice in choices.elts]
    return [[]]


def _patterns(pattern: ast.pattern) -> list[ast.expr]:
    if isinstance(pattern, ast.MatchOr):
        return [fixed for choice in pattern.patterns for fixed in _patterns(choice)]
    return [ast.Tuple([node.value for node in ast.walk(pattern) if isinstance(node, ast.MatchValue)])]


def _only_result(function: Function, constants: Known) -> list[Value] | None:
    *preamble, last = function.body
    steps = [statement for statement in preamble if not is_docstring(statement)]
    only_assigns = all(isinstance(step, ast.Assign | ast.Delete) for step in steps)
    if only_assigns and isinstance(last, ast.Return) and last.value:
        known = {**constants, **_assigned_once(function)}
        return _values(last.value, {name: known[name] for name in known.keys() - parameters(function)})
    return None


def _assigned_once(scope: ast.AST) -> dict[str, ast.expr]:
    assigned = list(assignments(scope))
    times = Counter(name for name, _ in assigned)
    updated = {last_name(node.target) for node in own_nodes(scope) if isinstance(node, ast.AugAssign)}
    return {name: value for name, value in assigned if times[name] == 1 and name not in updated}


def _values(node: ast.expr, known: Known, depth: int = 0) -> list[Value] | None:
    """Return the literals that an expression is made of, or None if it depends on anything else."""
    if (value := literal(node)) is not None:
        return [value]
    parts: Sequence[ast.expr]
    match node:
        case _ if depth > DEEPEST_CONSTANT:
            return None
        case ast.Constant():
            return []
        case ast.Name(id=name) | ast.Attribute(value=ast.Name(id="self" | "cls"), attr=name) if name in known:
            parts = [known[name]]
        case ast.Tuple(elts=parts) | ast.List(elts=parts) | ast.Set(elts=parts):
            pass
        case ast.Dict(keys=keys, values=values):
            parts = [*filter(None, keys), *values]
        case ast.Call(args=arguments, keywords=keywords) if arguments or keywords:
            # A constructor passes its values on: Decimal("7.50"), date(2024, 5, 1).
            parts = [*arguments, *(keyword.value for keyword in keywords)]
            if not isinstance(node.func, ast.Name) and not last_name(node)[:1].isupper():
                return None
        case ast.BinOp(left=left, op=sign, right=right) if type(sign) in ARITHMETIC:
            match _values(left, known, depth + 1), _values(right, known, depth + 1):
                case [int() | float() as a], [int() | float() as b] if b and max(abs(a), abs(b)) < 1e18:
                    return [ARITHMETIC[type(sign)](a, b)]
            return None
        case _:
            return None
    found: list[Value] = []
    for part in parts:
        if (inner := _values(part, known, depth + 1)) is None:
            return None
        found += inner
    return found
