"""The loop: judge an attempt, let the policy decide, carry that out, and write it down."""

from dataclasses import dataclass, replace
from typing import Any, cast

from pytest_until.events import MAX_NAMES, Finding, Finished, Turn
from pytest_until.guidance.agent_report import AgentReport
from pytest_until.guidance.review_prompt import Brief
from pytest_until.judge import quick
from pytest_until.judge.checkpoint import Checkpoint
from pytest_until.judge.reviewer import Reviewer
from pytest_until.judge.verdict import Review, Verdict
from pytest_until.loop.attempt import Attempt
from pytest_until.loop.policy import Decision, Policy
from pytest_until.loop.run import Run
from pytest_until.model import AgentReply, CannotCheck, Focus
from pytest_until.support import interrupts
from pytest_until.support.masking import clip
from pytest_until.workspace import unfinished
from pytest_until.workspace.pins import Pins
from pytest_until.workspace.unfinished import Leftover, Unfinished
from pytest_until.workspace.workspace import Change, Handover, Written

LONGEST_DIFF, STALL_TURNS = 40_000, 3
INHERITED = Focus("unfinished work", "")
FOR_A_PERSON = ("tests-changed", "review", "unfinished", "users-work")


@dataclass(frozen=True)
class Step:
    attempt: Attempt
    verdict: Verdict
    decision: Decision
    position: int  # among the history's turns


@dataclass(frozen=True)
class Proposal:
    """A change that was green as it stood, and was undone. A person may want it."""

    verdict: Verdict
    saved: str


