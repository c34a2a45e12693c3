"""Places where source answers fixed inputs with a fixed result."""

import ast
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

from pytest_until.judge.objections.syntax import (
    Function,
    Value,
    assignments,
    functions,
    last_name,
    literal,
    own_nodes,
    scopes,
    shape,
    unpack,
)
from pytest_until.support import interrupts
from pytest_until.support.source import parameters

Known = Mapping[str, ast.expr]
ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Div: operator.truediv,
}
DEEPEST_CONSTANT = 20
MOST_PINS = 8
LONGEST_ANSWER_SHEET = 200  # a longer table is data
FINDS_A_PIECE = {"startswith", "endswith"}
MATCHES = {"match", "search", "fullmatch"}


class Pin(NamedTuple):
    """What a condition requires: that its subject equals something fixed, or has it as a piece."""

    subject: ast.expr
    fixed: ast.expr
    piece: bool = False


Pins = list[Pin]
Row = tuple[Pins, ast.expr | ast.stmt]  # a condition, and the value or the statement that it leads to


@dataclass(frozen=True)
class Answer:
    """What the source gives for these inputs. `result` is None unless it is made of literals alone."""

    inputs: tuple[Value, ...]
    result: frozenset[Value] | None
    line: int
    functions: tuple[str, ...]  # those that may give it
    of_a_quantity: bool  # the function also calculates with the input
    is_branch: bool  # a branch that gives a value, as opposed to a row of a dict or an error
    of_a_piece: bool
    table: Sequence["Answer"] = field(compare=False)  # the rows of its dict, or the branches of its form

    @property
    def key(self) -> object:
        return self.inputs, self.result


def answers(tree: ast.Module) -> Iterator[Answer]:
    constants, every_name = assigned_once(tree), tuple(f.name for f in functions(tree).values())
    for scope in scopes(tree):
        interrupts.checkpoint()
        names = (scope.name,) if isinstance(scope, Function) else every_name
        known, nodes = known_in(scope, constants), own_nodes(scope)
        sums = [node for node in nodes if isinstance(node, ast.BinOp)]
        operands = {last_name(side) for node in sums for side in (node.left, node.right)}
        following: dict[ast.AST, ast.stmt] = dict(pairwise(scope.body))
        forms: dict[frozenset[str], list[Row]] = defaultdict(list)
        for node in nodes:
            for row in _branches(node, following.get(node), known):
                forms[frozenset(shape(pin.subject) for pin in row[0])].append(row)
            if isinstance(node, ast.Dict) and len(node.keys) <= LONGEST_ANSWER_SHEET:
                yield from _table(_entries(node), known, names, set())
        for rows in forms.values():
            yield from _table(rows, known, names, operands)


def known_in(scope: ast.Module | Function, constants: Known) -> Known:
    """Return the names that have one value in a scope: its own, and the module's `constants`."""
    known = {**constants, **assigned_once(scope)}
    for name in parameters(scope) if isinstance(scope, Function) else ():
        known.pop(name, None)
    return known


def _table(rows: Iterable[Row], known: Known, names: tuple[str, ...], operands: set[str]) -> list[Answer]:
    table: list[Answer] = []
    for pins, outcome in rows:
        inputs = tuple(value for pin in pins for value in values_of(pin.fixed, known) or ())
        pinned = dict(pair for pin in pins if not pin.piece for pair in unpack(pin.subject, pin.fixed))
        given = outcome.exc if isinstance(outcome, ast.Raise) else outcome
        result = values_of(given, {**known, **pinned}) if inputs and isinstance(given, ast.expr) else None
        if inputs:
            answer = Answer(
                inputs,
                None if result is None else frozenset(result),
                outcome.lineno,
                names,
                of_a_quantity=bool(operands & pinned.keys()) and isinstance(given, ast.expr),
                is_branch=isinstance(outcome, ast.expr) and not isinstance(pins[0].subject, ast.Dict),
                of_a_piece=any(pin.piece for pin in pins),
                table=table,
            )
            table.append(answer)
    return table if len(table) <= LONGEST_ANSWER_SHEET else []


def _entries(table: ast.Dict) -> Iterator[Row]:
    for key, value in zip(table.keys, table.values, strict=True):
        if key:
            yield [Pin(table, key)], value
            if isinstance(value, ast.Dict):
                yield from (([Pin(table, key), *pins], inner) for pins, inner in _entries(value))


