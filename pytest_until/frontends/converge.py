"""`pytest --until`: one fresh agent after another, until the checks pass or it is time to stop."""

import sys
from contextlib import ExitStack
from dataclasses import replace

from pytest_until import settings as project_settings
from pytest_until.events import Finished
from pytest_until.frontends import continuing, deciding
from pytest_until.judge.checkpoint import Checkpoint
from pytest_until.judge.terms import Terms
from pytest_until.loop import in_place, jobs, recovery, settling, worker
from pytest_until.loop.attempt import Attempt
from pytest_until.loop.in_place import InPlaceKeeper
from pytest_until.loop.landing import Lander
from pytest_until.loop.loop import Loop, Queue
from pytest_until.loop.policy import NeverUndoing, Repairing
from pytest_until.loop.run import Run, Setup
from pytest_until.loop.worker import Worker
from pytest_until.model import CannotCheck, Focus, UsageError
from pytest_until.report import terminal
from pytest_until.report.ending import FAILURES, Ending, Landing
from pytest_until.request import Request, own_table, reader
from pytest_until.settings import DEFAULT_TURNS
from pytest_until.support import interrupts
from pytest_until.support.masking import clip
from pytest_until.workspace import branches, lock, waiting
from pytest_until.workspace.users_tree import UsersTree
from pytest_until.workspace.waiting import Waiting

LONGEST_USERS_DIFF = 4000
FIXES = Focus("fix commands", "")


def run(request: Request, instruction: str | None = None) -> int:
    """With an `instruction`, which may be empty, it goes on with the work that waits."""
    with ExitStack() as exits:
        exits.enter_context(interrupts.interruptible())
        users = exits.enter_context(UsersTree.open(request))
        exits.enter_context(lock.one_of_its_kind(users.repository, "loop"))
        notes = recovery.before_a_run(users, "loop")
        setup, kept = _setup(request, users, exits, is_asked=instruction is not None)
        this = Run.open(request, users, setup)
        this.begin_journal(users.repository.ours / "loop" / f"{users.run}.jsonl")
        this.journal.attach(exits.enter_context(terminal.view(request.verbosity)))
        continued = (
            kept if setup.in_place else continuing.waiting_work(this, is_asked=instruction is not None)
        )
        result = Converge(this, continued, instruction).conclude(notes)
    if (
        result.outcome == "needs-review"
        and result.waiting
        and sys.stdin
        and sys.stdin.isatty()
        and sys.stdout.isatty()
    ):
        deciding.ask(request)
    return result.exit_status


def _setup(
    request: Request, users: UsersTree, exits: ExitStack, *, is_asked: bool
) -> tuple[Setup, Waiting | None]:
    """Choose the start. Return with it the last run in place, if this one keeps its start."""
    repository, start, kept = users.repository, users.snapshot(), None
    is_in_place = bool(request.options.get("in-place") or own_table(reader(request.root)).get("in-place"))
    if is_in_place:
        exits.enter_context(lock.locked(repository.top))
        kept = in_place.with_start_to_keep(users, start, is_asked=is_asked)
        if is_asked and not kept:
            raise UsageError(continuing.NOT_IN_PLACE)
        start = kept.start if kept else start
    settings = project_settings.load(request, users.trees.text(start, "pyproject.toml"))
    if is_in_place and (settings.worktree or settings.branch or settings.jobs > 1):
        raise UsageError(
            "in-place works in your own tree, so it cannot be used with worktree, branch or jobs"
        )
    commit = repository.head()
    if settings.branch:
        branches.require_new(repository, settings.branch)
        start = users.committed(commit)
    setup = Setup(
        mode="converge",
        settings=settings,
        start=start,
        commit=commit,
        branch="" if repository.private else repository.branch(),
        in_place=is_in_place,
        terms=Terms(flaky_is_red=not settings.task),
    )
    return setup, kept


