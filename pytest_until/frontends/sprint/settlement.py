"""What becomes of an iteration's work: it is judged, then committed or undone, and written down."""

import time
from dataclasses import asdict, replace

from pytest_until.frontends.sprint import decision, git_commit, learnings, message, tags, users_files
from pytest_until.frontends.sprint.context import Sprint
from pytest_until.frontends.sprint.landing import GIT_REFUSED, Landing
from pytest_until.frontends.sprint.records import Iteration
from pytest_until.frontends.worker import Work
from pytest_until.model import CannotCheck, Focus
from pytest_until.support import interrupts


class Settlement:
    def __init__(self, sprint: Sprint, done: Work, focus: Focus) -> None:
        assert sprint.progress.pending
        self.sprint, self.work, self.focus, self.pending = sprint, done, focus, sprint.progress.pending
        self.verdict, self._began = sprint.verdict, time.monotonic()
        self._entry = decision.undecided(done, focus)

    def settle(self) -> None:
        """A signal or a locked index leaves the work for the next start. Other endings leave a clean tree."""
        sprint = self.sprint
        self.work = users_files.protect(sprint.worker, self.work, self.pending.users_files)
        try:
            refusal = self._judge(self.work) or self._commit()
        except git_commit.IndexLocked:
            raise
        except interrupts.OutOfTime:
            self._undo("the deadline came before it was judged")
            raise
        except CannotCheck as cause:
            self._undo(sprint.run.mask(str(cause)))
            raise
        if not refusal:
            self._advance()
            self.record(self._entry)
            return
        self._undo(refusal)
        if refusal.startswith(GIT_REFUSED):  # if it refuses everything, the sprint ends here
            git_commit.require_working(sprint.run, message.SAMPLE)

    def _judge(self, done: Work) -> str:
        """Return why the work is refused, or "" if it is not."""
        run = self.sprint.run
        self.work, self.verdict = done, run.judge.judge()
        self._entry = entry = decision.decide(self.sprint, done, self.focus, self.verdict)
        entry.summary, entry.gained = run.mask(entry.summary), list(map(run.mask, entry.gained))
        self._write_down(entry if entry.action == "kept" else None)
        return "" if entry.action == "kept" else entry.summary

    def _commit(self) -> str:
        sprint, files = self.sprint, self.sprint.worker.changed(self.work)
        if not files:  # the gain is a build product, which git ignores
            return ""
        text = message.write(self._entry, files, self.verdict.guards_held, self.pending.message)
        landing = Landing(sprint.worker, self.work, self.pending.users_files, self._judge)
        try:
            return landing.commit(sprint.run.mask(text))
        finally:
            self.work = landing.work

    def _advance(self) -> None:
        run = self.sprint.run
        self.sprint.verdict = replace(run.judge.advance(run.snapshots.take()), held_out=self.verdict.held_out)

    def _undo(self, why: str) -> None:
        sprint, run, worker = self.sprint, self.sprint.run, self.sprint.worker
        entry = replace(self._entry, summary=run.mask(why), gained=[], action="undone")
        self._claim_ignored_files()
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

    def _claim_ignored_files(self) -> None:
        """An ignored file that the agent made and the tests loaded is part of its work, and goes with it."""
        run, now = self.sprint.run, self.sprint.run.snapshots.take()
        loaded = users_files.ignored_among(run, run.trees.diff(self.work.after, now))
        made = [path for path in loaded if not users_files.is_backed_up(self.sprint.worker, path)]
        self.work = replace(self.work, after=run.trees.taking(self.work.after, now, made))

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
