"""Copies of the project, in which agents work while the user's tree stays the user's."""

import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pytest_until.checks.suite import Order
from pytest_until.journal import write_atomically
from pytest_until.loop.run import Run
from pytest_until.model import CannotCheck, Place, UsageError
from pytest_until.report import words
from pytest_until.workspace import attempts, runs, unfinished
from pytest_until.workspace.trees import SYMLINK
from pytest_until.workspace.workspace import Workspace

SNAPSHOTS, ORIGIN = ".snapshots", "origin"
IN_WORKTREE = "in-worktree"  # holds the copies of a copy
EDITABLE_INSTALL = ("*.pth", "*.egg-link", "__editable__*.py", "*.dist-info/direct_url.json")


def make(run: Run, name: str, tree: str) -> tuple[Place, Workspace, str]:
    """Check `tree` out as a repository of its own, so that not even a kill leaves anything in the user's.

    Return it with its first snapshot.
    """
    runner = run.runner
    if not runner.facts.import_roots:  # find the paths by which a copy would still import the user's tree
        runner.tests(runner.place(name, tree), Order(collect_only=True, rest="none", serial=True))
    place = runner.place(name, tree)
    workspace = _workspace(run, place.root.parents[len(_in_slot(run).parts) - 1])
    first = workspace.snapshot()
    changes = run.trees.diff(tree, first).items()
    workspace.links = run.workspace.links | {p: c for p, c in changes if c.old and c.old.mode == SYMLINK}
    set_origin(workspace, first)
    return place, workspace, first


def move_into(run: Run, tree: str) -> Run:
    """Return the run as it goes on in a copy of `tree`."""
    if shared := unfinished.still_outside(run.workspace.home):
        raise UsageError(
            f"an earlier run's unverified edits would count in the copy too: {words.some(shared, 20)}. "
            "Change them back, or keep them with `do-until accept`"
        )
    place, workspace, start = make(run, "worktree", tree)
    run.exits.callback(point_installs_home, run, run.folder / runs.WORK)
    run.journal.note(f"working in {place.root}; your own tree stays yours")
    return run.moved_to(place, workspace, start, run.folder / runs.WORK / IN_WORKTREE)


def set_origin(copy: Workspace, tree: str) -> None:
    """After a kill, whatever the copy holds beyond this tree is saved."""
    write_atomically(copy.trees.folder / ORIGIN, tree)


def _in_slot(run: Run) -> Path:
    """Return where the project's root is in the folder that holds a copy."""
    top = run.workspace.repository.top
    return Path(top.name) / run.request.root.relative_to(top)


def _workspace(run: Run, slot: Path) -> Workspace:
    return run.workspace.copy(slot / _in_slot(run), slot / SNAPSHOTS)


def remove(run: Run, slot: Path) -> None:
    """The snapshots go first, so that a half-deleted copy is never taken for an agent's work."""
    point_installs_home(run, slot.parent)
    for folder in (slot / SNAPSHOTS, slot):
        shutil.rmtree(folder, ignore_errors=True)


def point_installs_home(run: Run, work: Path) -> None:
    """An agent's `pip install -e .` points the user's environment at its copy, somewhere in `work`."""
    copy = re.escape(os.fsencode(work)) + rb"/[^/]+/" + re.escape(os.fsencode(run.workspace.home.top.name))
    prefix, home = Path(run.request.python).parent.parent, os.fsencode(run.workspace.home.top)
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
            before, after = origin.read_text(), _workspace(run, slot).snapshot()
            run.trees.diff(before, after)  # `git gc` may have dropped the earlier tree
            changes[slot] = before, after
    if not changes:
        return []
    names = save_on_top(run, killed, now, {slot.name: change for slot, change in changes.items()})
    # `do-until restore` tells the user's later edits by this tree.
    attempts.save(
        run.workspace.home, f"{killed.name}/end", run.workspace.public(now), "as the next run found it"
    )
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
    home, public = run.workspace.home, run.workspace.public
    return [attempts.save(home, f"{folder.name}/{label}", public(tree), why) for label, tree in trees.items()]
