"""The frozen values that every layer shares, the public classes among them.

Paths are relative to the project's root unless their name says otherwise.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

Status = Literal["passed", "failed", "skipped"]


class UntilError(Exception):
    """Ends a run with a short message and no traceback."""

    exit_status = 3


class UsageError(UntilError):
    """Wrong use: a bad option or setting, a missing base, a lock that is held."""

    exit_status = 4


class NothingToCheck(UntilError):
    exit_status = 5


class CannotCheck(UntilError):
    """The checks could not run, so there is no verdict."""


class AgentUnusable(UntilError):
    """The agent is missing, not logged in, or not allowed to do anything."""


@dataclass(frozen=True)
class ShellCheck:
    """Passes when `command` exits 0 in the project's root. `fix` is tried before an agent is paid.

    With `junit`, a glob of the JUnit XML files that the command writes, it is judged test by test.
    """

    name: str
    command: str
    fix: str | None = None
    junit: str | None = None


@dataclass(frozen=True)
class FunctionCheck:
    """Passes when `function` returns None or True. Raising, False or a message is a failure."""

    name: str
    function: Callable[[], object]
    fix: str | None = None


@dataclass(frozen=True)
class MetricCheck:
    """A number that may not get worse by more than `margin`, and must reach `goal` if there is one.

    `measure` is a function that returns the number, or a command that prints it last.
    """

    name: str
    measure: str | Callable[[], float]
    direction: Literal["higher", "lower"] = "higher"
    goal: float | None = None
    margin: float = 0.0
    fix: str | None = None

    def progress(self, before: float, after: float) -> float:
        """Return how much better `after` is; negative when it is worse."""
        return after - before if self.direction == "higher" else before - after


Check = ShellCheck | FunctionCheck | MetricCheck


def command_of(check: Check) -> str:
    """Return the shell command that a check runs, or "" if it calls a function."""
    command = getattr(check, "command", getattr(check, "measure", ""))
    return command if isinstance(command, str) else ""


@dataclass(frozen=True, slots=True)
class Result:
    """What one check reported. `id` is a node id, or the name of another check. Xfailed is skipped."""

    id: str
    status: Status
    seconds: float = 0.0
    message: str = ""
    _: KW_ONLY
    detail: str = ""  # a short traceback, or the end of the output
    cause: str = ""  # "path:line" of the deepest frame that lies in the project
    in_goal: bool = True
    value: float | None = None  # a metric's number, or how many problems a shell check reported


@dataclass(frozen=True)
class Objection:
    """A reason for a person to look at a change. `check` is the node id that it is about, if any.

    With `changes_a_test` it says only that a test has a new meaning, which the agent may declare.
    """

    message: str
    path: str = ""
    line: int | None = None
    check: str = ""
    changes_a_test: bool = False


class Changes(Protocol):
    """The difference between the start and the tree that is being judged."""

    @property
    def paths(self) -> Sequence[Path]:
        """Every file that was added, edited or deleted."""

    @property
    def test_files(self) -> Sequence[Path]:
        """The start's test modules."""

    @property
    def lost(self) -> Sequence[str]:
        """Node ids that ran at the start, and are now missing, skipped or xfailed."""

    @property
    def added(self) -> Sequence[str]:
        """Node ids that the start did not have, and that pass now."""

    @property
    def was_red(self) -> Sequence[Result]:
        """The checks that are known to have failed at the start."""

    @property
    def red(self) -> Sequence[Result]:
        """The checks that fail now."""

    @property
    def python(self) -> str:
        """The project's interpreter."""

    def mentioning(self, word: str) -> Sequence[Path]:
        """List the files that hold this text now."""

    def before(self, path: Path) -> str | None:
        """Return any file's text at the start, or None if it was not there."""

    def after(self, path: Path) -> str | None:
        """Return any file's text now, or None if it is not there."""

    def is_oracle(self, path: Path) -> bool:
        """Tell whether a file gives the checks their meaning: a test, its data, configuration."""

    @property
    def checks(self) -> Sequence[str]:
        """The checks that ran on this tree and are not tests."""

    def checks_worse_with(self, edits: Mapping[Path, str]) -> Sequence[str]:
        """Run the checks other than tests on a copy with these texts, and name those that do worse."""


@dataclass(frozen=True)
class Place:
    """A copy of the project in which commands can run, and the environment that imports its code."""

    root: Path
    env: Mapping[str, str] = field(compare=False)


