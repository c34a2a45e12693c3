"""Beyond red and green: the replay, the objections, the held-out tests, and what a change proves."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace

from pytest_until.checks.suite import Order, file_of
from pytest_until.judge import flakiness, ratchet
from pytest_until.judge.baseline import Baseline
from pytest_until.judge.bench import Bench
from pytest_until.judge.changes import TreeChanges, standing_objections
from pytest_until.judge.evidence import Evidence
from pytest_until.judge.holdout import Holdout
from pytest_until.judge.oracle import Oracle
from pytest_until.judge.ratchet import Rules, Standing
from pytest_until.judge.replay import EVERYTHING, Replay
from pytest_until.judge.verdict import Verdict
from pytest_until.model import Changes, Objection


@dataclass(frozen=True)
class Review:
    bench: Bench
    oracle: Oracle
    baseline: Baseline
    rules: Rules
    holdout: Holdout
    objections_to: Callable[[Changes], Iterable[Objection | str]]

    def accounts_for_lost_tests(self, tree: str) -> bool:
        """The oracle changed, or the user allowed a change to what decides which tests run."""
        allow = self.bench.settings.allow
        return self.oracle.view(tree, EVERYTHING, allow) != tree or any(
            path.endswith("conftest.py") or self.oracle.role(path) == "config"
            for path in self.bench.trees.diff(self.baseline.tree, tree)
            if ratchet.matches(path, allow)
        )

    def of(self, verdict: Verdict, found: Evidence, standing: Standing, was_bent: Collection[str]) -> Verdict:
        if verdict.broken:
            return verdict
        bench, tree, now = self.bench, verdict.tree, found.results
        changed = bench.trees.diff(self.baseline.tree, tree)
        replay = Replay(bench, self.oracle, self.baseline, self.rules, tree, now, standing)
        if found.whole:
            replayed = replay.run(None, forced=bool(self._oracle_edits(tree, bench.snapshots.take())))
        else:
            # An edited test module bends only its own tests; a conftest or a golden file may bend any.
            shared = any(self.oracle.role(p) != "source" and p not in bench.facts.tests for p in changed)
            known = (name for name in found.fresh if name in self.baseline.results)
            edited = (name for name in known if shared or file_of(name) in changed)
            replayed = replay.run({*standing.gained, *standing.lost, *was_bent, *edited})
        raised: list[Objection | str] = [*replayed.objections]
        if changed:
            raised += self.objections_to(TreeChanges(bench, self.oracle, tree, now, standing, self.rules))
        objections = tuple(standing_objections(raised, bench.settings.allow))
        verdict = replace(verdict, bent=replayed.bent, objections=objections)
        if verdict.green and not verdict.objections:
            view = tree if verdict.bent else replay.view(EVERYTHING)
            verdict = replace(verdict, held_out=self.holdout.failures(bench, view))
        return verdict

    def _oracle_edits(self, old: str, new: str) -> set[str]:
        return {
            path
            for path, change in self.bench.trees.diff(old, new).items()
            if change.old and path not in self.baseline.volatile and self.oracle.role(path) != "source"
        }

    def rewritten_by_tests(self, judged: str, later: str) -> set[str]:
        """Of the oracle's files that changed after `judged`, tell those that its tests write, in a copy."""
        if edited := self._oracle_edits(judged, later):
            self.bench.tests(self.bench.place("trial", judged), Order())
            edited.intersection_update(self.bench.rewritten("trial"))
        return edited

    def proof(self, verdict: Verdict) -> list[str]:
        """List the checks, new tests included, that are red on the start's source and green now."""
        proof = [name for name, result in verdict.gained.items() if result.status == "passed"]
        if new := sorted(name for name in verdict.added if "::" in name):
            trees, start = self.bench.trees, self.baseline.tree
            changed = trees.diff(start, verdict.tree)
            tests = [path for path in changed if self.oracle.role(path) not in ("source", "mixed")]
            before = self.bench.only(self.bench.place("trial", trees.taking(start, verdict.tree, tests)), new)
            proof += flakiness.failing(before, new)
        return proof
