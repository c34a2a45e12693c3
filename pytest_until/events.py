"""What happens in a run, as frozen values. The journal stores them, and every report is a view of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Mode = Literal["converge", "sprint", "gate", "conversation"]
Outcome = Literal["verified", "not-met", "needs-review", "blocked", "error"]
Action = Literal["kept", "open", "repair", "sent-back", "undone", "unchanged"]

MAX_NAMES = 1000  # per list in a view of an event; the counts beside them stay exact
HELD_OUT = "held-out tests"  # the check of a finding that only counts their failures


@dataclass(frozen=True)
class Finding:
    """One thing that stands between a tree and `verified`.

    red: a target or a new test fails. broken: a guard fails. bent: it fails under the start's oracle.
    review: the reviewer objects.
    """

    kind: Literal["red", "broken", "bent", "objection", "holdout", "review"]
    check: str
    message: str
    path: str = ""
    line: int | None = None
    detail: str = ""
    old: bool = False  # it fails in the same way at the gate's base
    test: str = ""  # the reviewer's own test module, whose failure `detail` is

    @property
    def evidence(self) -> str:
        return "\n".join(filter(None, (self.test, self.detail)))


@dataclass(frozen=True)
class TestChange:
    """What became of one test function, or of one other check, that the start had."""

    __test__ = False

    kind: Literal["repaired", "renamed", "new-meaning"]
    check: str  # without a case's id
    what: str  # one sentence
    path: str = ""
    old: str = ""  # the lines that differ, as they were
    new: str = ""


@dataclass(frozen=True)
class Commit:
    """One of a sprint's commits."""

    id: str
    subject: str
    evidence: str
    proof: tuple[str, ...] = ()


@dataclass(frozen=True)
class Question:
    """Something that a sprint leaves for a person to decide."""

    kind: Literal["blocked", "set-aside", "new-meaning", "proposal"]
    item: str
    why: str
    saved: str = ""  # the name to give `do-until restore`


@dataclass(frozen=True)
class Started:
    mode: Mode
    root: str
    pid: int
    agent: str = ""
    permissions: str = ""
    billing: str = ""
    task: str = ""
    max_turns: int | None = None
    timeout_s: float | None = None
    budget_usd: float | None = None
    deadline: float | None = None  # epoch seconds
    focus: tuple[str, ...] = ()
    base: str = ""  # the gate's
    reviewer: str = ""
    max_tokens: int | None = None
    copy: str = ""  # the folder in which the agent works, unless that is the user's own
    # A sprint's:
    start_commit: str = ""
    branch: str = ""  # the ref that it advances; "" for a detached HEAD
    tags: str = ""  # what the refs of its turns begin with


@dataclass(frozen=True)
class Surveyed:
    """Each check's result at the start is known."""

    targets: tuple[str, ...]
    target_count: int
    guard_count: int
    tolerated_count: int
    flaky: tuple[str, ...]
    seconds: float
    complete: bool = True  # otherwise only the targets are known
    skipped_count: int = 0
    measures: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class TurnStarted:
    turn: int
    focus: str
    job: int | None = None


