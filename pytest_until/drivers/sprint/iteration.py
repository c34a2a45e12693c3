"""One iteration: a fresh agent works, and its work becomes a commit or is undone."""

import time
from collections.abc import Iterable
from dataclasses import asdict, replace

from pytest_until import process
from pytest_until.drivers.sprint import (
    briefing,
    decision,
    git_commit,
    learnings,
    message,
    resume,
    tags,
    users_files,
)
from pytest_until.drivers.sprint.context import Sprint
from pytest_until.drivers.sprint.landing import Landing
from pytest_until.drivers.sprint.records import Iteration, Pending
from pytest_until.drivers.worker import Work
from pytest_until.guidance.pickers import areas
from pytest_until.model import AgentReply, CannotCheck, Focus, State

FIXES = Focus(decision.FIXES, "", item=decision.FIXES)


def state(sprint: Sprint, untouchable: Iterable[str]) -> State:
    """Work on the user's own files could never be committed, so their items are set aside."""
    picked = tuple(each.focus for each in sprint.progress.iterations)
    set_aside = sprint.progress.set_aside.union(map(areas.every_item_in, untouchable))
    return sprint.worker.state(sprint.verdict, sprint=True, set_aside=set_aside, picked=picked)


def work(sprint: Sprint, focus: Focus, stop_at: float) -> Work:
    """Run the agent. What a later process would need, were this one killed, is written first."""
    pending = _begin(sprint, focus)
    seconds = min(sprint.run.settings.timeout, stop_at - time.time())
    now = state(sprint, pending.users_files)
    request = sprint.request(briefing.write(sprint, now, focus, pending.users_files, seconds))
    with process.deadline(stop_at):
        done = sprint.worker.work(focus, request, give_up_at=stop_at, called_off=sprint.asked_to_stop)
    pending.message, pending.cost_usd = sprint.run.mask(done.reply.message)[-1000:], done.reply.cost_usd
    if done.turn == len(sprint.progress.iterations):  # the agent never got to work
        sprint.progress.pending = None
    sprint.save()
    learnings.adopt(sprint.store, sprint.run.mask)
    if done.reply.ending == "interrupted" and time.time() >= stop_at:
        return replace(done, reply=replace(done.reply, ending="timed-out"))
    return done


def try_fixes(sprint: Sprint) -> bool:
    """A red check's own `fix` command is free, so it goes first. Tell whether that made an iteration."""
    run, worker = sprint.run, sprint.worker
    checks = [
        check for check in run.bench.commands.checks if check.fix and check.name in sprint.verdict.failing
    ]
    last = [each for each in sprint.progress.iterations if each.item == FIXES.item][-1:]
    if not checks or any(each.action != "kept" or each is sprint.progress.iterations[-1] for each in last):
        return False
    before = _begin(sprint, FIXES).before
    for check in checks:
        run.bench.commands.fix(run.bench.here, check)
    done = Work(worker.turns + 1, FIXES.name, before, run.snapshots.take(), AgentReply("finished"))
    if not worker.changed(done):
        sprint.progress.pending = None
        return False
    worker.turns += 1
    Settlement(sprint, done, FIXES).settle()
    return True


def finish_interrupted(sprint: Sprint) -> None:
    """Judge the work of an iteration that an earlier process left, or finish writing it down."""
    if not (pending := sprint.progress.pending):
        return
    run, worker, reply = (
        sprint.run,
        sprint.worker,
        AgentReply("finished", pending.message, cost_usd=pending.cost_usd),
    )
    done = Work(worker.turns + 1, pending.focus, pending.before, run.snapshots.take(), reply)
    focus = Focus(pending.focus, "", item=pending.item)
    sprint.overwritten = frozenset(worker.backup.overwritten)  # the user may have done that since
    if worker.agent.reports_cost and pending.cost_usd is None and focus != FIXES:
        run.journal.note(f"the agent never reported what iteration {done.turn} cost, so the spend lacks that")
    if pending.decided:
        worker.turns += 1
        Settlement(sprint, replace(done, after=pending.decided.tree), focus).record(pending.decided)
    elif worker.changed(done):
        run.journal.note(f"judging the work of iteration {done.turn}, which was cut short")
        # Pickers measure the last kept tree, so asking again gives the item back with its measure.
        as_then = replace(state(sprint, pending.users_files), areas=(focus.name,))
        again = None if focus == FIXES else run.hooks.pick_focus(as_then)
        worker.turns += 1
        Settlement(sprint, done, again if again and again.name == focus.name else focus).settle()
    else:
        sprint.progress.pending = None


def _begin(sprint: Sprint, focus: Focus) -> Pending:
    run, progress, before = sprint.run, sprint.progress, sprint.worker.look()
    learnings.adopt(sprint.store, run.mask)
    sprint.overwritten = frozenset(sprint.worker.backup.overwritten)
    position = resume.remember_position(run)
    progress.head, progress.branch = position.refs["HEAD"], position.branch
    progress.pending = Pending(focus.name, focus.item, before, users_files.listed(run, before))
    sprint.save()
    return progress.pending


