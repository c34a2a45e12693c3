"""The user's own files: what git does not have as it lies in the tree. A sprint never commits them."""

import filecmp
import os
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

from pytest_until.frontends.run import Run
from pytest_until.frontends.worker import Work, Worker
from pytest_until.support.masking import clip
from pytest_until.workspace.repository import Repository


def uncommitted(repository: Repository) -> list[str]:
    """List the tracked files that are edited or staged."""
    options = ("-z", "--porcelain", "--untracked-files=no", "--no-renames", "--ignore-submodules=untracked")
    return [repository.from_root(row[3:]) for row in repository.git.fields("status", *options)]


def listed(run: Run, tree: str) -> list[str]:
    """List the files that are untracked, edited, or hidden from git by `assume-unchanged` and the like."""
    rows = run.repository.git.fields("ls-files", "-zv")
    plain = {run.repository.from_root(row[2:]) for row in rows if row.startswith("H ")}
    return sorted(
        {path for path in run.trees.files(tree) if path not in plain} | {*uncommitted(run.repository)}
    )


def protect(worker: Worker, work: Work, users_files: Collection[str]) -> Work:
    """Take the user's files out of the agent's work, so that what is judged can be committed."""
    run = worker.run
    changes, changed = run.trees.diff(work.before, work.after), worker.changed(work)
    if not (touched := [*{*changed} & {*users_files}, *_copies(worker, work, users_files)]):
        return work
    names = clip(", ".join(sorted(touched)), 300)
    note = f"a sprint never commits your untracked files or copies of them, so it put these back: {names}"
    if any(changes[path].old and changes[path].new for path in touched):
        saved = run.save(f"turn-{work.turn}-whole", work.after, "with the agent's edits to your own files")
        run.saved.append(saved)
        note += f"; `do-until restore {saved}` has the agent's edits"
    run.journal.note(note)
    worker.restore(run.trees.taking(run.snapshots.take(), work.before, touched))
    return replace(work, after=run.trees.taking(work.after, work.before, touched))


def restore_settings(worker: Worker, spared: frozenset[str]) -> bool:
    """Take back a refused iteration's edits to `.env`, and no earlier ones. Tell whether it made any."""
    backup = worker.backup
    edited = backup.overwritten - spared
    backup.overwritten = set(edited)
    try:
        worker.keeper.restore_ignored_settings()
        return backup.overwritten != edited
    finally:
        backup.overwritten |= spared


def ignored_among(run: Run, paths: Iterable[str]) -> set[str]:
    """Return those of a snapshot's files that the start's rules ignore: pytest loaded them all the same."""
    rules = [f"--exclude={rule}" for rule in run.snapshots.rules]
    if not (wanted := set(paths)) or not rules:
        return set()
    return wanted & set(map(run.repository.from_root, run.trees.git.fields("ls-files", "-zci", *rules)))


def is_backed_up(worker: Worker, path: str) -> bool:
    return os.path.lexists(worker.backup.folder / worker.run.repository.from_top(path))


def _copies(worker: Worker, work: Work, users_files: Collection[str]) -> list[str]:
    """Find new files that are the user's under another name, as after `mv .env config.env`."""
    run, root = worker.run, worker.run.invocation.root
    changes = run.trees.diff(work.before, work.after)
    new = {path: _size(root / path) for path, change in changes.items() if not change.old}
    if not (sizes := set(new.values()) - {0}):
        return []
    gone = {changes[path].old for path in users_files if path in changes}
    originals = [*(root / path for path in users_files), *worker.backup.folder.rglob("*")]
    alike = [file for file in originals if _size(file) in sizes]
    return [
        path
        for path, size in new.items()
        if size and not is_backed_up(worker, path)
        if changes[path].new in gone or any(filecmp.cmp(file, root / path, shallow=False) for file in alike)
    ]


def _size(file: Path) -> int:
    return file.stat().st_size if file.is_file() else 0
