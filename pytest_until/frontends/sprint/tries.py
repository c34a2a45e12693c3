"""What follows from a sprint's turns: which items were tried, which are set aside, and what was found."""

from collections import Counter
from collections.abc import Sequence
from itertools import takewhile

from pytest_until.events import Turn
from pytest_until.guidance.pickers.bugs import OF_A_FINDING

TRIES = 2


def settled(turns: Sequence[Turn]) -> list[Turn]:
    """List the turn that ended each try at an item. Those that were sent back belong to the same try."""
    earlier = {position for turn in turns for position in turn.undid}
    return [turn for n, turn in enumerate(turns) if turn.action != "sent-back" and n not in earlier]


def sent_back(turns: Sequence[Turn]) -> tuple[int, ...]:
    """List the places of the latest turns, if their work was sent back and is not settled yet."""
    return tuple(takewhile(lambda n: turns[n].action == "sent-back", reversed(range(len(turns)))))[::-1]


def fruitless(turns: Sequence[Turn]) -> list[Turn]:
    """List the latest tries in a row that gave the user nothing: no commit, no finding, and no question."""
    reports = Counter(fault for turn in turns for fault in turn.found)

    def is_barren(turn: Turn) -> bool:
        return turn.action != "kept" and not any(reports[fault] == 1 for fault in turn.found)

    barren = takewhile(is_barren, reversed(settled(turns)))
    return [turn for turn in barren if turn.turn and not (turn.blocked and turn.item)][::-1]


def lacks_a_review(turn: Turn) -> bool:
    """Tell whether green work was undone only because the reviewer gave no valid reply."""
    return turn.reason == "review" and not turn.reviewed


def set_aside(turns: Sequence[Turn]) -> dict[str, Turn]:
    """Map each item that is blocked, waits for a person, or failed twice in a row, to its last turn."""
    failures: Counter[str] = Counter()
    last: dict[str, Turn] = {}
    for turn in (turn for turn in settled(turns) if turn.item and turn.turn and turn.reason != "unjudged"):
        waits = turn.blocked or turn.reason == "tests-changed" or lacks_a_review(turn)
        is_final = waits or (turn.reason and turn.undid)  # it has had its turns of repair
        failures[turn.item] = 0 if turn.action == "kept" else failures[turn.item] + (TRIES if is_final else 1)
        last[turn.item] = turn
    return {item: last[item] for item, count in failures.items() if count >= TRIES}


def found(turns: Sequence[Turn]) -> list[str]:
    """List the faults that agents reported, and that no commit has mended."""
    mended = {turn.item for turn in turns if turn.action == "kept"}
    reported = dict.fromkeys(fault for turn in turns for fault in turn.found)
    return [fault for fault in reported if OF_A_FINDING + fault not in mended]
