"""The runner as pickers see it."""

from collections.abc import Collection, Mapping, Sequence

from pytest_until.checks.runner import CheckRunner
from pytest_until.checks.suite import Order
from pytest_until.judge.changes import write_over
from pytest_until.judge.oracle import Oracle
from pytest_until.model import Check, Place, Result


class RunnerLab:
    """Implements `model.Lab`. The last kept tree is the oracle's start."""

    def __init__(self, runner: CheckRunner, oracle: Oracle) -> None:
        self._runner, self._oracle = runner, oracle
        self.here, self.python = runner.here, runner.request.python
        self.checks = runner.commands.checks

    def files(self) -> Sequence[str]:
        return [
            path
            for path in self._runner.trees.files(self._runner.snapshots.take())
            if not path.startswith("../")
        ]

    def changed(self) -> Sequence[str]:
        return list(self._runner.trees.diff(self._oracle.start, self._runner.snapshots.take()))

    def is_oracle(self, path: str) -> bool:
        return self._oracle.role(path) in ("test", "data", "config")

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
