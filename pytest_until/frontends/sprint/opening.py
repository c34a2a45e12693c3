"""From a command line to a sprint that is ready to run, or to the reason why there can be none."""

import os
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from pytest_until.frontends.run import Run
from pytest_until.frontends.sprint import (
    deadline,
    git_commit,
    learnings,
    message,
    plan,
    resume,
    tags,
    variables,
)
from pytest_until.frontends.sprint.awake import staying_awake
from pytest_until.frontends.sprint.context import Sprint
from pytest_until.frontends.sprint.log import Log
from pytest_until.frontends.sprint.pace import Pace
from pytest_until.frontends.sprint.records import Progress
from pytest_until.frontends.sprint.store import FOLDER, Store
from pytest_until.frontends.worker import Worker
from pytest_until.journal import read
from pytest_until.model import UsageError
from pytest_until.report import words
from pytest_until.request import Request
from pytest_until.workspace import attempts, runs
from pytest_until.workspace.lock import locked
from pytest_until.workspace.repository import Repository

UNDER_WAY = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply")


class Opening:
    """Until `start`, nothing of a new sprint is written to the project."""

    def __init__(self, invocation: Request, exits: ExitStack) -> None:
        self._pace = Pace(deadline.parse(invocation.options["until"]))
        self._variables = variables.read(invocation.env, invocation.cwd)
        repository = Repository.find(invocation.root, invocation.env)
        exits.enter_context(locked(repository.top))
        self._store = Store(repository)
        self._earlier = self._store.load()
        folder = resume.folder_of(repository, self._earlier)
        self._resumed = self._earlier if folder else None
        _require_a_branch_to_commit_on(repository)
        if not (self._resumed and self._resumed.pending):
            resume.refuse_edits(repository, self._resumed)
        self.run = exits.enter_context(
            Run(variables.applied(self._variables, invocation), "sprint", folder=folder)
        )
        self.run.keep_work = bool(folder)

    def prepare(self, *, only_to_look: bool = False) -> Sprint:
        run, progress = self.run, self._resumed or self._fresh()
        base = resume.take_over(run, self._store, progress) if self._resumed and not only_to_look else ""
        if base:
            self._store.save(progress)
        run.begin(progress.start)
        if run.settings.worktree or run.settings.jobs > 1:
            raise UsageError("a sprint runs one agent, on the current branch; leave out worktree and jobs")
        run.settings = replace(
            run.settings, allowed_tools=run.settings.allowed_tools or variables.ALLOWED_TOOLS
        )
        run.prepare(base=base)
        run.judge.strict = True
        worker = Worker(run)
        if self._resumed:
            resume.carry_on(worker, progress)
            if only_to_look:
                worker.life_file = run.trees.folder / "unused"  # a surviving agent must stay findable
        return Sprint(run, worker, self._store, progress, self._variables, self._pace)

    def show_plan(self, sprint: Sprint) -> None:
        """The plan joins the journal only if the sprint starts."""
        self._draft.unlink(missing_ok=True)
        self.run.journal.path = self._draft
        self.run.show()
        plan.show(sprint, self._earlier)

    def start(self, sprint: Sprint) -> None:
        run, store, progress = self.run, self._store, sprint.progress
        if not self._resumed:
            attempts.prune(run.repository)
            runs.prune(run.repository)
            progress.start = run.start
            run.save("start", run.start, "before the sprint", parents=[progress.head], users_own=True)
            store.archive(self._earlier.run if self._earlier else progress.run)
        learnings.begin(store, between_sprints=not self._resumed)
        store.write_json("config.json", _config(sprint))
        run.exits.enter_context(store.in_use())
        run.exits.enter_context(staying_awake(run.invocation.env))
        self._open_journal()
        progress.reason = ""
        sprint.save()
        store.mend()
        if progress.pending and (back := sprint.worker.backup.recover()):
            run.journal.note(f"put back ignored files that the agent deleted: {words.some(back, 10)}")

    def _open_journal(self) -> None:
        """Move the plan from the draft to the run's journal, and show that in `.sprint/` from now on."""
        run = self.run
        path = run.journal.path = run.folder / runs.JOURNAL
        with path.open("ab") as journal:
            if _ends_midway(path):
                journal.write(b"\n")
            journal.write(self._draft.read_bytes())
        log = Log(self._store, path)
        run.journal.views.append(log)
        for _, event in read(self._draft):
            log(event)

    @property
    def _draft(self) -> Path:
        return self.run.trees.folder / "sprint-plan.jsonl"

    def _fresh(self) -> Progress:
        run, head = self.run, self.run.repository.head()
        return Progress(
            run=run.folder.name,
            start=run.snapshots.take(),
            start_commit=head,
            head=head,
            branch=run.repository.git.ask("symbolic-ref", "-q", "HEAD"),
            tags=tags.choose_prefix(run.repository),
        )


def survey(sprint: Sprint) -> None:
    """Learn where the checks stand, and tag the start once it is clear that the sprint can work."""
    run, progress = sprint.run, sprint.progress
    if not progress.pending:
        git_commit.require_working(run, message.SAMPLE)
    sprint.verdict = run.judge.survey()
    run.judge.require_selection()
    run.judge.baseline.volatile |= set(progress.volatile)
    progress.volatile = sorted(run.judge.baseline.volatile)
    if progress.status == "starting" and (archive := tags.archive(run.repository, progress.tags)):
        run.journal.note(f"the last sprint's tags are now under {archive}")
    placed = {f"iter-{each.iteration}": each.commit for each in progress.iterations}
    tags.place(run.repository, progress.tags, {"start": progress.start_commit, **placed})
    progress.status, progress.pid = "running", os.getpid()
    run.keep_work = True
    sprint.save()


def _require_a_branch_to_commit_on(repository: Repository) -> None:
    if repository.private or not repository.head():
        raise UsageError("a sprint makes commits, so it needs a git repository that has one already")
    if found := [name for name in UNDER_WAY if (repository.git_dir / name).exists()]:
        raise UsageError(
            f"git is in the middle of a merge or rebase ({found[0]}); finish or abort that first"
        )
    if repository.git("ls-files", "--", repository.from_top(FOLDER)):
        raise UsageError(f"git tracks files in {FOLDER}/; run `git rm -r --cached {FOLDER}` and commit that")


def _ends_midway(journal: Path) -> bool:
    """A kill can cut the last line short."""
    with journal.open("rb") as file:
        file.seek(max(journal.stat().st_size - 1, 0))
        return file.read() not in (b"", b"\n")


def _config(sprint: Sprint) -> dict[str, object]:
    settings, mask = sprint.run.settings, sprint.run.mask
    return {
        "deadline": time.strftime("%Y-%m-%dT%H:%M:%S%z", time.localtime(sprint.pace.deadline)),
        "deadline_epoch": sprint.pace.deadline,
        "focus": list(map(mask, settings.focus)),
        "max_iterations": sprint.cap,
        "agent": mask(sprint.worker.agent.name),
        "model": settings.model,
        "budget_usd": settings.budget,
        "timeout_s": settings.timeout,
        "allowed_tools": settings.allowed_tools,
        "cooldown_s": sprint.variables.cooldown_s,
        "max_steps": sprint.variables.max_steps,
        "stall_limit": sprint.variables.stall_limit,
    }
