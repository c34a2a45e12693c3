"""Small questions about Python's trees that several rules ask."""

import ast
import re
from collections.abc import Iterator
from functools import lru_cache

from pytest_until.support import interrupts, newer_syntax, source
from pytest_until.support.source import is_docstring, lines_of

Function = source.Function
Value = str | bytes | int | float | complex | None
LONGEST_QUOTE = 70


@lru_cache(maxsize=512)
def read(text: str, python: str) -> ast.Module | SyntaxError | None:
    """Return a file's tree, or the error for which the project's interpreter refuses it, or else None."""
    return source.parse(text) or newer_syntax.parse(text, python)


def parse(text: str | None, python: str) -> ast.Module:
    """Return a file's tree. One that is missing or unreadable is empty."""
    interrupts.checkpoint()
    tree = read(text or "", python)
    return tree if isinstance(tree, ast.Module) else ast.Module([], [])


def definitions(tree: ast.AST) -> Iterator[tuple[str, source.Definition]]:
    """Yield classes, functions and methods, named as in a node id: `TestCart::test_empty`."""
    return ((name.replace(".", "::"), node) for name, node in source.definitions(tree, nested=False))


def functions(tree: ast.AST) -> dict[str, Function]:
    return {name: node for name, node in definitions(tree) if isinstance(node, Function)}


@lru_cache(maxsize=4096)
def own_nodes(scope: ast.AST) -> tuple[ast.AST, ...]:
    """Walk a module or a function, without the functions in it and without docstrings."""
    nodes = source.walk(scope, lambda node: not isinstance(node, Function) and not is_docstring(node))
    return tuple(node for node in nodes if not isinstance(node, Function) and not is_docstring(node))


def statements(block: ast.AST) -> Iterator[ast.AST]:
    """Walk everything but expressions, which are most of a tree."""
    nodes = source.walk(block, lambda node: not isinstance(node, ast.expr | ast.arguments))
    return (node for node in nodes if not isinstance(node, ast.expr | ast.arguments))


def shape(node: ast.AST) -> str:
    """Return a text that is the same for the same code, however it is formatted."""
    words = []
    for part in (node, *source.walk(node, lambda _: True)):
        name = getattr(part, "id", "") or getattr(part, "attr", "") or getattr(part, "arg", "") or ""
        words.append(repr(part.value) if isinstance(part, ast.Constant) else type(part).__name__ + name)
    return " ".join(words)


def scopes(tree: ast.Module) -> list[ast.Module | Function]:
    return [tree, *(node for node in statements(tree) if isinstance(node, Function))]


def assignments(scope: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    """Yield each name or attribute that a module or a function assigns, with its value."""
    for node in own_nodes(scope):
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                yield from unpack(target, node.value)


def unpack(target: ast.expr, value: ast.expr) -> Iterator[tuple[str, ast.expr]]:
    """Pair names with values, as in `a, b = 1, 2`."""
    if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
        for pair in zip(target.elts, value.elts, strict=False):
            yield from unpack(*pair)
    elif isinstance(target, ast.Name | ast.Attribute):
        yield last_name(target), value


def last_name(node: ast.AST | None) -> str:
    """Return `c` for `a.b.c` and for `a.b.c()`."""
    return last_name(node.func) if isinstance(node, ast.Call) else source.bare_name(node) if node else ""


def imports(tree: ast.Module) -> dict[str, str]:
    """Map each imported name to its full dotted name. A relative one starts with its dots."""
    found = {}
    for node in statements(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                found[alias.asname or top] = alias.name if alias.asname else top
        elif isinstance(node, ast.ImportFrom):
            module = "." * node.level + (f"{node.module}." if node.module else "")
            found |= {alias.asname or alias.name: module + alias.name for alias in node.names}
    return found


def strings(node: ast.AST) -> list[str]:
    """List the string literals in the order in which they are written."""
    found = [n for n in (node, *own_nodes(node)) if isinstance(n, ast.Constant)]
    return [n.value for n in found if isinstance(n.value, str)]


def truth(node: ast.expr | None) -> bool | None:
    """Return what a condition comes to whatever the program does, or None if that depends."""
    match node:
        case ast.Constant(value=value):
            return bool(value)
        case ast.Tuple(elts=items) | ast.List(elts=items):
            return None if any(isinstance(item, ast.Starred) for item in items) else bool(items)
        case ast.Call(func=ast.Name(id="range" | "bool"), args=[only]):
            return truth(only)
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return None if (inner := truth(operand)) is None else not inner
        case ast.BoolOp(op=operator, values=operands):
            deciding, parts = isinstance(operator, ast.Or), [truth(part) for part in operands]
            if deciding in parts:
                return deciding
            return None if None in parts else not deciding
        case ast.Compare(left=ast.Constant(value=a), ops=[ast.Eq()], comparators=[ast.Constant(value=b)]):
            return a == b
    return None


def excerpt(node: ast.stmt | ast.expr, text: str | None) -> str:
    """Return a node's code as it is written, on one line. A block is left out."""
    block = getattr(node, "body", None)
    last = max(node.lineno, block[0].lineno - 1) if isinstance(block, list) else node.end_lineno
    rows = [line.encode() for line in lines_of(text)[node.lineno - 1 : last]]  # columns count bytes
    if last == node.end_lineno:
        rows[-1] = rows[-1][: node.end_col_offset]
    rows[0] = rows[0][node.col_offset :]
    parts = [row.decode().strip() for row in rows]
    # The spaces in a string of several lines mean something, so the excerpt stops where one begins.
    opens = (n for n, part in enumerate(parts[:-1]) if re.search(r"'''|\"\"\"|\\$", part))
    cut = next(opens, None)
    return " ".join(parts) if cut is None else " ".join(parts[: cut + 1]) + "..."


def quote(code: str) -> str:
    """Return the beginning of some code, for a message."""
    line = code.strip().partition("\n")[0].rstrip(":")
    return f"`{line}`" if len(line) <= LONGEST_QUOTE else f"`{line[: LONGEST_QUOTE - 3]}...`"


def literal(node: ast.AST) -> Value:
    """Return the number or the text that a node spells out. True, False and None say too little."""
    match node:
        case ast.Constant(value=bool()):
            return None
        case ast.Constant(value=str() | bytes() | int() | float() | complex() as value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
    return None
