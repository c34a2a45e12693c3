"""Describe what became of a test for the person who decides: a sentence, and the lines that differ."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher, get_close_matches
from functools import cached_property
from itertools import islice
from textwrap import dedent
from typing import Literal

from pytest_until.events import TestChange
from pytest_until.judge.oracle import Oracle
from pytest_until.judge.test_changes import modules
from pytest_until.support.masking import clip
from pytest_until.support.nodeids import file_of, name_in_module
from pytest_until.workspace.trees import Trees

MOST_LINES, LONGEST_LINE, LONGEST_COMPARED = 8, 200, 2000
MOST_CANDIDATES, CLOSE = 30, 0.75
Kind = Literal["repaired", "renamed", "new-meaning"]
Difference = tuple[str, Sequence[str], Sequence[str]]  # a path, its old lines and its new ones


@dataclass(frozen=True)
class Listing:
    trees: Trees
    oracle: Oracle
    tree: str

    @cached_property
    def paths(self) -> list[str]:
        """The changed files that give the checks their meaning."""
        return [
            path
            for path in self.trees.diff(self.oracle.start, self.tree)
            if self.oracle.role(path) != "source"
        ]

    @cached_property
    def edits(self) -> dict[str, modules.Edit]:
        return modules.edits(self.trees, self.oracle.start, self.tree, self.paths)

    def change(self, kind: Kind, check: str, what: str) -> TestChange:
        nothing: Difference = (file_of(check) if "::" in check else "", [], [])
        path, old, new = next((found for found in self._differences(check) if any(found[1:])), nothing)
        return TestChange(kind, check, what, path, _shown(old), _shown(new))

    def _differences(self, check: str) -> Iterator[Difference]:
        """Yield what may have changed this check, the nearest first."""
        path, name = file_of(check), name_in_module(check)
        module = modules.at(self.trees, self.oracle.start, path)
        if (own := self.edits.get(path)) and name in own.changed:
            old = own.old.source(name)
            yield path, *_differing(old, own.new.source(name) or self._successor(old))
        # What another test module holds cannot have changed it.
        others = [p for p in self.paths if p != path and not (p in self.edits and self.edits[p].has_tests)]
        for other in (other for other in (path, *others) if name and other in self.edits):
            yield other, *self._used_in(self.edits[other], module.reach(name))
        text = "\n".join([check, *(line for used in module.reach(name) for line in module.source(used))])
        others.sort(key=lambda other: self._distance(other, text))
        itself = [path] if path in self.paths else []
        for other in [*others, *itself] if name else [*itself, *others, *self.paths]:
            yield self._whole(other, name.rpartition("::")[2])

    def _successor(self, old: list[str]) -> list[str]:
        """Return the lines of the new test that is most like one which is gone, if any is close."""
        new = (edit.new.source(test) for edit in self.edits.values() for test in edit.added_tests)
        texts = ["\n".join(lines) for lines in islice(new, MOST_CANDIDATES)]
        return "".join(get_close_matches("\n".join(old), texts, 1, CLOSE)).splitlines()

    def _used_in(self, edit: modules.Edit, names: set[str]) -> tuple[list[str], list[str]]:
        used = sorted(edit.changed & (edit.old.reach(*names) | edit.new.reach(*names)) - {modules.LOOSE})
        old, new = ([line for name in used for line in side.source(name)] for side in (edit.old, edit.new))
        return _differing(old, new)

    def _distance(self, path: str, test: str) -> int:
        """Data that a test names is nearest, then data named like it, other data, and code and settings."""
        name = os.path.basename(path)
        if self.oracle.role(path) != "data":
            return 3
        return 0 if name in test else 1 if (name.partition(".")[0] or name) in test else 2

    def _whole(self, path: str, test: str) -> Difference:
        old, new = (self.trees.text(tree, path) or "" for tree in (self.oracle.start, self.tree))
        if "\0" in old + new:
            return path, ["(binary)"] * bool(old), ["(binary, changed)"] * bool(new)
        # One file may hold the snapshots of many tests, each below its name.
        if test and self.oracle.role(path) == "data":
            before, after = (re.search(rf"\b{re.escape(test)}\b", text) for text in (old, new))
            if before and after and old[before.end() :] != new[after.end() :]:
                old, new = old[before.start() :], new[after.start() :]
        return path, *_differing(old.splitlines(), new.splitlines())


def _differing(old: list[str], new: list[str]) -> tuple[list[str], list[str]]:
    same = next(
        (n for n, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1]),
        min(len(old), len(new)),
    )
    old, new = old[same : same + LONGEST_COMPARED], new[same : same + LONGEST_COMPARED]
    hunks = [hunk for hunk in SequenceMatcher(None, old, new).get_opcodes() if hunk[0] != "equal"]
    return (
        [line for _, first, last, _, _ in hunks for line in old[first:last] if line.strip()],
        [line for _, _, _, first, last in hunks for line in new[first:last] if line.strip()],
    )


def _shown(lines: Sequence[str]) -> str:
    more = [f"(and {len(lines) - MOST_LINES} more lines)"] if len(lines) > MOST_LINES else []
    shown = dedent("\n".join(lines[:MOST_LINES])).splitlines()
    return "\n".join([*(" ".join(clip(line, LONGEST_LINE).splitlines()) for line in shown), *more])
