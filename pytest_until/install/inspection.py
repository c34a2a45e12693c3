"""What is installed for a client, what is amiss, and which other Stop hooks it will run."""

import json
import os
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pytest_until.install import placed_files, sandbox
from pytest_until.install.clients import Client, managed_files, settings_files
from pytest_until.install.hook_file import HookFile, Json, command_of, is_until_hook
from pytest_until.model import UsageError

CLIENTS_DEFAULT_TIMEOUT_S = 600


def installed_hook(client: Client, event: str = "Stop") -> Json | None:
    with suppress(UsageError):
        return next((group["hooks"][0] for group in HookFile(client.settings).until_hooks(event)), None)
    return None


def stop_timeout_s(client: Client) -> float:
    """Return how long the client will wait for the Stop hook; the user may have changed it."""
    timeout = (installed_hook(client) or client.hooks["Stop"]["hooks"][0]).get("timeout")
    return timeout if isinstance(timeout, int | float) and timeout > 0 else CLIENTS_DEFAULT_TIMEOUT_S


def faults(client: Client, project: Path) -> Iterator[str]:
    """Yield each reason why the client would not call our hooks, or let our commands work."""
    again = "run `do-until setup" + ("`" if client.name == "claude" else f" --agent {client.name}`")
    yield from _switches(client, project)
    if sandbox.lacking(client, project):
        yield (
            f"{sandbox.enabled_by(client, project)} turns on the sandbox, in which a sprint cannot start "
            f"and `do-until report` cannot write: {again} in this project"
        )
    for event in client.hooks:
        if not installed_hook(client, event):
            yield f"{client.settings} has no {event} hook of ours: {again}"
    for spot in (*placed_files.scripts(), *placed_files.commands(client)):
        if not spot.source and spot.path.exists():
            yield f"{spot.path} shadows our command: {again}"
        elif spot.source and not spot.is_ours():
            yield f"{spot.path} is missing, or is another tool's: {again}"
        elif spot.source.endswith(".sh") and not os.access(spot.path, os.X_OK):
            yield f"{spot.path} is not executable: {again}"


def _switches(client: Client, project: Path) -> Iterator[str]:
    for path in settings_files(client, project):
        try:
            content = HookFile(path).content
        except UsageError as error:
            yield str(error)
            continue
        if content.get("disableAllHooks"):
            yield f"{path} sets disableAllHooks"
        if content.get("allowManagedHooksOnly") and path in managed_files(client):
            yield (
                f"{path} sets allowManagedHooksOnly, so your own hooks never run: ask its administrator "
                "to add ours, or use `pytest --until`, which needs none"
            )


def cautions(client: Client, project: Path) -> Iterator[str]:
    """Yield what may get in the way, other Stop hooks first."""
    for path in (*settings_files(client, project), *_plugin_hook_files(client)):
        with suppress(UsageError):
            for _, hook in HookFile(path).hooks("Stop"):
                if path != client.settings or not is_until_hook(hook):
                    yield f"another Stop hook may conflict: {command_of(hook)} (in {path})"
    for name in client.commands:
        for rival in (project / ".claude/skills" / name, project / ".claude/commands" / f"{name}.md"):
            if rival.exists() and not rival.is_relative_to(client.folder):
                yield f"this project has a /{name} of its own: {rival}"
    if client.name == "codex" and not _has_trust_record(client):
        yield "Codex has no record that you trust the hooks, and will skip them: review them under /hooks"


def _plugin_hook_files(client: Client) -> Iterator[Path]:
    with suppress(OSError, ValueError, LookupError, TypeError, UsageError):
        enabled = HookFile(client.settings).content["enabledPlugins"]
        listed = json.loads((client.folder / "plugins/installed_plugins.json").read_bytes())["plugins"]
        for name in filter(enabled.get, listed):
            for copy in listed[name]:
                yield Path(copy["installPath"], "hooks/hooks.json")


def _has_trust_record(client: Client) -> bool:
    with suppress(OSError, ValueError, LookupError):
        config = tomllib.loads((client.folder / "config.toml").read_text(encoding="utf-8-sig"))
        trusted = config["hooks"]["state"]
        events = (f"{client.settings}:{event}:" for event in ("stop", "user_prompt_submit"))
        return all(any(key.startswith(event) for key in trusted) for event in events)
    return False
