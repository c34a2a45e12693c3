"""Take over from a sprint that was stopped or killed, and tell its agent's edits from the user's."""

import pickle
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from pytest_until import journal
from pytest_until.events import Turn
from pytest_until.frontends.run import Run
from pytest_until.frontends.sprint import git_commit, users_files
from pytest_until.frontends.sprint.records import Pending, Progress
from pytest_until.frontends.sprint.store import Store
from pytest_until.frontends.worker import REMEMBERED_TURNS, Worker
from pytest_until.model import UsageError
from pytest_until.report import words
from pytest_until.support import process
from pytest_until.workspace import runs
from pytest_until.workspace.commits import as_snapshot
from pytest_until.workspace.git_state import GitState
from pytest_until.workspace.repository import Repository
from pytest_until.workspace.snapshots import touched_at
from pytest_until.workspace.trees import Change

GRACE_S = 10
POSITION = "sprint-position"


def folder_of(repository: Repository, progress: Progress | None) -> Path | None:
    """Return the folder of the run to go on with, or None if a new sprint begins."""
    if not progress or progress.status in ("starting", "ended"):
        return None
    folder, git = repository.cache / "runs" / progress.run, repository.git
    if not (folder / runs.WORK).is_dir() or not git.succeeds("cat-file", "-e", progress.start):
        return None
    same_line = git.succeeds("merge-base", "--is-ancestor", progress.start_commit, "HEAD")
    on_branch = git.ask("symbolic-ref", "-q", "HEAD") == progress.branch
    return folder if progress.pending or (same_line and on_branch) else None


def remember_position(run: Run) -> GitState:
    position, draft = GitState.read(run.repository), run.trees.folder / f"{POSITION}.new"
    draft.write_bytes(pickle.dumps(position))
    draft.replace(draft.with_name(POSITION))
    return position


def refuse_edits(repository: Repository, progress: Progress | None = None) -> None:
    volatile = progress.volatile if progress else ()
    if edited := [path for path in users_files.uncommitted(repository) if path not in volatile]:
        raise UsageError(
            f"a sprint makes commits, so commit or stash your edits first: {words.some(edited, 20)}"
        )


def take_over(run: Run, store: Store, progress: Progress) -> str:
    """Return the last kept tree. What the work tree has beyond it is the interrupted iteration's."""
    last_life = _end_survivors(run, store)
    pending, repository = progress.pending, run.repository
    if not pending:
        refuse_edits(repository, progress)
        base = run.snapshots.take()
        users_commits = git_commit.files_between(repository, progress.head)
    else:
        base, users_commits = _sort_out(run, progress, pending, last_life + GRACE_S)
    progress.start = run.trees.taking(progress.start, base, users_commits)
    progress.head = repository.head()
    return base


def carry_on(worker: Worker, progress: Progress) -> None:
    """Give a new worker the count, the spend and the memory of the old one."""
    worker.turns = len(progress.iterations)
    worker.cost_usd, worker.tokens = progress.cost_usd, progress.tokens
    with suppress(FileNotFoundError):
        turns = (event for _, event in journal.read(worker.run.journal.path) if isinstance(event, Turn))
        worker.history = list(deque(turns, REMEMBERED_TURNS))


def _end_survivors(run: Run, store: Store) -> float:
    """Return when the loop or its agent was last known to be alive."""
    lives = [run.folder / runs.LIFE, run.trees.folder / git_commit.LIFE]
    # The agent's wrapper names its life file. A hung test or a stray daemon is no sign of life.
    commands = (each.info["cmdline"] or () for each in psutil.process_iter(["cmdline"]))
    at_work = any(str(life) in command for command in commands for life in lives)
    for life in lives:
        process.end_survivors(life)
    if at_work:
        store.heartbeat.touch()
    # Only a kill of git itself leaves these, and nothing else uses the folder.
    # Beside each scratch tree lie links to the user's other folders, whose locks are not ours.
    copies = [slot / run.repository.top.name / ".git" for slot in (run.folder / runs.WORK).glob("*")]
    for lock in [lock for folder in (run.trees.folder, *copies) for lock in folder.glob("*.lock")]:
        lock.unlink(missing_ok=True)
    return max((path.stat().st_mtime for path in (*lives, store.heartbeat) if path.exists()), default=0)


