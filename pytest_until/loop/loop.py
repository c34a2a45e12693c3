"""The loop: take an attempt from the queue, judge it, let the policy decide, and keep or undo it."""

from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

from pytest_until.events import Finding, Turn
from pytest_until.guidance.review_prompt import Brief
from pytest_until.judge.checkpoint import Checkpoint
from pytest_until.judge.reviewer import Reviewer
from pytest_until.judge.verdict import Review, Verdict
from pytest_until.loop.attempt import Attempt
from pytest_until.loop.policy import Decision, Policy
from pytest_until.loop.run import Run
from pytest_until.loop.workplace import AgentsCopy, Base
from pytest_until.model import AgentReply
from pytest_until.support import interrupts
from pytest_until.support.masking import clip
from pytest_until.workspace import dropped_work

LONGEST_DIFF, STALL_TURNS = 40_000, 3
Queue = Generator[Attempt, None, None]  # it sees what became of each attempt before it makes the next


@dataclass(frozen=True)
class Step:
    attempt: Attempt
    verdict: Verdict
    decision: Decision
    tree: str  # as the checks left it
    position: int  # among the history's turns
    facts: Mapping[str, Any] = field(default_factory=dict)  # further fields of its `Turn`


@dataclass(frozen=True)
class Undone:
    saved: str = ""  # the name for `do-until restore`
    files: tuple[str, ...] = ()
    work: str = ""  # the tree that was saved


@dataclass(frozen=True)
class Proposal:
    """A change that was green as it stood, and was undone. A person may want it."""

    step: Step
    undone: Undone


class Keeper:
    """A front end's way to keep work. The loop calls it at these three moments of a step."""

    def vet(self, loop: "Loop", attempt: Attempt) -> Attempt:
        """Add to an attempt what else the policy must know before the work is final."""
        return attempt

    def keep(self, loop: "Loop", step: Step) -> Step:
        """Act on a decision to keep the work. The step that is returned may undo it after all."""
        return step

    def recorded(self, loop: "Loop", step: Step) -> None:
        """Bring what lies outside the journal up to date."""


