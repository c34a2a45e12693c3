"""What pytest really loaded, and where the code that ran came from. Paths are from the project's root."""

from __future__ import annotations

import filecmp
import os
import re
import sys
import time
from contextlib import suppress
from importlib.machinery import EXTENSION_SUFFIXES
from typing import Any

import pytest

FACTS = ("import_roots", "strays", "installed", "stale", "modules", "binaries", "edited_libraries")


class Observer:
    def __init__(self, config: pytest.Config, order: dict[str, Any]) -> None:
        self._config, self._order, self._root = config, order, str(config.rootpath)
        # A remote worker has its own copy of the tree.
        self._top = os.path.normpath(os.path.join(self._root, order["up_to_top"])) + os.sep
        self._watched = {os.path.normpath(os.path.join(self._root, path)) for path in order["watch"]}
        self._names = {os.path.basename(path) for path in self._watched}
        self._readers: set[tuple[str, str]] = set()
        self._tests: set[str] = set()
        self._doctests: set[str] = set()
        self._began = time.time_ns()

    def begin(self) -> None:
        if self._watched:  # the hook slows everything a little
            sys.addaudithook(self._audit)

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        """Note whose code opens a watched file: a test's, the source's, or neither's."""
        if (
            event != "open"
            or isinstance(args[0], int)
            or os.path.basename(os.fsdecode(args[0])) not in self._names
        ):
            return
        path = os.path.abspath(os.fsdecode(args[0]))
        if path in self._watched:
            frame: Any = sys._getframe(1)
            while frame and not self._is_local(frame.f_code.co_filename):
                frame = frame.f_back
            self._readers.add(
                (self._relative(path), self._relative(frame.f_code.co_filename) if frame else "")
            )

    def collected(self, items: list[pytest.Item]) -> None:
        for path, kind in {(item.path, type(item)) for item in items}:
            if issubclass(kind, pytest.Function) or path.suffix not in (".py", ".pyi"):
                self._tests.add(self._relative(str(path)))
            elif issubclass(kind, pytest.DoctestItem):
                self._doctests.add(self._relative(str(path)))

    def facts(self) -> dict[str, list[Any]]:
        manager = self._config.pluginmanager
        installed = [plugin for plugin, _ in manager.list_plugin_distinfo()]
        plugins = [
            vars(p).get("__file__")
            for p in manager.get_plugins()
            if type(p) is type(sys) and p not in installed
        ]
        loaded = [
            str(path) for path in (*plugins, self._config.inipath) if path and self._is_local(str(path))
        ]
        facts: dict[str, set[Any]] = {name: set() for name in FACTS}
        facts["binaries"].update(map(self._relative, filter(self._is_local, _mapped_libraries())))
        for name, module in list(sys.modules.items()):
            file = (
                vars(module).get("__file__")
                if isinstance(module, type(sys)) and type(module) is type(sys)
                else None
            )
            is_library = isinstance(file, str) and not self._trace(name, _absolute(file), facts)
            if file and is_library and self._was_edited(name, file):
                facts["edited_libraries"].add((_base(name, file), file))
        return {
            "tests": sorted(self._tests),
            "doctests": sorted(self._doctests),
            "loaded": [self._relative(path) for path in loaded],
            "readers": sorted(self._readers),
            **{name: sorted(values) for name, values in facts.items()},
        }

    def _was_edited(self, name: str, file: str) -> bool:
        """Tell whether a library's file was written since the run began, and not by these tests."""
        with suppress(OSError):
            if self._order["since"] < os.stat(file).st_mtime_ns < self._began:
                is_ours = name.startswith(("_until", "pytest_until"))
                return not is_ours and (_base(name, file) in self._order["sys_path"] or is_installed(file))
        return False

    def _trace(self, name: str, file: str, facts: dict[str, set[Any]]) -> bool:
        """Note where a module came from. Tell whether it is the project's."""
        package = name.partition(".")[0]
        home = next((root for top, root in self._order["homes"] if file.startswith(top + os.sep)), None)
        if package not in self._order["packages"] and not (home or file.startswith(self._top)):
            return False
        base, is_binary = _base(name, file), file.endswith(tuple(EXTENSION_SUFFIXES))
        if self._is_local(file):
            facts["binaries" if is_binary else "modules"].add(self._relative(file))
            if package in self._order["packages"]:
                facts["import_roots"].add(self._relative(base))
        elif home and not is_installed(file) and not package.startswith("_until"):
            facts["strays"].add(os.path.relpath(base, home))
        elif package in self._order["packages"] and package not in sys.stdlib_module_names:
            ours = os.path.join(self._root, self._order["packages"][package], os.path.relpath(file, base))
            if is_binary:  # some build backends put it among the installed packages
                facts["binaries"].add(self._relative(file))
            elif os.path.isfile(ours) and os.path.isfile(file):
                facts["installed" if filecmp.cmp(ours, file, shallow=False) else "stale"].add((package, base))
        else:
            return False
        return True

    def _is_local(self, file: str) -> bool:
        return file.startswith(self._top) and not is_installed(file)

    def _relative(self, path: str) -> str:
        inside = path.startswith(self._root + os.sep)
        return path[len(self._root) + 1 :] if inside else os.path.relpath(path, self._root)


def _absolute(file: str) -> str:
    return file if file.startswith("/") and "/." not in file else os.path.abspath(file)


def _base(name: str, file: str) -> str:
    """Return the folder from which a module was imported."""
    # A library may have a second name of another depth, as `_pytest._py.path` is also `py.path`.
    if packages := re.match(r".*/(site|dist)-packages(?=/)", file):
        return packages[0]
    for _ in range(name.count(".") + 1 + os.path.basename(file).startswith("__init__.")):
        file = os.path.dirname(file)
    return file


def _mapped_libraries() -> set[str]:
    """What ctypes, cffi or an extension loaded is in no module. Only Linux lists it."""
    with suppress(OSError), open("/proc/self/maps", errors="surrogateescape") as maps:
        rows = (line.rstrip("\n").split(None, 5) for line in maps)
        return {
            row[5] for row in rows if row[5:] and "x" in row[1] and row[5] != os.path.realpath(sys.executable)
        }
    return set()


def is_installed(file: str) -> bool:
    return (
        "/site-packages/" in file
        or "/dist-packages/" in file
        or file.startswith(os.path.dirname(os.__file__))
    )
