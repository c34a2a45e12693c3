"""The record of work that was left in a tree unverified. The next run judges it against the old start."""

import hashlib
import json
import os
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from pytest_until.events import Finding
from pytest_until.journal import write_atomically
from pytest_until.model import UsageError
from pytest_until.workspace.commits import as_snapshot
from pytest_until.workspace.git import GitError
from pytest_until.workspace.repository import Repository
from pytest_until.workspace.trees import Trees

FORMAT = 1
ABANDONED_S = 4 * 3600
UNKNOWN = (
    "so an earlier run's unverified work is not known. "
    "Look at `git diff`; `do-until accept` then takes the tree as it is"
)


@dataclass(frozen=True)
class Unfinished:
    run: str
    start: str  # the snapshot that the work is judged against
    before: str  # whatever differs between this snapshot and `left` is part of the work too
    left: str  # the tree as the run left it; "" while an agent may be at work
    head: str  # the commit at that time
    paths: tuple[str, ...] = ()  # from the top: what earlier turns touched
    is_undoable: bool = True  # in a conversation, the user's edits cannot be told from the agent's
    task: str = ""
    message: str = ""  # the agent's last
    declared: str = ""  # its reason for changing what tests mean
    objections: tuple[Finding, ...] = ()  # the reviewer's, that still stand
    waits: bool = False  # for a person
    base: str = ""  # the commit at the time that the work began
    folder: str = ""  # of a conversation, which no ending may ever close
    # Changed files that no snapshot holds, from the top, each with its digest as the run left it.
    outside: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Leftover:
    """What of some unfinished work is still in the tree."""

    record: Unfinished
    start: str  # the tree as it is now, without the work
    paths: tuple[str, ...]  # from the project's root
    edited: tuple[str, ...]  # those of them that the user has edited or committed since
    outside: tuple[str, ...] = ()  # files that no snapshot holds, and so no undo can take back

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.paths, *self.outside)


def _path(repository: Repository) -> Path:
    """Each work tree has a git directory of its own, which no clean-up of the tree or the cache reaches."""
    return repository.git_dir / "until-unfinished.json"


def load(repository: Repository) -> Unfinished | None:
    path = _path(repository)
    try:
        stored = dict(json.loads(path.read_bytes()))
        if stored.pop("format") > FORMAT:
            raise UsageError(f"{path} was written by a newer pytest-until; upgrade to go on")
        objections = tuple(Finding(**each) for each in stored.pop("objections"))
        return Unfinished(paths=tuple(stored.pop("paths")), objections=objections, **stored)
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError):
        raise UsageError(f"{path} is damaged, {UNKNOWN}") from None


def store(repository: Repository, record: Unfinished) -> None:
    """Work that takes over from other unverified work began when that did."""
    earlier = None
    with suppress(UsageError):
        earlier = load(repository)
    record = replace(record, base=earlier.base if earlier else record.head)
    write_atomically(_path(repository), json.dumps({"format": FORMAT, **asdict(record)}, indent=1))


def amend(repository: Repository, record: Unfinished) -> None:
    """Store a record, and leave the time at which its run was last heard of."""
    heard = written_at(repository)
    store(repository, record)
    os.utime(_path(repository), (heard, heard))


def written_at(repository: Repository) -> float:
    return _path(repository).stat().st_mtime


def forget(repository: Repository) -> bool:
    """Tell whether there was a record."""
    existed = _path(repository).exists()
    _path(repository).unlink(missing_ok=True)
    return existed


def leftover(trees: Trees, now: str, record: Unfinished | None) -> Leftover | None:
    """Find the work in the tree `now`. What the user has committed since the run is theirs."""
    if not record:
        return None
    repository, head = trees.repository, trees.repository.head()
    if not record.left:
        # A conversation that the user has walked away from must not keep their later commits from counting.
        is_going_on = time.time() - written_at(repository) < ABANDONED_S
        record = replace(record, left=now, head=head if is_going_on else record.head)
    try:
        return _leftover(trees, now, head, record)
    except GitError:
        if all(trees.git.succeeds("cat-file", "-e", t) for t in (record.start, record.before, record.left)):
            raise
        raise UsageError(f"git has dropped the trees that {_path(repository)} names, {UNKNOWN}") from None


def touched(trees: Trees, record: Unfinished) -> set[str]:
    return {*map(trees.repository.from_root, record.paths), *trees.diff(record.before, record.left)}


def _leftover(trees: Trees, now: str, head: str, record: Unfinished) -> Leftover | None:
    repository = trees.repository
    outside = still_outside(repository, record)
    if not (paths := touched(trees, record) & trees.diff(record.start, now).keys()) and not outside:
        return None
    start, committed = trees.taking(now, record.start, paths), set[str]()
    if head and not head == record.head == record.base:
        at_head = as_snapshot(trees, now, head)
        start = trees.taking(start, at_head, _changed_since(repository, record.head, paths))
        paths &= trees.diff(start, now).keys()
        committed = _changed_since(repository, record.base, paths)  # while the work went on
    edited = paths & {*trees.diff(record.left, now), *committed}
    if not paths:  # what was said of the work went with it
        record = replace(record, task="", message="", declared="", objections=(), waits=False)
    found = Leftover(record, start, tuple(sorted(paths)), tuple(sorted(edited)), outside)
    return found if found.names else None


def still_outside(repository: Repository, record: Unfinished | None = None) -> tuple[str, ...]:
    """Name the files outside the snapshot that are as the run left them, until the user makes a commit."""
    with suppress(UsageError):
        record = record or load(repository)
    if not (record and record.outside) or record.head != repository.head():
        return ()
    return tuple(name for name, left in record.outside.items() if digest(repository.top / name) == left)


def digest(file: Path) -> str:
    """Return nothing for a file that cannot be read."""
    with suppress(OSError):
        return hashlib.sha256(file.read_bytes()).hexdigest()
    return ""


def _changed_since(repository: Repository, commit: str, paths: set[str]) -> set[str]:
    """Return those of `paths` that HEAD has otherwise than `commit`, if git still has that."""
    is_known = not commit or repository.git.succeeds("cat-file", "-e", commit)
    return paths.intersection(repository.files_between(commit)) if is_known else set()
