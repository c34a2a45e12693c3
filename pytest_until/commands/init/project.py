"""What a project's files tell about the tools that it uses."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_until.model import ShellCheck
from pytest_until.request import find_root, parse_toml, reader

SHARED_FILES = ("setup.cfg", "tox.ini")
NOT_SOURCE = ("test", "tests", "conftest.py", "setup.py", "noxfile.py")
DEPENDENCY_TABLES = (
    "dependency-groups",
    "project.optional-dependencies",
    "tool.uv.dev-dependencies",
    "tool.poetry.group",
    "tool.poetry.dev-dependencies",
)


@dataclass(frozen=True)
class Tool:
    name: str  # its section in configuration files, and its package
    command: str
    fix: str | None = None
    files: tuple[str, ...] = ()
    hook: str = ""  # its id in pre-commit, where that is another


TOOLS = (
    Tool("ruff", "ruff check .", "ruff check --fix .", ("ruff.toml", ".ruff.toml"), "ruff-check"),
    Tool("ruff.format", "ruff format --check .", "ruff format .", hook="ruff-format"),
    Tool("black", "black --check .", "black ."),
    Tool("isort", "isort --check .", "isort .", (".isort.cfg",)),
    Tool("flake8", "flake8 {source}", files=(".flake8",)),
    Tool("pylint", "pylint {source}", files=(".pylintrc", "pylintrc")),
    Tool("mypy", "mypy {source}", files=("mypy.ini", ".mypy.ini")),
    Tool("pyright", "pyright", files=("pyrightconfig.json",)),
    Tool("importlinter", "lint-imports", files=(".importlinter",), hook="import-linter"),
)


class Project:
    def __init__(self, folder: Path) -> None:
        self.root = find_root(folder)
        self.file = self.root / "pyproject.toml"
        self._toml = parse_toml(self._text(self.file.name), self.file.name)

    @property
    def runner(self) -> str:
        """Return what the user types before a command to run it in the project's environment."""
        for name in ("uv", "poetry"):
            if (self.root / f"{name}.lock").exists() or self.table(f"tool.{name}") is not None:
                return f"{name} run "
        return ""

    def table(self, dotted: str) -> Any:
        found: Any = self._toml
        for key in dotted.split("."):
            found = found.get(key) if isinstance(found, dict) else None
        return found

    def checks(self) -> Iterator[tuple[ShellCheck, str]]:
        """Yield a check for each tool that the project uses, and how that is known."""
        for tool in TOOLS:
            if evidence := next(self._evidence(tool), None):
                command = tool.command.format(source=self._source(tool)).strip()
                yield ShellCheck(tool.name.replace(".", "-"), command, tool.fix), evidence

    def _text(self, name: str) -> str:
        return reader(self.root)(name) or ""

    def _evidence(self, tool: Tool) -> Iterator[str]:
        name = re.escape(tool.name)
        if self.table(f"tool.{tool.name}") is not None:
            yield "configured in pyproject.toml"
        yield from (f"configured in {file}" for file in tool.files if (self.root / file).is_file())
        for file in SHARED_FILES:
            if re.search(rf"^\[(tool:)?{name}[].]", self._text(file), re.MULTILINE):
                yield f"configured in {file}"
        hook = rf"^[ -]*id: *[\"']?({name}|{tool.hook or name})(?![\w-])"
        if re.search(hook, self._text(".pre-commit-config.yaml"), re.MULTILINE):
            yield "a pre-commit hook"
        if re.search(rf"(^|['\"]){name}(?![\w.-])", self._dependencies(), re.MULTILINE | re.IGNORECASE):
            yield "a development dependency"

    def _dependencies(self) -> str:
        lists = [*self.root.glob("*requirements*.txt"), *self.root.glob("requirements/*.txt")]
        return "\n".join(
            [*(repr(self.table(name)) for name in DEPENDENCY_TABLES), *(self._text(str(p)) for p in lists)]
        )

    def _source(self, tool: Tool) -> str:
        """Name the project's own code: "." would take in virtual environments and build folders."""
        own_files = "\n".join(map(self._text, tool.files))
        if tool.name == "mypy" and (self.table("tool.mypy.files") or re.search(r"(?m)^files *=", own_files)):
            return ""
        if (self.root / "src").is_dir():
            return "src"
        packages = [path.parent for path in self.root.glob("*/__init__.py")]
        for found in (packages, self.root.glob("*.py")):
            if names := sorted(p.name for p in found if p.name not in NOT_SOURCE and p.name[:5] != "test_"):
                return shlex.join(names)
        return "."
