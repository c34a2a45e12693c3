"""One verdict in the making: run the checks, compare them with the start, and look beyond red and green."""

import time
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace

from pytest_until.judge import evidence, flakiness, ratchet, standing, terms
from pytest_until.judge.checkpoint import Checkpoint
from pytest_until.judge.evidence import Evidence
from pytest_until.judge.inspection import Inspection
from pytest_until.judge.ratchet import Comparison
from pytest_until.judge.terms import Terms
from pytest_until.judge.verdict import Verdict
from pytest_until.model import Result

SMALL_SUITE_S = 2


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

    def of(self, tree: str, spare_s: float | None, before_whole_run: Callable[[], None]) -> Verdict | None:
        """Return None if a fault outside the tree came and went, so that the tree must be judged anew."""
        runner, began = self._runner, time.monotonic()
        seen = set(self._last.gained)
        if found := self._quick_run(tree, spare_s):
            seen |= flakiness.passing(found.fresh, found.fresh).keys()
        if not (found and found.red):
            before_whole_run()
            found = self._whole_run(tree)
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
        known = self.checkpoint
        # An agent that changes nothing may know better than the quick run, which is out of order.
        if spare_s is None or (tree == self._last.tree != known.whole_tree):
            return None
        watch = self._inspection.oracle.undecided(tree)
        return evidence.red_first(
            self._runner, self._baseline, self._last, known.in_order, tree=tree, spare_s=spare_s, watch=watch
        )

    def _whole_run(self, tree: str) -> Evidence:
        runner, baseline = self._runner, self._baseline
        found = evidence.whole(runner, baseline, self._inspection.oracle.undecided(tree))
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

        def compare() -> Comparison:
            return standing.weigh(runner, baseline, found, rules, replayed=replayed)

        result = compare()
        suspects = [name for name in result.broken if name not in self._last.broken]
        retrial = standing.retry_guards(runner, baseline, found, suspects, rules)
        if found.whole and not (result.broken.keys() - retrial.passed.keys()):
            standing.repeat_gains(runner, baseline, found, result.gained, seen)
        result = compare() if suspects or result.gained else result
        new = {n: r for n, r in result.broken.items() if n in suspects and (baseline.in_place or n in known)}
        if new and flakiness.outage_passed(
            runner, self.checkpoint.sound_tree, new, standing.holds(baseline, rules)
        ):
            return None
        self.checkpoint = replace(self.checkpoint, in_order={**self.checkpoint.in_order, **new})
        return result, set(retrial.passed) if found.whole else set()

    def _verdict(
        self, tree: str, found: Evidence, result: Comparison, flaky: Collection[str] = ()
    ) -> Verdict:
        now, counts = found.results, Counter(each.status for each in found.fresh.values())
        return Verdict(
            tree,
            complete=found.whole,
            red=result.red,
            broken=result.broken,
            gained={name: now.get(name) or Result(name, "passed") for name in sorted(result.gained)},
            added=frozenset(result.added),
            tolerated=frozenset(result.tolerated - self._baseline.flaky),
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
        known, start = self.checkpoint, self._baseline.results
        bends = any(name in start and start[name].status == "failed" for name in verdict.bent)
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
