"""From a command line to a sprint that is ready to run, or to the reason why there can be none."""

import math
import os
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_until import journal
from pytest_until import settings as project_settings
from pytest_until.events import Event, Started
from pytest_until.frontends.sprint import backlog_file, deadline, tags, variables
from pytest_until.frontends.sprint.backlog_file import BacklogFile
from pytest_until.frontends.sprint.folder import FOLDER, Folder
from pytest_until.frontends.sprint.pace import Pace
from pytest_until.frontends.sprint.progress import Progress
from pytest_until.frontends.sprint.variables import Variables
from pytest_until.guidance import backlog
from pytest_until.judge.terms import Terms
from pytest_until.loop import recovery, worker
from pytest_until.loop.run import Run, Setup
from pytest_until.loop.worker import Worker
from pytest_until.model import AgentRequest, UntilError, UsageError
from pytest_until.report import words
from pytest_until.report.lines import inert
from pytest_until.request import Request, reader
from pytest_until.settings import Settings
from pytest_until.workspace import branches, earlier_versions, lock, waiting
from pytest_until.workspace.repository import Repository
from pytest_until.workspace.users_tree import UsersTree

DEFAULT_CAP = 100


@dataclass(frozen=True, kw_only=True)
class Sprint:
    """What the parts of a sprint share. Until it starts, nothing of it is written to the project."""

    run: Run
    worker: Worker
    pace: Pace
    variables: Variables
    folder: Folder
    backlog: BacklogFile | None
    started: Started  # its first commit, its branch and its tags
    ref: str  # the branch that its next commit goes on
    last: Progress | None  # the last sprint in this worktree, which this one may resume
    last_name: str
    notes: list[str]

    @property
    def is_resumed(self) -> bool:
        return bool(self.run.journal.earlier)

    @property
    def cap(self) -> int:
        return self.run.settings.max or DEFAULT_CAP

    def request(self, text: str = "") -> AgentRequest:
        return self.worker.request(text, max_steps=self.variables.max_steps)


def journals(repository: Repository) -> Path:
    return repository.ours / "sprint"


def opened(request: Request, exits: ExitStack) -> Sprint:
    typed = request.options["until"]
    pace, given = Pace(deadline.parse(typed) if typed else math.inf), variables.read(request.env, request.cwd)
    request, home = variables.applied(given, request), Repository.find(request.root, request.env)
    settings = _settings(request, pace)
    _require_a_branch_to_commit_on(home, has_its_own=bool(settings.branch))
    exits.enter_context(lock.one_of_its_kind(home, "sprint"))
    earlier_versions.adopt_sprint(home, journals(home))
    latest = max(journals(home).glob("*.jsonl"), key=os.path.getmtime, default=None)
    events: list[Event] = journal.events_in(latest) if latest else []
    last, last_name = (Progress.of(events), latest.stem) if latest else (None, "")
    ref = branches.HEADS + settings.branch if settings.branch else home.branch()
    resumed = last if last and _goes_on(home, last, ref, request) else None
    users = exits.enter_context(UsersTree.open(request, last_name if resumed else ""))
    notes = recovery.before_a_run(users, "sprint")
    try:
        started = resumed.started if resumed else _new_start(home, settings, ref)
        _require_a_clean_tree(home, settings)
        ref = _diverted(home, resumed, ref) if resumed else ref
        commit = branches.tip(home, ref) or started.start_commit
        setup = Setup(
            mode="sprint",
            settings=settings,
            start=users.committed(commit),
            commit=commit,
            branch=ref,
            links=[FOLDER],
            terms=Terms(commits=True),
            earlier=events if resumed else (),
        )
        run = Run.open(request, users, setup)
        agent = Worker(run, worker.choose_agent(run), give_up_at=pace.deadline)
    except UntilError:
        for note in notes:  # they say where a killed run's work is, and no plan will show them
            print(inert(note))
        raise
    return Sprint(
        run=run,
        worker=agent,
        pace=pace,
        variables=given,
        folder=Folder(run, _config(run, agent, pace, given)),
        backlog=BacklogFile(settings.backlog, run) if settings.backlog else None,
        started=started,
        ref=ref,
        last=last,
        last_name=last_name,
        notes=notes,
    )


