"""A client's JSON settings. Only our entries are edited; the rest stays as the user saved it."""

import json
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from pytest_until.model import UsageError

Json = dict[str, Any]
# Ours, and the npm tool's: its script has the same name, and its program may be called directly.
UNTIL_HOOK = re.compile(r"""(^|[\s/'"])do-until(@\S+)?['"]?[- ]hook[- ](stop|prompt)($|[\s'"])""")
BOM = "\ufeff"


class HookFile:
    """Raises UsageError for a file that it could not write back faithfully."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._text = path.read_bytes().decode() if path.exists() else ""
            self.content: Json = self._parsed()
            _require_shape(self.content)
        except (ValueError, OSError, RecursionError) as error:
            raise UsageError(f"cannot use {path}: {error}. Nothing was changed; mend it first") from error

    def hooks(self, event: str) -> Iterator[tuple[Json, Json]]:
        """Yield each of an event's hooks, with the matcher group that holds it."""
        for group in self.content.get("hooks", {}).get(event, []):
            for hook in group.get("hooks", []):
                yield group, hook

    def until_hooks(self, event: str) -> list[Json]:
        """Return the hooks that are ours or the npm tool's, each as a group of its own."""
        return [{**group, "hooks": [hook]} for group, hook in self.hooks(event) if is_until_hook(hook)]

    def add(self, event: str, group: Json) -> None:
        self.content.setdefault("hooks", {}).setdefault(event, []).append(group)

    def drop_until_hooks(self, event: str) -> None:
        for group, hook in list(self.hooks(event)):
            if is_until_hook(hook):
                group["hooks"].remove(hook)
                if not group["hooks"]:
                    self.content["hooks"][event].remove(group)

    def require_writable(self) -> None:
        target = self.path.resolve()
        for path in (target, target.parent):
            if path.exists() and not os.access(path, os.W_OK):
                raise UsageError(f"cannot write {target}: {path} is read-only. Nothing was changed")

    def save(self) -> None:
        """Replace the file in one step, behind any symlink, with its mode, indent and line ends."""
        if self.content == self._parsed():
            return
        indent = re.search(r"^[ \t]+(?=\")", self._text, re.MULTILINE)
        text = json.dumps(self.content, indent=indent[0] if indent else 2, ensure_ascii=False) + "\n"
        text = text.replace("\n", "\r\n") if "\r\n" in self._text else text
        text = BOM + text if self._text.startswith(BOM) else text
        target = self.path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            draft = Path(folder, target.name)
            draft.write_bytes(text.encode(errors="backslashreplace"))
            if target.exists():
                before = target.stat()
                with suppress(PermissionError):
                    os.chown(draft, before.st_uid, before.st_gid)
                draft.chmod(before.st_mode)
            draft.replace(target)

    def _parsed(self) -> Any:
        text = self._text.removeprefix(BOM)
        return json.loads(text, parse_constant=_no_json, object_pairs_hook=_distinct) if text.strip() else {}


def command_of(hook: Json) -> str:
    """Return what a hook runs; for one that is no command, its prompt or address."""
    words = [hook.get("command") or hook.get("prompt") or hook.get("url") or hook.get("type")]
    return " ".join(map(str, [*words, *(hook.get("args") or [])]))


def is_until_hook(hook: Json) -> bool:
    return "command" in hook and bool(UNTIL_HOOK.search(command_of(hook)))


def _no_json(word: str) -> NoReturn:
    raise ValueError(f"{word} is not JSON")


def _distinct(pairs: list[tuple[str, Any]]) -> Json:
    found: Json = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f'the key "{key}" appears twice, and saving would drop one')
        found[key] = value
    return found


def _require_shape(content: object) -> None:
    def objects(value: Any) -> bool:
        return isinstance(value, list) and all(isinstance(item, dict) for item in value)

    if not isinstance(content, dict) or not isinstance(content.get("hooks", {}), dict):
        raise ValueError('it should be a JSON object, and so should its "hooks"')
    sandbox = content.get("sandbox", {})
    if not isinstance(sandbox, dict) or not isinstance(sandbox.get("excludedCommands", []), list):
        raise ValueError('"sandbox" should be an object, and its "excludedCommands" a list')
    for event in ("Stop", "UserPromptExpansion", "UserPromptSubmit"):
        groups = content.get("hooks", {}).get(event, [])
        if not objects(groups) or not all(objects(group.get("hooks", [])) for group in groups):
            raise ValueError(f'"hooks.{event}" should be a list of objects, each with a list of "hooks"')
