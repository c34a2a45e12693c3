"""`pytest --until`: one fresh agent after another, until the checks pass or it is time to stop."""

from pytest_until import process
from pytest_until.drivers import ending
from pytest_until.drivers.progress import Progress
from pytest_until.drivers.run import Run
from pytest_until.drivers.worker import Work, Worker
from pytest_until.events import Finished
from pytest_until.guidance.prompt import blocked_because
from pytest_until.invocation import Invocation
from pytest_until.model import AgentReply, AgentUnusable, CannotCheck, Focus
from pytest_until.workspace import attempts, runs
from pytest_until.workspace.lock import locked

DEFAULT_TURNS = 10
GUARDS_SHARE = 0.1  # of the time that the agent just took


def run(invocation: Invocation) -> int:
    with process.interruptible(), Run(invocation, "converge") as this:
        this.exits.enter_context(locked(this.repository.top))
        this.begin(this.snapshots.take())
        this.show()
        loop = Converge(this)
        return this.conclude(loop.main, loop.tally)


class Converge:
    worker: Worker
    progress: Progress

    def __init__(self, this: Run) -> None:
        self.run, self.max_turns = this, this.settings.max or DEFAULT_TURNS
        self.start_name = ""
        self._fixed: set[str] = set()  # trees on which the checks' own fixes were tried

    def main(self) -> Finished:
        run = self.run
        run.prepare()
        self.worker = Worker(run)
        self.worker.announce(self.max_turns)
        self.progress = Progress(self.worker, run.judge.survey())
        if self.is_done():
            return ending.converged(self, "green")
        self.begin()
        try:
            reason, why = self.turns()
        except AgentUnusable:
            self.progress.settle()
            raise
        return ending.converged(self, reason, why)

    def turns(self) -> tuple[str, str]:
        """Return why the loop ended, and the agent's reason if it said that it is blocked."""
        while True:
            self.try_fixes()
            if self.is_done():
                return "green", ""
            if reason := self.reason_to_stop():
                return reason, ""
            work = self.turn()
            why = blocked_because(work.reply.message)
            verdict = self.run.judge.judge(work.seconds * GUARDS_SHARE)
            self.progress.take(work, verdict, final=bool(why))
            if self.progress.stands_by_change or (why and (self.run.settings.task or not self.is_done())):
                return "agent-blocked", why or ""
            if not self.is_done():
                self.worker.require_usable(work)

    def turn(self) -> Work:
        worker, verdict = self.worker, self.progress.verdict
        state = worker.state(verdict, picked=tuple(turn.focus for turn in worker.history))
        focus = self.run.hooks.pick_focus(state) or Focus("failing-tests", "Make the checks pass.")
        work = worker.work(focus, worker.request(worker.prompt(state, focus, verdict)))
        process.checkpoint()
        if work.reply.ending == "unusable" and work.before == work.after:
            self.worker.require_usable(work)
        return work

    def is_done(self) -> bool:
        """A task is not done by an agent that changed nothing."""
        verdict, task = self.progress.verdict, self.run.settings.task
        has_worked = self.worker.turns and (verdict.gained or verdict.tree != self.run.judge.baseline.tree)
        return verdict.outcome == "verified" and bool(not task or has_worked)

    def reason_to_stop(self) -> str:
        if self.worker.out_of_budget:
            return "budget"
        if self.progress.stalled:
            return "stalled"
        return "max-turns" if self.worker.turns >= self.max_turns else ""

    def try_fixes(self) -> None:
        """A check's own `fix` command is free, so it goes before the agent."""
        run, verdict = self.run, self.progress.verdict
        checks = [check for check in run.bench.commands.checks if check.fix and check.name in verdict.failing]
        if checks and verdict.tree not in self._fixed:
            before = self.worker.look()
            for check in checks:
                run.bench.commands.fix(run.bench.here, check)
            work = Work(0, "fix commands", before, run.snapshots.take(), AgentReply("finished"))
            self.progress.take_fixes(work, run.judge.judge(0))
            self._fixed |= {verdict.tree, self.progress.verdict.tree}

    def begin(self) -> None:
        run, repository = self.run, self.run.repository
        attempts.prune(repository)
        runs.prune(repository)
        head = repository.head()
        is_dirty = not head or bool(repository.git("status", "--porcelain", "--ignore-submodules=none"))
        tree = run.judge.baseline.tree
        self.start_name = run.save(
            "start", tree, "before the run", parents=[head] * bool(head), users_own=is_dirty
        )

    def tally(self, result: Finished) -> Finished:
        if not hasattr(self, "worker"):
            return result
        if self.start_name:
            try:
                result = ending.with_the_end_saved(self, result)
            except (CannotCheck, OSError) as error:
                self.run.journal.note(f"the last tree could not be saved: {error}")
        return self.worker.tally(result)
