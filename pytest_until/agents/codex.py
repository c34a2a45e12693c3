"""Codex, through `codex exec`."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pytest_until.agents import provider
from pytest_until.agents.client import (
    BUSY_WORDS,
    Client,
    Event,
    Transcript,
    charged_key,
    home,
    may_push,
    needed_variables,
    only_looks,
)
from pytest_until.agents.provider import Project, Settings
from pytest_until.model import AgentReply, AgentRequest, Provider, UsageError
from pytest_until.workspace.git import Git

# Codex gives its own errors no code, only a message. These never see what the model wrote.
HTTP_STATUS = re.compile(r"\bstatus:? (\d{3})\b")
USAGE_LIMIT = re.compile(r"hit your usage limit(?:.*try again at ([^.]+))?", re.IGNORECASE)
RETRYING = re.compile(r"\AReconnecting\S* \d+/\d+ \((.*)\)\Z", re.DOTALL)
NO_SANDBOX = re.compile(r"(bwrap|sandbox-exec): .{,200}")
LAUNCHER = re.compile(r"""\A\S*sh -l?c (['"]?)(.*)\1\Z""", re.DOTALL)
REMOTE_PREFIXES = ("https://", "http://", "ssh://", "git://", "git@")
SANDBOX_NOTE = (
    "If your sandbox has no network, then binding or connecting to a socket fails in it, even on loopback, "
    "and `asyncio.to_thread` hangs. That is no fault of the project, so change nothing to get around it, "
    "and run such tests with a timeout or not at all. The checks run outside the sandbox, after your turn."
)
SYSTEM_CONFIGS = (Path("/etc/codex/config.toml"), Path("/etc/codex/managed_config.toml"))


class Codex(Client):
    name = "codex"

    def permissions(self, request: AgentRequest) -> str:
        if request.read_only:
            return "read the project, in Codex's read-only sandbox"
        may = "edit the project and run commands, in Codex's workspace-write sandbox"
        return may if may_push(request) else f"{may}; git push is denied"

    def billing(self, env: Mapping[str, str]) -> str:
        if key := charged_key(env, "CODEX_API_KEY"):
            return key
        if env.get("OPENAI_API_KEY"):
            return "the API key in OPENAI_API_KEY may be charged, if Codex is set up to use it"
        return "no API key is in the environment, so Codex uses its own login"

    def provider(self, project: Project, args: Sequence[str]) -> Provider:
        words = []
        for name, value in provider.options(args, self.quirks):
            setting = {(value or "").partition("=")[0].partition(".")[0].strip(): value}
            if name not in ("-c", "--config") or provider.only(self.quirks.provider_settings, setting):
                words.append(provider.spelt(name, value))
        return provider.find(project, self.quirks, project.settings_files(self.quirks), words)

    def environment(self, request: AgentRequest) -> dict[str, str]:
        # With no SHLVL, as under cron, bash takes itself for a remote shell and reads ~/.bashrc.
        return {"SHLVL": "1", **super().environment(request)}

    def run(self, request: AgentRequest) -> AgentReply:
        config = []
        if request.read_only and (servers := self._users_servers(request)):
            config.append(_table("mcp_servers", dict.fromkeys(servers, "enabled=false")))
        # Only a trusted project's own configuration, hooks and rules are loaded.
        if trust := _trust_in_the_copy(request):
            levels = {str(path): f"trust_level={_toml(level)}" for path, level in trust.items()}
            config.append(_table("projects", levels))
        # The user's own policy may hand its commands only a few variables.
        variables = needed_variables(request)
        variables |= {} if may_push(request) else _no_push(request.env)
        config += [f"shell_environment_policy.set.{name}={_toml(value)}" for name, value in variables.items()]
        argv = self.argv(request, *(word for setting in config for word in ("-c", setting)))
        prompt = request.prompt if request.read_only else f"{request.prompt}\n\n{SANDBOX_NOTE}"
        return self.converse(argv, CodexTranscript(request), prompt)

    def _users_servers(self, request: AgentRequest) -> list[str]:
        """List the MCP servers in the user's settings. Codex can turn them off only by name."""
        given, folder = dict(provider.options(request.extra_args, self.quirks)), _home(request.env)
        files = [*SYSTEM_CONFIGS]
        if "--ignore-user-config" not in given:
            files.append(folder / "config.toml")
        if profile := given.get("-p") or given.get("--profile"):
            files.append(folder / f"{profile}.config.toml")
        return [name for file in files for name in _section(file, "mcp_servers")]


def _trust_in_the_copy(request: AgentRequest) -> dict[Path, str]:
    """Give each folder from the copy's root to its top the trust that the user gave its original."""
    if not (root := request.users_root):
        return {}
    projects = _section(_home(request.env) / "config.toml", "projects")
    levels = {Path(path): str(entry.get("trust_level", "")) for path, entry in projects.items()}
    trust = {}
    for copy, users in zip((request.root, *request.root.parents), (root, *root.parents), strict=False):
        trust[copy] = levels.get(users)
        if (copy / ".git").exists():
            # A git worktree with no entry of its own has the trust of the main one.
            common = Git(users, request.env).ask("rev-parse", "--path-format=absolute", "--git-common-dir")
            trust[copy] = trust[copy] or levels.get(Path(common).parent)
            break
    return {folder: level for folder, level in trust.items() if level}


def _home(env: Mapping[str, str]) -> Path:
    return home(env, "CODEX_HOME", ".codex")


def _section(file: Path, name: str) -> dict[str, Settings]:
    """Return a table of tables. Codex reports a broken file itself."""
    with suppress(OSError, UsageError, AttributeError):
        return {key: dict(entry.items()) for key, entry in provider.parse_file(file).get(name, {}).items()}
    return {}


def _table(name: str, entries: Mapping[str, str]) -> str:
    return f"{name}={{{','.join(f'{_toml(key)}={{{entry}}}' for key, entry in entries.items())}}}"


def _no_push(env: Mapping[str, str]) -> dict[str, str]:
    """Return variables that make git refuse a push to another machine. Codex reads rules only from files."""
    taken = int(count) if (count := env.get("GIT_CONFIG_COUNT", "")).isdecimal() else 0
    variables = {"GIT_CONFIG_COUNT": str(taken + len(REMOTE_PREFIXES))}
    for number, prefix in enumerate(REMOTE_PREFIXES, taken):
        variables[f"GIT_CONFIG_KEY_{number}"] = "url.push-is-denied://.pushInsteadOf"
        variables[f"GIT_CONFIG_VALUE_{number}"] = prefix
    return variables


def _toml(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


class CodexTranscript(Transcript):
    def take(self, event: Event) -> None:
        match event:
            case {"type": "item.started", "item": {"type": "command_execution", "command": str(command)}}:
                self.answered = True
                self.show("Run", LAUNCHER.sub(r"\2", command))
            case {"type": "item.completed", "item": dict(item)}:
                self._take_item(item)
            case {"type": "error", "message": str(message)}:
                if not self.answered and _status(message) == 401:
                    self.stop("unusable", RETRYING.sub(r"\1", message))
                elif not self.answered and "waiting for network" in message:
                    self.stop("overloaded", message)  # it would wait until the turn's time is up
                else:
                    self.show(message)
            case {"type": "turn.completed"}:
                self.conclude("finished")
                self.tokens = int(event["usage"]["input_tokens"] + event["usage"]["output_tokens"])
            case {"type": "turn.failed", "error": {"message": str(message)}}:
                self._take_failure(message)

    def _take_item(self, item: Event) -> None:
        match item:
            case {"type": "file_change" | "command_execution" as kind, "status": "declined"}:
                self.deny(kind)
            case {"type": "agent_message", "text": str(text)}:
                self.answered, self.message = True, text
            case {"type": "file_change", "changes": list(changes)}:
                self.answered = True
                self.show("Edit", " ".join(change["path"] for change in changes))
                self.count_step()
            case {"type": "command_execution"}:
                # Where the system forbids its sandbox, every command fails and Codex still exits 0.
                if failure := NO_SANDBOX.match(item.get("aggregated_output") or ""):
                    self.deny(f"every command ({failure[0]})")
                self.count_step(reads=only_looks(LAUNCHER.sub(r"\2", item.get("command", ""))))
            case {"type": "mcp_tool_call" | "web_search"}:
                self.count_step()

    def _take_failure(self, message: str) -> None:
        if limit := USAGE_LIMIT.search(message):
            self.resets_at = _reset_time(limit[1] or "")
            self.conclude("limited", message)
        elif _status(message) is None and BUSY_WORDS.search(message):
            self.conclude("overloaded", message)
        else:
            self.conclude(self.ending_for(_status(message)), message)


def _status(message: str) -> int | None:
    found = HTTP_STATUS.search(message)
    return int(found[1]) if found else None


def _reset_time(text: str) -> float | None:
    """Read "3:45 PM" or "Jan 3rd, 2027 3:45 PM": local time, with the seconds cut off."""
    from dateutil import parser

    with suppress(ValueError, OverflowError):
        return parser.parse(text).timestamp() + 60
    return None
