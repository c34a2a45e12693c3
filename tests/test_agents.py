"""The agents, against stand-in programs that print what the clients print."""

import importlib
import json
import random
import signal
import time
import tracemalloc
from dataclasses import replace
from datetime import datetime

import pytest

from pytest_until.agents import choose, pytest_until_agents, work
from pytest_until.agents.claude import Claude
from pytest_until.model import AgentRequest, AgentUnusable
from pytest_until.support import interrupts

INIT = {"type": "system", "subtype": "init"}
REPLY = {"type": "assistant", "message": {"content": [{"type": "text", "text": "Looking."}]}}
CODEX_DONE = {
    "type": "turn.completed",
    "usage": {"input_tokens": 70, "cached_input_tokens": 50, "output_tokens": 7},
}
GEMINI_DONE = {"jsonrpc": "2.0", "id": 2, "result": {"stopReason": "end_turn"}}


def result(**fields):
    return {"type": "result", "subtype": "success", "is_error": False, "result": "Done.", **fields}


def api_error(status, text="API Error", **fields):
    return result(is_error=True, terminal_reason="api_error", api_error_status=status, result=text, **fields)


def usage_limit(resets_at):
    return [
        {"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": resets_at}},
        api_error(429, "You've hit your weekly limit", api_error="usage_limit_reached"),
    ]


def retry(status, error, attempt=1):
    return {
        "type": "system",
        "subtype": "api_retry",
        "attempt": attempt,
        "error_status": status,
        "error": error,
    }


def denied(tool, **arguments):
    return result(permission_denials=[{"tool_name": tool, "tool_input": arguments}])


def codex_failure(message):
    return {"type": "turn.failed", "error": {"message": message}}


def updated(**update):
    return {"jsonrpc": "2.0", "method": "session/update", "params": {"update": update}}


def say(*events, then=""):
    """Return a shell snippet that prints these events."""
    return "\n".join(["cat <<'END'", *map(json.dumps, events), "END", then])


class StandIn:
    """A program in place of a client. It runs one snippet per call, and the last one from then on."""

    def __init__(self, folder):
        self.folder, self.notes, self.activity = folder, [], []
        self.env = {"PATH": f"{folder}/bin:/usr/bin:/bin"}
        self.request = AgentRequest("Mend it.", folder, self.env, 60, on_activity=self.activity.append)
        (folder / "bin").mkdir()

    def install(self, name, *snippets):
        cases = [f"{number})\n{snippet}\n;;" for number, snippet in enumerate(snippets[:-1], 1)]
        lines = ["#!/bin/sh", 'echo "$*" >> calls', "case $(grep -c '' calls) in", *cases]
        (self.folder / "bin" / name).write_text("\n".join([*lines, "*)", snippets[-1], ";; esac\n"]))
        (self.folder / "bin" / name).chmod(0o755)
        return self.choose(name)

    def choose(self, name):
        return choose(name, pytest_until_agents(), self.env, self.folder)

    def once(self, name, snippet, **changes):
        return self.install(name, snippet).run(replace(self.request, **changes))

    def work(self, agent, give_up_at=None, **changes):
        return work(agent, replace(self.request, **changes), self.notes.append, give_up_at=give_up_at)

    @property
    def calls(self):
        return (self.folder / "calls").read_text().splitlines()


@pytest.fixture
def stand_in(tmp_path):
    return StandIn(tmp_path)


@pytest.fixture
def waits(monkeypatch):
    """The moments that `work` would sleep until."""
    moments = []
    monkeypatch.setattr(interrupts, "sleep_until", lambda moment, unless: not moments.append(moment))
    return moments


