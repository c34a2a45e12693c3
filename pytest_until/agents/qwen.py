"""Qwen Code, through `qwen --acp`."""

from collections.abc import Mapping, Sequence

from pytest_until.agents.acp import AcpClient, AcpTranscript
from pytest_until.agents.client import PUSH_RULES, Event, may_push, model_option
from pytest_until.model import AgentRequest

READING_TOOLS = "read_file,list_directory,glob,grep_search"
# These would take the work to a tree that is not judged, or wait for a person.
NEVER = ("agent", "enter_worktree", "exit_worktree", "enter_plan_mode", "exit_plan_mode", "ask_user_question")
# What --core-tools leaves in.
BEYOND_READING = (
    "skill",
    "send_message",
    "task_stop",
    "tool_search",
    "tool_call",
    "record_artifact",
    "report_findings",
)


class QwenTranscript(AcpTranscript):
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

    def options(self, request: AgentRequest) -> Sequence[str]:
        options = ["--acp", "--approval-mode", "default", "--no-chat-recording", *model_option(request)]
        if request.read_only:
            options.append(f"--core-tools={READING_TOOLS}")
            excluded = [*NEVER, *BEYOND_READING]
        else:
            # A refusal of ours would end its turn, and a rule of its own does not.
            excluded = [*NEVER] if may_push(request) else [*NEVER, PUSH_RULES]
        return [*options, f"--exclude-tools={','.join(excluded)}"]
