"""Claude Code, through `claude -p`."""

import json
import os
import re
import shlex
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pytest_until.agents import provider
from pytest_until.agents.client import (
    PUSH,
    Client,
    Event,
    Transcript,
    amount,
    charged_key,
    may_push,
    subject,
)
from pytest_until.agents.provider import Project
from pytest_until.model import AgentReply, AgentRequest, Ending, Provider

DEFAULT_TOOLS = "Edit,Write,Bash,Read,Glob,Grep"
SOURCES = {"settings.json": "project", "settings.local.json": "local"}
COMMANDS = ("apiKeyHelper", "*AuthRefresh", "awsCredentialExport", "proxyAuthHelper")  # settings that it runs
# What a conversation gives its hooks and commands, one of which may have started us.
OUTER_CONVERSATION = (
    *("CLAUDECODE", "CLAUDE_PID", "CLAUDE_PROJECT_DIR"),
    *(f"CLAUDE_CODE_{what}" for what in ("ENTRYPOINT", "SESSION_ID", "SESSION_ATTENDED")),
)
EDITING_TOOLS = ("Edit", "MultiEdit", "Write", "NotebookEdit")
# Who is charged with CLAUDE_CODE_USE_<key> set.
PROVIDERS = {
    "BEDROCK": "your Amazon Bedrock account",
    "MANTLE": "your Amazon Bedrock account",
    "ANTHROPIC_AWS": "your AWS account",
    "VERTEX": "your Google Vertex AI account",
    "ANTHROPIC_GOOGLE_CLOUD": "your Google Cloud account",
    "FOUNDRY": "your Microsoft Foundry account",
    "GATEWAY": "the account behind your Claude gateway",
}
LINGER_S = 3  # after a result; the client would wait for a server that the agent left running
ACCOUNT_ERRORS = ("authentication_failed", "billing_error")
ALWAYS_PROTECTED = re.compile(r"(^|/)\.(claude|git)/")


class Claude(Client):
    name = "claude"

    def permissions(self, request: AgentRequest) -> str:
        if request.read_only:
            return "read the project"
        tools = request.allowed_tools or DEFAULT_TOOLS
        return tools if may_push(request) else f"{tools}; git push is denied"

    def billing(self, env: Mapping[str, str]) -> str:
        for variable, account in PROVIDERS.items():
            if env.get(f"CLAUDE_CODE_USE_{variable}", "").lower() in ("1", "true", "yes", "on"):
                return f"{account} will be charged"
        key = charged_key(env, "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY")
        return key or (
            "no API key is in the environment, so Claude Code uses its own login; "
            "past a plan's limit, extra usage is charged if you have turned it on"
        )

    def provider(self, project: Project, args: Sequence[str]) -> Provider:
        given = dict(provider.options(args, self.quirks))
        sources = (
            given.pop("--setting-sources", "" if "--restricted" in given else "user,project,local") or ""
        )
        files = [path for path in project.settings_files(self.quirks) if SOURCES[Path(path).name] in sources]
        added = given.pop("--settings", None) or ""
        is_inline = added.lstrip().startswith("{")
        if added and not is_inline:
            files.append(os.path.relpath(project.root / added, project.root))
        words = [provider.spelt(*option) for option in given.items()]
        words.append("--setting-sources=user" if "user" in sources else "--setting-sources=")
        found = provider.find(project, self.quirks, files, words)
        inline = provider.parse("--settings", added if is_inline else "")
        settings = provider.merged(found.settings, provider.only(self.quirks.provider_settings, inline))
        # They may name a script of the user's that is ignored, or that the change has rewritten.
        for name, command in provider.only(COMMANDS, settings).items():
            settings[name] = f"cd {shlex.quote(str(project.root))} && {command}"
        return replace(found, settings=settings)

    def environment(self, request: AgentRequest) -> dict[str, str]:
        env = super().environment(request)
        return {name: value for name, value in env.items() if name not in OUTER_CONVERSATION}

    def run(self, request: AgentRequest) -> AgentReply:
        options = _review_settings(request) if request.read_only else _tool_options(request)
        # From a copy it cannot find the settings of the user's main git worktree.
        if request.life_file and any(path.startswith("..") for path in request.provider.files):
            file = request.life_file.with_name("claude-settings.json")
            options += ["--settings", provider.write(file, json.dumps(request.provider.settings))]
        if request.max_steps:
            options += ["--max-turns", str(request.max_steps)]
        if request.budget_usd is not None:
            # The client refuses 0, which is what a tiny remainder would round to.
            options += ["--max-budget-usd", f"{max(request.budget_usd, 0.0001):.4f}".rstrip("0").rstrip(".")]
        return self.converse(self.argv(request, *options), ClaudeTranscript(request), request.prompt)


def _review_settings(request: AgentRequest) -> list[str]:
    """Pass them in a file, since they may hold a key and anyone can read a command line."""
    settings = json.dumps({**request.provider.settings, "disableAllHooks": True})
    if request.private_folder:
        settings = provider.write(request.private_folder / ".until-settings.json", settings)
    return ["--settings", settings]


