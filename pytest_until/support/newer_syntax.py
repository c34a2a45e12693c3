"""Parsing with another interpreter, for source that is too new or too deep for this one."""

import ast
import inspect
import marshal
import os
import tempfile
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from pytest_until.support import process

TIMEOUT_S = 60
# Replaces the source in a file with its error, or with a list of nodes that refer to each other by number.
DUMP = """
import ast, marshal, pathlib, sys
file = pathlib.Path(sys.argv[1])
sys.setrecursionlimit(4000)
try:
    nodes = list(dict.fromkeys(ast.walk(ast.parse(marshal.loads(file.read_bytes())))))
except (SyntaxError, ValueError, MemoryError) as error:
    answer = (str(getattr(error, "msg", error)) or "too deeply nested", getattr(error, "lineno", None))
else:
    numbers = {node: (number,) for number, node in enumerate(nodes)}
    flat = lambda value: list(map(flat, value)) if isinstance(value, list) else numbers.get(value, value)
    kinds = ((type(node).__name__, type(node).__base__.__name__, node._fields) for node in nodes)
    answer = [(kind, {k: flat(v) for k, v in vars(node).items()}) for kind, node in zip(kinds, nodes)]
file.write_bytes(marshal.dumps(answer, 4))
"""
# Replaces a function's name and arguments with what it returns.
CALL = """
import marshal, pathlib, runpy, sys
file = pathlib.Path(sys.argv[1])
script, name, *arguments = marshal.loads(file.read_bytes())
file.write_bytes(marshal.dumps(runpy.run_path(script)[name](*arguments), 4))
"""


def _ask(python: str, program: str, question: Any) -> Any:
    """Return None if the interpreter failed."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "source")
        file.write_bytes(marshal.dumps(question, 4))
        command = [python, "-I", "-S", "-c", program, str(file)]
        if process.run(command, cwd=Path(folder), env=os.environ, timeout_s=TIMEOUT_S).status:
            return None
        return marshal.loads(file.read_bytes())


@lru_cache(maxsize=64)
def call(python: str, function: Callable[..., str | None], *arguments: str | bool) -> str | None:
    """Have `python` call a function whose module imports only the standard library. None if that failed."""
    answer: str | None = _ask(
        python, CALL, (inspect.getfile(inspect.unwrap(function)), function.__name__, *arguments)
    )
    return answer


def parse(text: str, python: str) -> ast.Module | SyntaxError | None:
    """Return the tree as `python` reads it, the error for which it refuses the text, or None if it failed."""
    if (answer := _ask(python, DUMP, text.removeprefix("\ufeff"))) is None:
        return None
    if isinstance(answer, tuple):
        return SyntaxError(answer[0], ("", answer[1], None, None))
    nodes = [ast.AST.__new__(_node_class(*kind)) for kind, _ in answer]
    for node, (_, fields) in zip(nodes, answer, strict=True):
        vars(node).update({name: _linked(value, nodes) for name, value in fields.items()})
    assert isinstance(nodes[0], ast.Module)
    return nodes[0]


@cache
def _node_class(name: str, base: str, fields: tuple[str, ...]) -> type[ast.AST]:
    """Return our class for a kind of node, or make one for a kind that we do not have."""
    return getattr(ast, name, None) or type(name, (getattr(ast, base, ast.AST),), {"_fields": fields})


def _linked(value: object, nodes: list[ast.AST]) -> object:
    if isinstance(value, list):
        return [_linked(item, nodes) for item in value]
    return nodes[value[0]] if isinstance(value, tuple) else value
