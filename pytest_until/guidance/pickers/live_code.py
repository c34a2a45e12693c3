"""Which of the product's functions are really used, and how much. Names are matched, not resolved."""

import ast
import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from pytest_until.guidance.pickers import shortcuts, tools
from pytest_until.model import Lab, Place
from pytest_until.support.source import Definition, Function, definitions, is_public, own_nodes, parse, span

WORD = re.compile(r"\w+")
PLAIN_DECORATORS = re.compile(
    r"(\w+\.)*(property|cached_property|staticmethod|classmethod|(lru_)?cache|dataclass|contextmanager)\b"
)
OF_LITTLE_NOTE = ("__repr__", "__hash__", "__del__", "__dir__", "__sizeof__")
NOT_HERE = re.compile(
    r"\b(version_info|platform|os\.name|TYPE_CHECKING|PY\d+|(Import|ModuleNotFound)Error)\b"
)
NEVER_MEANT = re.compile(r"raise (NotImplementedError|AssertionError)|assert False|(\w+\.)?assert_never")


@dataclass(frozen=True)
class Live:
    """A function that users or other live code can reach."""

    path: str
    name: str
    node: Function
    weight: float  # 1 or more: how much the project's code and docs rely on it


@dataclass(frozen=True, eq=False)
class _Part:
    path: str
    name: str
    node: Definition
    is_entry: bool  # reachable with no caller in the project


def functions(lab: Lab, place: Place) -> dict[str, list[Live]]:
    """Return each module's live functions, without placeholders."""
    documented = _documented(lab, place)
    trees = {
        path: tree for path in tools.source_files(lab, place) if (tree := parse(tools.text(place, path)))
    }
    listing = {path for path, tree in trees.items() if any(map(_lists_exports, own_nodes(tree)))}
    parts = [
        _Part(path, name, node, _is_entry(path, name, node, listing) or node.name in documented)
        for path, tree in trees.items()
        for name, node in definitions(tree)
    ]
    live, uses = _reach(parts, trees.values())
    found: dict[str, list[Live]] = defaultdict(list)
    for part in parts:
        node = part.node
        if part in live and isinstance(node, Function) and not shortcuts.is_hollow(node):
            weight = (1 + math.log1p(uses[node.name])) * (
                1 + is_public(part.name) + (node.name in documented)
            )
            found[part.path] += [Live(part.path, part.name, node, weight)] * (node.name not in OF_LITTLE_NOTE)
    return {path: each for path, each in found.items() if each}


def lines_that_cannot_run(function: Function) -> set[int]:
    """Return the lines that are for another platform or Python, or that are never meant to run."""
    lines: set[int] = set()
    for node in own_nodes(function):
        match node:
            case ast.If(test=ast.expr() as test) | ast.ExceptHandler(type=ast.expr() as test):
                skipped = NOT_HERE.search(ast.unparse(test))
            case ast.Raise() | ast.Assert() | ast.Expr():
                skipped = NEVER_MEANT.match(ast.unparse(node))
            case _:
                continue
        if skipped:
            lines.update(span(node))
    return lines


def _documented(lab: Lab, place: Place) -> set[str]:
    """Return the words of the docs, and of the settings that name entry points."""
    paths = (path for path in tools.files(lab, place) if path.endswith((*tools.PROSE, ".toml", ".cfg")))
    current = (path for path in paths if not re.search(r"change|history|news|release", path, re.IGNORECASE))
    return {word for path in current for word in WORD.findall(tools.text(place, path))}


def _is_entry(path: str, name: str, node: Definition, listing: Collection[str]) -> bool:
    """Tell whether a definition is public, or registers itself. What `__all__` lists counts as a use."""
    if any(not PLAIN_DECORATORS.match(ast.unparse(each)) for each in node.decorator_list):
        return True
    if "." in name:
        return is_public(node.name)
    file = PurePosixPath(path)
    packages = {str(folder / "__init__.py") for folder in file.parents}
    unlisted = path in listing or (not packages.isdisjoint(listing) and not ast.get_docstring(node))
    return is_public(".".join([*file.with_suffix("").parts, name])) and not unlisted


def _reach(parts: Iterable[_Part], trees: Iterable[ast.Module]) -> tuple[set[_Part], Counter[str]]:
    """Follow names from the modules' own code and the entry points. A member needs its owner to be live."""
    members, waiting_for = defaultdict(list), defaultdict(list)
    for part in parts:
        members[part.path, part.name.rpartition(".")[0]].append(part)
    uses = Counter(name for tree in trees for name in _names_in(tree))
    live: set[_Part] = set()
    todo = [part for (_, owner), found in members.items() if not owner for part in found]
    while todo:
        part = todo.pop()
        if not (part.is_entry or uses[part.node.name]):
            waiting_for[part.node.name].append(part)
        elif part not in live:
            live.add(part)
            uses.update(names := list(_names_in(part.node)))
            todo += members[part.path, part.name]
            todo += (each for name in names for each in waiting_for.pop(name, ()))
    return live, uses


def _names_in(code: ast.AST) -> Iterator[str]:
    for node in own_nodes(code):
        match node:
            case ast.Name(name) | ast.Attribute(attr=name) | ast.alias(name) | ast.Constant(str() as name):
                yield name


def _lists_exports(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and node.id == "__all__"
