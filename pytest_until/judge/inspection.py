"""Beyond red and green: the replay, the objections, the held-out tests, and what a change proves."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import filterfalse

from pytest_until.checks.layout import CODE
from pytest_until.checks.runner import CheckRunner
from pytest_until.judge import flakiness, outside
from pytest_until.judge.baseline import Baseline
from pytest_until.judge.changes import TreeChanges, not_waived
from pytest_until.judge.evidence import Evidence
from pytest_until.judge.holdout import Holdout
from pytest_until.judge.oracle import EVERYTHING, Oracle
from pytest_until.judge.ratchet import Comparison, Results, Rules
from pytest_until.judge.replay import Replay
from pytest_until.judge.test_changes import modules, sorting
from pytest_until.judge.test_changes.listing import Listing
from pytest_until.judge.test_changes.renames import SourceNames
from pytest_until.judge.test_changes.sorting import Sorted
from pytest_until.judge.test_changes.strength import Strength
from pytest_until.judge.test_changes.watching import Watcher
from pytest_until.judge.test_changes.weakening import Weakening
from pytest_until.judge.verdict import Verdict
from pytest_until.model import Changes, Objection
from pytest_until.support.nodeids import file_of, function_of, matches, name_in_module

MOST_RECALLED = 50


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
        self, verdict: Verdict, found: Evidence, compared: Comparison, was_bent: Collection[str]
    ) -> Verdict:
        if verdict.broken:
            return verdict
        runner, tree = self.runner, verdict.tree
        replay = Replay(
            runner, self.oracle, self.baseline, self.rules, tree, found.results, compared, found.whole
        )
        listing = Listing(runner.trees, self.oracle, tree)
        only = None if found.whole else self._suspects(tree, found, compared, was_bent)
        forced = found.whole and bool(self._oracle_edits(tree, runner.snapshots.take()))
        replayed = sorting.sort(replay, listing, self._task, only, forced=forced)
        raised = [
            *replayed.objections,
            *outside.objections(runner, self.oracle, verdict),
            *self._read(replayed),
        ]
        objections = not_waived(raised, runner.settings.allow)
        if found.whole:
            known = {*map(function_of, replayed.bent), *(function_of(o.check) for o in objections)}
            objections += not_waived(self._weak_tests(verdict, replayed.replay, known), runner.settings.allow)
        meanings = sorting.new_meanings(replayed.replay, listing, replayed.bent, objections)
        decided = {change.check for change in meanings}
        changes = (*meanings, *(change for change in replayed.changes if change.check not in decided))
        verdict = replace(verdict, bent=replayed.bent, objections=tuple(objections), test_changes=changes)
        if verdict.green and not verdict.objections:
            view = tree if verdict.bent else replayed.replay.view()
            verdict = replace(verdict, held_out=self.holdout.failures(runner, view))
        return verdict

    @property
    def _task(self) -> str:
        return (self.runner.settings.task or "") if self.task is None else self.task

    def _suspects(
        self, tree: str, found: Evidence, compared: Comparison, was_bent: Collection[str]
    ) -> set[str]:
        """Choose what to replay after a run of only some tests."""
        changed = self.runner.trees.diff(self.baseline.tree, tree)
        # An edited test module bends only its own tests; a conftest or a golden file may bend any.
        shared = any(self.oracle.role(p) != "source" and p not in self.runner.facts.tests for p in changed)
        known = (name for name in found.fresh if name in self.baseline.results)
        edited = (name for name in known if shared or file_of(name) in changed)
        return {*compared.gained, *compared.lost, *was_bent, *edited}

    def _read(self, replayed: Sorted) -> list[Objection | str]:
        """Ask for objections. What a test has lost is told from its text after a rename or a repair."""
        replay = replayed.replay
        if not self.runner.trees.diff(self.baseline.tree, replay.tree):
            return []

        def ask(restated: Mapping[str, str | None]) -> list[Objection | str]:
            results = (replay.now, replayed.compared, self.rules, self.baseline.results)
            return list(
                self.objections_to(TreeChanges(self.runner, self.oracle, replay.tree, *results, restated))
            )

        raised = ask({})
        if replay.restated and any(map(_changes_a_test, raised)):
            return [*filterfalse(_changes_a_test, raised), *filter(_changes_a_test, ask(replay.restated))]
        return raised

    def _weak_tests(self, verdict: Verdict, replay: Replay, known: Collection[str]) -> Iterator[Objection]:
        """Run the changed tests, and the new ones if they are the task's work, to see how much they check."""
        watcher, files = Watcher(self.runner, self.oracle), self.runner.facts.tests
        added = [name for name in replay.now if name in verdict.added and file_of(name) in files]
        yield from Weakening(replay, watcher, added, known).objections()
        is_work = self._task and added and not (verdict.gained or replay.compared.lost)
        if is_work and not self._changes_code(verdict.tree):
            yield from Strength(watcher, verdict.tree).checking_nothing(added)

    def _changes_code(self, tree: str) -> bool:
        trees, start = self.runner.trees, self.baseline.tree
        paths = [p for p in trees.diff(start, tree) if self.oracle.holds_source(p) and CODE.search(p)]
        edits = modules.edits(trees, start, tree, paths)
        return any(p not in edits or edits[p].changed or not edits[p].new.is_readable for p in paths)

    def _oracle_edits(self, old: str, new: str) -> set[str]:
        return {
            path
            for path, change in self.runner.trees.diff(old, new).items()
            if change.old and path not in self.baseline.volatile and self.oracle.role(path) != "source"
        }

    def objects_on_reading(self, tree: str) -> bool:
        """Tell whether the text of a change is enough for an objection."""
        changes = TreeChanges(
            self.runner, self.oracle, tree, {}, Comparison(), self.rules, self.baseline.results
        )
        return bool(not_waived(self.objections_to(changes), self.runner.settings.allow))

    def _mended(self, verdict: Verdict, now: Results) -> list[str]:
        """What an earlier run saw fail is tried at the start, since the user may have mended it since."""
        baseline = self.baseline
        passing = flakiness.passing(now, sorted(baseline.seen_red.difference(baseline.results)))
        baseline.explain(self.runner, untried := list(passing)[:MOST_RECALLED], now)
        mended = [name for name, result in verdict.gained.items() if result.status == "passed"]
        mended += flakiness.failing(baseline.results, untried)
        return [name for name in dict.fromkeys(mended) if name not in baseline.suspected]

    def proof(self, verdict: Verdict, now: Results) -> list[str]:
        """List the checks, new tests included, that are red on the start's source and green `now`."""
        proof = self._mended(verdict, now)
        new = sorted({name for name in verdict.added if "::" in name} | self._extended(verdict, now))
        if not new:
            return proof
        runner, start = self.runner, self.baseline.tree
        changed = runner.trees.diff(start, verdict.tree)
        tests = [path for path in changed if not self.oracle.holds_source(path)]
        watcher = Watcher(runner, self.oracle)
        before = watcher.run(runner.place("trial", runner.trees.taking(start, verdict.tree, tests)), new)
        strength = Strength(watcher, verdict.tree)
        names = SourceNames(runner.trees, self.oracle, verdict.tree)
        failing = [
            name
            for name in flakiness.failing(before.results, new)
            # Its module did not import. That says nothing of a test which uses only what was there.
            if name in before.results or not names.new or names.new & strength.reach(name)
        ]
        return proof + strength.proving(failing, before.lines)

    def _extended(self, verdict: Verdict, now: Results) -> set[str]:
        """Name the guards that were edited and kept their meaning, as by one more assertion."""
        edits = Listing(self.runner.trees, self.oracle, verdict.tree).edits
        sorted_already = {change.check for change in verdict.test_changes}
        return {
            name
            for name, result in now.items()
            if result.status == "passed" and (edit := edits.get(file_of(name)))
            if (test := name_in_module(name)) in edit.new.definitions
            if edit.changed & edit.old.reach(test) & edit.new.reach(test)
            if function_of(name) not in sorted_already and name not in verdict.gained
        }


def _changes_a_test(objection: Objection | str) -> bool:
    return isinstance(objection, Objection) and objection.changes_a_test
