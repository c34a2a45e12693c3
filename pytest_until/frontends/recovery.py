"""Clear up after a loop that was killed: its agent, its backup, and the turn that was never judged."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pytest_until.frontends import elsewhere
from pytest_until.frontends.run import Run
from pytest_until.journal import activity_path
from pytest_until.support import process
from pytest_until.support.masking import clip
from pytest_until.workspace import attempts, pins, runs

SIGNATURE = "loop.alive"
GRACE_S = 2  # a life file is touched once a second


class Recovery:
    """Make it with the lock held: then any other run's signature is that of a dead loop."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.notes: list[str] = []
        runs_folder = run.repository.cache / "runs"
        for life_file in runs_folder.glob("*/*.alive"):
            if process.end_survivors(life_file):
                self.notes.append("ended what a killed run had left running")
                with suppress(OSError):
                    os.utime(life_file.with_name(runs.LIFE))
        self._killed = [file.parent for file in sorted(runs_folder.glob(f"*/{SIGNATURE}"))]
        for folder in self._killed:
            self._put_back_ignored(folder)
        process.sign(run.folder / SIGNATURE)
        run.exits.callback((run.folder / SIGNATURE).unlink, missing_ok=True)
        self.now = run.snapshots.take()
        self.start = next(filter(None, map(self._without_unjudged, self._killed)), self.now)
        for folder in self._killed:
            self.notes += elsewhere.salvage(run, folder, self.start)

    def _put_back_ignored(self, folder: Path) -> None:
        backup = runs.backup(self._run.repository, folder)
        if back := backup.recover():
            self.notes.append(
                f"put back ignored files that a killed run left deleted: {clip(', '.join(back), 300)}"
            )
        backup.close()
        for originals in backup.originals():
            self.notes.append(
                f"ignored files have changed since a killed run; it kept their originals in {originals}"
            )

    def _without_unjudged(self, folder: Path) -> str:
        """A test that the agent bent just before the kill must not become part of the start."""
        run, name = self._run, f"{folder.name}/{pins.LABEL}"
        before = next((saved.tree for saved in attempts.listed(run.repository) if saved.name == name), "")
        if not before or not (folder / runs.LIFE).exists():
            return ""
        signs = (folder / runs.LIFE, folder / runs.JOURNAL, activity_path(folder / runs.JOURNAL))
        last_life = _latest(signs) + GRACE_S
        if _latest(run.repository.git_dir / name for name in ("HEAD", "logs/HEAD")) > last_life:
            return ""  # the user has committed, stashed or switched since
        changed = [
            path
            for path, change in run.trees.diff(before, self.now).items()
            if not change.new or (run.invocation.root / path).lstat().st_ctime <= last_life
        ]
        if changed:
            self.notes.append(
                f"a killed run left a change that is judged first: {clip(', '.join(changed), 300)}"
            )
        return run.trees.taking(self.now, before, changed)

    def finish(self) -> None:
        """Call once the tree is judged. Until then, another kill leaves the same work for the next run."""
        for folder in self._killed:
            for slot in ("start", "trial"):  # they hold copies of ignored files
                shutil.rmtree(folder / runs.WORK / slot, ignore_errors=True)
            for life_file in folder.glob("*.alive"):
                life_file.unlink()


def _latest(files: Iterable[Path]) -> float:
    return max((file.stat().st_mtime for file in files if file.exists()), default=0)
