"""The user's own tree: its snapshots, and the one function that writes to it."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pytest_until.model import CannotCheck
from pytest_until.request import Request
from pytest_until.support.masking import clip
from pytest_until.workspace import ignored, runs, saved
from pytest_until.workspace.commits import as_snapshot
from pytest_until.workspace.copying import is_folder
from pytest_until.workspace.repository import Repository
from pytest_until.workspace.snapshots import Snapshots
from pytest_until.workspace.trees import Change, Trees

MOST_TRIES = 3  # to find a moment at which nobody saves one of the files


@dataclass(frozen=True)
class Written:
    files: tuple[str, ...] = ()
    clashes: tuple[str, ...] = ()  # the user has changed the same lines, or has something in the way
    saved: str = ""  # the change that goes back


class UsersTree:
    """The tree as one run or command sees it. `run` is that one's name, and `folder` its folder."""

    def __init__(self, repository: Repository, run: str, folder: Path, objects: Path | None = None) -> None:
        """With no `objects` to write to, its snapshots last only as long as `folder`."""
        self.repository, self.run, self.folder = repository, run, folder
        git_dir = folder / runs.WORK / "git"
        self.trees = Trees(repository, git_dir, objects or git_dir / "objects")
        self.snapshots = Snapshots(self.trees, repository, git_dir)

    @classmethod
    @contextmanager
    def open(cls, request: Request, run: str = "", *, lasting: bool = True) -> Iterator["UsersTree"]:
        """Open it for a new run, or to go on with `run`. If `lasting`, later runs can read its snapshots."""
        repository = Repository.find(request.root, request.env)
        with runs.folder_for(repository.cache, run) as folder:
            yield cls(repository, folder.name, folder, repository.cache / "objects" if lasting else None)

    def snapshot(self) -> str:
        return self.snapshots.take()

    def committed(self, commit: str) -> str:
        """Return what a snapshot would be with `commit` checked out; with no commit, an empty tree."""
        return as_snapshot(self.trees, self.snapshot(), commit) if commit else self.trees.empty

    def save(
        self,
        label: str,
        before: str,
        after: str,
        why: str,
        *,
        also: Iterable[str] = (),
        is_permanent: bool = False,
    ) -> str:
        """Save a change as one of this run's, and return its name for `do-until restore`."""
        return saved.save(
            self.trees, f"{self.run}/{label}", before, after, why, also=also, is_permanent=is_permanent
        )

    def write(self, before: str, after: str, label: str, why: str, *, overwrite: bool = False) -> Written:
        """Merge the change from `before` to `after` into the tree. The files that it changes are saved first.

        If it clashes with what the tree holds, nothing is written, unless that is to be overwritten.
        """
        trees = self.trees
        self.snapshot()
        self.snapshots.include(trees.diff(before, after))  # an ignored file may be in the way
        for _ in range(MOST_TRIES):
            now = self.snapshot()
            merged, clashes = trees.merge(before, now, after)
            if clashes and not overwrite:
                return Written(clashes=tuple(clashes))
            merged = trees.taking(merged, after, clashes)
            changes = trees.diff(now, merged)
            if blocked := self._blocked(changes):
                return Written(clashes=tuple(blocked))
            if not changes:
                return Written()
            name = self.save(label, merged, now, why, is_permanent=True)
            if trees.diff(now, self.snapshot()).keys().isdisjoint(changes):
                self.snapshots.write(now, merged)
                return Written(tuple(changes), tuple(clashes), name)
        raise CannotCheck(
            f"something keeps writing to {clip(', '.join(changes), 200)}, so they are left alone"
        )

    def _blocked(self, changes: Mapping[str, Change]) -> list[str]:
        """List the new files that would replace something which no snapshot holds, and so none could save."""
        root = self.repository.root
        deleted = {path for path, change in changes.items() if not change.new}

        def is_blocked(path: str) -> bool:
            for above in map(str, Path(path).parents):
                if os.path.lexists(root / above) and not is_folder(root / above):
                    return above not in deleted
            if not is_folder(root / path):
                return os.path.lexists(root / path)
            return any(kind != "folder" and file not in deleted for file, kind in ignored.walk(root, [path]))

        return [path for path, change in changes.items() if not change.old and is_blocked(path)]
