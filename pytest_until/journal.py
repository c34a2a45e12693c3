"""A run's events, masked, appended to one JSON Lines file and handed to the views."""

import json
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, get_args

from pytest_until.events import Activity, Commit, Event, Finding, Note, Question, TestChange
from pytest_until.model import UsageError

FORMAT = 1
KINDS = {kind.__name__: kind for kind in get_args(Event)}
PARTS = {"findings": Finding, "test_changes": TestChange, "commits": Commit, "questions": Question}
ACTIVITY_EVERY_S = 0.5

View = Callable[[Event], None]


class Journal:
    """Writes `path`, and the latest `Activity` beside it, for `do-until watch`."""

    def __init__(self, path: Path, mask: Callable[[str], str], views: Iterable[View] = ()) -> None:
        self.path, self.mask, self.views = path, mask, list(views)
        self._lock = threading.RLock()
        self._activity_written = 0.0

    def record(self, event: Event) -> Event:
        """Store and show an event. Return it as the views saw it, with secrets masked."""
        entry = self.entry(event)
        event = _event(entry)
        with self._lock:
            # A full disk or a deleted folder must not stop a run from saving work and saying so.
            with suppress(OSError):
                self._store(entry, event)
            for view in self.views:
                view(event)
        return event

    def entry(self, event: Event) -> dict[str, Any]:
        """Return an event as it is stored."""
        masked: dict[str, Any] = _masked(asdict(event), self.mask)
        return {"format": FORMAT, "event": type(event).__name__, "time": time.time(), **masked}

    def note(self, text: str) -> None:
        self.record(Note(text))

    def activity(self, text: str, done: int | None = None, total: int | None = None) -> None:
        self.record(Activity(text, done, total))

    def _store(self, entry: Mapping[str, Any], event: Event) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        if not isinstance(event, Activity):
            with self.path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(entry) + "\n")
        elif event.done is None or time.monotonic() - self._activity_written > ACTIVITY_EVERY_S:
            self._activity_written = time.monotonic()
            write_atomically(activity_path(self.path), json.dumps(entry) + "\n")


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


def _masked(value: Any, mask: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return mask(value)
    if isinstance(value, dict):
        # A secret that happens to spell "kept" must not change what a record means.
        fixed = ("kind", "by", "tree", "mode", "action", "outcome", "reason", "root", "saved", "commit")
        masked = {name: item if name in fixed else _masked(item, mask) for name, item in value.items()}
        if "measures" in masked:
            masked["measures"] = {mask(name): number for name, number in masked["measures"].items()}
        return masked
    if isinstance(value, list | tuple):
        return [_masked(item, mask) for item in value]
    return value
