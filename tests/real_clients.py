"""Put a real agent client on a shop's PATH, with a scratch home, a dummy key and a scripted model."""

import json
import shlex
import shutil
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from scripted_model import Call, Read, Run, ScriptedModel, Write

INSTALLED = Path(__file__).parent.parent / ".tools"
MODEL = "claude-sonnet-4-5"  # for the clients that serve many providers
DUMMY_KEY = "dummy-key-for-the-scripted-model"


@contextmanager
def real_client(shop, name):
    """Make `name` the only client that the shop's shell finds, and yield the model that it talks to."""
    program, node = INSTALLED / "clients/node_modules/.bin" / name, INSTALLED / "node/bin/node"
    assert program.exists() and node.exists(), f"{name} or node is not installed: run `make test-clients`"
    programs = shop.scratch / "bin"
    programs.mkdir(exist_ok=True)
    (programs / name).symlink_to(program.resolve())
    (programs / "node").symlink_to(node)
    # The clients put sockets in the temporary folder, and a socket's path must be short.
    with (
        ScriptedModel(TOOLS[name]) as model,
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary,
    ):
        shop.env |= {
            "PATH": f"{programs}:{shop.env['PATH']}",
            **dict.fromkeys(("TMPDIR", "CLAUDE_CODE_TMPDIR", "XDG_RUNTIME_DIR"), temporary),
            **dict.fromkeys(("HTTPS_PROXY", "HTTP_PROXY"), model.url),
            "NO_PROXY": "127.0.0.1",
            **SET_UP[name](shop.home, model.url),
        }
        yield model


def sandbox(shop, on):
    """Turn on Claude's sandbox as its /sandbox command does, with no way out but the excluded commands."""
    if on and sys.platform == "linux":
        for name in ("bwrap", "socat"):
            assert shutil.which(name), f"{name} is not installed"
            (shop.scratch / "bin" / name).symlink_to(shutil.which(name))
    settings = {"sandbox": {"enabled": on, "failIfUnavailable": True, "allowUnsandboxedCommands": False}}
    shop.write({".claude/settings.local.json": json.dumps(settings)})
    shop.sh("commit")


def trust(shop, name):
    """Record that the user trusts the project, for a client that asks."""
    if name == "codex":
        with (shop.home / ".codex/config.toml").open("a") as config:
            config.write(f'[projects."{shop.root}"]\ntrust_level = "trusted"\n')
    elif name in ("gemini", "qwen"):
        (shop.home / f".{name}/trustedFolders.json").write_text(json.dumps({str(shop.root): "TRUST_FOLDER"}))


def _claude(home, url):
    return {
        "ANTHROPIC_API_KEY": DUMMY_KEY,
        "ANTHROPIC_BASE_URL": url,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_AUTOUPDATER": "1",
    }


def _codex(home, url):
    (home / ".codex").mkdir(exist_ok=True)
    (home / ".codex/config.toml").write_text(
        'model = "gpt-5.5"\nmodel_provider = "scripted"\ncheck_for_update_on_startup = false\n'
        "[analytics]\nenabled = false\n"
        "[sandbox_workspace_write]\nexclude_slash_tmp = true\n"  # or it could write to the whole shop
        "[model_providers.scripted]\n"
        f'name = "scripted"\nbase_url = "{url}/v1"\nwire_api = "responses"\nenv_key = "OPENAI_API_KEY"\n'
    )
    return {"OPENAI_API_KEY": DUMMY_KEY}


def _gemini(home, url):
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False},
        "model": {"name": "gemini-2.5-pro"},  # with none, it first asks a model which model to use
    }
    (home / ".gemini").mkdir(exist_ok=True)
    (home / ".gemini/settings.json").write_text(json.dumps(settings))
    return {"GEMINI_API_KEY": DUMMY_KEY, "GOOGLE_GEMINI_BASE_URL": url}


def _opencode(home, url):
    provider = {"options": {"baseURL": f"{url}/v1"}, "models": {"model-of-my-own": {}}}
    settings = {"model": f"anthropic/{MODEL}", "provider": {"anthropic": provider}, "autoupdate": False}
    (home / ".config/opencode").mkdir(parents=True, exist_ok=True)
    (home / ".config/opencode/opencode.json").write_text(json.dumps(settings))
    return {"ANTHROPIC_API_KEY": DUMMY_KEY, "OPENCODE_DISABLE_MODELS_FETCH": "1"}


def _copilot(home, url):
    provider = {"TYPE": "anthropic", "BASE_URL": url, "API_KEY": DUMMY_KEY}
    return {"COPILOT_MODEL": MODEL, "COPILOT_OFFLINE": "true"} | {
        f"COPILOT_PROVIDER_{name}": value for name, value in provider.items()
    }


def _qwen(home, url):
    settings = {
        "security": {"auth": {"selectedType": "anthropic"}},
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False},
    }
    (home / ".qwen").mkdir(exist_ok=True)
    (home / ".qwen/settings.json").write_text(json.dumps(settings))
    return {"ANTHROPIC_API_KEY": DUMMY_KEY, "ANTHROPIC_BASE_URL": url, "ANTHROPIC_MODEL": MODEL}


def _tools(shell, read, write, path="file_path", text="content", **more):
    return {
        Run: lambda step: Call(shell, {"command": step.command, **more}),
        Read: lambda step: Call(read, {path: str(step.path)}),
        Write: lambda step: Call(write, {path: str(step.path), text: step.text}),
    }


def _codex_command(command):
    return Call("exec_command", {"cmd": command, "yield_time_ms": 30_000})


TOOLS = {
    "claude": _tools("Bash", "Read", "Write"),
    "codex": {
        Run: lambda step: _codex_command(step.command),
        Read: lambda step: _codex_command(f"cat {step.path}"),
        Write: lambda step: _codex_command(f"printf %s {shlex.quote(step.text)} > {step.path}"),
    },
    "gemini": _tools("run_shell_command", "read_file", "write_file"),
    "opencode": _tools("bash", "read", "write", path="filePath", description="Run it"),
    "copilot": _tools("bash", "view", "create", path="path", text="file_text", description="Run it"),
    "qwen": _tools("run_shell_command", "read_file", "write_file", is_background=False),
}
SET_UP = {
    "claude": _claude,
    "codex": _codex,
    "gemini": _gemini,
    "opencode": _opencode,
    "copilot": _copilot,
    "qwen": _qwen,
}
