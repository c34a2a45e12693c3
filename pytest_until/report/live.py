"""The live view: a few rows under the run's lines, redrawn while it works."""

import time
from typing import IO, Self, cast

from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from pytest_until.events import Activity, Event, Finished, Started, Surveyed, TurnStarted
from pytest_until.report import words
from pytest_until.report.lines import Line, Narrator, inert
from pytest_until.report.run import Progress
from pytest_until.report.stdout import Stdout

STYLES = {"good": "green", "warn": "yellow", "bad": "red", "quiet": "dim", "strong": "bold", "": ""}
NARROWEST_WITH_BAR = 50


def styled(line: Line, width: int) -> Text:
    # Text, never a str: rich would read the brackets of a node id as markup.
    lead, rest = line.parts(width)
    style = f"{STYLES[line.tone]} {'bold' if line.rule == '=' else ''}".strip()
    return Text.assemble((inert(lead), style), inert(rest))


class LiveView:
    def __init__(self, narrator: Narrator, out: Stdout, began: float | None) -> None:
        self._narrator, self._progress, self._began = narrator, Progress(), began
        self._console = Console(file=cast(IO[str], out), highlight=False)
        self._spinner = Spinner("dots" if out.encoding.lower().startswith("utf") else "line", style="cyan")
        self._live = Live(self, console=self._console, transient=True, refresh_per_second=6)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._live.stop()

    def __call__(self, event: Event) -> None:
        self._progress.add(time.time(), event)
        self._progress.began = self._began or self._progress.began
        if isinstance(event, Started | Finished):
            self._live.stop()
        if lines := self._narrator.lines(event):
            text = Text("\n").join(styled(line, self._console.width) for line in lines)
            # The terminal wraps long lines itself, so a command can be copied in one piece.
            self._console.print(text, soft_wrap=True)
        # Not before: a sprint asks its question after the plan.
        if isinstance(event, Surveyed | Activity | TurnStarted) and self._narrator.verbosity >= 0:
            self._live.start()

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Text("")
        figures = self._progress.figures(time.time())
        row = Text()
        for figure in figures:
            if row and len(row) + len(figure) + 3 > options.max_width:
                yield row
                row = Text()
            row.append(" | " if row else "", "dim")
            row.append(figure, "bold" if figure is figures[0] else "")
        yield row
        yield self._now(options.max_width)

    def _now(self, width: int) -> Table:
        now = self._progress.now
        cells: list[RenderableType] = [self._spinner]
        if now.total and now.done is not None:
            if width >= NARROWEST_WITH_BAR:
                cells.append(ProgressBar(now.total, now.done, width=width // 4, complete_style="cyan"))
            cells.append(Text(f"{now.done:,}/{now.total:,}"))
        elif now.done:
            cells.append(Text(f"{now.done:,}"))
        text = " ".join(inert(now.text).split())
        if (quiet_s := time.time() - self._progress.changed) >= 10:
            text = f"({words.duration(quiet_s)}) {text}"
        grid = Table.grid(padding=(0, 1), expand=True)
        for _ in cells:
            grid.add_column(no_wrap=True)
        grid.add_column(ratio=1, no_wrap=True)
        grid.add_row(*cells, Text(text, "dim"))
        return grid