class Settlement:
    def __init__(self, sprint: Sprint, done: Work, focus: Focus) -> None:
        assert sprint.progress.pending
        self.sprint, self.work, self.focus, self.pending = sprint, done, focus, sprint.progress.pending
        self.verdict, self._began = sprint.verdict, time.monotonic()
        self._entry = decision.undecided(done, focus, "")

    def settle(self) -> None:
        """A signal leaves the work for the next start. The deadline and errors leave a clean tree."""
        sprint = self.sprint
        self.work = users_files.protect(sprint.worker, self.work, self.pending.users_files)
        try:
            refusal = self._judge(self.work) or self._commit()
        except (process.OutOfTime, CannotCheck) as cause:
            why = (
                "the deadline came before it was judged"
                if isinstance(cause, process.OutOfTime)
                else str(cause)
            )
            self._undo(sprint.run.mask(why))
            raise
        if not refusal:
            self._advance()
            self.record(self._entry)
            return
        self._undo(refusal)
        if refusal.startswith("git refused"):
            git_commit.require_working(sprint.run, message.SAMPLE)

    def _judge(self, done: Work) -> str:
        self.work, self.verdict = done, self.sprint.run.judge.judge()
        self._entry = entry = decision.decide(self.sprint, done, self.focus, self.verdict)
        entry.summary, entry.gained = (
            self.sprint.run.mask(entry.summary),
            list(map(self.sprint.run.mask, entry.gained)),
        )
        self._write_down(entry if entry.action == "kept" else None)
        return "" if entry.action == "kept" else entry.summary

    def _commit(self) -> str:
        sprint, files = self.sprint, self.sprint.worker.changed(self.work)
        if not files:  # the gain is a build product, which git ignores
            return ""
        text = sprint.run.mask(
            message.write(self._entry, files, self.verdict.guards_held, self.pending.message)
        )
        landing = Landing(sprint.worker, self.work, self.pending.users_files, self._judge)
        try:
            return landing.commit(text)
        finally:
            self.work = landing.work

    def _advance(self) -> None:
        run = self.sprint.run
        self.sprint.verdict = replace(run.judge.advance(run.snapshots.take()), held_out=self.verdict.held_out)

    def _undo(self, why: str) -> None:
        sprint, run, worker = self.sprint, self.sprint.run, self.sprint.worker
        entry = replace(self._entry, summary=run.mask(why), gained=[], action="undone")
        loaded = users_files.ignored_among(run, run.trees.diff(self.work.after, now := run.snapshots.take()))
        made = [path for path in loaded if not users_files.is_backed_up(worker, path)]
        self.work = replace(self.work, after=run.trees.taking(self.work.after, now, made))
        restored = users_files.restore_settings(worker, sprint.overwritten)
        if worker.changed(self.work):
            self._write_down(entry)
            entry.saved = worker.undo([self.work], why)
        else:
            entry.action = "unchanged"
            if self.verdict.broken and not restored:  # by something that no undo reaches
                sprint.verdict = self.verdict
        run.judge.previous = sprint.verdict
        self.record(entry)

    def _write_down(self, entry: Iteration | None) -> None:
        self.pending.decided = entry
        self.sprint.save()

    def record(self, entry: Iteration) -> None:
        """Each step may be repeated, so a kill between two of them loses nothing."""
        sprint, run, progress, reply = self.sprint, self.sprint.run, self.sprint.progress, self.work.reply
        settling_s = time.monotonic() - self._began
        entry.commit = entry.commit or run.repository.head()
        entry.seconds = entry.seconds or round(self.work.seconds + settling_s, 3)
        sprint.pace.learn(entry.focus, self.work.seconds, settling_s)
        self._write_down(entry)
        said = {"ending": reply.ending, "message": run.mask(reply.message), "output": run.mask(reply.output)}
        sprint.store.write_json(f"iteration-{entry.iteration}.json", asdict(entry) | said)
        sprint.store.write(f"iteration-{entry.iteration}.stderr", run.mask(reply.stderr))
        learnings.adopt(sprint.store, run.mask)  # or the line would be garbled in an edited copy
        learnings.add(sprint.store, progress.run, entry, self.pending.message)
        tags.place(run.repository, progress.tags, {f"iter-{entry.iteration}": entry.commit})
        try:
            if all(turn.turn != entry.iteration for turn in sprint.worker.history):
                self._tell(entry, settling_s)
        finally:
            progress.iterations.append(entry)
            progress.head, progress.pending = entry.commit, None
            sprint.save()

    def _tell(self, entry: Iteration, settling_s: float) -> None:
        kept = entry.action == "kept"
        measures = dict(self.verdict.measures)
        if kept and entry.after is not None and entry.measure != decision.RED_CHECKS:
            measures[entry.measure] = entry.after
        self.sprint.worker.record(
            self.work,
            self.verdict,
            entry.action,
            entry.summary,
            entry.gained,
            saved=entry.saved,
            commit=entry.commit if kept else "",
            measured=entry.measured or not kept,
            measures=measures,
            judge_seconds=settling_s,
        )
