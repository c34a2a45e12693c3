"""`learnings.md`: a line for each turn, and whatever the agent or the user adds."""

import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from pytest_until.events import Turn
from pytest_until.journal import write_atomically
from pytest_until.request import reader

FILE, HEADING = "learnings.md", "# Learnings\n\n"
ENTRY = re.compile(r"- (Turn|Iteration) \d+ \(")
ROOM = 1400  # in a prompt: once for notes, and once for the turns' own lines
LONGEST_LINE = 400


def add(folder: Path, run: str, turn: Turn) -> None:
    summary = turn.summary[:LONGEST_LINE].rstrip(".")
    line = f"- Turn {turn.turn} ({turn.focus}, sprint {run}): {turn.action}: {summary}."
    if turn.message.strip():
        line += f" The agent said: {textwrap.shorten(turn.message, 200, placeholder=' ...')}"
    _append(folder, [" ".join(line.split())])


@contextmanager
def protected(folder: Path, mask: Callable[[str], str]) -> Iterator[None]:
    """Mask the lines that are added inside the block, and put back those that go missing."""
    before = _read(folder).split("\n")
    try:
        yield
    finally:
        now = _read(folder).split("\n")
        with suppress(OSError):
            if (masked := [line if line in before else mask(line) for line in now]) != now:
                write_atomically(folder / FILE, "\n".join(masked))
            _append(folder, [line for line in before if line.strip() and line not in now])


def digest(folder: Path) -> str:
    lines = [line for line in _read(folder).split("\n") if line.strip() and line != HEADING.strip()]
    notes = _latest([line for line in lines if not ENTRY.match(line)])
    entries = _latest([re.sub(r", sprint \S+\)", ")", line) for line in lines if ENTRY.match(line)])
    return "\n".join(notes + entries)


def _append(folder: Path, lines: Sequence[str]) -> None:
    if lines:
        folder.mkdir(exist_ok=True)
        gap = "" if _read(folder)[-1:] in ("", "\n") else "\n"
        with (folder / FILE).open("a", encoding="utf-8") as file:
            file.write(gap + "".join(f"{line}\n" for line in lines))


def _latest(lines: Sequence[str]) -> list[str]:
    chosen: list[str] = []
    for line in reversed(lines):
        if sum(map(len, chosen)) + len(chosen) + len(line[:LONGEST_LINE]) > ROOM:
            break
        chosen.insert(0, line[:LONGEST_LINE])
    return chosen


def _read(folder: Path) -> str:
    return reader(folder)(FILE) or ""
