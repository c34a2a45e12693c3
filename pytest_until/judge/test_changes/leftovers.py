"""A pytest plugin for the project's interpreter: it notes what tests leave behind for later ones.

A false alarm costs only time, so whatever it cannot see into counts as left behind.
It is copied out of this package, so it imports only pytest and the standard library. PYTEST_DONT_REWRITE
"""

import builtins
import gc
import importlib
import io
import json
import locale
import logging
import operator
import os
import random
import sys
import threading
import types
import weakref
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

FOLDER = Path(os.environ.pop("PYTEST_UNTIL_LEFTOVERS", ""))
MOST_OBJECTS = 300_000
ABSENT = object()
ATOMS = (str, bytes, int, float, complex, bool, type(None))
SEALED = (types.ModuleType, types.CodeType, types.FrameType, weakref.ref, io.TextIOWrapper, type(os.environ))
PLAIN_DATA = {"builtins", "collections", "datetime", "decimal", "fractions", "pathlib", "re", "uuid"}
RUNNERS = {"_pytest", "pytest", "pluggy", "warnings", "_warnings", "_py_warnings", "__main__"}
# Python, unittest and pytest keep their own books under these names.
BOOKKEEPING = {
    *("__builtins__", "__spec__", "__loader__", "__warningregistry__", "__slotnames__", "_abc_impl"),
    *("__annotations__", "__annotations_cache__", "__annotate_func__", "__import__", "import_module"),
    *("_class_cleanups", "_classSetupFailed", "tearDown_exceptions", "stdin", "stdout", "stderr"),
}
REACHES_OUTSIDE = {
    *("subprocess.Popen", "os.system", "os.fork", "os.forkpty", "os.posix_spawn", "os.exec", "os.kill"),
    *("socket.connect", "socket.bind", "socket.sendto"),
}
# For each event that changes a file: the places of its paths among the arguments, and of a folder's handle.
CHANGES_FILES = {
    **dict.fromkeys(("os.remove", "os.rmdir"), ((0,), 1)),
    **dict.fromkeys(("os.mkdir", "os.chmod"), ((0,), 2)),
    **dict.fromkeys(("os.truncate", "os.utime", "shutil.rmtree", "sqlite3.connect", "open"), ((0,), None)),
    **dict.fromkeys(("os.link", "os.symlink"), ((1,), None)),
    "os.rename": ((0, 1), None),
}


def _same(one: object, other: object) -> bool:
    return one is other or (type(one) is type(other) and type(one) in ATOMS and one == other)


def _package(kind: type) -> str:
    return str(getattr(kind, "__module__", "")).partition(".")[0]


class Memory:
    """The project's objects all the way down, and the names in the libraries' modules and classes."""

    def __init__(self, root: str) -> None:
        self._root = root + os.sep
        self._modules: set[str] = set()
        self._namespaces: dict[int, tuple[Any, dict[str, Any], bool]] = {}
        self._objects: dict[int, tuple[object, list[Any]]] = {}

    def is_local(self, file: object) -> bool:
        return isinstance(file, str) and file.startswith(self._root) and "-packages/" not in file

    def _is_projects(self, kind: type) -> bool:
        return self.is_local(getattr(sys.modules.get(getattr(kind, "__module__", "")), "__file__", None))

    def add_modules(self) -> None:
        """Remember the modules whose import has ended since the last call."""
        for name in sys.modules.keys() - self._modules:
            module = sys.modules[name]
            names = vars(module) if type(module) is types.ModuleType else {}
            if getattr(names.get("__spec__"), "_initializing", False):
                continue
            self._modules.add(name)
            if self.is_local(names.get("__file__")):
                self.add(self._add_namespace(module, own=True))
            elif names and name.partition(".")[0] not in RUNNERS and not name.startswith("_until"):
                for value in self._add_namespace(module, own=False):
                    if issubclass(type(value), type) and _package(value) not in RUNNERS:
                        self._add_namespace(value, own=False)

    def _add_namespace(self, owner: Any, *, own: bool) -> list[Any]:
        if id(owner) in self._namespaces:
            return []
        names = dict(vars(owner))
        self._namespaces[id(owner)] = (owner, names, own)
        return [value for name, value in names.items() if name not in BOOKKEEPING]

    def add(self, values: Iterable[object]) -> bool:
        """Remember all that these values hold. Tell whether it is all plain data, or the project's."""
        waiting: list[Any] = list(values)
        plain = True
        while waiting and len(self._objects) <= MOST_OBJECTS:
            value = waiting.pop()
            kind = type(value)
            if kind in ATOMS or id(value) in self._objects or value is sys.modules:
                continue
            if issubclass(kind, type):
                waiting += self._add_namespace(value, own=True) if self._is_projects(value) else ()
                continue
            plain = plain and (_package(kind) in PLAIN_DATA or self._is_projects(kind))
            if not issubclass(kind, SEALED) and _package(kind) not in RUNNERS:
                self._objects[id(value)] = (value, parts := self._parts(value))
                waiting += parts
        return plain

    def _parts(self, value: Any) -> list[Any]:
        kind = type(value)
        if kind is dict:
            return [*value, *value.values()]
        if kind is types.FunctionType:
            if not self.is_local(value.__code__.co_filename):
                return [vars(value).get("__wrapped__"), vars(value).get("registry")]
            return [value.__code__, value.__defaults__, value.__kwdefaults__, value.__closure__, vars(value)]
        if issubclass(kind, logging.Logger):
            return [value.level, value.disabled, value.propagate]
        with suppress(AttributeError):  # an instance's dictionary is made when it is first asked for
            object.__getattribute__(value, "__dict__")
        return [*gc.get_referents(value), _contents(value)]

    def difference(self) -> str:
        if len(self._objects) > MOST_OBJECTS:
            return "the project holds too many objects to compare"
        for owner, names, own in self._namespaces.values():
            if name := _rebound(names, vars(owner), own=own):
                return f"{owner.__name__}.{name} changed"
        for value, parts in self._objects.values():
            now = self._parts(value)
            if len(now) != len(parts) or not all(map(_same, now, parts)):
                return f"a {type(value).__name__} changed"
        return ""


