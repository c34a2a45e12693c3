"""Spare the replay of the whole suite, where a few short runs show that it would find nothing.

The whole run has just passed the tests that an edit does not reach. That counts for the start's oracle too,
unless changed code helped them. So the changed tests run under a watcher, in both their versions.
If they leave something in memory, the tests after them are replayed; if elsewhere, all are.
"""

import ast
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import dropwhile, takewhile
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


class Doubt(Exception):
    """Why the whole suite must be replayed."""


@dataclass(frozen=True)
class Narrowing:
    watcher: Watcher
    baseline: Baseline
    view: str
    tree: str
    now: Results
    lost: Collection[str]

    def to_replay(self) -> list[str] | None:
        """List the start's tests that are not yet known to hold, or return None for all."""
        with suppress(Doubt):
            return self._narrowed()
        return None

    def _narrowed(self) -> list[str]:
        runner = self.watcher.runner
        if self._seconds(self.now) < WORTH_NARROWING_S:
            raise Doubt("the suite is quick")
        changed = runner.trees.diff(self.view, self.tree)
        self.baseline.list_tests(runner)
        if why := self._beyond_test_modules(changed):
            raise Doubt(why)
        edits = modules.edits(runner.trees, self.view, self.tree, changed)
        if wide := next((path for path, edit in edits.items() if not edit.is_contained or _resets(edit)), ""):
            raise Doubt(f"more than definitions changed in {wide}")
        old, new = self._reached(edits)
        if self._seconds([*old, *new]) > LARGEST_SHARE * self._seconds(self.now):
            raise Doubt("the changed tests are much of the suite")
        # A copy that is installed is not the tree's, so the lines that run in it would not be seen.
        here = runner.place("trial", self.tree) if runner.facts.installed else runner.here
        leaves = self._leave_something(here, self.tree, new, edits)
        if old or any(edit.changed & edit.old.definitions.keys() for edit in edits.values()):
            leaves |= self._leave_something(runner.place("trial", self.view), self.view, old, edits)
        return self._from_the_first(old, new) if leaves else []

    def _from_the_first(self, old: list[str], new: list[str]) -> list[str]:
        """List the start's tests that come after a changed one, in the start's order or in the last run's."""
        if self.watcher.runner.has_workers:
            raise Doubt("workers run the tests in no fixed order")
        start, changed = self.baseline.tests_in(None), {*old, *new}
        later = {name for order in (start, self.now) for name in dropwhile(lambda n: n not in changed, order)}
        return [name for name in start if name in later]

    def _seconds(self, names: Collection[str]) -> float:
        results = (self.now.get(name) or self.baseline.results.get(name) for name in names if "::" in name)
        return sum(result.seconds for result in results if result)

    def _beyond_test_modules(self, changed: Collection[str]) -> str:
        runner, start = self.watcher.runner, self.baseline.results
        if {STARTUP, SESSION} & {*start, *self.now} or any("::" not in name for name in self.lost):
            return "a part of the suite did not run"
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

    def _leave_something(self, place: Place, tree: str, ids: list[str], edits: Mapping[str, Edit]) -> bool:
        """Tell whether these tests leave something in memory, for those that follow."""
        sides = {path: edit.new if tree == self.tree else edit.old for path, edit in edits.items()}
        to_import = {path for path, side in sides.items() if edits[path].changed & side.definitions.keys()}
        if untried := to_import - set(map(file_of, ids)):
            raise Doubt(f"no test shows what importing {min(untried)} does")
        request = {
            "usual_imports": self._usual_imports(edits),
            "names": {path: sorted(edit.changed) for path, edit in edits.items()},
            "packages": sorted(self.watcher.oracle.packages),
        }
        watched = self.watcher.run(place, ids, request)
        self.watcher.remember(tree, watched)
        if watched.leftover and not watched.reaches_back and (before := self._just_before(ids, tree)):
            # A cache that the project fills on first use is, in the suite, full by then.
            request["functions"] = sorted(set(map(function_of, ids)))
            watched = self.watcher.run(place, [*before, *ids], request)
        for name in ids:
            then, now = watched.results.get(name), self.now.get(name)
            is_as_now = then and now and then.status == now.status and name not in self.lost
            if not (is_as_now or (then and then.status == "passed" and tree == self.view)):
                raise Doubt(f"{name} does not pass alone")
        if SESSION in watched.results or watched.reaches_back:
            raise Doubt(watched.leftover or "pytest did not finish")
        return bool(watched.leftover)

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
