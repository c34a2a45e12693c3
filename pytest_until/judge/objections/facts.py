"""What a piece of test code is about, seen through its variables, constants, fixtures and helpers."""

import ast
import builtins
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from pytest_until.judge.objections.assertions import EXPECTING
from pytest_until.judge.objections.syntax import (
    Function,
    Value,
    assignments,
    definitions,
    imports,
    last_name,
    literal,
    parse,
)
from pytest_until.model import Changes
from pytest_until.support.source import is_docstring, parameters

Read = Callable[[Path], str | None]
OF_THE_RUNNER = ("approx", "isclose", "allclose", "param", "fail", "fixture", "exception", "subTest")
SAYS_NOTHING = {*dir(builtins), "self", "cls", *OF_THE_RUNNER}


class Facts(NamedTuple):
    """The names that some code uses from outside the tests, and the literals in it."""

    names: frozenset[str] = frozenset()
    values: frozenset[Value] = frozenset()

    @staticmethod
    def join(parts: Iterable["Facts"]) -> "Facts":
        return Facts(*(frozenset().union(*column) for column in zip(*parts, strict=True)))

    @property
    def words(self) -> frozenset[Value]:
        return self.names | self.values

    def within(self, other: "Facts") -> bool:
        return self.names <= other.names and self.values <= other.values


class Side:
    """The files of one tree: the start's, or the one that is being judged."""

    def __init__(self, read: Read, changes: Changes) -> None:
        self.read, self.is_oracle, self.python = read, changes.is_oracle, changes.python
        self._modules: dict[Path, Module] = {}

    def module(self, path: Path) -> "Module":
        if path not in self._modules:
            self._modules[path] = Module(self, path)
        return self._modules[path]


class Module:
    """One file of test code, and the names that it can use."""

    def __init__(self, side: Side, path: Path) -> None:
        self.side, self.path = side, path
        text = side.read(path) if path.suffix == ".py" else None
        self.text = text if text and side.is_oracle(path) else None
        self.tree = parse(self.text, side.python)
        self._imports = imports(self.tree)
        self._facts: dict[ast.AST, Facts] = {}

    def find(self, name: str) -> "tuple[Module, ast.AST] | None":
        """Return the test code's own definition of a name: here, imported, or in a conftest."""
        if name in self._own:
            return self, self._own[name]
        name = self._imports.get(name, name).rpartition(".")[2]
        return next(((module, module._own[name]) for module in self._neighbours if name in module._own), None)

    def lookup(self, node: ast.AST) -> "tuple[Module, ast.AST] | None":
        match node:
            case ast.Name(id=name) | ast.Attribute(value=ast.Name(id="self" | "cls"), attr=name):
                return self.find(name)
            case ast.Attribute(value=ast.Name(id=owner), attr=name):
                helpers = (module for module in self._neighbours if module.path.stem == owner)
                return next(((m, m._own[name]) for m in helpers if name in m._own), None)
        return None

    def facts(self, node: ast.AST, local: Mapping[str, Facts], without: Collection[ast.AST] = ()) -> Facts:
        parts, waiting = [], [node]
        while waiting:
            if (node := waiting.pop()) in without:
                continue
            if (value := literal(node)) is not None:
                parts.append(Facts(values=frozenset([value])))
            elif isinstance(node, ast.Name) and node.id in local:
                parts.append(local[node.id])
            elif found := self.lookup(node):
                parts.append(found[0].facts_of_definition(found[1]))
            elif isinstance(node, ast.Name | ast.Attribute):
                name = self._imports.get(last_name(node), last_name(node)).rpartition(".")[2]
                if _says_something(name):
                    parts.append(Facts(frozenset([name])))
                if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") not in self._imports:
                    waiting.append(node.value)
            elif isinstance(node, ast.Assert):
                waiting.append(node.test)
            elif not is_docstring(node):
                waiting += ast.iter_child_nodes(node)
        return Facts.join(parts)

    def facts_of_definition(self, node: ast.AST) -> Facts:
        if node not in self._facts:
            self._facts[node] = Facts()  # ends a cycle
            self._facts[node] = self._read_definition(node)
        return self._facts[node]

    def _read_definition(self, node: ast.AST) -> Facts:
        if isinstance(node, ast.ClassDef):
            return Facts.join([Facts(frozenset([node.name])), *(self.facts(base, {}) for base in node.bases)])
        local = dict.fromkeys(stored_names(node), Facts())
        if not isinstance(node, Function):
            return self.facts(node, local)
        local |= {name: Facts() for name in parameters(node) if not self.find(name)}
        options = (option for mark in node.decorator_list for option in getattr(mark, "keywords", ()))
        parts = [*node.body, *(option.value for option in options if option.arg == "params")]
        body = Facts.join(self.facts(part, local) for part in parts)
        return body if any(body) else Facts(frozenset([node.name]))  # it is abstract

    @cached_property
    def _own(self) -> dict[str, ast.AST]:
        own: dict[str, ast.AST] = dict(assignments(self.tree))
        for _, node in definitions(self.tree):
            if node.name.lower().startswith("setup"):
                own |= {name: value for name, value in assignments(node) if name not in stored_names(node)}
            own[node.name] = node
        return own

    @cached_property
    def _neighbours(self) -> list["Module"]:
        names = {tuple(name.strip(".").split(".")) for name in self._imports.values()}
        files = sorted({"/".join(parts) + ".py" for name in names for parts in (name, name[:-1]) if parts})
        paths = [folder / file for folder in self.path.parents for file in (*files, "conftest.py")]
        return [module for module in map(self.side.module, paths) if module.tree.body and module is not self]


def _says_something(name: str) -> bool:
    return not (name in SAYS_NOTHING or name.startswith("assert") or EXPECTING.fullmatch(name))


@lru_cache(maxsize=4096)
def stored_names(node: ast.AST) -> list[str]:
    return [n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
