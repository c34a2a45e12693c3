"""`do-until setup` and `--remove`. Each yields a line for every change that it makes."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from pytest_until.install import placed_files, sandbox
from pytest_until.install.clients import STOP_SCRIPT, Client, script_path
from pytest_until.install.home import private_folder, until_home
from pytest_until.install.hook_file import HookFile, Json, command_of
from pytest_until.journal import write_atomically
from pytest_until.request import find_root

FORMAT = 1
RECEIPTS = "installed.json"


@dataclass
class Receipt:
    """What was there before the first setup, so that removal leaves exactly that."""

    paths: list[str] = field(default_factory=list)
    keys: list[str] = field(default_factory=list)
    replaced: list[Json] = field(default_factory=list)  # the npm tool's Stop hooks
    excluded: list[str] = field(default_factory=list)  # the patterns that we excluded from the sandbox
    made_keys: list[str] = field(default_factory=list)  # to hold those


def install(client: Client) -> Iterator[str]:
    settings = HookFile(client.settings)
    settings.require_writable()
    receipts = _read_receipts()
    receipt = receipts.setdefault(str(client.settings), _look_before(client, settings))
    changes = _exclude_from_sandbox(settings, receipt, sandbox.lacking(client, find_root(Path.cwd())))
    _write_receipts(receipts)
    for spot in (*placed_files.scripts(), *placed_files.commands(client)):
        yield from spot.claim()
    for event, group in client.hooks.items():
        present = settings.until_hooks(event)
        if present != [group]:
            settings.drop_until_hooks(event)
            settings.add(event, dict(group))
            changes += [f"took out the earlier {event} hook {command_of(old['hooks'][0])}" for old in present]
            changes.append(f"added the {event} hook to {client.settings}")
    settings.save()
    yield from changes


def remove(client: Client) -> Iterator[str]:
    settings = HookFile(client.settings)
    settings.require_writable()
    receipts = _read_receipts()
    receipt = receipts.pop(str(client.settings), None)
    scripts = placed_files.scripts()
    stop_script = scripts[0]
    # Without a receipt, an entry beside the npm tool's script is the npm tool's.
    if receipt or stop_script.is_ours():
        script_stays = stop_script.aside.exists() and not receipts
        yield from _remove_entries(client, settings, receipt or Receipt(), script_stays)
    for spot in (*placed_files.commands(client), *([] if receipts else scripts)):
        yield from spot.release()
    if receipt and receipts:
        yield f"kept {stop_script.path.parent}, which {', '.join(receipts)} still uses"
    _write_receipts(receipts)
    made = [folder for folder in _folders(client) if receipt and str(folder) not in receipt.paths]
    placed_files.remove_empty(*made, script_path(STOP_SCRIPT).parent, until_home())


def _exclude_from_sandbox(settings: HookFile, receipt: Receipt, patterns: list[str]) -> list[str]:
    if not patterns:
        return []
    receipt.made_keys += ["sandbox"] * ("sandbox" not in settings.content)
    section = settings.content.setdefault("sandbox", {})
    receipt.made_keys += [sandbox.EXCLUDED] * (sandbox.EXCLUDED not in section)
    section.setdefault(sandbox.EXCLUDED, []).extend(patterns)
    receipt.excluded += patterns
    return [f"excluded `{pattern}` from the sandbox, in {settings.path}" for pattern in patterns]


def _return_to_sandbox(settings: HookFile, receipt: Receipt) -> list[str]:
    section = settings.content.get("sandbox", {})
    ours = [
        pattern for pattern in dict.fromkeys(receipt.excluded) if pattern in section.get(sandbox.EXCLUDED, ())
    ]
    for pattern in ours:
        section[sandbox.EXCLUDED].remove(pattern)
    for holder, key in ((section, sandbox.EXCLUDED), (settings.content, "sandbox")):
        if key in receipt.made_keys and not holder.get(key):
            holder.pop(key, None)
    return [f"put `{pattern}` back in the sandbox, in {settings.path}" for pattern in ours]


def _remove_entries(client: Client, settings: HookFile, receipt: Receipt, script_stays: bool) -> list[str]:
    changes = _return_to_sandbox(settings, receipt)
    for event in client.hooks:
        if settings.until_hooks(event):
            settings.drop_until_hooks(event)
            changes.append(f"removed the {event} hook from {client.settings}")
    for group in receipt.replaced:
        command = command_of(group["hooks"][0])
        if script_stays or STOP_SCRIPT not in command:  # an entry with no script would fail at every stop
            settings.add("Stop", group)
            changes.append(f"put back the Stop hook {command}")
    events = settings.content.get("hooks", {})
    for holder, key in (*((events, event) for event in client.hooks), (settings.content, "hooks")):
        if key not in receipt.keys and not holder.get(key):
            holder.pop(key, None)
    if settings.content or str(client.settings) in receipt.paths or client.settings.is_symlink():
        settings.save()
    elif changes:
        client.settings.unlink()
    return changes


def _look_before(client: Client, settings: HookFile) -> Receipt:
    return Receipt(
        [str(path) for path in (client.settings, *_folders(client)) if path.exists()],
        ["hooks", *settings.content["hooks"]] if "hooks" in settings.content else [],
        [group for group in settings.until_hooks("Stop") if group != client.hooks["Stop"]],
    )


def _folders(client: Client) -> tuple[Path, ...]:
    return client.folder / "commands", client.folder


def _read_receipts() -> dict[str, Receipt]:
    with suppress(FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
        stored = json.loads((until_home() / RECEIPTS).read_text(encoding="utf-8"))
        return {path: Receipt(**receipt) for path, receipt in stored["settings"].items()}
    return {}


def _write_receipts(receipts: dict[str, Receipt]) -> None:
    if receipts:
        stored = {"format": FORMAT, "settings": {path: asdict(one) for path, one in receipts.items()}}
        write_atomically(private_folder() / RECEIPTS, json.dumps(stored, indent=2) + "\n")
    else:
        (until_home() / RECEIPTS).unlink(missing_ok=True)
