"""A run's journal, folded: its turns, what they cost, and what follows from them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce
from itertools import takewhile

from pytest_until.events import Event, Finding, Spent, Turn


@dataclass(frozen=True)
class History:
    """Turn 0 is work that cost no turn: the checks' own fixes, or work that is continued."""

    turns: tuple[Turn, ...] = ()
    cost_usd: float | None = None
    tokens: int | None = None

    @classmethod
    def of(cls, events: Iterable[Event]) -> "History":
        return reduce(cls.add, events, cls())

    def add(self, event: Event) -> "History":
        match event:
            case Spent(cost_usd=cost, tokens=tokens):
                cost = self.cost_usd if cost is None else round((self.cost_usd or 0) + cost, 6)
                tokens = self.tokens if tokens is None else (self.tokens or 0) + tokens
                return replace(self, cost_usd=cost, tokens=tokens)
            case Turn():
                turns = [*self.turns, event]
                for position in event.undid:
                    turns[position] = replace(turns[position], action="undone", saved=event.saved)
                return replace(self, turns=tuple(turns))
        return self

    @property
    def count(self) -> int:
        return max((turn.turn for turn in self.turns), default=0)

    @property
    def standing(self) -> list[Turn]:
        """List the turns whose work is in the tree, and not committed."""
        uncommitted = takewhile(lambda turn: not turn.commit, reversed(self.turns))
        return [turn for turn in uncommitted if turn.action != "undone"][::-1]

    @property
    def message(self) -> str:
        return next((turn.message for turn in reversed(self.turns) if turn.turn or turn.message), "")

    @property
    def remaining(self) -> str:
        """Return what was last said to be left of the work that stands."""
        return next((turn.remaining for turn in reversed(self.standing) if not turn.is_free), "")

    @property
    def idle(self) -> float:
        """Count the latest turns in a row that left nothing new. Jobs that ran side by side count as one."""
        paid = (turn for turn in reversed(self.turns) if turn.turn)
        return round(sum(1 / turn.side_by_side for turn in takewhile(lambda turn: not turn.is_new, paid)), 3)

    @property
    def repairs(self) -> int:
        """Count the latest turns in a row after which a guard was broken."""
        broken = takewhile(lambda turn: turn.action == "repair", reversed(self.standing))
        return sum(1 for turn in broken if turn.turn)

    @property
    def saved_trees(self) -> list[tuple[str, str]]:
        """List the names and trees of the latest turns that were undone, which a prompt may offer."""
        latest = list(takewhile(lambda turn: turn.job, reversed(self.turns))) or self.turns[-1:]
        return [(turn.saved, turn.tree) for turn in reversed(latest) if turn.saved and turn.tree]

    def has_seen(self, tree: str) -> bool:
        return any(turn.tree == tree for turn in self.turns)

    def sent_back(self, reason: str) -> int:
        """Count how often the work that stands was sent back for this reason."""
        return sum(turn.action == "sent-back" and turn.reason == reason for turn in self.standing)

    @property
    def objections(self) -> tuple[Finding, ...]:
        """List what the reviewer last objected to in the work that stands."""
        last = next((turn for turn in reversed(self.standing) if turn.reason == "review"), None)
        return tuple(finding for finding in last.findings if finding.kind == "review") if last else ()

    def declared(self, changed: frozenset[str]) -> str:
        """Return the reason that an earlier turn gave for the new meaning of these tests, if one did."""
        last = next(reversed(self.standing), None)
        known = {change.check for change in last.test_changes} if last else set()
        return last.declared if last and (changed <= known or not known) else ""
