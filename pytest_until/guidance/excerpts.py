"""The source that explains a failure: the test, and the project's functions that it ends in or calls."""

import ast
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from pytest_until.checks.layout import SOURCE_ROOTS
from pytest_until.events import Finding
from pytest_until.request import reader
from pytest_until.support.nodeids import function_of
from pytest_until.support.source import Function, definitions, name_parts, parse, span

MOST_CALLED, MOST_IMPORT_HOPS, LARGEST_MODULE = 4, 6, 1_000_000
_parse = lru_cache(maxsize=32)(parse)  # most files are the same from turn to turn


@dataclass(frozen=True)
class Module:
    path: str
    lines: Sequence[str]
    tree: ast.Module


@dataclass(frozen=True)
class Definition:
    module: Module
    node: Function | ast.ClassDef

    def holds(self, path: str, line: int | None) -> bool:
        return path == self.module.path and (line or 0) in span(self.node)

    def member(self, name: str) -> "Definition | None":
        found = _defined(self.node.body, name) if isinstance(self.node, ast.ClassDef) else None
        return Definition(self.module, found) if found else None

    def quote(self, room: int, finding: Finding) -> tuple[str, str]:
        """Return a caption and the exact lines. One that is too long is cut to those nearest the failure."""
        numbers = span(self.node, decorated=True)
        centre = finding.line if finding.line and self.holds(finding.path, finding.line) else self.node.lineno
        shown = []
        for number in sorted(numbers, key=lambda n: max(centre - n, 3 * (n - centre))):
            if (room := room - len(self.module.lines[number - 1]) - 1) < 0:
                break
            shown.append(number)
        low, high = min(shown, default=centre), max(shown, default=centre - 1)
        part = "" if (low, high) == (numbers[0], numbers[-1]) else "part of "
        caption = f"{self.module.path}, lines {low}-{high} ({part}{self.node.name})"
        return caption, "\n".join(self.module.lines[low - 1 : high])


class Sources:
    """Finds definitions by reading the project's files. Nothing is imported."""

    def __init__(self, root: Path) -> None:
        self._read = reader(root)
        self._modules: dict[str, Module | None] = {}

    def explaining(self, finding: Finding) -> list[Definition]:
        """List the test, then the function that the failure ends in, or else those that the test calls."""
        path, *names = function_of(finding.check).split("::")
        module = self._module(path)
        test = self._look_up(module, names, 0) if module and names else None
        ends_in = self._around(finding.path, finding.line)
        found = [each for each in (test, ends_in) if each]
        if found and (not ends_in or ends_in.module.path == path):
            found += self._called(reversed(found), finding)[:MOST_CALLED]
        return list({each.node: each for each in found}.values())

    def _module(self, path: str) -> Module | None:
        if path not in self._modules:
            try:
                text = self._read(path) if path.endswith(".py") else None
            except OSError:
                text = None
            tree = _parse(text) if text is not None and len(text) <= LARGEST_MODULE else None
            self._modules[path] = Module(path, (text or "").split("\n"), tree) if tree else None
        return self._modules[path]

    def _around(self, path: str, line: int | None) -> Definition | None:
        """Return the outermost function that holds a line."""
        if not (module := self._module(path)):
            return None
        functions = (Definition(module, node) for node in _functions(module.tree))
        return next((each for each in functions if each.holds(path, line)), None)

    def _called(self, callers: Iterable[Definition], finding: Finding) -> list[Definition]:
        """List what the callers call, from the failing line upwards."""
        found: dict[ast.AST, Definition] = {}
        for caller in callers:
            end = finding.line if finding.line and caller.holds(finding.path, finding.line) else 0
            calls = [
                node for line in caller.node.body for node in ast.walk(line) if isinstance(node, ast.Call)
            ]
            classes = self._classes(caller.module)
            for call in sorted(calls, key=lambda call: abs(end - call.lineno)):
                if callee := self._callee(caller.module, call.func, classes):
                    found.setdefault(callee.node, callee)
        return list(found.values())

    def _callee(self, module: Module, called: ast.expr, classes: Sequence[Definition]) -> Definition | None:
        if found := self._look_up(module, name_parts(called)):
            return found.member("__init__") if isinstance(found.node, ast.ClassDef) else found
        # An instance's class is not known, so the classes that the module makes stand in.
        methods = (each.member(called.attr) for each in classes) if isinstance(called, ast.Attribute) else ()
        return next(filter(None, methods), None)

    def _classes(self, module: Module) -> list[Definition]:
        found = (self._look_up(module, name) for name in _called_names(module.tree))
        return [each for each in found if each and isinstance(each.node, ast.ClassDef)]

    def _look_up(
        self, module: Module, names: Sequence[str], hops: int = MOST_IMPORT_HOPS
    ) -> Definition | None:
        """Find what a dotted name means in a module, through at most `hops` imports."""
        if not names:
            return None
        if node := _defined(module.tree.body, names[0]):
            found: Definition | None = Definition(module, node)
            for name in names[1:]:
                found = found and found.member(name)
            return found
        for folder, dotted in _imported(module, names) if hops else ():
            for size in reversed(range(len(dotted))):
                stem = os.path.join(folder, *dotted[:size])
                other = self._module(f"{stem}.py") or self._module(os.path.join(stem, "__init__.py"))
                if other and other is not module and (found := self._look_up(other, dotted[size:], hops - 1)):
                    return found
        return None


@lru_cache(maxsize=32)
def _functions(tree: ast.Module) -> list[Function]:
    return [node for _, node in definitions(tree, nested=False) if isinstance(node, Function)]


@lru_cache(maxsize=32)
def _called_names(tree: ast.Module) -> list[tuple[str, ...]]:
    return list(dict.fromkeys(name_parts(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)))


def _defined(body: Sequence[ast.stmt], name: str) -> Function | ast.ClassDef | None:
    named = (node for node in reversed(body) if getattr(node, "name", None) == name)
    return next((node for node in named if isinstance(node, Function | ast.ClassDef)), None)


def _imported(module: Module, names: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """Yield each folder and full dotted name for which the module's imports may make `names` stand."""
    for node in module.tree.body:
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        level, start = (node.level, node.module or "") if isinstance(node, ast.ImportFrom) else (0, "")
        folders = [module.path.rsplit("/", level)[0] if module.path.count("/") >= level else ""]
        folders = folders if level else ["", *SOURCE_ROOTS, os.path.dirname(module.path)]
        for alias in node.names:
            bound = alias.name if alias.asname else names[0]
            if alias.name == "*" or (alias.asname or alias.name.partition(".")[0]) == names[0]:
                dotted = [*filter(None, f"{start}.{bound}".split(".")), *names[1:]]
                yield from ((folder, dotted) for folder in dict.fromkeys(folders))
