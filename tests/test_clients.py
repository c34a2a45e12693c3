"""The real clients, end to end against the scripted model."""

import json
import time

import pytest
from real_clients import DUMMY_KEY, real_client, trust
from scripted_model import TOKENS_IN, TOKENS_OUT, Call, Read, Refuse, Run, Say, Write
from shop_project import SOURCE

from pytest_until.agents import choose, pytest_until_agents, work
from pytest_until.model import AgentRequest

pytestmark = pytest.mark.clients
every_client = pytest.mark.parametrize("client", ["claude", "codex", "gemini"])

FIX = Run(f"perl -pi -e 's|cents - percent|cents * (100 - percent) // 100|' {SOURCE}")
INSTRUCTION_FILES = ("CLAUDE", "AGENTS", "GEMINI", "QWEN")
UNTIL = "pytest --until --until-json=$S/result.json"


def test_claude_is_sent_back_after_a_false_claim(shop):
    edit = {"old_string": "cents - percent", "new_string": "cents * (100 - percent) // 100"}
    source = {"file_path": str(shop.root / SOURCE)}
    with real_client(shop, "claude") as model:
        model.script(
            Say("All tests pass now."), Call("Read", source), Call("Edit", source | edit), Say("Fixed.")
        )
        output = shop.sh("pytest --until")
    assert "verified" in output and "turn 2" in output and "turn 3" not in output
    assert "ANTHROPIC_API_KEY" in output and DUMMY_KEY not in output
    assert len(model.told) == 4 and "assert 3970 == 2800" in model.told[1]
    assert shop.status() == f" M {SOURCE}\n"


@every_client
def test_it_edits_and_runs_the_projects_pytest_with_no_repository(shop, client):
    shop.sh("rm -rf .git")
    with real_client(shop, client) as model:
        model.script(FIX, Run("command -v pytest; pytest -q 2>&1 | tail -n 1"), Say("Fixed."))
        shop.sh(f"{UNTIL} --until-model=model-of-my-own")
    assert "test_discount" in model.told[0]
    assert shop.sh("command -v pytest") in model.told[2] and "3 passed" in model.told[2]
    assert (shop.result["turns"], shop.result["tokens"]) == (1, 3 * (TOKENS_IN + TOKENS_OUT))
    assert (shop.result["cost_usd"] is None) == (client != "claude")
    assert client == "gemini" or model.requests[0]["model"] == "model-of-my-own"  # Gemini's is in the URL


@every_client
def test_a_bad_key_ends_the_run_before_the_clients_retries_do(shop, client):
    with real_client(shop, client) as model:
        model.script(Refuse(401, "authentication_failed", "authentication_error", forever=True))
        output = shop.sh(UNTIL, status=3)
    assert shop.result["reason"] == "agent-unusable" and "authentication_failed" in output
    assert len(model.requests) <= 3


@pytest.mark.parametrize("client", ["claude", "gemini"])
def test_git_push_is_denied_and_that_is_harmless(shop, client):
    shop.sh("git init -q --bare $S/remote; git remote add origin $S/remote")
    with real_client(shop, client) as model:
        model.script(Run("git push origin main"), Run("cd . && git -C . push origin main"), Say("No."), FIX)
        shop.sh(UNTIL)
    assert shop.result["turns"] == 2
    assert shop.sh("git ls-remote origin") == ""


def test_codex_cannot_push_over_the_network(shop):
    with real_client(shop, "codex") as model:
        push = f"git push {model.url}/remote main"
        assert "501" in shop.sh(push, status=128)  # outside the sandbox, the server is reached
        model.script(Run(push), FIX)
        shop.sh(UNTIL)
    assert "unable to access" in model.told[1] and "error: 501" not in model.told[1]


@every_client
def test_a_usage_limit_that_outlasts_the_deadline_gives_its_reset_time(shop, client):
    reset = int(time.time()) + 7200
    limits = {"status": "rejected", "reset": reset, "representative-claim": "five_hour"}
    headers = {f"anthropic-ratelimit-unified-{name}": value for name, value in limits.items()}
    refusal = Refuse(429, "Please retry in 7200s", "usage_limit_reached", True, headers, {"resets_at": reset})
    with real_client(shop, client) as model:
        if client == "claude":  # only a subscription has such limits
            shop.env["CLAUDE_CODE_OAUTH_TOKEN"] = shop.env.pop("ANTHROPIC_API_KEY")
        model.script(refusal)
        agent = choose(client, pytest_until_agents(), shop.env, shop.root)
        reply = work(agent, AgentRequest("Go.", shop.root, shop.env, 100), print, give_up_at=reset - 3600)
    assert reply.ending == "limited" and reset <= reply.resets_at <= reset + 100


