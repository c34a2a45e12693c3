"""Run a few tests under watch: what they run, what they leave behind, and whether they notice sabotage."""

import ast
import json
import os
import tempfile
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from pytest_until.checks import environments
from pytest_until.checks.runner import CheckRunner
from pytest_until.judge.changes import write_over
from pytest_until.judge.oracle import Oracle
from pytest_until.model import Place, Result
from pytest_until.support.nodeids import function_of
from pytest_until.support.source import Function, parse

Line = tuple[str, int]
TREES_REMEMBERED, MOST_TRIED = 3, 200
SABOTAGE = "for _until_junk in getattr(__import__('sys'), '_until_junk', ()): return {}"


@dataclass
class Lines:
    """What one test function ran, over all its cases."""

    source: set[Line] = field(default_factory=set)  # in the test itself
    prepared: set[Line] = field(default_factory=set)  # source that its fixtures ran
    tests: set[Line] = field(default_factory=set)  # of test code, in the test itself
    whole: bool = True  # else it ran for too long to follow, or in another process


_KNOWN: WeakKeyDictionary[CheckRunner, dict[str, dict[str, Lines]]] = WeakKeyDictionary()


@dataclass
class Watched:
    results: dict[str, Result] = field(default_factory=dict)
    lines: dict[str, Lines] = field(default_factory=dict)  # by test function
    leftover: str = ""  # what the tests may have left behind, if that was asked


@dataclass(frozen=True)
class Watcher:
    runner: CheckRunner
    oracle: Oracle

    def run(self, place: Place, ids: Collection[str], leftovers: Mapping[str, Any] | None = None) -> Watched:
        """With `leftovers`, a request for that plugin, also look for what the tests leave behind."""
        if not ids:
            return Watched()
        plugins = ["tracer"] if leftovers is None else ["tracer", "leftovers"]
        request = {"root": os.path.realpath(place.root), "functions": sorted(set(map(function_of, ids)))}
        with tempfile.TemporaryDirectory(prefix="until-watch-") as name:
            folder = Path(name)
            (folder / "request.json").write_text(json.dumps({**request, **(leftovers or {})}))
            watched = Watched(self.runner.only(self._loading(place, folder, plugins), ids))
            for file in folder.glob("lines-*.json"):
                self._add_lines(watched, json.loads(file.read_bytes()))
            found = [json.loads(file.read_bytes()) for file in folder.glob("leftovers-*.json")]
        if leftovers is not None:
            watched.leftover = found[0] if len(found) == 1 else "the tests did not run in one process"
        return watched

    def _loading(self, place: Place, folder: Path, plugins: Collection[str]) -> Place:
        env = {**place.env, **{f"PYTEST_UNTIL_{plugin.upper()}": str(folder) for plugin in plugins}}
        files = {f"_until_{plugin}": Path(__file__).with_name(f"{plugin}.py") for plugin in plugins}
        place = environments.with_plugins(Place(place.root, env), folder, files)
        if place.root == self.runner.here.root:
            return place
        # In a fresh copy, rewriting assertions is the slow part.
        return environments.extended(place, " ", PYTEST_ADDOPTS="--assert=plain")

    def _add_lines(self, watched: Watched, answers: Mapping[str, Any]) -> None:
        paths = {path for answer in answers.values() for path, _ in (*answer["setup"], *answer["call"])}
        source = {path for path in paths if self.oracle.holds_source(path)}
        for name, answer in answers.items():
            lines = watched.lines.setdefault(function_of(name), Lines())
            lines.whole &= answer["whole"]
            lines.prepared.update((path, line) for path, line in answer["setup"] if path in source)
            for path, line in answer["call"]:
                (lines.source if path in source else lines.tests).add((path, line))

    def remember(self, tree: str, watched: Watched) -> None:
        """Keep what passing tests ran in this tree, so that the verdict and its proof share one run."""
        known = _KNOWN.setdefault(self.runner, {})
        failed = {function_of(name) for name, result in watched.results.items() if result.status == "failed"}
        known[tree] = known.pop(tree, {}) | {
            n: lines for n, lines in watched.lines.items() if n not in failed
        }
        for old in list(known)[:-TREES_REMEMBERED]:
            del known[old]

    def lines(self, tree: str, ids: Collection[str]) -> dict[str, Lines]:
        """Return what these tests run in a tree, by function. Those that do not pass alone are left out."""
        known = _KNOWN.get(self.runner, {}).get(tree, {})
        if unknown := [name for name in ids if function_of(name) not in known]:
            self.remember(tree, self.run(self.runner.place("trial", tree), unknown))
            known = _KNOWN[self.runner][tree]
        return {function: known[function] for function in map(function_of, ids) if function in known}

    def noticing(self, tree: str, ids: Collection[str], ran: Iterable[Lines]) -> set[str]:
        """Name the test functions that fail when the source that they `ran` does nothing and returns junk."""
        paths = {path for lines in ran for path, _ in lines.source | lines.prepared}
        if not (ids and paths):
            return set()
        place = self.runner.place("trial", tree)
        texts = {path: parse(self.runner.trees.text(tree, path) or "") for path in paths}
        write_over(place.root, {path: _sabotaged(code) for path, code in texts.items() if code and code.body})
        results = self.run(place, ids).results
        return {function_of(name) for name, result in results.items() if result.status == "failed"}


def first_functions(ids: Collection[str]) -> list[str]:
    """Keep as many test functions as are worth watching, each with all its cases."""
    functions = set(list(dict.fromkeys(map(function_of, ids)))[:MOST_TRIED])
    return [name for name in dict.fromkeys(ids) if function_of(name) in functions]


def _sabotaged(module: ast.Module) -> str:
    for node in ast.walk(module):
        if isinstance(node, Function) and not node.name.startswith("test"):
            yields = any(isinstance(inner, ast.Yield | ast.YieldFrom) for inner in ast.walk(node))
            value = "" if yields or node.name == "__init__" else f"_until_junk[{node.name!r}]"
            node.body.insert(ast.get_docstring(node) is not None, ast.parse(SABOTAGE.format(value)).body[0])
    return ast.unparse(module)