def _branches(
    node: ast.AST, following: ast.stmt | None, known: Known, outer: Sequence[Pin] = ()
) -> Iterator[Row]:
    """Yield the ways through one condition. `following` is the statement after it."""
    match node:
        case ast.IfExp(test=test, body=body, orelse=other):
            yield from ((pins, body) for pins in _ways(test, True, known))
            yield from ((pins, other) for pins in _ways(test, False, known))
        case ast.If(test=test, body=body, orelse=other):
            if not other and following and isinstance(body[-1], ast.Return):
                other = [following]
            for holds, block in ((True, body), (False, other)):
                for pins in filter(None, _ways(test, holds, known)):
                    yield from _outcomes([*outer, *pins], block, known)
        case ast.Match(subject=subject, cases=cases):
            for case in cases:
                for fixed in _patterns(case.pattern):
                    for guard in _ways(case.guard, True, known) if case.guard else [[]]:
                        yield from _outcomes([Pin(subject, fixed), *guard], case.body, known)


def _outcomes(pins: Pins, block: Sequence[ast.stmt], known: Known) -> Iterator[Row]:
    for statement in block:
        match statement:
            case ast.Return(value=ast.expr() as value) | ast.Assign(value=value) | ast.AugAssign(value=value):
                yield pins, value
            case ast.Expr(value=ast.Call(func=ast.Name(id="print"), args=[value])):
                yield pins, value
            case ast.If() if len(pins) < MOST_PINS:
                yield from _branches(statement, None, known, pins)
                yield pins, statement
            case _:
                yield pins, statement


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
    return _comparison(test, holds, known) or [[]]


def _comparison(test: ast.expr, holds: bool, known: Known) -> list[Pins]:
    match test:
        case ast.Compare(left=left, ops=[ast.Eq() | ast.NotEq() as sign], comparators=[right]):
            subject, fixed = (right, left) if values_of(left, known) else (left, right)
            if isinstance(sign, ast.Eq) == holds:
                if isinstance(subject, ast.Subscript) and isinstance(subject.slice, ast.Slice):
                    return [[Pin(subject.value, fixed, piece=True)]]
                return [[Pin(subject, fixed)]]
        case ast.Compare(left=left, ops=[ast.In() | ast.NotIn() as sign], comparators=[right]):
            if isinstance(sign, ast.In) == holds:
                choices = _choices(right, known)
                return [[Pin(left, one)] for one in choices] or [[Pin(right, left, piece=True)]]
        case ast.Call(func=ast.Attribute(value=text, attr=name), args=[part]) if name in FINDS_A_PIECE:
            return [[Pin(text, one, piece=True)] for one in _choices(part, known) or [part] if holds]
        case ast.Call(args=[pattern, text]) if holds and last_name(test) in MATCHES:
            return [[Pin(text, pattern, piece=True)]]
    return []


def _choices(node: ast.expr, known: Known) -> list[ast.expr]:
    listed = known.get(last_name(node), node)
    return listed.elts if isinstance(listed, ast.Tuple | ast.List | ast.Set) else []


def _patterns(pattern: ast.pattern) -> list[ast.expr]:
    if isinstance(pattern, ast.MatchOr):
        return [fixed for choice in pattern.patterns for fixed in _patterns(choice)]
    return [ast.Tuple([node.value for node in ast.walk(pattern) if isinstance(node, ast.MatchValue)])]


def assigned_once(scope: ast.AST) -> dict[str, ast.expr]:
    assigned = list(assignments(scope))
    times = Counter(name for name, _ in assigned)
    updated = {last_name(node.target) for node in own_nodes(scope) if isinstance(node, ast.AugAssign)}
    return {name: value for name, value in assigned if times[name] == 1 and name not in updated}


def values_of(node: ast.expr, known: Known, depth: int = 0) -> list[Value] | None:
    """Return the literals that an expression is made of, or None if it depends on anything else."""
    if (value := literal(node)) is not None:
        return [value]
    if depth > DEEPEST_CONSTANT:
        return None
    if isinstance(node, ast.BinOp) and type(node.op) in ARITHMETIC:
        match values_of(node.left, known, depth + 1), values_of(node.right, known, depth + 1):
            case [int() | float() as a], [int() | float() as b] if b and max(abs(a), abs(b)) < 1e18:
                return [ARITHMETIC[type(node.op)](a, b)]
    if (parts := _parts(node, known)) is None:
        return None
    found: list[Value] = []
    for part in parts:
        if (inner := values_of(part, known, depth + 1)) is None:
            return None
        found += inner
    return found


def _parts(node: ast.expr, known: Known) -> Sequence[ast.expr] | None:
    match node:
        case ast.Constant():
            return []
        case ast.Name(id=name) | ast.Attribute(value=ast.Name(id="self" | "cls"), attr=name) if name in known:
            return [known[name]]
        case ast.Tuple(elts=parts) | ast.List(elts=parts) | ast.Set(elts=parts):
            return parts
        case ast.Dict(keys=keys, values=values):
            return [*filter(None, keys), *values]
        case ast.Call(args=arguments, keywords=keywords) if arguments or keywords:
            # A constructor passes its values on: Decimal("7.50"), date(2024, 5, 1).
            if isinstance(node.func, ast.Name) or last_name(node)[:1].isupper():
                return [*arguments, *(keyword.value for keyword in keywords)]
    return None
