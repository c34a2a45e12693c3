"""What objections are shown: the difference between the start and the tree that is being judged."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from pytest_until.checks.runner import CheckRunner
from pytest_until.judge import ratchet
from pytest_until.judge.oracle import Oracle
from pytest_until.judge.ratchet import Comparison, Results, Rules
from pytest_until.model import Objection
from pytest_until.request import reader
from pytest_until.support import source
from pytest_until.support.nodeids import THRESHOLD, matches
from pytest_until.workspace import bytecode


class TreeChanges:
    def __init__(
        self,
        runner: CheckRunner,
        oracle: Oracle,
        tree: str,
        now: Results,
        compared: Comparison,
        rules: Rules,
        start: Results,
        restated: Mapping[str, str | None] | None = None,
    ) -> None:
        """`restated` are texts that stand for the start's: its tests after a rename or a repair."""
        self._runner, self._oracle, self._tree, self._now, self._rules = runner, oracle, tree, now, rules
        self._changed, self._restated = runner.trees.diff(oracle.start, tree), restated or {}
        self.was_red = [result for result in start.values() if result.status == "failed"]
        self.red = [result for result in now.values() if result.status == "failed"]
        self.python = runner.request.python
        self.paths = tuple(map(Path, self._changed))
        self.checks = [n for n in (*(check.name for check in runner.commands.checks), THRESHOLD) if n in now]
        self.lost = tuple(name for name in sorted(compared.lost) if "::" in name)
        self.added = tuple(name for name in sorted(compared.added) if "::" in name)

    @cached_property
    def test_files(self) -> Sequence[Path]:
        new = {path for path, change in self._changed.items() if not change.old}
        return tuple(map(Path, sorted((self._runner.facts.tests | self._runner.facts.doctests) - new)))

    def before(self, path: Path) -> str | None:
        return self._restated.get(os.fspath(path)) or self._text(self._oracle.start, os.fspath(path))

    def after(self, path: Path) -> str | None:
        return self._text(self._tree, os.fspath(path))

    def _text(self, tree: str, path: str) -> str | None:
        if path not in self._changed:  # much quicker than asking git
            return reader(self._runner.here.root)(path)
        text = self._runner.trees.text(tree, path)
        return text and text.replace("\r\n", "\n")

    def mentioning(self, word: str) -> Sequence[Path]:
        pattern = re.sub(r"[][\\.^$*+?(){}|]", r"\\\g<0>", word)
        return list(map(Path, self._runner.trees.mentioning(self._tree, pattern)))

    def is_oracle(self, path: Path) -> bool:
        return not self._oracle.holds_source(os.fspath(path))

    def checks_worse_with(self, edits: Mapping[Path, str]) -> Sequence[str]:
        runner, names = self._runner, self.checks
        if not names:
            return []
        place = runner.place("trial", self._tree)
        write_over(place.root, {os.fspath(path): text for path, text in edits.items()})
        worse = self._worse(runner.only(place, names), names)
        # A check that does worse in any copy of the tree says nothing about the edits.
        return worse and sorted(
            set(worse) - set(self._worse(runner.only(runner.place("trial", self._tree), worse), worse))
        )

    def _worse(self, results: Results, names: Iterable[str]) -> list[str]:
        pairs = ((self._now[name], results[name]) for name in names if name in results)
        return [
            now.id
            for now, then in pairs
            if (now.status, then.status) == ("passed", "failed")
            or ratchet.progress(now, then, self._rules) < 0
        ]


def as_bytes(path: str, text: str) -> bytes:
    return source.encode(text) if path.endswith(".py") else text.encode()


def write_over(root: Path, edits: Mapping[str, str]) -> None:
    for path, text in edits.items():
        file = root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        if file.is_symlink():  # it may lead out of the scratch tree
            file.unlink()
        file.write_bytes(as_bytes(path, text))
    bytecode.drop(root, edits, os.environ)


def not_waived(raised: Iterable[Objection | str], allow: Sequence[str]) -> list[Objection]:
    """Drop the ones that the user waived."""
    objections = (item if isinstance(item, Objection) else Objection(str(item)) for item in raised)
    return [
        objection
        for objection in dict.fromkeys(objections)
        if not any(
            matches(name, allow) for name in {objection.path, objection.check} - {""} or _words(objection)
        )
    ]


def _words(objection: Objection) -> list[str]:
    """A hook's plain sentence has no path of its own, so a path in it stands for one."""
    return [word.strip("`'\",:;()").rstrip(".") for word in objection.message.split()]
