"""Show by running that a test which could not run at the start was repaired, and not bent."""

import ast
import os
import re
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from pathlib import PurePath

from pytest_until.judge.replay import Replay, Replayed
from pytest_until.judge.test_changes import modules, repairs
from pytest_until.judge.test_changes.flow import Flow
from pytest_until.judge.test_changes.modules import Import, name_of
from pytest_until.judge.test_changes.renames import SourceNames
from pytest_until.judge.test_changes.watching import Watcher
from pytest_until.model import Result, UntilError
from pytest_until.request import PYTEST_CONFIGS, pytest_config
from pytest_until.support.nodeids import file_of, function_of, name_in_module, with_containers

MOST_ROUNDS = 5  # one error may hide the next
SAMPLE = 20  # of the tests that a repair only lets run, so many are tried under sabotage


@dataclass
class Repaired:
    names: dict[str, Result] = field(default_factory=dict)  # no longer bent, with the errors that they had
    bent: dict[str, Result] = field(default_factory=dict)  # tests that fail once they can run
    texts: dict[str, str | None] = field(default_factory=dict)  # the start's files, repaired
    results: Mapping[str, Result] = field(default_factory=dict)  # of the start's tests, repaired


@dataclass(frozen=True)
class Repairing:
    replay: Replay
    watcher: Watcher
    names: SourceNames

    def of(self, bent: Mapping[str, Result]) -> Repaired:
        broken = {n: r for n, r in bent.items() if self._is_the_tests_fault(r) and self._was_red(n)}
        blamed, again = repairs.blamed_by(broken.values()), Replayed(bent=broken)
        texts: dict[str, str | None] = {}
        for _ in range(MOST_ROUNDS if broken else 0):
            if texts == (texts := self._texts(blamed)):
                break
            # Out of the suite's order, a test might pass for another reason than the repair.
            again = self._restated(texts).run(None if self.replay.whole else broken)
            blamed |= repairs.blamed_by(filter(self._is_the_tests_fault, again.bent.values()))
        mended = {name: result for name, result in broken.items() if name not in again.bent}
        if not mended:
            return Repaired()
        results = again.results or self.replay.now  # nothing is replayed if the repair is the whole edit
        tests = [n for n, r in results.items() if r.status == "passed" and "::" in n and _held(n, mended)]
        unproven = {holder for name in self._unproven(texts, tests) for holder in with_containers(name)}
        mended = {name: result for name, result in mended.items() if name not in unproven}
        return Repaired(mended, {n: r for n, r in again.bent.items() if _held(n, mended)}, texts, results)

    def _is_the_tests_fault(self, result: Result) -> bool:
        """It fails neither on a value nor inside the project's code."""
        path = result.cause.rpartition(":")[0]
        return repairs.could_be_repaired(result) and not (path and self.replay.oracle.role(path) == "source")

    def _was_red(self, name: str) -> bool:
        start, is_test = self.replay.baseline.results, name not in self.replay.runner.commands.names
        return is_test and any(n in start and start[n].status == "failed" for n in with_containers(name))

    def _restated(self, texts: Mapping[str, str | None]) -> Replay:
        return replace(self.replay, restated={**self.replay.restated, **texts})

    @cached_property
    def _edits(self) -> dict[str, modules.Edit]:
        replay, trees = self.replay, self.replay.runner.trees
        view = replay.view()
        paths = [
            p
            for p, (_, new) in trees.diff(view, replay.tree).items()
            if new and replay.oracle.role(p) == "test"
        ]
        edits = modules.edits(trees, view, replay.tree, paths)
        return {path: edit for path, edit in edits.items() if edit.old.is_readable and edit.new.is_readable}

    def _texts(self, blamed: Collection[str]) -> dict[str, str | None]:
        replay, texts = self.replay, self._settings(blamed)
        for path, edit in self._edits.items():
            is_shared = not edit.has_tests
            body = repairs.Repair(edit.old, edit.new, blamed, self._origin, self._is_taken, is_shared).body()
            old, mended, new = (list(map(ast.dump, side)) for side in (edit.old.body, body, edit.new.body))
            if mended == new:
                texts[path] = replay.runner.trees.text(replay.tree, path)
            elif mended != old:
                texts[path] = "\n".join(map(ast.unparse, body)) + "\n"
        return texts

    def _settings(self, blamed: Collection[str]) -> dict[str, str | None]:
        trees, view, tree = self.replay.runner.trees, self.replay.view(), self.replay.tree
        texts = {path: trees.text(tree, path) for path in trees.diff(view, tree) if path in PYTEST_CONFIGS}
        if not texts:
            return {}
        try:
            old = pytest_config(lambda name: trees.text(view, name))
            new = pytest_config(lambda name: trees.text(tree, name))
        except UntilError:
            return {}
        return texts if repairs.settings_repair(old or {}, new or {}, blamed) else {}

    @cached_property
    def _local_names(self) -> set[str]:
        files = self.replay.runner.trees.files(self.replay.tree)
        names = {part for path in files if path.endswith(".py") for part in path[:-3].split("/")}
        return names - sys.stdlib_module_names | set(self.replay.oracle.packages)

    def _origin(self, node: Import) -> str:
        module = getattr(node, "module", None) or node.names[0].name
        helpers = {PurePath(path).stem for path in self._edits}
        if not helpers.isdisjoint({*module.split("."), node.names[0].name}):
            return "helper"
        if not (getattr(node, "level", 0) or module.partition(".")[0] in self._local_names):
            return "library"
        return "new" if node.names[0].name in self.names.new else "project"

    def _is_taken(self, name: str) -> bool:
        trees, oracle = self.replay.runner.trees, self.replay.oracle
        found = trees.mentioning(oracle.start, f"def {name}[(]", "*.py")
        return any(oracle.role(path) == "test" for path in found)

    def _supplied(self, texts: Mapping[str, str | None]) -> set[str]:
        """Name what the repair adds. A name that a library or the project already had does not count."""
        supplied = set()
        for path in texts.keys() & self._edits.keys():
            old, mended = self._edits[path].old, modules.read(texts[path])
            added = [
                n for n in mended.body if not isinstance(n, Import) and name_of(n) not in old.definitions
            ]
            supplied |= set(map(name_of, added)) - {
                name for names in repairs.RESPELT.values() for name in names
            }
            for node in modules.imports_in(*mended.body):
                is_aliased = isinstance(node, ast.ImportFrom) and node.names[0].asname
                is_made = self._origin(node) in ("helper", "new")
                if name_of(node) not in old.definitions and (is_aliased or is_made):
                    supplied.add(name_of(node))
        return supplied - {modules.LOOSE}

    def _unproven(self, texts: Mapping[str, str | None], tests: list[str]) -> set[str]:
        """Name the tests whose expectations the repair feeds, or that pass whatever the source does."""
        replay, supplied = self.replay, self._supplied(texts)
        trees, start, view = replay.runner.trees, replay.view(), self._restated(texts).view()
        fed, sample, unproven = [], [], set()
        for path, names in groupby(tests, file_of):
            old, mended = modules.at(trees, start, path), modules.at(trees, view, path)
            given = self._through_fixtures(path, mended, supplied, view)
            for name in names:
                test = name_in_module(name)
                more = _parameters(mended, test) - _parameters(old, test)
                if not (more or given & mended.reach(test)):
                    sample.append(name)
                elif self._feeds_expectation(mended, test, given | more):
                    unproven.add(name)
                else:
                    fed.append(name)
        return unproven or self._insensitive(view, fed, sample[:SAMPLE])

    def _through_fixtures(self, path: str, module: modules.Module, supplied: set[str], view: str) -> set[str]:
        """Add the fixtures, helpers and constants that are made from supplied ones."""
        runner = self.replay.runner
        conftests = [
            p for p in runner.facts.loaded if p.endswith(".py") and path.startswith(os.path.dirname(p))
        ]
        given = set(supplied)
        for each in [*(modules.at(runner.trees, view, p) for p in sorted(conftests, key=len)), module]:
            made = (name for name in each.definitions if not re.match("test|Test|$", name))
            given |= {name for name in made if given and given & each.reach(name)}
        return given

    def _feeds_expectation(self, module: modules.Module, test: str, given: set[str]) -> bool:
        code = [node for name in sorted(module.reach(test)) for node in module.definitions.get(name, ())]
        imports = modules.imports_in(*code)
        subjects = {name_of(node) for node in imports if self._origin(node) in ("project", "new")}
        flow = Flow(frozenset(given), frozenset(subjects))
        return flow.reaches_an_expectation(*(node for node in code if not modules.is_fixture(node)))

    def _insensitive(self, view: str, fed: list[str], sample: list[str]) -> set[str]:
        """Each test that the repair feeds must notice sabotage, and one of the others that run source."""
        lines = self.watcher.lines(view, [*fed, *sample])
        noticing = self.watcher.noticing(view, [*fed, *sample], lines.values()) & lines.keys()
        unseen = {function for function, ran in lines.items() if not ran.whole and not ran.source}
        blind = {name for name in fed if function_of(name) not in noticing | unseen}
        running = {n for n in sample if (ran := lines.get(function_of(n))) and ran.source}
        return blind if noticing else blind | running


def _held(name: str, holders: Collection[str]) -> bool:
    return any(holder in holders for holder in with_containers(name))


def _parameters(module: modules.Module, test: str) -> set[str]:
    """Name the fixtures that a test asks for."""
    nodes = module.definitions.get(test, ())
    marks = (
        m
        for node in nodes
        for m in getattr(node, "decorator_list", ())
        if "usefixtures" in modules.mentions(m)
    )
    return modules.mentions(*(node.args for node in nodes if hasattr(node, "args")), *marks)
