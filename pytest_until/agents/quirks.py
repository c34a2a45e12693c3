"""What differs between the clients and is only data: one row for each."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

PUSH_RULES = "Bash(git push *),Bash(git -* push *),Bash(git -* push)"  # for Claude Code and Qwen Code
GEMINI_NO_PUSH, GEMINI_READ_ONLY = (
    str(Path(__file__).with_name(f"gemini-{name}.toml")) for name in ("no-push", "read-only")
)


@dataclass(frozen=True, kw_only=True)
class Quirks:
    reports_cost: bool = False
    reports_tokens: bool = True
    keys: tuple[str, ...] = ()  # the variables that can hold its login

    # How it is started:
    options: tuple[str, ...] = ()
    agents_options: tuple[str, ...] = ()
    no_push_options: tuple[str, ...] = ()
    reviewers_options: tuple[str, ...] = ()
    agents_variables: Mapping[str, str] = field(default_factory=dict)
    reviewers_variables: Mapping[str, str] = field(default_factory=dict)
    model_option: str = ""
    folder_option: str = ""  # lets it write to one more folder

    # Where a project can choose its provider, login and model. A reviewer gets these and nothing else.
    # {root} and {top} are the project's and the repository's, and {each} is every folder from top to root.
    # {main} is the top of the main git worktree.
    settings_files: tuple[str, ...] = ()  # a later one wins
    provider_settings: tuple[str, ...] = ()  # dotted names; * stands for any text within a name
    provider_options: tuple[str, ...] = ()  # in `agent-args`; one that takes a value ends in =
    reviewers_settings_file: str = ""  # where its folder gets them, if no option can pass them
    dotenv_files: tuple[str, ...] = ()  # it loads the first that it finds on the way up


QUIRKS = {
    "claude": Quirks(
        reports_cost=True,
        keys=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"),
        options=(
            *("-p", "--output-format", "stream-json", "--verbose", "--no-session-persistence"),
            # The user's own default may be "plan", which cannot edit, or one that allows more than we do.
            *("--permission-mode", "dontAsk"),
        ),
        no_push_options=("--disallowedTools", PUSH_RULES),
        # Nothing is approved in advance, so only the folder can be read. --bare would drop a plan's login.
        reviewers_options=("--tools", "Read,Glob,Grep", "--strict-mcp-config", "--disable-slash-commands"),
        reviewers_variables={
            f"CLAUDE_CODE_DISABLE_{what}": "1" for what in ("CLAUDE_MDS", "AUTO_MEMORY", "ATTACHMENTS")
        },
        model_option="--model",
        folder_option="--add-dir",
        settings_files=(
            "{root}/.claude/settings.json",
            "{root}/.claude/settings.local.json",
            "{top}/.claude/settings.local.json",
            "{main}/.claude/settings.local.json",
        ),
        provider_settings=(
            *("env", "model", "modelOverrides", "availableModels", "fallbackModel", "effortLevel"),
            *("apiKeyHelper", "*AuthRefresh", "awsCredentialExport", "proxyAuthHelper", "forceLogin*"),
        ),
        provider_options=(
            *("--model=", "--fallback-model=", "--effort=", "--betas=", "--bare", "--restricted"),
            *("--settings=", "--setting-sources="),
        ),
    ),
    "codex": Quirks(
        keys=("OPENAI_API_KEY", "CODEX_API_KEY"),
        options=(
            *("exec", "--json", "--skip-git-repo-check", "--ephemeral", "-c", 'approval_policy="never"'),
            # A login shell would replace PATH, and with it the project's virtual environment.
            *("-c", "allow_login_shell=false"),
        ),
        agents_options=("--sandbox", "workspace-write"),
        reviewers_options=(
            *("--sandbox", "read-only", "--ignore-rules"),  # what a rule allows runs outside the sandbox
            *("-c", "project_doc_max_bytes=0", "-c", "skills.include_instructions=false"),
            *("-c", 'web_search="disabled"'),
            *(f"--config=features.{name}=false" for name in ("hooks", "apps", "plugins", "multi_agent")),
        ),
        model_option="--model",
        folder_option="--add-dir",
        settings_files=("{each}/.codex/config.toml",),
        reviewers_settings_file=".codex/config.toml",
        provider_settings=(
            *("model", "model_provider*", "model_reasoning_*", "model_verbosity", "model_context_window"),
            *("oss_provider", "profile", "*_base_url", "forced_*", "*_auth_*", "service_tier"),
        ),
        provider_options=(
            *("-m=", "--model=", "-p=", "--profile=", "-c=", "--config="),
            *("--oss", "--local-provider=", "--ignore-user-config"),
        ),
    ),
    "gemini": Quirks(
        keys=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        options=("--acp", "--approval-mode", "default"),
        no_push_options=("--admin-policy", GEMINI_NO_PUSH),
        reviewers_options=(
            *("--extensions", "none", "--allowed-mcp-server-names", "none"),
            *("--admin-policy", GEMINI_READ_ONLY),
        ),
        # In a folder that it does not trust, it reads neither settings nor `~/.gemini/.env`.
        agents_variables={"GEMINI_CLI_TRUST_WORKSPACE": "true"},
        reviewers_variables={"GEMINI_CLI_TRUST_WORKSPACE": "true", "GEMINI_SYSTEM_MD": "0"},
        model_option="--model",
        folder_option="--include-directories",
        settings_files=("{root}/.gemini/settings.json",),
        reviewers_settings_file=".gemini/settings.json",
        provider_settings=("model.name", "modelConfigs", "security.auth", "advanced.ignoreLocalEnv"),
        provider_options=("-m=", "--model=", "--ignore-env"),
        dotenv_files=(".gemini/.env", ".env"),
    ),
    "opencode": Quirks(
        reports_cost=True,
        reports_tokens=False,
        options=("acp", "--print-logs", "--log-level=ERROR"),  # only its log tells of a refused request
        settings_files=tuple(
            f"{{each}}/{folder}opencode.{suffix}"
            for folder in ("", ".opencode/")
            for suffix in ("json", "jsonc")
        ),
        provider_settings=(
            *("model", "small_model", "provider", "*abled_providers", "experimental.policies"),
            *("default_agent", "agent.*.model", "agent.*.variant"),
        ),
        provider_options=("--pure",),
    ),
    "copilot": Quirks(
        keys=("COPILOT_GITHUB_TOKEN", "GH_TOKEN", "GITHUB_TOKEN"),
        options=("--acp", "--no-ask-user"),
        no_push_options=("--deny-tool=shell(git push)",),
        reviewers_options=("--available-tools=view,glob,grep,rg", "--disable-builtin-mcps"),
        model_option="--model",
        settings_files=("{top}/.github/copilot/settings.json", "{top}/.github/copilot/settings.local.json"),
        reviewers_settings_file=".github/copilot/settings.json",
        provider_settings=("model", "effortLevel", "contextTier"),
        provider_options=("--model=", "--reasoning-effort=", "--context=", "--auto-tier="),
    ),
    "qwen": Quirks(
        keys=("DASHSCOPE_API_KEY", "OPENAI_API_KEY"),
        options=(
            *("--acp", "--approval-mode", "default", "--no-chat-recording"),
            # These would take the work to a tree that is not judged, or wait for a person.
            "--exclude-tools=agent,enter_worktree,exit_worktree,enter_plan_mode,exit_plan_mode",
            # A refusal of ours ends its turn, and a rule of its own does not.
            "--exclude-tools=ask_user_question,web_fetch",
        ),
        no_push_options=(f"--exclude-tools={PUSH_RULES}",),
        reviewers_options=(
            *("--extensions=none", "--allowed-mcp-server-names=none"),
            "--core-tools=read_file,list_directory,glob,grep_search",
            # What --core-tools leaves in.
            "--exclude-tools=skill,send_message,task_stop,tool_search,tool_call,record_artifact,report_findings",
        ),
        reviewers_variables={"QWEN_SYSTEM_MD": "0"},
        model_option="--model",
        settings_files=("{root}/.qwen/settings.json",),
        provider_settings=(
            *("model.name", "model.baseUrl", "model.reasoningEffort", "model.generationConfig", "*Model"),
            *("modelFallbacks", "modelProviders", "providerProtocol", "security.auth", "env", "proxy"),
        ),
        provider_options=(
            *("-m=", "--model=", "--fallback-model=", "--auth-type=", "--openai-api-key="),
            *("--openai-base-url=", "--proxy=", "--insecure"),
        ),
        dotenv_files=(".qwen/.env", ".env"),
    ),
}
