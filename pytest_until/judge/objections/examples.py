"""The values that the start's tests use, read only once the source gives a reason."""

import os.path
import re
from collections.abc import Collection, Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from pytest_until.judge.objections.facts import Side
from pytest_until.judge.objections.suite import Test, read_doctests, read_functions
from pytest_until.judge.objections.syntax import Value
from pytest_until.model import Changes
from pytest_until.support import interrupts
from pytest_until.support.nodeids import file_of, function_of

BOUNDARIES = (0, 1, -1, 100, "", b"")  # where real edge cases lie
FILE_NAME = re.compile(r"[\w./-]{1,200}\.\w+")
MOST_FILES_PARSED = 50  # for each question, the likeliest first
WORD = re.compile(r"[A-Za-z0-9]+")


class Example(NamedTuple):
    """One assertion of a test, for one of its cases."""

    test: Test
    asserted: frozenset[Value]

    def uses(self, value: Value, *, as_a_piece: bool = False) -> bool:
        """Tell whether the value is anywhere in the test, for this case."""
        if as_a_piece and isinstance(value, str):
            return any(
                isinstance(one, str) and value in one for one in self.asserted | self.test.facts.values
            )
        return value in self.asserted or value in self.test.facts.values


class Examples:
    def __init__(self, changes: Changes) -> None:
        self._changes, self._side = changes, Side(cache(changes.before), changes)
        self._of_file = cache(lambda path: list(self._read(path)))
        self._words = cache(lambda path: _words(self._side.read(path) or ""))

    @cached_property
    def of_red_tests(self) -> list[Example]:
        """List the examples of the tests that failed at the start, or whose module did not load."""
        red = {function_of(result.id) for result in self._changes.was_red}
        files = set(map(file_of, red))
        paths = [path for path in self._changes.test_files if path.as_posix() in files]
        return [
            example
            for path in paths
            for example in self._of_file(path)
            if example.test.id in red or path.as_posix() in red
        ]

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
                interrupts.checkpoint()
                values = assertion.facts.values | self._golden(path, assertion.facts.values)
                for row in [case.facts.values for case in test.cases] or [frozenset()]:
                    yield Example(test, values | row)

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
