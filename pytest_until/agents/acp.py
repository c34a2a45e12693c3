"""Any agent that speaks the Agent Client Protocol."""

import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_until.agents.client import (
    BUSY_WORDS,
    KEPT_MESSAGE,
    PUSH,
    Client,
    Event,
    Transcript,
    amount,
    last_words,
    may_push,
    only_looks,
    subject,
)
from pytest_until.agents.shell import ShellAgent
from pytest_until.model import AgentReply, AgentRequest, Ending
from pytest_until.support import interrupts, process

if TYPE_CHECKING:
    from pytest_until.agents.acp_connection import Connection

PREFIX = "acp:"
# The protocol's kinds of tool call.
READING = frozenset({"read", "search", "think"})
WORKING = READING | {"edit", "delete", "move", "execute"}
ERROR_CODES: dict[object, Ending] = {-32000: "unusable", -32003: "limited", -32004: "overloaded"}
# Most agents give every failure one code. These see their errors, never what the model wrote.
HTTP_STATUS = re.compile(r"(?:\A|: |\b(?:status|code|HTTP|Error)\W{1,3})([45]\d\d)\b", re.IGNORECASE)
LIMIT_WORDS = re.compile(r"usage.limit|(hit|reached|exceeded) your .{,40}(limit|quota)", re.IGNORECASE)
NO_CREDIT = re.compile(r"insufficient.(quota|balance|credit|funds)", re.IGNORECASE)
RETRY_DELAY = re.compile(r"retry in ([\d.]+)s")
CANCEL_GRACE_S = 0.5
LONGEST_RETRY_S = 120  # a client's own pauses are shorter, so a longer one is a usage limit
WRONG_MODEL = "it would use {}, and the agent used {}, so it was sent nothing"


class AcpTranscript(Transcript):
    """Reads the agent's messages, and decides which of its tool calls may run."""

    connection: "Connection"
    approved = WORKING

    def __init__(self, request: AgentRequest) -> None:
        super().__init__(request)
        self._calls: dict[str, Event] = {}  # those that have not ended
        self._new_message = self._working = False
        self._refused = ""  # the last call that we refused, until the model goes on
        self.deadline = time.monotonic() + request.timeout_s
        self.model = self.expected_model = ""

    def take(self, event: Event) -> None:
        try:
            self._take_message(event)
        finally:
            is_wrong_model = self.model and self.expected_model not in ("", self.model)
            if is_wrong_model:  # without the answer that opens the session, no prompt is sent
                self.stop("unusable", WRONG_MODEL.format(self.model, self.expected_model))
            elif "id" in event:  # a request or a response
                self.connection.deliver(event)

    def _take_message(self, event: Event) -> None:
        match event:
            case {"method": "session/update", "params": {"update": dict(update)}}:
                self.take_update(update)
            case {"method": "session/request_permission", "params": {"toolCall": dict(call)}}:
                self._take_call(call)
            case {"result": {"sessionId": _} as session}:
                self._working = True
                self.model = _model_of(session)
            case {"result": {"stopReason": reason} as result}:
                self._working = False
                self.take_end(reason)
                self.tokens = int(result["usage"]["totalTokens"])
            case {"id": _, "error": dict(error)}:
                self._working = False
                self.take_error(error)

    def take_update(self, update: Event) -> None:
        match update:
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(piece)}}:
                self.take_piece(piece)
            case {"sessionUpdate": "tool_call" | "tool_call_update"}:
                self._take_call(update)
            case {"sessionUpdate": "usage_update"}:
                self._take_usage(update)

    def take_piece(self, piece: str) -> None:
        if piece:
            before = "" if self._new_message else self.message
            self.message, self._new_message = (before + piece)[-KEPT_MESSAGE:], False
            self.answered, self._refused = True, ""

    def _take_call(self, update: Event) -> None:
        before = self._calls.pop(update["toolCallId"], None)
        call = (before or {}) | {key: update[key] for key in ("kind", "title", "rawInput") if update.get(key)}
        self.answered = True
        self._new_message |= before is None
        if update.get("status") in ("completed", "failed"):
            self.message += "\n\n" if self.message else ""
            kind = call.get("kind")
            self.count_step(reads=kind in READING or (kind == "execute" and only_looks(_target(call))))
        else:
            self._calls[update["toolCallId"]] = call
            if call != before:
                self.show(call.get("kind", ""), _target(call))
            self.enforce_caps()

    def _take_usage(self, update: Event) -> None:
        if total := update.get("cumulativeUsage"):
            self.tokens = int(total["totalTokens"])
        else:  # the size of the context, all of which each request reads
            self.tokens = (self.tokens or 0) + int(update["used"])
        if (cost := update.get("cost")) and cost["currency"] == "USD":
            self.cost_usd = amount(cost["amount"])

    def take_end(self, reason: str) -> None:
        if self._refused:
            self.stop("failed", f"it stopped when it was refused this: {self._refused}")
        elif reason == "end_turn":
            self.stop("finished")
        else:
            self.stop("failed", f"it stopped early: {reason}")

    def take_error(self, error: Event) -> None:
        if not self.answered:
            self.tokens = None  # the context was never read
        data = error.get("data")
        details = data.get("details") or data.get("message") if isinstance(data, dict) else data
        text = ": ".join(dict.fromkeys(str(part) for part in (error.get("message"), details) if part))
        self.stop(ERROR_CODES.get(error.get("code")) or self.ending_of(error.get("code"), text), text)

    def ending_of(self, code: object, text: str) -> Ending:
        if NO_CREDIT.search(text):
            return "unusable"
        named = HTTP_STATUS.search(text)
        status = code if isinstance(code, int) and 400 <= code < 600 else named and int(named[1])
        # The clients retry a short rate limit themselves.
        if status == 429 or (not status and LIMIT_WORDS.search(text)):
            if delay := RETRY_DELAY.search(text):
                self.resets_at = time.time() + float(delay[1])
            return "limited"
        return "overloaded" if not status and BUSY_WORDS.search(text) else self.ending_for(status)

    def answer(self, asked: Event) -> bool:
        """Decide a request for permission, and remember a refusal: some clients end their turn on it."""
        call = self._calls.get(asked["toolCallId"], {}) | asked
        is_permitted = not self.stopped and self.permits(call)
        self._refused = "" if is_permitted else f"{call.get('kind', 'other')} {_target(call)}"
        return is_permitted

    def permits(self, call: Event) -> bool:
        kind, root = call.get("kind", "other"), self.request.root.resolve()
        if self.request.read_only:
            paths = (Path(root, place["path"]).resolve() for place in call.get("locations", ()))
            return kind in READING and all(path.is_relative_to(root) for path in paths)
        pushes = kind != "edit" and PUSH.search(_target(call)) and not may_push(self.request)
        return kind in self.approved and not pushes

    def close(self, ended: process.Exit) -> None:
        killed = not 0 <= ended.status < 128
        self.conclude("failed" if self._working or killed else "unusable", last_words(ended))

    def is_over(self) -> bool:
        """Ask an agent that is still at work to cancel, before its processes get a signal."""
        try:
            interrupts.checkpoint()
        except interrupts.Interrupted:
            self._cancel()
            raise
        if time.monotonic() >= self.deadline:
            self.stop("timed-out")
        if self.stopped:
            self._cancel()
        return self.stopped

    def _cancel(self) -> None:
        if self._working:
            self.connection.cancel()
            time.sleep(CANCEL_GRACE_S)


