"""Folders that tools fill and can fill again: caches, and environments of installed packages."""

import os
from pathlib import Path

CACHES = frozenset({"__pycache__", ".hypothesis", ".sprint", ".benchmarks", ".pytest_cache", ".git"})
ENVIRONMENTS = frozenset({"node_modules", ".tox", ".nox", ".pixi", ".direnv"})
MARKERS = ("CACHEDIR.TAG", "pyvenv.cfg", "conda-meta/history")


def is_environment(folder: Path) -> bool:
    return folder.name in ENVIRONMENTS or any(os.path.exists(folder / name) for name in MARKERS[1:])


def is_cache(folder: Path) -> bool:
    return folder.name in CACHES or os.path.exists(folder / MARKERS[0])
