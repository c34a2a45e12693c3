"""Where each agent client keeps its hooks and commands, and what goes there."""

import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_until.install.home import until_home

STOP_SCRIPT, PROMPT_SCRIPT = "do-until-hook-stop", "do-until-hook-prompt"
STOP_TIMEOUT_S = 3600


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
        {"Stop": {"hooks": [_hook(STOP_SCRIPT, "codex", timeout=STOP_TIMEOUT_S)]}},
        (),
        "Codex skips a hook, silently, until you trust it: open codex and review it under /hooks.\n"
        "Then ask the agent to run: do-until start --action-file TASK --check-file CHECK",
    )


CLIENTS = {"claude": claude, "codex": codex}


def _folder(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / default).expanduser().absolute()


def _hook(script: str, *arguments: str, **more: object) -> dict[str, object]:
    return {"type": "command", "command": shlex.join([str(script_path(script)), *arguments]), **more}
