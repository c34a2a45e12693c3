"""The runner as pickers see it."""

import hashlib
import shutil
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from pytest_until.checks.runner import CheckRunner
from pytest_until.checks.suite import Order
from pytest_until.judge.changes import write_over
from pytest_until.judge.oracle import Oracle
from pytest_until.model import Check, Place, Result
from pytest_until.support import process

LIST_PACKAGES = """
import glob, sys
print(sys.version, [sorted(glob.glob(glob.escape(folder) + "/*-info")) for folder in sys.path if folder])
"""
SHAPE_A_RUN = ("PYTEST_ADDOPTS", "PYTEST_PLUGINS", "PYTHON", "COVERAGE_", "DJANGO_")
MOST_ENVIRONMENTS = 3


class RunnerLab:
    """Implements `model.Lab`. The last kept tree is the oracle's start."""

    def __init__(self, runner: CheckRunner, oracle: Oracle) -> None:
        self._runner, self._oracle = runner, oracle
        self.here, self.python = runner.here, runner.request.python
        self.checks = runner.commands.checks

    @cached_property
    def cache(self) -> Path:
        runner = self._runner
        home = runner.snapshots.repository.cache / "measures"
        argv = [self.python, "-c", LIST_PACKAGES]
        packages = process.run(argv, cwd=home.parent, env=self.here.env, timeout_s=60)
        variables = sorted(pair for pair in runner.request.env.items() if pair[0].startswith(SHAPE_A_RUN))
        selection = (runner.args, runner.settings.guard, runner.settings.holdout)
        identity = ascii((self.python, packages.output, variables, selection))
        folder = home / hashlib.sha256(identity.encode()).hexdigest()[:16]
        folder.mkdir(parents=True, exist_ok=True)
        folder.touch()
        for old in sorted(home.iterdir(), key=lambda each: each.stat().st_mtime)[:-MOST_ENVIRONMENTS]:
            shutil.rmtree(old, ignore_errors=True)
        return folder

    def files(self) -> Sequence[str]:
        return [
            path
            for path in self._runner.trees.files(self._runner.snapshots.take())
            if not path.startswith("../")
        ]

    def changed(self) -> Sequence[str]:
        return list(self._runner.trees.diff(self._oracle.start, self._runner.snapshots.take()))

    def is_oracle(self, path: str) -> bool:
        return not self._oracle.holds_source(path)

    def kept(self) -> Place:
        return self._runner.place("start", self._oracle.start)

    def current(self, edits: Mapping[str, str] | None = None, *, kept_config: bool = False) -> Place:
        tree = self._runner.snapshots.take()
        place = self._runner.place("trial", self._oracle.view(tree, ("config",)) if kept_config else tree)
        write_over(place.root, edits or {})
        return place

    def run_tests(self, place: Place, ids: Collection[str] | None) -> Mapping[str, Result]:
        if ids is None:
            return self._runner.tests(place, Order(serial=True)).results
        return self._runner.only(place, ids)

    def run_check(self, place: Place, check: Check) -> Result:
        return self._runner.check(place, check)
