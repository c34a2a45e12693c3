"""From a command line to a sprint that is ready to run, or to the reason why there can be none."""

import math
import os
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from pytest_until import journal
from pytest_until.frontends.sprint import backlog_file, deadline, learnings, plan, resume, tags, variables
from pytest_until.frontends.sprint.awake import staying_awake
from pytest_until.frontends.sprint.backlog_file import BacklogFile
from pytest_until.frontends.sprint.ledger import Ledger
from pytest_until.frontends.sprint.log import Log
from pytest_until.frontends.sprint.pace import Pace
from pytest_until.frontends.sprint.records import Progress
from pytest_until.frontends.sprint.store import FOLDER, Store
from pytest_until.guidance import backlog
from pytest_until.judge.terms import Terms
from pytest_until.loop import copies, recovery, worker
from pytest_until.loop.run import Run
from pytest_until.loop.worker import Worker
from pytest_until.model import AgentRequest, UntilError, UsageError
from pytest_until.report.lines import inert
from pytest_until.request import Request, own_table, reader
from pytest_until.workspace import attempts, committer, runs
from pytest_until.workspace.committer import Committer
from pytest_until.workspace.lock import locked
from pytest_until.workspace.repository import NO_HOOKS, Repository
from pytest_until.workspace.unfinished import Leftover

DEFAULT_CAP = 100
UNDER_WAY = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply")


def opened(request: Request, exits: ExitStack) -> "Sprint":
    """Return a sprint whose plan has been shown.

    Until its `start`, nothing of it is written to the project.
    """
    sprint = Sprint(request, exits)
    plan.show(sprint)
    return sprint