def _settings(request: Request, pace: Pace) -> Settings:
    settings = project_settings.load(request, reader(request.root)("pyproject.toml"))
    if settings.worktree or settings.jobs > 1:
        raise UsageError("a sprint runs one agent, and commits its work; leave out worktree and jobs")
    if settings.in_place:
        raise UsageError("a sprint makes its commits in a copy; leave out the option or setting in-place")
    if pace.deadline == math.inf and (settings.focus or not settings.backlog):
        raise UsageError("only a sprint with a backlog and no focus ends by itself; give this one a deadline")
    if settings.backlog:
        backlog.require_items(backlog_file.read(settings.backlog), str(settings.backlog))
    return replace(settings, allowed_tools=settings.allowed_tools or variables.ALLOWED_TOOLS)


def _goes_on(home: Repository, last: Progress, ref: str, request: Request) -> bool:
    """Tell whether the last sprint was stopped or killed, in this project and on this line of history."""
    started = last.started
    if not last.can_be_resumed or (started.branch, started.root) != (ref, str(request.root)):
        return False
    if not home.git.succeeds("merge-base", "--is-ancestor", started.start_commit, ref or "HEAD"):
        return False
    # Items that count as done must not be those of commits that the user has dropped.
    commits = [turn.commit for turn in last.history.turns if turn.commit and turn.branch == home.branch()]
    return not commits or home.git.succeeds("merge-base", "--is-ancestor", commits[-1], "HEAD")


def _new_start(home: Repository, settings: Settings, ref: str) -> Started:
    if settings.branch:
        branches.require_new(home, settings.branch)
    return Started("sprint", "", 0, start_commit=home.head(), branch=ref, tags=tags.choose_prefix(home))


def _diverted(home: Repository, resumed: Progress, ref: str) -> str:
    """Return the branch to go on with: the sprint's own, if its commits went there and are not merged yet."""
    last = next((turn.branch for turn in reversed(resumed.history.turns) if turn.branch), ref)
    is_merged = home.git.succeeds("merge-base", "--is-ancestor", last, ref or "HEAD")
    return last if last and branches.tip(home, last) and not is_merged else ref


def _require_a_branch_to_commit_on(repository: Repository, *, has_its_own: bool) -> None:
    if repository.private or not repository.head():
        raise UsageError("a sprint makes commits, so it needs a git repository that has one already")
    if not has_its_own and repository.is_mid_merge():
        raise UsageError("git is in the middle of a merge or rebase; finish or abort that first")
    if repository.git("ls-files", "--", repository.from_top(FOLDER)):
        raise UsageError(f"git tracks files in {FOLDER}/; run `git rm -r --cached {FOLDER}` and commit that")


def _require_a_clean_tree(home: Repository, settings: Settings) -> None:
    if settings.branch:
        return
    own = settings.backlog and os.path.relpath(settings.backlog.resolve(), home.root)
    if edited := [path for path in home.uncommitted() if path != own]:
        record = waiting.load(home, in_place=True)
        hint = ". `do-until reject` takes out what an earlier run left" if record and record.name else ""
        raise UsageError(
            f"a sprint makes commits, so commit or stash your edits first, or use --branch:"
            f" {words.some(edited, 20)}{hint}"
        )


def _config(run: Run, agent: Worker, pace: Pace, given: Variables) -> dict[str, object]:
    settings, mask, ends_at = run.settings, run.mask, pace.ends_at
    return {
        "deadline": ends_at and time.strftime("%Y-%m-%dT%H:%M:%S%z", time.localtime(ends_at)),
        "deadline_epoch": ends_at,
        "focus": list(map(mask, settings.focus)),
        "max_iterations": settings.max or DEFAULT_CAP,
        "agent": mask(agent.agent.name),
        "model": settings.model,
        "budget_usd": settings.budget,
        "timeout_s": settings.timeout,
        "allowed_tools": settings.allowed_tools,
        "cooldown_s": given.cooldown_s,
        "max_steps": given.max_steps,
        "stall_limit": given.stall_limit,
    }
