"""GitHub Copilot CLI, through `copilot --acp`."""

from collections.abc import Mapping

from pytest_until.agents.acp import AcpClient, AcpTranscript
from pytest_until.agents.client import Event, charged_key


class CopilotTranscript(AcpTranscript):
    """Copilot sends its own notices as pieces of the model's message, each whole and with a label."""

    _failure = ""  # the last piece, if it has the label of an error

    def take_update(self, update: Event) -> None:
        match update:
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(piece)}}:
                if self._failure:  # more follows, so it was the model's
                    self.take_piece(self._failure)
                self._failure = piece if piece.startswith("Error: ") else ""
                if piece.startswith("Info: "):
                    self.show(piece)
                elif not self._failure:
                    self.take_piece(piece)
            case _:
                super().take_update(update)

    def take_end(self, reason: str) -> None:
        if self._failure:
            self.take_error({"message": self._failure.removeprefix("Error: ")})
        else:
            super().take_end(reason)


class Copilot(AcpClient):
    name = "copilot"
    transcript = CopilotTranscript

    def billing(self, env: Mapping[str, str]) -> str:
        if not env.get("COPILOT_PROVIDER_BASE_URL"):
            return "your GitHub Copilot plan will be charged"
        key = charged_key(env, "COPILOT_PROVIDER_BEARER_TOKEN", "COPILOT_PROVIDER_API_KEY")
        return key or "the provider at COPILOT_PROVIDER_BASE_URL may be charged"
