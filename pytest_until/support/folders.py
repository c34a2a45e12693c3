"""Tell caches and environments from other folders, and move paths from one folder to another."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

CACHES = frozenset({"__pycache__", ".hypothesis", ".sprint", ".benchmarks", ".pytest_cache", ".git"})
ENVIRONMENTS = frozenset({"node_modules", ".tox", ".nox", ".pixi", ".direnv"})
MARKERS = ("CACHEDIR.TAG", "pyvenv.cfg", "conda-meta/history")


def is_environment(folder: Path) -> bool:
    return folder.name in ENVIRONMENTS or any(os.path.exists(folder / name) for name in MARKERS[1:])


def is_cache(folder: Path) -> bool:
    return folder.name in CACHES or os.path.exists(folder / MARKERS[0])


def replace_path(text: str, moves: Mapping[Path, Path]) -> str:
    """Rewrite the paths in a text that lie in one of these folders. The deepest folder counts."""
    folders = "|".join(map(re.escape, sorted(map(str, moves), key=len, reverse=True)))
    return re.sub(rf"(?:{folders})(?![\w-]|\.\w)", lambda found: str(moves[Path(found[0])]), text)
