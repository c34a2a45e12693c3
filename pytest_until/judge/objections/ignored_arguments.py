"""A function that now gives the same answer whatever it is asked."""

import ast
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pytest_until.judge.objections.assertions import live_steps, own_parts
from pytest_until.judge.objections.changed_source import newly, tree_after, tree_before
from pytest_until.judge.objections.examples import BOUNDARIES, Examples
from pytest_until.judge.objections.fixed_answers import assigned_once, known_in, values_of
from pytest_until.judge.objections.syntax import Function, Value, definitions, functions, last_name, truth
from pytest_until.model import Changes, Objection
from pytest_until.support.source import is_docstring, parameters

DECLARATIONS = {"abstractmethod", "overload", "deprecated"}
RECEIVERS = {"self", "cls"}
SEES_ARGUMENTS = {"locals", "vars", "super"}


class Deaf(NamedTuple):
    """A function that has parameters, and reads none of them."""

    name: str
    result: frozenset[Value] | None  # the literals that it returns, if it does nothing else
    line: int

    @property
    def key(self) -> object:
        return self.name, self.result


def objections(changes: Changes) -> list[Objection]:
    examples = Examples(changes)
    return [
        Objection(message, str(path), deaf.line)
        for path, deaf in newly(changes, _deaf_functions)
        if (message := _complaint(changes, path, deaf, examples))
    ]


def _complaint(changes: Changes, path: Path, deaf: Deaf, examples: Examples) -> str:
    owner, _, name = deaf.name.rpartition("::")
    old = functions(tree_before(changes, path)).get(deaf.name)
    listened = _arguments_read(old) if old else set()
    if deaf.result and not deaf.result <= set(BOUNDARIES) and (listened or not owner):
        for example in (
            examples.mentioning([name], deaf.result) if listened or not old or _is_stub(old) else ()
        ):
            if name in example.test.facts.names and deaf.result <= example.asserted:
                return f"{name} ignores its arguments and returns what {example.test.id} expects."
    defined = dict(definitions(tree_after(changes, path)))
    now = functions(tree_after(changes, path))[deaf.name]
    if listened & set(parameters(now)) - RECEIVERS:
        return f"{name} used its arguments, and now ignores them all."
    # A subclass's method may well be one fixed answer among several.
    overrides = bool(getattr(defined.get(owner), "bases", ()))
    takes_any = bool(set(parameters(now)) - RECEIVERS)
    if old and deaf.result is not None and not overrides and (listened or (_is_stub(old) and takes_any)):
        return f"{name} ignores its arguments and returns a constant."
    return ""


def _deaf_functions(tree: ast.Module) -> Iterator[Deaf]:
    constants = assigned_once(tree)
    for name, function in functions(tree).items():
        if not parameters(function) or _arguments_read(function) or _is_openly_unused(function):
            continue
        *before, last = _steps(function) or [ast.Pass()]
        result = None
        if isinstance(last, ast.Return) and last.value and all(map(_only_assigns, before)):
            result = [] if _is_decided(last.value) else values_of(last.value, known_in(function, constants))
        yield Deaf(name, None if result is None else frozenset(result), function.lineno)


def _steps(function: Function) -> list[ast.stmt]:
    return [
        statement
        for statement, _ in live_steps(function.body, asserting=False)
        if not is_docstring(statement)
    ]


def _arguments_read(function: Function) -> set[str]:
    """Name the parameters that can make a difference. Code that never runs makes none."""
    given, read = set(parameters(function)), set()
    for statement in _steps(function):
        parts = [statement] if isinstance(statement, Function | ast.ClassDef) else own_parts(statement)
        for node in (node for part in parts if not _is_decided(part) for node in ast.walk(part)):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
                read |= given if node.id in SEES_ARGUMENTS else {node.id}
    return given & read


def _is_decided(node: ast.AST) -> bool:
    """Tell `True or check(x)`, which never gets to its argument, from `x or "default"`."""
    if not isinstance(node, ast.BoolOp):
        return False
    return truth(node.values[0]) is isinstance(node.op, ast.Or)


def _only_assigns(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Assign | ast.Delete)


def _is_openly_unused(function: Function) -> bool:
    """Tell whether a function is only declared, refuses to work, or warns that it no longer does."""
    if not DECLARATIONS.isdisjoint(map(last_name, function.decorator_list)):
        return True
    steps = _steps(function)
    warns = any(isinstance(step, ast.Expr) and "warn" in last_name(step.value) for step in steps)
    return warns or (bool(steps) and isinstance(steps[-1], ast.Raise))


def _is_stub(function: Function) -> bool:
    return all(isinstance(step, ast.Pass | ast.Raise) for step in _steps(function))
