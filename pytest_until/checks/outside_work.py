"""What an unverified run changed where no snapshot sees it: ignored files, libraries and ignore rules.

The next run counts that as changed in its own time, so that it cannot pass for the user's start.
"""

import os
import shutil
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from pytest_until.checks import libraries
from pytest_until.checks.first_files import FirstFiles
from pytest_until.checks.layout import CODE
from pytest_until.checks.memory import Memory
from pytest_until.request import Request
from pytest_until.workspace import ignore, unfinished
from pytest_until.workspace.repository import project_cache
from pytest_until.workspace.snapshots import Snapshots
from pytest_until.workspace.unfinished import Unfinished


def noted(
    record: Unfinished, request: Request, snapshots: Snapshots, folder: Path, until: float
) -> Unfinished:
    """Add to a record what changed, up to that time, since the runner in `folder` began."""
    repository, first_files = snapshots.repository, FirstFiles(snapshots, folder)
    if not (memory := Memory.recall(folder)):
        return record
    changed = first_files.all_changed()
    originals = {
        path: changed[path] for path in _of_use_to_the_tests(snapshots, record.start, changed, memory)
    }
    names = list(map(repository.from_top, originals))
    for packages in libraries.folders([request.python]):
        written = list(libraries.written_since(packages, memory.began))
        names += libraries.not_as_recorded(packages, written, memory.packages, repository.top)
    names += (str(file) for file, rules in ignore.outside(repository).items() if memory.new_rules(rules))
    files = {name: file for name in names if (file := repository.top / name).stat().st_mtime <= until}
    shutil.rmtree(kept := _folder(request), ignore_errors=True)
    if files:
        replace(memory, folder=kept).save()
        for path, original in originals.items():
            FirstFiles(snapshots, kept).keep_as(path, original)
    return replace(record, outside={name: unfinished.digest(file) for name, file in files.items()})


def _of_use_to_the_tests(
    snapshots: Snapshots, tree: str, paths: Collection[str], memory: Memory
) -> list[str]:
    """Keep settings, and modules that were loaded or that the code beside them names, but no build's."""
    folders = (
        {os.path.dirname(p) for p in snapshots.trees.files(tree) if p.endswith(".py")} | {""} if paths else ()
    )
    return [
        path
        for path in paths
        if path not in memory.generated
        if not path.endswith(".py")
        or path in memory.loaded
        or (os.path.dirname(path) in folders and snapshots.trees.names(tree, path))
    ]


def inherit(request: Request, snapshots: Snapshots, first_files: FirstFiles, memory: Memory) -> None:
    """Take what an earlier run left changed, and the user has not touched since, back to how it was."""
    repository, kept = snapshots.repository, _folder(request)
    if not (earlier := Memory.recall(kept)) or not (names := unfinished.still_outside(repository)):
        return
    with_rules = set(map(str, ignore.outside(repository)))
    for name in names:
        original = None
        if name in with_rules:
            memory.ignore_rules = earlier.ignore_rules
            continue
        if not Path(name).is_absolute():
            original = FirstFiles(snapshots, kept).original(path := repository.from_root(name))
            first_files.keep_as(path, original)
        if CODE.search(name) and not original:  # a library's file, or a new one, is known by its time
            memory.began, memory.packages = earlier.began, earlier.packages


def originals(request: Request) -> Path:
    """Return the folder that holds the ignored files as they were before the work."""
    return _folder(request) / FirstFiles.FOLDER


def _folder(request: Request) -> Path:
    return project_cache(request.root, request.env) / "before-the-work"