def _contents(value: Any) -> object:
    """Return what an object that is written in C holds, as far as it shows that."""
    package = _package(type(value))
    with suppress(Exception):
        if package == "sqlite3":
            return value.total_changes
        if package == "itertools":
            return repr(value)
        if package in ("random", "_io"):
            return hash(value.getstate() if package == "random" else value.getvalue())
        return hash(memoryview(value).tobytes())
    return None


def _rebound(before: Mapping[str, Any], now: Mapping[str, Any], *, own: bool) -> str:
    if len(before) == len(now) and all(map(operator.is_, before.values(), now.values())):
        return ""
    for name in {*before, *now} - BOOKKEEPING:
        old, new = before.get(name, ABSENT), now.get(name, ABSENT)
        if _same(old, new) or (old is ABSENT and isinstance(new, types.ModuleType)):
            continue
        # A library fills in its private names, and its empty ones, when it is first used.
        is_setting = old is not None and old is not ABSENT and not name.startswith("_")
        if own or is_setting or callable(old) or (old is ABSENT and before.get("__name__") == "builtins"):
            return name
    return ""


def _process() -> dict[str, object]:
    decimal = sys.modules.get("decimal")
    context = decimal and decimal.getcontext()
    return {
        "the environment": {
            name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"
        },
        "the working folder": os.getcwd(),
        "the locale": locale.setlocale(locale.LC_ALL),
        "the recursion limit": sys.getrecursionlimit(),
        "the threads": {thread for thread in threading.enumerate() if "pytest_timeout" not in thread.name},
        "logging": (logging.root.level, logging.root.manager.disable),
        "decimal arithmetic": (context.prec, context.rounding) if context else (28, "ROUND_HALF_EVEN"),
        "the random numbers": "pytest_randomly" in sys.modules or random.getstate(),
    }


