"""Clear up after a run that was killed: its processes, its backup, its agent's git acts, and its copies.

Run as a module, this is the last look that the watchdog takes when a driver dies in the middle of a turn.
"""

import json
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from pytest_until.journal import Journal, activity_path, write_atomically
from pytest_until.loop import copies
from pytest_until.loop.run import Run
from pytest_until.model import CannotCheck
from pytest_until.support import process
from pytest_until.support.masking import clip
from pytest_until.workspace import attempts, pins, runs, unfinished
from pytest_until.workspace.git_acts import GitActs
from pytest_until.workspace.git_state import GitState
from pytest_until.workspace.repository import Repository, project_cache
from pytest_until.workspace.snapshots import touched_at
from pytest_until.workspace.trees import Trees
from pytest_until.workspace.unfinished import Unfinished
from pytest_until.workspace.workspace import Handover, Workspace

FORMAT = 1
SIGNATURE, WATCHED, HANDOVER, GIT_STATE = "loop.alive", "watched", "handover.json", "git-state.json"
GRACE_S = 2  # a life file is touched once a second
WATCHDOG_PATIENCE_S = 20


def sign(run: Run) -> None:
    """Let the next run find this one, should it be killed."""
    process.sign(run.folder / SIGNATURE)
    for name in (SIGNATURE, runs.LIFE, WATCHED):
        run.exits.callback((run.folder / name).unlink, missing_ok=True)


@contextmanager
def turn_under_way(run: Run, handover: Handover) -> Iterator[None]:
    """Write down what it takes to end this turn, should the process die in it."""
    folder, request = run.folder, run.request
    folder.mkdir(parents=True, exist_ok=True)
    handover.git.store(folder / GIT_STATE)
    acts = {"format": FORMAT, "trace": str(handover.acts.trace), "began": handover.acts.began}
    write_atomically(folder / HANDOVER, json.dumps(acts))
    last_look = [sys.executable, "-P", "-m", __name__, str(request.root), str(folder)]
    try:
        with process.after_death(last_look, request.env, holding=folder / WATCHED):
            yield
    finally:
        for name in (HANDOVER, GIT_STATE):
            (folder / name).unlink(missing_ok=True)


def take_a_last_look(root: Path, folder: Path) -> None:
    """End the dead run's turn, and record the tree, so that what the user does later is known as theirs."""
    repository = Repository.find(root, os.environ)
    if (record := unfinished.load(repository)) and not record.left:
        snapshots = folder / runs.WORK / "git"
        (snapshots / "index.lock").unlink(missing_ok=True)
        trees = Trees(repository, snapshots, repository.common_dir / "objects")
        workspace = Workspace(trees, folder, Journal(folder / runs.JOURNAL, str), record.run)
        workspace.backup.recover()
        record = replace(record, left=workspace.snapshot(), head=repository.head())
        workspace.remember(record)
        _take_back_git(workspace, folder, record.left)


def recover(run: Run) -> list[str]:
    """Call it with the lock held: then any run that has signed is dead. Return notes for the user."""
    lives = project_cache(run.request.root, run.request.env).glob("runs/*/*.alive")
    notes = [note for folder in sorted({life.parent for life in lives}) for note in _clear_up(run, folder)]
    repository = run.workspace.repository
    if (record := unfinished.load(repository)) and record.folder and not record.left:
        until = unfinished.written_at(repository) + unfinished.ABANDONED_S
        unfinished.amend(repository, run.with_outside_work(record, Path(record.folder), until))
    return notes


