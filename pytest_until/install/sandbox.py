"""Claude Code's sandbox, and the two commands of ours that cannot work inside it.

`do-until report` writes to ~/.until. `do-until sprint` must outlive its command, and reach the model.
They are excluded by name, and still need the user's permission. Making ~/.until writable instead would
open the hooks to every command.
"""

from contextlib import suppress
from pathlib import Path

from pytest_until.install.clients import Client, program_path, settings_files
from pytest_until.install.hook_file import HookFile, Json
from pytest_until.model import UsageError

EXCLUDED = "excludedCommands"


def patterns() -> list[str]:
    return [f"{name} {verb} *" for name in ("do-until", program_path()) for verb in ("report", "sprint")]


def enabled_by(client: Client, project: Path) -> Path | None:
    """Return the settings file that turns the sandbox on for this project, if it is on."""
    for path, sandbox in reversed(_sections(client, project).items()):
        if "enabled" in sandbox:
            return path if sandbox["enabled"] else None
    return None


def lacking(client: Client, project: Path) -> list[str]:
    """List our patterns that a sandbox which is on does not exclude."""
    if not enabled_by(client, project):
        return []
    present = [
        pattern for sandbox in _sections(client, project).values() for pattern in sandbox.get(EXCLUDED, ())
    ]
    return [pattern for pattern in patterns() if pattern not in present]


def _sections(client: Client, project: Path) -> dict[Path, Json]:
    found = {}
    for path in settings_files(client, project) if client.name == "claude" else ():
        with suppress(UsageError):
            found[path] = HookFile(path).content.get("sandbox", {})
    return found
