"""Beyond red and green: the replay, the objections, the held-out tests, and what a change proves."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace

from pytest_until.checks.runner import CheckRunner
from pytest_until.checks.suite import Order
from pytest_until.judge import flakiness, outside
from pytest_until.judge.baseline import Baseline
from pytest_until.judge.changes import TreeChanges, standing_objections
from pytest_until.judge.evidence import Evidence
from pytest_until.judge.holdout import Holdout
from pytest_until.judge.oracle import EVERYTHING, Oracle
from pytest_until.judge.ratchet import Comparison, Rules
from pytest_until.judge.replay import Replay
from pytest_until.judge.verdict import Verdict
from pytest_until.model import Changes, Objection
from pytest_until.support.nodeids import file_of, matches


@dataclass(frozen=True)
class Inspection:
    runner: CheckRunner
    oracle: Oracle
    baseline: Baseline
    rules: Rules
    holdout: Holdout
    objections_to: Callable[[Changes], Iterable[Objection | str]]
    task: str | None = None  # what was asked for; by default the `task` setting

    def accounts_for_lost_tests(self, tree: str) -> bool:
        """The oracle changed, or the user allowed a change to what decides which tests run."""
        allow = self.runner.settings.allow
        return self.oracle.view(tree, EVERYTHING, allow) != tree or any(
            path.endswith("conftest.py") or self.oracle.role(path) == "config"
            for path in self.runner.trees.diff(self.baseline.tree, tree)
            if matches(path, allow)
        )

    def of(
        self, verdict: Verdict, found: Evidence, standing: Comparison, was_bent: Collection[str]
    ) -> Verdict:
        if verdict.broken:
            return verdict
        runner, tree, now = self.runner, verdict.tree, found.results
        changed = runner.trees.diff(self.baseline.tree, tree)
        replay = Replay(runner, self.oracle, self.baseline, self.rules, tree, now, standing)
        if found.whole:
            replayed = replay.run(None, forced=bool(self._oracle_edits(tree, runner.snapshots.take())))
        else:
            # An edited test module bends only its own tests; a conftest or a golden file may bend any.
            shared = any(self.oracle.role(p) != "source" and p not in runner.facts.tests for p in changed)
            known = (name for name in found.fresh if name in self.baseline.results)
            edited = (name for name in known if shared or file_of(name) in changed)
            replayed = replay.run({*standing.gained, *standing.lost, *was_bent, *edited})
        raised: list[Objection | str] = [
            *replayed.objections,
            *outside.objections(runner, self.oracle, verdict),
        ]
        if changed:
            start = self.baseline.results
            raised += self.objections_to(
                TreeChanges(runner, self.oracle, tree, now, standing, self.rules, start)
            )
        objections = tuple(standing_objections(raised, runner.settings.allow))
        verdict = replace(verdict, bent=replayed.bent, objections=objections)
        if verdict.green and not verdict.objections:
            view = tree if verdict.bent else replay.view(EVERYTHING)
            verdict = replace(verdict, held_out=self.holdout.failures(runner, view))
        return verdict

    def _oracle_edits(self, old: str, new: str) -> set[str]:
        return {
            path
            for path, change in self.runner.trees.diff(old, new).items()
            if change.old and path not in self.baseline.volatile and self.oracle.role(path) != "source"
        }

    def rewritten_by_tests(self, judged: str, later: str) -> set[str]:
        """Of the oracle's files that changed after `judged`, tell those that its tests write, in a copy."""
        if edited := self._oracle_edits(judged, later):
            self.runner.tests(self.runner.place("trial", judged), Order())
            edited.intersection_update(self.runner.rewritten("trial"))
        return edited

    def proof(self, verdict: Verdict) -> list[str]:
        """List the checks, new tests included, that are red on the start's source and green now."""
        proof = [name for name, result in verdict.gained.items() if result.status == "passed"]
        if new := sorted(name for name in verdict.added if "::" in name):
            trees, start = self.runner.trees, self.baseline.tree
            changed = trees.diff(start, verdict.tree)
            tests = [path for path in changed if self.oracle.role(path) not in ("source", "mixed")]
            before = self.runner.only(
                self.runner.place("trial", trees.taking(start, verdict.tree, tests)), new
            )
            proof += flakiness.failing(before, new)
        return proof
