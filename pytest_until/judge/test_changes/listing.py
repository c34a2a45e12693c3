"""Describe what became of a test for the person who decides: a sentence, and the lines that differ."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from textwrap import dedent
from typing import Literal

from pytest_until.events import TestChange
from pytest_until.judge.oracle import Oracle
from pytest_until.judge.test_changes import modules
from pytest_until.support.masking import clip
from pytest_until.support.nodeids import file_of
from pytest_until.workspace.trees import Trees

MOST_LINES, LONGEST_LINE, LONGEST_COMPARED = 8, 200, 2000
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
        path, old, new = next(
            (found for found in self._differences(check) if found[1] or found[2]), ("", [], [])
        )
        return TestChange(
            kind, check, what, path or file_of(check) * ("::" in check), _shown(old), _shown(new)
        )

    def _differences(self, check: str) -> Iterator[Difference]:
        """Yield what may have changed this check, the nearest first."""
        path, name = file_of(check), modules.name_in_module(check)
        module = modules.read(
            self.trees.text(self.oracle.start, path) if "::" in check and path.endswith(".py") else ""
        )
        reach = module.reach(name)
        if (edit := self.edits.get(path)) and name in edit.changed:
            yield path, *_differing(edit.old.source(name), edit.new.source(name))
        for other in sorted(self.edits, key=lambda other: other != path):
            edit = self.edits[other]
            if other == path or not (edit.old.tests or edit.new.tests):
                used = sorted(
                    edit.changed & (edit.old.reach(*reach) | edit.new.reach(*reach)) - {modules.LOOSE}
                )
                yield (
                    other,
                    *_differing(
                        *([line for n in used for line in side.source(n)] for side in (edit.old, edit.new))
                    ),
                )
        text = "\n".join([check, *module.source(name)])
        for other in sorted(self.paths, key=lambda other: self._distance(other, path, text)):
            if other == path or not (other in self.edits and self.edits[other].new.tests):
                yield self._whole(other)

    def _distance(self, other: str, path: str, text: str) -> tuple[bool, ...]:
        stem = os.path.basename(other).partition(".")[0]
        is_data = self.oracle.role(other) == "data"
        return (
            not (is_data and stem and stem in text),
            other != path or "::" in text,
            other == path,
            not is_data,
        )

    def _whole(self, path: str) -> Difference:
        old, new = (self.trees.text(tree, path) or "" for tree in (self.oracle.start, self.tree))
        if "\0" in old + new:
            return path, ["(binary)"] * bool(old), ["(binary, changed)"] * bool(new)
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
