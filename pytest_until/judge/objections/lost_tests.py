"""Tests, cases and assertions that the suite loses, with no successor.

The replay shows that they still hold today. This is about what nothing would notice tomorrow.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from pytest_until.judge.objections.facts import Side
from pytest_until.judge.objections.successors import Successors, widened
from pytest_until.judge.objections.suite import Test, docstrings, read_doctests, read_functions
from pytest_until.judge.objections.syntax import quote
from pytest_until.model import Changes, Objection
from pytest_until.support.nodeids import file_of, function_of, name_in_module


def objections(changes: Changes) -> list[Objection]:
    if changes.lost or any(changes.is_oracle(p) or _may_change_tests(changes, p) for p in changes.paths):
        return [replace(found, changes_a_test=True) for found in _Comparison(changes).objections()]
    return []


def _may_change_tests(changes: Changes, path: Path) -> bool:
    """Tell whether a source file held test functions, or doctests that are not all as they were."""
    before, after = changes.before(path) or "", changes.after(path) or ""
    if "def test" in before or ">>>" not in before:
        return "def test" in before
    old, new = (
        {(name, text) for name, _, text in docstrings(Side(read, changes), path, code) if ">>>" in text}
        for read, code in ((changes.before, before), (changes.after, after))
    )
    return not old <= new


class _Comparison:
    def __init__(self, changes: Changes) -> None:
        self.lost, self.added = _by_function(changes.lost), _by_function(changes.added)
        self.added_names = Counter(_name(node_id) for node_id in changes.added)
        collected = {*changes.test_files, *map(_file, self.added)}
        before, after = Side(changes.before, changes), Side(changes.after, changes)
        self.old = _read(before, changes.paths, collected)
        self.now = _read(after, changes.paths, collected)
        unseen = (ids for function, ids in self.added.items() if function not in self.now)
        self.added_unseen = Counter(_file(node_id) for ids in unseen for node_id in ids)
        self.old_names = {(test.path, _name(test.id)): test for test in self.old.values()}
        data = [path for path in changes.paths if path.suffix != ".py" and changes.is_oracle(path)]
        self.successors = Successors(
            self.old.values(),
            [test for test in self.now.values() if self._runs(test)],
            "\n".join(changes.after(path) or "" for path in data if changes.before(path) is None),
        )

    def objections(self) -> Iterator[Objection]:
        for function, ids in self.lost.items():
            # An inherited test is defined under another class's name.
            test = self.old.get(function) or self.old_names.get((_file(function), _name(function)))
            if message := self._lost_test(function, ids, test):
                line = self.now[function].line if function in self.now else None
                yield Objection(message, str(_file(function)), line, ids[0] if len(ids) == 1 else function)
        for test in self.old.values():
            heir = self.now.get(test.id)
            if test.id not in self.lost and heir and (message := self._lost_parts(test, heir)):
                is_helper = test.path.suffix == ".py" and not re.search(r"^test|\.|::test", test.name)
                yield Objection(message, str(test.path), heir.line, "" if is_helper else test.id)

    def _runs(self, test: Test) -> bool:
        if test.id in self.old:
            return test.id not in self.lost.get(test.id, ()) or test.id in self.added
        return _name(test.id) in self.added_names

    def _lost_test(self, function: str, ids: list[str], test: Test | None) -> str:
        what = ids[0] if len(ids) == 1 else f"{function} ({len(ids)} cases)"
        unexplained = f"{what} no longer runs, and no other test took its place."
        if test is None or (test.id != function and test.id in self.now):
            # Its text is unchanged or out of sight, so only the names can tell.
            renamed = max(self.added_unseen[_file(function)], self.added_names[_name(function)])
            return unexplained if renamed < len(ids) else ""
        if test.builds_a_suite:
            return ""
        stays = function in self.now and self._runs(self.now[function])
        heir = self.now[function] if stays else self.successors.heir(test)
        if heir is None:
            checked = test.assertions or self.successors.is_absorbed(test)
            return "" if checked and not self._lost_parts(test, None) else unexplained
        new = self.added.get(heir.id, [])
        in_cases = heir.id not in new and (stays or bool(new))
        if in_cases and len(new) < len(ids) and len(heir.cases) >= len(test.cases):
            return (
                unexplained if not new else f"{function} runs for {len(ids) - len(new)} fewer of its cases."
            )
        return self._lost_parts(test, heir)

    def _lost_parts(self, test: Test, heir: Test | None) -> str:
        if heir and heir.may_fail and not test.may_fail:
            return f"{test.id} is newly marked xfail, so it can no longer fail."
        if heir and (pair := widened(test, heir)):
            old, new = (quote(one.code.as_written) for one in pair)
            return f"{test.id} has a wider tolerance: {new if old == new else f'{old} became {new}'}."
        if assertions := self.successors.lost_assertions(test, heir):
            first, others = f"checks {quote(assertions[0].code.as_written)}", len(assertions) - 1
        elif cases := self.successors.lost_cases(test, heir):
            first, others = f"tries the case {quote(cases[0].code.as_written)}", len(cases) - 1
        else:
            return ""
        return (
            f"{test.id} no longer {first}{f' and {others} more' if others else ''}, and no other test does."
        )


def _read(side: Side, paths: Iterable[Path], collected: set[Path]) -> dict[str, Test]:
    tests: list[Test] = []
    for path in paths:
        tests += read_functions(side, path)
        tests += read_doctests(side, path) if path in collected else ()
    return {test.id: test for test in tests}


def _by_function(ids: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for node_id in ids:
        groups[function_of(node_id)].append(node_id)
    return dict(groups)


def _file(node_id: str) -> Path:
    return Path(file_of(node_id))


def _name(node_id: str) -> str:
    return re.split(r"::|\.", name_in_module(node_id))[-1]
