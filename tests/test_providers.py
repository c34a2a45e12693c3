"""What a built-in reviewer is given of the project's settings and of the agent's arguments."""

import json
import random

import pytest

from pytest_until.agents import pytest_until_agents
from pytest_until.agents.provider import Project, merged, only
from pytest_until.loop.providers import PROGRAM
from pytest_until.model import UsageError
from pytest_until.request import reader

CLIENTS = {client.name: client for client in pytest_until_agents()}
GATEWAY = {"env": {"ANTHROPIC_BASE_URL": "http://gateway.invalid"}}


def provider(root, client, *args):
    return CLIENTS[client].provider(Project(root, root, root, reader(root)), args)


@pytest.mark.parametrize(
    ("client", "given", "kept"),
    [
        (
            "claude",
            "--dangerously-skip-permissions --model opus --add-dir /",
            "--model=opus --setting-sources=user",
        ),
        ("claude", "--setting-sources project --mcp-config a.json", "--setting-sources="),
        ("codex", "--yolo -s danger-full-access -mgpt -p work", "-m=gpt -p=work"),
        ("codex", "-c sandbox_mode=x -c model_provider=y --config=mcp_servers.a.b=c", "-c=model_provider=y"),
        ("gemini", "-y -m pro --include-directories /", "-m=pro"),
        ("copilot", "--allow-all --model=gpt", "--model=gpt"),
        ("qwen", "--yolo --auth-type openai", "--auth-type=openai"),
    ],
)
def test_only_arguments_that_choose_the_provider_are_kept(tmp_path, client, given, kept):
    assert provider(tmp_path, client, *given.split()).args == tuple(kept.split())


@pytest.mark.parametrize("saved", ["{}", "\ufeff{}\r\n", "// Ours.\n{}\n"])
def test_only_settings_that_choose_the_provider_are_kept_however_they_were_saved(tmp_path, saved):
    (tmp_path / ".claude").mkdir()
    others = {"hooks": {"Stop": []}, "permissions": {"allow": ["Bash"]}, "enableAllProjectMcpServers": True}
    (tmp_path / ".claude/settings.json").write_text(saved.format(json.dumps(others | {"model": "haiku"})))
    (tmp_path / ".claude/settings.local.json").write_text(json.dumps(GATEWAY | {"model": "opus"}))
    assert provider(tmp_path, "claude").settings == GATEWAY | {"model": "opus"}
    inline = json.dumps(others | {"model": "sonnet"})
    assert provider(tmp_path, "claude", "--settings", inline).settings == GATEWAY | {"model": "sonnet"}


@pytest.mark.parametrize("text", ['{"model": ', "[]"])
def test_settings_that_cannot_be_read_are_named(tmp_path, text):
    (tmp_path / "opencode.json").write_text(text)
    with pytest.raises(UsageError, match=r"opencode\.json cannot be read"):
        provider(tmp_path, "opencode")


@pytest.mark.parametrize("seed", range(5))
def test_a_setting_is_kept_if_and_only_if_it_lies_at_or_under_a_name(seed):
    chance = random.Random(seed)
    paths = {tuple(chance.choices("abc", k=3)) for _ in range(12)}
    names = [tuple(chance.choices("abc*", k=chance.randint(1, 3))) for _ in range(2)]

    def nested(chosen):
        settings = {}
        for first, second, third in chosen:
            settings = merged(settings, {first: {second: {third: 1}}})
        return settings

    def is_under(path, name):
        return all(part in ("*", key) for part, key in zip(name, path, strict=False))

    expected = nested(path for path in paths if any(is_under(path, name) for name in names))
    assert only([".".join(name) for name in names], nested(paths)) == expected


@pytest.mark.parametrize(
    ("command", "programs"),
    [
        ("MODE=fast /opt/bin/claude -p", ["claude"]),
        ("acp:npx -y @scope/claude-code-acp@latest", ["claude"]),
        ("cd src && gemini --model qwen | tee codex", ["cd", "gemini", "tee"]),
        ("ollama run qwen", ["ollama"]),
        ("./claude.sh --model claude-sonnet", []),
    ],
)
def test_the_programs_that_a_command_runs(command, programs):
    assert PROGRAM.findall(command) == programs


@pytest.fixture
def calls(shop):
    """The file that a stand-in for Claude Code makes when it is run."""
    program = shop.scratch / "bin/claude"
    program.parent.mkdir()
    program.write_text("#!/bin/sh\ntouch $S/called\n")
    program.chmod(0o755)
    shop.env["PATH"] = f"{program.parent}:{shop.env['PATH']}"
    return shop.scratch / "called"


def test_a_command_that_would_lack_its_clients_provider_is_sent_nothing(shop, calls):
    shop.write({".claude/settings.local.json": json.dumps(GATEWAY)})
    shop.sh("echo settings.local.json >> .gitignore; commit")
    output = shop.drive("--until --until-reviewer='claude -p'", status=4)
    assert "settings.local.json" in output and "--until-reviewer=claude" in output
    assert not calls.exists() and shop.turns == 0


def test_a_sprint_does_not_start_in_a_copy_that_would_lack_the_provider(shop, calls):
    shop.write({".claude/settings.json": json.dumps(GATEWAY)})
    output = shop.sh("pytest --until=10m --until-yes --until-agent=claude", status=4)
    assert ".claude/settings.json" in output and not calls.exists()
