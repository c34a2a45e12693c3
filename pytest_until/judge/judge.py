"""The only way to a verdict. Every front end asks the `Judge`, and none has judging logic of its own."""

import os
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import lru_cache, partial

from pytest_until.checks import layout
from pytest_until.checks.runner import CheckRunner
from pytest_until.events import MAX_NAMES, Surveyed
from pytest_until.judge import by_products, command_replay, terms
from pytest_until.judge import start as the_start
from pytest_until.judge.baseline import Baseline
from pytest_until.judge.checkpoint import Checkpoint
from pytest_until.judge.evidence import Evidence
from pytest_until.judge.holdout import Holdout
from pytest_until.judge.hooks import Hooks
from pytest_until.judge.inspection import Inspection
from pytest_until.judge.lab import RunnerLab
from pytest_until.judge.oracle import EVERYTHING, Oracle
from pytest_until.judge.ratchet import Rules, aliases
from pytest_until.judge.terms import Terms
from pytest_until.judge.trial import Trial
from pytest_until.judge.verdict import Verdict
from pytest_until.model import CannotCheck, Lab, MetricCheck, Result, UntilError, UsageError
from pytest_until.request import CONFIG_NAMES
from pytest_until.support import interrupts
from pytest_until.support.nodeids import STARTUP, matches

MOST_OUTAGES = 3
LONGEST_GLANCE_S = 15  # a client waits for it
Judged = tuple[Verdict, Checkpoint]


