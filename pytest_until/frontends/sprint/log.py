"""The journal as `.sprint/` shows it. The agent works beside that folder, so it names no held-out test."""

import json
import time
from pathlib import Path

from pytest_until import journal
from pytest_until.events import Activity, Event
from pytest_until.frontends.sprint.store import LOG, Store
from pytest_until.journal import Journal
from pytest_until.report import held_out
from pytest_until.report.lines import Narrator, inert
from pytest_until.workspace.runs import JOURNAL


class Log:
    """A view that adds each event to `loop.log` and `events.jsonl`. `earlier` has a resumed sprint's."""

    def __init__(self, store: Store, earlier: Path) -> None:
        self._store, self._narrator, self._entry = store, Narrator(verbosity=1), Journal(earlier, str).entry
        events = journal.read(earlier) if earlier.exists() else ()
        store.write(JOURNAL, "".join(self._record(event, when) for when, event in events))

    def __call__(self, event: Event) -> None:
        if not isinstance(event, Activity):
            lines = (inert(line.lead + line.rest) for line in self._narrator.lines(held_out.unnamed(event)))
            self._store.append(
                LOG, "".join(f"{time.strftime('%H:%M:%S')} {line}\n" for line in lines if line)
            )
            self._store.append(JOURNAL, self._record(event, time.time()))

    def _record(self, event: Event, when: float) -> str:
        return json.dumps(self._entry(held_out.unnamed(event)) | {"time": when}) + "\n"
