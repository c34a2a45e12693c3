"""Keep what an undo or the next run will need out of reach of `git gc --prune=now`."""

from collections.abc import Sequence
from contextlib import suppress

from pytest_until.workspace import attempts
from pytest_until.workspace.git import GitError
from pytest_until.workspace.git_state import GitState
from pytest_until.workspace.repository import Repository

LABEL = "last-sound"


class Pins:
    """One ref, for as long as the run's work is not verified."""

    def __init__(self, repository: Repository, run: str) -> None:
        self._repository, self._ref = repository, f"{attempts.PREFIX}{run}/{LABEL}"
        self._tip: str | None = None
        self._held: set[str] = set()
        self._staged: tuple[bytes, list[str]] = (b"", [])

    def hold(self, trees: Sequence[str], git: GitState | None) -> None:
        """The ref shows the first of `trees`. The user's staged files, branches and stashes are held too."""
        named = [at for ref, at in git.refs.items() if not ref.startswith("refs/tags/")] if git else []
        commits = {*named, *git.stash, *self.staged(git)} - self._held if git else set()
        if not commits and self._held.issuperset(trees):
            return
        if self._tip is None:  # an earlier process of the same run may have held something
            self._tip = self._repository.git.ask("rev-parse", "-q", "--verify", self._ref)
        others = (self._commit(tree) for tree in {*trees[1:]} - {trees[0]} - self._held)
        self._tip = self._commit(trees[0], [*filter(None, [self._tip]), *commits, *others])
        self._repository.update_ref(self._ref, self._tip)
        self._held |= {*trees, *commits}

    def release(self) -> None:
        if self._tip != "":
            with suppress(GitError):
                self._repository.update_ref("-d", self._ref)
        self._tip, self._held = "", set()

    def staged(self, git: GitState) -> list[str]:
        """Return the index as a commit, unless it has conflicts."""
        index = git.files.get("index", (b"", 0))[0]
        if index != self._staged[0]:
            with git.index(self._repository) as reading:
                tree = reading.ask("-c", "core.splitIndex=false", "write-tree")
            self._staged = (index, [self._commit(tree)] if tree else [])
        return self._staged[1]

    def _commit(self, tree: str, parents: Sequence[str] = ()) -> str:
        return attempts.commit(self._repository, tree, "before the unverified work", parents, users_own=True)
