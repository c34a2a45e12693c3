import json
import os
import subprocess

import pytest

from pytest_until.install import clients, inspection, setup
from pytest_until.model import UsageError

THEIRS = {"type": "command", "command": "say done"}
SETTINGS = {"model": "opus", "env": {"NAME": "Zoë"}, "hooks": {"Stop": [{"hooks": [THEIRS]}], "Other": []}}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    home = tmp_path / "it's a $home"
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(clients, "MANAGED", tmp_path / "managed")
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "PYTEST_UNTIL_CHILD"):
        monkeypatch.delenv(name, raising=False)
    return home


def install(client=clients.claude):
    return "\n".join(setup.install(client()))


def remove(client=clients.claude):
    return "\n".join(setup.remove(client()))


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def everything(home):
    return {path: path.is_file() and (path.read_bytes(), path.stat().st_mode) for path in home.rglob("*")}


def stop_hooks(path):
    return [hook for group in json.loads(path.read_bytes())["hooks"]["Stop"] for hook in group["hooks"]]


def test_setup_says_what_it_did_and_a_repeat_changes_nothing(home):
    said = install()
    for name in ("commands/until.md", "commands/sprint-until.md", "settings.json"):
        assert str(home / ".claude" / name) in said
    assert os.access(home / ".until/bin/do-until-hook-stop", os.X_OK)
    assert [hook["timeout"] for hook in stop_hooks(home / ".claude/settings.json")] == [3600]
    once = everything(home)
    assert install() == ""
    assert everything(home) == once
    assert list(inspection.faults(clients.claude(), home / "project")) == []
    remove()
    assert everything(home) == {}


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(SETTINGS, indent=2, ensure_ascii=False) + "\n",
        "\ufeff" + (json.dumps(SETTINGS, indent="\t", ensure_ascii=False) + "\n").replace("\n", "\r\n"),
        '{\n    "hooks": {\n        "Stop": []\n    }\n}\n',
        "{}\n",
    ],
)
def test_removal_leaves_the_same_bytes_behind_the_same_symlink(home, text):
    real = put(home / "dotfiles/claude.json", text)
    real.chmod(0o640)
    link = home / ".claude/settings.json"
    link.parent.mkdir()
    link.symlink_to("../dotfiles/claude.json")
    before = everything(home)
    install()
    assert link.is_symlink()
    assert real.stat().st_mode & 0o777 == 0o640
    assert "do-until-hook-stop" in real.read_text()
    remove()
    assert link.is_symlink()
    assert everything(home) == before


def test_removal_keeps_what_the_user_added_since(home):
    install()
    path = home / ".claude/settings.json"
    content = json.loads(path.read_text())
    content["hooks"]["Stop"][0]["hooks"].append(THEIRS)
    path.write_text(json.dumps(content))
    mine = put(home / ".claude/commands/until.md", "my own command")
    remove()
    assert json.loads(path.read_text()) == {"hooks": {"Stop": [{"hooks": [THEIRS]}]}}
    assert mine.read_text() == "my own command"


@pytest.mark.parametrize(
    "text", ['{"a": 1,}', "// note\n{}", "[]", '{"hooks": []}', '{"hooks": {"Stop": {}}}', '{"a": 1, "a": 2}']
)
@pytest.mark.parametrize("action", [install, remove])
def test_settings_that_cannot_be_kept_whole_are_refused(home, text, action):
    put(home / ".claude/settings.json", text)
    before = everything(home)
    with pytest.raises(UsageError, match=r"settings\.json.*Nothing was changed"):
        action()
    assert everything(home) == before


def test_the_older_tools_are_set_aside_and_put_back(home):
    script = put(home / ".until/bin/do-until-hook-stop", "#!/bin/sh\nexec node old.js\n")
    put(home / ".claude/commands/until.md", "the npm tool's command")
    skill = put(home / ".claude/skills/sprint-until/SKILL.md", "the old skill")
    old = {"matcher": "", "hooks": [{"type": "command", "command": str(script)}]}
    settings = put(
        home / ".claude/settings.json",
        json.dumps({"hooks": {"Stop": [{"hooks": [THEIRS]}, old]}}, indent=2) + "\n",
    )
    before = everything(home)
    assert remove() == ""
    assert everything(home) == before
    install()
    install()
    assert [hook.get("timeout") for hook in stop_hooks(settings)] == [None, 3600]
    assert list(skill.parents[1].iterdir()) == []
    assert "put back" in remove()
    assert everything(home) == before


