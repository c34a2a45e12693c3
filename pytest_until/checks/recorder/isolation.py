"""In a copy of the project, hide the modules that only the user's tree has.

An editable install finds them there, so a test would pass on a tree that lacks the code it imports.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

from .facts import is_installed


class OnlyThisCopy:
    """Asks the finders that come after it, and refuses what they find in the user's tree alone."""

    def __init__(self, top: str, homes: list[str]) -> None:
        self._top, self._homes = top + os.sep, [home + os.sep for home in homes]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        finders = (f for f in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(f, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        if spec and spec.origin and self._is_missing_here(spec.origin):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return spec

    def _is_missing_here(self, file: str) -> bool:
        home = next((home for home in self._homes if file.startswith(home)), None)
        if not home or file.startswith(self._top) or is_installed(file):
            return False
        return not os.path.exists(self._top + file[len(home) :])


def begin(root: str, order: dict[str, Any]) -> None:
    top = os.path.normpath(os.path.join(root, order["up_to_top"]))
    homes = [home for home, _ in order["homes"] if home != top]
    if homes and PathFinder in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), OnlyThisCopy(top, homes))