def _sort_out(run: Run, progress: Progress, pending: Pending, limit: float) -> tuple[str, list[str]]:
    """Return the last kept tree, and the files of the user's commits. What came after `limit` is theirs."""
    repository, trees, now = run.repository, run.trees, run.snapshots.take()
    base, decided = pending.before, pending.decided
    landed = _landed(run, progress, pending, now)
    user_moved_head = _head_moved_at(repository) > limit
    users_commits = git_commit.files_between(repository, landed or progress.head) if user_moved_head else []
    if decided:
        decided.commit = decided.commit or landed
        if decided.commit and decided.action == "kept":
            base = decided.tree
    base = trees.taking(base, as_snapshot(trees, now, "HEAD"), users_commits)
    base = trees.taking(base, now, _not_the_agents(run, progress, pending, trees.diff(base, now), limit))
    if decided and (decided.commit or (decided.action != "kept" and not trees.diff(base, now))):
        return now, users_commits  # it was committed or undone, and only its record is missing
    pending.before, pending.decided = base, None
    if not user_moved_head:
        _take_back_commits(run, now, len(progress.iterations) + 1)
    return base, users_commits


def _not_the_agents(
    run: Run, progress: Progress, pending: Pending, changes: Mapping[str, Change], limit: float
) -> list[str]:
    """List the changed files that are no part of the iteration. Refuse edits that a commit would take in."""
    edited = [path for path in changes if path not in progress.volatile]
    ignored = users_files.ignored_among(run, (path for path in edited if not changes[path].old))
    late = {path for path in edited if touched_at(run.invocation.root / path) > limit}
    if refused := sorted(late - ignored - set(pending.users_files)):
        raise UsageError(
            f"these were edited after the sprint stopped, so they are yours: {words.some(refused, 20)}. "
            "Commit them, or stash them with `git stash -u -- FILES`, and start again"
        )
    return [*late, *ignored, *progress.volatile]


def _landed(run: Run, progress: Progress, pending: Pending, now: str) -> str:
    """Return the commit that holds the iteration's judged tree, if git made it before the loop died."""
    if not pending.decided or pending.decided.action != "kept":
        return ""
    since = run.repository.git.ask(
        "rev-list", "--first-parent", "--reverse", f"{progress.head}..HEAD"
    ).split()
    if not since:
        return ""
    paths = git_commit.files_between(run.repository, progress.head, since[0])
    judged = run.trees.diff(pending.before, pending.decided.tree).keys() - progress.volatile
    differences = run.trees.diff(pending.decided.tree, as_snapshot(run.trees, now, since[0]))
    return since[0] if judged == set(paths) and differences.keys().isdisjoint(paths) else ""


def _take_back_commits(run: Run, now: str, number: int) -> None:
    before: GitState = pickle.loads((run.trees.folder / POSITION).read_bytes())
    position = GitState.read(run.repository)
    if commits := position.commits_since(before):
        run.save(
            f"turn-{number}-commits", now, "commits that were not judged", parents=commits, users_own=True
        )
    before.go_back(position, run.repository)


def _head_moved_at(repository: Repository) -> float:
    branch = repository.git.ask("symbolic-ref", "-q", "HEAD")
    files = (repository.git_dir / "logs/HEAD", repository.git_dir / "HEAD", repository.common_dir / branch)
    committed = float(repository.git("log", "-1", "--no-show-signature", "--format=%ct"))
    return max(min(committed, time.time()), *(file.stat().st_mtime for file in files if file.is_file()))
