"""Unverified work that the user has stashed. When it is back in the tree, it is still not verified."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from pytest_until.journal import write_atomically
from pytest_until.workspace import unfinished
from pytest_until.workspace.commits import as_snapshot
from pytest_until.workspace.git import GitError
from pytest_until.workspace.git_state import stashes
from pytest_until.workspace.repository import Repository
from pytest_until.workspace.trees import Trees
from pytest_until.workspace.unfinished import Leftover, Unfinished

FORMAT = 1


@dataclass(frozen=True)
class Stashed:
    """The work is what differs between the two snapshots."""

    without: str
    left: str


def note(trees: Trees, record: Unfinished, found: Leftover | None) -> None:
    """Set aside the record's work that is in a stash and not in the tree, since a run replaces the record."""
    repository = trees.repository
    if absent := unfinished.touched(trees, record).difference(found.paths if found else ()):
        paths = absent & _stashed_files(repository)
        work = Stashed(trees.taking(record.left, record.start, paths), record.left)
        if work.without != work.left and work not in (known := _load(repository)):
            _store(repository, [*known, Stashed(trees.publish(work.without), work.left)])


def come_back(trees: Trees, without: str, now: str) -> Stashed:
    """Add to the work between two trees what has come back uncommitted. The caller must now record that."""
    repository, waiting, left = trees.repository, [], now
    if not (known := _load(repository)):
        return Stashed(without, left)
    at_head, stashed = as_snapshot(trees, now, repository.head()), _stashed_files(repository)
    for work in known:
        with suppress(GitError):  # git has dropped its trees
            bare, clashes = trees.merge(work.left, without, work.without)
            edited = [path for path in clashes if _has_lines_of(trees, work, path, without, at_head)]
            committed = trees.diff(trees.merge(work.left, at_head, work.without)[0], at_head)
            back = trees.diff(bare, without).keys() - committed.keys()
            without = trees.taking(trees.taking(without, bare, back), at_head, edited)
            left = trees.taking(left, work.left, edited)  # so that what differs counts as the user's edit
            rest = trees.taking(work.without, work.left, {*back, *edited})
            if stashed.intersection(trees.diff(rest, work.left)):
                waiting.append(Stashed(trees.publish(rest), work.left))
    _store(repository, waiting)
    return Stashed(without, left)


def _has_lines_of(trees: Trees, work: Stashed, path: str, tree: str, at_head: str) -> bool:
    """Tell whether a file that was edited further has, uncommitted, a line that the work added or removed."""
    without, left, now, committed = (
        set((trees.content(each, path) or b"").splitlines())
        for each in (work.without, work.left, tree, at_head)
    )
    return bool(
        (left - without) & (now - committed) or ((without - left) & (committed - now) and left <= without)
    )


def _stashed_files(repository: Repository) -> set[str]:
    return {path for commit in stashes(repository.git) for path in repository.files_in_stash(commit)}


def _path(repository: Repository) -> Path:
    return repository.git_dir / "until-stashed.json"


def _load(repository: Repository) -> list[Stashed]:
    with suppress(OSError, ValueError, LookupError, TypeError):
        return [Stashed(**work) for work in json.loads(_path(repository).read_bytes())["work"]]
    return []


def _store(repository: Repository, work: list[Stashed]) -> None:
    if work:
        write_atomically(_path(repository), json.dumps({"format": FORMAT, "work": list(map(asdict, work))}))
    else:
        _path(repository).unlink(missing_ok=True)
