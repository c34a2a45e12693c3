"""OpenCode, through `opencode acp`."""

import json
import os
import re
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from pytest_until.agents import provider
from pytest_until.agents.acp import LONGEST_RETRY_S, WRONG_MODEL, AcpClient, AcpTranscript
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


class Choice(NamedTuple):
    model: str | None
    providers_settings: object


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

    def __init__(self) -> None:
        super().__init__()
        self._agents_choices: dict[str | None, Choice] = {}  # by the model that was asked for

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
        # Through a pipe it prints only the first 128 KB.
        with tempfile.NamedTemporaryFile(dir=request.private_folder) as printed:
            ended = process.run(
                [*process.shell('exec opencode debug config --pure > "$0"'), printed.name],
                cwd=request.root,
                env={**request.env, CONFIG: json.dumps(config)},
                timeout_s=request.timeout_s,
            )
            if ended.status:
                return AgentReply("unusable" if 0 < ended.status < 128 else "failed", error=last_words(ended))
            try:
                in_force = json.load(printed)
            except ValueError as error:
                return AgentReply("unusable", error=f"`opencode debug config` printed no JSON: {error}")
        choice = _choice(request, in_force)
        if not request.read_only:
            self._agents_choices.setdefault(request.model, choice)
        elif (agents := self._agents_choices.get(request.model, choice)) != choice:
            other = choice.model if choice.model != agents.model else "another provider's settings"
            return AgentReply("unusable", error=WRONG_MODEL.format(other or "its default", agents.model))
        env = {**request.env, CONFIG: json.dumps(merged(config, _our_settings(request, in_force)))}
        # Unless it is asked for by name, a model that is not available gives way to a free hosted one.
        return super().run(replace(request, env=env, model=choice.model))


def _choice(request: AgentRequest, in_force: Settings) -> Choice:
    agent = in_force.get("agent", {}).get(in_force.get("default_agent", "build"), {})
    model = request.model or agent.get("model") or in_force.get("model")
    providers = in_force.get("provider", {})
    return Choice(model, providers.get(model.partition("/")[0]) if model else providers)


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
