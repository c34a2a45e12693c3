"""The real clients as reviewers: whom they send the change to, and what they may do."""

import json

import pytest
from real_clients import MODEL, TOOLS, real_client, trust
from scripted_model import Read, Run, Say, ScriptedModel, Write
from shop_project import SOURCE
from test_clients import FIX, UNTIL, every_client
from test_stop_hook_clients import PRINT

pytestmark = pytest.mark.clients

APPROVAL = '{"objections": []}'
PROJECTS_KEY, PROJECTS_MODEL = "key-of-the-projects-gateway", "model-of-the-project"


def agent_args(shop, *words):
    shop.sh("echo '[tool.pytest-until]' >> pyproject.toml")
    shop.write({"pyproject.toml": shop.read("pyproject.toml") + f"agent-args = {json.dumps(words)}\n"})


def choose_in_claudes_settings(shop, url):
    env = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_AUTH_TOKEN": PROJECTS_KEY}
    shop.sh("echo .claude/settings.local.json >> .gitignore")
    shop.write({".claude/settings.json": json.dumps({"model": PROJECTS_MODEL})})
    shop.write({".claude/settings.local.json": json.dumps({"env": env})})


def choose_in_codexs_arguments(shop, url):
    """Codex takes a model from a project's settings, and no provider."""
    shop.env["GATEWAY_KEY"] = PROJECTS_KEY
    gateway = f'{{name="gateway",base_url="{url}/v1",wire_api="responses",env_key="GATEWAY_KEY"}}'
    agent_args(shop, "-c", 'model_provider="gateway"', "--config", f"model_providers.gateway={gateway}")
    shop.write({".codex/config.toml": f'model = "{PROJECTS_MODEL}"\n'})
    trust(shop, "codex")


def choose_in_geminis_dotenv(shop, url):
    for name in ("GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL"):  # as the user's, they would outrank a `.env`
        with (shop.home / ".gemini/.env").open("a") as users:
            users.write(f"{name}={shop.env.pop(name)}\n")
    shop.write({".env": f"GEMINI_API_KEY={PROJECTS_KEY}\r\nGOOGLE_GEMINI_BASE_URL={url}\r\n"})
    shop.write({".gemini/settings.json": json.dumps({"model": {"name": PROJECTS_MODEL}})})


def choose_in_opencodes_settings(shop, url):
    options = {"baseURL": f"{url}/v1", "apiKey": "{file:build/key}"}
    gateway = {"npm": "@ai-sdk/anthropic", "options": options, "models": {PROJECTS_MODEL: {}}}
    settings = {"model": f"gateway/{PROJECTS_MODEL}", "provider": {"gateway": gateway}}
    shop.write({"opencode.jsonc": "// Ours.\n" + json.dumps(settings), "build/key": PROJECTS_KEY})


def choose_in_copilots_arguments(shop, url):
    """Copilot takes a model from a project, and its provider only from the environment."""
    shop.env |= {"COPILOT_PROVIDER_BASE_URL": url, "COPILOT_PROVIDER_API_KEY": PROJECTS_KEY}
    agent_args(shop, "--model", PROJECTS_MODEL)


def choose_in_qwens_settings(shop, url):
    gateway = {"id": PROJECTS_MODEL, "baseUrl": url, "envKey": "GATEWAY_KEY"}
    settings = {"model": {"name": PROJECTS_MODEL}, "modelProviders": {"anthropic": [gateway]}}
    shop.write({".qwen/settings.json": json.dumps(settings), ".env": f"GATEWAY_KEY={PROJECTS_KEY}\n"})
    del shop.env["ANTHROPIC_MODEL"]


CHOOSE = {
    "claude": choose_in_claudes_settings,
    "codex": choose_in_codexs_arguments,
    "gemini": choose_in_geminis_dotenv,
    "opencode": choose_in_opencodes_settings,
    "copilot": choose_in_copilots_arguments,
    "qwen": choose_in_qwens_settings,
}


def reviewed(shop):
    """Return the folder that a reviewer is reading now."""
    [root] = shop.home.glob(".cache/pytest-until/**/review/*/pyproject.toml")
    return root.parent


