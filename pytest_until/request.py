"""How a run was asked for: the project, its interpreter and environment, and the options."""

import configparser
import os
import re
import shlex
import tomllib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_until.model import UsageError
from pytest_until.support import source

# In pytest's order of precedence, with the section that makes each one pytest's.
PYTEST_CONFIGS = {
    "pytest.toml": "pytest",
    ".pytest.toml": "pytest",
    "pytest.ini": "pytest",
    ".pytest.ini": "pytest",
    "pyproject.toml": "tool.pytest",
    "tox.ini": "pytest",
    "setup.cfg": "tool:pytest",
}
CONFIG_NAMES = (
    *PYTEST_CONFIGS,
    *("ruff.toml", ".ruff.toml", "mypy.ini", ".mypy.ini", "pyrightconfig.json", "ty.toml", ".flake8"),
    *("pylintrc", ".pylintrc", ".coveragerc", ".coveragerc.toml", ".bandit", ".isort.cfg", ".importlinter"),
)

Reader = Callable[[str], str | None]


@dataclass(frozen=True)
class Request:
    root: Path
    cwd: Path
    python: str
    env: Mapping[str, str]
    pytest_args: tuple[str, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)  # by their names in pyproject.toml
    cwd_on_path: bool = True  # as under `python -m pytest`
    verbosity: int = 0


def decode(name: str, content: bytes) -> str:
    """Return a file's text. Python source names its own encoding."""
    return (
        source.decode(content) if name.endswith((".py", ".pyi")) else content.decode("utf-8-sig", "replace")
    )


def reader(folder: Path) -> Reader:
    def read(name: str) -> str | None:
        path = folder / name
        return re.sub("\r\n?", "\n", decode(name, path.read_bytes())) if os.path.isfile(path) else None

    return read


def find_root(cwd: Path, args: Sequence[str] = (), read_in: Callable[[Path], Reader] = reader) -> Path:
    """Find the project's root much as pytest does, but never above the top of a repository."""
    if given := option_value(args, "--rootdir"):
        return (cwd / given).resolve()
    if given := option_value(args, "-c", "--config-file"):
        return (cwd / given).resolve().parent
    paths = [(cwd / arg.partition("::")[0]).resolve() for arg in args if not arg.startswith("-")]
    inside = [path for path in paths if os.path.exists(path) and path.is_relative_to(cwd)]
    deepest = Path(os.path.commonpath(inside)) if inside else cwd
    folders = []
    for folder in (deepest, *deepest.parents):
        folders.append(folder)
        if (folder / ".git").exists():
            break
    configured = (f for f in folders if pytest_config(read_in(f)) is not None)
    packaged = (f for f in folders if any(read_in(f)(n) is not None for n in ("pyproject.toml", "setup.py")))
    return next(configured, None) or next(packaged, cwd)


def option_value(args: Sequence[str], *names: str) -> str | None:
    """Return the last value given to a pytest option."""
    found = None
    for word, following in zip(args, [*args[1:], None], strict=False):
        name, equals, value = word.partition("=")
        if name in names:
            found = value if equals else following
    return found


def parse_toml(text: str, name: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{name} is not valid TOML: {error}") from None


def pytest_config(read: Reader) -> Mapping[str, Any] | None:
    """Return the pytest settings in one folder, or None if it has none."""
    for name, section in PYTEST_CONFIGS.items():
        if (text := read(name)) is None:
            continue
        table: Any
        if name.endswith(".toml"):
            table = parse_toml(text, name)
            for key in section.split("."):
                table = table.get(key) if isinstance(table, dict) else None
            table = table.get("ini_options", table) if isinstance(table, dict) else None
        else:
            ini = configparser.ConfigParser(interpolation=None, strict=False)
            try:
                ini.read_string(text)
            except configparser.Error:
                continue
            table = dict(ini[section]) if section in ini else None
        if table is not None or "pytest" in name:
            return dict(table or {})
    return None


def words(value: str | Iterable[str] | None) -> list[str]:
    """Read a setting that may be a list or one string."""
    try:
        return shlex.split(value) if isinstance(value, str) else list(value or ())
    except ValueError as error:
        raise UsageError(f"cannot read {value!r}: {error}") from None
