"""What the viewing commands do. None of them takes the lock, or changes a run."""

import shlex
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from pytest_until import journal
from pytest_until.commands.viewing import finding
from pytest_until.events import Event, Finished, Note
from pytest_until.frontends.stop_hook.status import status_lines
from pytest_until.model import UntilError
from pytest_until.report import held_out, html, markdown, terminal, words
from pytest_until.report.files import save
from pytest_until.report.lines import inert
from pytest_until.report.overview import Overview
from pytest_until.report.run import Progress, Run
from pytest_until.report.stdout import Stdout

POLL_S = 0.25


def status() -> int:
    own = finding.of_project(Path.cwd())[-finding.LATEST_FEW :]
    live = finding.running(dict.fromkeys([*own, *finding.of_all_projects()]))
    blocks: list[Iterable[str]] = [
        _going(path, run) for path, run in live.items() if run.start.mode != "conversation"
    ]
    if own and live.keys().isdisjoint(own):
        blocks.append(_ended(own[-1]))
    # A conversation goes on after its loop, and the ending's first line has the count.
    blocks.append(line for line in status_lines() if not line.startswith(f"  {words.label('holdout')}"))
    text = "\n\n".join(filter(None, map("\n".join, blocks)))
    _show(text or "No loop is running, and no run is recorded for this folder.")
    return 0


def _going(path: Path, run: Run) -> Iterator[str]:
    yield f"running: {words.mode(run.start)} in {run.start.root} (PID {run.start.pid})"
    yield f"  {' | '.join(run.figures(time.time()))}"
    for event in _activity(path, run):
        run.add(run.changed, event)
    yield f"  now: {run.now.text}{words.how_far(run.now)}"
    for turn in run.turns[-1:]:
        yield f"  {words.turn_name(turn)}: {words.action(turn)} - {turn.summary}"
    here = Path.cwd().is_relative_to(run.start.root)
    yield "  to follow it: do-until watch" + ("" if here else f" {shlex.quote(run.start.root)}")


def _ended(path: Path) -> Iterator[str]:
    overview = Overview.read(path)
    run, result = overview.run, overview.result
    ending = words.ending(result) if run.result else overview.title.lower()
    yield f"last run: {words.mode(run.start)} in {run.start.root}, {words.moment(run.changed)}"
    yield f"  {ending}: {', '.join(words.totals(result))}"
    yield f"  {overview.headline}"
    yield from (f"  next: {step}" for step in result.next_steps)
    yield "  for the report: do-until report-html"


def watch(which: str | None, verbosity: int) -> int:
    """Show the run from its start, follow it to its end, and return its exit status."""
    path = finding.named(which)
    progress = Progress()
    with suppress(KeyboardInterrupt), terminal.view(verbosity, Run.read(path).began) as view:
        for event in _follow(path, progress):
            if isinstance(event, Finished) and finding.has_live_run(progress.start.root):
                event = held_out.unnamed(event)
            view(event)
        if progress.result:
            return progress.result.exit_status
        view(Note("The run has ended without a verdict."))
        return UntilError.exit_status
    _show("\nNo longer watching. The run goes on.")
    return 0


def _follow(path: Path, progress: Progress) -> Iterator[Event]:
    """Yield each event once, and keep `progress` up to date, until the run is over."""
    seen, bytes_seen, over = 0, 0, False
    shown: list[Event] = []
    while True:
        # Cancelling a conversation's loop deletes its journal.
        with suppress(FileNotFoundError):
            if (size := path.stat().st_size) != bytes_seen:
                bytes_seen = size
                for when, event in islice(journal.read(path), seen, None):
                    seen += 1
                    progress.add(when, event)
                    yield event
        if over or progress.result:
            return
        if (activity := _activity(path, progress)) != shown:
            shown = activity
            yield from activity
        # Read once more after the process is gone: it may have written just before.
        over = not (path.exists() and progress.alive())
        time.sleep(0 if over else POLL_S)


def _activity(path: Path, progress: Progress) -> list[Event]:
    """Return the latest activity, unless the journal has moved on since."""
    with suppress(FileNotFoundError):
        return [event for when, event in journal.read(journal.activity_path(path)) if when > progress.changed]
    return []


def report(which: str | None, output: Path | None, *, as_markdown: bool) -> int:
    path = finding.named(which)
    name_held_out = not finding.has_live_run(Run.read(path).start.root)
    if as_markdown:
        text = markdown.render(path, name_held_out=name_held_out).rstrip()
        if output:
            save(output, text)
        else:
            _show(text)
    else:
        output = output or path.with_name("report.html")
        html.write(output, path, name_held_out=name_held_out)
        _show(output.resolve().as_uri())
    return 0


def _show(text: str) -> None:
    Stdout(sys.stdout).write(inert(text) + "\n")
