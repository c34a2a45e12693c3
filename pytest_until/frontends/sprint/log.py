"""The journal as `.sprint/` shows it. The agent works beside that folder, so it names no held-out test."""

import json
import time
from contextlib import suppress
from pathlib import Path

from pytest_until.events import Activity, Event, Finished
from pytest_until.frontends.sprint.store import LOG, Store
from pytest_until.report import held_out
from pytest_until.report.lines import Narrator, inert
from pytest_until.workspace.runs import JOURNAL


class Log:
    """A view that adds each event to `loop.log`, and copies what is new in `journal` to `events.jsonl`."""

    def __init__(self, store: Store, journal: Path) -> None:
        self._store, self._journal, self._narrator = store, journal, Narrator(verbosity=1)
        self._copied = 0  # bytes of the journal
        store.write(JOURNAL, self._new_records())

    def __call__(self, event: Event) -> None:
        if isinstance(event, Activity):
            return
        shown = held_out.unnamed(event) if isinstance(event, Finished) else event
        lines = (inert(line.lead + line.rest) for line in self._narrator.lines(shown))
        self._store.append(LOG, "".join(f"{time.strftime('%H:%M:%S')} {line}\n" for line in lines if line))
        self._store.append(JOURNAL, self._new_records())

    def _new_records(self) -> str:
        with suppress(OSError), self._journal.open("rb") as journal:
            journal.seek(self._copied)
            lines, self._copied = journal.readlines(), journal.tell()
            return "".join(map(_without_held_out, lines))
        return ""


def _without_held_out(line: bytes) -> str:
    try:
        record = json.loads(line)
    except ValueError:  # a kill cut it short
        return ""
    if record["event"] == Finished.__name__:
        record["findings"] = [finding for finding in record["findings"] if finding["kind"] != "holdout"]
    return json.dumps(record) + "\n"
