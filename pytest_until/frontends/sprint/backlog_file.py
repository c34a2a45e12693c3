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


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _ticked(text: str, item: str) -> str:
    return backlog.ticked(text, item.removeprefix(PREFIX))


class BacklogFile:
    """`path` is the user's. `name` is its place in the tree that the sprint works in, if it has one."""

    def __init__(self, path: Path, users_root: Path, run: Run) -> None:
        self._path, self._run = path.resolve(), run
        is_inside = self._path.is_relative_to(run.workspace.home.top)
        self.name = os.path.relpath(self._path, users_root) if is_inside else ""
        self._before_the_turn = read(path)
        self._untickable: set[str] = set()
        backlog.require_items(self._before_the_turn, str(path))

    def text(self, done: Iterable[str]) -> str:
        """Read it again; if that fails, it is as it last was. `done` are the items that were committed."""
        with suppress(UsageError):
            self._before_the_turn = read(self._path)
        text = self._before_the_turn
        for item in done:
            if self._run.workspace.is_copy or item in self._untickable:  # the user's file has no tick
                text = _ticked(text, item)
        return text

    def title(self, item: str) -> str:
        """Return the title of an item, or "" if it is none of the backlog's."""
        if not item.startswith(PREFIX):
            return ""
        items = backlog.items(self._before_the_turn)
        return next((each.title for each in items if PREFIX + each.key == item), item.removeprefix(PREFIX))

    def without_agents_ticks(self, change: Change) -> Change:
        """Take its ticks back. Other edits stay; in the user's tree they may be theirs, so are no work."""
        trees, workspace = self._run.trees, self._run.workspace
        if not (old := self.name and trees.content(change.before, self.name)):  # ignored, or outside
            if not workspace.is_copy:
                with suppress(OSError):
                    self._rewrite(lambda text: backlog.without_new_ticks(self._before_the_turn, text))
            return change
        if old == (new := trees.content(change.after, self.name)):
            return change
        kept = old if new is None else _bytes(backlog.without_new_ticks(_text(old), _text(new)))
        after = trees.compose(change.after, {self.name: trees.entry(kept)})
        workspace.write(change.after, after, "backlog", "with the agent's edits to the backlog")
        before = change.before if workspace.is_copy else trees.taking(change.before, after, [self.name])
        return replace(change, before=before, after=after)

    def tick(self, item: str) -> Callable[[], None]:
        """Tick an item in the file that the sprint works on. Return what takes the tick back."""
        try:
            before = self._rewrite(lambda text: _ticked(text, item))
        except OSError as error:
            self._untickable.add(item)
            self._run.journal.note(f"the backlog could not be ticked: {error}")
            return lambda: None

        def take_back() -> None:
            with suppress(OSError):
                self._rewrite(lambda text: backlog.without_new_ticks(before, text))

        return take_back

    def reopen(self, item: str, tree: str) -> None:
        """Take back a killed sprint's tick, if that is all that has changed in the file since `tree`."""
        if old := _text((self.name and self._run.trees.content(tree, self.name)) or b""):
            with suppress(OSError):
                self._rewrite(lambda text: old if text == _ticked(old, item) else text)

    def _rewrite(self, edit: Callable[[str], str]) -> str:
        """Edit the file in place, so that an editor's link to it holds. Return what it held."""
        is_copy = self._run.workspace.is_copy
        path = self._run.request.root / self.name if is_copy else self._path
        if is_copy and not path.is_file():  # the branch does not have it
            return ""
        with path.open("r+b") as file:
            text = _text(file.read())
            if (edited := edit(text)) != text:
                file.seek(0)
                file.write(_bytes(edited))
                file.truncate()
        return text