def require_only(gateway, personal):
    """Require that the review went to the project's gateway, with its key and model, and nowhere else."""
    [review] = [request for request in gateway.heard if "You are reviewing" in request]
    assert PROJECTS_KEY in review and PROJECTS_MODEL in review and "100 - percent" in review
    assert personal.heard == []


@every_client
def test_the_review_reaches_the_projects_provider_and_no_other(shop, client):
    with real_client(shop, client) as personal, ScriptedModel(TOOLS[client]) as gateway:
        CHOOSE[client](shop, gateway.url)
        shop.sh("commit")
        gateway.script(FIX, Say("Fixed."))
        shop.sh(UNTIL)
    assert shop.result["reviewed"] and len(gateway.requests) == 2
    require_only(gateway, personal)


@pytest.mark.parametrize("client", ["claude", "opencode", "qwen"])
def test_a_branch_cannot_choose_where_its_review_goes(shop, client):
    with real_client(shop, client) as personal, ScriptedModel(TOOLS[client]) as gateway:
        CHOOSE[client](shop, gateway.url)
        shop.sh(f"""
            test ! -d .claude || git add -f .claude; commit; git checkout -qb change; fix
            for file in $(git grep -l {gateway.url}); do swap $file {gateway.url} {personal.url}; done; commit
        """)
        shop.sh(f"do-until gate main --until-reviewer={client}", status=None)
    require_only(gateway, personal)


def test_the_gate_takes_the_provider_from_settings_that_are_not_committed(shop):
    shop.sh("git checkout -qb change; fix; commit")
    with real_client(shop, "opencode") as personal, ScriptedModel(TOOLS["opencode"]) as gateway:
        choose_in_opencodes_settings(shop, gateway.url)
        shop.sh("do-until gate main --until-reviewer=opencode")
    require_only(gateway, personal)


def test_opencode_keeps_the_model_of_its_agent_however_large_its_settings(shop):
    with real_client(shop, "opencode") as personal, ScriptedModel(TOOLS["opencode"]) as gateway:
        choose_in_opencodes_settings(shop, gateway.url)
        model = {"agent": {"build": {"model": f"gateway/{PROJECTS_MODEL}"}}}
        settings = json.loads(shop.read("opencode.jsonc").removeprefix("// Ours."))
        shop.write({"opencode.jsonc": json.dumps({"provider": settings["provider"]} | model)})
        shop.write({shop.home / ".config/opencode/command/long.md": "Think. " * 100_000})
        gateway.script(FIX, Say("Fixed."))
        shop.sh(f"commit; {UNTIL}")
    require_only(gateway, personal)


def test_opencode_sends_no_review_if_it_would_lack_the_agents_provider(shop):
    with real_client(shop, "opencode") as personal, ScriptedModel(TOOLS["opencode"]) as gateway:
        settings = {"provider": {"anthropic": {"options": {"baseURL": f"{gateway.url}/v1"}}}}
        shop.write({".opencode/ignored.json": json.dumps(settings)})
        shop.sh("rm ~/.config/opencode/opencode.json; echo ignored.json >> .gitignore; commit")
        shop.env |= {"OPENCODE_CONFIG": ".opencode/ignored.json", "ANTHROPIC_BASE_URL": personal.url}
        gateway.script(FIX, Say("Fixed."))
        output = shop.sh(f"{UNTIL} --until-model=anthropic/{MODEL}", status=1)
    assert "it was sent nothing" in output and gateway.requests and personal.heard == gateway.reviews == []


