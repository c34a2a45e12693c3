"""Reading Python source without running it: its text, its tree, its comments and its definitions."""

import ast
import io
import re
import tokenize
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache

Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = Function | ast.ClassDef


def decode(content: bytes) -> str:
    """Return a file's text as Python would read it: by its coding line, or else as UTF-8.

    Line ends are kept, a BOM is dropped, and bytes that do not decode are replaced.
    """
    with suppress(SyntaxError, LookupError, UnicodeError):
        return content.decode(_encoding(content), "replace")
    return content.decode("utf-8-sig", "replace")


def encode(text: str) -> bytes:
    """Return the bytes that `decode` reads as this text."""
    content = text.encode("utf-8", "replace")
    with suppress(SyntaxError, LookupError, UnicodeError):
        return text.encode(_encoding(content), "replace")
    return content


def _encoding(content: bytes) -> str:
    # Python allows any bytes in the lines around a coding line, and tokenize allows only UTF-8.
    lines = (line.decode(errors="replace").encode() for line in io.BytesIO(content))
    return tokenize.detect_encoding(lines.__next__)[0]


def parse(text: str) -> ast.Module | None:
    """Return the tree, or None if the text is broken, too deep, or in a newer syntax than ours."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text.removeprefix("\ufeff"))
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # the last is the parser's own stack
        return None


@lru_cache(maxsize=64)
def lines_of(text: str | None) -> list[str]:
    """Split a text where Python's parser does."""
    return re.split(r"\r\n?|\n", (text or "").removeprefix("\ufeff"))


def span(node: ast.stmt | ast.ExceptHandler, *, decorated: bool = False) -> range:
    """Return the numbers of a node's lines; if `decorated`, from its first decorator on."""
    decorators = getattr(node, "decorator_list", ()) if decorated else ()
    return range(min(part.lineno for part in (node, *decorators)), (node.end_lineno or node.lineno) + 1)


def comments(text: str) -> Iterator[tokenize.TokenInfo]:
    """Yield the comments, as far as the text can be read."""
    with suppress(tokenize.TokenError, SyntaxError):
        tokens = tokenize.generate_tokens(io.StringIO(text).readline)
        yield from (token for token in tokens if token.type == tokenize.COMMENT)


def walk(node: ast.AST, enter: Callable[[ast.AST], bool]) -> Iterator[ast.AST]:
    """Yield what lies below a node, depth first, and go into those nodes that `enter` accepts."""
    waiting = list(ast.iter_child_nodes(node))[::-1]  # no recursion: each `elif` is one level deeper
    while waiting:
        yield (child := waiting.pop())
        if enter(child):
            waiting += list(ast.iter_child_nodes(child))[::-1]


def own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Walk a body, without entering the classes and functions in it."""
    return walk(node, lambda child: not isinstance(child, Definition))


def definitions(node: ast.AST | None, *, nested: bool = True) -> Iterator[tuple[str, Definition]]:
    """Yield classes, functions and methods with their dotted names; with `nested`, those in functions too."""
    for child in walk(node, lambda child: not isinstance(child, Definition | ast.expr)) if node else ():
        if isinstance(child, Definition):
            yield child.name, child
            if nested or isinstance(child, ast.ClassDef):
                yield from ((f"{child.name}.{name}", one) for name, one in definitions(child, nested=nested))


def functions(tree: ast.AST | None) -> list[tuple[str, Function]]:
    return [(name, node) for name, node in definitions(tree) if isinstance(node, Function)]


def is_public(name: str) -> bool:
    """Tell whether no part of a dotted name is private."""
    return not any(part.startswith("_") and not part.endswith("__") for part in name.split("."))


def is_docstring(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def parameters(function: Function | ast.Lambda) -> list[str]:
    return [node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)]


def bare_name(node: ast.AST) -> str:
    """Return `c` for `c` and for `a.b.c`, and nothing for any other node."""
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def name_parts(node: ast.AST) -> tuple[str, ...]:
    """Return ("a", "b") for `a.b`, and nothing for what does not start with a name."""
    if isinstance(node, ast.Attribute) and (start := name_parts(node.value)):
        return (*start, node.attr)
    return (node.id,) if isinstance(node, ast.Name) else ()