class TestChoice:
    def test_the_default_is_the_first_installed(self, stand_in):
        stand_in.install("gemini", "")
        assert stand_in.choose(None).name == "gemini"
        stand_in.install("codex", "")
        assert stand_in.choose(None).name == "codex"
        assert stand_in.choose(" GEMINI ").name == "gemini"

    def test_the_first_of_a_name_wins(self, stand_in):
        stand_in.install("claude", "")
        own = Claude()
        assert choose("claude", [own, *pytest_until_agents()], stand_in.env, stand_in.folder) is own

    @pytest.mark.parametrize(
        ("name", "message"),
        [
            (None, "looked for claude, codex, gemini"),
            ("Codex", "codex is not installed"),
            ("cluade", "cluade is not on PATH. Did you mean claude"),
            ("MODE=fast no-such-agent --yes", "no-such-agent is not on PATH"),
            ("'./my agent' --yes", "./my agent does not exist"),
            ("./plain.txt", "./plain.txt is not executable"),
            ("acp:", "needs the command"),
            ("acp:no-such-agent acp", "no-such-agent is not on PATH"),
            ("echo 'unclosed", "(?i)unterminated|unexpected EOF"),
        ],
    )
    def test_what_cannot_run_is_named(self, stand_in, name, message):
        (stand_in.folder / "plain.txt").touch()
        with pytest.raises(AgentUnusable, match=message):
            stand_in.choose(name)

    @pytest.mark.parametrize(
        "command",
        [
            "cd bin && echo ok",
            "(echo ok)",
            "if true; then echo ok; fi",
            "true;echo ok",
            "X=$(echo a b) && echo ok",
            "X=ok; echo $X",
            "PATH=/bin echo ok",
            "speak() { echo ok; }; speak",
            "speak () { echo ok; }; speak",
        ],
    )
    def test_any_shell_syntax_is_a_command(self, stand_in, command):
        assert stand_in.work(stand_in.choose(command)).message == "ok"


class TestShellCommand:
    def test_it_gets_the_prompt_and_the_model_and_reports_no_cost(self, stand_in):
        reply = stand_in.work(stand_in.choose('cat; echo " $PYTEST_UNTIL_MODEL"; echo noise >&2'), model="m1")
        assert (reply.ending, reply.message, reply.stderr) == ("finished", "Mend it. m1", "noise\n")
        assert reply.cost_usd is reply.tokens is None

    @pytest.mark.parametrize(
        ("command", "ending", "error"),
        [
            ("echo 'usage limit, 529 overloaded' >&2; exit 1", "failed", "529 overloaded (exit status 1)"),
            ("true; no-such-agent", "unusable", "no-such-agent"),
            ("true; /dev/null", "unusable", "exit status 126"),
        ],
    )
    def test_failures(self, stand_in, command, ending, error):
        reply = stand_in.work(stand_in.choose(command))
        assert reply.ending == ending and error in reply.error

    def test_it_gets_further_arguments_shows_its_lines_and_keeps_a_long_message(self, stand_in):
        words = ("$HOME 'x'", "word " * 8000 + "end")
        reply = stand_in.work(stand_in.choose(r"printf '%s\n'"), extra_args=words)
        assert reply.message == "\n".join(words)
        assert stand_in.activity == [words[0], "word " * 24 + "..."]

    def test_it_is_stopped_when_its_time_is_up(self, stand_in):
        assert stand_in.work(stand_in.choose("sleep 100"), timeout_s=0.1).ending == "timed-out"


