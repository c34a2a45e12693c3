"""The backlog as a file. The user may edit it at any time, and only the loop ticks an item."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pytest_until.guidance import backlog
from pytest_until.loop.run import Run
from pytest_until.model import CannotCheck, UsageError
from pytest_until.workspace.trees import EXECUTABLE, FILE

PREFIX, LARGEST = "backlog:", 1024 * 1024


def read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST + 1)
    except OSError as error:
        raise UsageError(f"cannot read the backlog {path}: {error.strerror}") from None
    if len(content) > LARGEST or b"\0" in content:
        raise UsageError(f"the backlog {path} must be UTF-8 text of at most {LARGEST // 1024} KB")
    return _text(content)


def _text(content: bytes) -> str:
    return content.decode(errors="surrogateescape")  # so that ticking changes no other byte


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _ticked(text: str, item: str) -> str:
    return backlog.ticked(text, item.removeprefix(PREFIX))


class BacklogFile:
    """`name` is the file's path from the project's root, if it lies in the user's tree."""

    def __init__(self, path: Path, run: Run) -> None:
        self._path, self._run, self._trees = path.resolve(), run, run.users.trees
        is_inside = self._path.is_relative_to(run.users.repository.top)
        self.name = os.path.relpath(self._path, run.request.root) if is_inside else ""
        self._text, self._branch = read(path), run.users.repository.branch()

    def _is_another_branchs(self) -> bool:
        """Tell whether the user has switched branches, so that a tracked backlog is not this sprint's."""
        is_tracked = self.name and self._trees.content(self._run.base.tree, self.name) is not None
        return bool(is_tracked) and self._run.users.repository.branch() != self._branch

    def text(self, done: Iterable[str]) -> str:
        """Read it again; if that fails, it is as it last was. `done` are the items that were committed."""
        with suppress(UsageError):
            if not self._is_another_branchs():
                self._text = read(self._path)
        text = self._text
        for item in done:
            text = _ticked(text, item)
        return text

    def title(self, item: str) -> str:
        """Return the title of an item, or "" if it is none of the backlog's."""
        if not item.startswith(PREFIX):
            return ""
        items = backlog.items(self._text)
        return next((each.title for each in items if PREFIX + each.key == item), item.removeprefix(PREFIX))

    def as_committed(self, start: str, tree: str, finished: str) -> str:
        """Return `tree` with the backlog for a commit: with no new tick but the `finished` item's."""
        trees = self._trees
        if not self._goes_in_the_commit(start):
            return self.left_to_the_user(start, tree)
        old, new = trees.content(start, self.name) or b"", trees.content(tree, self.name)
        text = _text(old) if new is None else backlog.without_new_ticks(_text(old), _text(new))
        return self._with_text(tree, _ticked(text, finished) if finished else text)

    def left_to_the_user(self, start: str, tree: str) -> str:
        """Return `tree` with no change to the backlog, unless that goes in the commit."""
        if not self.name or self._goes_in_the_commit(start):
            return tree
        return self._trees.taking(tree, start, [self.name])

    def _goes_in_the_commit(self, start: str) -> bool:
        """Tell whether commits tick the backlog. Git cannot bring one to a file that the user edited."""
        if not self.name or self._trees.content(start, self.name) is None:
            return False
        if self._run.settings.branch or self._is_another_branchs():
            return True
        return self.name not in self._run.users.repository.uncommitted()

    def tick_for_the_user(self, item: str) -> None:
        """Tick a finished item in the user's own file, where its commit did not."""
        users = self._run.users
        try:
            if self.name:
                users.snapshot()
                users.snapshots.include([self.name])
                now = users.snapshot()
                ticked = self._with_text(
                    now, _ticked(_text(self._trees.content(now, self.name) or b""), item)
                )
                users.write(now, ticked, "backlog", "before an item was ticked")
            else:
                self._path.write_bytes(_bytes(_ticked(read(self._path), item)))
        except (OSError, CannotCheck, UsageError) as error:
            self._run.journal.note(f"the backlog could not be ticked: {error}")

    def _with_text(self, tree: str, text: str) -> str:
        trees = self._trees
        if _bytes(text) == (trees.content(tree, self.name) or b""):
            return tree
        mode = EXECUTABLE if trees.is_executable(tree, self.name) else FILE
        return trees.compose(tree, {self.name: trees.entry(_bytes(text), mode)})
