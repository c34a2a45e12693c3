"""What the clients share: a prompt goes in, and one JSON event a line comes out."""

import json
import math
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from pytest_until.agents import provider
from pytest_until.agents.provider import Project
from pytest_until.agents.quirks import QUIRKS, Quirks
from pytest_until.model import AgentReply, AgentRequest, Ending, Provider
from pytest_until.support import interrupts, process
from pytest_until.support.masking import clip

Event = dict[str, Any]

KEPT_MESSAGE, KEPT_ERROR, KEPT_ACTIVITY = 200_000, 1500, 120
# Of a tool call, the most telling first.
SUBJECTS = ("command", "file_path", "filePath", "path", "pattern", "description")
REFUSED, BUSY = (401, 402, 403), (408, 409, 429)
# For a client's own error messages, never for what the model wrote.
BUSY_WORDS = re.compile(
    r"high demand|at capacity|overloaded|rate.limit|too many requests|stream disconnected|timed out"
    r"|fetch failed|(unable to|cannot) connect|connection error|ECONN|ETIMEDOUT|ENOTFOUND|EAI_AGAIN",
    re.IGNORECASE,
)
# A command that only looks at files, in a client that has no reading tool or does not use it.
LOOKS = re.compile(
    r"\s*(cat|cd|find|grep|head|ls|nl|pwd|rg|sed -n|tail|wc|git (diff|grep|log|show|status))\b[^>]*"
)
PUSH = re.compile(r"\bgit(\s+-\S+(\s+[^-\s]\S*)?){,8}\s+push\b")
# What the loop and the project's tests rely on, in a client that filters its commands' environment.
NEEDED = re.compile(r"PYTEST_UNTIL_\w+|PYTHONPATH|VIRTUAL_ENV|TOX_PARALLEL_ENV")


