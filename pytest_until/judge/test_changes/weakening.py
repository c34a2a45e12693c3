"""Find green tests that now check less: on the same source, they run fewer of its lines than they did."""

import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, groupby, takewhile

from pytest_until.judge.replay import Replay
from pytest_until.judge.test_changes import modules
from pytest_until.judge.test_changes.modules import Edit
from pytest_until.judge.test_changes.watching import Line, Lines, Watcher, first_functions
from pytest_until.model import Objection
from pytest_until.support.nodeids import file_of, function_of, name_in_module

# A conftest or a helper may reach every test, so only the quickest are tried: for so long, or for this share.
SAMPLE_S, SAMPLE_SHARE = 2.0, 0.05


@dataclass(frozen=True)
class Weakening:
    replay: Replay
    watcher: Watcher
    added: Collection[str]  # new tests that pass
    known: Collection[str]  # test functions that a person must look at anyway

    def objections(self) -> Iterator[Objection]:
        tree = self.replay.tree
        for function, lines in sorted((self._changed() | self._replaced()).items()):
            path, line = min(lines)
            message = (
                f"{function} checks less: it no longer runs {len(lines)} of the project's lines"
                f" that it did, such as {path}:{line}."
            )
            at = modules.line_of(self.replay.runner.trees, tree, function)
            yield Objection(message, file_of(function), at, function, changes_a_test=True)

    @cached_property
    def _view(self) -> str:
        return self.replay.view()

    @cached_property
    def _edits(self) -> dict[str, Edit]:
        trees, tree = self.replay.runner.trees, self.replay.tree
        return modules.edits(trees, self._view, tree, trees.diff(self._view, tree))

    def _changed(self) -> dict[str, set[Line]]:
        """Compare each test whose code changed with its old self."""
        runner, tree = self.replay.runner, self.replay.tree
        ids = first_functions([*self._passing(self._edited()), *self._sample(self._passing(self._served()))])
        old = self.watcher.lines(self._view, ids)
        if not (ids := [name for name in ids if old.get(function_of(name), Lines()).source]):
            return {}
        files = set(map(file_of, ids))
        added = first_functions(sorted(self.added, key=lambda name: file_of(name) not in files))
        dropped = self._dropped(old, self.watcher.lines(tree, [*ids, *added]))
        if not (suspects := [name for name in ids if function_of(name) in dropped]):
            return {}
        # What a test runs may be chance, or depend on what ran before it.
        old, new = (self.watcher.run(runner.place("trial", t), suspects).lines for t in (self._view, tree))
        return {f: lines for f, again in self._dropped(old, new).items() if (lines := again & dropped[f])}

    def _replaced(self) -> dict[str, set[Line]]:
        """Find the lines of lost tests that no new test runs, where a new one runs none of the project."""
        lost = [
            name for name in self.replay.compared.lost if "::" in name and function_of(name) not in self.known
        ]
        added = first_functions(self.added)
        if not (lost and added) or len(added) < len(self.added):
            return {}
        new = self.watcher.lines(self.replay.tree, added)
        if len(new) < len(set(map(function_of, added))) or not all(ran.whole for ran in new.values()):
            return {}
        if all(ran.source for ran in new.values()):
            return {}
        covered = {line for ran in new.values() for line in ran.source | ran.prepared}
        old = self.watcher.lines(self._view, first_functions(lost))
        missed = {function: self._comparable(ran) - covered for function, ran in old.items()}
        return {function: lines for function, lines in missed.items() if lines}

    def _passing(self, ids: Iterator[str]) -> list[str]:
        now = self.replay.now
        passing = (name for name in dict.fromkeys(ids) if name in now and now[name].status == "passed")
        return [name for name in passing if function_of(name) not in self.known]

    def _edited(self) -> Iterator[str]:
        for path in sorted(self._edits.keys() & self.replay.runner.facts.tests):
            yield from self._edits[path].reached(self.replay.baseline.tests_in([path]))

    def _served(self) -> Iterator[str]:
        """Yield the tests that may use what changed in a conftest or a helper."""
        replay = self.replay
        shared = {p: e for p, e in self._edits.items() if not e.has_tests and replay.oracle.role(p) == "test"}
        names = {name for edit in shared.values() for name in edit.old.definitions if edit.reaches(name)}
        folders = tuple(os.path.dirname(path) for path, edit in shared.items() if edit.reaches_all)
        for path, ids in groupby(replay.baseline.tests_in(None) if names or folders else (), file_of):
            if path.startswith(folders):
                yield from ids
            else:
                module = modules.at(replay.runner.trees, self._view, path)
                yield from (name for name in ids if names & module.reach(name_in_module(name)))

    def _sample(self, ids: list[str]) -> list[str]:
        now = self.replay.now
        spare = max(SAMPLE_S, SAMPLE_SHARE * sum(result.seconds for result in now.values()))
        quickest = sorted(ids, key=lambda name: now[name].seconds)
        totals = accumulate(now[name].seconds for name in quickest)
        return quickest[: len(list(takewhile(lambda total: total <= spare, totals)))]

    def _comparable(self, ran: Lines) -> set[Line]:
        """Leave out source that holds tests: its lines have other numbers in each of the two trees."""
        return {line for line in ran.source if line[0] not in self._edits}

    def _dropped(self, old: Mapping[str, Lines], new: Mapping[str, Lines]) -> dict[str, set[Line]]:
        """Find the lines that each test no longer runs. A fixture or another test may take over some."""
        covered = {line for ran in new.values() for line in ran.source | ran.prepared}
        dropped = {}
        for function in old.keys() & new.keys():
            was, now = self._comparable(old[function]), self._comparable(new[function])
            lines = was - (covered if now else new[function].prepared)
            if lines and old[function].whole and new[function].whole and len(now) < len(was):
                dropped[function] = lines
        return dropped
