"""A pytest plugin for the project's interpreter: it notes the lines that each test runs.

It is copied out of this package, so it imports only pytest and the standard library. PYTEST_DONT_REWRITE
"""

import inspect
import json
import os
import sys
import threading
from collections import defaultdict
from collections.abc import Generator
from pathlib import Path
from types import FrameType
from typing import Any

import pytest

MOST_EVENTS = 300_000  # for one test; after that it runs at its own speed
STARTS_A_PROCESS = {"subprocess.Popen", "os.system", "os.fork", "os.forkpty", "os.posix_spawn", "os.exec"}
FOLDER = Path(os.environ.pop("PYTEST_UNTIL_TRACER", ""))


class Junk:
    """What one sabotaged function returns. It puts up with most uses, and equals only itself."""

    asked = 0

    def __bool__(self) -> bool:
        self.asked += 1
        return self.asked % 1000 > 0  # so that a loop which waits for false comes to an end

    def _itself(self, *args: object, **keywords: object) -> "Junk":
        return self

    __call__ = __getattr__ = __getitem__ = __enter__ = __add__ = __sub__ = __mul__ = _itself

    def __exit__(self, *error: object) -> None:
        return None

    def __iter__(self) -> Any:
        return iter(())


class Trace:
    """One test's lines, in the project's functions. What runs while a module is imported is left out."""

    def __init__(self, root: str) -> None:
        self._root, self._events, self._imports = root + os.sep, 0, 0
        self.lines: dict[str, set[tuple[str, int]]] = {"setup": set(), "call": set()}
        self.phase, self.started_a_process = "setup", False

    def on_call(self, frame: FrameType, event: str, arg: object) -> Any:
        code = frame.f_code
        self._count()
        if code.co_name == "_find_and_load":
            self._imports += 1
            return self._in_import
        is_local = code.co_filename.startswith(self._root) and "-packages/" not in code.co_filename
        return (
            self._on_line if is_local and not self._imports and code.co_flags & inspect.CO_OPTIMIZED else None
        )

    def _in_import(self, frame: FrameType, event: str, arg: object) -> Any:
        self._imports -= event == "return"
        return self._in_import

    def _on_line(self, frame: FrameType, event: str, arg: object) -> Any:
        if event == "line":
            self.lines[self.phase].add((frame.f_code.co_filename[len(self._root) :], frame.f_lineno))
            self._count()
        return self._on_line

    def _count(self) -> None:
        self._events += 1
        if self._events > MOST_EVENTS:
            sys.settrace(None)

    def answer(self) -> dict[str, Any]:
        is_whole = self._events <= MOST_EVENTS and not self.started_a_process
        return {"whole": is_whole, **{phase: list(lines) for phase, lines in self.lines.items()}}


class Tracer:
    def __init__(self, request: dict[str, Any]) -> None:
        self._request, self._traced = request, set(request["functions"])
        self._trace: Trace | None = None
        self._answers: dict[str, Any] = {}
        sys.addaudithook(self._audit)

    def _audit(self, event: str, args: object) -> None:
        if self._trace and event in STARTS_A_PROCESS:
            self._trace.started_a_process = True

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, Any, Any]:
        is_traced = item.nodeid.partition("[")[0] in self._traced
        self._trace = Trace(self._request["root"]) if is_traced else None
        return (yield from self._during(item, "setup"))

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, Any, Any]:
        return (yield from self._during(item, "call"))

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, Any, Any]:
        return (yield from self._during(item, "setup"))

    def _during(self, item: pytest.Item, phase: str) -> Generator[None, Any, Any]:
        if not (trace := self._trace):
            return (yield)
        trace.phase, earlier = phase, sys.gettrace()
        vars(sys)["_until_junk"] = [defaultdict(Junk)]  # only sabotaged source looks for it
        threading.settrace(trace.on_call)
        sys.settrace(trace.on_call)
        try:
            return (yield)
        finally:
            sys.settrace(earlier)
            threading.settrace(earlier)
            vars(sys).pop("_until_junk", None)
            self._answers[item.nodeid] = trace.answer()

    def pytest_sessionfinish(self) -> None:
        (FOLDER / f"lines-{os.getpid()}.json").write_text(json.dumps(self._answers))


def pytest_configure(config: pytest.Config) -> None:
    if FOLDER.name:
        # A pytest that a test starts may have another sys.path, and not find these plugins.
        plugins = os.environ.get("PYTEST_PLUGINS", "").split(",")
        os.environ["PYTEST_PLUGINS"] = ",".join(name for name in plugins if not name.startswith("_until_"))
        config.pluginmanager.register(Tracer(json.loads((FOLDER / "request.json").read_bytes())))
