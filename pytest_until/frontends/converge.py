"""`pytest --until`: one fresh agent after another, until the checks pass or it is time to stop."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import replace

from pytest_until.events import Finished
from pytest_until.frontends import ending, jobs
from pytest_until.frontends.progress import Progress
from pytest_until.frontends.recovery import Recovery
from pytest_until.frontends.run import Run
from pytest_until.frontends.worker import Work, Worker
from pytest_until.frontends.worktree import Worktree
from pytest_until.guidance.prompt import blocked_because
from pytest_until.judge import quick
from pytest_until.model import AgentReply, AgentUnusable, CannotCheck, UsageError
from pytest_until.request import Request
from pytest_until.support import interrupts
from pytest_until.workspace import attempts, runs
from pytest_until.workspace.lock import locked

DEFAULT_TURNS = 10


def run(invocation: Request) -> int:
    with interrupts.interruptible(), Run(invocation, "converge") as this:
        this.exits.enter_context(locked(this.repository.top))
        recovery = Recovery(this)
        this.begin(recovery.start)
        this.show()
        loop = Converge(this, recovery)
        return this.conclude(loop.main, loop.tally)


class Converge:
    worker: Worker
    progress: Progress

    def __init__(self, this: Run, recovery: Recovery) -> None:
        self._recovery = recovery
        self.run, self.max_turns = this, this.settings.max or DEFAULT_TURNS
        self._worktree: Worktree | None = None
        self._fixed: set[str] = set()  # trees on which the checks' own fixes were tried
        self._crew_failed = False

    def main(self) -> Finished:
        self.run.prepare()
        self.worker = Worker(self.run)
        self.worker.announce(self.max_turns)
        for note in self._recovery.notes:
            self.run.journal.note(note)
        if self.run.settings.worktree:
            self._worktree = Worktree(self.run)
            self.run = self._worktree.inner
            self.worker = Worker(self.run, self.worker.agent)
        self.progress = Progress(self.worker, self.run.judge.survey())
        self.run.judge.require_selection()
        self.judge_leftovers()
        if self.progress.done:
            return ending.converged(self.progress, "green")
        self.save_start()
        try:
            return ending.converged(self.progress, *self.turns())
        except AgentUnusable:
            ending.leave_tree(self.progress)
            raise
        except UsageError as error:  # from a hook; what was paid for must still be saved and reported
            raise (CannotCheck(str(error)) if self.worker.turns else error) from None

    def judge_leftovers(self) -> None:
        """What a killed run's agent left is kept or undone like any other change."""
        run, recovery = self.run, self._recovery
        if recovery.start != recovery.now:
            if self._worktree:  # it is in the user's tree, and waits for a run there
                return
            self.save_start()
            work = Work(0, "a killed run's change", recovery.start, recovery.now, AgentReply("finished"))
            self.progress.take_fixes(work, run.judge.judge())
        recovery.finish()

    def turns(self) -> tuple[str, str]:
        """Return why the loop ended, and the agent's reason if it said that it is blocked."""
        progress = self.progress
        while True:
            self.try_fixes()
            if reason := self.reason_to_stop():
                return reason, ""
            blocked = ""
            with closing(self.next_work()) as works:
                for work in works:
                    blocked = self.weigh(work) or blocked
                    if progress.done:
                        break
            if progress.stands_by_change or (blocked and (self.run.settings.task or not progress.done)):
                return "agent-blocked", blocked

    def reason_to_stop(self) -> str:
        if self.progress.done:
            return "green"
        if self.worker.out_of_budget:
            return "budget"
        if self.progress.stalled:
            return "stalled"
        return "max-turns" if self.worker.turns >= self.max_turns else ""

    def next_work(self) -> Generator[Work, None, None]:
        """Yield one turn in the tree itself, or the turns of several agents that worked side by side."""
        worker, verdict, settings = self.worker, self.progress.verdict, self.run.settings
        shares = jobs.groups(verdict.red, min(settings.jobs, self.max_turns - worker.turns))
        # The task is one agent's. And a fix that is a build product only counts in the tree itself.
        if len(shares) < 2 or not verdict.sound or self._crew_failed or self.progress.task_waits:
            self._crew_failed = False
            state = worker.state(verdict, picked=tuple(turn.focus for turn in worker.history))
            focus = worker.pick_focus(state)
            yield worker.work(focus, worker.request(worker.prompt(state, focus, verdict)))
        else:
            best = self.progress.best
            with self.progress.as_one_turn():
                yield from jobs.Crew(worker).work(verdict, shares)
            self._crew_failed = self.progress.best is best

    def weigh(self, work: Work) -> str:
        """Judge a turn, and keep or undo it. Return the agent's reason if it is blocked."""
        interrupts.checkpoint()
        blocked = blocked_because(work.reply.message) or ""
        if work.clashes:
            self.progress.take_clash(work)
        elif work.reply.ending != "unusable" or self.worker.changed(work):
            spare_s = quick.spare_seconds(work.seconds) / work.side_by_side
            verdict = self.run.judge.judge(spare_s, just_taken=work.after)
            self.progress.take(work, verdict, blocked=bool(blocked))
        if not self.progress.done and not blocked:
            self.worker.require_usable(work)
        return blocked

    def try_fixes(self) -> None:
        """A check's own `fix` command is free, so it goes before the agent."""
        run, verdict = self.run, self.progress.verdict
        checks = run.runner.commands.fixable(verdict.failing)
        if checks and verdict.tree not in self._fixed:
            before = self.worker.look()
            for check in checks:
                run.runner.commands.fix(run.runner.here, check)
            work = Work(0, "fix commands", before, run.snapshots.take(), AgentReply("finished"))
            self.progress.take_fixes(work, run.judge.judge(0))
            self._fixed |= {verdict.tree, self.progress.verdict.tree}

    def save_start(self) -> None:
        run, repository = self.run, self.run.home
        if self.progress.start_name:
            return
        attempts.prune(repository)
        runs.prune(repository)
        head = repository.head()
        is_dirty = not head or bool(repository.git("status", "--porcelain", "--ignore-submodules=none"))
        self.progress.start_name = run.save(
            "start",
            run.judge.baseline.tree,
            "before the run",
            parents=[head] * bool(head),
            users_own=is_dirty,
        )

    def tally(self, result: Finished) -> Finished:
        if not hasattr(self, "progress") or not self.progress.start_name:
            return result
        try:
            if self._worktree:
                result = self._worktree.hand_over(result)
            else:
                result = ending.with_the_end_saved(self.progress, result)
        except (CannotCheck, OSError) as error:
            self.run.journal.note(f"the last tree could not be saved: {error}")
            step = f"`do-until restore {self.progress.start_name}` takes the run's changes out."
            result = replace(result, next_steps=(*result.next_steps, step))
        return self.worker.tally(result)