class Leftovers:
    def __init__(self, config: pytest.Config, request: dict[str, Any]) -> None:
        self._request, self._watched = request, set(request["functions"])
        self._memory, self._shared = Memory(request["root"]), Memory(request["root"])
        self._before: dict[str, object] = {}
        self._loaded: dict[str, object] = {}
        self._path: list[str] = []
        self._temporary = [
            os.devnull,
            str(config.cache._cachedir) if hasattr(config, "cache") else os.devnull,
        ]
        self._active, self._found = False, ""
        self._fixtures: list[object] = []  # the values of shared ones
        self._others_ran = False  # tests that are not watched

    def _note(self, what: str) -> None:
        self._found = self._found or what

    def _compare(self) -> None:
        now = _process()
        self._note(next((f"{name} changed" for name in now if now[name] != self._before[name]), ""))
        if any(sys.modules.get(name) is not module for name, module in self._loaded.items()):
            self._note("a module was replaced")
        if self._path and (sys.path != self._path or sys.modules.keys() - self._loaded.keys()):
            self._note("sys.path changed" if sys.path != self._path else self._stand_in())
        self._note(self._found or self._memory.difference() or self._shared.difference())

    def _stand_in(self) -> str:
        """Name a module of the project's that was put in place, and not imported."""
        packages = self._request["packages"]
        for name in sys.modules.keys() - self._loaded.keys():
            if name.partition(".")[0] in packages and not getattr(sys.modules[name], "__spec__", None):
                return f"{name} has a stand-in"
        return ""

    def _following(self, importer: Callable[..., Any]) -> Callable[..., Any]:
        """A module must be remembered as it was imported, before its importer can patch it."""

        def follow(*args: Any, **keywords: Any) -> Any:
            module = importer(*args, **keywords)
            if self._memory.is_local(sys._getframe(1).f_code.co_filename):
                self._memory.add_modules()
            return module

        return follow

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        if isinstance(collector, pytest.Module) and not self._before:
            for statement in self._request["usual_imports"]:
                with suppress(Exception, pytest.skip.Exception):  # then it is watched like a new one
                    exec(statement, {})
            self._memory.add_modules()
            self._before, self._loaded = _process(), dict(sys.modules)
            vars(builtins)["__import__"] = self._following(builtins.__import__)
            vars(importlib)["import_module"] = self._following(importlib.import_module)
            sys.addaudithook(self._audit)
        self._active = isinstance(collector, pytest.Module)
        try:
            return (yield)
        finally:
            self._active = False

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        changed = self._request["names"].get(item.nodeid.partition("::")[0], ())
        if item.nodeid.partition("[")[0] not in self._watched:
            for name in set(getattr(item, "fixturenames", ())).intersection(changed):
                self._note(f"{item.nodeid} uses the fixture {name}")

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if self._before:
            self._compare()
            self._memory.add_modules()
            self._path, self._loaded = list(sys.path), dict(sys.modules)
        if factory := getattr(session.config, "_tmp_path_factory", None):
            self._temporary.append(str(factory.getbasetemp()))

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, Any, Any]:
        value = yield
        if fixturedef.scope != "function" and _package(type(value)) not in RUNNERS:
            if self._active:
                self._compare()  # it stays set up for the tests that follow
            self._fixtures.append(value)
            if not self._shared.add([value]):
                self._note(f"the shared fixture {fixturedef.argname} cannot be compared")
        return value

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self) -> None:
        if self._active:
            self._note(self._found or self._shared.difference())

    def _look_again(self) -> None:
        """What other tests have left is no doing of the watched ones."""
        self._memory, self._shared = Memory(self._request["root"]), Memory(self._request["root"])
        self._memory.add_modules()
        self._shared.add(self._fixtures)
        self._before, self._path, self._loaded = _process(), list(sys.path), dict(sys.modules)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, Any, Any]:
        function = item.nodeid.partition("[")[0]
        if self._others_ran and function in self._watched:
            self._look_again()
        self._active = function in self._watched
        self._others_ran = not self._active
        try:
            return (yield)
        finally:
            if self._active and not (nextitem and nextitem.nodeid.startswith(f"{function}[")):
                self._compare()
            self._active = False

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if not self._active:
            return
        if event in ("tempfile.mkstemp", "tempfile.mkdtemp"):
            self._temporary.append(os.path.realpath(os.fsdecode(args[0])))
        elif event in REACHES_OUTSIDE:
            self._note(f"it reaches outside the process ({event})")
        elif event in CHANGES_FILES and (event != "open" or args[2] & (os.O_WRONLY | os.O_RDWR)):
            places, handle = CHANGES_FILES[event]
            if handle is None or args[handle] in (None, -1):  # `shutil.rmtree` was seen by its own event
                for path in (args[place] for place in places if not self._is_its_own(event, args[place])):
                    self._note(f"it changes the file {path}")

    def _is_its_own(self, event: str, given: Any) -> bool:
        if isinstance(given, int) or given == ":memory:":
            return True
        path = os.path.realpath(os.fsdecode(given))
        return (
            "__pycache__" in path
            or any(f"{path}/".startswith(f"{folder}/") for folder in self._temporary)
            or (event in ("open", "os.mkdir") and os.path.isdir(path))  # a file with no name, or no change
        )

    def pytest_sessionfinish(self) -> None:
        found = self._found if self._before else "no module was collected"
        (FOLDER / f"leftovers-{os.getpid()}.json").write_text(json.dumps(found))


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    if FOLDER.name:
        config.pluginmanager.register(Leftovers(config, json.loads((FOLDER / "request.json").read_bytes())))
