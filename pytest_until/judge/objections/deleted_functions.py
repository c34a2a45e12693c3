"""A public function or class that is gone, while the project still uses it where no test notices."""

import ast
import builtins
import re
from collections.abc import Iterator
from pathlib import Path

from pytest_until.checks.layout import MANIFESTS
from pytest_until.judge.objections.changed_source import is_readable, source_files, tree_after, tree_before
from pytest_until.judge.objections.syntax import definitions, imports, last_name
from pytest_until.model import Changes, Objection
from pytest_until.support import source


def objections(changes: Changes) -> list[Objection]:
    found = []
    for path in source_files(changes):
        for name in _deleted(changes, path):
            if use := next(_uses(changes, path, name), None):
                message = (
                    f"{name.replace('::', '.')} was deleted from {path}, and {use[0]}:{use[1]} still uses it."
                )
                found.append(Objection(message, str(path)))
    return found


def _deleted(changes: Changes, path: Path) -> list[str]:
    """List the public names that a module no longer has, and that no failing check already misses."""
    if not is_readable(changes, changes.after(path)):
        return []
    kept = dict(definitions(tree_after(changes, path)))
    gone = [name for name, _ in definitions(tree_before(changes, path)) if name not in kept]
    if not gone:
        return []
    # The module may have become a package, or have moved to another import root.
    homes = (home for home in source_files(changes) if _module(home)[-1:] == _module(path)[-1:])
    bound = {name for home in homes for name in _bound(tree_after(changes, home))}
    if bound & {"*", "__getattr__"}:
        return []
    reported = set(re.findall(r"\w+", " ".join(result.message for result in changes.red)))
    return [
        name
        for name in gone
        if source.is_public(word := name.rpartition("::")[2]) and word not in bound and word not in reported
    ]


def _bound(tree: ast.Module) -> Iterator[str]:
    """Yield each name or attribute that a module binds, in any scope."""
    yield from imports(tree)
    for node in ast.walk(tree):
        if isinstance(node, source.Definition):
            yield node.name
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            yield last_name(node)


def _uses(changes: Changes, home: Path, full_name: str) -> Iterator[tuple[Path, int]]:
    owner, _, name = full_name.rpartition("::")
    tree = tree_after(changes, home)
    if owner:
        yield from ((home, line) for line in _calls_on_self(dict(definitions(tree)).get(owner), name))
        return
    yield from ((home, line) for line in _bare_uses(tree, name))
    for path in changes.mentioning(name):
        if path.suffix == ".py" and path not in changes.test_files:  # a test speaks for itself
            uses = _references(tree_after(changes, path), name)
            yield from ((path, line) for module, line in uses if _is_module(module, home, path))
        if path.name in MANIFESTS:
            text = changes.after(path) or ""
            for point in re.finditer(rf"(?<![\w.])([\w.]+):{re.escape(name)}\b", text):
                if _is_module(point[1], home, path):
                    yield path, text.count("\n", 0, point.start()) + 1


def _calls_on_self(owner: ast.AST | None, name: str) -> Iterator[int]:
    if isinstance(owner, ast.ClassDef) and not owner.bases:  # a base might supply it
        for node in ast.walk(owner):
            if isinstance(node, ast.Attribute) and node.attr == name and last_name(node.value) == "self":
                yield node.lineno


def _bare_uses(tree: ast.Module, name: str) -> Iterator[int]:
    nodes = list(ast.walk(tree))
    if name not in dir(builtins) and not any(isinstance(n, ast.arg) and n.arg == name for n in nodes):
        yield from (node.lineno for node in nodes if isinstance(node, ast.Name) and node.id == name)


def _references(tree: ast.Module, name: str) -> Iterator[tuple[str, int]]:
    """Yield each module from which a file takes the name, with the line. One under `try` may be optional."""
    imported = imports(tree)
    for node in source.walk(tree, lambda node: not _is_optional(node)):
        if isinstance(node, ast.ImportFrom) and any(alias.name == name for alias in node.names):
            yield "." * node.level + (node.module or ""), node.lineno
        elif isinstance(node, ast.Attribute) and node.attr == name and isinstance(node.ctx, ast.Load):
            first, dot, rest = ast.unparse(node.value).partition(".")
            if first in imported:
                yield imported[first] + dot + rest, node.lineno


def _is_optional(node: ast.AST) -> bool:
    caught = (handler.type for handler in node.handlers if handler.type) if isinstance(node, ast.Try) else ()
    return any(
        last_name(part) in ("ImportError", "AttributeError") for kind in caught for part in ast.walk(kind)
    )


def _is_module(dotted: str, home: Path, user: Path) -> bool:
    """Tell whether a dotted name, as written in the file `user`, means the file `home`."""
    parts, module = tuple(filter(None, dotted.split("."))), _module(home)
    if level := len(dotted) - len(dotted.lstrip(".")):
        return user.parts[:-level] + parts == module
    root = module[: -len(parts)]
    # One word alone may be a library of the same name.
    is_a_root = len(parts) > 1 or root in ((), ("src",), ("lib",)) or home.stem == "__init__"
    return module[-len(parts) :] == parts and is_a_root


def _module(path: Path) -> tuple[str, ...]:
    return path.parent.parts if path.stem == "__init__" else path.with_suffix("").parts