class Transcript(ABC):
    """What one run of a client has reported so far. Nothing in it grows with the output."""

    def __init__(self, request: AgentRequest) -> None:
        self.request = request
        self.ending: Ending | None = None
        self.message = self.error = ""
        self.cost_usd: float | None = None
        self.tokens: int | None = None
        self.resets_at: float | None = None
        self.denied_tools: tuple[str, ...] = ()
        self.started = False  # the client accepted its options
        self.answered = False  # the model replied, so the account and the model's name are good
        self.stopped = False
        self._steps, self._is_reading = 0, False

    @abstractmethod
    def take(self, event: Event) -> None: ...

    def take_line(self, line: str) -> None:
        # A line that is no event, or an event of a shape that a later version changed, is passed over.
        with suppress(ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
            if line.startswith("{") and (event := json.loads(line)):
                self.started = True
                self.take(event)

    def take_error_line(self, line: str) -> None:  # noqa: B027
        """Read a line of standard error, for a client that tells something only there."""

    def is_over(self) -> bool:
        """Tell whether the client's processes are to be ended now."""
        return self.stopped

    def close(self, ended: process.Exit) -> None:
        """Settle the ending of a client that exited with no final event."""
        if self.ending is None:
            crashed = self.started or not 0 < ended.status < 128
            self.conclude("failed" if crashed else "unusable", last_words(ended))

    def conclude(self, ending: Ending, error: str = "") -> None:
        if not self.stopped:
            self.ending, self.error = ending, clip(error.strip(), KEPT_ERROR)

    def stop(self, ending: Ending, error: str = "") -> None:
        """Have the client stopped. What it says as it goes does not change the ending."""
        self.conclude(ending, error)
        self.stopped = True

    def ending_for(self, http_status: int | None) -> Ending:
        if http_status in REFUSED:
            return "unusable"
        if http_status in BUSY or (http_status or 0) >= 500:
            return "overloaded"
        # After a good reply the fault lies in this conversation, and the next turn starts a new one.
        return "failed" if self.answered else "unusable"

    def deny(self, tool: str) -> None:
        """Record a denial that could have kept the agent from editing, or from running the tests."""
        self.denied_tools = tuple(dict.fromkeys([*self.denied_tools, tool]))

    def count_step(self, *, reads: bool = False) -> None:
        """Enforce the step cap for a client that has no option for it.

        Claude Code counts replies, and a reply asks for many files at once. So reads in a row are one step.
        """
        if not (reads and self._is_reading):
            self._steps += 1
        self._is_reading = reads
        if self._steps == self.request.max_steps:
            self.stop("failed", f"reached the limit of {self._steps} steps")

    def enforce_caps(self) -> None:
        """Call it when the model asks for a tool, so that a last message is never cut off."""
        if self.request.max_tokens is not None and (self.tokens or 0) >= self.request.max_tokens:
            self.stop("failed", f"used the {self.request.max_tokens} tokens that were left")
        elif self.request.budget_usd is not None and (self.cost_usd or 0) > self.request.budget_usd:
            self.stop("failed", "spent what was left of the budget")

    def show(self, action: str, target: str = "") -> None:
        show(self.request, f"{action} {target}")


class Client(ABC):
    """An agent that is a program of its own name."""

    name: str

    @property
    def quirks(self) -> Quirks:
        return QUIRKS.get(self.name, Quirks())

    @property
    def reports_cost(self) -> bool:
        return self.quirks.reports_cost

    @property
    def reports_tokens(self) -> bool:
        return self.quirks.reports_tokens

    def installed(self, env: Mapping[str, str]) -> bool:
        return shutil.which(self.name, path=env.get("PATH")) is not None

    def provider(self, project: Project, args: Sequence[str]) -> Provider:
        """Return what the project and the agent's arguments say of the provider, login and model."""
        words = [provider.spelt(*option) for option in provider.options(args, self.quirks)]
        return provider.find(project, self.quirks, project.settings_files(self.quirks), words)

    def argv(self, request: AgentRequest, *more: str) -> list[str]:
        quirks = self.quirks
        options = [
            *quirks.options,
            *(quirks.reviewers_options if request.read_only else quirks.agents_options),
        ]
        if not (request.read_only or may_push(request)):
            options += quirks.no_push_options
        if quirks.folder_option:
            options += [f"{quirks.folder_option}={folder}" for folder in request.linked_folders]
        if quirks.model_option and request.model:
            options += [quirks.model_option, request.model]
        return [self.name, *options, *more, *request.extra_args]

    def environment(self, request: AgentRequest) -> dict[str, str]:
        ours = self.quirks.reviewers_variables if request.read_only else self.quirks.agents_variables
        return {**request.env, **ours}

    def converse(self, argv: Sequence[str], transcript: Transcript, stdin: str | BinaryIO) -> AgentReply:
        request = transcript.request
        if request.private_folder:
            provider.write_for_review(request.provider, self.quirks, request.root, request.private_folder)
        output = stderr = ""
        try:
            ended = process.run(
                argv,
                cwd=request.root,
                env=self.environment(request),
                timeout_s=request.timeout_s,
                stdin=stdin,
                on_line=transcript.take_line,
                on_error_line=transcript.take_error_line,
                watch=transcript.is_over,
                split_stderr=True,
                life_file=request.life_file,
            )
        except FileNotFoundError as error:
            return AgentReply("unusable", error=str(error))
        except interrupts.Interrupted:
            transcript.ending, transcript.error = "interrupted", ""
        else:
            output, stderr = ended.output, ended.stderr
            if ended.cut_short:
                transcript.conclude("timed-out")
            elif not transcript.stopped:
                transcript.close(ended)
        return AgentReply(
            transcript.ending or "failed",
            message=transcript.message.strip(),
            error=transcript.error,
            cost_usd=transcript.cost_usd,
            tokens=transcript.tokens,
            resets_at=transcript.resets_at,
            denied_tools=transcript.denied_tools,
            output=output,
            stderr=stderr,
        )


def show(request: AgentRequest, text: str) -> None:
    """Give the live view the start of the text's first line."""
    line = text.replace(f"{request.root}/", "").strip().partition("\n")[0]
    # Whole words only: half of a secret would get past masking.
    if len(line) > KEPT_ACTIVITY:
        line = line[:KEPT_ACTIVITY].rpartition(" ")[0] + " ..."
    if line:
        request.on_activity(line)


def last_words(ended: process.Exit) -> str:
    """Describe a failure by its exit status and what the program said."""
    said = clip(ended.stderr.strip() or ended.output.strip(), KEPT_ERROR - 100)
    status = f"exit status {ended.status}" if ended.status >= 0 else f"signal {-ended.status}"
    return f"{said} ({status})" if said else f"it ended with {status}, and printed nothing"


def subject(arguments: Event) -> str:
    return next((str(arguments[key]) for key in SUBJECTS if key in arguments), "")


def amount(value: object) -> float | None:
    return float(value) if isinstance(value, int | float) and 0 <= value < math.inf else None


def only_looks(command: str) -> bool:
    return all(map(LOOKS.fullmatch, re.split(r"&&|;| \| |\n", command.replace("2>/dev/null", "").strip())))


def home(env: Mapping[str, str], variable: str, usual: str) -> Path:
    """Return the folder of a client's own settings."""
    return Path(env.get(variable) or Path(env.get("HOME") or Path.home(), usual))


def needed_variables(request: AgentRequest) -> dict[str, str]:
    return {
        name: value
        for name, value in request.env.items()
        if NEEDED.fullmatch(name) and name != process.MARKER
    }


def may_push(request: AgentRequest) -> bool:
    return "git push" in (request.allowed_tools or "")


def charged_key(env: Mapping[str, str], *variables: str) -> str:
    return next((f"the API key in {name} will be charged" for name in variables if env.get(name)), "")