class Loop:
    """`steps` are the attempts that stand in the tree. `tree` is the tree as the last of them left it."""

    def __init__(self, run: Run, policy: Policy, reviewer: Reviewer | None, checkpoint: Checkpoint) -> None:
        self.run, self.policy, self.reviewer, self.checkpoint = run, policy, reviewer, checkpoint
        self.workspace, self.judge, self.task = run.workspace, run.judge, run.settings.task
        self.first, self.tree = checkpoint.verdict, checkpoint.start
        self.steps: list[Step] = []
        self.proposal: Proposal | None = None
        self.ends = ""  # the reason, once a decision has ended the run
        self.was_reset = False  # the agent ran `git reset` or `git stash` at some time
        self._inherited: Unfinished | None = None
        self.beyond_undo: set[str] = set()  # files in which the agent's work and the user's are one

    @property
    def verdict(self) -> Verdict:
        return self.checkpoint.verdict

    def recover(self, leftover: Leftover) -> None:
        """Judge what an earlier run left unverified, as if an agent had just done it."""
        record, names = leftover.record, clip(", ".join(leftover.names), 300)
        self.run.journal.note(f"an earlier run left work that is not verified, and is judged first: {names}")
        self._inherited, self.task = record, self.task or record.task
        self.tree = self.workspace.snapshot()
        attempt = Attempt(
            0,
            INHERITED,
            Change(self.checkpoint.start, self.tree),
            "inherited",
            AgentReply("finished", record.message),
            AgentReport(tests_changed=record.declared),
            is_undoable=record.is_undoable and not (record.waits or leftover.edited or leftover.outside),
        )
        is_as_it_was = record.waits and record.objections and not leftover.edited
        self.step(attempt, Review(record.objections) if is_as_it_was else None)
        if record.run != self.workspace.name:
            Pins(self.workspace.home, record.run).release()

    def start_anew(self, checkpoint: Checkpoint) -> None:
        """Go on from a new start, whose checks have run, with no work standing."""
        self.checkpoint, self.first, self.steps = checkpoint, checkpoint.verdict, []
        self.beyond_undo.clear()
        self.tree = self.workspace.snapshot()

    def look(self) -> str:
        """Return the tree before a turn. What the user has edited since the last one joins the start."""
        last, self.tree = self.tree, self.workspace.snapshot()
        edited = self.judge.changed(last, self.tree, self.checkpoint)
        self.checkpoint = self.judge.follow(self.checkpoint, last, self.tree, edited)
        return self.tree

    def hand_over(self) -> Handover:
        """Get the tree ready for work that is not the user's. Should the run die now, the next one knows."""
        handover = self.workspace.hand_over(self.look())
        self.workspace.remember(self.unfinished(handover.tree, "", handover.git.head), handover.git)
        return handover

    def unfinished(self, before: str, left: str, head: str, **more: Any) -> Unfinished:
        history, earlier = self.run.history, self._inherited
        last = self.steps[-1].decision if self.steps else None
        paths = {*self.beyond_undo, *(path for step in self.steps for path in step.attempt.files)}
        fields: dict[str, Any] = {
            "paths": tuple(sorted(map(self.workspace.repository.from_top, paths))),
            "is_undoable": not self.beyond_undo and all(step.attempt.is_undoable for step in self.steps),
            "task": self.run.mask(self.task),
            "message": history.message,
            "declared": self.run.mask(last.declared) if last else earlier.declared if earlier else "",
            "objections": history.objections,
        }
        return Unfinished(self.workspace.name, self.checkpoint.start, before, left, head, **fields | more)

    def step(self, attempt: Attempt, review: Review | None = None) -> Decision:
        """Judge an attempt whose change is in the tree, and keep or undo it. `review` is one already made."""
        attempt = self._take_in(attempt)
        try:
            step = self.weigh(attempt, review, spare_s=self._spare_s(attempt))
        finally:
            if self.reviewer:
                self.reviewer.call_off()
        if not step.decision.is_turn:
            return step.decision
        self.steps.append(step)
        self.ends = step.decision.ends or self.ends
        self.record(*self.carry_out(step))
        return step.decision

    def _take_in(self, attempt: Attempt) -> Attempt:
        """Write the change down before anything can go wrong, and tell the user's part in it from the
        agent's.
        """
        change, move, workspace = attempt.change, attempt.users_move, self.workspace
        self.was_reset |= change.was_reset
        self.checkpoint = self.judge.follow(self.checkpoint, self.tree, change.after, move.brought)
        self.beyond_undo.update(move.committed)
        self.tree = change.after
        if attempt.kind != "inherited":  # its own record holds until it is judged
            self.remember(change.before, declared=self.run.mask(attempt.report.tests_changed))
        if move.left_the_line:
            saved = workspace.save(
                f"turn-{attempt.turn}", change.after, "as you switched away", users_own=True
            )
            raise CannotCheck(
                "you moved HEAD to another line of history during the turn, so the run cannot go on. "
                f"The agent's work is still in the tree, and is saved as {saved}"
            )
        interrupts.checkpoint()
        overwritten = {path: workspace.backup.folder / path for path in workspace.backup.overwritten}
        oracle, from_root = self.judge.oracle(self.checkpoint), workspace.repository.from_root
        self.run.runner.overwritten = overwritten
        self.run.runner.originals = {
            p: at for p, at in overwritten.items() if oracle.role(from_root(p)) != "source"
        }
        return attempt

    def remember(self, before: str, *, pin: bool = False, **more: Any) -> None:
        """Bring the record of unverified work up to date. What differs from `before` is part of it."""
        given = {name: value for name, value in more.items() if value}
        head = self.workspace.repository.head()
        self.workspace.remember(self.unfinished(before, self.tree, head, **given), pin=pin)

    def _spare_s(self, attempt: Attempt) -> float | None:
        """Return how long guards may take once a target is red; None for a whole run in any case."""
        waits = attempt.kind == "inherited" and not attempt.is_undoable
        if waits or attempt.report.tests_changed or attempt.report.blocked:
            return None
        return quick.spare_seconds(attempt.seconds) / attempt.side_by_side

    def weigh(self, attempt: Attempt, review: Review | None = None, *, spare_s: float | None = None) -> Step:
        """Run the checks, and the reviewer if the tree is about to be verified or committed, and decide."""
        was_failing, history = self._was_failing(), self.run.history
        verdict, self.checkpoint = self.judge.judge(
            self.tree,
            self.checkpoint,
            spare_s=spare_s,
            task=self._task_of(attempt),
            beside_whole_run=lambda: None if review else self._begin_review(attempt),
        )
        self.tree = verdict.left
        attempt = replace(self._with_what_the_checks_wrote(attempt, verdict), was_failing=was_failing)
        decision = self.policy.decide(verdict, attempt, history)
        if decision.is_final:
            attempt = self.vet(attempt)
            decision = self.policy.decide(verdict, attempt, history)
        if decision.is_final and (review := review or self._review(attempt, verdict, decision)):
            verdict = replace(verdict, review=review)
            self.checkpoint = replace(self.checkpoint, verdict=verdict)
            decision = self.policy.decide(verdict, attempt, history)
        return Step(attempt, verdict, decision, len(history.turns))

    def vet(self, attempt: Attempt) -> Attempt:
        """Add to an attempt what else the policy must know before the work is final."""
        return attempt

    def _with_what_the_checks_wrote(self, attempt: Attempt, verdict: Verdict) -> Attempt:
        """What a formatter makes of a change is part of it, and is kept or undone with it."""
        change, known = attempt.change, self.checkpoint
        change = replace(change, after=self.run.trees.taking(change.after, verdict.left, verdict.tidied))
        attempt = replace(
            attempt, change=change, files=tuple(self.judge.changed(change.before, change.after, known))
        )
        given_the_task = [a for a in (*(step.attempt for step in self.steps), attempt) if self._is_work(a)]
        standing = {*self.judge.changed(known.start, verdict.tree, known)}
        is_there = verdict.gained or any(standing.intersection(each.files) for each in given_the_task)
        return replace(attempt, has_work=bool(is_there) and any(each.turn for each in given_the_task))

    def _was_failing(self) -> frozenset[str]:
        return frozenset(self.verdict.failing)

    def _is_work(self, attempt: Attempt) -> bool:
        """Tell whether an attempt may do what was asked, and is not only for some red checks."""
        return attempt.kind != "free" and not attempt.job

    def _task_of(self, attempt: Attempt) -> str:
        return self.task

    def _begin_review(self, attempt: Attempt) -> None:
        """Start the review beside a slow whole run, if the tree is likely to need one."""
        known, report = self.checkpoint, attempt.report
        if not self.reviewer or attempt.kind != "turn" or attempt.job:
            return
        is_unfinished = report.blocked or report.remaining or report.tests_changed or self.tree == known.start
        if not (is_unfinished or self.judge.may_be_refused(self.tree, known)):
            self.reviewer.begin(self._brief(attempt, self.tree))

    def _review(self, attempt: Attempt, verdict: Verdict, decision: Decision) -> Review | None:
        if not self.reviewer or not self.judge.changed(self.checkpoint.start, verdict.tree, self.checkpoint):
            return None
        if attempt.kind == "free" and not self.steps:  # no model has had a hand in it
            return None
        brief = replace(self._brief(attempt, verdict.tree), test_changes=verdict.test_changes)
        flaky = tuple(sorted(verdict.newly_flaky))
        return self.reviewer.review(replace(brief, declared=decision.declared, newly_flaky=flaky))

    def _brief(self, attempt: Attempt, tree: str) -> Brief:
        history, start = self.run.history, self.checkpoint.baseline.results
        was_red = (result for result in start.values() if result.status == "failed" and result.in_goal)
        return Brief(
            self.checkpoint.start,
            tree,
            self._task_of(attempt),
            tuple(Finding("red", red.id, red.message, detail=red.detail) for red in was_red),
            attempt.reply.message or history.message,
            earlier=history.objections or (self._inherited.objections if self._inherited else ()),
            asks_worth=attempt.focus.needs == "worth",
        )

    def carry_out(self, step: Step) -> tuple[Step, dict[str, Any]]:
        """Act on the last step's decision. Return the step, and what its record should say of that."""
        if step.decision.action != "undone":
            return step, {}
        sound = (
            n + 1 for n, each in enumerate(self.steps) if each.decision.action not in ("repair", "undone")
        )
        before, why = self.steps[:-1], step.decision.summary
        written = self.undo(max(sound, default=0) if step.decision.undoes_repairs else len(before), why)
        files, fault = [*written.files], step.verdict
        # What had no time to run may have been broken or bent earlier than it seemed.
        while self._may_have_it_too(fault) and self.reweigh().decision.action in ("undone", "repair"):
            files += self.undo(len(self.steps) - 1, why).files
        if self.beyond_undo and self.confirm().needs_review:
            self.ends = "unfinished"
        if fault.green or step.attempt.report.blocked:
            self.proposal = Proposal(fault, written.saved) if fault.needs_review else self.proposal
        undid = tuple(each.position for each in before[len(self.steps) :])
        return step, {
            "saved": written.saved,
            "taken_out": tuple(dict.fromkeys(files))[:MAX_NAMES],
            "undid": undid,
        }

    def _may_have_it_too(self, fault: Verdict) -> bool:
        last = self.steps[-1] if self.steps else None
        is_unchecked = last and last.attempt.is_undoable and not last.verdict.complete and last.verdict.sound
        return bool(is_unchecked and (fault.broken or (fault.complete and fault.bent)))

    def reweigh(self, review: Review | None = None) -> Step:
        """Judge the last step that stands again, with a whole run."""
        last = self.steps.pop()
        self.checkpoint = self.checkpoint.back_to(self.verdict, self._best())  # so that its own gains count
        try:
            again = self.weigh(last.attempt, review)
            last = replace(
                again,
                attempt=replace(again.attempt, was_failing=last.attempt.was_failing),
                position=last.position,
            )
        finally:
            self.steps.append(last)
        return last

    def _best(self) -> Verdict:
        return next(
            (step.verdict for step in reversed(self.steps) if step.decision.action == "kept"), self.first
        )

    def confirm(self) -> Verdict:
        """Return a whole verdict on the tree as it is."""
        verdict, self.checkpoint = self.judge.confirm(self.checkpoint, task=self.task)
        self.tree = verdict.left or self.tree
        return verdict

    def undo(self, keep: int, why: str) -> Written:
        """Take out every step after the first `keep`, as far as they may be undone."""
        keep = max([keep, *(n + 1 for n, step in enumerate(self.steps) if not step.attempt.is_undoable)])
        undone, runner = self.steps[keep:], self.run.runner
        if not undone:
            return Written("")
        self.look()
        written = self.workspace.undo(
            [step.attempt.change for step in undone],
            f"turn-{undone[-1].attempt.turn}",
            why,
            by_products=self.checkpoint.baseline.by_products,
            code={*runner.facts.tests, *runner.facts.loaded, *runner.loaded_ignored()},
        )
        self.steps, self.tree = (
            self.steps[:keep],
            self.run.trees.taking(self.tree, self.workspace.snapshot(), written.files),
        )
        self.beyond_undo.update(written.clashes)
        last = self.steps[-1].verdict if self.steps else self.first
        self.checkpoint = self.checkpoint.back_to(last, self._best())
        if written.files:
            runner.make_ready()
        return written

    def record(self, step: Step, more: dict[str, Any]) -> None:
        """Write a turn to the journal, and tell the hooks."""
        turn = cast(Turn, self.run.journal.record(self.turn_of(step, more)))
        self.recorded(turn, step)
        self.run.hooks.tell("turn_finished", turn=turn)
        interrupts.checkpoint()

    def turn_of(self, step: Step, more: dict[str, Any]) -> Turn:
        run, (attempt, verdict, decision) = self.run, (step.attempt, step.verdict, step.decision)
        reply, report, change = attempt.reply, attempt.report, attempt.change
        gained = verdict.news if decision.action in ("kept", "sent-back") else ()
        is_fresh = (
            attempt.files and verdict.tree != self.first.tree and not run.history.has_seen(verdict.tree)
        )
        fields: dict[str, Any] = {
            "gained": gained[:MAX_NAMES],
            "red": tuple(verdict.failing)[:MAX_NAMES],
            "red_count": len(verdict.failing),
            "guards_held": verdict.guards_held,
            "findings": verdict.findings(for_agent=True, most=10),
            "measures": verdict.measures,
            "files": attempt.files[:MAX_NAMES],
            "prompt": attempt.prompt,
            "diff": clip(run.trees.patch(change.before, change.after), LONGEST_DIFF),
            "message": clip(reply.message, 4000),
            "agent_seconds": attempt.seconds,
            "judge_seconds": verdict.seconds,
            "cost_usd": reply.cost_usd,
            "tokens": reply.tokens,
            "job": attempt.job,
            "declared": decision.declared,
            "test_changes": verdict.test_changes[:MAX_NAMES],
            "tree": verdict.tree,
            "is_new": decision.action != "undone" and bool(gained or is_fresh or decision.reason == "review"),
            "reason": decision.reason,
            "side_by_side": attempt.side_by_side,
            "remaining": clip(report.remaining, 2000),
            "blocked": clip(report.blocked, 600),
            "found": tuple(clip(found, 600) for found in report.found[:MAX_NAMES]),
            "reviewed": bool(verdict.review and not verdict.review.failure),
            "item": attempt.focus.item,
        }
        summary = decision.summary + _mishap(reply)
        return Turn(attempt.turn, attempt.focus.name, decision.action, summary, **fields | more)

    def recorded(self, turn: Turn, step: Step) -> None:
        """Bring what lies outside the journal up to date."""
        self.remember(self.tree, pin=step.attempt.kind == "inherited")

    def stop_reason(self, max_turns: int, *, is_out_of_budget: bool = False) -> str:
        history = self.run.history
        limits = {
            "budget": is_out_of_budget,
            "stalled": history.idle >= STALL_TURNS,
            "max-turns": history.count >= max_turns,
        }
        return self.ends or next((reason for reason, is_reached in limits.items() if is_reached), "")

    def finish(self, result: Finished) -> Finished:
        """Leave the record that the next run needs, however this one ended."""
        workspace = self.workspace
        record = None if workspace.is_copy else unfinished.load(workspace.repository)
        if result.outcome == "verified":
            workspace.forget()
        elif record and record.run == workspace.name:
            record = replace(
                record, left=record.left or workspace.snapshot(), head=workspace.repository.head()
            )
            if result.reason not in ("interrupted", "cannot-check"):
                record = self.unfinished(self.tree, self.tree, record.head, waits=self.ends in FOR_A_PERSON)
            record = self.run.with_outside_work(record)
            if unfinished.leftover(self.run.trees, workspace.snapshot(), record):
                workspace.remember(record)
            else:
                workspace.forget()
        return replace(result, next_steps=(*result.next_steps, *workspace.lost_and_found()))


def _mishap(reply: AgentReply) -> str:
    if reply.ending == "failed":
        why = clip(reply.error.strip(), 200)
        return f" (the agent failed{why and f': {why}'})"
    return " (the agent ran out of time)" if reply.ending == "timed-out" else ""