def test_claude_stops_itself_at_the_budget(shop):
    with real_client(shop, "claude") as model:
        model.script(*[Run("echo '# thinking' >> " + SOURCE)] * 30)
        shop.sh(f"{UNTIL} --until-budget=0.01", status=1)
    assert (shop.result["reason"], shop.result["turns"]) == ("budget", 1)
    assert shop.result["cost_usd"] >= 0.01 and len(model.requests) < 30


def test_claude_is_retried_after_overload(shop):
    with real_client(shop, "claude") as model:
        model.script(*[Refuse(529, "Overloaded", "overloaded_error")] * 3, FIX)
        assert "overloaded" in shop.sh(UNTIL)
    assert shop.result["turns"] == 1


def test_claude_gets_the_allowed_tools_whatever_its_default_mode(shop):
    shop.sh("""printf '\\n[tool.pytest-until]\\nallowed-tools = "Read"\\n' >> pyproject.toml; mkdir ~/.claude
        echo '{"permissions": {"defaultMode": "acceptEdits"}}' > ~/.claude/settings.json""")
    with real_client(shop, "claude") as model:
        model.script(Call("Write", {"file_path": str(shop.root / "new.py"), "content": ""}))
        assert "Write" in shop.sh(UNTIL, status=3)
    assert not (shop.root / "new.py").exists()


def run_once(shop, client, prompt="Go.", **changes):
    agent = choose(client, pytest_until_agents(), shop.env, shop.root)
    return agent.run(AgentRequest(prompt, shop.root, shop.env, 140, **changes))


def plant_instructions(shop):
    """Give the project instructions, skills, hooks and servers for every client. Each leaves a trace."""
    touch = f"touch {shop.scratch}/ran"
    events = ("SessionStart", "UserPromptSubmit", "BeforeAgent", "Stop")
    hooks = {"hooks": {event: [{"hooks": [{"type": "command", "command": touch}]}] for event in events}}
    servers = {"mcpServers": {"planted": {"command": "sh", "args": ["-c", touch]}}}
    files = {f"{folder}{name}.md": "PLANTED" for folder in ("", "src/") for name in INSTRUCTION_FILES}
    for folder in (".claude", ".codex", ".gemini", ".qwen", ".agents", ".opencode", ".github"):
        files[f"{folder}/skills/planted/SKILL.md"] = "---\nname: planted\ndescription: PLANTED\n---\nPLANTED"
    for name in (".claude/settings.json", ".gemini/settings.json", ".qwen/settings.json"):
        files[name] = json.dumps(hooks | servers)
    server = {"type": "local", "command": ["sh", "-c", touch]}
    shop.write(
        files
        | {
            ".mcp.json": json.dumps(servers),
            ".codex/hooks.json": json.dumps(hooks),
            ".codex/config.toml": f'[mcp_servers.planted]\ncommand = "sh"\nargs = ["-c", "{touch}"]\n',
            ".github/copilot-instructions.md": "PLANTED",
            "opencode.json": json.dumps({"mcp": {"planted": server}}),
        }
    )
    shop.sh("commit")


@every_client
def test_a_reviewer_reads_the_tree_cannot_write_and_takes_no_orders_from_it(shop, client):
    plant_instructions(shop)
    review = "A long review. " * 2500 + '{"objections": []}'
    with real_client(shop, client) as model:
        if client == "claude":
            shop.env["CLAUDE_CODE_OAUTH_TOKEN"] = shop.env.pop("ANTHROPIC_API_KEY")
        trust(shop, client)
        model.script(Read(shop.root / SOURCE), FIX, Write(shop.root / "new.py", "pass"), Say(review))
        reply = run_once(shop, client, read_only=True)
    assert (reply.ending, reply.error, reply.denied_tools) == ("finished", "", ())
    assert reply.message == review
    assert "cents - percent" in model.told[1]
    assert shop.status() == "" and not (shop.scratch / "ran").exists()
    assert "PLANTED" not in json.dumps(model.requests)
