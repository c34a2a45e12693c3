"""A run's journal: its only state. Every log and report is a view of it, with secrets masked."""

import json
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar, cast, get_args

from pytest_until.events import MAX_NAMES, Activity, Commit, Event, Finding, Note, Question, TestChange
from pytest_until.history import History
from pytest_until.model import CannotCheck, UsageError
from pytest_until.support.masking import clip

FORMAT = 1
KINDS = {kind.__name__: kind for kind in get_args(Event)}
PARTS = {
    "findings": Finding,
    "reviewer_tests": Finding,
    "test_changes": TestChange,
    "commits": Commit,
    "questions": Question,
}
ACTIVITY_EVERY_S = 0.5
# A secret that happens to spell "kept" must not change what a record means.
NEVER_MASKED = {
    "kind",
    "by",
    "tree",
    "mode",
    "action",
    "outcome",
    "reason",
    "root",
    "copy",
    "saved",
    "waiting",
    "commit",
    "start_commit",
    "tags",
}
LONGEST_SHOWN = {"message": 4000, "remaining": 2000, "blocked": 600, "found": 600}

View = Callable[[Event], None]
AnyEvent = TypeVar("AnyEvent", bound=Event)


class Journal:
    """Holds this process's events until `store_in` gives it a file. `earlier` are other processes'."""

    def __init__(self, mask: Callable[[str], str], earlier: Iterable[Event] = ()) -> None:
        self.mask, self.earlier = mask, list(earlier)
        self.history = History.of(self.earlier)
        self._events: list[Event] = []
        self._views: list[View] = []
        self._path: Path | None = None
        self._lock = threading.RLock()

    @property
    def events(self) -> list[Event]:
        return [*self.earlier, *self._events]

    def store_in(self, path: Path) -> None:
        """Append every event of this process to a private file, from the first on."""
        with self._lock:
            self._path = path
            self._store(self._events)

    def attach(self, view: View) -> None:
        """Show every event of this process to a view, from the first on."""
        with self._lock:
            for event in self._events:
                view(self.shown(event))
            self._views.append(view)

    def record(self, event: Event) -> None:
        with self._lock:
            try:
                if not isinstance(event, Activity):
                    self._events.append(event)
                    self.history = self.history.add(event)
                    self._store([event])
            finally:
                shown = self.shown(event)
                for view in self._views:
                    view(shown)

    def shown(self, event: AnyEvent) -> AnyEvent:
        """Return an event as people and programs may see it: masked, and with long texts and lists cut."""
        return cast(AnyEvent, _event({"event": type(event).__name__, **_shown(asdict(event), self.mask)}))

    def note(self, text: str) -> None:
        self.record(Note(text))

    def activity(self, text: str, done: int | None = None, total: int | None = None) -> None:
        self.record(Activity(text, done, total))

    def _store(self, events: Iterable[Event]) -> None:
        if not (path := self._path):
            return
        try:
            append(path, "".join(map(line, events)))
        except OSError as error:
            self._path = None  # so that the run can still say how it ended
            raise CannotCheck(f"cannot write the journal {path}: {error.strerror}") from None


class Log:
    """A view that writes the events to `path`, and the latest `Activity` beside it, for `do-until watch`."""

    def __init__(self, path: Path) -> None:
        self._path, self._activity_written = path, 0.0

    def __call__(self, event: Event) -> None:
        with suppress(OSError):  # nothing depends on a view
            if not isinstance(event, Activity):
                append(self._path, line(event))
            elif event.done is None or time.monotonic() - self._activity_written > ACTIVITY_EVERY_S:
                self._activity_written = time.monotonic()
                write_atomically(activity_path(self._path), line(event))


def line(event: Event) -> str:
    """Return an event as it is stored."""
    return (
        json.dumps({"format": FORMAT, "event": type(event).__name__, "time": time.time(), **asdict(event)})
        + "\n"
    )


def append(path: Path, lines: str) -> None:
    """Add lines to a private file. A kill may have cut its last line short."""
    path.touch(0o600)
    with path.open("ab+") as file:
        file.seek(max(file.tell() - 1, 0))
        gap = "" if file.read() in (b"", b"\n") else "\n"
        file.write((gap + lines).encode())


def events_in(path: Path) -> list[Event]:
    return [event for _, event in read(path)] if path.exists() else []


def activity_path(journal: Path) -> Path:
    return journal.with_name("activity.json")


def read(path: Path) -> Iterator[tuple[float, Event]]:
    """Yield each stored event with its time. A line that a kill cut short is passed over."""
    with path.open(encoding="utf-8", errors="replace") as file:
        for line in file:
            with suppress(ValueError, KeyError, TypeError):
                entry = json.loads(line)
                if entry["format"] > FORMAT:
                    raise UsageError(f"{path} was written by a newer pytest-until; upgrade to read it")
                yield entry["time"], _event(entry)


def write_atomically(path: Path, text: str) -> None:
    """Leave the old content or the new one, whenever the process dies."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.{threading.get_ident()}")
    try:
        draft.write_text(text, encoding="utf-8")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _event(entry: Mapping[str, Any]) -> Event:
    kind = KINDS[entry["event"]]
    fields = {name: value for name, value in entry.items() if name in kind.__dataclass_fields__}
    for name in fields.keys() & PARTS.keys():
        fields[name] = [PARTS[name](**_with_tuples(part)) for part in fields[name]]
    event: Event = kind(**_with_tuples(fields))
    return event


def _with_tuples(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}


def _shown(value: Any, mask: Callable[[str], str], name: str = "") -> Any:
    """Mask and cut the value of the field `name`."""
    if name in NEVER_MASKED:
        return value
    if isinstance(value, str):
        return clip(mask(value), LONGEST_SHOWN[name]) if name in LONGEST_SHOWN else mask(value)
    if isinstance(value, list | tuple):
        return [_shown(item, mask, name) for item in value[:MAX_NAMES]]
    if name.startswith("measures"):
        return {mask(measure): number for measure, number in value.items()}
    if isinstance(value, dict):
        return {key: _shown(item, mask, key) for key, item in value.items()}
    return value
