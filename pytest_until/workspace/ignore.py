"""The start's ignore rules, frozen into one list, so that editing a .gitignore hides nothing."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from pytest_until.support.folders import CACHES, ENVIRONMENTS
from pytest_until.workspace.repository import Repository

TEST_DATABASE = "*_until_" + "[0-9a-f]" * 8 + "*"  # the file of a copy's own, under pytest-django and SQLite
ALWAYS = (
    *(f"{name}/" for name in sorted(CACHES | ENVIRONMENTS)),
    *("*.pyc", ".coverage", ".coverage.*", ".sprint", TEST_DATABASE),
)


def outside_rules(repository: Repository) -> list[str]:
    """Return the rules that are not in the tree: the user's global ones, and info/exclude."""
    env = repository.git.env
    config = env.get("XDG_CONFIG_HOME") or Path(env.get("HOME", "/"), ".config")
    personal = repository.git.ask("config", "--path", "core.excludesFile") or Path(config, "git/ignore")
    files = (repository.top / personal, repository.common_dir / "info/exclude")
    return [rule for file in files if file.is_file() for rule in _rules(file.read_bytes())]


def flattened(ignore_files: Mapping[str, bytes]) -> list[str]:
    """Rewrite each .gitignore to hold from the top. Deeper files come later, and so win."""
    rules = []
    for path in sorted(ignore_files, key=lambda path: path.count("/")):
        folder = os.path.dirname(path)
        for rule in _rules(ignore_files[path]):
            negation, pattern = ("!", rule[1:]) if rule.startswith("!") else ("", rule)
            name = pattern.removesuffix("\r").rstrip(" ").removesuffix("/")
            if name:
                below = pattern.removeprefix("/") if "/" in name else f"**/{pattern}"
                rules.append(f"{negation}{literal(folder)}/{below}" if folder else rule)
    return rules


def literal(path: str) -> str:
    """Return the rule that matches this one path."""
    return "/" + re.sub("[\r\n]", "?", re.sub(r"([\\*?\[ ])", r"\\\1", path))


def is_worktree(folder: Path) -> bool:
    """Tell another worktree of a repository from a submodule, whose `.git` is a file too."""
    link = (folder / ".git").read_bytes() if os.path.isfile(folder / ".git") else b""
    return os.path.basename(os.path.dirname(link.strip())) == b"worktrees"


def _rules(content: bytes) -> Iterator[str]:
    for line in os.fsdecode(content).removeprefix("\ufeff").split("\n"):
        if line.strip() and not line.startswith("#"):
            yield line
