"""A change that waits for a decision."""

from dataclasses import dataclass, field
from typing import Literal

from pytest_until.guidance.agent_report import AgentReport
from pytest_until.model import AgentReply, Assessment, Focus
from pytest_until.workspace.workspace import Change, UsersMove


@dataclass(frozen=True)
class Attempt:
    """free: a command did the work. inherited: an earlier run left it."""

    turn: int
    focus: Focus
    change: Change
    kind: Literal["turn", "free", "inherited"] = "turn"
    reply: AgentReply = field(default_factory=lambda: AgentReply("finished"))
    report: AgentReport = field(default_factory=AgentReport)
    prompt: str = ""
    seconds: float = 0.0
    users_move: UsersMove = field(default_factory=UsersMove)
    is_undoable: bool = True
    job: int | None = None
    side_by_side: int = 1  # how many agents worked during its seconds
    clashes: tuple[str, ...] = ()  # files in which a job's change could not be merged
    # What the loop finds out before a policy decides:
    files: tuple[str, ...] = ()  # those that it changed, without what every run of the checks writes
    has_work: bool = False  # with it, the tree holds work of an agent's
    was_failing: frozenset[str] = frozenset()  # the checks, before it
    # And a sprint, before it commits:
    refusal: str = ""
    assessment: Assessment | None = None
    proof: tuple[str, ...] | None = None  # None until the new tests have run on the old source