class Lab(Protocol):
    """Where a picker takes its measures. Places other than `here` are scratch trees."""

    @property
    def here(self) -> Place:
        """The tree in which the checks run: the judge's copy or, in place, the user's own."""

    @property
    def python(self) -> str:
        """The project's interpreter."""

    @property
    def checks(self) -> Sequence[Check]: ...

    @property
    def cache(self) -> Path:
        """A folder that outlives the run. Other packages or pytest arguments get another."""

    def files(self) -> Sequence[str]:
        """List the project's files, without the ignored ones."""

    def changed(self) -> Sequence[str]:
        """List the files that differ from the last kept tree."""

    def is_oracle(self, path: str) -> bool: ...

    def kept(self) -> Place:
        """Return the last kept tree. It stays valid beside the place that `current` returns."""

    def current(self, edits: Mapping[str, str] | None = None, *, kept_config: bool = False) -> Place:
        """Return the tree as it is now, with `edits` written over it. Each call reuses one folder.

        With `kept_config`, configuration and check scripts are those of the last kept tree.
        """

    def run_tests(self, place: Place, ids: Collection[str] | None) -> Mapping[str, Result]:
        """Run these tests, or with None every test that the run may run."""

    def run_check(self, place: Place, check: Check) -> Result: ...


@dataclass(frozen=True)
class Assessment:
    """Whether a turn improved its measure. `evidence` is one sentence, for people and prompts."""

    improved: bool
    evidence: str
    measure: str = ""
    before: float | None = None
    after: float | None = None


@dataclass(frozen=True)
class Focus:
    """What one turn works on. Without `assess` the work is unmeasured.

    `item` names the concrete piece of work, so that one that keeps failing can be set aside.
    """

    name: str
    instructions: str
    _: KW_ONLY
    item: str = ""
    assess: Callable[[Lab], Assessment] | None = None
    # failing-test: a new test is red on the old source. worth: the reviewer finds it worth having.
    needs: Literal["", "failing-test", "worth"] = ""
    command: str = ""  # a shell command that does the work for free, in place of an agent
    users_own: bool = False  # the user asked for this very item, so a test's meaning may change for it


@dataclass(frozen=True)
class State:
    """What a picker or a prompt hook knows before a turn."""

    root: Path  # where the agent works
    turn: int
    red: tuple[Result, ...]
    lab: Lab
    task: str = ""
    areas: tuple[str, ...] = ()  # as the user typed them
    sprint: bool = False
    set_aside: frozenset[str] = frozenset()  # items that failed twice
    picked: tuple[str, ...] = ()  # the focus names of earlier turns
    tried: tuple[str, ...] = ()  # the items of earlier turns
    fruitless: tuple[str, ...] = ()  # the focus names of the turns since the last one that was kept
    found: tuple[str, ...] = ()  # faults that agents reported, and that are not mended or set aside
    backlog: str | None = None  # the text of `--until-backlog`
    has_reviewer: bool = False


@dataclass(frozen=True)
class Provider:
    """What a project says of a client's provider, login and model."""

    settings: Mapping[str, Any] = field(default_factory=dict)
    dotenv: str | None = None  # the text of the `.env` that the client loads
    args: tuple[str, ...] = ()  # of `agent-args`
    files: tuple[str, ...] = ()  # those that say it


@dataclass(frozen=True)
class AgentRequest:
    """One turn's work for an agent."""

    prompt: str
    root: Path
    env: Mapping[str, str]
    timeout_s: float
    model: str | None = None
    budget_usd: float | None = None  # what is left
    allowed_tools: str | None = None
    max_steps: int | None = None
    max_tokens: int | None = None  # what is left
    extra_args: tuple[str, ...] = ()  # the `agent-args` setting
    read_only: bool = False  # a review: reading tools only, and none of the tree's hooks or instructions
    on_activity: Callable[[str], None] = field(default=lambda text: None, compare=False)
    life_file: Path | None = None  # pass it to `process.run`: a later run finds the agent by it
    users_root: Path | None = None  # the user's own project, where `root` is a copy of it
    linked_folders: tuple[Path, ...] = ()  # the user's, to which the copy has links: a sprint's own
    provider: Provider = field(default_factory=Provider)  # as at the start, for a built-in client
    private_folder: Path | None = None  # above a reviewer's `root`, for what its model must not read


Ending = Literal["finished", "failed", "timed-out", "interrupted", "unusable", "overloaded", "limited"]


@dataclass(frozen=True)
class AgentReply:
    """How an agent's run ended. Cost and tokens are None when the agent does not report them."""

    ending: Ending
    message: str = ""  # the agent's last words
    error: str = ""  # the client's own message, when it failed
    cost_usd: float | None = None
    tokens: int | None = None
    resets_at: float | None = None  # epoch seconds, when limited
    denied_tools: tuple[str, ...] = ()
    output: str = ""  # the start and the end of what it printed
    stderr: str = ""


class Agent(Protocol):
    """A coding agent that `--until-agent` can name."""

    @property
    def name(self) -> str: ...

    @property
    def reports_cost(self) -> bool: ...

    def installed(self, env: Mapping[str, str]) -> bool: ...

    def permissions(self, request: AgentRequest) -> str:
        """Say in a few words what the agent may do."""

    def billing(self, env: Mapping[str, str]) -> str:
        """Say in a few words whether an API key is about to be charged."""

    def run(self, request: AgentRequest) -> AgentReply: ...
