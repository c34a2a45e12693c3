"""The names that people type for a focus, and the order in which their areas get a turn."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from pytest_until.guidance.pickers import (
    asked,
    bugs,
    choice,
    coverage,
    covered,
    docs,
    failing,
    guards,
    lint,
    performance,
    quality,
    security,
    types,
)
from pytest_until.guidance.pickers.offers import FLOOR, Offer, just_failed
from pytest_until.model import CannotCheck, Focus, Lab, State, UsageError

TURNS_IN_PLACE = 3


@dataclass(frozen=True)
class Area:
    """A kind of work. `offers` gives its items, the best first.

    The `ranked` areas that we chose compete by gain. An `endless` one never runs out, so it has only a few
    turns in its place in the order.
    """

    name: str
    offers: Callable[[State], Iterable[Offer]]
    lacks: Callable[[Lab], str] = lambda lab: ""  # what the project needs first, if anything
    kind: Literal["ordered", "ranked", "endless"] = "ordered"
    named: bool = True  # by the user


IN_ORDER = (
    Area(failing.NAME, failing.offers),
    Area(bugs.NAME, bugs.offers),
    Area(coverage.NAME, coverage.offers, covered.lacks),
    Area(types.NAME, types.offers, types.lacks, "ranked"),
    Area(lint.NAME, lint.offers, lint.lacks, "ranked"),
    Area(performance.NAME, performance.offers, kind="ranked"),
    Area(security.NAME, security.offers, security.lacks, "ranked"),
    Area(quality.NAME, quality.offers, kind="ranked"),
    Area(docs.NAME, docs.offers, kind="endless"),
)
BUILT_IN = {area.name: area for area in IN_ORDER}
BACKLOG = Area(asked.BACKLOG, asked.backlog_offers)
TASK = Area(asked.TASK, asked.task_offers, kind="endless")
CHOICE = Area(choice.NAME, choice.offers, named=False)
GENERAL = "general"
SYNONYMS = {
    **{name: [name] for name in BUILT_IN},
    bugs.NAME: [failing.NAME, bugs.NAME],  # a red check is a bug that needs no hunt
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
}


def resolve(
    typed: Sequence[str], task: str = "", *, backlog: bool = False, reviewer: bool = False
) -> list[Area]:
    """Return the areas that a user's words stand for, in order."""
    pieces = [piece.strip() for text in typed for piece in text.split(",") if piece.strip()]
    if (backlog or task) and not pieces:
        return [BUILT_IN[failing.NAME], BACKLOG if backlog else TASK]
    first = [BUILT_IN[failing.NAME], BACKLOG] if backlog else []
    if backlog:
        pieces = [piece for piece in pieces if piece.lower() != BACKLOG.name]
    areas = {area.name: area for area in first}
    for piece in _rejoined(pieces or ([] if backlog else [GENERAL])):
        for area in _areas_for(piece, reviewer=reviewer):
            areas.setdefault(area.name, area)
    return list(areas.values())


def usable(areas: Sequence[Area], lab: Lab) -> list[Area]:
    """Pass over the areas whose tool is missing, unless that leaves none."""
    lacking = {area.name: area.lacks(lab) for area in areas}
    if all(lacking.values()):
        raise UsageError(f"the focus {'; '.join(f'{name} needs {what}' for name, what in lacking.items())}")
    return [area for area in areas if not lacking[area.name]]


def next_focus(state: State) -> Focus | None:
    """Return the next item. The areas with fewest fruitless turns since the last kept one go first."""
    areas = _open(state)
    rounds = sorted({state.fruitless.count(area.name) for area in areas})
    for fruitless in rounds:
        due = [area for area in areas if state.fruitless.count(area.name) == fruitless]
        if focus := next(_queue(due, areas, state), None):
            return focus if focus.command else guards.told(focus, state.lab)
    return None


def all_had_a_turn(state: State) -> bool:
    """Tell whether each area that still has an item had a turn since the last one that was kept."""
    return not any(_best(area, state) for area in _open(state) if area.name not in state.fruitless)


def _open(state: State) -> list[Area]:
    """Return the areas that may have a turn, in order."""
    wanted = resolve(state.areas, state.task, backlog=state.backlog is not None, reviewer=state.has_reviewer)
    areas, turns = usable(wanted, state.lab), state.picked.count
    spent = [area for area in areas if area.kind == "endless" and turns(area.name) >= TURNS_IN_PLACE]
    in_place = [area for area in areas if area not in spent]
    if bugs.ran_dry(state):  # or every kept turn would be followed by a hunt that finds nothing
        in_place.sort(key=lambda area: not area.named and area.name in (bugs.NAME, choice.NAME, docs.NAME))
    return in_place + sorted((area for area in spent if area.named), key=lambda area: turns(area.name))


def _queue(due: Sequence[Area], areas: Sequence[Area], state: State) -> Iterator[Focus]:
    """Yield the best item of each area that is due. Something found goes ahead of all but a red check."""
    if due[0].name == failing.NAME and (red := _best(due[0], state)):
        yield red.focus
    if any(area.name == bugs.NAME for area in areas):
        for focus in bugs.found(state):
            if focus.item not in state.set_aside and not just_failed(focus.item, state):
                yield focus
    rivals = [area for area in due if area.kind == "ranked" and not area.named]
    for area in due:
        offers = filter(None, (_best(each, state) for each in (rivals if area in rivals[:1] else [area])))
        yield from (offer.focus for offer in sorted(offers, key=lambda offer: -offer.gain))


def _best(area: Area, state: State) -> Offer | None:
    return next((offer for offer in _offers(area, state) if offer.focus.item not in state.set_aside), None)


def _offers(area: Area, state: State) -> Iterator[Offer]:
    """Yield an area's items. One that we chose must be worth a turn, and may not end the sprint."""
    try:
        for offer in area.offers(state):
            if area.named:
                yield offer
            elif offer.gain >= FLOOR:
                unproven = area.kind != "ordered" and not offer.focus.assess
                yield replace(offer, focus=replace(offer.focus, needs="worth")) if unproven else offer
    except CannotCheck:
        if area.named:
            raise


def _areas_for(piece: str, *, reviewer: bool) -> list[Area]:
    if piece.lower() == GENERAL:
        *others, last = (replace(area, named=False) for area in IN_ORDER)
        return [*others, *[CHOICE] * reviewer, last]
    if names := _names(piece):
        return [BUILT_IN[name] for name in names]
    focus = Focus(re.sub(r"\s+", " ", piece)[:60], f"Make one improvement towards this: {piece}")
    return [Area(focus.name, lambda state: [Offer(focus)], kind="endless")]


def _names(piece: str) -> list[str]:
    """Return the areas that a name stands for, or several names with spaces between them."""
    words = piece.lower().replace("_", "-").split()
    if whole := SYNONYMS.get("-".join(words)):
        return whole
    return [name for word in words for name in SYNONYMS[word]] if set(words) <= set(SYNONYMS) else []


def _rejoined(pieces: Sequence[str]) -> list[str]:
    """Join the pieces of a free-form focus that has commas of its own."""
    joined: list[str] = []
    for piece in pieces:
        if joined and not _names(piece) and not _names(joined[-1]):
            piece = f"{joined.pop()}, {piece}"
        joined.append(piece)
    return joined
