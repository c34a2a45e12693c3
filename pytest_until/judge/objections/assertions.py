"""Which statements of a test run, which of them can make it fail, and how much each one demands."""

import ast
import re
from collections.abc import Iterator, Sequence
from enum import IntEnum
from functools import lru_cache

from pytest_until.judge.objections.syntax import Function, last_name, shape, truth
from pytest_until.support import interrupts

ASSERTING = re.compile(
    r"_*(assert|check|verify|expect|fail(Unless|If)|(eq|ok)_$|fnmatch_lines|re_match_lines)\w*"
)
EXPECTING = re.compile(r"raises|warns|deprecated_call|RaisesGroup|assert(Raises|Warns|Logs|NoLogs)\w*")
LOOSE_METHOD = re.compile(r"assert(Not(?!In)|IsNot|Greater|Less|IsInstance)\w*")
TRUTH_METHODS = {"assertTrue", "assertFalse", "assert_", "ok_"}
COMPARING_METHODS: dict[str, type[ast.cmpop]] = {
    "assertEqual": ast.Eq,
    "assertEquals": ast.Eq,
    "assertIs": ast.Eq,
    "assertIn": ast.In,
    "assertNotIn": ast.NotIn,
}
LOOSE_OPERATORS = ast.NotEq | ast.IsNot | ast.Lt | ast.LtE | ast.Gt | ast.GtE
EVERY_ERROR = {"Exception", "BaseException"}


class Demand(IntEnum):
    LOOSE = 0  # a bound, a type, anything but one value
    TRUTH = 1
    EXACT = 2


Claim = tuple[ast.AST, Demand]
Step = tuple[ast.stmt, ast.AST | None]  # a statement, and the innermost branch around it


def live_steps(body: Sequence[ast.stmt], *, asserting: bool = True) -> Iterator[Step]:
    """Yield the statements in order, without those that never run.

    With `asserting`, those whose failure is swallowed are left out too.
    """
    waiting: list[Step] = [(statement, None) for statement in reversed(_reached(body))]
    while waiting:
        interrupts.checkpoint()
        yield (step := waiting.pop())
        for block, condition in reversed(_blocks(step[0], asserting)):
            waiting += [(statement, condition or step[1]) for statement in reversed(_reached(block))]


def _reached(body: Sequence[ast.stmt]) -> Sequence[ast.stmt]:
    return body[: next((number + 1 for number, one in enumerate(body) if _leaves(one)), None)]


def own_parts(statement: ast.stmt) -> list[ast.AST]:
    """List a statement's expressions, without the blocks under it or an assertion's message."""
    if isinstance(statement, ast.Assert):
        return [statement.test]
    guards = [case.guard for case in getattr(statement, "cases", ())]
    parts = (*ast.iter_child_nodes(statement), *guards)
    return [part for part in parts if isinstance(part, ast.expr | ast.withitem)]


def claim(statement: ast.stmt, branch: ast.AST | None) -> Claim | None:
    """Return what a statement asserts something of, and how strictly; None if it asserts nothing."""
    match statement:
        case _ if _fails(statement):
            return (branch, Demand.TRUTH) if branch else None
        case ast.Assert(test=condition):
            only_when_true = isinstance(branch, ast.expr) and shape(branch) == shape(condition)
            return None if only_when_true else _condition(condition)
        case ast.With(items=items) | ast.AsyncWith(items=items):
            if any(map(_expects, items)):
                return statement, Demand.EXACT
        case ast.Expr(value=ast.Call() as call) | ast.Expr(value=ast.Await(value=ast.Call() as call)):
            return _call(call)
        case ast.Assign(value=ast.Call() as call) if EXPECTING.fullmatch(last_name(call)):
            return call, Demand.EXACT
    return None


def _expects(item: ast.withitem) -> bool:
    name = last_name(item.context_expr)
    only_records = name == "assertLogs" and item.optional_vars  # for the assertions that follow
    return bool(EXPECTING.fullmatch(name)) and not only_records


def _call(call: ast.Call) -> Claim | None:
    name = last_name(call)
    if name in TRUTH_METHODS and call.args:
        return _condition(call.args[0])
    if name in COMPARING_METHODS and len(call.args) > 1:
        return _condition(ast.Compare(call.args[0], [COMPARING_METHODS[name]()], [call.args[1]]))
    if name in ("assertRegex", "assertIsSubclass", "assertStartsWith", "assertEndsWith"):
        return call, Demand.TRUTH
    if ASSERTING.fullmatch(name) or EXPECTING.fullmatch(name):
        return call, Demand.LOOSE if LOOSE_METHOD.fullmatch(name) else Demand.EXACT
    return None