@dataclass(frozen=True)
class Turn:
    """A finished turn. Turn 0 cost no agent: the checks' own `fix` commands, or work that is continued.

    kept: it gained something. open: it stays for now, with no gain. repair: it broke a guard and
    stays to be mended. sent-back: it stays, and the agent is asked about it.
    """

    turn: int
    focus: str
    action: Action
    summary: str  # one sentence: why it was kept or refused
    gained: tuple[str, ...] = ()
    red: tuple[str, ...] = ()  # targets and broken guards, after this turn's change
    red_count: int = 0
    guards_held: int = 0
    findings: tuple[Finding, ...] = ()
    measures: Mapping[str, float] = field(default_factory=dict)
    measured: bool = True
    files: tuple[str, ...] = ()
    prompt: str = ""
    diff: str = ""
    message: str = ""  # the agent's last words
    agent_seconds: float = 0.0
    judge_seconds: float = 0.0
    cost_usd: float | None = None
    tokens: int | None = None
    saved: str = ""  # the name to give `do-until restore`
    commit: str = ""
    job: int | None = None
    taken_out: tuple[str, ...] = ()  # the files that an undo changed
    declared: str = ""  # the agent's reason for changing a test's meaning
    test_changes: tuple[TestChange, ...] = ()
    tree: str = ""  # the snapshot that was judged
    is_new: bool = False  # it left something that the run had not had before
    reason: str = (
        ""  # what it was sent back for, or waits for: tests-changed, review, remaining or copy-differs
    )
    undid: tuple[int, ...] = ()  # the earlier turns that were undone with it, by their place in the run
    side_by_side: int = 1  # how many agents worked at once
    remaining: str = ""  # the agent's closing lines
    blocked: str = ""
    found: tuple[str, ...] = ()
    reviewed: bool = False
    is_free: bool = False  # a command did the work
    # A sprint's:
    item: str = ""
    branch: str = ""  # the ref that its commit went on
    subject: str = ""
    proof: tuple[str, ...] = ()
    measures_before: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Spent:
    """What one run of the agent or the reviewer used, whether or not a turn came of it."""

    by: Literal["agent", "reviewer"]
    cost_usd: float | None = None
    tokens: int | None = None


@dataclass(frozen=True)
class Note:
    text: str


@dataclass(frozen=True)
class Activity:
    """What is going on right now. Shown, and never stored in the journal."""

    text: str
    done: int | None = None
    total: int | None = None


@dataclass(frozen=True)
class Finished:
    """The result of a run; `--until-json` writes it."""

    outcome: Outcome
    reason: str
    turns: int = 0
    cost_usd: float | None = None
    tokens: int | None = None
    seconds: float = 0.0
    summary: str = ""  # the closing sentence
    next_steps: tuple[str, ...] = ()
    proof: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    flaky: tuple[str, ...] = ()
    tolerated: tuple[str, ...] = ()
    improvements: tuple[str, ...] = ()  # a sprint's measured gains, a sentence each
    files: tuple[str, ...] = ()  # what differs from the start
    saved: tuple[str, ...] = ()  # names to give `do-until restore`
    proposed_diff: str = ""  # the change that waits for a person's review
    self_reported: bool = False
    message: str = ""  # the agent's last words
    reviewed: bool = False
    counts: Mapping[str, int] = field(default_factory=dict)  # passed, failed and skipped, in the last run
    test_changes: tuple[TestChange, ...] = ()
    declared: str = ""  # the agent's reason for changing a test's meaning
    branch: str = ""  # one that the run made
    commit: str = ""  # the last one that it made
    commits: tuple[Commit, ...] = ()
    questions: tuple[Question, ...] = ()
    found: tuple[str, ...] = ()  # faults that the agent saw and left
    packages: tuple[str, ...] = ()  # "name version", for those that came or changed during the run
    landed: bool = False  # the work is in the user's tree
    waiting: str | None = None  # the saved work that `do-until accept`, `reject` and `continue` mean
    not_run: int = 0  # how many tests lay outside the goal and its guards
    not_judged: tuple[str, ...] = ()  # tests that pass in the user's tree, and in no copy
    untested: tuple[str, ...] = ()  # files that the user changed during the run
    uncommitted_tests: tuple[str, ...] = ()  # test files of which the start had uncommitted edits
    reviewer_tests: tuple[Finding, ...] = ()  # objections whose test failed on some change, the latest first

    @property
    def exit_status(self) -> int:
        if self.reason == "interrupted":
            return 2
        return {"verified": 0, "error": 3}.get(self.outcome, 1)


Event = Started | Surveyed | TurnStarted | Turn | Spent | Note | Activity | Finished
