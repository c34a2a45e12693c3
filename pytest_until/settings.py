"""The settings of a run: the command line over `[tool.pytest-until]`."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_until import schemas
from pytest_until.model import Check, MetricCheck, ShellCheck, UsageError
from pytest_until.request import Request, parse_toml, words

TABLE = "[tool.pytest-until]"
DEFAULT_TURNS = 10  # outside a sprint
LONGEST_TASK = 16_000  # leaves half of the prompt for the evidence


@dataclass(frozen=True)
class Prepare:
    """The command that makes a checkout ready for its tests."""

    command: str
    inputs: tuple[str, ...] = ()  # globs; with none, every file is one


@dataclass(frozen=True)
class Settings:
    agent: str | None = None
    model: str | None = None
    task: str = ""
    checks: tuple[Check, ...] = ()
    focus: tuple[str, ...] = ()
    max: int | None = None
    budget: float | None = None
    timeout: float = 1200
    allow: tuple[str, ...] = ()
    holdout: tuple[Path, ...] = ()
    guard: tuple[Path, ...] | None = None  # None: pytest's own paths, or the selection's folders
    yes: bool = False
    worktree: bool = False
    in_place: bool = False
    jobs: int = 1
    json: Path | None = None
    html: Path | None = None
    pytest_args: tuple[str, ...] = ()
    known_red: tuple[str, ...] = ()
    allowed_tools: str | None = None
    agent_args: tuple[str, ...] = ()
    reviewer: str | None = None
    reviewer_model: str | None = None
    max_tokens: int | None = None
    backlog: Path | None = None
    branch: str = ""
    tolerate: bool = False
    prepare: Prepare | None = None
    pytest: bool = True
    notify: str = ""

    def holds_out(self, file: Path) -> bool:
        """Tell whether a file, by its full path, is among the held-out tests."""
        return any(map(Path(os.path.normpath(file)).is_relative_to, self.holdout))


def load(request: Request, pyproject: str | None, *, validated: bool = False) -> Settings:
    """Checks and allowances add up. For the rest, the command line wins."""
    table = _table(pyproject or "")
    if table and not validated:
        schemas.validate(table, "settings", f"pyproject.toml {TABLE}")
    stored, typed = _values(table, request.root), _values(request.options, request.cwd)
    typed["allow"] = tuple(_from_root(pattern, request) for pattern in typed.get("allow", ()))
    added = {key: stored.get(key, ()) + typed.get(key, ()) for key in ("checks", "allow")}
    settings = Settings(**stored | typed | added)
    if len(settings.task) > LONGEST_TASK:
        raise UsageError(f"the task has over {LONGEST_TASK} characters; put it in a file, and name the file")
    for report in filter(None, (settings.json, settings.html)):
        if report.suffix == ".py":  # the option's value was forgotten, and it took a test's path
            raise UsageError(f"a report would overwrite {report}; give it a name of its own")
    return settings


def _from_root(pattern: str, request: Request) -> str:
    """A path that was typed in a subfolder, or in full, names what it names there."""
    path, separator, test = pattern.partition("::")
    if path and os.path.exists(request.cwd / path):
        return os.path.relpath(request.cwd / path, request.root) + separator + test
    return pattern


def _table(pyproject: str) -> dict[str, Any]:
    tools = parse_toml(pyproject, "pyproject.toml").get("tool", {})
    for name in tools:
        if name != "pytest-until" and re.fullmatch(r"(pytest.?)?unt[il]+", name, re.IGNORECASE):
            raise UsageError(f"pyproject.toml has [tool.{name}]; did you mean {TABLE}?")
    table: dict[str, Any] = tools.get("pytest-until", {})
    return table


def _values(given: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    def path(text: str) -> Path:
        return (folder / _expanded(text)).resolve()

    values: dict[str, Any] = {}
    for key in given.keys() - {"until", "gate"}:
        value = given[key]
        many = list(value) if isinstance(value, list | tuple) else [value]
        match key:
            case "check":
                values["checks"] = tuple(map(_check, many))
            case "focus":
                values[key] = tuple(filter(None, (area.strip() for area in ",".join(many).split(","))))
            case "allow" | "known-red":
                values[key] = tuple(pattern.strip().removeprefix("./") for pattern in many)
            case "holdout":
                values[key] = tuple(map(path, many))
            case "guard":
                values[key] = tuple(path(text) for text in many if text.strip().lower() != "none")
            case "json" | "html" | "backlog":
                values[key] = Path(os.path.abspath(folder / _expanded(value)))
            case "prepare":
                table = {"command": value} if isinstance(value, str) else value
                values[key] = Prepare(table["command"].strip(), tuple(table.get("inputs", ())))
            case "pytest-args" | "agent-args":
                values[key] = tuple(words(value))
            case "allowed-tools":
                values[key] = ",".join(many)
            case _:
                values[key] = value.strip() if isinstance(value, str) else value
    return {key.replace("-", "_"): value for key, value in values.items()}


def _expanded(text: str) -> str:
    if (path := os.path.expanduser(text.strip())).startswith("~"):
        raise UsageError(f"cannot use the path {text}: {path.partition('/')[0]} names no user's home folder")
    return path


def _check(given: str | Mapping[str, Any]) -> Check:
    table = {"command": given} if isinstance(given, str) else dict(given)
    command = table.pop("command").replace("\r\n", "\n").strip()
    if not command:
        raise UsageError("a check's command is empty, and so could never fail")
    name = table.pop("name", command)
    if table.keys() & {"direction", "goal", "margin"}:
        return MetricCheck(name, command, **table)
    return ShellCheck(name, command, **table)
