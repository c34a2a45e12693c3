"""The work that waits for `do-until accept`, `reject` or `continue`: a saved change, and what was said."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from pytest_until.events import Finding
from pytest_until.journal import write_atomically
from pytest_until.model import UsageError
from pytest_until.workspace.repository import Repository

FORMAT = 1


@dataclass(frozen=True, kw_only=True)
class Waiting:
    """A run keeps this up to date from its first turn on, so that a kill leaves it true."""

    run: str
    start: str  # the snapshot that the work is judged against
    tree: str  # that snapshot with the work; in place, the last one that was judged
    name: str = ""  # of the saved change; "" while there is no work
    head: str = ""  # the user's commit beneath the start; in place, when the run was last heard of
    # How the run was asked for:
    task: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    pytest_args: list[str] = field(default_factory=list)
    cwd: str = ""  # from the top, so that a moved or copied repository stays in itself
    python: str = ""
    cwd_on_path: bool = True
    # What was said of the work:
    message: str = ""  # the agent's last
    declared: str = ""  # its reason for changing what tests mean
    remaining: str = ""
    objections: tuple[Finding, ...] = ()  # the reviewer's, that still stand
    differences: list[str] = field(default_factory=list)  # needed, and only in the agent's copy
    needs_person: bool = False  # it was kept, and no further turn is due
    was_undone: bool = False
    is_free: bool = False  # the checks' own fixes did all of it
    # Work in place lies in the user's tree already.
    in_place: bool = False
    ended_on: str = ""  # the snapshot of their tree when it ended; "" if it never did
    reports: list[str] = field(default_factory=list)  # the files that it wrote after that

    def folder_in(self, top: Path) -> Path | None:
        """Return the folder in which the run was asked for, if that is known and still there."""
        return (top / self.cwd).resolve() if self.cwd and (top / self.cwd).is_dir() else None


def load(repository: Repository, *, in_place: bool) -> Waiting | None:
    """Return the record of the latest run in a copy, or of the latest in place. Both may go on at once."""
    path = _path(repository, in_place)
    try:
        stored = dict(json.loads(path.read_bytes()))
        if stored.pop("format") > FORMAT:
            raise UsageError(f"{path} was written by a newer pytest-until; upgrade to go on")
        objections = tuple(Finding(**each) for each in stored.pop("objections"))
        return Waiting(objections=objections, **stored)
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError):
        raise UsageError(f"{path} is damaged; delete it. `do-until restore` lists the saved work") from None


def store(repository: Repository, waiting: Waiting) -> None:
    repository.ours.mkdir(exist_ok=True, mode=0o700)
    text = json.dumps({"format": FORMAT, **asdict(waiting)}, indent=1)
    write_atomically(_path(repository, waiting.in_place), text)


def forget(repository: Repository, *, in_place: bool) -> None:
    _path(repository, in_place).unlink(missing_ok=True)


def records(repository: Repository) -> list[Waiting]:
    """List the records that there are, the latest first."""
    found = filter(None, (load(repository, in_place=in_place) for in_place in (False, True)))
    return sorted(found, key=lambda each: -stored_at(repository, in_place=each.in_place))


def stored_at(repository: Repository, *, in_place: bool) -> float:
    return _path(repository, in_place).stat().st_mtime


def _path(repository: Repository, in_place: bool) -> Path:
    return repository.ours / ("in-place.json" if in_place else "waiting.json")
