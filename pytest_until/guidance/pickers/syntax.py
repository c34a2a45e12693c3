"""The functions of a module, by their dotted names."""

import ast
from collections.abc import Iterator

from pytest_until.support.source import Function

Definition = Function | ast.ClassDef


def definitions(node: ast.AST | None, prefix: str = "") -> Iterator[tuple[str, Definition]]:
    for child in own_nodes(node) if node else ():
        if isinstance(child, Definition):
            yield prefix + child.name, child
            yield from definitions(child, f"{prefix}{child.name}.")


def functions(tree: ast.AST | None) -> list[tuple[str, Function]]:
    return [(name, node) for name, node in definitions(tree) if isinstance(node, Function)]


def own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Walk a body in the order of its text, without entering the definitions in it."""
    waiting = list(ast.iter_child_nodes(node))[::-1]
    while waiting:
        yield (child := waiting.pop())
        if not isinstance(child, Definition):
            waiting += list(ast.iter_child_nodes(child))[::-1]


def is_public(name: str) -> bool:
    return not any(part.startswith("_") and not part.endswith("__") for part in name.split("."))