def test_a_skill_that_returns_never_overwrites_the_one_set_aside(home):
    for version in ("first", "second"):
        put(home / ".claude/skills/sprint-until/SKILL.md", version)
        install()
    remove()
    assert {path.read_text() for path in home.rglob("SKILL.md")} == {"first", "second"}


def test_each_client_has_its_own_folder_and_they_share_the_script(home, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(home / "work"))
    install()
    install(clients.codex)
    assert (home / "work/commands/until.md").exists()
    assert not (home / ".claude").exists()
    assert "still uses" in remove()
    [hook] = stop_hooks(home / ".codex/hooks.json")
    subprocess.run(hook["command"], shell=True, input=b"{}", check=True)
    remove(clients.codex)
    assert everything(home) == {}


@pytest.mark.parametrize("armed", [[], ["other", "A2"]])
def test_the_hook_starts_no_python_for_a_conversation_without_a_loop(home, monkeypatch, armed):
    python = put(home / "python", "#!/bin/sh\ncat\n")
    python.chmod(0o755)
    monkeypatch.setattr("sys.executable", str(python))
    install()
    [hook] = stop_hooks(home / ".claude/settings.json")
    payload = json.dumps({"session_id": "A", "last_assistant_message": 'a "other" $(b) `c` \\ * \nEND\n'})

    def stop():
        return subprocess.check_output(hook["command"], shell=True, input=payload, text=True)

    for session in armed:
        put(home / ".until/armed" / session, "")
    assert stop() == ""
    put(home / ".until/armed/A", "")
    assert stop() == payload + "\n"
    python.unlink()
    assert "nothing was verified" in json.loads(stop())["systemMessage"]


def test_codexs_prompts_start_python_only_if_they_may_be_ours(home, monkeypatch):
    python = put(home / "python", '#!/bin/sh\necho "$4 $5"; cat\n')
    python.chmod(0o755)
    monkeypatch.setattr("sys.executable", str(python))
    install(clients.codex)
    hook = inspection.installed_hook(clients.codex(), "UserPromptSubmit")
    for prompt, ours in (("wait until $then", False), ("$until $(a) `b` \\ \nEND\n", True)):
        payload = json.dumps({"prompt": prompt})
        said = subprocess.check_output(hook["command"], shell=True, input=payload, text=True)
        assert said == (f"prompt codex\n{payload}\n" if ours else "")


@pytest.mark.parametrize(
    "own", [{}, {"sandbox": {}}, {"sandbox": {"excludedCommands": ["do-until sprint *"]}}]
)
def test_two_commands_leave_a_sandbox_only_once_it_is_on_and_removal_puts_them_back(home, tmp_path, own):
    put(home / ".claude/settings.json", json.dumps(own, indent=2) + "\n")
    before = everything(home)
    assert "sandbox" not in install()
    local = put(tmp_path / ".claude/settings.local.json", '{"sandbox": {"enabled": true}}')
    [fault] = inspection.faults(clients.claude(), tmp_path)
    assert fault.startswith(f"{local} turns on the sandbox")
    assert "excluded `do-until report *`" in install()
    assert install() == "" and list(inspection.faults(clients.claude(), tmp_path)) == []
    remove()
    assert everything(home) == before


@pytest.mark.parametrize("name", ["managed-settings.json", "managed-settings.d/10-hooks.json"])
def test_a_policy_that_allows_only_its_own_hooks_is_a_fault(home, tmp_path, name):
    put(home / ".claude/settings.json", '{"allowManagedHooksOnly": true}')  # means nothing there
    install()
    policy = put(clients.MANAGED / name, '{"allowManagedHooksOnly": true}')
    [fault] = inspection.faults(clients.claude(), tmp_path)
    assert fault.startswith(f"{policy} sets allowManagedHooksOnly")


def test_other_stop_hooks_are_named_wherever_they_are(home):
    plugin = put(home / "plugin/hooks/hooks.json", json.dumps(SETTINGS))
    listed = {"plugins": {"loop@market": [{"installPath": str(home / "plugin")}]}}
    put(home / ".claude/plugins/installed_plugins.json", json.dumps(listed))
    user = put(
        home / ".claude/settings.json", json.dumps(SETTINGS | {"enabledPlugins": {"loop@market": True}})
    )
    local = put(
        home / "project/.claude/settings.local.json", json.dumps(SETTINGS | {"disableAllHooks": True})
    )
    install()
    assert list(inspection.cautions(clients.claude(), home / "project")) == [
        f"another Stop hook may conflict: say done (in {path})" for path in (user, local, plugin)
    ]
    assert list(inspection.faults(clients.claude(), home / "project")) == [f"{local} sets disableAllHooks"]
