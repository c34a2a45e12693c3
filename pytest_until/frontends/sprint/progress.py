"""Where a sprint stands, as its events tell it. `progress.json` and `iteration-N.json` show this."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pytest_until.events import Event, Finished, Outcome, Started, Surveyed, Turn
from pytest_until.history import History

FORMAT = 1
Status = Literal["starting", "running", "stopped", "ended"]


def is_resumed_after(outcome: Outcome, reason: str) -> bool:
    """An error keeps the count and the spend too: the user mends its cause, and starts the sprint again."""
    return outcome == "error" or reason in ("stop-file", "interrupted")


@dataclass(frozen=True)
class Progress:
    started: Started  # the latest plan
    history: History
    status: Status  # it is starting until the checks have run once
    reason: str
    pid: int | None  # of the last process that got past the first run of the checks

    @classmethod
    def of(cls, events: Sequence[Event]) -> "Progress":
        started, reason, pid = Started("sprint", "", 0), "", None
        status: Status = "starting"
        for event in events:
            match event:
                case Started():
                    started, reason = event, ""
                case Surveyed():
                    status, pid = "running", started.pid
                case Finished():
                    status = "stopped" if pid and is_resumed_after(event.outcome, event.reason) else "ended"
                    reason = event.reason
        return cls(started, History.of(events), status, reason, pid)

    @property
    def can_be_resumed(self) -> bool:
        return self.status in ("running", "stopped")

    @property
    def commits(self) -> dict[int, str]:
        """Map each turn to its commit; one that was refused, to the commit before."""
        commits, head = {}, self.started.start_commit
        for turn in self.history.turns:
            head = turn.commit or head
            if turn.turn:
                commits[turn.turn] = head
        return commits

    def as_json(self, run: str, start: str) -> dict[str, Any]:
        """`run` is the sprint's name, and `start` the snapshot that supplies its checks."""
        started, history, commits = self.started, self.history, self.commits
        return {
            "run": run,
            "start": start,
            "start_commit": started.start_commit,
            "head": next(reversed(commits.values()), started.start_commit),
            "branch": started.branch,
            "tags": started.tags,
            "status": self.status,
            "reason": self.reason,
            "pid": self.pid,
            "cost_usd": history.cost_usd,
            "tokens": history.tokens,
            "volatile": [],
            "iterations": [iteration(turn, commits[turn.turn]) for turn in history.turns if turn.turn],
            "pending": None,
        }


def iteration(turn: Turn, commit: str) -> dict[str, Any]:
    measure = next(iter(turn.measures_before), "")
    return {
        "iteration": turn.turn,
        "focus": turn.focus,
        "item": turn.item,
        "action": turn.action,
        "summary": turn.summary,
        "commit": commit,
        "tree": turn.tree,
        "measured": turn.action == "kept" and turn.measured,
        "measure": measure,
        "before": turn.measures_before.get(measure),
        "after": turn.measures.get(measure),
        "gained": list(turn.gained),
        "saved": turn.saved,
        "blocked": bool(turn.blocked),
        "cost_usd": turn.cost_usd,
        "seconds": round(turn.agent_seconds + turn.judge_seconds, 3),
    }
