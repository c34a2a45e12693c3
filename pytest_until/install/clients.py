"""Where each agent client keeps its hooks and commands, and what goes there."""

import os
import shlex
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_until.install.home import expanded, until_home

STOP_SCRIPT, PROMPT_SCRIPT = "do-until-hook-stop", "do-until-hook-prompt"
STOP_TIMEOUT_S = 3600
MANAGED = Path("/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code")


@dataclass(frozen=True)
class Client:
    name: str
    title: str
    settings: Path
    hooks: Mapping[str, Mapping[str, Any]]  # one matcher group for each event
    commands: tuple[str, ...]
    advice: str

    @property
    def folder(self) -> Path:
        return self.settings.parent


def script_path(name: str) -> Path:
    return until_home() / "bin" / name


def program_path() -> str:
    """Return this installation's `do-until`, as a shell command that needs no PATH."""
    beside = Path(sys.executable).with_name("do-until")
    return shlex.join([str(beside)] if beside.exists() else [sys.executable, "-m", "pytest_until.cli"])


def claude() -> Client:
    stop = _hook(STOP_SCRIPT, timeout=STOP_TIMEOUT_S)
    return Client(
        "claude",
        "Claude Code",
        _folder("CLAUDE_CONFIG_DIR", ".claude") / "settings.json",
        {
            "Stop": {"hooks": [stop]},
            "UserPromptExpansion": {"matcher": "until|sprint-until", "hooks": [_hook(PROMPT_SCRIPT)]},
        },
        ("until", "sprint-until"),
        'In Claude Code, type: /until "Make all tests pass"',
    )


def codex() -> Client:
    return Client(
        "codex",
        "Codex",
        _folder("CODEX_HOME", ".codex") / "hooks.json",
        {
            "Stop": {"hooks": [_hook(STOP_SCRIPT, "codex", timeout=STOP_TIMEOUT_S)]},
            "UserPromptSubmit": {"hooks": [_hook(PROMPT_SCRIPT, "codex")]},
        },
        (),
        "Codex skips a hook, silently, until you trust it: open codex and review it under /hooks.\n"
        'Then type: $until "Make all tests pass"',
    )


CLIENTS = {"claude": claude, "codex": codex}


def settings_files(client: Client, project: Path) -> list[Path]:
    """List the files that the client reads in this project. A later one overrides an earlier one."""
    if client.name == "codex":
        others = [project / ".codex/hooks.json"]
    else:
        others = [project / ".claude" / name for name in ("settings.json", "settings.local.json")]
    return list(dict.fromkeys([client.settings, *others, *managed_files(client)]))


def managed_files(client: Client) -> list[Path]:
    """List the files that hold an organization's policy. The last is a copy of what its server sent."""
    if client.name != "claude":
        return []
    parts = sorted(MANAGED.glob("managed-settings.d/*.json"))
    return [MANAGED / "managed-settings.json", *parts, client.folder / "remote-settings.json"]


def _folder(variable: str, default: str) -> Path:
    return expanded(os.environ.get(variable) or f"~/{default}").absolute()


def _hook(script: str, *arguments: str, **more: object) -> dict[str, object]:
    return {"type": "command", "command": shlex.join([str(script_path(script)), *arguments]), **more}
