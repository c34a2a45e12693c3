"""Gemini CLI, through `gemini --acp`. Its headless mode would take each `@word` of a prompt for a file."""

import io
import os
import re
import shlex
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from pytest_until.agents import provider
from pytest_until.agents.acp import AcpClient, AcpTranscript
from pytest_until.agents.client import Event, charged_key, home, needed_variables
from pytest_until.model import AgentReply, AgentRequest, Ending
from pytest_until.support import process

ITS_VARIABLES = ("GEMINI_", "GOOGLE_")
MARKER_COPY = "GEMINI_CLI_UNTIL_CHILD"  # variables with this prefix always reach its commands
# It sees the client's own errors, never what the model wrote.
NO_QUOTA_AT_ALL = re.compile(r"limit: 0(?![.\d])|spending cap")


class GeminiTranscript(AcpTranscript):
    def take_update(self, update: Event) -> None:
        if (update.get("_meta") or {}).get("reset"):  # the reply broke off, and begins again
            self.message = ""
        super().take_update(update)

    def ending_of(self, code: object, text: str) -> Ending:
        if NO_QUOTA_AT_ALL.search(text):
            return "unusable"
        return super().ending_of(code, text)


class Gemini(AcpClient):
    name = "gemini"
    transcript = GeminiTranscript

    def billing(self, env: Mapping[str, str]) -> str:
        key = charged_key(env, "GEMINI_API_KEY", "GOOGLE_API_KEY")
        return key or "no API key is in the environment, so Gemini CLI uses its own login"

    def environment(self, request: AgentRequest) -> dict[str, str]:
        from dotenv import dotenv_values

        # From a copy it might find another `.env` first than from the user's own tree.
        found = dotenv_values(stream=io.StringIO(request.provider.dotenv or ""), interpolate=False)
        env = {name: value for name, value in found.items() if value and name.startswith(ITS_VARIABLES)}
        if request.provider.settings.get("advanced", {}).get("ignoreLocalEnv"):
            env = {}
        env |= super().environment(request)
        # Only its other modes take the way to log in from the environment.
        if env.get("GOOGLE_GENAI_USE_VERTEXAI") == "true" and not _has_chosen_a_login(env):
            env["GEMINI_CLI_AUTH_OVERRIDE"] = "vertex-ai"
        return env

    def argv(self, request: AgentRequest, *more: str) -> list[str]:
        # The marker gets its value only as the process starts.
        return [
            *process.shell(f'{MARKER_COPY}=${process.MARKER} exec "$@"'),
            "sh",
            *super().argv(request, *more),
        ]

    def run(self, request: AgentRequest) -> AgentReply:
        """Give the commands our variables, which its filter for secrets drops in GitHub Actions.

        Only the user's own settings could allow them, so it finds a `bash` that sets them again.
        """
        if request.read_only:
            return super().run(request)
        path = request.env.get("PATH", os.defpath)
        ours = needed_variables(request) | {"PATH": path}
        exports = shlex.join(f"{name}={value}" for name, value in ours.items())
        with tempfile.TemporaryDirectory() as folder:
            bash = Path(folder, "bash")
            bash.write_text(
                f'#!/bin/sh\nexport {exports} {process.MARKER}="${MARKER_COPY}"\nexec bash "$@"\n'
            )
            bash.chmod(0o700)
            return super().run(replace(request, env={**request.env, "PATH": f"{folder}:{path}"}))


def _has_chosen_a_login(env: Mapping[str, str]) -> bool:
    settings = provider.parse_file(home(env, "GEMINI_CLI_HOME", "") / ".gemini/settings.json")
    return bool(provider.only(["security.auth.selectedType"], settings))
