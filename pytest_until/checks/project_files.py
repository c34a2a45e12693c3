"""Read what a project's own files say about its tools and packages."""

import glob
import os
import re
from functools import cached_property
from pathlib import Path
from typing import Any

from pytest_until.request import parse_toml, reader, value_at

DEVELOPMENT_TABLES = (
    "dependency-groups",
    "project.optional-dependencies",
    "tool.uv.dev-dependencies",
    "tool.poetry.group",
    "tool.poetry.dev-dependencies",
)
RUNTIME_TABLES = ("project.dependencies", "tool.poetry.dependencies")


class ProjectFiles:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._toml = parse_toml(self.text("pyproject.toml"), "pyproject.toml")

    def has(self, name: str) -> bool:
        return os.path.exists(self.root / name)

    def text(self, name: str) -> str:
        return reader(self.root)(name) or ""

    def search(self, pattern: str, *names: str) -> re.Match[str] | None:
        """Search some files for a pattern, in which `^` is the start of a line."""
        return re.search(pattern, "\n".join(map(self.text, names)), re.MULTILINE)

    def table(self, dotted: str) -> Any:
        """Return a value of pyproject.toml, or None."""
        return value_at(self._toml, dotted)

    def develops_with(self, package: str) -> bool:
        return _names(self._development, package)

    def depends_on(self, package: str) -> bool:
        runtime = "\n".join(repr(self.table(name)) for name in RUNTIME_TABLES)
        return self.develops_with(package) or _names(runtime, package)

    def members(self) -> list[str]:
        """List the folders of a uv workspace's packages, but for the root's own."""

        def matches(key: str) -> set[str]:
            patterns = self.table(f"tool.uv.workspace.{key}")
            return {
                os.path.normpath(name)
                for pattern in (patterns if isinstance(patterns, list) else [])
                for name in glob.glob(str(pattern), root_dir=self.root)
            }

        found = matches("members") - matches("exclude") - {"."}
        return sorted(name for name in found if self.has(f"{name}/pyproject.toml"))

    @cached_property
    def _development(self) -> str:
        lists = [*self.root.glob("*requirements*.txt"), *self.root.glob("requirements/*.txt")]
        tables = (repr(self.table(name)) for name in DEVELOPMENT_TABLES)
        return "\n".join([*tables, *(self.text(str(path)) for path in lists)])


def _names(requirements: str, package: str) -> bool:
    """Say whether a list of requirements has the package, in any spelling that an installer takes."""
    name = re.escape(package).replace(r"\-", "[-_.]")
    return bool(re.search(rf"(^ *|['\"]){name}(?![\w.-])", requirements, re.MULTILINE | re.IGNORECASE))
