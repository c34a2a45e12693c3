"""Any agent that speaks the Agent Client Protocol."""

import re
import time
from collections.abc import Mapping, Sequence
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
CANCEL_GRACE_S = 0.5


class AcpTranscript(Transcript):
    """Reads the agent's messages, and decides which of its tool calls may run."""

    connection: "Connection"
    approved = WORKING

    def __init__(self, request: AgentRequest) -> None:
        super().__init__(request)
        self._calls: dict[str, Event] = {}  # those that have not ended
        self._new_message = self._working = False
        self._out_of_time_at = time.monotonic() + request.timeout_s

    def take(self, event: Event) -> None:
        try:
            self._take_message(event)
        finally:
            if "id" in event:  # a request or a response
                self.connection.deliver(event)

    def _take_message(self, event: Event) -> None:
        match event:
            case {"method": "session/update", "params": {"update": dict(update)}}:
                self.take_update(update)
            case {"method": "session/request_permission", "params": {"toolCall": dict(call)}}:
                self._take_call(call)
            case {"result": {"sessionId": _}}:
                self._working = True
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
            self.answered = True

    def _take_call(self, update: Event) -> None:
        before = self._calls.pop(update["toolCallId"], None)
        call = (before or {}) | {key: update[key] for key in ("kind", "title", "rawInput") if update.get(key)}
        self.answered = True
        self._new_message |= before is None
        if update.get("status") in ("completed", "failed"):
            self.message += "\n\n" if self.message else ""
            self.count_step()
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
        if reason == "end_turn":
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
        if isinstance(code, int) and 400 <= code < 600:
            return self.ending_for(code)
        if status := HTTP_STATUS.search(text):
            return self.ending_for(int(status[1]))
        return "overloaded" if BUSY_WORDS.search(text) else self.ending_for(None)

    def permits(self, asked: Event) -> bool:
        call = self._calls.get(asked["toolCallId"], {}) | asked
        kind, root = call.get("kind", "other"), self.request.root.resolve()
        if self.stopped:
            return False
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
        if time.monotonic() >= self._out_of_time_at:
            self.stop("timed-out")
        if self.stopped:
            self._cancel()
        return self.stopped

    def _cancel(self) -> None:
        if self._working:
            self.connection.cancel()
            time.sleep(CANCEL_GRACE_S)


def _target(call: Event) -> str:
    given = call.get("rawInput")
    return (isinstance(given, dict) and subject(given)) or str(call.get("title", ""))


class AcpClient(Client):
    transcript = AcpTranscript

    def permissions(self, request: AgentRequest) -> str:
        if request.read_only:
            return "read the project"
        return "edit the project and run commands" + ("" if may_push(request) else "; git push is denied")

    def options(self, request: AgentRequest) -> Sequence[str]:
        return ()

    def variables(self, request: AgentRequest) -> Mapping[str, str]:
        """Return what to add to the agent's environment."""
        return {}

    def argv(self, request: AgentRequest) -> Sequence[str]:
        return [self.name, *self.options(request), *request.extra_args]

    def run(self, request: AgentRequest) -> AgentReply:
        from pytest_until.agents.acp_connection import Connection

        argv, transcript = self.argv(request), self.transcript(request)
        env = {**request.env, **self.variables(request)}
        with Connection(
            str(request.root),
            request.prompt,
            None if "--model" in argv else request.model,
            transcript.permits,
            lambda fault: transcript.stop("unusable", fault),
        ) as transcript.connection:
            return self.converse(argv, transcript, env, transcript.connection.stdin)


class _CommandTranscript(AcpTranscript):
    approved = WORKING | {"other"}  # an agent need not say what kind a call is


class AcpCommand(AcpClient):
    """`acp:COMMAND`. It is held only to the answers that it asks for."""

    transcript = _CommandTranscript

    def __init__(self, command: ShellAgent) -> None:
        self.name, self._command = PREFIX + command.name, command

    def installed(self, env: Mapping[str, str]) -> bool:
        return self._command.installed(env)

    def permissions(self, request: AgentRequest) -> str:
        return f"{super().permissions(request)}, as far as it asks for permission"

    def billing(self, env: Mapping[str, str]) -> str:
        return "not known: the command uses its own login or key"

    def argv(self, request: AgentRequest) -> Sequence[str]:
        return self._command.argv(request)

    def variables(self, request: AgentRequest) -> Mapping[str, str]:
        return self._command.variables(request)
