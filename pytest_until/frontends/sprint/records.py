"""What a sprint writes down, so that people can read it and a later process can go on from it."""

from dataclasses import dataclass, field
from typing import Any, Literal

from pytest_until.events import Action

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


@dataclass
class Pending:
    """The iteration under way. `decided` is written before it is carried out."""

    focus: str
    item: str
    before: str
    users_files: list[str]
    message: str = ""
    cost_usd: float | None = None
    decided: Iteration | None = None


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
            decided = pending["decided"] and Iteration(**pending["decided"])
            fields["pending"] = Pending(**pending | {"decided": decided})
        return cls(**fields)

    @property
    def idle(self) -> int:
        """Count the latest iterations in a row that left nothing new."""
        kept = (n for n, each in enumerate(reversed(self.iterations)) if each.action == "kept")
        return next(kept, len(self.iterations))

    @property
    def set_aside(self) -> frozenset[str]:
        """Name the items that failed twice with no success since, or on which the agent is blocked."""
        failures: dict[str, int] = {}
        for each in self.iterations:
            failed = failures.get(each.item, 0) + (2 if each.blocked else 1)
            failures[each.item] = 0 if each.action == "kept" else failed
        return frozenset(item for item, count in failures.items() if item and count >= 2)
