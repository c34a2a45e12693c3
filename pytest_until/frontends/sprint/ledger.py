"""What a sprint shows of its journal in `.sprint/` and as tags, and what follows from its turns."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from itertools import takewhile

from pytest_until import journal
from pytest_until.events import Turn
from pytest_until.frontends.sprint import learnings, tags
from pytest_until.frontends.sprint.records import Iteration, Pending, Progress
from pytest_until.frontends.sprint.store import Store
from pytest_until.guidance.pickers.bugs import OF_A_FINDING
from pytest_until.journal import write_atomically
from pytest_until.loop.run import Run
from pytest_until.model import AgentReply

TRIES = 2
DECIDED = "about-to-commit.json"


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
    for turn in (turn for turn in settled(turns) if turn.item and turn.turn):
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


class Ledger:
    """Writes `.sprint/` and the tags. Both follow from the journal, so a kill between two loses nothing."""

    def __init__(self, run: Run, store: Store, progress: Progress) -> None:
        self.run, self.store, self.progress = run, store, progress
        self._decided = run.folder / DECIDED

    def save(self) -> None:
        progress, history = self.progress, self.run.history
        earlier = {each.iteration: each.commit for each in progress.iterations}
        progress.iterations = []
        for turn in (turn for turn in history.turns if turn.turn):
            commit = turn.commit or earlier.get(turn.turn) or progress.head
            progress.iterations.append(Iteration.of(turn, commit))
        progress.cost_usd, progress.tokens = history.cost_usd, history.tokens
        self.store.save(progress)

    def begin(self, pending: Pending) -> None:
        self._decided.unlink(missing_ok=True)
        self.progress.pending = pending
        self.save()

    def about_to_commit(self, turn: Turn) -> None:
        """Store the turn, in case the process dies between git's commit and the journal's record."""
        write_atomically(self._decided, json.dumps(self.run.journal.entry(turn)) + "\n")

    def turn_that_was_to_be_committed(self) -> Turn | None:
        events = journal.read(self._decided) if self._decided.exists() else ()
        return next((e for _, e in events if isinstance(e, Turn) and e.turn > self.run.history.count), None)

    def add(self, turn: Turn, reply: AgentReply) -> None:
        progress, store, mask = self.progress, self.store, self.run.mask
        progress.head = turn.commit or progress.head
        if turn.action != "sent-back":  # otherwise the work is still in the tree
            progress.pending = None
        entry = Iteration.of(turn, progress.head)
        said = {"ending": reply.ending, "message": mask(reply.message), "output": mask(reply.output)}
        store.write_json(f"iteration-{turn.turn}.json", asdict(entry) | said)
        store.write(f"iteration-{turn.turn}.stderr", mask(reply.stderr))
        learnings.adopt(store, mask)  # or the line would be garbled in an edited copy
        learnings.add(store, progress.run, entry, turn.message)
        self.save()
        self.place_tags()
        self._decided.unlink(missing_ok=True)

    def place_tags(self) -> None:
        progress = self.progress
        placed = {f"iter-{each.iteration}": each.commit for each in progress.iterations}
        tags.place(self.run.workspace.home, progress.tags, {"start": progress.start_commit, **placed})
