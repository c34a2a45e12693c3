"""`pytest --until`: one fresh agent after another, until the checks pass or it is time to stop."""

import sys
from dataclasses import replace

from pytest_until.events import Finished
from pytest_until.frontends.branch import Branch
from pytest_until.judge.terms import Terms
from pytest_until.loop import copies, ending, jobs, recovery, resolving, worker
from pytest_until.loop.attempt import Attempt
from pytest_until.loop.loop import Loop
from pytest_until.loop.policy import Repairing
from pytest_until.loop.run import Run
from pytest_until.loop.worker import Worker
from pytest_until.model import AgentUnusable, CannotCheck, Focus, UsageError
from pytest_until.request import Request
from pytest_until.settings import DEFAULT_TURNS
from pytest_until.support import interrupts
from pytest_until.support.masking import clip
from pytest_until.workspace import attempts, committer, runs
from pytest_until.workspace.unfinished import Leftover

LONGEST_USERS_DIFF = 4000
FIXES = Focus("fix commands", "")


def run(request: Request) -> int:
    with interrupts.interruptible(), Run(request, "converge") as this:
        this.exits.enter_context(this.workspace.lock())
        converge = Converge(this)
        status = this.conclude(converge.main, converge.close)
    if converge.waits and sys.stdin and sys.stdin.isatty() and sys.stdout.isatty():
        resolving.ask(request)
    return status


