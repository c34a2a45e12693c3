"""One conversation's loop, on disk between the stops.

`sessions/<id>/` holds its state, its log and the judge's work. `armed/<id>` is what the shell hook looks
for; it lies apart, so that a deleted folder is noticed. `cancelled/<id>/` keeps cancelled loops' starts.
"""

import hashlib
import json
import re
import shutil
import tempfile
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from pytest_until.frontends.stop_hook.reading import Reading
from pytest_until.install.home import private_folder, until_home
from pytest_until.journal import write_atomically
from pytest_until.model import CannotCheck, UsageError
from pytest_until.workspace import runs

FORMAT = 1
SESSION_ID = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.:@-]{0,127}")
KEPT_DAYS = 30
CANCELLED = "cancelled"
CANCELLED_NOTICE = "the loop was cancelled, and nothing was verified."


@dataclass
class LoopState:
    """asking: the checks pass, and the agent's report is awaited. closing: the agent is summing up."""

    session: str
    client: str
    root: str
    cwd: str
    python: str
    task: str
    checks: Reading
    allow: list[str]
    max_turns: int
    start: str  # the snapshot
    plugins: list[str]  # installed ones that have hooks of ours
    started_at: float
    sent_back_at: float
    phase: Literal["working", "asking", "closing", "ended"] = "working"
    head: str = ""  # the commit at the start
    turns: int = 0
    trees: list[str] = field(default_factory=list)  # first, after the last turn; last, at the last stop
    idle_stops: int = 0  # sent back in a row, with no sign of a tool call
    reminders: int = 0
    waiting_since: float | None = None  # for the agent's background tasks
    history: str = ""  # what the user must know of the loop that this one followed
    ending: str = ""


@dataclass(frozen=True)
class Report:
    verdict: str
    findings: str = ""


class Session:
    def __init__(self, id: str) -> None:
        if not SESSION_ID.fullmatch(id):
            raise UsageError(f"{id[:200]!r} is no session id: an id is up to 128 letters, digits and -_.:@")
        self.id = id
        self.folder, self.marker, self.cancelled = (
            until_home() / part / id for part in ("sessions", "armed", "cancelled")
        )
        self.state, self.log = self.folder / "state.json", self.folder / "log.jsonl"
        self.work, self._report = self.folder / runs.WORK, self.folder / "report.json"
        self._snapshots, self.knowledge = self.work / "git", self.work / "knowledge.json"
        self.journal = self.work / "journal.jsonl"  # beside its snapshots; the log is a masked view of it

    def make_folder(self) -> None:
        private_folder("sessions", self.id)
        self.log.touch(0o600)

    def disarm(self) -> None:
        self.marker.unlink(missing_ok=True)

    def is_active(self) -> bool:
        return self.marker.exists() and self.state.exists() and not self.was_cancelled()

    def load(self) -> LoopState:
        return _loop(self.state)

    def save(self, loop: LoopState) -> None:
        _store(self.state, asdict(loop))

    def file_report(self, report: Report) -> None:
        _store(self._report, asdict(report))

    def take_report(self) -> Report | None:
        """A report speaks for one stop only."""
        if not self._report.exists():
            return None
        report = Report(**_stored(self._report))
        self._report.unlink()
        return report

    def activate(self, draft: "Session") -> None:
        self.clear()
        draft.folder.rename(self.folder)
        (private_folder("armed") / self.id).write_text("")

    def drop_work(self) -> None:
        shutil.rmtree(self.work, ignore_errors=True)

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def cancel(self) -> None:
        """Clear the state and the log. The start is kept, and the marker, so that the user is told."""
        self.marker.write_text(CANCELLED)
        with suppress(CannotCheck, FileNotFoundError):
            if not self._cancelled_around(Path(self.load().root)):
                kept = Path(tempfile.mkdtemp(dir=private_folder("cancelled", self.id)))
                self._snapshots.rename(kept / "snapshots")
                self.state.rename(kept / self.state.name)
        self.clear()

    def was_cancelled(self) -> bool:
        """Tell whether there was a cancel that the user has not yet heard of."""
        return self.marker.exists() and self.marker.read_text(errors="replace") == CANCELLED

    def hand_down(self, root: Path, heir: "Session") -> LoopState | None:
        """Copy the snapshot of a loop that was cancelled in this project, and return that loop."""
        if not (kept := self._cancelled_around(root)):
            return None
        shutil.copytree(kept / "snapshots", heir._snapshots)
        return _loop(kept / self.state.name)

    def lend_snapshots(self, heir: "Session") -> None:
        shutil.copytree(self._snapshots, heir._snapshots)

    def _cancelled_around(self, root: Path) -> Path | None:
        for state in self.cancelled.glob(f"*/{self.state.name}"):
            if _overlap(root, Path(_loop(state).root)):
                return state.parent
        return None

    def forget_cancelled(self) -> None:
        shutil.rmtree(self.cancelled, ignore_errors=True)


def all_sessions() -> list[Session]:
    names = {
        path.name for part in ("sessions", "armed", "cancelled") for path in until_home().glob(f"{part}/*")
    }
    return [Session(name) for name in sorted(names) if SESSION_ID.fullmatch(name)]


def active_around(root: Path) -> Session | None:
    """Return a conversation whose loop is at work in this project."""
    for session in filter(Session.is_active, all_sessions()):
        with suppress(CannotCheck):
            state = session.load()
            if state.phase != "closing" and _overlap(root, Path(state.root)):
                return session
    return None


def _overlap(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)


def prune() -> None:
    """Forget the conversations that nothing has touched for a month. The npm tool's files stay."""
    for session in all_sessions():
        with suppress(OSError, CannotCheck):
            paths = filter(Path.exists, (session.folder, session.marker, session.cancelled))
            if all(path.stat().st_mtime < time.time() - KEPT_DAYS * 86400 for path in paths):
                if session.state.exists():
                    session.load()
                session.clear()
                session.forget_cancelled()
                session.disarm()


def _loop(path: Path) -> LoopState:
    fields = _stored(path)
    # Version 0.1.0 also kept counts here that the journal has.
    known = {name: value for name, value in fields.items() if name in LoopState.__dataclass_fields__}
    return LoopState(checks=Reading(**known.pop("checks")), **known)


def _store(path: Path, fields: dict[str, Any]) -> None:
    stored = {"format": FORMAT, **fields, "checksum": _checksum(fields)}
    write_atomically(path, json.dumps(stored, indent=2) + "\n")
    path.chmod(0o600)


def _stored(path: Path) -> dict[str, Any]:
    """The checksum finds damage that is still valid JSON, which could make a check easier."""
    try:
        fields = dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        raise CannotCheck(f"{path} was deleted") from None
    except (OSError, ValueError, TypeError) as error:
        raise CannotCheck(f"{path} is damaged ({error})") from None
    if fields.pop("format", None) != FORMAT:
        raise CannotCheck(f"{path} was written by another tool, or another version of this one")
    if fields.pop("checksum", None) != _checksum(fields):
        raise CannotCheck(f"{path} is damaged, or was edited")
    return fields


def _checksum(fields: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()[:16]