def _clear_up(run: Run, folder: Path) -> Iterator[str]:
    process.wait_for_watchdog(folder / WATCHED, WATCHDOG_PATIENCE_S)
    signs = [*folder.glob("*.alive"), folder / runs.JOURNAL, activity_path(folder / runs.JOURNAL)]
    last_life = max(sign.stat().st_mtime for sign in signs if sign.exists()) + GRACE_S
    if [life for life in folder.glob("*.alive") if process.end_survivors(life)]:
        last_life = float("inf")
        yield "ended what a killed run had left running"
    # Only a kill of git itself leaves these. Beside each copy lie links to the user's other folders.
    top = run.workspace.repository.top.name
    for git_dir in (
        folder / runs.WORK / "git",
        *(slot / top / ".git" for slot in folder.glob(f"{runs.WORK}/*")),
    ):
        for lock in git_dir.glob("*.lock"):
            lock.unlink()
    yield from _put_back_ignored(run, folder)
    now = run.workspace.snapshot()
    _complete_the_record(run, folder, now, last_life)
    _take_back_git(run.workspace, folder, now)
    if (record := unfinished.load(run.workspace.repository)) and record.run == folder.name:
        unfinished.store(run.workspace.repository, run.with_outside_work(record, folder, last_life))
    leftover = run.workspace.leftover(now)
    yield from _tell_what_it_saved(run, folder)
    yield from copies.salvage(run, folder, leftover.start if leftover else now)
    for slot in ("start", "trial"):  # they hold copies of ignored files
        shutil.rmtree(folder / runs.WORK / slot, ignore_errors=True)
    for file in (*folder.glob("*.alive"), folder / WATCHED):
        file.unlink(missing_ok=True)


def _tell_what_it_saved(run: Run, folder: Path) -> Iterator[str]:
    """A killed run had no ending, to say where things are or to save the tree as it left it."""
    workspace, run_name = run.workspace, folder.name
    saved = {attempt.name for attempt in attempts.listed(workspace.repository) if attempt.run == run_name}
    record, end = unfinished.load(workspace.repository), f"{run_name}/{attempts.KILLED_END}"
    if record and record.run == run_name and end not in saved and folder != run.folder:
        attempts.save(workspace.repository, end, workspace.public(record.left), "as a killed run left it")
    if names := ", ".join(sorted(saved - {end, f"{run_name}/{pins.LABEL}"})):
        yield f"a killed run saved these, for `do-until restore`: {clip(names, 600)}"


def _put_back_ignored(run: Run, folder: Path) -> Iterator[str]:
    backup = runs.backup(run.workspace.repository, folder)
    if back := backup.recover():
        yield f"put back ignored files that a killed run left deleted: {clip(', '.join(back), 300)}"
    backup.close()
    for originals in backup.originals():
        yield f"ignored files have changed since a killed run; it kept their originals in {originals}"


def _complete_the_record(run: Run, folder: Path, now: str, last_life: float) -> None:
    """Without a last look, as after a power cut, only the files' times tell what the agent may have left."""
    repository = run.workspace.repository
    record = unfinished.load(repository) or _record_of_format_1(repository, folder)
    if record and record.run == folder.name and not record.left:
        changes = run.trees.diff(record.before, now)
        late = [path for path in changes if touched_at(run.request.root / path) > last_life]
        paths = (*record.paths, *map(repository.from_top, late))
        left = run.trees.taking(now, record.before, late)
        has_moved = any(touched_at(repository.git_dir / name) > last_life for name in ("HEAD", "logs/HEAD"))
        head = record.head if has_moved else repository.head()
        unfinished.store(repository, replace(record, left=left, paths=paths, head=head))


def _record_of_format_1(repository: Repository, folder: Path) -> Unfinished | None:
    """Version 0.1.0 kept no record. A run that was killed in a turn left a ref to the tree before it."""
    saved = {attempt.name: attempt.tree for attempt in attempts.listed(repository)}
    if (folder / runs.LIFE).exists() and (before := saved.get(f"{folder.name}/{pins.LABEL}")):
        head = repository.git.ask("rev-parse", "-q", "--verify", f"{attempts.PREFIX}{folder.name}/start^")
        return Unfinished(folder.name, before, before, "", head)
    return None


def _take_back_git(workspace: Workspace, folder: Path, now: str) -> None:
    with suppress(OSError, ValueError, KeyError, TypeError, CannotCheck):  # then its commits stay
        stored = json.loads((folder / HANDOVER).read_bytes())
        acts = GitActs(workspace.repository, Path(stored["trace"]), stored["began"])
        head = workspace.repository.head()
        _, git = workspace.take_back_git(GitState.load(folder / GIT_STATE), acts, "killed-turn", now)
        if (record := unfinished.load(workspace.repository)) and record.head == head != git.head:
            unfinished.store(workspace.repository, replace(record, head=git.head))
    for name in (HANDOVER, GIT_STATE):
        (folder / name).unlink(missing_ok=True)


if __name__ == "__main__":
    take_a_last_look(*map(Path, sys.argv[1:]))