class Converge:
    worker: Worker
    loop: Loop

    def __init__(self, this: Run) -> None:
        self._notes = recovery.recover(this)
        recovery.sign(this)
        now = this.workspace.snapshot()
        self._leftover = this.workspace.leftover(now)
        this.begin(self._leftover.start if self._leftover else now)
        if this.settings.branch:
            committer.require_new_branch(this.workspace.home, this.settings.branch)
            this.begin(this.workspace.committed(now, "HEAD"))
        this.show()
        self.run, self._max_turns = this, this.settings.max or DEFAULT_TURNS
        self.waits = False  # the tree holds work for a person to accept or reject
        self._branch: Branch | None = None
        self._start_name = self._saved_start = self._users_diff = ""
        self._fixed: set[str] = set()  # trees on which the checks' own fixes were tried
        self._crew_failed = False

    def main(self) -> Finished:
        outer, settings = self.run, self.run.settings
        outer.prepare(terms=Terms(flaky_is_red=not settings.task))
        self.worker = Worker(outer, worker.choose_agent(outer))
        self.worker.announce(self._max_turns)
        for note in self._notes:
            outer.journal.note(note)
        if settings.worktree or settings.branch:
            if self._leftover:
                names = clip(", ".join(self._leftover.names), 300)
                outer.journal.note(
                    f"an earlier run's unverified work stays in your tree, and is not in the copy: {names}"
                )
            self.run, self._leftover = copies.move_into(outer, outer.start), None
            self.worker, self._branch = Worker(self.run, self.worker.agent), Branch(outer, self.run)
        self._open(self._leftover)
        try:
            reason = self._turns()
        except AgentUnusable:
            self._leave_tree()
            raise
        except UsageError as error:  # from a hook; what was paid for must still be saved and reported
            raise (CannotCheck(str(error)) if self.run.history.count else error) from None
        self._leave_tree()
        return ending.result(self.loop, reason)

    def _open(self, leftover: Leftover | None) -> None:
        """Learn where the checks stand, with whatever an earlier run left."""
        run, task = self.run, self.run.settings.task
        is_done_already = bool(leftover and leftover.record.waits and leftover.record.task == run.mask(task))
        policy = Repairing(
            bool(task or (leftover and leftover.record.task)), bool(task) and not is_done_already
        )
        checkpoint = run.judge.begin(run.start) if leftover else run.judge.survey(run.start)[1]
        self.loop = Loop(run, policy, self.worker.reviewer, checkpoint)
        if not leftover and checkpoint.verdict.outcome == "verified" and not task:
            self.loop.ends = "green"
            return
        self._save_start()
        if leftover:
            self.loop.recover(leftover)
            if not self.loop.verdict.counts and not self.loop.ends:  # it was undone
                self.loop.start_anew(run.judge.survey(self.loop.look())[1])
                self.loop.ends = (
                    "green" if self.loop.verdict.outcome == "verified" and not self.loop.task else ""
                )

    def _save_start(self) -> None:
        workspace, start = self.run.workspace, self.loop.checkpoint.start
        attempts.prune(workspace.home)
        runs.prune(workspace.home)
        head = workspace.home.head()
        committed = workspace.committed(start, workspace.repository.head())
        self._saved_start, is_dirty = start, committed != start
        self._start_name = workspace.save(
            "start", start, "before the run", parents=[head] * bool(head), users_own=is_dirty
        )
        # Untracked files may be anything of the user's, so only edits to tracked ones are shown.
        edited = [path for path, change in self.run.trees.diff(committed, start).items() if change.old]
        self._users_diff = clip(self.run.patch_for_agent(committed, start, edited), LONGEST_USERS_DIFF)

    def _turns(self) -> str:
        loop = self.loop
        while True:
            self._try_fixes()
            if reason := loop.stop_reason(self._max_turns, is_out_of_budget=self.worker.is_out_of_budget):
                return reason
            left = self._max_turns - self.run.history.count
            shares = jobs.groups(loop.verdict.red, min(self.run.settings.jobs, left))
            # The task is one agent's. And a fix that is a build product only counts in the tree itself.
            task_waits = loop.task and not any(step.attempt.has_work for step in loop.steps)
            if len(shares) < 2 or not loop.verdict.sound or self._crew_failed or task_waits:
                self._crew_failed = False
                self._one_turn()
            else:
                best = loop.checkpoint.best
                jobs.Crew(loop, self.worker, shares).work()
                self._crew_failed = loop.checkpoint.best.tree == best.tree

    def _one_turn(self) -> None:
        loop, agent = self.loop, self.worker
        state = replace(agent.state(loop.checkpoint), task=loop.task)
        focus = agent.pick_focus(state)
        request = agent.request(agent.prompt(state, focus, loop.verdict, users_diff=self._users_diff))
        attempt = agent.work(loop.hand_over(), focus, request)
        if not worker.never_worked(attempt):
            loop.step(attempt)
        if not loop.ends:
            agent.require_usable(attempt)

    def _try_fixes(self) -> None:
        """A check's own `fix` command is free, so it goes before the agent."""
        loop, runner, tree = self.loop, self.run.runner, self.loop.verdict.tree
        checks = runner.commands.fixable(loop.verdict.failing)
        if checks and tree not in self._fixed and not loop.ends:
            handover = loop.hand_over()
            for check in checks:
                runner.commands.fix(runner.here, check)
            loop.step(Attempt(0, FIXES, loop.workspace.take_over(handover, "fixes")[0], "free"))
            self._fixed |= {tree, loop.verdict.tree}

    def _leave_tree(self) -> None:
        ending.settle(self.loop)
        ending.put_back_users_work(self.loop)

    def close(self, result: Finished) -> Finished:
        """Save the tree as the run leaves it, however the run ended."""
        if not self._start_name:
            return result
        workspace, undo = self.run.workspace, f"`do-until restore {self._start_name}`"
        try:
            if self.loop.checkpoint.start != self._saved_start:  # or they would be reachable from no ref
                workspace.save(
                    "start-with-your-edits",
                    self.loop.checkpoint.start,
                    "before the run, with your edits during it",
                    users_own=True,
                )
            result = self.loop.finish(result)
            if self._branch:
                return self._branch.hand_over(self.loop, result)
            # `do-until restore` tells the user's later edits from the run's by this tree.
            workspace.save("end", now := workspace.snapshot(), f"as the run left it: {result.outcome}")
            is_left = result.outcome != "verified" and bool(workspace.leftover(now))
        except (CannotCheck, OSError) as error:
            self.run.journal.note(f"the last tree could not be saved: {error}")
            return replace(result, next_steps=(*result.next_steps, f"{undo} takes the run's changes out."))
        self.waits = is_left and ending.DECIDE in result.next_steps
        if is_left and result.reason in ("interrupted", "cannot-check"):
            step = (
                "Unverified work is still in the tree. The next run judges it; `do-until reject` "
                "takes it out."
            )
            return replace(result, next_steps=(*result.next_steps, step))
        return result