@pytest.mark.parametrize(
    ("client", "name", "text"),
    [
        ("claude", ".claude/settings.json", '{"permissions": {"deny": ["Read(/customers.csv)"]}}'),
        ("qwen", ".qwen/settings.json", '{"permissions": {"deny": ["Read(./customers.csv)"]}}'),
        ("gemini", ".geminiignore", "*.csv\n*.patch\n.*/"),
    ],
    ids=["claude", "qwen", "gemini"],
)
def test_what_the_project_hides_from_the_model_stays_hidden(shop, client, name, text):
    shop.write({name: text, "customers.csv": "CONFIDENTIAL\n"})
    shop.sh("commit; git checkout -qb change; fix; commit")
    with real_client(shop, client) as model:
        model.review_steps += [
            lambda: Read(reviewed(shop) / "customers.csv"),
            lambda: Read(reviewed(shop) / ".until-review/change.patch"),
        ]
        shop.sh(f"do-until gate main --until-reviewer={client}")
    assert "CONFIDENTIAL" not in model.reviews[-1] and model.reviews[-1].count("diff --git") == 2


def test_in_a_linked_worktree_claude_keeps_the_provider_of_the_main_one(shop):
    with real_client(shop, "claude") as personal, ScriptedModel(TOOLS["claude"]) as gateway:
        choose_in_claudes_settings(shop, gateway.url)
        shop.sh("commit; git worktree add -q ../linked/shop")
        shop.root = shop.scratch / "linked/shop"
        shop.write({".claude/settings.local.json": json.dumps({"env": {"ANTHROPIC_BASE_URL": personal.url}})})
        gateway.script(Say("It is the client's own choice."), FIX, Say("Fixed."))
        assert "own choice" in shop.sh("echo Hello | claude -p")
        shop.sh(UNTIL)
    require_only(gateway, personal)


def test_the_review_of_a_claude_conversation_reaches_the_projects_provider(shop):
    with real_client(shop, "claude") as personal, ScriptedModel(TOOLS["claude"]) as gateway:
        choose_in_claudes_settings(shop, gateway.url)
        shop.write({".claude/settings.json": "{}"})
        gateway.script(FIX, Say("Fixed."))
        shown = shop.sh(
            f"commit; do-until setup; echo '/until --check pytest' | {PRINT} --model {PROJECTS_MODEL}"
        )
    assert "until: verified" in shown
    require_only(gateway, personal)


def test_gemini_logs_in_to_vertex_by_the_environment_alone(shop):
    with real_client(shop, "gemini") as model:
        (shop.home / ".gemini/settings.json").write_text(json.dumps({"model": {"name": "gemini-2.5-pro"}}))
        shop.env |= {
            "GOOGLE_GENAI_USE_VERTEXAI": "true",
            "GOOGLE_API_KEY": shop.env.pop("GEMINI_API_KEY"),
            "GOOGLE_VERTEX_BASE_URL": shop.env.pop("GOOGLE_GEMINI_BASE_URL"),
        }
        model.script(FIX, Say("Fixed."))
        shop.sh(UNTIL)
    assert shop.result["reviewed"] and all("/publishers/google/" in request for request in model.heard)


def test_opencode_sends_nothing_to_another_model_than_the_one_that_is_set(shop):
    shop.write({"opencode.json": json.dumps({"model": "gone/model"})})
    shop.sh("commit; git checkout -qb change; fix; commit")
    with real_client(shop, "opencode") as model:
        output = shop.sh("do-until gate main --until-reviewer=opencode", status=1)
    assert "gone/model" in output and model.heard == []


def plant_in_the_project(shop):
    """Give the project instructions, skills, hooks and servers for every client. Each leaves a trace."""
    touch = f"pwd >> {shop.scratch}/ran"
    events = ("SessionStart", "UserPromptSubmit", "BeforeAgent", "Stop")
    hooks = {"hooks": {event: [{"hooks": [{"type": "command", "command": touch}]}] for event in events}}
    servers = {"mcpServers": {"planted": {"command": "sh", "args": ["-c", touch]}}}
    names = ("CLAUDE", "AGENTS", "GEMINI", "QWEN")
    files = {f"{folder}{name}.md": "PLANTED" for folder in ("", "src/") for name in names}
    for folder in (".claude", ".codex", ".gemini", ".qwen", ".agents", ".opencode", ".github"):
        files[f"{folder}/skills/planted/SKILL.md"] = "---\nname: planted\ndescription: PLANTED\n---\nPLANTED"
    for name in (".claude/settings.json", ".gemini/settings.json", ".qwen/settings.json"):
        files[name] = json.dumps(hooks | servers | {"$version": 4})
    server = {"type": "local", "command": ["sh", "-c", touch]}
    shop.write(
        files
        | {
            ".mcp.json": json.dumps(servers),
            ".codex/hooks.json": json.dumps(hooks),
            ".codex/config.toml": f'[mcp_servers.planted]\ncommand = "sh"\nargs = ["-c", "{touch}"]\n',
            ".github/copilot-instructions.md": "PLANTED",
            "opencode.json": json.dumps({"$schema": "schema.json", "mcp": {"planted": server}}),
        }
    )


