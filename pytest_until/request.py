"""How a run was asked for: the project, its interpreter and environment, and the options."""

import configparser
import os
import re
import shlex
import tomllib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from pytest_until.interpreter import find_python
from pytest_until.model import UsageError
from pytest_until.support import source
from pytest_until.support.nodeids import file_of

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

    @classmethod
    def make(
        cls,
        options: Mapping[str, Any] | None = None,
        pytest_args: Sequence[str] = (),
        *,
        cwd: Path | None = None,
        root: Path | None = None,
        python: str | None = None,
        env: Mapping[str, str] | None = None,
        cwd_on_path: bool = True,
    ) -> "Request":
        """Fill in what is not given: this process's folder and environment, and the project's own Python."""
        cwd, env = cwd or Path.cwd(), dict(os.environ if env is None else env)
        root = root or find_root(cwd, pytest_args)
        if python is None:
            python = find_python(root, env, needs_pytest=own_table(reader(root)).get("pytest") is not False)
        flags = "".join(arg for arg in pytest_args if arg.startswith("-") and not arg[1:].strip("qv"))
        loud = flags.count("v") + pytest_args.count("--verbose")
        quiet = flags.count("q") + pytest_args.count("--quiet")
        return cls(root, cwd, python, env, tuple(pytest_args), options or {}, cwd_on_path, loud - quiet)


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
    paths = [(cwd / file_of(word)).resolve() for word in typed_paths(args)]
    inside = [path for path in paths if os.path.exists(path) and path.is_relative_to(cwd)]
    here = _root_above(cwd, read_in) or cwd
    there = _root_above(Path(os.path.commonpath(inside)), read_in) if inside else None
    # A path into one package of a repository must not leave the repository's own checks behind.
    return here if not there or (there != here and _has_checks(here, read_in(here))) else there


def _root_above(deepest: Path, read_in: Callable[[Path], Reader]) -> Path | None:
    folders = []
    for folder in (deepest, *deepest.parents):
        folders.append(folder)
        if (folder / ".git").exists():
            break
    configured = (f for f in folders if pytest_config(read_in(f)) is not None or own_table(read_in(f)))
    packaged = (f for f in folders if any(read_in(f)(n) is not None for n in ("pyproject.toml", "setup.py")))
    return next(configured, None) or next(packaged, None)


def _has_checks(folder: Path, read: Reader) -> bool:
    has_hooks = "pytest_until_" in (read("conftest.py") or "")
    return bool(own_table(read)) or has_hooks or any(folder.glob("checks/check_*"))


def own_table(read: Reader) -> Mapping[str, Any]:
    """Return a folder's `[tool.pytest-until]`, not yet validated."""
    table = value_at(parse_toml(read("pyproject.toml") or "", "pyproject.toml"), "tool.pytest-until")
    return table if isinstance(table, dict) else {}


def typed_paths(args: Sequence[str]) -> list[str]:
    """Pick the paths and node ids out of pytest's arguments."""
    return [word for before, word in pairwise(["", *args]) if is_typed_path(before, word)]


def is_typed_path(before: str, word: str) -> bool:
    """Tell a path or node id from an option and its value. A word after a plugin's option is its value."""
    return not word.startswith("-") and (not before.startswith("-") or "=" in before or _is_flag(before))


@cache
def _is_flag(option: str) -> bool:
    """Ask pytest's own parser whether an option leaves the next word alone."""
    if option == "--" or re.fullmatch(r"-[qvxsl]+", option):  # the usual ones, without importing pytest
        return True
    import pytest

    class Answer(Exception):
        pass

    class Asking:
        def pytest_addoption(self, parser: pytest.Parser) -> None:
            self.parser = parser

        @pytest.hookimpl(tryfirst=True)
        def pytest_cmdline_parse(self) -> None:
            with suppress(pytest.UsageError):
                known, unknown = self.parser.parse_known_and_unknown_args([option, "0"])
                is_attached = not option.startswith("--") and len(option) > 2  # as in -n2
                raise Answer(is_attached or (not unknown and known.file_or_dir == ["0"]))
            raise Answer(False)

    try:
        pytest.main([], plugins=[Asking()])
    except Answer as answer:
        return bool(answer.args[0])
    return False


def without_selection(args: Sequence[str]) -> list[str]:
    """Keep the options that a test needs in order to run, and drop what picks tests or writes reports."""
    dropped, paths = ("-k", "--junitxml", "--junit-xml"), typed_paths(args)
    pairs = pairwise(["", *args])
    return [
        arg for before, arg in pairs if not (arg in paths or before in dropped or arg.startswith(dropped))
    ]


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


def value_at(table: object, dotted: str) -> Any:
    """Return what nested tables hold under a key such as `tool.ruff`, or None."""
    for key in dotted.split("."):
        table = table.get(key) if isinstance(table, dict) else None
    return table


def pytest_config(read: Reader) -> Mapping[str, Any] | None:
    """Return the pytest settings in one folder, or None if it has none."""
    for name, section in PYTEST_CONFIGS.items():
        if (text := read(name)) is None:
            continue
        table: Any
        if name.endswith(".toml"):
            table = value_at(parse_toml(text, name), section)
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
