"""How a project chooses a client's provider, login and model, apart from all else that it sets."""

import json
import os
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from pytest_until.agents.quirks import Quirks
from pytest_until.model import Provider, UsageError
from pytest_until.request import Reader, reader

Settings = dict[str, Any]

PROVIDERS_VARIABLE = re.compile(r"^(export )?(GEMINI|GOOGLE|OPENAI|ANTHROPIC|DASHSCOPE|QWEN)_", re.MULTILINE)
FROM_THE_ROOT = re.compile(r"\(/(?!/)")  # in a rule such as Read(/data), whose file will lie elsewhere


@dataclass(frozen=True)
class Project:
    """The user's project. `read` takes a path from the root, and gives None if there is no such file."""

    root: Path
    top: Path
    main_worktree: Path
    read: Reader

    def settings_files(self, quirks: Quirks) -> list[str]:
        between = [folder for folder in (self.root, *self.root.parents) if folder.is_relative_to(self.top)]
        paths = (
            pattern.format(root=self.root, top=self.top, main=self.main_worktree, each=folder)
            for pattern in quirks.settings_files
            for folder in reversed(between)
        )
        return list(dict.fromkeys(os.path.relpath(path, self.root) for path in paths))

    def dotenv(self, quirks: Quirks) -> tuple[str, str | None]:
        """Return the path and the text of the first `.env` that a client finds on its way up."""
        for folder in (self.root, *self.root.parents):
            for name in quirks.dotenv_files:
                path = os.path.relpath(folder / name, self.root)
                if (text := self.read(path)) is not None:
                    return path, text
        return "", None


def find(project: Project, quirks: Quirks, files: Sequence[str], args: Sequence[str]) -> Provider:
    """Collect what these settings files, the `.env` and the arguments say of the provider."""
    settings: Settings = {}
    sources: list[str] = []
    denied: list[object] = []
    for path in files:
        whole = parse(path, project.read(path))
        denied += only(["permissions.deny"], whole).get("permissions", {}).get("deny") or []
        if found := only(quirks.provider_settings, whole):
            settings = merged(settings, found)
            sources.append(path)
    if denied:  # what the project keeps from the agent's model, it keeps from the reviewer's
        settings["permissions"] = {"deny": [FROM_THE_ROOT.sub("(./", str(rule)) for rule in denied]}
    path, dotenv = project.dotenv(quirks)
    if dotenv and PROVIDERS_VARIABLE.search(dotenv):
        sources.append(path)
    return Provider(settings, dotenv, tuple(args), tuple(sources))


def options(args: Sequence[str], quirks: Quirks) -> Iterator[tuple[str, str | None]]:
    """Yield each of the arguments that choose the provider, with its value if it takes one."""
    words = iter(args)
    for word in words:
        if re.fullmatch(r"-\w[^=].*", word, re.DOTALL):  # -mMODEL
            word = f"{word[:2]}={word[2:]}"
        name, has_value, value = word.partition("=")
        if f"{name}=" in quirks.provider_options:
            yield name, value if has_value else next(words, "")
        elif word in quirks.provider_options:
            yield word, None


def spelt(name: str, value: str | None) -> str:
    return name if value is None else f"{name}={value}"


def parse(name: str, text: str | None) -> Settings:
    """Read a client's settings: TOML, or JSON that may have comments."""
    if not text or not text.strip():
        return {}
    import json5

    try:
        settings = tomllib.loads(text) if name.endswith(".toml") else json5.loads(text)
    except ValueError as error:
        raise UsageError(f"{name} cannot be read, so its provider is not known: {error}") from None
    if not isinstance(settings, dict):
        raise UsageError(f"{name} cannot be read, so its provider is not known: it holds no object")
    return settings


def parse_file(path: Path) -> Settings:
    return parse(str(path), reader(path.parent)(path.name))


def only(names: Sequence[str], settings: Mapping[str, Any]) -> Settings:
    """Return the settings that have one of these dotted names."""
    kept = {}
    for key, value in settings.items():
        below = [
            rest for first, _, rest in (name.partition(".") for name in names) if fnmatchcase(key, first)
        ]
        if "" in below:
            kept[key] = value
        elif isinstance(value, dict) and (inner := only(below, value)):
            kept[key] = inner
    return kept


def merged(lower: Mapping[str, Any], higher: Mapping[str, Any]) -> Settings:
    both = dict(lower)
    for key, value in higher.items():
        are_tables = isinstance(value, dict) and isinstance(both.get(key), dict)
        both[key] = merged(both[key], value) if are_tables else value
    return both


def write_for_review(found: Provider, quirks: Quirks, root: Path, private_folder: Path) -> None:
    """Put the provider's settings and `.env` where a client that reviews in `root` looks for them."""
    if found.settings and (name := quirks.reviewers_settings_file):
        import tomli_w

        text = tomli_w.dumps(found.settings) if name.endswith(".toml") else json.dumps(found.settings)
        write(root / name, text)
    if found.dotenv is not None:
        write(private_folder / ".env", found.dotenv)  # it looks upwards


def write(path: Path, text: str) -> str:
    """Write a file that only the user can read, and return its path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o600)
    path.write_text(text, encoding="utf-8")
    return str(path)