def _condition(condition: ast.expr) -> Claim | None:
    return None if truth(condition) else (condition, _demand(condition))


def _demand(condition: ast.expr) -> Demand:
    match condition:
        case ast.BoolOp(op=operator, values=parts):
            return max(map(_demand, parts)) if isinstance(operator, ast.And) else Demand.LOOSE
        case ast.Call(func=ast.Name(id="isinstance" | "callable" | "hasattr")):
            return Demand.LOOSE
        case ast.Call(func=ast.Name(id="all"), args=[ast.GeneratorExp(elt=each) | ast.ListComp(elt=each)]):
            return _demand(each)
        case ast.Compare(ops=[ast.In()], comparators=[ast.Tuple() | ast.List() | ast.Set()]):
            return Demand.LOOSE
        case ast.Compare(left=ast.Call(func=ast.Name(id="type"))):
            return Demand.LOOSE
        case ast.Compare(comparators=[right]) if last_name(right) == "ANY":
            return Demand.LOOSE
        case ast.Compare(left=left, ops=operators):
            bound = all(isinstance(one, LOOSE_OPERATORS) for one in operators) and last_name(left) != "abs"
            return Demand.LOOSE if bound else Demand.EXACT
    return Demand.TRUTH


def _blocks(statement: ast.stmt, asserting: bool) -> list[tuple[Sequence[ast.stmt], ast.AST | None]]:
    match statement:
        case ast.If(test=test) | ast.While(test=test) | ast.For(iter=test) | ast.AsyncFor(iter=test):
            body = [] if truth(test) is False else statement.body
            other = [] if truth(test) and isinstance(statement, ast.If) else statement.orelse
            return [(body, test), (other, test)]
        case ast.Try(handlers=handlers) | ast.TryStar(handlers=handlers):
            swallowed = any(map(_swallows, handlers))
            tried = _without_assertions(statement.body) if swallowed and asserting else statement.body
            blocks = [tried, *(handler.body for handler in handlers), statement.orelse, statement.finalbody]
            return [(block, statement) for block in blocks]
        case ast.With(items=items, body=body) | ast.AsyncWith(items=items, body=body):
            swallowed = any(last_name(c := item.context_expr) == "suppress" and _catches(c) for item in items)
            return [(_without_assertions(body) if swallowed and asserting else body, None)]
        case ast.Match(subject=subject, cases=cases):
            return [(case.body, subject) for case in cases]
    return []


def _without_assertions(body: Sequence[ast.stmt]) -> list[ast.stmt]:
    return [statement for statement in body if isinstance(statement, ast.Assign)]


def catches_everything(kinds: ast.expr | None) -> bool:
    return kinds is None or not EVERY_ERROR.isdisjoint(map(last_name, ast.walk(kinds)))


def _catches(kinds: ast.expr | None) -> bool:
    """Tell whether a handler of these kinds would catch a failed assertion."""
    return kinds is None or catches_everything(kinds) or "AssertionError" in map(last_name, ast.walk(kinds))


def _swallows(handler: ast.ExceptHandler) -> bool:
    statements = [node for node in ast.walk(handler) if isinstance(node, ast.stmt)]
    answered = any(isinstance(one, ast.Raise) or claim(one, handler) for one in statements)
    collected = any(last_name(node) == "append" for node in ast.walk(handler))
    return _catches(handler.type) and not answered and not collected


def _fails(statement: ast.stmt) -> bool:
    match statement:
        case ast.Raise(exc=error):
            return last_name(error) in ("AssertionError", "failureException")
        case ast.Assert(test=condition):
            return truth(condition) is False
    return isinstance(statement, ast.Expr) and last_name(statement.value) == "fail"


def _leaves(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.If) and truth(statement.test):
        return any(map(_leaves, statement.body))
    return isinstance(statement, ast.Return | ast.Raise | ast.Continue | ast.Break)


def is_used(inner: Function | ast.ClassDef, outer: Function) -> bool:
    """Tell whether anything can call what a test defines inside itself."""
    return inner.name in _names_in(outer) or bool(inner.decorator_list)


@lru_cache(maxsize=64)
def _names_in(function: Function) -> set[str]:
    return {node.id for node in ast.walk(function) if isinstance(node, ast.Name)}


@lru_cache(maxsize=1024)
def strictest(definition: ast.AST) -> Demand | None:
    """Return the most that anything in a function or a class demands, or None if it asserts nothing."""
    bodies = (node.body for node in ast.walk(definition) if isinstance(node, Function))
    claims = (claim(*step) for body in bodies for step in live_steps(body))
    return max((found[1] for found in claims if found), default=None)
