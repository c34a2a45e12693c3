"""Save what a turn left in a copy when its run was cut short, by an error, a signal or a kill."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pytest_until.checks.copies import snapshots_of
from pytest_until.loop.worker import CUT_OFF
from pytest_until.loop.workplace import HANDOVER, IN_PLACE_LIFE, LIFE, Handover
from pytest_until.model import CannotCheck
from pytest_until.report import words
from pytest_until.support import process
from pytest_until.workspace import earlier_versions, runs, saved, waiting
from pytest_until.workspace.lock import Busy, Kind, one_of_its_kind
from pytest_until.workspace.users_tree import UsersTree

AGENTS_COPIES = {"loop": ("loop", "job-*"), "sprint": ("night",)}


def before_a_run(users: UsersTree, kind: Kind) -> list[str]:
    """Clear up after earlier runs, with the lock of this kind held. Return notes for the user."""
    repository = users.repository
    earlier_versions.adopt_unverified_work(users)
    notes = list(earlier_versions.notes_on_killed_runs(repository))
    if kind == "loop":
        process.end_survivors(repository.cache / IN_PLACE_LIFE)
    notes += [
        f"a killed run left work, which `{words.restore(name)}` has" for name in save_turns(users, kind)
    ]
    runs.prune(repository.cache)
    saved.prune(repository, [record.name for record in waiting.records(repository)])
    return notes


def before_a_command(users: UsersTree) -> None:
    """Save the work of any run that was killed, so that the command finds it."""
    earlier_versions.adopt_unverified_work(users)
    kinds: tuple[Kind, ...] = ("loop", "sprint")
    for kind in kinds:
        if any(_handovers(users, kind)):
            with suppress(Busy), one_of_its_kind(users.repository, kind):
                save_turns(users, kind)


def save_turns(users: UsersTree, kind: Kind) -> list[str]:
    """Save the turns that were never recorded, and add them to the work that waits. Return their names."""
    names = []
    for file in list(_handovers(users, kind)):
        process.end_survivors(file.with_name(LIFE))
        if (copy := file.with_name(users.repository.top.name)).is_dir():
            try:
                names += _save(users, file)
            except (CannotCheck, OSError, ValueError, TypeError) as error:
                # With no repository, the cache holds the saved work too.
                damaged = file.parent if users.repository.private else users.repository.cache
                raise CannotCheck(
                    f"cannot save the work in {copy}: {error}. Take what you need, and delete {damaged}"
                ) from None
        file.unlink()
    return names


def _handovers(users: UsersTree, kind: Kind) -> Iterator[Path]:
    for name in AGENTS_COPIES[kind]:
        yield from sorted(users.repository.cache.glob(f"{name}/{HANDOVER}"))


def _save(users: UsersTree, file: Path) -> list[str]:
    handover, snapshots = Handover(**json.loads(file.read_bytes())), snapshots_of(users, file.parent)
    for lock in snapshots.index.parent.glob("*.lock"):  # only a kill of git itself leaves one
        lock.unlink()
    trees, after, why = users.trees, snapshots.take(), "the turn was cut short"
    if after == handover.before:
        return []
    name = saved.save(trees, f"{handover.run}/{handover.label}-cut-short", handover.start, after, why)
    record = waiting.load(users.repository, in_place=False)
    if record and record.run == handover.run and not record.was_undone:
        merged, clashes = trees.merge(handover.before, record.tree, after)
        if not clashes:
            result = saved.save(trees, f"{record.run}/result", record.start, merged, why)
            record = replace(
                record, tree=merged, name=result, remaining=CUT_OFF, needs_person=False, is_free=False
            )
            waiting.store(users.repository, record)
    return [name]
