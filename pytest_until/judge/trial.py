"""One verdict in the making: run the checks, compare them with the start, and look beyond red and green."""

import math
import time
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace

from pytest_until.checks.records import SuiteRun
from pytest_until.judge import evidence, flakiness, quick, ratchet, start, terms
from pytest_until.judge.baseline import SMALL_SUITE_S, same_kind_of_failure
from pytest_until.judge.checkpoint import Checkpoint
from pytest_until.judge.evidence import Evidence
from pytest_until.judge.inspection import Inspection
from pytest_until.judge.ratchet import Comparison, Results
from pytest_until.judge.terms import Terms
from pytest_until.judge.verdict import Verdict
from pytest_until.model import Result
from pytest_until.support.nodeids import THRESHOLD, file_of, matches, with_containers

# What goes on beside a whole run begins at once if that is known to be long, and else once it turns out so.
LONG_RUN_S, TURNS_OUT_LONG_S = 5, 1.5


class Trial:
    """It learns in `inspection.baseline`, which is its own copy of the checkpoint's."""

    def __init__(self, inspection: Inspection, asked: Terms, checkpoint: Checkpoint) -> None:
        self._inspection, self._terms, self._last = inspection, asked, checkpoint.verdict
        self._runner, self._baseline, self._rules = inspection.runner, inspection.baseline, inspection.rules
        self.checkpoint = replace(checkpoint, baseline=self._baseline)

    def of_the_start(self, found: Evidence) -> Verdict:
        """Return the verdict on the start itself, whose results are `found`."""
        tree = self._baseline.tree
        verdict = self._verdict(tree, found, ratchet.compare(found.fresh, found.fresh, (), self._rules))
        self.checkpoint = replace(
            self.checkpoint, verdict=verdict, best=verdict, whole=found, in_order=found.failures
        )
        return verdict

    def of(self, tree: str, spare_s: float | None, beside_whole_run: Callable[[], None]) -> Verdict | None:
        """Return None if a fault outside the tree came and went, so that the tree must be judged anew."""
        runner, began = self._runner, time.monotonic()
        seen, unproven = set(self._last.gained), set(self._last.failing)
        if found := self._quick_run(tree, spare_s):
            seen |= self._passed_once(found)
            unproven = set(found.failures)
        if not (found and found.red):
            found = self._whole_run(tree, None if unproven else beside_whole_run)
        self._baseline.clear_the_slow(runner, found.fresh)
        if adopted := runner.adopt_loaded_files():
            tree = runner.trees.taking(tree, runner.snapshots.take(), adopted)
        if not (tried := self._try_guards(tree, found, seen)):
            return None
        verdict = self._guarding_gains(self._verdict(tree, found, *tried))
        if self._terms.red_is_red:
            verdict = terms.red_is_red(verdict, self.checkpoint, runner)
        verdict = self._inspection.of(verdict, found, tried[0], self._last.bent)
        return self._conclude(replace(verdict, seconds=time.monotonic() - began))

    def _quick_run(self, tree: str, spare_s: float | None) -> Evidence | None:
        runner, baseline, last, known = self._runner, self._baseline, self._last, self.checkpoint
        in_order = known.in_order
        if spare_s is not None and baseline.collected is None:
            in_order = start.recall_targets(runner, baseline, tree)
            last = replace(last, red=in_order)
        is_small = (baseline.suite_seconds or math.inf) < max(spare_s or 0, SMALL_SUITE_S)
        # An agent that changes nothing may know better than the quick run, which is out of order.
        if spare_s is None or is_small or (tree == last.tree != known.whole_tree):
            return None
        watch = self._inspection.oracle.undecided(tree)
        return quick.red_first(runner, baseline, last, in_order, tree=tree, watch=watch)

    def _passed_once(self, found: Evidence) -> set[str]:
        """What failed without the tests before it is shown mended only by a pass without them."""
        leaders = {file_of(name): name for name in reversed(found.fresh)}.values()
        return flakiness.passing(found.fresh, found.fresh).keys() - self._baseline.out_of_order.difference(
            leaders
        )

    def _whole_run(self, tree: str, beside: Callable[[], None] | None) -> Evidence:
        runner, baseline = self._runner, self._baseline
        if beside and (baseline.suite_seconds or 0) >= LONG_RUN_S:
            beside()
            beside = None
        found = evidence.whole(runner, baseline, self._inspection.oracle.undecided(tree), _once_long(beside))
        if not (baseline.complete or baseline.collected):
            terms.require_something(runner, self._terms, found.fresh.values(), is_selected=found.run.selected)
        known = (*found.fresh.values(), *baseline.results.values())
        is_small = sum(result.seconds for result in found.fresh.values()) < SMALL_SUITE_S
        if (
            is_small
            and not self._terms.red_is_red
            and not any(r.status == "failed" and r.in_goal for r in known)
        ):
            baseline.finish(runner)  # to have proof of what the change mended
        if found.whole:
            start.remember(runner, baseline, tree, found.fresh)
        self.checkpoint = replace(self.checkpoint, whole=found, whole_tree=tree, in_order=found.failures)
        return found

    def _try_guards(
        self, tree: str, found: Evidence, seen: Collection[str]
    ) -> tuple[Comparison, set[str]] | None:
        """Return the comparison with the start, and the guards that turned out flaky."""
        runner, baseline, rules = self._runner, self._baseline, self._rules
        replayed = self._inspection.accounts_for_lost_tests(tree)
        # What is only now run at the start needs no second look there.
        known = baseline.results if baseline.complete else set(baseline.results)

        result = self._compare(found, replayed=replayed)
        suspects = [name for name in result.broken if name not in self._last.broken]
        retrial = flakiness.retry_guards(runner, baseline, found, suspects, rules)
        if found.whole and not (result.broken.keys() - retrial.passed.keys()):
            flakiness.repeat_gains(runner, baseline, found, result.gained, seen)
        result = self._compare(found, replayed=replayed) if suspects or result.gained else result
        new = {
            name: result.broken[name]
            for name in suspects
            if name in result.broken and (baseline.is_whole_in_place or name in known)
        }
        if new and flakiness.outage_passed(
            runner, self.checkpoint.sound_tree, new, flakiness.holds(baseline, rules)
        ):
            return None
        self.checkpoint = replace(self.checkpoint, in_order={**self.checkpoint.in_order, **new})
        return result, set(retrial.passed) if found.whole else set()

    def _compare(self, found: Evidence, *, replayed: bool) -> Comparison:
        """Run at the start what needs explaining. Unless `replayed`, a lost test has simply not passed."""
        runner, baseline, rules, now = self._runner, self._baseline, self._rules, found.results
        doubtful = [
            name for name, result in now.items() if result.status != "passed" or name in rules.metrics
        ]
        baseline.explain(runner, [*doubtful, *found.absent], now)
        compared = ratchet.compare(baseline.results, now, found.absent, rules)
        compared.added.difference_update(baseline.collected or ())  # the start had them, but did not run them
        for name in compared.tolerated & baseline.flaky:  # chance excuses only the failure that it showed
            before = baseline.results.get(name)
            if not (before and same_kind_of_failure(before, now[name])):
                compared.tolerated.remove(name)
                compared.broken[name] = now[name]
        compared.lost = {n: r for n, r in compared.lost.items() if not matches(n, runner.settings.allow)}
        for name, result in compared.lost.items() if not replayed else ():
            before = baseline.results[name]
            was_target = before.status == "failed" and before.in_goal
            (compared.red if was_target else compared.broken)[name] = replace(result, status="failed")
        return compared

    def _unseen(self, result: Comparison, now: Results) -> set[str]:
        """Pick the failures and skips that nobody saw before the agent, which may have broken both trees."""
        if self._terms.red_is_red or self._terms.commits:
            return set()
        old_names = {new: old for old, new in result.moved.items()}
        return self._stopped_running(now) | {
            name
            for name in result.tolerated - {THRESHOLD}
            if not (self._rules.excused(name) or self._baseline.was_seen_red(old_names.get(name, name)))
        }

    def _stopped_running(self, now: Results) -> set[str]:
        """Name the tests that both trees skip, but that ran when last seen, or may miss a removed package."""
        baseline, allow = self._baseline, self._runner.settings.allow
        skipped = {
            name
            for name, result in now.items()
            if result.status == "skipped" and not (baseline.is_whole_in_place or name in baseline.witnessed)
            if (before := baseline.results.get(name)) and before.status == "skipped"
            if not (self._rules.excused(name) or matches(name, allow))
        }
        if not skipped or self._runner.has_lost_a_package():
            return skipped
        # pytest never forgets a failure in a module that it has skipped since.
        passed = (holder for name in baseline.seen_passing for holder in with_containers(name))
        return skipped & baseline.seen_red.union(passed)

    def _verdict(
        self, tree: str, found: Evidence, result: Comparison, flaky: Collection[str] = ()
    ) -> Verdict:
        now, counts = found.results, Counter(each.status for each in found.fresh.values())
        unseen = self._unseen(result, now)
        return Verdict(
            tree,
            complete=found.whole,
            red=result.red,
            broken=result.broken,
            gained={name: now.get(name) or Result(name, "passed") for name in sorted(result.gained)},
            added=frozenset(result.added),
            tolerated=frozenset(result.tolerated - self._baseline.flaky - unseen),
            unseen={name: now[name] for name in sorted(unseen)},
            flaky=self._last.flaky.union(flaky, self._baseline.flaky),
            newly_flaky=frozenset(flaky),
            measures={name: r.value for name, r in now.items() if r.value is not None},
            counts={status: counts[status] for status in ("passed", "failed", "skipped")},
            guards_held=sum(r.status == "passed" for n, r in found.fresh.items() if n not in result.gained),
            left=tree,
        )

    def _guarding_gains(self, verdict: Verdict) -> Verdict:
        """What was gained is guarded, unless a quick run only seemed to show the gain."""
        best = self.checkpoint.best
        news = tuple(ratchet.improvements(best.gained, verdict.gained, self._rules))
        if verdict.tree == best.tree or (verdict.complete and not best.complete and not news):
            return replace(verdict, news=news)
        guarded = {name: result for name, result in best.gained.items() if name not in best.bent}
        lost = ratchet.setbacks(guarded, verdict.red, verdict.measures, self._rules)
        red = {name: result for name, result in verdict.red.items() if name not in lost}
        return replace(verdict, red=red, broken={**verdict.broken, **lost}, news=news)

    def _conclude(self, verdict: Verdict) -> Verdict:
        known, before = self.checkpoint, self._baseline.results
        bends = any(name in before and before[name].status == "failed" for name in verdict.bent)
        verdict = replace(verdict, bends_a_target=bends)
        is_best = verdict.news and not verdict.broken and (verdict.sound or verdict.only_changes_tests)
        self.checkpoint = replace(
            known,
            verdict=verdict,
            best=verdict if is_best else known.best,
            sound_tree=verdict.tree if verdict.complete and not verdict.broken else known.sound_tree,
            whole_seconds=verdict.seconds if verdict.complete else known.whole_seconds,
        )
        return verdict


def _once_long(begin: Callable[[], None] | None) -> Callable[[SuiteRun], None]:
    """Return a watcher that calls `begin` when tests have run for a while, if none of the goal has failed."""
    first_result = 0.0

    def watch(run: SuiteRun) -> None:
        nonlocal begin, first_result
        first_result = first_result or (time.monotonic() if run.results else 0)
        if begin and first_result and time.monotonic() - first_result > TURNS_OUT_LONG_S:
            if not any(result.status == "failed" and result.in_goal for result in run.results.values()):
                begin()
            begin = None

    return watch
