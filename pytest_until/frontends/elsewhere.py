"""A copy of the project in which an agent can work while the user's tree stays the user's."""

import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pytest_until.checks.suite import Order
from pytest_until.frontends.run import Run
from pytest_until.journal import write_atomically
from pytest_until.model import CannotCheck, Place
from pytest_until.workspace import attempts, runs
from pytest_until.workspace.repository import Repository
from pytest_until.workspace.snapshots import Snapshots
from pytest_until.workspace.trees import Trees

SNAPSHOTS, ORIGIN = ".snapshots", "origin"
IN_WORKTREE = "in-worktree"  # holds the copies of a copy
EDITABLE_INSTALL = ("*.pth", "*.egg-link", "__editable__*.py", "*.dist-info/direct_url.json")


def learn_imports(run: Run, tree: str) -> None:
    """Find out by which paths a copy would still import the user's tree, so that later copies do not."""
    run.runner.tests(run.runner.place("trial", tree), Order(collect_only=True, rest="none", serial=True))


def work_tree(run: Run, name: str, tree: str) -> tuple[Place, Snapshots, str]:
    """Check `tree` out as a repository of its own, so that not even a kill leaves anything in the user's.

    Return it with its first snapshot.
    """
    place = run.runner.place(name, tree)
    snapshots = _snapshots(run, place.root.parents[len(_in_slot(run).parts) - 1])
    first = snapshots.take()
    write_atomically(snapshots.trees.folder / ORIGIN, first)
    return place, snapshots, first


def _in_slot(run: Run) -> Path:
    """Return where the project's root is in the folder that holds a copy."""
    return Path(run.repository.top.name) / run.invocation.root.relative_to(run.repository.top)


def _snapshots(run: Run, slot: Path) -> Snapshots:
    repository = Repository.find(slot / _in_slot(run), run.invocation.env, run.repository.cache)
    return Snapshots(Trees(repository, slot / SNAPSHOTS, run.trees.objects))


def remove(run: Run, slot: Path) -> None:
    """The snapshots go first, so that a half-deleted copy is never taken for an agent's work."""
    point_installs_home(run, slot.parent)
    for folder in (slot / SNAPSHOTS, slot):
        shutil.rmtree(folder, ignore_errors=True)


def point_installs_home(run: Run, work: Path) -> None:
    """An agent's `pip install -e .` points the user's environment at its copy, somewhere in `work`."""
    copy = re.escape(os.fsencode(work)) + rb"/[^/]+/" + re.escape(os.fsencode(run.home.top.name))
    prefix, home = Path(run.invocation.python).parent.parent, os.fsencode(run.home.top)
    for file in (f for name in EDITABLE_INSTALL for f in prefix.glob(f"lib/python*/site-packages/{name}")):
        with suppress(OSError):
            content, count = re.subn(copy, lambda match: home, file.read_bytes())
            if count:
                file.write_bytes(content)


def salvage(run: Run, killed: Path, now: str) -> list[str]:
    """Save and remove the copies in a killed run's folder, on top of `now`. Return notes for the user."""
    changes = {}
    works = (killed / runs.WORK, killed / runs.WORK / IN_WORKTREE)
    for origin in (file for work in works for file in sorted(work.glob(f"*/{SNAPSHOTS}/{ORIGIN}"))):
        slot = origin.parents[1]
        with suppress(CannotCheck, OSError):  # then the copy stays
            before, after = origin.read_text(), _snapshots(run, slot).take()
            run.trees.diff(before, after)  # `git gc` may have dropped the earlier tree
            changes[slot] = before, after
    if not changes:
        return []
    names = save_on_top(run, killed, now, {slot.name: change for slot, change in changes.items()})
    # `do-until restore` tells the user's later edits by this tree.
    attempts.save(run.home, f"{killed.name}/end", now, "as the next run found it")
    for slot in changes:
        remove(run, slot)
    return [f"a killed run left work in a copy; `do-until restore {name}` has it" for name in names[-1:]]


def save_on_top(run: Run, folder: Path, now: str, changes: Mapping[str, tuple[str, str]]) -> list[str]:
    """Save each change on top of `now`, and then all together: restoring one takes out any other."""
    trees, together = {}, now
    for label, (before, after) in changes.items():
        if before != after:
            merged, clashes = run.trees.merge(before, now, after)
            trees[label] = after if clashes else merged
            merged, clashes = run.trees.merge(before, together, after)
            together = together if clashes else merged
    if together not in (now, *trees.values()):
        trees["all-jobs"] = together
    why = "work in a copy that was never merged"
    return [attempts.save(run.home, f"{folder.name}/{label}", tree, why) for label, tree in trees.items()]


def moved(path: Path, run: Run, place: Place) -> Path:
    """Return where a path of the user's tree is in the copy."""
    root = run.invocation.root
    return place.root / path.relative_to(root) if path.is_relative_to(root) else path
