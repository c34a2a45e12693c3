"""The backlog as a file. The user may edit it at any time, and only the loop ticks an item."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pytest_until.guidance import backlog
from pytest_until.loop.run import Run
from pytest_until.model import UsageError
from pytest_until.workspace.workspace import Change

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


class BacklogFile:
    """`path` is the user's. `name` is its place in the tree that the sprint works in, if it has one."""

    def __init__(self, path: Path, users_root: Path, run: Run) -> None:
        self._path, self._run = path.resolve(), run
        is_inside = self._path.is_relative_to(run.workspace.home.top)
        self.name = os.path.relpath(self._path, users_root) if is_inside else ""
        self._before_the_turn = read(path)
        backlog.require_items(self._before_the_turn, str(path))

    def text(self, done: Iterable[str]) -> str:
        """Read it again, with the items `done` ticked. If it cannot be read, it is as it last was."""
        try:
            text = self._before_the_turn = read(self._path)
        except UsageError:
            text = self._before_the_turn
        for item in done if self._run.workspace.is_copy else ():  # the user's own file gets no tick
            text = backlog.ticked(text, item.removeprefix(PREFIX))
        return text

    def title(self, item: str) -> str:
        items = backlog.items(self._before_the_turn)
        return next((each.title for each in items if PREFIX + each.key == item), item.removeprefix(PREFIX))

    def without_agents_ticks(self, change: Change) -> Change:
        """Take its ticks back. Other edits may be the user's, so they stay, and are no part of the work."""
        trees, workspace = self._run.trees, self._run.workspace
        if not (self.name and trees.content(change.before, self.name)):
            if not workspace.is_copy:
                self._rewrite(lambda text: backlog.without_new_ticks(self._before_the_turn, text))
            return change
        old, new = (trees.content(tree, self.name) for tree in (change.before, change.after))
        if old == new:
            return change
        text = _text(old or b"")
        kept = (
            backlog.without_new_ticks(text, _text(new)) if new is not None and not workspace.is_copy else text
        )
        after = self._write(change.after, kept, "with the agent's edits to the backlog")
        return replace(change, before=trees.taking(change.before, after, [self.name]), after=after)

    def tick_in(self, tree: str, item: str) -> str:
        """Tick an item in the tree, whose snapshot is `tree`, and return the new snapshot."""
        text = _text(self._run.trees.content(tree, self.name) or b"")
        return self._write(
            tree, backlog.ticked(text, item.removeprefix(PREFIX)), "before the backlog was ticked"
        )

    def tick_in_place(self, item: str) -> None:
        """Tick an item in a file that no commit holds."""
        if not self._run.workspace.is_copy:
            self._rewrite(lambda text: backlog.ticked(text, item.removeprefix(PREFIX)))

    def _write(self, tree: str, text: str, why: str) -> str:
        trees = self._run.trees
        new = trees.compose(tree, {self.name: trees.entry(text.encode(errors="surrogateescape"))})
        self._run.workspace.write(tree, new, "backlog", why)
        return new

    def _rewrite(self, edit: Callable[[str], str]) -> None:
        """Only marks in boxes change, so the file is written in place, and an editor's link to it holds."""
        with suppress(OSError), self._path.open("r+b") as file:
            text = _text(file.read())
            if (edited := edit(text)) != text:
                file.seek(0)
                file.write(edited.encode(errors="surrogateescape"))
                file.truncate()