class TestClaude:
    def test_options(self, stand_in):
        stand_in.once("claude", "cat > prompt", model="opus", max_steps=7, budget_usd=10)
        stand_in.once("claude", "", allowed_tools="Edit,Bash(git push *)", budget_usd=1e-9)
        usual, own = stand_in.calls
        assert (stand_in.folder / "prompt").read_text() == "Mend it."
        assert "--allowedTools Edit,Write,Bash,Read,Glob,Grep " in usual
        assert "--disallowedTools Bash(git push *)" in usual
        assert "--model opus " in usual and usual.endswith("--max-turns 7 --max-budget-usd 10")
        assert "--allowedTools Edit,Bash(git push *) " in own and "--disallowedTools" not in own
        assert "--tools Edit,Bash " in own
        assert own.endswith("--max-budget-usd 0.0001")

    @pytest.mark.parametrize(
        ("variable", "charged"), [("MANTLE", "Bedrock"), ("ANTHROPIC_AWS", "AWS"), ("NOTHING", "extra usage")]
    )
    def test_billing(self, variable, charged):
        assert charged in Claude().billing({f"CLAUDE_CODE_USE_{variable}": "1"})

    def test_the_last_result_has_the_totals(self, stand_in):
        by_model = {"a": {"inputTokens": 5, "cacheReadInputTokens": 20}, "b": {"outputTokens": 1}}
        last = result(total_cost_usd=0.5, modelUsage=by_model, usage={"input_tokens": 2})
        reply = stand_in.once("claude", say(result(total_cost_usd=0.2), last))
        assert (reply.ending, reply.message, reply.cost_usd, reply.tokens) == ("finished", "Done.", 0.5, 26)

    @pytest.mark.parametrize("cost", [None, "1", -1, float("nan")])
    def test_an_unknown_cost_is_not_zero(self, stand_in, cost):
        assert stand_in.once("claude", say(result(total_cost_usd=cost))).cost_usd is None

    @pytest.mark.parametrize(
        ("events", "ending"),
        [
            ([result(result="API Error: 529. You've hit your usage limit. Not logged in.")], "finished"),
            ([{"type": "rate_limit_event", "rate_limit_info": {"status": "rejected"}}, result()], "finished"),
            ([api_error(None, "Not logged in")], "unusable"),
            ([REPLY, api_error(403)], "unusable"),
            ([api_error(404)], "unusable"),
            ([REPLY, api_error(400, "Prompt is too long")], "failed"),
            ([REPLY, {"type": "assistant", "error": "billing_error"}, api_error(400)], "unusable"),
            ([api_error(429)], "overloaded"),
            ([api_error(500)], "overloaded"),
            ([retry(None, "unknown"), api_error(None, "Connection refused")], "overloaded"),
            ([REPLY, retry(401, "authentication_failed"), REPLY, result()], "finished"),
            (usage_limit(5), "limited"),
            ([result(is_error=True, subtype="error_max_turns", errors=["Too many"])], "failed"),
            ([INIT, REPLY], "failed"),
        ],
    )
    def test_endings_come_from_events_alone(self, stand_in, events, ending):
        assert stand_in.once("claude", say(*events)).ending == ending

    def test_a_bad_key_is_given_up_at_the_first_retry(self, stand_in):
        reply = stand_in.once("claude", say(INIT, retry(401, "authentication_failed"), then="sleep 100"))
        assert reply.ending == "unusable" and "401: authentication_failed" in reply.error

    @pytest.mark.parametrize(
        ("event", "allowed", "named"),
        [
            (denied("Write", file_path="/p/a.py"), None, ("Write",)),
            (denied("Bash", command="python -m pytest"), None, ("Bash",)),
            (denied("Bash", command="sed -i s/a/b/ a.py"), "Bash(ls)", ("Bash",)),
            (denied("Bash", command="git push origin main"), "Bash", ()),
            (result(), "Read", ("Edit", "Write", "Bash")),
            (denied("Bash", command="docker ps"), None, ()),
            (denied("Edit", file_path="/p/.claude/settings.json"), None, ()),
            (denied("WebSearch", query="pytest"), None, ()),
        ],
    )
    def test_only_denials_that_hinder_are_named(self, stand_in, event, allowed, named):
        assert stand_in.once("claude", say(event), allowed_tools=allowed).denied_tools == named

    def test_each_tool_call_is_one_short_line(self, stand_in):
        given = [{"file_path": f"{stand_in.folder}/src/a.py"}, {"command": "echo " + "s" * 200 + "\nls"}]
        blocks = [{"type": "tool_use", "name": "Tool", "input": each} for each in given]
        stand_in.once("claude", say({"type": "assistant", "message": {"content": blocks}}))
        assert stand_in.activity == ["Tool src/a.py", "Tool echo ..."]

    def test_the_cost_survives_an_interrupt(self, stand_in):
        parting = say(result(is_error=True, subtype="error_during_execution", total_cost_usd=0.25))
        tool = {"type": "assistant", "message": {"content": [{"type": "tool_use", "name": "T", "input": {}}]}}
        script = f"part() {{\n{parting}exit\n}}\ntrap part INT\n" + say(
            tool, then="while :; do sleep 1; done"
        )
        with interrupts.interruptible():
            reply = stand_in.work(
                stand_in.install("claude", script), on_activity=lambda _: signal.raise_signal(signal.SIGTERM)
            )
        assert (reply.ending, reply.cost_usd) == ("interrupted", 0.25)


