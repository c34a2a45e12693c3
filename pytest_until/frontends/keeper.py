"""Keep what is the user's safe while agents work in the tree: ignored files, and edits between turns."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress

from pytest_until.frontends.run import Run
from pytest_until.model import CannotCheck
from pytest_until.support import interrupts
from pytest_until.support.masking import clip
from pytest_until.workspace import runs
from pytest_until.workspace.git_state import GitState
from pytest_until.workspace.pins import Pins
from pytest_until.workspace.snapshots import touched_at

FILE_CLOCK_LAG_S = 0.01


class Keeper:
    def __init__(self, run: Run) -> None:
        self._run = run
        self.backup = runs.backup(run.repository, run.folder)
        self._pins = Pins(run.home, run.folder.name)
        self._last_tree = ""  # as the last turn or undo left it
        self._judged_at = 0.0  # what is edited after this is the user's
        self._backed_up = False
        run.exits.callback(self._pins.release)
        run.exits.callback(self.backup.close)

    def look(self) -> str:
        """Return the tree before a turn. What the user edited since the last verdict joins the start."""
        run = self._run
        tree = run.snapshots.take()
        changes = run.trees.diff(self._last_tree or tree, tree)
        if edited := [p for p in changes if touched_at(run.invocation.root / p) >= self._judged_at]:
            run.judge.follow(self._last_tree, tree, edited)
        if not self._backed_up:
            self.backup.begin(run.snapshots.left_out(), map(run.repository.from_top, run.trees.files(tree)))
            self._backed_up = True
            if names := clip(", ".join(sorted(self.backup.unprotected)), 300):
                run.journal.note(f"these ignored files could not be backed up: {names}")
        self.backup.refresh()
        return tree

    def pin(self, before: str, position: GitState) -> None:
        """Keep the trees that an undo needs from git's garbage collection."""
        run = self._run
        if run.repository is run.home:
            needed = (run.start, run.judge.baseline.tree, self._last_tree or before)
            self._pins.hold(before, needed, position, is_sound=run.judge.previous.sound)

    def after_turn(self) -> str:
        """Put back the ignored files that the agent deleted, and return its tree."""
        run = self._run
        if back := self.backup.put_back():
            run.journal.note(
                f"put back ignored or huge files that the agent deleted: {clip(', '.join(back), 300)}"
            )
        run.runner.overwritten = {path: self.backup.folder / path for path in self.backup.overwritten}
        for path, copy in run.runner.overwritten.items():
            if run.judge.oracle.role(run.repository.from_root(path)) != "source":
                run.runner.originals[path] = copy
        self._last_tree, self._judged_at = run.snapshots.take(), time.time()
        return self._last_tree

    def after_verdict(self) -> None:
        self._judged_at = time.time() - FILE_CLOCK_LAG_S

    def take_back(self, current: str, turns: Sequence[tuple[str, str]]) -> None:
        """Undo turns, each given as its trees before and after. The user's edits between them stay."""
        run, trees = self._run, self._run.trees
        tree = later = current
        for before, after in reversed(turns):
            # A change that made the tests rewrite their golden files is not undone without those.
            with suppress(interrupts.Interrupted, CannotCheck):
                tree = trees.taking(tree, after, run.judge.inspection.rewritten_by_tests(after, later))
            tree, clashes = trees.merge(after, tree, before)
            # Where a run of the tests, not a person, wrote over the agent's change, the undo wins.
            changes = trees.diff(before, after)
            written = {p for p in clashes if p in run.judge.baseline.volatile or not changes[p].old}
            tree, later = trees.taking(tree, before, written), before
            if edited := ", ".join(sorted(set(clashes) - written)):
                run.journal.note(f"left as it is, since it was edited after the agent's turn: {edited}")
        self.restore(tree)

    def restore_ignored_settings(self) -> None:
        """When nothing of the agent's is kept, neither are its edits to `.env`. A database may be in use."""
        run = self._run
        for path in sorted(self.backup.overwritten):
            name = os.path.basename(path)
            if name.startswith(".env") or name.endswith(".env"):
                self.backup.swap_back(path)
                run.journal.note(f"put {path} back as it was; the edited one is in {run.folder}")

    def restore(self, tree: str) -> None:
        self._run.snapshots.restore(tree)
        self.backup.put_back_folders()
        self._last_tree, self._judged_at = tree, time.time()
