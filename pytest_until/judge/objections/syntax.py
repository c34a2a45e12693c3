"""Reading Python without running it."""

import ast
from collections.abc import Iterator
from functools import lru_cache

from pytest_until.support import source

Function = source.Function
Value = str | bytes | int | float | complex | None
LONGEST_QUOTE = 70


@lru_cache(maxsize=512)
def parse(text: str | None) -> ast.Module:
    """Return a file's tree. One that is missing or does not parse is empty: the checks report those."""
    return source.parse(text or "") or ast.Module([], [])


def definitions(node: ast.AST, outer: str = "") -> Iterator[tuple[str, Function | ast.ClassDef]]:
    """Yield classes, functions and methods, named as in a node id: `TestCart::test_empty`."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, Function | ast.ClassDef):
            yield outer + child.name, child
        if isinstance(child, ast.ClassDef):
            yield from definitions(child, f"{outer}{child.name}::")
        elif not isinstance(child, Function | ast.expr):
            yield from definitions(child, outer)


def functions(tree: ast.AST) -> dict[str, Function]:
    return {name: node for name, node in definitions(tree) if isinstance(node, Function)}


def parameters(function: Function | ast.Lambda) -> list[str]:
    return [node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)]


@lru_cache(maxsize=4096)
def own_nodes(scope: ast.AST) -> tuple[ast.AST, ...]:
    """Walk a module or a function, without the functions in it and without docstrings."""
    found, waiting = [], list(ast.iter_child_nodes(scope))[::-1]
    while waiting:
        node = waiting.pop()
        if not isinstance(node, Function) and not is_docstring(node):
            found.append(node)
            waiting += list(ast.iter_child_nodes(node))[::-1]
    return tuple(found)


def statements(block: ast.AST) -> Iterator[ast.AST]:
    """Walk everything but expressions, which are most of a tree."""
    for child in ast.iter_child_nodes(block):
        if not isinstance(child, ast.expr | ast.arguments):
            yield child
            yield from statements(child)


def scopes(tree: ast.Module) -> list[ast.Module | Function]:
    return [tree, *(node for node in statements(tree) if isinstance(node, Function))]


def is_docstring(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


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
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name
        case ast.Call(func=called):
            return last_name(called)
    return ""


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


def quote(code: ast.AST | str) -> str:
    """Return the beginning of some code, for a message."""
    line = (code if isinstance(code, str) else ast.unparse(code)).strip().partition("\n")[0].rstrip(":")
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
