"""`.sprint/`. The originals lie in the user's cache, where no clean-up of the tree reaches them."""

import json
import os
import re
import shutil
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from pytest_until import schemas
from pytest_until.frontends.sprint.records import FORMAT, Progress
from pytest_until.journal import write_atomically
from pytest_until.model import UsageError
from pytest_until.workspace.repository import Repository

FOLDER, ARCHIVE = ".sprint", "archive"
PROGRESS, LEARNINGS, LOG = "progress.json", "learnings.md", "loop.log"
LOCK, REPORT = ".loop-lock", "report.html"
STOP, DONE = "STOP", "DONE"
OF_ONE_SPRINT = re.compile(r"(config|progress)\.json|iteration-.*|events\.jsonl|loop\.log|report\.html")
IGNORE_ALL = b"*\n"


class Store:
    def __init__(self, repository: Repository) -> None:
        self.public, self.private = repository.root / FOLDER, repository.cache / "sprint"
        self._lock = threading.RLock()

    def load(self) -> Progress | None:
        """Return the last sprint's progress, if there was one."""
        path = self.private / PROGRESS
        try:
            stored = json.loads(path.read_bytes())
        except FileNotFoundError:
            return None
        except ValueError as cause:
            raise UsageError(f"{path} is damaged ({cause}); delete it to begin a new sprint") from None
        if isinstance(stored, dict) and str(stored.get("format")) != str(FORMAT):
            raise UsageError(
                f"{path} was written by another version of pytest-until; delete it to begin anew"
            )
        schemas.validate(stored, "sprint-progress", str(path))
        return Progress.of(stored)

    def save(self, progress: Progress) -> None:
        self.write_json(PROGRESS, asdict(progress))

    def write_json(self, name: str, value: Mapping[str, object]) -> None:
        self.write(name, json.dumps({"format": FORMAT, **value}, indent=1) + "\n")

    def write(self, name: str, text: str) -> None:
        with self._lock:
            write_atomically(self.private / name, text)
            self.show(name)

    def append(self, name: str, text: str) -> None:
        with self._lock:
            with (self.private / name).open("a", encoding="utf-8") as file:
                file.write(text)
            self._extend(self.private / name)

    def show(self, name: str) -> None:
        """Replace the copy in `.sprint/` with the original."""
        with self._lock, suppress(OSError):
            self._make_public()
            write_atomically(self.public / name, (self.private / name).read_text("utf-8", errors="replace"))

    def mend(self) -> None:
        """Put back what something deleted from `.sprint/`, or wrote over. Anyone may add to the learnings."""
        with self._lock, suppress(OSError):
            self._make_public()
            for original in self.private.iterdir():
                copy = self.public / original.name
                if original.is_dir():
                    if not copy.exists():
                        shutil.copytree(original, copy)
                elif not copy.exists() or (copy.name != LEARNINGS and _sizes_differ(copy, original)):
                    self.show(original.name)

    def has(self, marker: str) -> bool:
        return (self.public / marker).exists()

    def clear_markers(self) -> None:
        with self._lock:
            for marker in (STOP, DONE):
                (self.public / marker).unlink(missing_ok=True)

    def archive(self, name: str) -> None:
        """Move an earlier sprint's files aside. Its learnings stay."""
        self.private.mkdir(exist_ok=True)
        for folder in (self.private, self.public):
            for path in [p for p in folder.glob("*") if OF_ONE_SPRINT.fullmatch(p.name)]:
                (folder / ARCHIVE / name).mkdir(parents=True, exist_ok=True)
                path.replace(folder / ARCHIVE / name / path.name)
        with suppress(FileNotFoundError):
            shutil.copytree(self.public / ARCHIVE / name, self.private / ARCHIVE / name, dirs_exist_ok=True)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Show this process as the one that runs the sprint."""
        shutil.rmtree(self.public / LOCK, ignore_errors=True)  # other tools make their lock a folder
        self.clear_markers()
        self.write(LOCK, f"{os.getpid()}\n")
        self.append(LOG, f"{time.strftime('%Y-%m-%d %H:%M:%S')} sprint process\nPID: {os.getpid()}\n")
        try:
            yield
        finally:
            (self.private / LOCK).unlink(missing_ok=True)
            self.mend()
            (self.public / LOCK).unlink(missing_ok=True)

    def _make_public(self) -> None:
        rules = self.public / ".gitignore"
        if not rules.exists() or rules.read_bytes() != IGNORE_ALL:  # a kill can leave it empty
            self.public.mkdir(exist_ok=True)
            rules.write_bytes(IGNORE_ALL)

    def _extend(self, original: Path) -> None:
        """Bring the copy of a growing file up to date in place, for `tail -f`."""
        with suppress(OSError), original.open("rb") as source:
            self._make_public()
            with (self.public / original.name).open("ab") as copy:
                source.seek(copy.tell())
                shutil.copyfileobj(source, copy)


def _sizes_differ(one: Path, other: Path) -> bool:
    return one.stat().st_size != other.stat().st_size
