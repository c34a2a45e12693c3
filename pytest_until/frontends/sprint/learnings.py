"""`learnings.md`: a line for each turn, and whatever the agent or the user adds."""

import re
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path

from pytest_until.frontends.sprint.records import Iteration
from pytest_until.frontends.sprint.store import LEARNINGS, Store
from pytest_until.request import reader

HEADING = "# Learnings\n\n"
ENTRY = re.compile(r"- (Turn|Iteration) \d+ \(")
ROOM = 1400  # in a prompt: once for notes, and once for the turns' own lines
LONGEST_LINE, MOST_ADOPTED = 400, 200


def begin(store: Store, *, between_sprints: bool) -> None:
    """Between sprints the user may rewrite the file freely."""
    if between_sprints and (store.public / LEARNINGS).is_file():
        store.write(LEARNINGS, _read(store.public).rstrip("\n") + "\n")
    elif not _read(store.private):
        store.write(LEARNINGS, HEADING)


def adopt(store: Store, mask: Callable[[str], str]) -> None:
    """Append the lines that someone added. What they removed comes back."""
    kept, shown = _read(store.private), _read(store.public)
    if shown != kept:
        known = set(kept.split("\n"))
        added = [line for line in mask(shown).split("\n") if line.strip() and line not in known]
        store.write(LEARNINGS, kept + "".join(f"{line}\n" for line in added[-MOST_ADOPTED:]))


def add(store: Store, run: str, entry: Iteration, message: str) -> None:
    """Adding a turn twice, as a resumed sprint may, adds one line."""
    lead = f"- Turn {entry.iteration} ({entry.focus}, sprint {run})"
    if lead not in _read(store.private):
        said = (
            f" The agent said: {textwrap.shorten(message, 200, placeholder=' ...')}"
            if message.strip()
            else ""
        )
        line = f"{lead}: {entry.action}: {entry.summary[:LONGEST_LINE].rstrip('.')}.{said}"
        store.append(LEARNINGS, " ".join(line.split()) + "\n")


def digest(store: Store) -> str:
    lines = [line for line in _read(store.private).removeprefix(HEADING).split("\n") if line.strip()]
    notes = _latest([line for line in lines if not ENTRY.match(line)])
    entries = _latest([re.sub(r", sprint \S+\)", ")", line) for line in lines if ENTRY.match(line)])
    return "\n".join(notes + entries)


def _latest(lines: Sequence[str]) -> list[str]:
    chosen: list[str] = []
    for line in reversed(lines):
        if sum(map(len, chosen)) + len(chosen) + len(line[:LONGEST_LINE]) > ROOM:
            break
        chosen.insert(0, line[:LONGEST_LINE])
    return chosen


def _read(folder: Path) -> str:
    return reader(folder)(LEARNINGS) or ""
