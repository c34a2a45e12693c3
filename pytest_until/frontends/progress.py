"""Keep, repair or undo: the turns that stand in the tree, and the last one that gained and broke nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from pytest_until.events import Action
from pytest_until.frontends.worker import Work, Worker
from pytest_until.judge import ratchet
from pytest_until.judge.verdict import Verdict
from pytest_until.support.masking import clip

REPAIR_TURNS, STALL_TURNS = 2, 3


@dataclass(frozen=True)
class Step:
    work: Work
    verdict: Verdict
    action: Action


@dataclass(frozen=True)
class Proposal:
    """A change that is green as it stands, and waits for a person."""

    verdict: Verdict
    saved: str


class Progress:
    def __init__(self, worker: Worker, start: Verdict) -> None:
        self.worker, self._judge, self._start = worker, worker.run.judge, start
        self._steps: list[Step] = []
        self._seen = {start.tree}
        self._idle = self._repairs = 0
        self.start_name = ""  # under which the start was saved, once there was work to do
        self._was_sent_back = False
        self.proposal: Proposal | None = None
        self.reset = False  # the agent ran `git reset` or `git stash` at some time

    @property
    def verdict(self) -> Verdict:
        return self._steps[-1].verdict if self._steps else self._start

    @property
    def best(self) -> Verdict:
        return next((step.verdict for step in reversed(self._steps) if step.action == "kept"), self._start)

    @property
    def done(self) -> bool:
        return self.verdict.outcome == "verified" and not self.task_waits

    @property
    def task_waits(self) -> bool:
        """A task is not done until the work of an agent that was given it stands in the tree."""
        if not self.worker.run.settings.task:
            return False
        has_worked = any(s.work.turn and not s.work.job and s.action != "unchanged" for s in self._steps)
        changed = self.worker.changed_between(self._judge.baseline.tree, self.verdict.tree)
        return not (has_worked and (changed or self.verdict.gained))

    @property
    def stalled(self) -> bool:
        return self._idle >= STALL_TURNS

    @property
    def stands_by_change(self) -> bool:
        """The agent was told that its work on the task changes behaviour, and kept to it."""
        return bool(self._steps) and self._steps[-1].action == "kept" and bool(self.verdict.bent)

    def take(self, work: Work, verdict: Verdict, *, blocked: bool = False) -> None:
        """Decide a turn's fate, carry it out and record it. A `blocked` agent gets no second chance."""
        verdict, changed = self._guarding_gains(verdict), bool(self.worker.changed(work))
        gained = ratchet.improvements(self.best.gained, verdict.gained, self._judge.rules)
        action = self._action(work, verdict, gained=bool(gained), blocked=blocked)
        is_new = action != "undone" and (
            bool(gained and verdict.sound) or (changed and verdict.tree not in self._seen)
        )
        self._idle = 0 if is_new else self._idle + 1
        self._seen.add(verdict.tree)
        self.reset |= work.reset
        self._steps.append(Step(work, verdict, action))
        summary, saved = verdict.summary(), ""
        if action == "undone":
            saved = self._refuse(verdict)
            if verdict.outcome == "needs-review" or (blocked and verdict.needs_review):
                self.proposal = Proposal(verdict, saved)
        self._repairs = self._repairs + 1 if self.verdict.broken else 0
        self.worker.record(work, verdict, action, summary, gained if action == "kept" else (), saved=saved)

    def _refuse(self, verdict: Verdict) -> str:
        """Undo the last turn, and the earlier ones that have the same fault. Return the saved name."""
        why, is_beyond_repair = verdict.summary(), verdict.broken or self._repairs >= REPAIR_TURNS
        saved = self._undo(self._last_where_guards_held() if is_beyond_repair else len(self._steps) - 1, why)
        # What had no time to run may have been broken or bent earlier than it seemed.
        while self._steps and not self.verdict.complete and self._is_still_there(verdict):
            self._undo(len(self._steps) - 1, why)
        return saved

    def _is_still_there(self, fault: Verdict) -> bool:
        if fault.broken:
            return bool(self._judge.still_failing(fault.broken))
        if not (fault.complete and fault.bent and self.verdict.sound):
            return False
        earlier = self._judge.judge()
        if earlier.sound:  # so that it is not run again
            self._steps[-1] = replace(self._steps[-1], verdict=earlier)
        return not earlier.sound

    def take_fixes(self, work: Work, verdict: Verdict) -> None:
        """A check's own fix is no turn of the agent's: it counts for neither a stall nor a repair."""
        idle, repairs = self._idle, self._repairs
        if verdict.broken.keys() - self.verdict.broken.keys() or verdict.needs_review:
            self._steps.append(Step(work, verdict, "undone"))
            saved = self._undo(len(self._steps) - 1, verdict.summary())
            self.worker.record(work, verdict, "undone", verdict.summary(), saved=saved)
        else:
            self._repairs = 0
            self.take(work, verdict)
        self._idle, self._repairs = idle, repairs if self.verdict.broken else 0

    def take_clash(self, work: Work) -> None:
        """A job's change that cannot be merged is saved; the next prompt offers it."""
        why = f"it clashes with another job's change to {clip(', '.join(work.clashes), 200)}"
        saved = self.worker.run.save(f"turn-{work.turn}", work.after, why)
        self.worker.run.saved.append(saved)
        self.worker.record(work, self.verdict, "undone", why, saved=saved)

    @contextmanager
    def as_one_turn(self) -> Iterator[None]:
        """Jobs that ran side by side had no word of each other's failure, so they count once for a stall."""
        idle, best = self._idle, self.best
        yield
        self._idle = idle + 1 if self.best is best else 0

    def _action(self, work: Work, verdict: Verdict, *, gained: bool, blocked: bool) -> Action:
        changed = self.worker.changed(work)
        if verdict.needs_review:
            if not self._judge.only_changes_behaviour(verdict):
                return "undone"
            stands_by, self._was_sent_back = self._was_sent_back or blocked, True
            return "kept" if stands_by else "sent-back"
        if verdict.broken:
            return "repair" if self._repairs < REPAIR_TURNS and not (blocked or work.job) else "undone"
        if gained or (verdict.outcome == "verified" and changed):
            return "kept"
        return "open" if changed else "unchanged"

    def _guarding_gains(self, verdict: Verdict) -> Verdict:
        """What was gained is guarded, unless a quick run only seemed to show the gain."""
        best = self.best
        if verdict.tree == best.tree or (
            verdict.complete and not best.complete and not verdict.gained.keys() - best.gained.keys()
        ):
            return verdict
        lost = ratchet.setbacks(best.gained, verdict.red, verdict.measures, self._judge.rules)
        red = {name: result for name, result in verdict.red.items() if name not in lost}
        return replace(verdict, red=red, broken={**verdict.broken, **lost})

    def _last_where_guards_held(self) -> int:
        return next((n + 1 for n in reversed(range(len(self._steps))) if self._steps[n].verdict.sound), 0)

    def _undo(self, keep: int, why: str) -> str:
        undone, self._steps = self._steps[keep:], self._steps[:keep]
        self._judge.previous = self.verdict
        works = [step.work for step in undone if step.work.before != step.work.after]
        return self.worker.undo(works, why) if works else ""

    def settle(self) -> Verdict:
        """Leave the last tree that gained something and broke nothing, with every guard run on it."""
        latest = next((step for step in reversed(self._steps) if step.action == "open"), None)
        while self._steps and not self.stands_by_change:
            step, earlier = self._steps[-1], self._steps[:-1]
            verdict = step.verdict
            if step.action == "kept" or self._may_hide_a_gain(step, is_latest=step is latest):
                verdict = verdict if verdict.complete else self._judge.judge()
                before = next((s.verdict for s in reversed(earlier) if s.action == "kept"), self._start)
                gained = ratchet.improvements(before.gained, verdict.gained, self._judge.rules)
                if verdict.sound and (gained or verdict.outcome == "verified"):
                    self._steps[-1] = Step(step.work, verdict, "kept")
                    break
            why = "it gained nothing" if verdict.sound else verdict.summary()
            worth_a_look = (
                n + 1
                for n, s in enumerate(earlier)
                if s.action == "kept" or s is latest or self._is_unsure(s)
            )
            if saved := self._undo(max(worth_a_look, default=0), why):
                self.worker.run.journal.note(
                    f"undid what was left of turn {step.work.turn}: {clip(why, 200)}"
                )
                if verdict.outcome == "needs-review":
                    self.proposal = Proposal(verdict, saved)
        return self.verdict

    @staticmethod
    def _is_unsure(step: Step) -> bool:
        """A quick run leaves some targets out, and runs the others out of the suite's order."""
        return step.action == "open" and not step.verdict.certain

    def _may_hide_a_gain(self, step: Step, *, is_latest: bool) -> bool:
        """Only the latest change is always run in order: there may be a hundred before it."""
        red = step.verdict.red
        if step.action != "open" or step.verdict.complete:
            return False
        if not is_latest and (step.verdict.certain or self._judge.fail_alone_as_before(red)):
            return False
        return len(self._judge.still_failing(red)) < len(red)
