"""What an unverified run changed where no snapshot sees it: ignored files, libraries and ignore rules.

The next run counts that as changed in its own time, so that it cannot pass for the user's start.
"""

import shutil
from dataclasses import replace
from pathlib import Path

from pytest_until.checks import libraries
from pytest_until.checks.first_files import FirstFiles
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
    originals = {p: file for p, file in first_files.all_changed().items() if p not in memory.generated}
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


def inherit(request: Request, snapshots: Snapshots, first_files: FirstFiles, memory: Memory) -> None:
    """Take what an earlier run left changed, and the user has not touched since, back to how it was."""
    repository, kept = snapshots.repository, _folder(request)
    if not (earlier := Memory.recall(kept)) or not (names := unfinished.still_outside(repository)):
        return
    memory.began = earlier.began
    if not set(names).isdisjoint(map(str, ignore.outside(repository))):
        memory.ignore_rules = earlier.ignore_rules
    for path in (repository.from_root(name) for name in names if not Path(name).is_absolute()):
        first_files.keep_as(path, FirstFiles(snapshots, kept).original(path))


def originals(request: Request) -> Path:
    """Return the folder that holds the ignored files as they were before the work."""
    return _folder(request) / FirstFiles.FOLDER


def _folder(request: Request) -> Path:
    return project_cache(request.root, request.env) / "before-the-work"
