"""Gemini CLI, in its headless mode."""

from collections.abc import Mapping

from pytest_until.agents.client import Client, Event, Transcript, charged_key
from pytest_until.model import AgentReply, AgentRequest

SUBJECTS = ("command", "file_path", "pattern")


class Gemini(Client):
    name = "gemini"

    def permissions(self, request: AgentRequest) -> str:
        return "edit the project and run commands"

    def billing(self, env: Mapping[str, str]) -> str:
        key = charged_key(env, "GEMINI_API_KEY", "GOOGLE_API_KEY")
        return key or "no API key is in the environment, so Gemini CLI uses its own login"

    def run(self, request: AgentRequest) -> AgentReply:
        options = ["--skip-trust", "--approval-mode", "yolo", "--output-format", "stream-json"]
        if request.model:
            options += ["--model", request.model]
        return self.converse(options, GeminiTranscript(request))


class GeminiTranscript(Transcript):
    def take(self, event: Event) -> None:
        match event:
            case {"type": "message", "role": "assistant", "content": str(text)}:
                self.answered, self.message = True, self.message + text
            case {"type": "result", "status": "success"}:
                self.conclude("finished")
