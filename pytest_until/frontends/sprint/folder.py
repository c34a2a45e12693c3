"""`.sprint/`: a masked view of the journal. Only the notes and the markers in it are ever read.

The agent's copy has a link to it, so it names no held-out test.
"""

import json
import os
import re
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from pytest_until import journal
from pytest_until.events import Activity, Event, Finished, Turn
from pytest_until.frontends.sprint import learnings
from pytest_until.frontends.sprint.progress import FORMAT, Progress, iteration
from pytest_until.journal import write_atomically
from pytest_until.loop.run import Run
from pytest_until.model import AgentReply, UsageError
from pytest_until.report import held_out
from pytest_until.report.lines import Narrator, inert
from pytest_until.workspace import runs

FOLDER, ARCHIVE = ".sprint", "archive"
PROGRESS, LOG, LOCK, REPORT = "progress.json", "loop.log", ".loop-lock", "report.html"
STOP, DONE = "STOP", "DONE"
OF_ONE_SPRINT = re.compile(r"(config|progress)\.json|iteration-.*|events\.jsonl|loop\.log|report\.html")
IGNORE_ALL = b"*\n"


class Folder:
    """Attach it to the journal. What is deleted from it is written again with the next event."""

    def __init__(self, run: Run, config: Mapping[str, object]) -> None:
        self.path, self._run, self._config = run.request.root / FOLDER, run, config
        self._events = [held_out.unnamed(run.journal.shown(event)) for event in run.journal.earlier]
        self._narrator = Narrator(verbosity=1)

    def has(self, marker: str) -> bool:
        return (self.path / marker).exists()

    def archive(self, name: str) -> None:
        """Move an earlier sprint's files aside. Its learnings stay."""
        for path in [path for path in self.path.glob("*") if OF_ONE_SPRINT.fullmatch(path.name)]:
            (self.path / ARCHIVE / name).mkdir(parents=True, exist_ok=True)
            path.replace(self.path / ARCHIVE / name / path.name)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Show this process as the one that runs the sprint."""
        shutil.rmtree(self.path / LOCK, ignore_errors=True)  # other tools make their lock a folder
        self._clear()
        self.mend()
        try:
            yield
        finally:
            self._clear()

    def _clear(self) -> None:
        for name in (STOP, DONE, LOCK):
            with suppress(OSError):
                (self.path / name).unlink()

    def mend(self) -> None:
        """Write what is missing, as after `git clean`."""
        self.path.mkdir(exist_ok=True)
        rules = self.path / ".gitignore"
        if not rules.exists() or rules.read_bytes() != IGNORE_ALL:  # a kill can leave it empty
            rules.write_bytes(IGNORE_ALL)
        if not (self.has(LOCK) and self.has(LOG)):
            write_atomically(self.path / LOCK, f"{os.getpid()}\n")
            self._write_json("config.json", self._config)
            self._append(LOG, f"{time.strftime('%Y-%m-%d %H:%M:%S')} sprint process\nPID: {os.getpid()}\n")
        if not self.has(runs.LOG):
            write_atomically(self.path / runs.LOG, "".join(map(journal.line, self._events)))
        if not self.has(learnings.FILE):
            write_atomically(self.path / learnings.FILE, learnings.HEADING)
            for turn in (event for event in self._events if isinstance(event, Turn) and event.turn):
                learnings.add(self.path, self._run.users.run, turn)

    def __call__(self, event: Event) -> None:
        if isinstance(event, Activity):
            return
        event = held_out.unnamed(event)
        with suppress(OSError):  # nothing depends on a view
            self.mend()
            self._append(runs.LOG, journal.line(event))
            lines = (inert(line.lead + line.rest) for line in self._narrator.lines(event))
            self._append(LOG, "".join(f"{time.strftime('%H:%M:%S')} {line}\n" for line in lines if line))
        self._events.append(event)
        with suppress(OSError):
            self._write_json(
                PROGRESS, Progress.of(self._events).as_json(self._run.users.run, self._run.base.tree)
            )
            if isinstance(event, Turn) and event.turn:
                learnings.add(self.path, self._run.users.run, event)
        if isinstance(event, Finished):  # here, so that the report is there by the time `notify` runs
            self._write_report()

    def add_turn(self, reply: AgentReply) -> None:
        """Write the last turn's own files. Only they hold all that the agent printed."""
        progress, mask = Progress.of(self._events), self._run.mask
        turn = progress.history.turns[-1]
        said = {"ending": reply.ending, "message": mask(reply.message), "output": mask(reply.output)}
        with suppress(OSError):
            self._write_json(
                f"iteration-{turn.turn}.json", iteration(turn, progress.commits[turn.turn]) | said
            )
            write_atomically(self.path / f"iteration-{turn.turn}.stderr", mask(reply.stderr))

    def _write_report(self) -> None:
        from pytest_until.report import html

        try:
            html.write(self.path / REPORT, self._run.log, name_held_out=False)
        except (UsageError, OSError) as error:  # the exit status is the verdict's
            self._run.journal.note(f"there is no report: {error}")

    def _write_json(self, name: str, value: Mapping[str, object]) -> None:
        write_atomically(self.path / name, json.dumps({"format": FORMAT, **value}, indent=1) + "\n")

    def _append(self, name: str, text: str) -> None:
        with (self.path / name).open("a", encoding="utf-8") as file:
            file.write(text)