def _tool_options(request: AgentRequest) -> list[str]:
    """`--allowedTools` only approves in advance. `--tools` takes the others away, and knows no rules."""
    rules = request.allowed_tools or DEFAULT_TOOLS
    names = dict.fromkeys(re.sub(r"\(.*?\)(?=[,\s]|$)", "", rules).replace(",", " ").split())
    tools = ",".join(name for name in names if not name.startswith("mcp__"))
    return ["--tools", tools, "--allowedTools", rules]


class ClaudeTranscript(Transcript):
    _api_error = ""  # the kind of the last failed request
    _limited = _retried = False
    _reply_id: object = None
    _tokens_before = 0  # of the replies before that one
    _result_at: float | None = None

    def __init__(self, request: AgentRequest) -> None:
        super().__init__(request)
        tools = request.allowed_tools or DEFAULT_TOOLS
        self._can_edit = any(name in tools for name in EDITING_TOOLS)
        if not (self._can_edit or "Bash" in tools or request.read_only):
            self.denied_tools = ("Edit", "Write", "Bash")  # the model is not offered them, so it never asks

    def is_over(self) -> bool:
        if self._result_at and time.monotonic() - self._result_at > LINGER_S:
            self.stopped = True
        return self.stopped

    def take(self, event: Event) -> None:
        match event:
            case {"type": "system", "subtype": "init"}:
                self._result_at = None  # a background task has ended, and the agent goes on
            case {"type": "assistant", "error": str(kind)}:
                self._api_error = kind
            case {"type": "assistant", "message": {"content": list(blocks)} as reply}:
                self._take_reply(blocks)
                self._take_usage(reply)
            case {"type": "system", "subtype": "api_retry"}:
                self._take_retry(event)
            case {"type": "rate_limit_event", "rate_limit_info": {"status": status} as limit}:
                self._limited = status == "rejected"
                self.resets_at = amount(limit.get("resetsAt")) if self._limited else None
                if limit.get("isUsingOverage"):
                    self.show("the plan's limit is reached: extra usage is being charged")
            case {"type": "result"}:
                self._take_result(event)

    def _take_reply(self, blocks: list[Event]) -> None:
        self.answered, self._api_error, self._retried = True, "", False
        self._result_at = None
        for block in blocks:
            match block:
                case {"type": "text", "text": str(text)}:
                    self.message = text
                case {"type": "tool_use", "name": name, "input": dict(given)}:
                    self.show(name, subject(given))

    def _take_usage(self, reply: Event) -> None:
        # Each block of a reply is an event of its own, which repeats the reply's usage.
        if reply["id"] != self._reply_id:
            self._reply_id, self._tokens_before = reply["id"], self.tokens or 0
        self.tokens = self._tokens_before + (_tokens(reply) or 0)
        if any(block["type"] == "tool_use" for block in reply["content"]):
            self.enforce_caps()

    def _take_retry(self, event: Event) -> None:
        self._retried = True
        cause = f"API error {event.get('error_status') or '(no answer)'}: {event.get('error')}"
        # The client would go on for three minutes. A login that worked gets one try to refresh itself.
        if event.get("error") in ACCOUNT_ERRORS and (not self.answered or event.get("attempt", 1) > 1):
            self.stop("unusable", f"{cause}. Check the API key, or run `claude` and log in.")
        else:
            self.show("retrying after", cause)

    def _take_result(self, event: Event) -> None:
        # A background task leads to several results. Each has the totals so far.
        self._result_at = time.monotonic()
        self.cost_usd = amount(event.get("total_cost_usd"))
        self.tokens = _tokens(event) or self.tokens
        for denial in event.get("permission_denials") or ():
            if self._hinders(denial["tool_name"], subject(denial.get("tool_input") or {})):
                self.deny(denial["tool_name"])
        text = str(event.get("result") or "")
        if not event.get("is_error"):
            self.message = text or self.message
            self.conclude("finished")
        else:
            self.conclude(self._failure(event), text or "; ".join(event.get("errors") or ()))

    def _failure(self, event: Event) -> Ending:
        if event.get("terminal_reason", "api_error") != "api_error" or event.get("subtype") != "success":
            return "failed"
        status = event.get("api_error_status")
        if event.get("api_error") == "usage_limit_reached" or (self._limited and status == 429):
            return "limited"
        if self._api_error in ACCOUNT_ERRORS:
            return "unusable"
        if status is None and (self._retried or self._api_error == "server_error"):
            return "overloaded"
        return self.ending_for(status)

    def _hinders(self, tool: str, target: str) -> bool:
        """A refused push, or a refused edit of the client's own files, is as it should be."""
        if self.request.read_only:
            return False
        if tool == "Bash":
            return not PUSH.search(target) and ("pytest" in target or not self._can_edit)
        inside = target.removeprefix(str(self.request.root))
        return tool in EDITING_TOOLS and not ALWAYS_PROTECTED.search(inside)


def _tokens(result: Event) -> int | None:
    """Prefer the counts by model: unlike `usage`, they cover the whole session and its subagents."""
    kinds = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")
    counts = [usage.get(kind) for usage in (result.get("modelUsage") or {}).values() for kind in kinds]
    counts = counts or [n for kind, n in (result.get("usage") or {}).items() if kind.endswith("_tokens")]
    known = [count for count in counts if isinstance(count, int)]
    return sum(known) if known else None
