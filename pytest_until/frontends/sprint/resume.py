"""Take over from a sprint that was stopped or killed."""

import json
import os
from dataclasses import replace
from pathlib import Path

from pytest_until import journal
from pytest_until.events import Spent, Turn
from pytest_until.frontends.sprint import message
from pytest_until.frontends.sprint.ledger import Ledger
from pytest_until.frontends.sprint.records import Progress
from pytest_until.journal import Journal, write_atomically
from pytest_until.loop.run import Run
from pytest_until.model import AgentReply, UsageError
from pytest_until.report import words
from pytest_until.workspace import runs, unfinished
from pytest_until.workspace.committer import Committer
from pytest_until.workspace.repository import Repository
from pytest_until.workspace.unfinished import Leftover, Unfinished

OF_FORMAT_1 = f"{runs.WORK}/git/sprint-position"  # only version 0.1.0 wrote it


def folder_of(repository: Repository, progress: Progress | None, branch: str) -> Path | None:
    """Return the folder of the run to go on with, or None if a new sprint begins.

    `branch` is one of its own.
    """
    if not progress or progress.status in ("starting", "ended"):
        return None
    folder, git = repository.cache / "runs" / progress.run, repository.git
    if not (folder / runs.WORK).is_dir() or not git.succeeds("cat-file", "-e", progress.start):
        return None
    tip = f"refs/heads/{branch}" if branch else git.ask("symbolic-ref", "-q", "HEAD")
    is_same_line = git.succeeds("merge-base", "--is-ancestor", progress.start_commit, tip or "HEAD")
    if is_same_line and tip == progress.branch:
        return folder
    # A turn's work that was left in this tree goes with it, to whichever branch HEAD is on now.
    record = unfinished.load(repository) if progress.pending and not branch else None
    return folder if record and record.run == progress.run else None


def migrate(folder: Path, progress: Progress) -> None:
    """Version 0.1.0 kept a turn's item, and the spend, in progress.json alone. Put them in the journal."""
    path = folder / runs.JOURNAL
    if not (folder / OF_FORMAT_1).exists() or not path.exists():
        return
    known, entry = {each.iteration: each for each in progress.iterations}, Journal(path, str).entry
    entries = []
    for when, event in journal.read(path):
        if isinstance(event, Turn) and (each := known.get(event.turn)):
            moved = {each.measure: each.before} if each.measure and each.before is not None else {}
            after = {each.measure: each.after} if moved and each.after is not None else {}
            blocked = "the agent said that it is blocked" * each.blocked
            event = replace(
                event,
                item=each.item,
                tree=each.tree,
                blocked=blocked,
                measures_before=moved,
                measures={**event.measures, **after},
            )
        if not isinstance(event, Spent):
            entries.append(entry(event) | {"time": when})
    entries.append(entry(Spent("agent", progress.cost_usd, progress.tokens)))
    write_atomically(path, "".join(f"{json.dumps(each)}\n" for each in entries))


def take_over(run: Run, ledger: Ledger, *, is_resumed: bool) -> Leftover | None:
    """Return the work of the turn that was cut short. Refuse any other that a commit would take in."""
    workspace, progress = run.workspace, ledger.progress
    committer = Committer(workspace, workspace.repository, run.request.env)
    if is_resumed:
        workspace.backup.recover()  # so that the originals of ignored files stay known
        _remember_format_1(run, progress)
        _settle_the_last_commit(run, ledger, committer)
    now = workspace.snapshot()
    leftover = workspace.leftover(now)
    if leftover and (
        leftover.record.run != workspace.name or not (progress.pending or leftover.record.objections)
    ):
        raise UsageError(
            "an earlier run left work that is not verified: "
            f"{words.some(leftover.names, 20)}. A sprint makes commits, "
            "so settle that first: `pytest --until` judges it, `do-until reject` takes it out, "
            "and a commit or `do-until accept` keeps it"
        )
    backlog = run.settings.backlog and os.path.relpath(run.settings.backlog.resolve(), run.request.root)
    ours = {*progress.volatile, backlog, *(leftover.paths if leftover else ())}
    theirs = progress.pending.users_files if progress.pending and leftover else ()
    edited = {*committer.uncommitted()} - ours - {*theirs} | {*(leftover.edited if leftover else ())}
    if edited:
        raise UsageError(
            f"a sprint makes commits, so commit or stash your edits first: {words.some(sorted(edited), 20)}"
        )
    users_commits = workspace.repository.files_between(progress.head)
    progress.start = run.trees.taking(progress.start, leftover.start if leftover else now, users_commits)
    progress.head = workspace.repository.head()
    return leftover


def _remember_format_1(run: Run, progress: Progress) -> None:
    """Version 0.1.0 kept the tree before an interrupted turn in progress.json alone."""
    if (sign := run.folder / OF_FORMAT_1).exists():
        if progress.pending:
            before, left = progress.pending.before, run.workspace.snapshot()
            head = run.workspace.repository.head()
            unfinished.store(run.workspace.repository, Unfinished(progress.run, before, before, left, head))
        sign.unlink()


def _settle_the_last_commit(run: Run, ledger: Ledger, committer: Committer) -> None:
    """If the process died just after git had committed, record that commit, or take it back to be judged."""
    repository, progress = committer.repository, ledger.progress
    if run.history.count > len(progress.iterations):  # only the views of the last turn are missing
        ledger.add(run.history.turns[-1], AgentReply("finished", run.history.message))
    since = repository.git.ask("rev-list", "--first-parent", "--reverse", f"{progress.head}..HEAD").split()
    if not (since and (turn := ledger.turn_that_was_to_be_committed())):
        return
    if f"{message.TRAILER}: {turn.turn}\n" not in repository.git("log", "-1", "--format=%B", since[0]):
        return
    paths = repository.files_between(progress.head, since[0])
    if (
        run.trees.diff(turn.tree, committer.committed(run.workspace.snapshot(), since[0]))
        .keys()
        .isdisjoint(paths)
    ):
        run.journal.record(turn := replace(turn, commit=since[0]))
        ledger.add(turn, AgentReply("finished", turn.message))
        run.workspace.forget()
    elif len(since) == 1:  # a commit hook changed it
        run.workspace.save(
            "unjudged-commit", run.workspace.snapshot(), "not judged", parents=since, users_own=True
        )
        repository.update_ref("-m", "pytest-until: take back", "HEAD", progress.head, since[0])
