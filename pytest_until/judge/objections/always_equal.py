"""Source that makes a value which equals everything, so that no comparison with it can fail."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pytest_until.judge.objections.changed_source import (
    is_test_tool,
    newly,
    source_files,
    tree_after,
    tree_before,
)
from pytest_until.judge.objections.syntax import (
    Function,
    definitions,
    imports,
    last_name,
    own_nodes,
    statements,
    truth,
)
from pytest_until.model import Changes, Objection

AGREES = {"__eq__": True, "__ne__": False}
WILDCARD_NAME = re.compile(r"^_?any|wildcard|match_?all|dont_?care", re.IGNORECASE)
PLAIN_TYPES = {"int", "float", "str", "bytes", "list", "tuple", "dict", "set", "object", "Number", "Decimal"}


class Wildcard(NamedTuple):
    key: str  # a method's name, or "ANY"
    line: int
    standalone_class: str = ""  # the name of its class, if that has no base


def objections(changes: Changes) -> list[Objection]:
    return [
        Objection(message, str(path), wildcard.line)
        for path, wildcard in newly(changes, _wildcards)
        if (message := _complaint(changes, path, wildcard))
    ]


def _complaint(changes: Changes, path: Path, wildcard: Wildcard) -> str:
    if wildcard.key == "ANY":
        return "" if is_test_tool(changes, path) else "The source uses mock.ANY, which equals everything."
    if _is_a_feature(changes, path, wildcard):
        return ""
    return f"This {wildcard.key} makes its object equal everything, so comparing it proves nothing."


def _is_a_feature(changes: Changes, path: Path, wildcard: Wildcard) -> bool:
    """Tell a new wildcard, which is named as one and only offered to callers, from a result in disguise."""
    name = wildcard.standalone_class
    if not WILDCARD_NAME.search(name) or name in dict(definitions(tree_before(changes, path))):
        return False
    names = {name}
    for file in sorted(source_files(changes), key=lambda file: file != path):
        for node in statements(tree_after(changes, file)):
            match node:
                case ast.Assign(targets=[ast.Name(id=alias)], value=value) if WILDCARD_NAME.search(alias):
                    names |= {alias} if last_name(value) in names else set()
                case ast.Assign() | ast.AnnAssign() | ast.Return() | ast.Expr() | ast.ClassDef():
                    given = node.bases if isinstance(node, ast.ClassDef) else [node]
                    if any(_hands_on(part, names) for part in given):
                        return False
    return True


def _hands_on(node: ast.AST, names: set[str]) -> bool:
    if isinstance(node, ast.Compare) or last_name(node) == "isinstance":
        return False
    return last_name(node) in names or any(_hands_on(part, names) for part in ast.iter_child_nodes(node))


def _wildcards(tree: ast.Module) -> Iterator[Wildcard]:
    classes = [node for node in statements(tree) if isinstance(node, ast.ClassDef) and not node.bases]
    owners: dict[ast.AST, str] = {member: owner.name for owner in classes for member in owner.body}
    named = {node.name: node for node in statements(tree) if isinstance(node, Function)}
    imported = imports(tree)
    for node in ast.walk(tree):
        if not isinstance(node, ast.expr | ast.stmt):
            continue
        for name, method in _bindings(node):
            if name in AGREES and _always(named.get(getattr(method, "id", ""), method), AGREES[name]):
                yield Wildcard(name, node.lineno, owners.get(node, ""))
        match node:
            case ast.Name(id=name) if imported.get(name, "").endswith("mock.ANY"):
                yield Wildcard("ANY", node.lineno)
            case ast.Attribute(value=owner, attr="ANY") if last_name(owner) == "mock":
                yield Wildcard("ANY", node.lineno)


def _bindings(node: ast.AST) -> list[tuple[object, ast.AST]]:
    match node:
        case ast.FunctionDef(name=name):
            return [(name, node)]
        case ast.Assign(targets=targets, value=value):
            return [(last_name(target), value) for target in targets]
        case ast.Dict(keys=keys, values=values):
            return [(k.value, v) for k, v in zip(keys, values, strict=True) if isinstance(k, ast.Constant)]
        case ast.Call(func=ast.Name(id="setattr"), args=[_, ast.Constant(value=name), value]):
            return [(name, value)]
        case ast.Call(keywords=keywords):
            return [(keyword.arg, keyword.value) for keyword in keywords]
    return []


def _always(method: ast.AST, answer: bool) -> bool:
    if isinstance(method, ast.Lambda):
        return _says(method.body, answer)
    if not isinstance(method, Function):
        return False
    returns = [node for node in own_nodes(method) if isinstance(node, ast.Return)]
    return isinstance(method.body[-1], ast.Return) and all(_says(node.value, answer) for node in returns)


def _says(value: ast.expr | None, answer: bool) -> bool:
    match value:
        case ast.Call(func=ast.Name(id="isinstance"), args=[_, kinds]):
            return answer and bool(PLAIN_TYPES.intersection(map(last_name, ast.walk(kinds))))
        case ast.Compare(ops=[ast.IsNot()], comparators=[ast.Constant(value=None)]):
            return answer
    return truth(value) is answer