class Judge:
    """Judges the runner's tree against a checkpoint's start, and learns of the start as it needs to."""

    def __init__(self, runner: CheckRunner, hooks: Hooks, start: str, asked: Terms) -> None:
        self._runner, self._hooks, self._terms = runner, hooks, asked
        self._holdout = Holdout(runner, start)
        self._oracle = lru_cache(1)(self._read_oracle)

    def begin(self, start: str) -> Checkpoint:
        """Return the checkpoint of a start on which nothing has run, and which work may have followed."""
        seen = self._runner.caches.read()
        return Checkpoint.at(
            Baseline(start, seen_red=set(seen.red_before), seen_passing=set(seen.passed_before))
        )

    def glance(self, start: str) -> Checkpoint:
        """Learn only what is red before an agent works on the runner's tree, which is `start`.

        No result is kept, since this may run in a sandbox where tests do otherwise.
        """
        runner = self._runner
        baseline = the_start.as_last_seen(runner, start)
        if runner.goal.tests == "none" or the_start.has_selection(runner):
            with (
                suppress(interrupts.OutOfTime, UntilError),
                interrupts.deadline(time.time() + LONGEST_GLANCE_S),
            ):
                results = the_start.glance(runner).results
                failed = {name for name, result in results.items() if result.status == "failed"}
                baseline.seen_red = failed | baseline.seen_red.difference(results)
                passed = {name for name, result in results.items() if result.status == "passed"}
                baseline.seen_passing = passed | baseline.seen_passing.difference(results)
            self._take_in_what_was_written(baseline)
        the_start.remember_the_start(runner, baseline)
        return Checkpoint.at(baseline)

    def survey(self, start: str, *, after_work: bool = False) -> Judged:
        """Run the checks at the start: in the runner's own tree, if that is still the start.

        Where the terms allow it, this ends once a target is known, with a verdict that is not complete.
        `after_work` on this start, what fails now is not taken to have failed before that work.
        """
        runner, began = self._runner, time.monotonic()
        in_place = runner.snapshots.take() == start
        baseline = the_start.as_last_seen(runner, start) if in_place else self.begin(start).baseline
        if in_place and self._terms.starts_early:
            run = the_start.until_a_target(runner, baseline)
        else:
            run = baseline.survey(runner, runner.here if in_place else runner.place("start", start))
        if baseline.complete:
            terms.require_something(runner, self._terms, baseline.results.values(), is_selected=run.selected)
        if in_place:
            self._take_in_what_was_written(baseline)
            if after_work:
                before = self.begin(start).baseline
                baseline.seen_red, baseline.seen_passing = before.seen_red, before.seen_passing
            the_start.remember_the_start(runner, baseline)
        if baseline.is_whole_in_place:
            the_start.remember(runner, baseline, baseline.tree, baseline.results)
        if self._terms.flaky_is_red and baseline.complete:
            baseline.make_flaky_the_target(self._rules(baseline).excused)
        found = Evidence(baseline.results, baseline.complete, collected=baseline.collected or [], run=run)
        verdict, checkpoint = self._of_the_start(baseline, found)
        if verdict.green:
            verdict = replace(verdict, held_out=self._holdout.failures(runner, baseline.tree))
        verdict = self._on_its_terms(verdict, checkpoint)
        checkpoint, seconds = checkpoint.back_to(verdict, verdict), time.monotonic() - began
        if baseline.complete:
            checkpoint = replace(checkpoint, whole_seconds=seconds)
        else:
            checkpoint = replace(checkpoint, whole_seconds=baseline.suite_seconds or 0, whole_tree="")
        self._tell_of_survey(checkpoint, seconds)
        return verdict, checkpoint

    def judge(
        self,
        tree: str,
        checkpoint: Checkpoint,
        *,
        spare_s: float | None = None,
        task: str = "",
        beside_whole_run: Callable[[], None] = lambda: None,
    ) -> Judged:
        """Judge the runner's tree, whose snapshot is `tree`. Given `spare_s`, a red target is enough."""
        attempt = partial(self._despite_outages, task=task, beside_whole_run=beside_whole_run)
        limit_s = self._terms.limit_s
        try:
            with interrupts.deadline(time.time() + limit_s) if limit_s else nullcontext():
                verdict, checkpoint = attempt(self._with_configuration(tree), checkpoint, spare_s)
                may_stand = verdict.green or (self._terms.commits and not verdict.broken)
                if may_stand and self._has_moved_on(verdict, checkpoint):
                    first = verdict
                    verdict, checkpoint = attempt(verdict.left, checkpoint, None)
                    news, tidied = (*first.news, *verdict.news), (*first.tidied, *verdict.tidied)
                    verdict = replace(verdict, news=tuple(dict.fromkeys(news)), tidied=tidied)
        except interrupts.OutOfTime:
            if not limit_s:
                raise
            message = f"they did not finish in {limit_s:.0f} s: something hangs, or is far too slow"
            late = Result("pytest and the other checks", "failed", message=message)
            return Verdict(tree, complete=False, red={late.id: late}, left=tree), checkpoint
        verdict = self._on_its_terms(verdict, checkpoint) if verdict.complete else verdict
        return verdict, replace(checkpoint, verdict=verdict)

    def advance(self, checkpoint: Checkpoint, tree: str) -> Checkpoint:
        """Start anew from `tree`, with the results of the last whole run as its guards and targets."""
        last, clock = checkpoint.whole, self._runner.clock
        clock.learn(result for result in last.fresh.values() if result.id not in clock.limits)
        baseline = replace(checkpoint.baseline.copy(), tree=tree, in_place=True, complete=True)
        baseline.results, baseline.collected = dict(last.fresh), last.collected
        baseline.collect_seconds = last.run.collect_seconds
        verdict, after = self._of_the_start(baseline, last)
        verdict = replace(verdict, held_out=checkpoint.verdict.held_out)
        return replace(after.back_to(verdict, verdict), whole_seconds=checkpoint.whole_seconds)

    def changed(self, old: str, new: str, checkpoint: Checkpoint) -> list[str]:
        """List the files that differ, without those that every run of the checks writes."""
        unwanted = checkpoint.baseline.by_products
        return [path for path in self._runner.trees.diff(old, new) if path not in unwanted]

    def proof(self, checkpoint: Checkpoint) -> Sequence[str]:
        """Run the new tests on the start's source, and list the checks that are red there and green now."""
        whole = checkpoint.whole
        proof = self._inspection(checkpoint.baseline.copy(), "").proof(checkpoint.verdict, whole.fresh)
        todays_id = aliases(whole.run.collected, whole.collected)
        return [todays_id.get(name, name) for name in proof]

    def fails_without(self, paths: Collection[str], checkpoint: Checkpoint) -> str:
        """Run the checks on the last verdict's tree without these files. Name one that needs them, if any."""
        runner, verdict = self._runner, checkpoint.verdict
        return by_products.first_to_need(runner, verdict.tree, paths, checkpoint.whole.fresh)

    def may_be_refused(self, tree: str, checkpoint: Checkpoint) -> bool:
        """Tell, without running anything, whether a change takes from the oracle, or meets an objection."""
        view, trees = self._oracle(checkpoint.start).view(tree, EVERYTHING), self._runner.trees
        if trees.removes_lines(view, tree, [p for p, change in trees.diff(view, tree).items() if change.old]):
            return True
        return self._inspection(checkpoint.baseline, "").objects_on_reading(tree)

    def require_seeing_copies(self, checkpoint: Checkpoint) -> None:
        command_replay.require_seeing_copies(self._runner, self.oracle(checkpoint))

    def lab(self, checkpoint: Checkpoint) -> Lab:
        return RunnerLab(self._runner, self.oracle(checkpoint))

    def oracle(self, checkpoint: Checkpoint) -> Oracle:
        return self._oracle(checkpoint.start)

    def _read_oracle(self, start: str) -> Oracle:
        runner = self._runner
        checks, defining = runner.commands.checks, self._hooks.check_files
        return Oracle(runner.trees, start, runner.facts, checks, defining, runner.request.python)

    def _rules(self, baseline: Baseline) -> Rules:
        known_red, checks = self._runner.settings.known_red, self._runner.commands.checks

        def excused(name: str) -> bool:
            start = baseline.results.get(name)
            may_be_red = not start or start.status == "failed"  # otherwise it is a guard like any other
            is_known = matches(name, known_red) or self._runner.not_judged.get(name, False)
            return name in baseline.flaky or (may_be_red and is_known)

        metrics = {check.name: check for check in checks if isinstance(check, MetricCheck)}
        return Rules(metrics, excused, self._terms.commits, baseline.in_place)

    def _inspection(self, baseline: Baseline, task: str) -> Inspection:
        runner, oracle, rules = self._runner, self._oracle(baseline.tree), self._rules(baseline)
        task = task or runner.settings.task
        return Inspection(runner, oracle, baseline, rules, self._holdout, self._hooks.objections, task)

    def _of_the_start(self, baseline: Baseline, found: Evidence) -> Judged:
        trial = Trial(self._inspection(baseline, ""), self._terms, Checkpoint.at(baseline))
        return trial.of_the_start(found), trial.checkpoint

    def _with_configuration(self, tree: str) -> str:
        """A configuration file steers the checks even if git ignores it. In a copy, it is the user's."""
        if self._runner.copy:
            return tree
        root, snapshots = self._runner.here.root, self._runner.snapshots
        is_new = snapshots.include(name for name in CONFIG_NAMES if os.path.lexists(root / name))
        return snapshots.take() if is_new else tree

    def _despite_outages(
        self,
        tree: str,
        checkpoint: Checkpoint,
        spare_s: float | None,
        *,
        task: str,
        beside_whole_run: Callable[[], None],
    ) -> Judged:
        baseline, began = checkpoint.baseline.copy(), time.time()
        for _ in range(MOST_OUTAGES):
            trial = Trial(self._inspection(baseline, task), self._terms, checkpoint)
            try:
                verdict = trial.of(tree, spare_s, beside_whole_run)
            except UsageError:
                # pytest's first refusal is the user's mistake only if it refuses the start's tree too.
                is_first = checkpoint.baseline.collected is None and not self._terms.red_is_red
                if not is_first or baseline.collected is None or STARTUP in baseline.results:
                    raise
                checkpoint, verdict = trial.checkpoint, None
            if verdict:
                return self._sort_out_writes(verdict, trial.checkpoint, began)
            tree = self._runner.snapshots.take()
        raise CannotCheck("something outside the tree keeps breaking the guards, on the last kept tree too")

    def _sort_out_writes(self, verdict: Verdict, checkpoint: Checkpoint, began: float) -> Judged:
        """Tell the files that the checks rewrote, which join the work, from their by-products."""
        runner, baseline, left = self._runner, checkpoint.baseline, self._runner.snapshots.take()
        changes = runner.trees.diff(verdict.tree, left) if runner.copy else {}  # in place, anyone may write
        if runner.copy and verdict.complete and not self._terms.commits:
            unchanged = baseline.by_products.difference(changes)
            baseline.adopted |= by_products.that_are_work(
                runner, unchanged, baseline.tree, verdict.tree, began
            )
        edited = {path for path, change in changes.items() if change.old} - baseline.by_products
        baseline.volatile |= {path for path, change in changes.items() if not change.old}
        if self._terms.commits and edited:  # a commit must not hold a log that every run writes anew
            suspects = edited - runner.trees.diff(baseline.tree, verdict.tree).keys()
            baseline.volatile |= by_products.find(runner, verdict.tree, left, suspects)
        verdict = replace(verdict, left=left, tidied=tuple(sorted(edited - baseline.by_products)))
        return verdict, replace(checkpoint, verdict=verdict)

    def _take_in_what_was_written(self, baseline: Baseline) -> None:
        """Let what the first run left behind join the start."""
        runner, before = self._runner, baseline.tree
        runner.adopt_loaded_files()
        baseline.tree = runner.snapshots.take()
        changes = runner.trees.diff(before, baseline.tree)
        baseline.volatile = set(changes)
        if self._terms.commits:
            edited = {path for path, change in changes.items() if change.old}
            baseline.volatile -= edited - by_products.find(runner, before, baseline.tree, edited)

    def _has_moved_on(self, verdict: Verdict, checkpoint: Checkpoint) -> bool:
        """Tell whether code was edited while the checks ran. Green must hold for the tree that is left."""
        runner, volatile = self._runner, checkpoint.baseline.by_products
        if runner.copy and volatile:  # only another run shows whether a formatter tidied the agent's edit
            edited = runner.trees.diff(checkpoint.start, verdict.tree).keys()
            volatile = volatile - (edited & runner.trees.files(runner.start))
        return any(
            layout.CODE.search(path) or (change.old and runner.commands.checks)
            for path, change in runner.trees.diff(verdict.tree, verdict.left).items()
            if path not in volatile and (change.old or self.oracle(checkpoint).role(path) == "test")
        )

    def _on_its_terms(self, verdict: Verdict, checkpoint: Checkpoint) -> Verdict:
        verdict = terms.with_selection(verdict, checkpoint, self._runner, self._terms)
        terms.require_a_pass(verdict, checkpoint, self._runner)
        return verdict

    def _tell_of_survey(self, checkpoint: Checkpoint, seconds: float) -> None:
        runner, verdict, baseline = self._runner, checkpoint.verdict, checkpoint.baseline
        survey = Surveyed(
            tuple(verdict.red)[:MAX_NAMES],
            len(verdict.red),
            verdict.guards_held,
            len(verdict.tolerated),
            tuple(sorted(baseline.flaky | baseline.unsteady)),
            seconds,
            verdict.complete,
            verdict.counts["skipped"],
            verdict.measures,
        )
        runner.journal.record(survey)
        if advice := runner.xdist_advice(baseline.results.values()):
            runner.journal.note(advice)