class Converge:
    """The plain loop's queue: continued work, the checks' own fixes, and turns, alone or as jobs."""

    def __init__(self, this: Run, continued: Waiting | None, instruction: str | None) -> None:
        self._run, self._continued, self._instruction = this, continued, instruction
        self._keeper = InPlaceKeeper(this) if this.in_place else Lander(this)
        self._max_turns = this.settings.max or DEFAULT_TURNS
        self._has_begun = False  # the keeper has
        self._fixed: set[str] = set()  # trees on which the checks' own fixes were tried
        self._refs: list[tuple[str, str]] = []  # for the agent, beside those of undone turns

    def conclude(self, notes: list[str]) -> Finished:
        try:
            ending, landing = self._work(notes)
        except UsageError as error:  # from a hook; what was paid for must still be saved and reported
            if not self._has_begun:
                raise
            ending, landing = self._failed(CannotCheck(str(error)))
        except FAILURES as error:
            ending, landing = self._failed(error)
        return self._run.publish(ending, landing)

    def _failed(self, error: BaseException) -> tuple[Ending, Landing]:
        landing = Landing()
        try:
            if self._has_begun:
                with interrupts.afresh():
                    landing = self._keeper.after_failure()
        except FAILURES as second:
            self._run.journal.note(f"the last turn could not be saved: {second}")
        return Ending.of_error(error), landing

    def _work(self, notes: list[str]) -> tuple[Ending, Landing]:
        run, task = self._run, self._run.settings.task
        agent = Worker(run, worker.choose_agent(run))
        run.journal.record(agent.plan(self._max_turns))
        for note in notes:
            run.journal.note(note)
        kind = NeverUndoing if run.in_place else Repairing
        loop = Loop(
            run,
            self._survey(),
            kind(has_task=bool(task), needs_work=bool(task)),
            agent.reviewer,
            self._keeper,
        )
        if loop.verdict.outcome == "verified" and not task and self._instruction is None:
            loop.ends = "green"
            for earlier in waiting.records(run.users.repository):
                if earlier.name:
                    run.journal.note(f"an earlier run's work still waits: `do-until diff {earlier.name}`")
            return settling.ending_of(loop), Landing()
        if run.in_place:
            in_place.hand_down_ignored_files(run, keeps_the_start=bool(self._continued))
        else:
            run.judge.require_seeing_copies(loop.checkpoint)
        self._keeper.begin(self._continued)
        self._has_begun = True
        loop.work_through(self._attempts(loop, agent))
        settling.settle(loop)
        return self._keeper.finish(loop, settling.ending_of(loop))

    def _survey(self) -> Checkpoint:
        run, runner = self._run, self._run.runner
        if run.in_place and self._continued:  # the tree is no longer the start
            return run.judge.begin(run.base.tree)
        runner.checkouts.prepare(runner.here)  # first, so that what it rewrites is no by-product of the tests
        after_work = bool(self._continued and self._continued.start == run.base.tree)
        return run.judge.survey(runner.snapshots.take(), after_work=after_work)[1]

    def _attempts(self, loop: Loop, agent: Worker) -> Queue:
        run, crew_failed = self._run, False
        if self._continued:
            attempt, self._refs = continuing.attempt(loop, self._continued, self._instruction)
            yield attempt
        while True:
            yield from self._fixes(loop)
            if reason := loop.stop_reason(self._max_turns, is_out_of_budget=agent.is_out_of_budget):
                loop.stopped = reason
                return
            shares = jobs.groups(
                loop.verdict.red, min(run.settings.jobs, self._max_turns - run.history.count)
            )
            # The task is one agent's.
            task_waits = run.settings.task and not any(step.attempt.has_work for step in loop.steps)
            if (
                len(shares) < 2
                or not loop.verdict.sound
                or crew_failed
                or task_waits
                or self._instruction_waits
            ):
                crew_failed = False
                yield from self._turn(loop, agent)
            else:
                best = loop.checkpoint.best
                yield from jobs.Crew(loop, agent, shares).attempts()
                crew_failed = loop.checkpoint.best.tree == best.tree

    @property
    def _instruction_waits(self) -> bool:
        return bool(self._instruction) and not self._run.history.count

    def _turn(self, loop: Loop, agent: Worker) -> Queue:
        run, workplace = self._run, self._run.workplace
        refs = [*self._refs, *run.history.saved_trees]
        workplace.hand_over(loop.base, loop.tree, f"turn-{run.history.count + 1}", refs)
        state = agent.state(loop.checkpoint)
        focus = agent.pick_focus(state)
        text = agent.prompt(state, focus, loop.verdict, workplace, users_diff=self._users_diff())
        attempt = agent.work(loop.tree, focus, agent.request(text))
        if not worker.never_worked(attempt):
            yield attempt
        if not loop.ends:
            agent.require_usable(attempt)

    def _users_diff(self) -> str:
        """Return the user's uncommitted edits to tracked files. An untracked one may be anything."""
        run, base, trees = self._run, self._run.base, self._run.users.trees
        edited = [
            path
            for path, change in trees.diff(base.committed, base.tree).items()
            if change.old and not run.settings.holds_out(run.request.root / path)
        ]
        return clip(
            run.mask(trees.patch(base.committed, trees.taking(base.committed, base.tree, edited))),
            LONGEST_USERS_DIFF,
        )

    def _fixes(self, loop: Loop) -> Queue:
        """A check's own `fix` command is free, so it goes before the agent."""
        run, workplace, tree = self._run, self._run.workplace, loop.verdict.tree
        checks = run.runner.commands.fixable(loop.verdict.failing)
        if checks and tree not in self._fixed and not loop.ends:
            workplace.hand_over(loop.base, loop.tree, "fixes")
            for check in checks:
                workplace.runner.commands.fix(workplace.runner.here, check)
            attempt = Attempt(turn=0, focus=FIXES, before=loop.tree, after=workplace.take(), kind="free")
            yield replace(attempt, task=run.settings.task, spare_s=0)
            self._fixed |= {tree, loop.verdict.tree}
