"""Qwen Code, through `qwen --acp`."""

import json
import sys
import tempfile
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from pytest_until.agents import provider
from pytest_until.agents.acp import LONGEST_RETRY_S, AcpClient, AcpTranscript
from pytest_until.agents.client import Event, home
from pytest_until.agents.provider import merged
from pytest_until.model import AgentReply, AgentRequest

SYSTEM, TRUST = "QWEN_CODE_SYSTEM_SETTINGS_PATH", "QWEN_CODE_TRUSTED_FOLDERS_PATH"
DEFAULTS = "QWEN_CODE_SYSTEM_DEFAULTS_PATH"
SYSTEM_FOLDER = Path(
    "/Library/Application Support/QwenCode" if sys.platform == "darwin" else "/etc/qwen-code"
)
# Each would be a paid request after the turn.
NO_EXTRAS = {"ui": {"enableFollowupSuggestions": False}, "memory": {"enableManagedAutoMemory": False}}


class QwenTranscript(AcpTranscript):
    def take(self, event: Event) -> None:
        match event:
            case {"method": "qwen/notify/session/retry-status", "params": {"retryAt": at_ms} as retry}:
                wait_s = at_ms / 1000 - time.time()
                if wait_s > min(LONGEST_RETRY_S, self.deadline - time.monotonic()):
                    self.resets_at = at_ms / 1000
                    self.stop("limited", str(retry.get("errorMessage", "")))
        super().take(event)

    def take_update(self, update: Event) -> None:
        match update:
            case {"_meta": {"usage": {"totalTokens": int(tokens)}}}:  # of one request
                self.tokens = (self.tokens or 0) + tokens
            case {"sessionUpdate": "usage_update"}:
                return
        super().take_update(update)


class Qwen(AcpClient):
    name = "qwen"
    transcript = QwenTranscript

    def billing(self, env: Mapping[str, str]) -> str:
        return "the provider of Qwen Code's model may be charged, by its login or by a key in the environment"

    def run(self, request: AgentRequest) -> AgentReply:
        """Add our settings to the system's, since it has no option for them."""
        system = Path(request.env.get(SYSTEM) or SYSTEM_FOLDER / "settings.json")
        ours = merged(request.provider.settings, NO_EXTRAS) if request.read_only else NO_EXTRAS
        files = {SYSTEM: merged(ours, provider.parse_file(system)), TRUST: _trust_in_the_copy(request)}
        with tempfile.TemporaryDirectory(dir=request.private_folder) as folder:
            paths = {name: provider.write(Path(folder, name), json.dumps(files[name])) for name in files}
            env = {DEFAULTS: str(system.with_name("system-defaults.json")), **request.env, **paths}
            return super().run(replace(request, env=env))


def _trust_in_the_copy(request: AgentRequest) -> dict[str, str]:
    """Return the user's rules, with one that trusts the copy if they trust its original."""
    usual = home(request.env, "QWEN_HOME", ".qwen") / "trustedFolders.json"
    rules = provider.parse_file(Path(request.env.get(TRUST) or usual))
    levels = {
        Path(path).parent if level == "TRUST_PARENT" else Path(path): level for path, level in rules.items()
    }
    root = request.users_root
    nearest = (
        next((levels[folder] for folder in (root, *root.parents) if folder in levels), "") if root else ""
    )
    if nearest in ("TRUST_FOLDER", "TRUST_PARENT"):
        rules[str(request.private_folder or request.root)] = "TRUST_FOLDER"
    return rules
