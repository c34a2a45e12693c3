"""The real clients, end to end against the scripted model."""

import json
import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from real_clients import DUMMY_KEY, real_client, sandbox, trust
from scripted_model import TOKENS_IN, TOKENS_OUT, Call, Read, Refuse, Run, Say, Write
from shop_project import FILES, SOURCE
from stop_hook_client import wait_until

from pytest_until.agents import choose, pytest_until_agents, work
from pytest_until.agents.claude import DEFAULT_TOOLS
from pytest_until.model import AgentRequest
from pytest_until.support import interrupts

pytestmark = pytest.mark.clients
every_client = pytest.mark.parametrize("client", ["claude", "codex", "gemini", "opencode", "copilot", "qwen"])

FIX = Run(f"perl -pi -e 's|cents - percent|cents * (100 - percent) // 100|' {SOURCE}")
UNTIL = "pytest --until --until-json=$S/result.json"


def test_claude_is_sent_back_after_a_false_claim(shop):
    edit = {"old_string": "cents - percent", "new_string": "cents * (100 - percent) // 100"}
    source = {"file_path": SOURCE}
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
        shop.sh(f"{UNTIL} --until-model={'anthropic/' * (client == 'opencode')}model-of-my-own")
    assert "test_discount" in model.told[0] and shop.result["reviewed"]
    assert re.search(r"/loop/\S+/bin/pytest\n", model.told[2]) and "3 passed" in model.told[2]
    assert (shop.result["turns"], shop.result["tokens"]) == (
        1,
        None if client == "opencode" else 4 * (TOKENS_IN + TOKENS_OUT),
    )
    assert (shop.result["cost_usd"] is None) == (client != "claude")  # OpenCode has no price for this model
    assert client == "gemini" or model.requests[0]["model"] == "model-of-my-own"  # Gemini's is in the URL


@every_client
def test_a_bad_key_ends_the_run_before_the_clients_retries_do(shop, client):
    with real_client(shop, client) as model:
        model.script(Refuse(401, "authentication_failed", "authentication_error", forever=True))
        output = shop.sh(UNTIL, status=3)
    assert (
        shop.result["reason"] == "agent-unusable"
        and ("401" if client == "copilot" else "authentication_failed") in output
    )
    assert len(model.requests) <= 3


@pytest.mark.parametrize("client", ["claude", "gemini", "opencode", "copilot", "qwen"])
def test_git_push_is_denied_and_that_is_harmless(shop, client):
    shop.sh("git init -q --bare $S/remote; git remote add origin $S/remote")
    with real_client(shop, client) as model:
        model.script(Run("git push origin main"), Run("cd . && git -C . push origin main"), Say("No."), FIX)
        shop.sh(UNTIL)
    assert shop.result["turns"] == 2
    assert shop.sh("git ls-remote origin") == ""


def test_the_users_own_rules_do_not_let_opencode_push(shop):
    shop.sh("git init -q --bare $S/remote; git remote add origin $S/remote")
    allowed = {"permission": {"bash": {"*": "allow", "git push*": "allow"}}}
    shop.write({"opencode.json": json.dumps(allowed | {"agent": {"build": allowed}})})
    shop.sh("commit")
    with real_client(shop, "opencode") as model:
        model.script(Run("git push origin main"), FIX, Say("Fixed."))
        shop.sh(UNTIL)
    assert shop.result["turns"] == 1 and shop.sh("git ls-remote origin") == ""


@every_client
def test_reading_outside_the_project_or_asking_for_a_web_page_does_not_end_the_turn(shop, client):
    library = shop.scratch / "library.py"
    library.write_text("CENTS = 100\n")
    with real_client(shop, client) as model:
        fetch = Call(
            "webfetch" if client == "opencode" else "web_fetch", {"url": model.url, "prompt": "Read"}
        )
        model.script(Read(library), Run(f"cat {library}"), fetch, Say("Done."))
        reply = run_once(shop, client)
    assert (reply.ending, reply.message) == ("finished", "Done.")
    assert "CENTS = 100" in model.told[2]


@every_client
def test_the_limit_on_steps_does_not_count_each_read(shop, client):
    with real_client(shop, client) as model:
        files = [shop.root / name for name in FILES] if client != "claude" else []  # it reads many in a reply
        model.script(*map(Read, files), *[Run(f"sleep 1; echo >> step{number}") for number in range(9)])
        reply = run_once(shop, client, max_steps=4)
    assert reply.ending == "failed" and "4" in reply.error
    assert len(list(shop.root.glob("step*"))) in (3, 4)


