"""The adapter for the Agent Client Protocol, against a scripted agent."""

import json
import shlex
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from test_agents import StandIn

from pytest_until.agents import is_client
from pytest_until.agents.acp import AcpTranscript
from pytest_until.agents.copilot import CopilotTranscript
from pytest_until.agents.gemini import GeminiTranscript
from pytest_until.model import AgentRequest
from pytest_until.support import interrupts

SCRIPTED = "acp:" + shlex.join([sys.executable, "-S", str(Path(__file__).with_name("scripted_acp_agent.py"))])


class Scripted(StandIn):
    def play(self, *steps, **changes):
        self.env["ACP_LOG"] = str(self.folder / "log")
        return self.choose(SCRIPTED).run(replace(self.request, extra_args=(json.dumps(steps),), **changes))

    @property
    def received(self):
        messages = map(json.loads, (self.folder / "log").read_text().splitlines())
        return {message["method"]: message["params"] for message in messages if "method" in message}


@pytest.fixture
def agent(tmp_path):
    return Scripted(tmp_path)


def usage(used, **more):
    return ["update", {"sessionUpdate": "usage_update", "used": used, "size": 9000, **more}]


def test_a_turn(agent):
    prompt = "Mail bob@example.com. " * 10_000  # more than a pipe holds
    reply = agent.play(
        ["say", "Looking."],
        ["call", "edit", "touch edited"],
        ["call", "execute", "touch pushed; git -C . push"],
        ["call", "execute", "touch stashed # git stash push"],
        ["call", "fetch", "touch fetched"],
        usage(5, cumulativeUsage={"totalTokens": 70}, cost={"amount": 0.25, "currency": "USD"}),
        ["say", "All "],
        ["say", "done."],
        prompt=prompt,
        model="b",
    )
    assert (reply.ending, reply.message, reply.tokens, reply.cost_usd) == ("finished", "All done.", 70, 0.25)
    assert {path.name for path in agent.folder.glob("*ed")} == {"edited", "stashed"}
    assert agent.received["session/prompt"]["prompt"] == [{"type": "text", "text": prompt}]
    assert agent.received["session/set_config_option"]["value"] == "b"
    assert agent.activity[0] == "edit touch edited" and "session/cancel" not in agent.received
    assert is_client(agent.choose(SCRIPTED)) and not is_client(agent.choose("true"))


def test_a_reviewer_may_only_read(agent):
    writes = [["call", kind, "touch written"] for kind in ("edit", "execute", "other")]
    reply = agent.play(*writes, ["call", "search", "echo searched"], read_only=True)
    assert (reply.ending, reply.stderr) == ("finished", "searched\n")
    assert not (agent.folder / "written").exists()


def test_a_reviewer_with_another_model_than_the_agents_is_sent_nothing(agent):
    client = agent.choose(SCRIPTED)
    request = replace(agent.request, extra_args=("[]",))
    assert client.run(request).ending == client.run(replace(request, read_only=True)).ending == "finished"
    agent.env |= {"ACP_MODEL": "free-for-all", "ACP_LOG": str(agent.folder / "log")}
    reply = client.run(replace(request, read_only=True))
    assert reply.ending == "unusable" and "free-for-all" in reply.error
    assert "session/new" in agent.received and "session/prompt" not in agent.received


def test_a_turn_that_ends_on_a_refusal_names_it(agent):
    refused = ["call", "fetch", "curl docs"]
    reply = agent.play(["say", "Looking."], refused)
    assert (reply.ending, reply.error) == ("failed", "it stopped when it was refused this: fetch curl docs")
    assert agent.play(refused, ["say", "Done without it."]).ending == "finished"


@pytest.mark.parametrize(
    ("cap", "error"),
    [({"max_steps": 1}, "1 steps"), ({"max_tokens": 10}, "10 tokens"), ({"budget_usd": 0.1}, "budget")],
)
def test_a_cap_stops_the_turn(agent, cap, error):
    spent = usage(20, cost={"amount": 0.25, "currency": "USD"})
    reply = agent.play(spent, *[["call", "edit", "echo >> edits"]] * 3, ["wait"], **cap)
    assert reply.ending == "failed" and error in reply.error
    assert not (agent.folder / "edits").exists() or (agent.folder / "edits").read_text() == "\n"


def test_an_interrupt_cancels_the_prompt(agent):
    with interrupts.interruptible():
        reply = agent.play(
            ["update", {"sessionUpdate": "tool_call", "toolCallId": "1", "title": "Think"}],
            ["wait"],
            on_activity=lambda _: signal.raise_signal(signal.SIGTERM),
        )
    assert (reply.ending, reply.tokens) == ("interrupted", 9) and "session/cancel" in agent.received


def test_what_does_not_speak_the_protocol(agent):
    assert agent.choose("acp:sleep 100").run(replace(agent.request, timeout_s=0.1)).ending == "timed-out"
    reply = agent.choose("ACP: echo 'no such option' >&2; exit 2").run(agent.request)
    assert (reply.ending, reply.error) == ("unusable", "no such option (exit status 2)")
    assert agent.choose("acp:echo Hello").run(agent.request).ending == "unusable"
    agent.env["ACP_VERSION"] = "7"
    reply = agent.play()
    assert reply.ending == "unusable" and "version 7" in reply.error


@pytest.mark.parametrize(
    ("transcript", "code", "text", "ending"),
    [
        (AcpTranscript, -32000, "Authentication required", "unusable"),
        (AcpTranscript, -32003, "Quota exceeded", "limited"),
        (AcpTranscript, -32004, "Busy", "overloaded"),
        (AcpTranscript, -32603, "Internal error: 401 {}", "unusable"),
        (AcpTranscript, -32603, "Internal error: 529 {}", "overloaded"),
        (AcpTranscript, -32603, "Rate limit exceeded", "overloaded"),
        (AcpTranscript, -32603, "The prompt has 500 words too many", "failed"),
        (GeminiTranscript, 403, "wrong key", "unusable"),
        (GeminiTranscript, 429, "daily quota", "limited"),
        (GeminiTranscript, 429, "Quota exceeded, limit: 0, model: pro", "unusable"),
        (GeminiTranscript, 503, "busy", "overloaded"),
        (AcpTranscript, -32603, "Internal error: 429 {}", "limited"),
        (AcpTranscript, -32603, "Error 429: Insufficient balance", "unusable"),
        (CopilotTranscript, -32603, "You've hit your weekly rate limit.", "limited"),
        (CopilotTranscript, -32603, "Authentication failed (HTTP 401).", "unusable"),
    ],
)
def test_errors_after_a_good_reply(tmp_path, transcript, code, text, ending):
    reader = transcript(AgentRequest("", tmp_path, {}, 1))
    reader.take_update({"sessionUpdate": "agent_message_chunk", "content": {"text": "HTTP 401. Overloaded."}})
    reader.take_error({"code": code, "message": text})
    assert (reader.ending, reader.error) == (ending, text)


def test_the_sdk_is_imported_only_when_it_is_used():
    check = "import sys, pytest_until.agents; sys.exit('acp' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
