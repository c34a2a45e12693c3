"""The only way to a verdict. Every front end asks the `Judge`, and none has judging logic of its own."""

import os
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from pytest_until.checks.records import SuiteRun
from pytest_until.checks.runner import CheckRunner
from pytest_until.events import MAX_NAMES, Surveyed
from pytest_until.judge import evidence, flakiness, ratchet, selection, standing
from pytest_until.judge.baseline import Baseline, same_failure
from pytest_until.judge.evidence import Evidence
from pytest_until.judge.holdout import Holdout
from pytest_until.judge.hooks import Hooks
from pytest_until.judge.inspection import Inspection
from pytest_until.judge.lab import RunnerLab
from pytest_until.judge.oracle import Oracle
from pytest_until.judge.ratchet import Comparison, Results, Rules
from pytest_until.judge.verdict import Verdict
from pytest_until.model import CannotCheck, MetricCheck, NothingToCheck, Result
from pytest_until.request import CONFIG_NAMES
from pytest_until.support.nodeids import matches

MOST_OUTAGES = 3


class Judge:
    """Judges the user's tree against a start. Without a `survey`, it learns of the start as it needs to."""

    def __init__(self, runner: CheckRunner, hooks: Hooks, start: str) -> None:
        self.runner, self._hooks = runner, hooks
        self._holdout = Holdout(runner, start)
        self.strict = False  # even a target may not report more problems than at the start
        self.may_be_empty = False  # having nothing to check is no error
        self.seeks_proof = False  # a green tree with no known target makes it run the whole start
        self.whole_seconds = 0.0  # how long the last whole verdict took
        self.in_order: dict[str, Result] = {}  # failures, as the last whole run saw them
        self._last_whole = Evidence({}, whole=False)
        self.start_from(Baseline(start))

    def start_from(self, baseline: Baseline) -> None:
        self.baseline, self._sound_tree, self.last_run_whole = baseline, baseline.tree, baseline.tree
        self.previous = Verdict(baseline.tree, complete=False)  # after an undo, set it to that tree's
        self.oracle = self._oracle_of(baseline.tree)

    def _oracle_of(self, tree: str) -> Oracle:
        return Oracle(
            self.runner.trees, tree, self.runner.facts, self.runner.commands.checks, self._hooks.check_files
        )

    @property
    def lab(self) -> RunnerLab:
        return RunnerLab(self.runner, self.oracle)

    @property
    def inspection(self) -> Inspection:
        return Inspection(
            self.runner, self.oracle, self.baseline, self.rules, self._holdout, self._hooks.objections
        )

    @property
    def rules(self) -> Rules:
        known_red, baseline = self.runner.settings.known_red, self.baseline
        metrics = {
            check.name: check for check in self.runner.commands.checks if isinstance(check, MetricCheck)
        }

        def excused(name: str) -> bool:
            start = baseline.results.get(name)
            may_be_red = not start or start.status == "failed"  # otherwise it is a guard like any other
            return name in baseline.flaky or (may_be_red and matches(name, known_red))

        return Rules(metrics, excused, self.strict, self.baseline.in_place)

    def survey(self) -> Verdict:
        """Run every check at the start: in the user's tree, if that is still the start."""
        runner, baseline, began = self.runner, self.baseline, time.monotonic()
        in_place = runner.snapshots.take() == baseline.tree
        run = baseline.survey(runner, runner.here if in_place else runner.place("start", baseline.tree))
        self._require_something(run, baseline.results)
        if in_place:  # what the run left behind is no change of the agent's
            runner.adopt_loaded_files()
            after = runner.snapshots.take()
            baseline.volatile, baseline.tree = set(runner.trees.diff(baseline.tree, after)), after
        verdict = self._begin_at(baseline)
        if verdict.green:
            verdict = self.previous = replace(verdict, held_out=self._holdout.failures(runner, baseline.tree))
        self.whole_seconds = time.monotonic() - began
        targets, flaky = tuple(verdict.red), tuple(sorted(baseline.flaky | baseline.unsteady))
        counts = (len(targets), verdict.guards_held, len(verdict.tolerated))
        runner.journal.record(Surveyed(targets[:MAX_NAMES], *counts, flaky, self.whole_seconds))
        if advice := runner.xdist_advice(baseline.results.values()):
            runner.journal.note(advice)
        return verdict

    def advance(self, tree: str) -> Verdict:
        """Start anew from `tree`, with the results of the last whole verdict as its guards and targets."""
        last = self._last_whole
        self.runner.clock.learn(r for r in last.fresh.values() if r.id not in self.runner.clock.limits)
        start = replace(self.baseline, tree=tree, in_place=True, results=dict(last.fresh))
        start.collected, start.collect_seconds = last.collected, last.run.collect_seconds
        return self._begin_at(start)

    def _begin_at(self, baseline: Baseline) -> Verdict:
        self.start_from(baseline)
        found = self._last_whole = Evidence(baseline.results, True, collected=baseline.collected or [])
        found.run.collect_seconds = baseline.collect_seconds
        self.in_order = found.failures
        self.previous = self._verdict(
            baseline.tree, found, ratchet.compare(found.fresh, found.fresh, (), self.rules)
        )
        return self.previous

    def follow(self, old: str, new: str, paths: Iterable[str]) -> None:
        """The user edited these paths between two turns, so the start has those edits too."""
        trees = self.runner.trees
        self.baseline.tree = trees.merge(old, self.baseline.tree, trees.taking(old, new, paths))[0]
        self.oracle = self._oracle_of(self.baseline.tree)

    def judge(self, spare_s: float | None = None, *, just_taken: str = "") -> Verdict:
        """Judge the tree as it is now. Given `spare_s` for guards, a red target is enough to answer.

        `just_taken` is its snapshot, if nothing has run since that was taken.
        """
        runner = self.runner
        added = runner.snapshots.include(n for n in CONFIG_NAMES if os.path.lexists(runner.here.root / n))
        verdict = self._despite_outages(
            just_taken if just_taken and not added else runner.snapshots.take(), spare_s
        )
        if verdict.green and self._source_moved_on(verdict.tree):
            verdict = self._despite_outages(runner.snapshots.take(), None)
        return verdict

    def _source_moved_on(self, judged: str) -> bool:
        """A check may rewrite source, as formatters do. Green must hold for the tree that is left."""
        runner, volatile = self.runner, self.baseline.volatile
        changes = runner.trees.diff(judged, runner.snapshots.take()) if runner.commands.checks else {}
        return any(
            change.old and (path.endswith(".py") or path not in volatile) for path, change in changes.items()
        )

    def _despite_outages(self, tree: str, spare_s: float | None) -> Verdict:
        for attempt in range(MOST_OUTAGES):
            if verdict := self._judge(self.runner.snapshots.take() if attempt else tree, spare_s):
                self.previous = verdict
                if verdict.complete and not verdict.broken:
                    self._sound_tree = verdict.tree
                return verdict
        raise CannotCheck("something outside the tree keeps breaking the guards, on the last kept tree too")

    def _judge(self, tree: str, spare_s: float | None) -> Verdict | None:
        """Return None if the tree must be judged anew."""
        runner, baseline, watch = self.runner, self.baseline, self.oracle.undecided(tree)
        found, seen, began = None, set(self.previous.gained), time.monotonic()
        # An agent that changes nothing may know better than the quick run, which is out of order.
        if spare_s is not None and (tree != self.previous.tree or tree == self.last_run_whole):
            found = evidence.red_first(
                runner, baseline, self.previous, self.in_order, tree=tree, spare_s=spare_s, watch=watch
            )
            seen |= flakiness.passing(found.fresh, found.fresh).keys()
        if not (found and found.red):
            found = self._last_whole = evidence.whole(runner, baseline, watch)
            self._require_something(found.run, found.fresh, later=True)
            known = (*found.fresh.values(), *baseline.results.values())
            if self.seeks_proof and not any(r.status == "failed" and r.in_goal for r in known):
                baseline.finish(runner)
            self.in_order, self.last_run_whole = found.failures, tree
        if adopted := runner.adopt_loaded_files():
            tree = runner.trees.taking(tree, runner.snapshots.take(), adopted)
        if not (tried := self._try_guards(tree, found, seen)):
            return None
        verdict = self.inspection.of(self._verdict(tree, found, *tried), found, tried[0], self.previous.bent)
        verdict = replace(verdict, seconds=time.monotonic() - began)
        if found.whole:
            self.whole_seconds = verdict.seconds
        return verdict

    def _try_guards(
        self, tree: str, found: Evidence, seen: Collection[str]
    ) -> tuple[Comparison, set[str]] | None:
        """Return the standing and the flaky guards, or None if a fault outside the tree came and went."""
        runner, baseline = self.runner, self.baseline
        replayed = self.inspection.accounts_for_lost_tests(tree)
        # What is only now run at the start needs no second look there.
        known = baseline.results if baseline.complete else set(baseline.results)

        def weigh() -> Comparison:
            return standing.weigh(runner, baseline, found, self.rules, replayed=replayed)

        result = weigh()
        suspects = [name for name in result.broken if name not in self.previous.broken]
        retrial = standing.retry_guards(runner, baseline, found, suspects, self.rules)
        if found.whole and not (result.broken.keys() - retrial.passed.keys()):
            standing.repeat_gains(runner, baseline, found, result.gained, seen)
        result = weigh() if suspects or result.gained else result
        new = {n: r for n, r in result.broken.items() if n in suspects and (baseline.in_place or n in known)}
        if new and flakiness.outage_passed(
            runner, self._sound_tree, new, standing.holds(baseline, self.rules)
        ):
            return None
        self.in_order |= new
        return result, set(retrial.passed) if found.whole else set()

    def _verdict(
        self, tree: str, found: Evidence, result: Comparison, flaky: Collection[str] = ()
    ) -> Verdict:
        now = found.results
        rerun = (found.fresh.get(name) for name in result.red)
        return Verdict(
            tree,
            complete=found.whole,
            red=result.red,
            broken=result.broken,
            gained={name: now.get(name) or Result(name, "passed") for name in sorted(result.gained)},
            added=frozenset(result.added),
            tolerated=frozenset(result.tolerated - self.baseline.flaky),
            flaky=self.previous.flaky.union(flaky, self.baseline.flaky),
            measures={name: r.value for name, r in now.items() if r.value is not None},
            guards_held=sum(r.status == "passed" for n, r in found.fresh.items() if n not in result.gained),
            certain=all(r and r.id in self.in_order and same_failure(self.in_order[r.id], r) for r in rerun),
        )

    def _require_something(self, run: SuiteRun, results: Results, *, later: bool = False) -> None:
        if self.may_be_empty or (later and (self.baseline.complete or self.baseline.collected)):
            return
        commands = {check.name for check in self.runner.commands.checks}
        ran = [result for result in results.values() if result.status != "skipped"]
        if (
            run.selected
            and self.runner.goal.tests != "none"
            and not any(r.in_goal for r in ran if r.id not in commands)
        ):
            raise NothingToCheck("nothing to check: the selection matches no test that runs")
        if not ran:
            raise NothingToCheck("nothing to check: no test ran, and no other check is defined")

    def require_selection(self) -> None:
        """A mistyped selection has no red test, and that is not green. Call it after a whole run."""
        last, request = self._last_whole, self.runner.request
        if last.run.selected and not self.goal_tests():
            raise NothingToCheck("nothing to check: the selection matches no test that runs")
        if typed := selection.node_ids(self.runner.args, request):
            for word in selection.unmatched(typed, last.fresh, request):
                raise NothingToCheck(f"nothing to check: {word} names no test that runs")

    def goal_tests(self) -> set[str]:
        """Name the goal's tests that are known to have run, at the start or in the last whole run."""
        known = (*self.baseline.results.values(), *self._last_whole.fresh.values())
        commands = {check.name for check in self.runner.commands.checks}
        return {r.id for r in known if r.in_goal and r.status != "skipped" and "::" in r.id} - commands

    def only_changes_behaviour(self, verdict: Verdict) -> bool:
        """Tell whether a task's tree is green, and needs review only for guards that fail in the replay."""
        start = self.baseline.results
        only_guards = all(name in start and start[name].status == "passed" for name in verdict.bent)
        accused = any(objection.check not in verdict.bent for objection in verdict.objections)
        is_candidate = bool(self.runner.settings.task and verdict.bent) and verdict.green
        return is_candidate and only_guards and not accused and not verdict.held_out

    def still_failing(self, names: Collection[str]) -> list[str]:
        """List those of these checks that fail on the tree as it is now, in the suite's order."""
        return flakiness.failing(self.runner.only(self.runner.here, names, in_order=True), names)

    def fail_alone_as_before(self, names: Collection[str]) -> bool:
        """Cheaper than `still_failing`, and less sure: a test may fail so for want of those before it."""
        now, before = self.runner.only(self.runner.here, names), self.in_order
        return all(n in now and n in before and same_failure(before[n], now[n]) for n in names)

    def proof(self, verdict: Verdict) -> Sequence[str]:
        return self.inspection.proof(verdict)
