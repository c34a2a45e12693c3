"""What a user of `pytest --until` sees when a client misbehaves. The client is a stand-in."""

import json
import shlex
import time

import pytest
from test_agents import api_error, denied, result, say, usage_limit
from test_agents_acp import SCRIPTED, usage

NO_OBJECTION = '{"objections": []}'


def until_claude(shop, script, options="", status=0):
    shop.agent(script)
    program = shop.scratch / "bin/claude"
    program.parent.mkdir()
    review = say(result(result=NO_OBJECTION), then="exit")
    program.write_text(
        f'#!/bin/sh\nif [ "$PYTEST_UNTIL_ROLE" = reviewer ]; then\n{review}\nfi\n'
        'echo "$*" >> "$S/options"; exec bash "$S/agent"\n'
    )
    program.chmod(0o755)
    return shop.sh(f"PATH=$S/bin:$PATH pytest --until --until-json=$S/result.json {options}", status)


def test_each_turn_gets_what_is_left_of_the_budget(shop):
    script = 'echo "# $TURN" >> $SRC\n' + say(result(total_cost_usd=0.75))
    until_claude(shop, script, "--until-budget=1", status=1)
    assert (shop.result["reason"], shop.result["turns"], shop.result["cost_usd"]) == ("budget", 2, 1.5)
    budgets = [call.split()[-1] for call in (shop.scratch / "options").read_text().splitlines()]
    assert budgets == ["0.9", "0.15"]  # a tenth is kept for the review


def test_an_acp_agent_gets_its_arguments_and_is_its_own_reviewer(shop):
    shop.agent("fix")
    steps = [["call", "execute", f"bash {shop.scratch}/agent"], usage(40), ["say", NO_OBJECTION]]
    shop.write(
        {
            "pyproject.toml": shop.read("pyproject.toml")
            + f"[tool.pytest-until]\nagent-args = {json.dumps([json.dumps(steps)])}\n"
        }
    )
    shop.drive(f"--until --until-max-tokens=1000 --until-agent={shlex.quote(SCRIPTED)}")
    assert (shop.result["reviewed"], shop.result["tokens"]) == (True, 80)
    assert shop.turns == 1  # the reviewer asked to run the same command


def test_a_budget_needs_an_agent_that_reports_cost(shop):
    assert "cost" in shop.until("--until --until-budget=1", status=4)
    assert shop.turns == 0


@pytest.mark.faults
def test_overload_and_a_usage_limit_are_no_turns_and_a_denial_is_harmless_once_the_work_is_done(shop):
    limit = say(*usage_limit("RESET")).replace("<<'END'", """<<'END' | sed 's/"RESET"/'$(cat $S/reset)/""")
    script = f"""case $TURN in
        1) {say(api_error(529, "At capacity"))} exit 1;;
        2) echo $(( $(date +%s) + 2 )) > $S/reset; {limit} exit 1;;
        3) test $(date +%s) -ge $(cat $S/reset); fix; {say(denied("Write", file_path="notes.txt"))};;\nesac"""
    output = until_claude(shop, script)
    reset = time.localtime(int((shop.scratch / "reset").read_text()))
    assert (shop.result["turns"], shop.turns) == (1, 3)
    assert (shop.result["outcome"], shop.result["cost_usd"]) == ("verified", None)
    assert "At capacity" in output and time.strftime(":%M", reset) in output


def test_denied_tools_that_left_nothing_changed_end_the_run(shop):
    output = until_claude(shop, say(denied("NotebookEdit", notebook_path="a.ipynb")), status=3)
    assert (shop.result["reason"], shop.turns) == ("agent-unusable", 1)
    assert "NotebookEdit" in output


def test_a_rejected_option_is_shown_and_is_no_stall(shop):
    assert "no such option" in until_claude(shop, "echo 'no such option' >&2; exit 1", status=3)
    assert (shop.result["reason"], shop.turns) == ("agent-unusable", 1)


def test_a_missing_client_is_named(shop):
    shop.sh("mkdir $S/bin; ln -s $(command -v git) $S/bin")
    command = 'P=$(command -v pytest); PATH=$S/bin "$P" --until --until-agent=codex'
    assert "codex is not installed" in shop.sh(command, status=3)


@pytest.mark.parametrize("program", ["./agent.sh", "timeout 60 ./agent.sh", "bash -e agent.sh"])
def test_a_command_gets_the_files_that_it_names_and_cannot_change_yours(shop, program):
    """The copy for a branch has no untracked file."""
    script = '#!/bin/sh\ngrep -q mine "$1" && bash "$2"; echo scribble >> "$1"; rm "$1"\n'
    shop.write({"agent.sh": script, "notes.md": "mine\n"})
    shop.agent("fix")
    shop.sh("chmod +x agent.sh")
    shop.drive(f"--until --until-branch=work --until-agent='{program} notes.md ../agent'")
    assert shop.read("notes.md") == "mine\n"