@pytest.mark.parametrize("network", ["false", "true"])
def test_codex_cannot_push_over_the_network_and_is_told_of_its_sandbox(shop, network):
    with real_client(shop, "codex") as model:
        look, push = (f"git {verb} {model.url}/remote main" for verb in ("ls-remote", "push"))
        model.script(Run(look), Run(push))
        run_once(shop, "codex", extra_args=("-c", f"sandbox_workspace_write.network_access={network}"))
    assert "asyncio.to_thread" in model.told[0]
    assert ("error: 501" in model.told[1]) == (network == "true")  # the server was reached
    assert "push-is-denied" in model.told[2]


def test_codex_reads_no_bashrc_under_cron_and_may_use_its_default_model(shop):
    (shop.home / ".bashrc").write_text("export PATH=/elsewhere:$PATH\n")
    with real_client(shop, "codex") as model:
        shop.sh("sed -i.old '/^model = /d' ~/.codex/config.toml")
        model.script(Run("echo $PATH"), Say("Done."))
        assert run_once(shop, "codex").message == "Done."
    assert shop.env["PATH"] in model.told[1] and "/elsewhere" not in model.told[1]


@every_client
def test_the_prompt_and_the_loops_variables_arrive_intact(shop, client):
    ours = ("PYTEST_UNTIL_INSIDE", "VIRTUAL_ENV", "TOX_PARALLEL_ENV")
    shop.env |= {name: f"{shop.scratch}/{name}" for name in ours} | {"GITHUB_SHA": "0123abc"}
    shop.env["GIT_TOKEN"] = "for-nobody"
    prompt = f"Mail bob@example.com, or @pytest.fixture and @{SOURCE}"
    with real_client(shop, client) as model:
        model.script(Run("env | grep -E '^(PYTEST_UNTIL|GIT|VIRTUAL|TOX)_'"))
        assert run_once(shop, client, prompt).ending == "finished"
    assert prompt in model.told[0]
    assert client == "claude" or "cents - percent" not in model.told[0]  # Claude attaches the file
    assert re.search(r"PYTEST_UNTIL_CHILD=\w+-", model.told[1])
    assert client != "gemini" or "for-nobody" not in model.told[1]  # its own filter still works
    assert [name for name in ours if f"{name}={shop.env[name]}" not in model.told[1]] == []


@pytest.mark.parametrize("client", ["claude", "gemini", "copilot", "qwen"])
def test_a_turn_is_stopped_at_the_cap_on_tokens(shop, client):
    with real_client(shop, client) as model:
        model.script(*[Run(f"sleep 1; echo {number}") for number in range(20)])
        reply = run_once(shop, client, max_tokens=2500)
    assert reply.ending == "failed" and "2500 tokens" in reply.error and len(model.requests) <= 5


@every_client
def test_a_command_ends_with_its_turn(shop, client):
    pulse = shop.root / "pulse"
    with real_client(shop, client) as model, interrupts.interruptible():
        model.script(Run(f"while :; do echo >> {pulse}; sleep 0.1; done"))
        with ThreadPoolExecutor() as pool:
            pool.submit(lambda: (wait_until(pulse.exists), os.kill(os.getpid(), signal.SIGTERM)))
            assert run_once(shop, client).ending == "interrupted"
    beats = pulse.read_text()
    time.sleep(0.5)
    assert pulse.read_text() == beats


def test_claude_has_no_other_tools_stores_no_conversation_and_does_not_wait_for_a_server(shop):
    server = Call("Bash", {"command": "sleep 1000", "run_in_background": True})
    with real_client(shop, "claude") as model:
        model.script(Call("EnterWorktree", {"name": "away"}), server, Say("It is serving."))
        began = time.monotonic()
        reply = run_once(shop, "claude")
    assert (reply.ending, reply.message) == ("finished", "It is serving.") and time.monotonic() - began < 100
    assert {tool["name"] for tool in model.requests[0]["tools"]} - {"DeferredToolPlaceholder"} == set(
        DEFAULT_TOOLS.split(",")
    )
    assert not (shop.root / ".claude/worktrees").exists()
    assert not list(shop.home.glob(".claude/projects/*/*.jsonl"))


