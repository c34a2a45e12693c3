"""Gemini CLI, in its headless mode."""

import re
import time
from collections.abc import Mapping
from pathlib import Path

from pytest_until.agents.client import KEPT_MESSAGE, Client, Event, Transcript, charged_key, may_push, subject
from pytest_until.model import AgentReply, AgentRequest
from pytest_until.support import process

NO_PUSH = Path(__file__).with_name("gemini-no-push.toml")
SHELL, EDITING_TOOLS = "run_shell_command", ("write_file", "replace")
# Its error events have no code. These see the client's own messages, never what the model wrote.
NO_QUOTA_AT_ALL = re.compile(r"limit: 0(?![.\d])|spending cap")
UNREACHABLE = re.compile(r"fetch failed|ECONN|ETIMEDOUT|ENOTFOUND|EAI_AGAIN")
RETRY_DELAY = re.compile(r"^\s*retryDelayMs: (\d+)", re.MULTILINE)


class Gemini(Client):
    name = "gemini"

    def permissions(self, request: AgentRequest) -> str:
        return "edit the project and run commands" + ("" if may_push(request) else "; git push is denied")

    def billing(self, env: Mapping[str, str]) -> str:
        key = charged_key(env, "GEMINI_API_KEY", "GOOGLE_API_KEY")
        return key or "no API key is in the environment, so Gemini CLI uses its own login"

    def run(self, request: AgentRequest) -> AgentReply:
        options = ["--skip-trust", "--output-format", "stream-json"]
        if request.read_only:
            options += ["--approval-mode", "default", "--extensions", "none"]
        else:
            options += ["--approval-mode", "auto_edit", "--allowed-tools", SHELL]
        if not may_push(request):
            options += ["--admin-policy", str(NO_PUSH)]
        if request.model:
            options += ["--model", request.model]
        return self.converse(options, GeminiTranscript(request), request.env)


class GeminiTranscript(Transcript):
    def __init__(self, request: AgentRequest) -> None:
        super().__init__(request)
        self._calls: dict[str, str] = {}  # the tool of each call that has no result yet
        self._new_message = False

    def take(self, event: Event) -> None:
        match event:
            case {"type": "message", "role": "assistant", "content": str(piece)}:
                before = "" if self._new_message else self.message
                self.message = (before + piece)[-KEPT_MESSAGE:]
                self.answered, self._new_message = True, False
            case {"type": "tool_use", "tool_id": call, "tool_name": tool, "parameters": dict(given)}:
                self.answered = self._new_message = True
                self._calls[call] = tool
                self.show(tool, subject(given))
            case {"type": "tool_result", "tool_id": call}:
                self.count_step()
                self._take_outcome(self._calls.pop(call), (event.get("error") or {}).get("type"))
            case {"type": "error", "message": str(message)}:
                self.conclude("failed", message)
            case {"type": "result", "status": status}:
                if status == "success":
                    self.conclude("finished")
                else:
                    self.conclude("failed", (event.get("error") or {}).get("message", self.error))
                self.tokens = int(event["stats"]["total_tokens"])

    def _take_outcome(self, tool: str, error: str | None) -> None:
        withheld = error == "tool_not_registered" and tool in (SHELL, *EDITING_TOOLS)
        if withheld or (error == "policy_violation" and tool in EDITING_TOOLS):
            self.deny(tool)

    def close(self, ended: process.Exit) -> None:
        if self.ending != "failed":
            super().close(ended)
            return
        # After an API error, the exit status is the HTTP status modulo 256.
        http_status = ended.status + 256 if ended.status + 256 >= 400 else None
        if NO_QUOTA_AT_ALL.search(self.error):
            self.ending = "unusable"
        elif http_status == 429:
            self.ending = "limited"
            if delay := RETRY_DELAY.search(ended.stderr):
                self.resets_at = time.time() + int(delay[1]) / 1000
        else:
            self.ending = "overloaded" if UNREACHABLE.search(self.error) else self.ending_for(http_status)