class TestCodex:
    def test_the_last_message_and_the_tokens(self, stand_in):
        said = [{"type": "item.completed", "item": {"type": "agent_message", "text": t}} for t in ("a", "b")]
        hiccup = {"type": "error", "message": "Reconnecting... 1/5 (stream disconnected)"}
        reply = stand_in.once("codex", say(hiccup, *said, CODEX_DONE))
        assert (reply.ending, reply.message, reply.cost_usd, reply.tokens) == ("finished", "b", None, 77)

    @pytest.mark.parametrize(
        ("message", "ending"),
        [
            ("unexpected status 401 Unauthorized: wrong key", "unusable"),
            ("Quota exceeded. Check your plan and billing details.", "unusable"),
            ("exceeded retry limit, last status: 429 Too Many Requests", "overloaded"),
            ("Selected model is at capacity. Please try a different model.", "overloaded"),
            ("You\u2019ve hit your usage limit. Try again later.", "limited"),
        ],
    )
    def test_failures(self, stand_in, message, ending):
        reply = stand_in.once("codex", say(codex_failure(message), then="exit 1"))
        assert (reply.ending, reply.error, reply.resets_at) == (ending, message, None)

    def test_the_reset_time_is_the_end_of_the_minute_that_it_names(self, stand_in):
        message = "You've hit your usage limit. Upgrade, or try again at Mar 2nd, 2031 4:07 PM."
        reply = stand_in.once("codex", say(codex_failure(message)))
        assert reply.resets_at == datetime(2031, 3, 2, 16, 8).timestamp()

    def test_no_network_is_waited_out_and_is_no_turn(self, stand_in):
        waiting = {"type": "error", "message": "Reconnecting... waiting for network (Connection failed)"}
        assert stand_in.once("codex", say(waiting, then="sleep 100")).ending == "overloaded"

    def test_a_sandbox_that_cannot_start_is_a_denial(self, stand_in):
        item = {"type": "command_execution", "aggregated_output": "bwrap: No permissions\n"}
        reply = stand_in.once("codex", say({"type": "item.completed", "item": item}, CODEX_DONE))
        assert reply.denied_tools == ("every command (bwrap: No permissions)",)

    def test_the_step_cap(self, stand_in):
        step = {"type": "item.completed", "item": {"type": "command_execution"}}
        reply = stand_in.once("codex", say(step, step, then="sleep 100"), max_steps=2)
        assert (reply.ending, reply.error) == ("failed", "reached the limit of 2 steps")

    @pytest.mark.parametrize(
        ("commands", "steps"),
        [
            (["cat a.py", "rg total src | head", "cd src && sed -n 1,9p a.py", "git diff"], 1),
            (["cat a.py", "pytest", "cat a.py", "ls"], 3),
            (["cat a.py > b.py", "cat a.py; rm a.py", "sed -i s/a/b/ a.py"], 3),
        ],
    )
    def test_reads_in_a_row_are_one_step(self, stand_in, commands, steps):
        items = [{"type": "command_execution", "command": f"/bin/bash -c '{each}'"} for each in commands]
        turn = say(*({"type": "item.completed", "item": item} for item in items), CODEX_DONE)
        endings = [stand_in.once("codex", turn, max_steps=most).ending for most in (steps, steps + 1)]
        assert endings == ["failed", "finished"]


@pytest.mark.parametrize("name", ["claude", "codex", "gemini"])
class TestEveryClient:
    def test_a_rejected_option_is_unusable(self, stand_in, name):
        reply = stand_in.once(name, "echo 'error: unknown option' >&2; exit 2")
        assert (reply.ending, reply.error) == ("unusable", "error: unknown option (exit status 2)")

    def test_being_killed_is_only_a_failed_turn(self, stand_in, name):
        assert stand_in.once(name, "kill -9 $$", life_file=stand_in.folder / "life").ending == "failed"

    def test_the_key_that_is_charged_is_named_and_not_shown(self, stand_in, name):
        agent = stand_in.install(name, "")
        key = {"claude": "ANTHROPIC_API_KEY", "codex": "CODEX_API_KEY", "gemini": "GEMINI_API_KEY"}[name]
        assert agent.billing({key: "hunter2"}) == f"the API key in {key} will be charged"
        assert "will be charged" not in agent.billing({key: ""})

    def test_damaged_events_do_not_hide_the_last_one(self, stand_in, name):
        chance = random.Random(2)
        item = {"type": "item.completed", "item": {"type": "file_change", "changes": [{"path": "a"}]}}
        call = updated(sessionUpdate="tool_call", toolCallId="1", rawInput={"command": "ls"})
        cost = updated(sessionUpdate="usage_update", used=1, cost={"amount": 1, "currency": "USD"})
        whole = [
            REPLY,
            denied("Bash", command="ls"),
            retry(529, "x"),
            *usage_limit(5),
            item,
            call,
            cost,
            CODEX_DONE,
        ]

        def damage(value):
            if chance.random() < 0.15:
                return chance.choice([None, 3, float("inf"), "x", [], [None], {}])
            if isinstance(value, dict):
                return {key: damage(each) for key, each in value.items() if chance.random() < 0.9}
            return [damage(each) for each in value] if isinstance(value, list) else value

        events = [damage(chance.choice(whole)) for _ in range(2000)]
        done = {"claude": result(), "codex": CODEX_DONE, "gemini": GEMINI_DONE}[name]
        reply = stand_in.once(name, say(*events, then="printf '{\\377\\nplain\\n'\n" + say(done)))
        assert reply.ending == "finished"


