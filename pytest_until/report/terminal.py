"""A run on standard output: a live view at a terminal, plain lines anywhere else."""

import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from pytest_until.events import Activity, Event
from pytest_until.journal import View
from pytest_until.report.lines import Narrator, inert
from pytest_until.report.stdout import Stdout

FIRST_PAUSE_S, LONGEST_PAUSE_S = 15, 240


@contextmanager
def view(verbosity: int, began: float | None = None) -> Iterator[View]:
    """Yield a view for the journal. `verbosity` is pytest's: -1 for -q, 1 for -v.

    `began` is for a run that is joined late.
    """
    narrator, out = Narrator(verbosity), Stdout(sys.stdout)
    if out.isatty() and not os.environ.get("CI") and os.environ.get("TERM") != "dumb":
        from pytest_until.report.live import LiveView

        with LiveView(narrator, out, began) as live:
            yield live
    else:
        yield PlainView(narrator, out)


class PlainView:
    """Prints each event's lines. In a long silence it says what is going on, less and less often."""

    def __init__(self, narrator: Narrator, out: Stdout) -> None:
        self._narrator, self._out = narrator, out
        self._spoke, self._pause_s = time.monotonic(), FIRST_PAUSE_S

    def __call__(self, event: Event) -> None:
        if lines := self._narrator.lines(event):
            self._pause_s = FIRST_PAUSE_S
        elif isinstance(event, Activity) and self._progress_is_due():
            self._pause_s = min(2 * self._pause_s, LONGEST_PAUSE_S)
            lines = [self._narrator.progress(event)]
        for line in lines:
            self._out.write(inert("".join(line.parts(shutil.get_terminal_size().columns))) + "\n")
            self._spoke = time.monotonic()

    def _progress_is_due(self) -> bool:
        return self._narrator.verbosity >= 0 and time.monotonic() - self._spoke >= self._pause_s
