"""OpenCode, through `opencode acp`."""

import json
import os
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pytest_until.agents import provider
from pytest_until.agents.acp import AcpClient, AcpTranscript
from pytest_until.agents.client import Event, last_words, may_push
from pytest_until.agents.provider import Project, Settings, merged
from pytest_until.model import AgentReply, AgentRequest, Provider
from pytest_until.support import process

CONFIG = "OPENCODE_CONFIG_CONTENT"
BUILT_IN_AGENTS = ("build", "plan", "general", "explore")
# Of the rules that match a call, the last counts. These names are patterns that no user writes, so they
# are added after the user's own rules, and replace none.
NO_PUSH = {"bash*": {"git push*": "deny", "git -* push*": "deny"}}
READ_ONLY = {"**": "deny", "rea?": "allow", "glo?": "allow", "gre?": "allow"}
RELATIVE_FILE = re.compile(r"\{file:(?![/~])")
FAILED_REQUEST = re.compile(r'message="stream error".* small=false .*error\.error="?(?:AI_\w+: )?(.*?)"?$')
LONGEST_RETRY_S = 120  # its own pauses are shorter, so a longer one is a server's `retry-after`


class OpenCodeTranscript(AcpTranscript):
    """OpenCode sleeps through a usage limit, and tells only its log."""

    _failure, _failed_at = "", 0.0

    def take(self, event: Event) -> None:
        super().take(event)
        self.tokens = None  # it counts only those of the last request
        self._failure = ""

    def take_error_line(self, line: str) -> None:
        if failed := FAILED_REQUEST.search(line):
            self._failure, self._failed_at = failed[1], time.monotonic()

    def is_over(self) -> bool:
        if self._failure and time.monotonic() >= min(self._failed_at + LONGEST_RETRY_S, self.deadline - 1):
            self.stop("limited", self._failure)
        return super().is_over()

    def permits(self, call: Event) -> bool:
        given = call.get("rawInput")
        leaves_the_project = isinstance(given, dict) and ("parentDir" in given or "directories" in given)
        return (leaves_the_project and not self.request.read_only) or super().permits(call)


class OpenCode(AcpClient):
    name = "opencode"
    transcript = OpenCodeTranscript

    def billing(self, env: Mapping[str, str]) -> str:
        return "the provider of OpenCode's model may be charged, by its login or by a key in the environment"

    def provider(self, project: Project, args: Sequence[str]) -> Provider:
        def read(path: str) -> str | None:
            folder = json.dumps(os.path.normpath((project.root / path).parent))[1:-1]
            text = project.read(path)
            return text and RELATIVE_FILE.sub(lambda start: f"{start[0]}{folder}/", text)

        return super().provider(replace(project, read=read), args)

    def run(self, request: AgentRequest) -> AgentReply:
        """Ask for the settings in force first: each of the user's agents has rules of its own."""
        config = provider.parse(CONFIG, request.env.get(CONFIG))
        if request.read_only:
            config = merged(request.provider.settings, config)
        ended = process.run(
            [self.name, "debug", "config", "--pure"],
            cwd=request.root,
            env={**request.env, CONFIG: json.dumps(config)},
            timeout_s=request.timeout_s,
            split_stderr=True,
        )
        if ended.status:
            return AgentReply("unusable" if 0 < ended.status < 128 else "failed", error=last_words(ended))
        in_force = provider.parse("what `opencode debug config` printed", ended.output)
        env = {**request.env, CONFIG: json.dumps(merged(config, _our_settings(request, in_force)))}
        # Unless it is asked for by name, a model that is not available gives way to a free hosted one.
        return super().run(replace(request, env=env, model=request.model or in_force.get("model")))


def _our_settings(request: AgentRequest, in_force: Settings) -> Settings:
    # A title would be one more paid request, which may go to another provider.
    settings: Settings = {
        "experimental": {"continue_loop_on_deny": True},
        "agent": {"title": {"disable": True}},
    }
    if request.read_only:
        settings |= {"share": "disabled", "snapshot": False, "lsp": False}
        settings["mcp"] = {name: {"enabled": False} for name in in_force.get("mcp", ())}
    elif may_push(request):
        return settings
    agents = {*BUILT_IN_AGENTS, *in_force.get("agent", ()), in_force.get("default_agent", "build")}
    rules = READ_ONLY if request.read_only else NO_PUSH
    return merged(settings, {"agent": {name: {"permission": rules} for name in sorted(agents)}})
