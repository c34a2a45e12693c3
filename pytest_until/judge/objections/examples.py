"""The values that the start's tests use, read only once the source gives a reason."""

import os.path
import re
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pytest_until.judge.objections.facts import Side
from pytest_until.judge.objections.suite import Test, read_doctests, read_functions
from pytest_until.judge.objections.syntax import Value
from pytest_until.model import Changes

FILE_NAME = re.compile(r"[\w./-]{1,200}\.\w+")
MOST_FILES_PARSED = 50  # for each question, the likeliest first
WORD = re.compile(r"[A-Za-z0-9]+")


class Example(NamedTuple):
    """One assertion of a test, for one of its cases."""

    test: Test
    asserted: frozenset[Value]
    used: frozenset[Value]  # by the test as a whole


class Examples:
    def __init__(self, changes: Changes) -> None:
        self._changes, self._side = changes, Side(cache(changes.before), changes.is_oracle)
        self._of_file = cache(lambda path: list(self._read(path)))
        self._words = cache(lambda path: _words(self._side.read(path) or ""))

    def mentioning(self, functions: Collection[str], values: Collection[Value]) -> Iterator[Example]:
        """Yield the examples of each file that has one of the functions, or most of the values."""
        names = {word for function in functions for word in _words(function)}
        spelled = [_words(str(value)) for value in values]
        likely = {}
        for path in self._changes.test_files:
            words = self._words(path)
            shared = sum(value <= words for value in spelled)
            # The values may also lie in a fixture, or in a golden file.
            if not names.isdisjoint(words) or 2 * shared > len(spelled):
                likely[path] = shared + (not names.isdisjoint(words))
        for path in sorted(likely, key=lambda path: -likely[path])[:MOST_FILES_PARSED]:
            yield from self._of_file(path)

    def _read(self, path: Path) -> Iterator[Example]:
        for test in (*read_functions(self._side, path), *read_doctests(self._side, path)):
            for assertion in test.assertions:
                values = assertion.facts.values | self._golden(path, assertion.facts.values)
                for row in [case.facts.values for case in test.cases] or [frozenset()]:
                    yield Example(test, values | row, values | row | test.facts.values)

    def _golden(self, test_file: Path, values: frozenset[Value]) -> set[Value]:
        """Return the texts of the files that an assertion names."""
        names = [value for value in values if isinstance(value, str) and FILE_NAME.fullmatch(value)]
        folders = ["", *(value for value in values if isinstance(value, str) and value.isidentifier())]
        paths = {
            Path(os.path.normpath(base / folder / name))
            for base in (test_file.parent, Path())
            for folder in folders
            for name in names
        }
        inside = (path for path in paths if not path.is_absolute() and ".." not in path.parts)
        return {form for text in filter(None, map(self._side.read, inside)) for form in (text, text.strip())}


def _words(text: str) -> set[str]:
    return set(WORD.findall(text.replace("_", "")))  # 1_000 is 1000
