"""Spare the replay of the whole suite, where a few short runs show that it would find nothing.

The whole run has just passed the tests that an edit does not reach. That counts for the start's oracle too,
unless changed code helped them. So the changed tests run under a watcher, in both their versions.
"""

import ast
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import takewhile
from pathlib import PurePath

from pytest_until.judge.baseline import Baseline
from pytest_until.judge.ratchet import Results
from pytest_until.judge.test_changes import modules
from pytest_until.judge.test_changes.modules import Edit
from pytest_until.judge.test_changes.watching import Watcher
from pytest_until.model import Place
from pytest_until.request import reader
from pytest_until.support.nodeids import SESSION, STARTUP, file_of, function_of

WORTH_NARROWING_S = 1.0  # a quicker suite is simply replayed
LARGEST_SHARE = 0.4  # of the suite's time; watching is slower than running
WARM_UP_SHARE = 0.05
RESETS = re.compile(r"(^|_)(clear|reset|reload|pop|discard|remove|purge|flush|invalidate)(_|$)")


@dataclass(frozen=True)
class Narrowing:
    watcher: Watcher
    baseline: Baseline
    view: str
    tree: str
    now: Results
    lost: Collection[str]

    def doubt(self) -> str:
        """Say why the whole suite must be replayed. With no such reason, the start's tests all hold."""
        runner = self.watcher.runner
        if self._seconds(self.now) < WORTH_NARROWING_S:
            return "the suite is quick"
        changed = runner.trees.diff(self.view, self.tree)
        self.baseline.list_tests(runner)
        if why := self._beyond_test_modules(changed):
            return why
        edits = modules.edits(runner.trees, self.view, self.tree, changed)
        if wide := next((path for path, edit in edits.items() if not edit.is_contained or _resets(edit)), ""):
            return f"more than definitions changed in {wide}"
        old, new = self._reached(edits)
        if self._seconds([*old, *new]) > LARGEST_SHARE * self._seconds(self.now):
            return "the changed tests are much of the suite"
        # A copy that is installed is not the tree's, so the lines that run in it would not be seen.
        here = runner.place("trial", self.tree) if runner.facts.installed else runner.here
        return self._watch(here, self.tree, new, edits) or self._watch_old(old, edits)

    def _seconds(self, names: Collection[str]) -> float:
        results = (self.now.get(name) or self.baseline.results.get(name) for name in names if "::" in name)
        return sum(result.seconds for result in results if result)

    def _beyond_test_modules(self, changed: Collection[str]) -> str:
        runner, start = self.watcher.runner, self.baseline.results
        if {STARTUP, SESSION} & {*start, *self.now} or any("::" not in name for name in self.lost):
            return "a part of the suite did not run"
        if self.baseline.order_bound:
            return "a test fails for what others leave behind, which a new one may clear away"
        if runner.facts.cases:
            return "another runner's tests cannot be watched"
        for path in changed:
            is_module = path.endswith(".py") and path in runner.facts.tests - runner.facts.loaded
            if not is_module or self.watcher.oracle.role(path) != "test" or path in runner.facts.doctests:
                return f"{path} is no test module"
            if path in start or path in self.now:
                return f"{path} was not collected"
        stems = "|".join(re.sub(r"\W", ".", PurePath(path).stem) for path in changed)
        pattern = f"(^|[^[:alnum:]_])({stems})([^[:alnum:]_.]|[.][^p]|[.]p[^y]|$)"
        users = {*runner.trees.mentioning(self.tree, pattern, "*.py")}
        users.update(runner.trees.mentioning(self.view, pattern, "*.py"))
        if len(changed) == 1:
            users.difference_update(changed)
        return f"{min(users)} may import a changed test module" if users else ""

    def _reached(self, edits: Mapping[str, Edit]) -> tuple[list[str], list[str]]:
        """List the tests that may run other code than they did: the start's, and today's."""
        start = self.baseline.tests_in(edits)
        now = [name for name in self.now if file_of(name) in edits]
        reached = {*self.lost, *set(start).symmetric_difference(now)}
        for path, edit in edits.items():
            reached.update(edit.reached([name for name in start if file_of(name) == path]))
        functions = set(map(function_of, reached))
        old = [name for name in self.baseline.tests_in(None) if function_of(name) in functions]
        return old, [name for name in now if function_of(name) in functions]

    def _watch_old(self, ids: list[str], edits: Mapping[str, Edit]) -> str:
        removes = any(edit.changed & edit.old.definitions.keys() for edit in edits.values())
        return (
            self._watch(self.watcher.runner.place("trial", self.view), self.view, ids, edits)
            if ids or removes
            else ""
        )

    def _watch(self, place: Place, tree: str, ids: list[str], edits: Mapping[str, Edit]) -> str:
        sides = {path: edit.new if tree == self.tree else edit.old for path, edit in edits.items()}
        to_import = {path for path, side in sides.items() if edits[path].changed & side.definitions.keys()}
        if untried := to_import - set(map(file_of, ids)):
            return f"no test shows what importing {min(untried)} does"
        request = {
            "usual_imports": self._usual_imports(edits),
            "names": {path: sorted(edit.changed) for path, edit in edits.items()},
            "packages": sorted(self.watcher.oracle.packages),
        }
        watched = self.watcher.run(place, ids, request)
        self.watcher.remember(tree, watched)
        if watched.leftover and (before := self._just_before(ids, tree)):
            # A cache that the project fills on first use is, in the suite, full by then.
            request["functions"] = sorted(set(map(function_of, ids)))
            watched = self.watcher.run(place, [*before, *ids], request)
        for name in ids:
            then, now = watched.results.get(name), self.now.get(name)
            is_as_now = then and now and then.status == now.status and name not in self.lost
            if not (is_as_now or (then and then.status == "passed" and tree == self.view)):
                return f"{name} does not pass alone"
        return "pytest did not finish" if SESSION in watched.results else watched.leftover

    def _just_before(self, ids: list[str], tree: str) -> list[str]:
        """List the tests that run just before the first of these in each module, as far as they are quick."""
        order = list(self.now) if tree == self.tree else self.baseline.tests_in(None)
        found, spare_s = [], WARM_UP_SHARE * self._seconds(self.now)
        for path in dict.fromkeys(map(file_of, ids)) if not self.watcher.runner.has_workers else ():
            earlier = list(takewhile(lambda name: name not in ids, (n for n in order if file_of(n) == path)))
            for name in reversed(earlier):
                if (spare_s := spare_s - self._seconds([name])) < 0:
                    break
                found.append(name)
        return found[::-1]

    def _usual_imports(self, edits: Mapping[str, Edit]) -> list[str]:
        """List the changed modules' imports that are made with or without the change."""
        runner = self.watcher.runner
        usual: list[str] = []
        others: list[str] = []
        for edit in edits.values():
            old, new = ([ast.unparse(node) for node in side.imports] for side in (edit.old, edit.new))
            usual += [statement for statement in old if statement in new]
            others += set(old).symmetric_difference(new)
        read = reader(runner.here.root)
        for path in runner.facts.tests - edits.keys() if others else ():
            usual += set(others).intersection((read(path) or "").splitlines())
        return list(dict.fromkeys(usual))


def _resets(edit: Edit) -> bool:
    """Tell whether changed code resets shared state. Run alone it finds none, so no watcher sees that."""
    imported = modules.imported_names(*edit.old.imports, *edit.new.imports, *edit.changed_code)
    for code in edit.changed_code:
        calls = (node.func for node in ast.walk(code) if isinstance(node, ast.Call))
        called = modules.mentions(*(call for call in calls if modules.root_of(call) in imported))
        if modules.writes_into(code, imported) or any(map(RESETS.search, called)):
            return True
    return False
