"""Gemini CLI, through `gemini --acp`. Its headless mode would take each `@word` of a prompt for a file."""

import os
import re
import shlex
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pytest_until.agents.acp import AcpClient, AcpTranscript
from pytest_until.agents.client import (
    Event,
    charged_key,
    folder_options,
    may_push,
    model_option,
    needed_variables,
)
from pytest_until.model import AgentReply, AgentRequest, Ending
from pytest_until.support import process

NO_PUSH, READ_ONLY = (Path(__file__).with_name(f"gemini-{name}.toml") for name in ("no-push", "read-only"))
MARKER_COPY = "GEMINI_CLI_UNTIL_CHILD"  # variables with this prefix always reach its commands
# These see the client's own errors, never what the model wrote.
NO_QUOTA_AT_ALL = re.compile(r"limit: 0(?![.\d])|spending cap")
RETRY_DELAY = re.compile(r"retry in ([\d.]+)s")


class GeminiTranscript(AcpTranscript):
    def take_update(self, update: Event) -> None:
        if (update.get("_meta") or {}).get("reset"):  # the reply broke off, and begins again
            self.message = ""
        super().take_update(update)

    def ending_of(self, code: object, text: str) -> Ending:
        if NO_QUOTA_AT_ALL.search(text):
            return "unusable"
        if code != 429:
            return super().ending_of(code, text)
        if delay := RETRY_DELAY.search(text):
            self.resets_at = time.time() + float(delay[1])
        return "limited"


class Gemini(AcpClient):
    name = "gemini"
    transcript = GeminiTranscript

    def billing(self, env: Mapping[str, str]) -> str:
        key = charged_key(env, "GEMINI_API_KEY", "GOOGLE_API_KEY")
        return key or "no API key is in the environment, so Gemini CLI uses its own login"

    def options(self, request: AgentRequest) -> Sequence[str]:
        options = ["--acp", "--approval-mode", "default", *model_option(request)]
        if request.read_only:
            return [*options, "--extensions", "none", "--admin-policy", str(READ_ONLY)]
        options += folder_options(request, "--include-directories")
        return options if may_push(request) else [*options, "--admin-policy", str(NO_PUSH)]

    def variables(self, request: AgentRequest) -> Mapping[str, str]:
        return {"GEMINI_CLI_TRUST_WORKSPACE": "false" if request.read_only else "true"}

    def argv(self, request: AgentRequest) -> Sequence[str]:
        # The marker gets its value only as the process starts.
        return [*process.shell(f'{MARKER_COPY}=${process.MARKER} exec "$@"'), "sh", *super().argv(request)]

    def run(self, request: AgentRequest) -> AgentReply:
        """Give the commands our variables, which its filter for secrets drops in GitHub Actions.

        Only the user's own settings could allow them, so it finds a `bash` that sets them again.
        """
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
