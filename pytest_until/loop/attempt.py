"""A change that waits for a decision."""

from dataclasses import dataclass, field
from typing import Literal

from pytest_until.guidance.agent_report import AgentReport
from pytest_until.judge.verdict import Review
from pytest_until.model import AgentReply, Assessment, Focus


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """free: a command did the work. continued: an earlier run did."""

    turn: int
    focus: Focus
    before: str  # the snapshots
    after: str
    kind: Literal["turn", "free", "continued"] = "turn"
    reply: AgentReply = field(default_factory=lambda: AgentReply("finished"))
    report: AgentReport = field(default_factory=AgentReport)
    task: str = ""  # what it was to do, beyond making red checks green
    prompt: str = ""
    seconds: float = 0.0
    spare_s: float | None = None  # how long guards may take once a target is red; None for a whole run
    job: int | None = None
    side_by_side: int = 1  # how many agents worked during its seconds
    # Of continued work:
    may_be_undone: bool = True
    was_free: bool = False  # the checks' own fixes did all of it
    is_incomplete: bool = False  # a turn is due, with or without a task
    clashes: tuple[str, ...] = ()  # files of continued work that could not be merged
    needs_person: bool = False  # it has had its turns, so it is not sent back again
    review: Review | None = None  # one that still holds
    # What the loop finds out before a policy decides:
    files: tuple[str, ...] = ()  # those that it changed, without what every run of the checks writes
    has_work: bool = False  # with it, the tree holds work of an agent's
    was_failing: frozenset[str] = frozenset()  # the checks before it; in a sprint, before its item
    differences: tuple[str, ...] = ()  # what only the agent's copy has, if the red checks pass there
    # And a sprint, before it commits:
    refusal: str = ""
    assessment: Assessment | None = None
    proof: tuple[str, ...] | None = None  # None until the new tests have run on the old source

    @property
    def is_free(self) -> bool:
        """Tell whether no agent had a hand in it."""
        return self.kind == "free" or self.was_free

    @property
    def was_cut_off(self) -> bool:
        return self.reply.ending != "finished"
