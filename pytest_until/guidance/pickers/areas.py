"""The names that people type for a focus, and the order in which their areas get a turn."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from pytest_until.guidance.pickers import coverage, docs, failing, lint, performance, quality, security, types
from pytest_until.model import CannotCheck, Focus, Lab, State, UsageError

UNMEASURED_CAP = 3


@dataclass(frozen=True)
class Area:
    name: str
    items: Callable[[State], Iterator[Focus]]
    lacks: Callable[[Lab], str] = lambda lab: ""  # what the project needs first, if anything
    measured: bool = True
    named: bool = True  # by the user


IN_ORDER = (
    Area(failing.NAME, failing.items),
    Area(coverage.NAME, coverage.items, coverage.lacks),
    Area(types.NAME, types.items, types.lacks),
    Area(lint.NAME, lint.items, lint.lacks),
    Area(performance.NAME, performance.items, performance.lacks),
    Area(security.NAME, security.items, security.lacks),
    Area(quality.NAME, quality.items),
    Area(docs.NAME, docs.items, measured=False),
)
BUILT_IN = {area.name: area for area in IN_ORDER}
GENERAL = "general"
SYNONYMS = {
    "bugs": [failing.NAME],
    "tests": [failing.NAME, coverage.NAME],
    "test-coverage": [coverage.NAME],
    "types": [types.NAME],
    "typing": [types.NAME],
    "linting": [lint.NAME],
    "types-and-lint": [types.NAME, lint.NAME],
    "perf": [performance.NAME],
    "refactor": [quality.NAME],
    "refactoring": [quality.NAME],
    "code-quality": [quality.NAME],
    "documentation": [docs.NAME],
    GENERAL: list(BUILT_IN),
    **{name: [name] for name in BUILT_IN},
}


def resolve(typed: Sequence[str], task: str = "") -> list[Area]:
    """Return the areas that a user's words stand for, in order."""
    pieces = [piece.strip() for text in typed for piece in text.split(",") if piece.strip()]
    if task and not pieces:
        return [BUILT_IN[failing.NAME], _free_form("task", "Take the next step of the task.")]
    areas: dict[str, Area] = {}
    for piece in _rejoined(pieces or [GENERAL]):
        if not (names := _names(piece)):
            areas.setdefault(piece, _free_form(piece, f"Make one improvement towards this: {piece}"))
        for name in names:
            areas.setdefault(name, replace(BUILT_IN[name], named=piece.lower() != GENERAL))
    return list(areas.values())


def usable(areas: Sequence[Area], lab: Lab) -> list[Area]:
    """Pass over the areas whose tool is missing, unless that leaves none."""
    lacking = {area.name: area.lacks(lab) for area in areas}
    if all(lacking.values()):
        raise UsageError(f"the focus {'; '.join(f'{name} needs {what}' for name, what in lacking.items())}")
    return [area for area in areas if not lacking[area.name]]


def next_focus(state: State) -> Focus | None:
    areas = usable(resolve(state.areas, state.task), state.lab)
    turns = state.picked.count
    in_order = [area for area in areas if area.measured or turns(area.name) < UNMEASURED_CAP]
    # Unmeasured areas that the user named never run out, so they come back last and take turns.
    endless = sorted((a for a in areas if a.named and not a.measured), key=lambda a: turns(a.name))
    for area in in_order + endless:
        try:
            for focus in area.items(state):
                if not _is_set_aside(focus.item, state):
                    return focus
        except CannotCheck:
            if area.named:
                raise
    return None


def every_item_in(path: str) -> str:
    """Return what sets aside all of a file's items, which are named AREA:PATH or AREA:PATH:FUNCTION."""
    return f"*:{path}"


def _is_set_aside(item: str, state: State) -> bool:
    path = item.partition(":")[2].partition(":")[0]
    return item in state.set_aside or every_item_in(path) in state.set_aside


def _names(piece: str) -> list[str]:
    """Return the areas that a name stands for, or several names with spaces between them."""
    words = piece.lower().replace("_", "-").split()
    if whole := SYNONYMS.get("-".join(words)):
        return whole
    return [name for word in words for name in SYNONYMS[word]] if set(words) <= set(SYNONYMS) else []


def _rejoined(pieces: Sequence[str]) -> list[str]:
    """A free-form focus may have commas of its own."""
    joined: list[str] = []
    for piece in pieces:
        if joined and not _names(piece) and not _names(joined[-1]):
            piece = f"{joined.pop()}, {piece}"
        joined.append(piece)
    return joined


def _free_form(text: str, instructions: str) -> Area:
    name = re.sub(r"\s+", " ", text)[:60]
    return Area(name, lambda state: iter([Focus(name, instructions)]), measured=False)
