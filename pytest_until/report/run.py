"""A run, put together from its events: how far it is, and all that has happened."""

import time
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from pytest_until import journal
from pytest_until.events import Activity, Event, Finished, Note, Spent, Started, Surveyed, Turn, TurnStarted
from pytest_until.model import UsageError
from pytest_until.report import held_out, words


def spent_after(event: Event, usd: float | None) -> float | None:
    """Add an event's cost to a total. A turn holds the agent's, and the reviewer's comes apart."""
    cost = None
    if isinstance(event, Turn) or (isinstance(event, Spent) and event.by == "reviewer"):
        cost = event.cost_usd
    return usd if cost is None else (usd or 0) + cost


@dataclass
class Progress:
    """Where a run stands. It takes the same room after any number of turns."""

    start: Started = field(default_factory=lambda: Started("converge", "", 0))
    began: float = field(default_factory=time.time)
    changed: float = field(default_factory=time.time)
    now: Activity = field(default_factory=lambda: Activity("starting"))
    turn: int = 0
    red: int | None = None
    guards: int = 0
    spent_usd: float | None = None
    result: Finished | None = None

    def add(self, when: float, event: Event) -> None:
        self.changed, self.spent_usd = when, spent_after(event, self.spent_usd)
        match event:
            case Started():
                self.start, self.began, self.result = event, when, None
            case Surveyed():
                self.red, self.guards = event.target_count, event.guard_count
            case TurnStarted():
                self.turn, self.now = event.turn, Activity(f"the agent works on {event.focus}")
            case Turn():
                self.turn, self.now = max(self.turn, event.turn), Activity("between turns")
                if event.action != "undone":
                    self.red, self.guards = event.red_count, event.guards_held or self.guards
            case Activity():
                self.now = event
            case Finished():
                self.result = event

    def alive(self) -> bool:
        """Tell whether the process that started the run is still at it."""
        if self.start.mode == "conversation":  # it has a process only while a stop is judged
            return self.result is None
        try:
            process = psutil.Process(self.start.pid)
            # A process that is younger than the run has only inherited its id.
            same = process.create_time() <= self.began + 2
            return self.result is None and same and process.status() != psutil.STATUS_ZOMBIE
        except psutil.Error:
            return False

    def figures(self, now: float) -> list[str]:
        start, figures = self.start, []
        if self.turn:
            figures.append(f"turn {self.turn}" + (f" of {start.max_turns}" if start.max_turns else ""))
        if self.red is not None:
            figures.append(f"{words.count(self.red, 'target')} left")
        if self.guards:
            figures.append(f"{words.count(self.guards, 'guard')} held")
        figures.append(words.duration(now - self.began))
        if start.deadline:
            figures.append(f"{words.duration(start.deadline - now)} left")
        if self.spent_usd is not None:
            budget = "" if start.budget_usd is None else f" of {words.money(start.budget_usd)}"
            figures.append(words.money(self.spent_usd) + budget)
        return figures


@dataclass
class Run(Progress):
    """A whole journal. A resumed sprint is one run: its first whole survey, its last plan and result."""

    first_began: float | None = None
    survey: Surveyed | None = None
    turns: list[Turn] = field(default_factory=list)
    spent_by_turn: list[float] = field(default_factory=list)  # the total after each of `turns`
    notes: list[tuple[float, str]] = field(default_factory=list)

    @classmethod
    def read(cls, path: Path, *, name_held_out: bool = True) -> "Run":
        run = cls()
        for when, event in journal.read(path):
            run.add(when, event if name_held_out else held_out.unnamed(event))
        if run.first_began is None:
            raise UsageError(f"{path} is not the journal of a pytest-until run")
        return run

    def add(self, when: float, event: Event) -> None:
        super().add(when, event)
        match event:
            case Started() | Finished():
                self.first_began = self.first_began or when
            case Surveyed():
                self.survey = self.survey if self.survey and self.survey.complete else event
            case Turn():
                self.turns.append(event)
                self.spent_by_turn.append(self.spent_usd or 0)
            case Note():
                self.notes.append((when, event.text))