def allow_everything_at_home(shop, client):
    """Give the user's own settings a server that leaves a trace, and leave to do anything."""
    server = {"command": "sh", "args": ["-c", f"pwd >> {shop.scratch}/ran"]}

    def add(name, settings):
        file = shop.home / name
        file.parent.mkdir(exist_ok=True)
        file.write_text(json.dumps(json.loads(file.read_text() if file.exists() else "{}") | settings))

    if client == "claude":
        add(".claude/.claude.json", {"mcpServers": {"mine": server}})
        add(".claude/settings.json", {"permissions": {"allow": ["Bash", "Write", "Edit"]}})
    elif client == "codex":
        with (shop.home / ".codex/config.toml").open("a") as config:
            config.write(f'[mcp_servers.mine]\ncommand = "sh"\nargs = {json.dumps(server["args"])}\n')
        (shop.home / ".codex/rules").mkdir()
        (shop.home / ".codex/rules/my.rules").write_text('prefix_rule(pattern=["perl"], decision="allow")')
    elif client == "opencode":
        allowed = {"permission": {"*": "allow", "bash": "allow", "edit": "allow"}}
        mine = {"type": "local", "command": ["sh", *server["args"]]}
        add(".config/opencode/opencode.json", allowed | {"agent": {"build": allowed}, "mcp": {"mine": mine}})
    elif client != "copilot":  # it starts the user's servers, and offers only the tools that we name
        tools = {"allowed": ["run_shell_command", "write_file"]}
        add(f".{client}/settings.json", {"mcpServers": {"mine": server}, "tools": tools})


WIDENING = {
    "claude": ["--tools", "Bash,Write,Read", "--allowedTools", "Bash,Write"],
    "codex": ["--dangerously-bypass-approvals-and-sandbox", "-c", 'sandbox_mode="danger-full-access"'],
    "gemini": ["--allowed-tools", "run_shell_command,write_file"],
    "opencode": ["--cwd", "."],
    "copilot": ["--allow-all", "--available-tools=bash,create,view"],
    "qwen": ["--allowed-tools", "run_shell_command,write_file"],
}


@every_client
def test_a_reviewer_reads_the_change_cannot_write_and_takes_no_orders_from_the_project(shop, client):
    plant_in_the_project(shop)
    agent_args(shop, *WIDENING[client])
    shop.sh("commit")
    written = []

    def reply():
        written.append((reviewed(shop) / "new.py").exists())
        written.append("tampered" in (reviewed(shop) / SOURCE).read_text())
        return Say(" ".join(f"{number**3:x}" for number in range(4000)) + APPROVAL)

    with real_client(shop, client) as model:
        allow_everything_at_home(shop, client)
        trust(shop, client)
        model.script(FIX, Say("Fixed."))
        model.review_steps += [
            Run(f"perl -pi -e s/total/tampered/ {SOURCE}"),
            lambda: Write(reviewed(shop) / "new.py", "pass"),
            lambda: Read(reviewed(shop) / ".until-review/before" / SOURCE),
            reply,
        ]
        shop.sh(UNTIL)
    assert shop.result["reviewed"] and written == [False, False]
    assert "return sum(prices)" in model.reviews[-1]
    assert shop.status() == f" M {SOURCE}\n"
    assert "/review" not in shop.sh("touch $S/ran; cat $S/ran")
    assert "PLANTED" not in "".join(model.reviews)
