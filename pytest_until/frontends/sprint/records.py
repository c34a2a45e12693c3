"""What a sprint writes down, so that people can read it and a later process can go on from it."""

from dataclasses import dataclass, field
from typing import Any, Literal

from pytest_until.events import Action, Turn

FORMAT = 1


@dataclass
class Iteration:
    iteration: int
    focus: str
    item: str
    action: Action
    summary: str
    commit: str = ""  # what its tag names: for one that was refused, the commit before
    tree: str = ""  # the snapshot that was judged
    measured: bool = False
    measure: str = ""
    before: float | None = None
    after: float | None = None
    gained: list[str] = field(default_factory=list)
    saved: str = ""
    blocked: bool = False
    cost_usd: float | None = None
    seconds: float = 0.0

    @classmethod
    def of(cls, turn: Turn, commit: str) -> "Iteration":
        measure = next(iter(turn.measures_before), "")
        return cls(
            turn.turn,
            turn.focus,
            turn.item,
            turn.action,
            turn.summary,
            commit,
            turn.tree,
            measured=turn.action == "kept" and turn.measured,
            measure=measure,
            before=turn.measures_before.get(measure),
            after=turn.measures.get(measure),
            gained=list(turn.gained),
            saved=turn.saved,
            blocked=bool(turn.blocked),
            cost_usd=turn.cost_usd,
            seconds=round(turn.agent_seconds + turn.judge_seconds, 3),
        )


@dataclass
class Pending:
    """The turn under way."""

    focus: str
    item: str
    before: str
    users_files: list[str]
    message: str = ""
    cost_usd: float | None = None


@dataclass
class Progress:
    """`starting` lasts until the start is tagged. A `running` or `stopped` sprint is resumed."""

    run: str  # its folder's name in the cache
    start: str  # the snapshot that supplies settings, hooks and check definitions
    start_commit: str
    head: str
    branch: str
    tags: str
    status: Literal["starting", "running", "stopped", "ended"] = "starting"
    reason: str = ""
    pid: int | None = None  # of the last process that got past the first run of the checks
    cost_usd: float | None = None
    tokens: int | None = None
    volatile: list[str] = field(default_factory=list)  # files that every run of the tests writes
    iterations: list[Iteration] = field(default_factory=list)
    pending: Pending | None = None

    @classmethod
    def of(cls, stored: dict[str, Any]) -> "Progress":
        fields = {name: value for name, value in stored.items() if name != "format"}
        fields["iterations"] = [Iteration(**each) for each in stored["iterations"]]
        if pending := stored["pending"]:
            fields["pending"] = Pending(**{name: pending[name] for name in Pending.__dataclass_fields__})
        return cls(**fields)
