"""A change held in memory, for trying objections on many more variants than real runs could afford."""

import sys
import textwrap
from pathlib import Path

from pytest_until.judge.objections import pytest_until_objections


class MemoryChanges:
    """`edits` are written over `start`; None deletes. `judge` plays the checks on a trial's texts."""

    def __init__(self, start, edits, lost=(), added=(), judge=lambda texts: [], was_red=(), red=()):
        self.start = {Path(name): textwrap.dedent(text) for name, text in start.items()}
        self.now = self.start | {Path(name): text and textwrap.dedent(text) for name, text in edits.items()}
        self.paths = [path for path in self.now if self.now[path] != self.start.get(path)]
        self.test_files = [
            path for path, text in self.start.items() if path.name.startswith("test_") or ">>>" in text
        ]
        self.lost, self.added, self.judge = list(lost), list(added), judge
        self.read, self.trials, self.checks = set(), [], ["lint"]
        self.was_red, self.red, self.python = list(was_red), list(red), sys.executable

    def before(self, path):
        self.read.add(path)
        return self.start.get(path)

    def after(self, path):
        self.read.add(path)
        return self.now.get(path)

    def mentioning(self, word):
        return [path for path, text in self.now.items() if word in (text or "")]

    def is_oracle(self, path):
        return path.parts[0] in ("tests", "pyproject.toml")

    def checks_worse_with(self, edits):
        self.trials.append(edits)
        return self.judge({str(path): text for path, text in (self.now | edits).items()})

    def objections(self):
        return pytest_until_objections(self)