def test_memory_does_not_grow_with_the_output(stand_in):
    piece = json.dumps(updated(sessionUpdate="agent_message_chunk", content={"text": "x" * 20_000}))
    agent = stand_in.install("gemini", f"yes '{piece}' | head -n 2500\n" + say(GEMINI_DONE))
    importlib.import_module("pytest_until.agents.acp_connection")
    stand_in.choose("true")  # loads the libraries, which are not what is measured
    tracemalloc.start()
    reply = stand_in.work(agent)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert reply.ending == "finished" and peak < 10_000_000  # of 50 MB


class TestWaiting:
    def test_attempts_share_the_budget_and_add_up(self, stand_in, waits):
        busy = say(api_error(529, "Overloaded", total_cost_usd=0.25, usage={"input_tokens": 3}))
        agent = stand_in.install("claude", busy, busy, say(result(total_cost_usd=0.125)))
        reply = stand_in.work(agent, budget_usd=2)
        assert (reply.ending, reply.cost_usd, reply.tokens) == ("finished", 0.625, 6)
        assert [call.split()[-1] for call in stand_in.calls] == ["2", "1.75", "1.5"]
        assert len(waits) == len(stand_in.notes) == 2 and "Overloaded" in stand_in.notes[0]

    @pytest.mark.parametrize("cap", ["budget_usd", "max_tokens"])
    def test_a_spent_cap_pays_for_no_retry(self, stand_in, waits, cap):
        busy = api_error(529, total_cost_usd=1, usage={"input_tokens": 2})
        reply = stand_in.work(stand_in.install("claude", say(busy)), **{cap: 1})
        assert (reply.ending, waits) == ("overloaded", [])

    def test_overload_that_never_ends_is_unusable(self, stand_in, waits):
        reply = stand_in.work(stand_in.install("claude", say(api_error(529, "Overloaded"))))
        assert reply.ending == "unusable" and "Overloaded" in reply.error
        assert waits == sorted(waits) and waits[-1] - waits[0] > 200

    def test_a_limit_is_waited_out_and_its_reset_time_shown(self, stand_in, waits):
        reset = int(time.time()) + 2 * 86400
        reply = stand_in.work(stand_in.install("claude", say(*usage_limit(reset)), say(result())))
        assert (reply.ending, waits) == ("finished", [reset + 1])
        assert f"resets at {datetime.fromtimestamp(reset):%H:%M on %a %d %b}" in stand_in.notes[0]

    def test_a_reset_time_in_the_past_is_no_busy_loop(self, stand_in, waits):
        began = time.time()
        stand_in.work(stand_in.install("claude", say(*usage_limit(5)), say(result())))
        assert waits[0] >= began + 5

    def test_a_limit_that_outlasts_the_deadline_is_not_waited_for(self, stand_in, waits):
        agent = stand_in.install("claude", say(*usage_limit(time.time() + 3600)))
        assert (stand_in.work(agent, give_up_at=time.time() + 600).ending, waits) == ("limited", [])

    def test_an_interrupt_ends_the_wait_and_keeps_the_cost(self, stand_in):
        agent = stand_in.install("claude", say(api_error(529, total_cost_usd=0.5)))
        with interrupts.interruptible():
            reply = work(agent, stand_in.request, lambda note: signal.raise_signal(signal.SIGTERM))
        assert (reply.ending, reply.cost_usd) == ("interrupted", 0.5)