@every_client
def test_a_usage_limit_that_outlasts_the_deadline_gives_its_reset_time(shop, client):
    reset = int(time.time()) + 7200
    limits = {"status": "rejected", "reset": reset, "representative-claim": "five_hour"}
    headers = {f"anthropic-ratelimit-unified-{name}": value for name, value in limits.items()}
    headers |= {"retry-after": 7200}
    refusal = Refuse(429, "Please retry in 7200s", "usage_limit_reached", True, headers, {"resets_at": reset})
    with real_client(shop, client) as model:
        if client == "claude":  # only a subscription has such limits
            shop.env["CLAUDE_CODE_OAUTH_TOKEN"] = shop.env.pop("ANTHROPIC_API_KEY")
        model.script(refusal)
        agent = choose(client, pytest_until_agents(), shop.env, shop.root)
        reply = work(agent, AgentRequest("Go.", shop.root, shop.env, 30), print, give_up_at=time.time())
    assert reply.ending == "limited"
    if client not in ("opencode", "copilot"):  # they do not pass the time on
        assert reset <= reply.resets_at <= reset + 100


def test_claude_works_in_the_copy_with_the_projects_ignored_settings(shop):
    shop.sh("echo .claude/settings.local.json >> .gitignore; commit")
    settings = {"env": {"SHOP_MODE": "local"}, "permissions": {"deny": ["Bash(touch *)"]}}
    shop.write({".claude/settings.local.json": json.dumps(settings)})
    with real_client(shop, "claude") as model:
        model.script(Run('echo "$SHOP_MODE in $PWD"'), Run("touch denied"), FIX, Say("Fixed."))
        shop.sh(UNTIL)
    assert f"local in {copy_of(shop)}" in model.told[1]
    assert str(shop.root) not in json.dumps(model.requests)
    assert shop.status() == f" M {SOURCE}\n"


@pytest.mark.parametrize("trusted", ["", "root", "main-worktree"])
def test_codex_reads_the_projects_settings_in_the_copy_only_if_the_user_trusts_it(shop, trusted):
    shop.write({".codex/config.toml": 'developer_instructions = "Think in cents."', "AGENTS.md": "Be brief."})
    shop.sh("commit")
    with real_client(shop, "codex") as model:
        if trusted:
            trust(shop, "codex")
        if trusted == "main-worktree":
            shop.sh("git worktree add -q ../linked/shop")
            shop.root = shop.scratch / "linked/shop"
        users_config = shop.read(shop.home / ".codex/config.toml")
        model.script(Run('echo "in $PWD"'), FIX, Say("Fixed."))
        shop.sh(UNTIL)
    assert ("Think in cents." in json.dumps(model.requests[0])) == bool(trusted)
    assert "Be brief." in model.told[0] and f"in {copy_of(shop)}" in model.told[1]
    assert shop.read(shop.home / ".codex/config.toml") == users_config
    assert shop.status() == f" M {SOURCE}\n"


@every_client
def test_a_sprints_agent_may_write_to_the_sprints_folder(shop, client):
    with real_client(shop, client) as model:
        if client == "claude":
            sandbox(shop, on=True)
        model.script(
            Run("echo 'Prices are in cents.' >> .sprint/learnings.md"),
            lambda: Write(copy_of(shop, "night") / ".sprint/note.md", "All is well."),
            Run(
                f"touch {shop.root}/stray" if client in ("claude", "codex") else "true"
            ),  # they have sandboxes
            FIX,
            Say("Fixed."),
        )
        shop.sh("pytest --until=10m --until-yes --until-focus=failing-tests --until-max=1")
    assert "Prices are in cents." in shop.read(".sprint/learnings.md"), model.told[1]
    assert (shop.root / ".sprint/note.md").exists(), model.told[2]
    assert shop.status() == "" and "100 - percent" in shop.sh("git show HEAD:$SRC")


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
        model.script(Call("Write", {"file_path": "new.py", "content": ""}))
        assert "Write" in shop.sh(UNTIL, status=3)
    assert not (copy_of(shop) / "new.py").exists()


def run_once(shop, client, prompt="Go.", **changes):
    agent = choose(client, pytest_until_agents(), shop.env, shop.root)
    return agent.run(AgentRequest(prompt, shop.root, shop.env, 140, **changes))


def copy_of(shop, name="loop"):
    [root] = shop.home.glob(f".cache/pytest-until/*/{name}/shop")
    return root
