"""The bench as pickers see it."""

from collections.abc import Collection, Mapping, Sequence

from pytest_until.checks.suite import Order
from pytest_until.judge.bench import Bench
from pytest_until.judge.changes import write_over
from pytest_until.judge.oracle import Oracle
from pytest_until.model import Check, Place, Result


class BenchLab:
    """Implements `model.Lab`. The last kept tree is the oracle's start."""

    def __init__(self, bench: Bench, oracle: Oracle) -> None:
        self._bench, self._oracle = bench, oracle
        self.here, self.python = bench.here, bench.invocation.python
        self.checks = bench.commands.checks

    def files(self) -> Sequence[str]:
        return [
            path
            for path in self._bench.trees.files(self._bench.snapshots.take())
            if not path.startswith("../")
        ]

    def changed(self) -> Sequence[str]:
        return list(self._bench.trees.diff(self._oracle.start, self._bench.snapshots.take()))

    def is_oracle(self, path: str) -> bool:
        return self._oracle.role(path) in ("test", "data", "config")

    def kept(self) -> Place:
        return self._bench.place("start", self._oracle.start)

    def current(self, edits: Mapping[str, str] | None = None, *, kept_config: bool = False) -> Place:
        tree = self._bench.snapshots.take()
        place = self._bench.place("trial", self._oracle.view(tree, ("config",)) if kept_config else tree)
        write_over(place.root, edits or {})
        return place

    def run_tests(self, place: Place, ids: Collection[str] | None) -> Mapping[str, Result]:
        if ids is None:
            return self._bench.tests(place, Order(serial=True)).results
        return self._bench.only(place, ids)

    def run_check(self, place: Place, check: Check) -> Result:
        return self._bench.check(place, check)
