"""Keep what an undo will need out of reach of the agent's `git gc --prune=now`."""

import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pytest_until.workspace import attempts
from pytest_until.workspace.git import GitError
from pytest_until.workspace.git_state import GitState
from pytest_until.workspace.repository import Repository

LABEL = "last-sound"


class Pins:
    """One ref for as long as the run lives. After a kill it stays, as a saved attempt."""

    def __init__(self, repository: Repository, run: str) -> None:
        self._repository, self._ref = repository, f"{attempts.PREFIX}{run}/{LABEL}"
        self._tip = self._sound = ""
        self._held: set[str] = set()
        self._index = b""

    def hold(self, before: str, trees: Iterable[str], position: GitState, *, is_sound: bool) -> None:
        """Call with the tree before a turn. The user's staged files, branches and stashes are held too."""
        sound = before if is_sound or not self._sound else self._sound
        named = (at for ref, at in position.refs.items() if not ref.startswith("refs/tags/"))
        commits = {*named, *dict(position.stash)} - self._held
        new = {before, *trees, self._staged(position)} - self._held - {sound, ""}
        if commits or new or sound != self._sound:
            parents = [*filter(None, [self._tip]), *commits, *(self._commit(tree) for tree in new)]
            self._tip, self._sound = self._commit(sound, parents), sound
            self._repository.update_ref(self._ref, self._tip)
            self._held |= {sound, *new, *commits}

    def release(self) -> None:
        if self._tip:
            with suppress(GitError):
                self._repository.update_ref("-d", self._ref)

    def _commit(self, tree: str, parents: Iterable[str] = ()) -> str:
        return attempts.commit(
            self._repository, tree, "the last tree that broke and bent nothing", parents, users_own=True
        )

    def _staged(self, position: GitState) -> str:
        """Return the index as a tree, if it is new and has no conflicts."""
        index = position.files.get("index", (b"", 0))[0]
        if index == self._index:
            return ""
        self._index = index
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "index").write_bytes(index)
            git = self._repository.git.using(GIT_INDEX_FILE=f"{scratch}/index")
            return git.ask("-c", "core.splitIndex=false", "write-tree")
