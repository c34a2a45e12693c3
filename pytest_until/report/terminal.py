"""A run on standard output: a live view at a terminal, plain lines anywhere else."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from pytest_until.events import Event
from pytest_until.journal import View
from pytest_until.report.lines import Narrator, inert
from pytest_until.report.stdout import Stdout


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
        return

    def plain(event: Event) -> None:
        for line in narrator.lines(event):
            out.write(inert("".join(line.parts(shutil.get_terminal_size().columns))) + "\n")

    yield plain