class Sprint:
    """What the parts of a sprint share. `run` moves into a copy if the sprint has a branch of its own."""

    def __init__(self, request: Request, exits: ExitStack) -> None:
        typed = request.options["until"]
        self.pace = Pace(deadline.parse(typed) if typed else math.inf)
        self.variables = variables.read(request.env, request.cwd)
        home = Repository.find(request.root, request.env)
        exits.enter_context(locked(home.top))
        branch = str(
            request.options.get("branch") or own_table(reader(request.root)).get("branch", "")
        ).strip()
        _require_a_branch_to_commit_on(home, has_its_own=bool(branch))
        store = Store(home)
        self.earlier = store.load()
        folder = resume.folder_of(home, self.earlier, branch)
        resumed = self.earlier if folder else None
        if resumed and folder:
            resume.migrate(folder, resumed)
        run = self.run = exits.enter_context(
            Run(variables.applied(self.variables, request), "sprint", folder=folder)
        )
        run.keep_work, self._users_root = bool(folder), request.root
        self.notes = recovery.recover(run)
        self.ledger = Ledger(run, store, resumed or self._fresh())
        self.is_resumed = bool(resumed)
        try:
            self.leftover: Leftover | None = self._read_settings()
            run.prepare(terms=Terms(commits=True))
            self.worker = Worker(run, worker.choose_agent(run), give_up_at=self.pace.deadline)
        except UntilError:
            for note in self.notes:  # they say where a killed run's work is, and no plan will show them
                print(inert(run.mask(note)))
            raise
        self._draft.unlink(missing_ok=True)
        run.journal.path = self._draft  # the plan joins the journal only if the sprint starts
        run.show()

    def _fresh(self) -> Progress:
        workspace, head = self.run.workspace, self.run.workspace.home.head()
        branch = workspace.home.git.ask("symbolic-ref", "-q", "HEAD")
        return Progress(
            workspace.name, workspace.snapshot(), head, head, branch, tags.choose_prefix(workspace.home)
        )

    def _read_settings(self) -> Leftover | None:
        """Return the work of a turn that was cut short, if the tree has any."""
        run, progress, leftover = self.run, self.ledger.progress, None
        run.begin(progress.start)
        if name := run.settings.branch:
            if not self.is_resumed:
                committer.require_new_branch(run.workspace.home, name)
                progress.start = run.workspace.committed(progress.start, "HEAD")
                progress.branch = f"refs/heads/{name}"
        else:
            leftover = resume.take_over(run, self.ledger, is_resumed=self.is_resumed)
        run.begin(progress.start)
        settings = run.settings
        if settings.worktree or settings.jobs > 1:
            raise UsageError(
                "a sprint runs one agent; leave out worktree and jobs. --until-branch gives it a copy"
            )
        if self.pace.deadline == math.inf and (settings.focus or not settings.backlog):
            raise UsageError(
                "only a sprint with a backlog and no focus ends by itself; give this one a deadline"
            )
        if settings.backlog:
            backlog.require_items(backlog_file.read(settings.backlog), str(settings.backlog))
        run.settings = replace(settings, allowed_tools=settings.allowed_tools or variables.ALLOWED_TOOLS)
        return leftover

    @property
    def cap(self) -> int:
        return self.run.settings.max or DEFAULT_CAP

    def request(self, text: str = "") -> AgentRequest:
        return self.worker.request(text, max_steps=self.variables.max_steps)

    def backlog(self) -> BacklogFile | None:
        path = self.run.settings.backlog
        return BacklogFile(path, self._users_root, self.run) if path else None

    def start(self) -> None:
        run, store, progress = self.run, self.ledger.store, self.ledger.progress
        recovery.sign(run)
        if not self.is_resumed:
            attempts.prune(run.workspace.home)
            runs.prune(run.workspace.home)
            progress.start = run.start
            run.workspace.save(
                "start", run.start, "before the sprint", parents=[progress.head], users_own=True
            )
            store.archive(self.earlier.run if self.earlier else progress.run)
        learnings.begin(store, between_sprints=not self.is_resumed)
        store.write_json("config.json", self._config())
        run.exits.enter_context(store.in_use())
        run.exits.enter_context(staying_awake(run.request.env))
        self._open_journal()
        progress.reason = ""
        self.ledger.save()
        store.mend()

    def move_to_its_branch(self) -> Committer:
        """With `--until-branch`, go on in a copy of the branch's tip.

        Return what commits the sprint's work.
        """
        outer, progress = self.run, self.ledger.progress
        if not outer.settings.branch:
            return Committer(outer.workspace, outer.workspace.repository, outer.runner.here.env)
        progress.head = (
            outer.workspace.home.git.ask("rev-parse", "-q", "--verify", progress.branch) or progress.head
        )
        self.run = copies.move_into(
            outer, outer.workspace.committed(outer.workspace.snapshot(), progress.head)
        )
        self.run.workspace.repository.git(*NO_HOOKS, "reset", "-q", progress.head)
        self.worker = Worker(self.run, self.worker.agent, give_up_at=self.pace.deadline)
        return Committer.from_copy(self.run.workspace, self.run.runner.here.env, progress.head)

    def is_running(self, commits: Committer) -> None:
        """Nothing can refuse the start any more."""
        progress = self.ledger.progress
        if self.run.settings.branch:
            commits.make_branch(self.run.settings.branch)
        progress.status, progress.pid = "running", os.getpid()
        self.keep_work(True)
        self.ledger.save()
        self.ledger.place_tags()

    def keep_work(self, is_resumable: bool) -> None:
        self.ledger.run.keep_work = is_resumable

    def _open_journal(self) -> None:
        """Move the plan from the draft to the run's journal, and show that in `.sprint/` from now on."""
        run = self.run
        path = run.journal.path = run.folder / runs.JOURNAL
        log = Log(self.ledger.store, path)
        with path.open("ab") as file:
            file.write(b"\n" * _ends_midway(path) + self._draft.read_bytes())
        run.journal.views.append(log)
        for _, event in journal.read(self._draft):
            log(event)

    @property
    def _draft(self) -> Path:
        return self.run.folder / runs.WORK / "sprint-plan.jsonl"

    def _config(self) -> dict[str, object]:
        settings, mask, ends_at = self.run.settings, self.run.mask, self.pace.ends_at
        return {
            "deadline": ends_at and time.strftime("%Y-%m-%dT%H:%M:%S%z", time.localtime(ends_at)),
            "deadline_epoch": ends_at,
            "focus": list(map(mask, settings.focus)),
            "max_iterations": self.cap,
            "agent": mask(self.worker.agent.name),
            "model": settings.model,
            "budget_usd": settings.budget,
            "timeout_s": settings.timeout,
            "allowed_tools": settings.allowed_tools,
            "cooldown_s": self.variables.cooldown_s,
            "max_steps": self.variables.max_steps,
            "stall_limit": self.variables.stall_limit,
        }


def _require_a_branch_to_commit_on(repository: Repository, *, has_its_own: bool) -> None:
    if repository.private or not repository.head():
        raise UsageError("a sprint makes commits, so it needs a git repository that has one already")
    if not has_its_own and (found := [name for name in UNDER_WAY if (repository.git_dir / name).exists()]):
        raise UsageError(
            f"git is in the middle of a merge or rebase ({found[0]}); finish or abort that first"
        )
    if repository.git("ls-files", "--", repository.from_top(FOLDER)):
        raise UsageError(f"git tracks files in {FOLDER}/; run `git rm -r --cached {FOLDER}` and commit that")


def _ends_midway(path: Path) -> bool:
    """A kill can cut a journal's last line short."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 1, 0))
        return file.read() not in (b"", b"\n")
