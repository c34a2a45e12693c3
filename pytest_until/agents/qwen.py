"""Qwen Code, through `qwen --acp`."""

from collections.abc import Mapping, Sequence

from pytest_until.agents.acp import AcpClient, AcpTranscript
from pytest_until.agents.client import Event, may_push, model_option
from pytest_until.model import AgentRequest

READING_TOOLS = "read_file,list_directory,glob,grep_search"
# Those that --core-tools leaves in.
BEYOND_READING = "agent,skill,send_message,task_stop,tool_search,ask_user_question,exit_plan_mode"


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
            return [*options, f"--core-tools={READING_TOOLS}", f"--exclude-tools={BEYOND_READING}"]
        return options if may_push(request) else [*options, "--exclude-tools=Bash(git push *)"]