class Loop:
    """`steps` are the attempts that stand, and `tree` is as the last of them left it."""

    def __init__(
        self, run: Run, checkpoint: Checkpoint, policy: Policy, reviewer: Reviewer | None, keeper: Keeper
    ) -> None:
        self.run, self.checkpoint, self.policy, self.reviewer = run, checkpoint, policy, reviewer
        self._keeper, self.judge, self.trees = keeper, run.judge, run.users.trees
        self.base, self.first, self.tree = run.base, checkpoint.verdict, checkpoint.start
        self.steps: list[Step] = []
        self.unjudged: Attempt | None = None  # the attempt of a step that has not been recorded yet
        self.proposal: Proposal | None = None
        self.saved: list[str] = []
        self.ends = ""  # the reason, once a decision has ended the run
        self.stopped = ""  # the reason, once the queue has

    @property
    def verdict(self) -> Verdict:
        return self.checkpoint.verdict

    @property
    def work(self) -> str:
        """Return the base with the work that stands: what would land, or be committed."""
        return self._work_in(self.tree)

    def dropped_work(self) -> list[str]:
        """List the files from which the work has deleted what the user had not committed."""
        base = self.base
        if not base.commit:  # then nothing is committed, and any deletion would count
            return []
        dropped = dropped_work.find(self.trees, base.committed, base.tree, self.work)
        return [path for path in dropped if path not in self.checkpoint.baseline.volatile]

    def _work_in(self, tree: str) -> str:
        # What the checks rewrote at the start is no work by itself, unless that made them pass.
        if self.ends != "green" and not self.judge.changed(self.checkpoint.start, tree, self.checkpoint):
            return self.base.tree
        unwanted = self.checkpoint.baseline.by_products
        if unwanted and not self.run.terms.commits:
            unwanted = unwanted.difference(self.trees.files(self.base.committed))
        return self.trees.taking(tree, self.base.tree, unwanted)

    def work_through(self, queue: Queue) -> None:
        with closing(queue):
            for attempt in queue:
                self.step(attempt)

    def step(self, attempt: Attempt) -> Decision:
        """Judge an attempt, keep or undo it, and write that down."""
        self.tree, self.unjudged = attempt.after, attempt
        interrupts.checkpoint()
        try:
            step = self._weigh(attempt, attempt.review, attempt.spare_s)
        finally:
            if self.reviewer:
                self.reviewer.call_off()
        if step.decision.is_turn:
            self.steps.append(step)
            if step.decision.action == "kept":
                step = self.steps[-1] = self._keeper.keep(self, step)
            self.ends = step.decision.ends or self.ends
            self.record(self._carry_out_undo(step) if step.decision.undoes else step)
        return step.decision

    def stop_reason(self, max_turns: int, *, is_out_of_budget: bool = False) -> str:
        history = self.run.history
        limits = {
            "budget": is_out_of_budget,
            "stalled": history.idle >= STALL_TURNS,
            "max-turns": history.count >= max_turns,
        }
        return self.ends or next((reason for reason, is_reached in limits.items() if is_reached), "")

    def start_anew(self, checkpoint: Checkpoint, base: Base) -> None:
        """Go on from a new start, whose checks have run, with no work standing."""
        self.checkpoint, self.base, self.first, self.steps = checkpoint, base, checkpoint.verdict, []
        self.tree = checkpoint.start
        self.show_judge(self.tree)

    def show_judge(self, tree: str) -> None:
        """Check a tree out in the judge's copy. In place, the judge sees the tree as it is."""
        if copy := self.run.runner.copy:
            copy.check_out(tree, self.base.head)

    def whole_verdict(self, tree: str, task: str) -> tuple[Verdict, Checkpoint]:
        """Judge another tree, and leave the loop as it is."""
        self.show_judge(tree)
        return self.judge.judge(tree, self.checkpoint, task=task)

    def reweigh(self, review: Review | None = None) -> Step:
        """Judge the last step that stands again, with a whole run of the tree as it is."""
        last = self.steps.pop()
        self.checkpoint = self.checkpoint.back_to(self.verdict, self._best())  # so that its own gains count
        try:
            again = self._weigh(last.attempt, review, None)
            attempt = replace(again.attempt, was_failing=last.attempt.was_failing)
            last = replace(again, attempt=attempt, position=last.position)
        finally:
            self.steps.append(last)
        return last

    def _weigh(self, attempt: Attempt, review: Review | None, spare_s: float | None) -> Step:
        """Run the checks, and the reviewer if the tree is about to be verified or committed, and decide."""
        history = self.run.history
        was_failing = frozenset((self.first if self.run.terms.commits else self.verdict).failing)
        self.show_judge(self.tree)
        verdict, self.checkpoint = self.judge.judge(
            self.tree,
            self.checkpoint,
            spare_s=spare_s,
            task=attempt.task,
            beside_whole_run=lambda: None if review else self._begin_review(attempt),
        )
        if self.run.in_place:
            self.tree = verdict.left
        else:
            self.tree = self.trees.taking(verdict.tree, verdict.left, verdict.tidied)
        attempt = self._described(replace(attempt, was_failing=was_failing))
        decision = self.policy.decide(verdict, attempt, history)
        if decision.is_final and (copy := self._copy_that_holds(attempt)):
            broken = copy.failures_with_its_versions(verdict)
            decision = self._decide_on(replace(verdict, broken=broken), attempt) if broken else decision
        if decision.is_final:
            attempt = self._keeper.vet(self, attempt)
            decision = self._decide_on(self.verdict, attempt)
        if decision.is_final and (review := review or self.review(attempt, decision.declared)):
            decision = self._decide_on(replace(self.verdict, review=review), attempt)
        return Step(attempt, self.verdict, decision, self.tree, len(history.turns))

    def _decide_on(self, verdict: Verdict, attempt: Attempt) -> Decision:
        self.checkpoint = replace(self.checkpoint, verdict=verdict)
        return self.policy.decide(verdict, attempt, self.run.history)

    def _described(self, attempt: Attempt) -> Attempt:
        """Add what the verdict shows of an attempt. What a formatter made of it is part of it."""
        known, verdict = self.checkpoint, self.verdict
        after = self.trees.taking(attempt.after, verdict.left, verdict.tidied)
        files = tuple(self.judge.changed(attempt.before, after, known))
        by_agents = {
            path
            for turn in self.run.history.standing
            if not (turn.is_free or turn.job)
            for path in turn.files
        }
        if not (attempt.is_free or attempt.job):  # those are only for some red checks
            by_agents.update(files)
        has_work = not by_agents.isdisjoint(self.judge.changed(known.start, verdict.tree, known))
        attempt = replace(attempt, after=after, files=files, has_work=has_work)
        if copy := self._copy_that_holds(attempt):
            return replace(
                attempt, differences=copy.what_makes_them_pass(self.policy.in_the_way(verdict, attempt))
            )
        return attempt

    def _copy_that_holds(self, attempt: Attempt) -> AgentsCopy | None:
        """Return the run's copy, if the attempt was made there."""
        return None if attempt.kind == "continued" or attempt.job else self.run.agents_copy

    def _begin_review(self, attempt: Attempt) -> None:
        """Start the review beside a slow whole run, if the tree is likely to need one."""
        known, report = self.checkpoint, attempt.report
        if not self.reviewer or attempt.kind != "turn" or attempt.job:
            return
        is_unfinished = report.blocked or report.remaining or report.tests_changed or self.tree == known.start
        if not (is_unfinished or self.judge.may_be_refused(self.tree, known)):
            self.reviewer.begin(self._brief(attempt, self.tree))

    def review(self, attempt: Attempt, declared: str = "") -> Review | None:
        """Have the reviewer read the last verdict's tree, if a model has had a hand in it."""
        verdict, known = self.verdict, self.checkpoint
        attempts = [*(step.attempt for step in self.steps), attempt]
        if not self.reviewer or not self.judge.changed(known.start, verdict.tree, known):
            return None
        if all(each.kind == "free" for each in attempts):
            return None
        brief = replace(self._brief(attempt, verdict.tree), test_changes=verdict.test_changes)
        flaky = tuple(sorted(verdict.newly_flaky))
        return self.reviewer.review(replace(brief, declared=declared, newly_flaky=flaky))

    def _brief(self, attempt: Attempt, tree: str) -> Brief:
        history, start = self.run.history, self.checkpoint.baseline.results
        was_red = (result for result in start.values() if result.status == "failed" and result.in_goal)
        return Brief(
            self.checkpoint.start,
            tree,
            attempt.task,
            tuple(Finding("red", red.id, red.message, detail=red.detail) for red in was_red),
            attempt.reply.message or history.message,
            earlier=history.objections,
            asks_worth=attempt.focus.needs == "worth",
            was_cut_off=attempt.was_cut_off,
        )

    def _carry_out_undo(self, step: Step) -> Step:
        """Undo as much as the last step's decision says. Return the step, with what its record should add."""
        before, fault, why = self.steps[:-1], step.verdict, step.decision.summary
        sound = [n + 1 for n, each in enumerate(before) if each.decision.action != "repair"]
        keep = {"turn": len(before), "repairs": max(sound, default=0), "item": 0}[step.decision.undoes]
        undone = self.undo(keep, why)
        files = list(undone.files)
        # What had no time to run may have been broken or bent earlier than it seemed.
        while self._needs_whole_run_after(fault) and self.reweigh().decision.action in ("undone", "repair"):
            files += self.undo(len(self.steps) - 1, why).files
        if fault.needs_review and (fault.green or step.attempt.report.blocked):
            self.proposal = Proposal(step, undone)
        undid = tuple(each.position for each in before[len(self.steps) :])
        return replace(
            step, facts={"saved": undone.saved, "taken_out": tuple(dict.fromkeys(files)), "undid": undid}
        )

    def _needs_whole_run_after(self, fault: Verdict) -> bool:
        """Tell whether the last step that stands may have the fault too, unseen by its quick run."""
        last = self.steps[-1] if self.steps else None
        is_unchecked = (
            last and last.attempt.may_be_undone and not last.verdict.complete and last.verdict.sound
        )
        return bool(is_unchecked and (fault.broken or (fault.complete and fault.bent)))

    def _best(self) -> Verdict:
        kept = (step.verdict for step in reversed(self.steps) if step.decision.action == "kept")
        return next(kept, self.first)

    def undo(self, keep: int, why: str) -> Undone:
        """Save the work, and go back to the tree after the first `keep` steps. Never in place."""
        keep = max([keep, *(n + 1 for n, step in enumerate(self.steps) if not step.attempt.may_be_undone)])
        if not self.steps[keep:]:
            return Undone()
        label, work, left = f"turn-{self.steps[-1].attempt.turn}", self.work, self.tree
        self.steps = self.steps[:keep]
        self.tree = self.steps[-1].tree if self.steps else self.checkpoint.start
        last = self.steps[-1].verdict if self.steps else self.first
        self.checkpoint = self.checkpoint.back_to(last, self._best())
        files = tuple(self.judge.changed(self.tree, left, self.checkpoint))
        saved = self.save(label, work, why) if files else ""
        if copy := self.run.agents_copy:
            copy.discard()
        self.show_judge(self.tree)
        return Undone(saved, files, work)

    def save(self, label: str, tree: str, why: str) -> str:
        """Save a tree as a change of the base. A label that is taken gets a number."""
        taken = sum(name.partition("/")[2].partition(".")[0] == label for name in self.saved)
        free = f"{label}.{taken + 1}" if taken else label
        self.saved.append(self.run.users.save(free, self.base.tree, tree, self.run.mask(why)))
        return self.saved[-1]

    def record(self, step: Step) -> None:
        """Write a turn to the journal, and tell the keeper and the hooks."""
        turn = self._turn_of(step)
        self.run.journal.record(turn)
        self.unjudged = None
        self._keeper.recorded(self, step)
        self.run.workplace.release()
        self.run.hooks.tell("turn_finished", turn=self.run.journal.shown(turn))
        interrupts.checkpoint()

    def _turn_of(self, step: Step) -> Turn:
        attempt, verdict, decision = step.attempt, step.verdict, step.decision
        reply, report = attempt.reply, attempt.report
        counts = decision.action == "kept" or (decision.action == "sent-back" and not self.run.terms.commits)
        gained = verdict.news if counts else ()
        is_fresh = (
            attempt.files and verdict.tree != self.first.tree and not self.run.history.has_seen(verdict.tree)
        )
        turn = Turn(
            turn=attempt.turn,
            focus=attempt.focus.name,
            action=decision.action,
            summary=decision.summary + _mishap(reply),
            gained=gained,
            red=tuple(verdict.failing),
            red_count=len(verdict.failing),
            guards_held=verdict.guards_held,
            findings=verdict.findings(for_agent=True, most=10),
            measures=verdict.measures,
            files=attempt.files,
            prompt=attempt.prompt,
            diff=clip(self.trees.patch(attempt.before, attempt.after), LONGEST_DIFF),
            message=reply.message,
            agent_seconds=attempt.seconds,
            judge_seconds=verdict.seconds,
            cost_usd=reply.cost_usd,
            tokens=reply.tokens,
            job=attempt.job,
            declared=decision.declared,
            test_changes=verdict.test_changes,
            tree=verdict.tree,
            is_new=decision.action != "undone" and bool(gained or is_fresh or decision.reason == "review"),
            reason=decision.reason,
            side_by_side=attempt.side_by_side,
            remaining=report.remaining,
            blocked=report.blocked,
            found=tuple(report.found),
            reviewed=bool(verdict.review and not verdict.review.failure),
            is_free=attempt.is_free,
            item=attempt.focus.item,
        )
        return replace(turn, **step.facts)


def _mishap(reply: AgentReply) -> str:
    if reply.ending == "failed":
        why = clip(reply.error.strip(), 200)
        return f" (the agent failed{why and f': {why}'})"
    return " (the agent ran out of time)" if reply.ending == "timed-out" else ""
