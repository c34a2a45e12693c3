"""Which agent `--until-agent` means."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path

from pytest_until.agents.acp import PREFIX, AcpCommand
from pytest_until.agents.claude import Claude
from pytest_until.agents.client import Client
from pytest_until.agents.codex import Codex
from pytest_until.agents.copilot import Copilot
from pytest_until.agents.gemini import Gemini
from pytest_until.agents.opencode import OpenCode
from pytest_until.agents.qwen import Qwen
from pytest_until.agents.shell import ShellAgent
from pytest_until.model import Agent, AgentUnusable


def pytest_until_agents() -> list[Agent]:
    return [Claude(), Codex(), Gemini(), OpenCode(), Copilot(), Qwen()]


def is_client(agent: Agent) -> bool:
    """Tell whether this is a built-in client, which is its own default reviewer."""
    return isinstance(agent, Client)


def choose(name: str | None, known: Sequence[Agent], env: Mapping[str, str], root: Path) -> Agent:
    """Return the agent of that name, or with no name the first one installed. Other text is a command."""
    by_name: dict[str, Agent] = {}
    for agent in known:
        by_name.setdefault(agent.name.casefold(), agent)
    wanted = (name or "").strip()
    if not wanted:
        for agent in by_name.values():
            if agent.installed(env):
                return agent
        raise AgentUnusable(
            f"no coding agent is installed: looked for {', '.join(by_name)} on PATH. "
            "Install one, or give any command with --until-agent=COMMAND."
        )
    if named := by_name.get(wanted.casefold()):
        if not named.installed(env):
            raise AgentUnusable(
                f"the agent {named.name} is not installed, or is not on PATH. "
                "Install it, or choose another with --until-agent."
            )
        return named
    speaks_acp = wanted.casefold().startswith(PREFIX)
    command = ShellAgent(wanted[len(PREFIX) :].strip() if speaks_acp else wanted, root)
    if not command.name:
        raise AgentUnusable(f"{PREFIX} needs the command that starts the agent, as in '{PREFIX}goose acp'.")
    if fault := command.fault(env):
        near = get_close_matches(wanted.casefold(), by_name, n=1)
        hint = f" Did you mean {near[0]}?" if near else ""
        raise AgentUnusable(f"the agent command cannot run: {fault}.{hint}")
    return AcpCommand(command) if speaks_acp else command