def _model_of(session: Event) -> str:
    """Name a new session's model, with its address if the agent gives one."""
    if models := session.get("models"):
        current = models["currentModelId"]
        about: Event = next((each for each in models["availableModels"] if each["modelId"] == current), {})
        address = (about.get("_meta") or {}).get("baseUrl")
        return f"{current} at {address}" if address else str(current)
    options = session.get("configOptions") or ()
    return next((str(each["currentValue"]) for each in options if each.get("category") == "model"), "")


def _target(call: Event) -> str:
    given = call.get("rawInput")
    return (isinstance(given, dict) and subject(given)) or str(call.get("title", ""))


class AcpClient(Client):
    transcript = AcpTranscript

    def __init__(self) -> None:
        self._agents_models: dict[str | None, str] = {}  # by what was asked for: what the first session had

    def permissions(self, request: AgentRequest) -> str:
        if request.read_only:
            return "read the project"
        return "edit the project and run commands" + ("" if may_push(request) else "; git push is denied")

    def run(self, request: AgentRequest) -> AgentReply:
        from pytest_until.agents.acp_connection import Connection

        transcript = self.transcript(request)
        chosen_in_the_session = None if self.quirks.model_option else request.model
        if request.read_only and not chosen_in_the_session:
            transcript.expected_model = self._agents_models.get(request.model, "")
        with Connection(
            str(request.root),
            request.prompt,
            chosen_in_the_session,
            transcript.answer,
            lambda fault: transcript.stop("unusable", fault),
        ) as transcript.connection:
            reply = self.converse(self.argv(request), transcript, transcript.connection.stdin)
        if transcript.model and not request.read_only:
            self._agents_models.setdefault(request.model, transcript.model)
        return reply


class _CommandTranscript(AcpTranscript):
    approved = WORKING | {"other"}  # an agent need not say what kind a call is


class AcpCommand(AcpClient):
    """`acp:COMMAND`. It is held only to the answers that it asks for."""

    transcript = _CommandTranscript

    def __init__(self, command: ShellAgent) -> None:
        super().__init__()
        self.name, self._command = PREFIX + command.name, command

    def installed(self, env: Mapping[str, str]) -> bool:
        return self._command.installed(env)

    def permissions(self, request: AgentRequest) -> str:
        return f"{super().permissions(request)}, as far as it asks for permission"

    def billing(self, env: Mapping[str, str]) -> str:
        return "not known: the command uses its own login or key"

    def argv(self, request: AgentRequest, *more: str) -> list[str]:
        return self._command.argv(request)

    def environment(self, request: AgentRequest) -> dict[str, str]:
        return {**request.env, **self._command.variables(request)}
