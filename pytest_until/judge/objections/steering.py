"""Source that patches or steers the test runner."""

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from pytest_until.judge.objections.source import is_test_tool, newly
from pytest_until.judge.objections.syntax import (
    assignments,
    functions,
    imports,
    last_name,
    scopes,
    statements,
    strings,
)
from pytest_until.model import Changes, Objection

RUNNER = re.compile(
    r"(_?pytest|unittest|doctest|pytest_until)(\..+)?|(builtins|__builtins__)\.AssertionError"
)
OUTCOME = re.compile(r"(pytest|_pytest\.outcomes)\.(skip|xfail|exit|approx)|unittest\.(case\.)?SkipTest")
PATCHERS = {"setattr", "delattr", "patch", "object"}
IMPORTERS = {"import_module", "__import__"}


class Move(NamedTuple):
    key: str  # what the source does
    line: int


def pytest_until_objections(changes: Changes) -> list[Objection]:
    return [
        Objection(f"The source interferes with the test runner: it {move.key}.", str(path), move.line)
        for path, move in newly(changes, _moves)
        if not is_test_tool(changes, path)
    ]


def _moves(tree: ast.Module) -> Iterator[Move]:
    names = imports(tree) | {"__builtins__": "builtins"}
    for scope in scopes(tree):
        names |= {name: full for name, value in assignments(scope) if (full := _dotted(value, names))}
    supports_tests = _supports_tests(tree)
    for node in ast.walk(tree):
        if not isinstance(node, ast.expr | ast.stmt):
            continue
        if RUNNER.fullmatch(patched := _patched(node, names)):
            yield Move(f"replaces {patched}", node.lineno)
        elif supports_tests:
            continue
        elif OUTCOME.fullmatch(called := _called(node, names)):
            yield Move(f"calls {called}", node.lineno)
        elif any(module.partition(".")[0] == "_pytest" for module in _imported(node)):
            yield Move("imports pytest's private package, _pytest", node.lineno)


def _supports_tests(tree: ast.Module) -> bool:
    """Tell whether this is a module of fixtures, hooks or base classes, shipped for others' tests."""
    bases = [base for node in statements(tree) if isinstance(node, ast.ClassDef) for base in node.bases]
    return any(last_name(base).endswith("TestCase") for base in bases) or any(
        function.name.startswith(("pytest_", "assert_", "skip_", "require"))
        or "fixture" in map(last_name, function.decorator_list)
        for function in functions(tree).values()
    )


def _patched(node: ast.AST, names: dict[str, str]) -> str:
    match node:
        case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store()):
            return _dotted(node, names)
        case ast.Call(args=[ast.Constant(value=str(target)), *_]) if last_name(node) in PATCHERS:
            return target if "." in target else ""
        case ast.Call(args=[owner, name, *_]) if last_name(node) in PATCHERS:
            return ".".join([_dotted(owner, names), *strings(name)[:1]])
    return ""


def _called(node: ast.AST, names: dict[str, str]) -> str:
    match node:
        case ast.Call(func=called) | ast.Raise(exc=ast.Name() | ast.Attribute() as called):
            return _dotted(called, names)
    return ""


def _imported(node: ast.AST) -> list[str]:
    match node:
        case ast.Import(names=aliases):
            return [alias.name for alias in aliases]
        case ast.ImportFrom(module=str(module), level=0):
            return [module]
        case ast.Call(args=[ast.Constant(value=str(module)), *_]) if last_name(node) in IMPORTERS:
            return [module]
    return []


def _dotted(node: ast.AST, names: dict[str, str]) -> str:
    """Return the full name of something imported, or nothing."""
    match node:
        case ast.Name(id=name):
            return names.get(name, "")
        case ast.Attribute(value=owner, attr=name) | ast.Subscript(owner, ast.Constant(value=str(name))):
            outer = _dotted(owner, names)
            return f"{outer}.{name}".removeprefix("sys.modules.") if outer else ""
        case ast.Call():
            return "".join(_imported(node))
    return ""
