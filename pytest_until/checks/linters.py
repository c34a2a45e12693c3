"""The linters and type checkers that a project uses, as its files tell."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from pytest_until.checks.project_files import ProjectFiles
from pytest_until.model import ShellCheck

SHARED_FILES = ("setup.cfg", "tox.ini")
NOT_SOURCE = ("test", "tests", "conftest.py", "setup.py", "noxfile.py")


@dataclass(frozen=True)
class Linter:
    name: str  # its section in configuration files, and its package
    command: str
    fix: str | None = None
    files: tuple[str, ...] = ()
    hook: str = ""  # its id in pre-commit, where that is another


LINTERS = (
    Linter("ruff", "ruff check .", "ruff check --fix .", ("ruff.toml", ".ruff.toml"), "ruff-check"),
    Linter("ruff.format", "ruff format --check .", "ruff format .", hook="ruff-format"),
    Linter("black", "black --check .", "black ."),
    Linter("isort", "isort --check .", "isort .", (".isort.cfg",)),
    Linter("flake8", "flake8 {source}", files=(".flake8",)),
    Linter("pylint", "pylint {source}", files=(".pylintrc", "pylintrc")),
    Linter("mypy", "mypy {source}", files=("mypy.ini", ".mypy.ini")),
    Linter("pyright", "pyright", files=("pyrightconfig.json",)),
    Linter("ty", "ty check", files=("ty.toml",)),
    Linter("importlinter", "lint-imports", files=(".importlinter",), hook="import-linter"),
)


@dataclass(frozen=True)
class Use:
    """A linter that the project uses, as a check, and how that is known."""

    check: ShellCheck
    evidence: str
    configured: bool  # False: it is only among the development dependencies

    @property
    def program(self) -> str:
        return self.check.command.split()[0]

    @property
    def mark(self) -> list[str]:
        """The words by which another command shows that it runs this tool. Ruff is two tools."""
        return self.check.command.split()[: 2 if self.program == "ruff" else 1]


def used(root: Path) -> list[Use]:
    files = ProjectFiles(root)
    uses = []
    for linter in LINTERS:
        configuration = next(_configuration(files, linter), None)
        if configuration or files.develops_with(linter.name):
            command = linter.command.format(source=_source(files, linter)).strip()
            check = ShellCheck(linter.name.replace(".", "-"), command, linter.fix)
            uses.append(Use(check, configuration or "a development dependency", bool(configuration)))
    return uses


def program(name: str, python: str, env: Mapping[str, str]) -> str | None:
    """Find a program beside the project's interpreter, or else on the PATH."""
    return shutil.which(name, path=os.pathsep.join([os.path.dirname(python), env.get("PATH", os.defpath)]))


def _configuration(files: ProjectFiles, linter: Linter) -> Iterator[str]:
    name = re.escape(linter.name)
    if files.table(f"tool.{linter.name}") is not None:
        yield "configured in pyproject.toml"
    yield from (f"configured in {file}" for file in linter.files if files.has(file))
    for file in SHARED_FILES:
        if files.search(rf"^\[(tool:)?{name}[].]", file):
            yield f"configured in {file}"
    if files.search(rf"^[ -]*id: *[\"']?({name}|{linter.hook or name})(?![\w-])", ".pre-commit-config.yaml"):
        yield "a pre-commit hook"


def _source(files: ProjectFiles, linter: Linter) -> str:
    """Name the project's own code: "." would take in virtual environments and build folders."""
    if linter.name == "mypy" and (
        files.table("tool.mypy.files") or files.search(r"^files *=", *linter.files)
    ):
        return ""
    folders = [f"{name}/src" if files.has(f"{name}/src") else name for name in files.members()]
    if folders := ["src"] * files.has("src") + folders:
        return shlex.join(folders)
    packages = [path.parent for path in files.root.glob("*/__init__.py")]
    for found in (packages, files.root.glob("*.py")):
        if names := sorted(p.name for p in found if p.name not in NOT_SOURCE and p.name[:5] != "test_"):
            return shlex.join(names)
    return "."
