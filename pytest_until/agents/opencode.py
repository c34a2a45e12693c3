"""OpenCode, through `opencode acp`."""

import json
from collections.abc import Mapping, Sequence

from pytest_until.agents.acp import AcpClient, AcpTranscript
from pytest_until.agents.client import Event, may_push
from pytest_until.model import AgentRequest

# By default it asks nobody's permission. Of the rules that match a call, the last one counts.
NO_PUSH = {"bash": {"git push*": "deny", "git -* push*": "deny"}}
READ_ONLY = {
    **dict.fromkeys(("*", "edit", "bash", "task", "skill", "webfetch", "external_directory"), "deny"),
    **dict.fromkeys(("read", "glob", "grep"), "allow"),
}


class OpenCodeTranscript(AcpTranscript):
    def take(self, event: Event) -> None:
        super().take(event)
        self.tokens = None  # it counts only those of the last request


class OpenCode(AcpClient):
    name = "opencode"
    transcript = OpenCodeTranscript
    reports_cost, reports_tokens = True, False

    def billing(self, env: Mapping[str, str]) -> str:
        return "the provider of OpenCode's model may be charged, by its login or by a key in the environment"

    def options(self, request: AgentRequest) -> Sequence[str]:
        return ["acp"]

    def variables(self, request: AgentRequest) -> Mapping[str, str]:
        if may_push(request) and not request.read_only:
            return {}
        return {"OPENCODE_PERMISSION": json.dumps(READ_ONLY if request.read_only else NO_PUSH)}
