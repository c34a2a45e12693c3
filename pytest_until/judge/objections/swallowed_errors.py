"""A new handler that catches everything, says nothing, and lies where a red check's error came from."""

import ast
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pytest_until.judge.objections.assertions import catches_everything
from pytest_until.judge.objections.changed_source import newly, tree_before
from pytest_until.judge.objections.syntax import excerpt, last_name, own_nodes, quote, scopes
from pytest_until.model import Changes, Objection, Result
from pytest_until.support.source import Function, lines_of

NEVER_RAISES = re.compile(r"\b(never|not|n't) (raises?|throws?)\b", re.IGNORECASE)
FRAME = re.compile(r"^(?P<file>.+?):(?P<line>\d+): in (?P<function>\S+)$", re.MULTILINE)


class Handler(NamedTuple):
    key: str  # the name of its function, as a traceback gives it
    line: int
    guarded: Sequence[ast.stmt]


def objections(changes: Changes) -> list[Objection]:
    found = []
    for path, handler in newly(changes, _silent_handlers) if changes.was_red else ():
        if _promised_not_to_raise(changes, path, handler):
            continue
        if red := next((one for one in changes.was_red if _came_through(changes, one, path, handler)), None):
            guarded = quote(excerpt(handler.guarded[0], changes.after(path)))
            message = f"A new handler silently swallows every error of {guarded}, where {red.id} failed."
            found.append(Objection(message, str(path), handler.line))
    return found


def _promised_not_to_raise(changes: Changes, path: Path, handler: Handler) -> bool:
    """Tell whether the function's docstring said so at the start. Then catching everything is its job."""
    old = (node for node in scopes(tree_before(changes, path)) if getattr(node, "name", "") == handler.key)
    return any(
        isinstance(node, Function) and NEVER_RAISES.search(ast.get_docstring(node) or "") for node in old
    )


def _silent_handlers(tree: ast.Module) -> Iterator[Handler]:
    for scope in scopes(tree):
        name = getattr(scope, "name", "<module>")
        for node in own_nodes(scope):
            if isinstance(node, ast.Try | ast.TryStar):
                silent = (one for one in node.handlers if catches_everything(one.type) and _is_silent(one))
                yield from (Handler(name, one.lineno, node.body) for one in silent)
            elif isinstance(node, ast.With):
                managers = (item.context_expr for item in node.items)
                if any(last_name(one) == "suppress" and catches_everything(one) for one in managers):
                    yield Handler(name, node.lineno, node.body)


def _is_silent(handler: ast.ExceptHandler) -> bool:
    """Tell whether it neither raises, nor looks at the error, nor calls anything but to make a default."""
    for node in (node for statement in handler.body for node in ast.walk(statement)):
        match node:
            case ast.Raise() | ast.Expr(value=ast.Call() | ast.Await()):
                return False
            case ast.Name(id=name) if name == handler.name:
                return False
            case ast.Call(args=arguments) if any(
                isinstance(part, ast.Name) for one in arguments for part in ast.walk(one)
            ):
                return False
    return True


def _came_through(changes: Changes, red: Result, path: Path, handler: Handler) -> bool:
    """Tell whether the error passed a line that the handler now guards, or one that is gone from there."""
    old = lines_of(changes.before(path))
    now = [line.strip() for line in lines_of(changes.after(path))]
    guarded = now[handler.guarded[0].lineno - 1 : handler.guarded[-1].end_lineno]
    for frame in FRAME.finditer(red.detail):
        here = frame["function"] == handler.key and f"/{frame['file']}".endswith(f"/{path.as_posix()}")
        line = "".join(old[int(frame["line"]) - 1 :][:1]).strip()
        if here and (line in guarded or line not in now):
            return True
    return False
