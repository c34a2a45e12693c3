"""One test that must fail. If it passes, something has disarmed pytest or its assertions."""

from __future__ import annotations

import os
import sys
import types
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Any

import pytest

NAME = "test_until_canary"


def test_until_canary() -> None:
    """Return, and so pass, as soon as one way of failing does not work."""

    def nothing_raised() -> None:
        with pytest.raises(ValueError):
            pass

    probes: list[Callable[[], object]] = [nothing_raised, lambda: pytest.fail("")]
    if unittest := sys.modules.get("unittest"):
        case = unittest.TestCase()
        probes += [lambda: case.assertEqual(1, 2), lambda: case.assertTrue(False)]
    for probe in probes:
        with suppress(AssertionError, pytest.fail.Exception):
            probe()
            return
    if pytest.approx(1) != 2:
        raise AssertionError("the canary fails, as it must")


class CanaryModule(pytest.Module):
    def _getobj(self) -> types.ModuleType:
        module = types.ModuleType(NAME)
        vars(module).update({"__file__": str(self.path), NAME: test_until_canary})
        return module


class Hooks:
    """No conftest sees a file that does not exist. But the hooks that decide an outcome must."""

    def __init__(self, item: pytest.Item, folder: pytest.Collector) -> None:
        self._own, self._folders = item.session.gethookproxy(item.path), folder.ihook

    def __getattr__(self, name: str) -> Any:
        return getattr(
            self._folders if name in ("pytest_runtest_call", "pytest_pyfunc_call") else self._own, name
        )

    def pytest_runtest_makereport(self, **arguments: Any) -> Any:
        try:
            return self._folders.pytest_runtest_makereport(**arguments)
        except Exception:  # such as a screenshot on failure, by a fixture that the canary lacks
            return self._own.pytest_runtest_makereport(**arguments)


class Canary(pytest.Function):
    hooks: Any = None

    @property
    def ihook(self) -> Any:
        return self.hooks or super().ihook


def make(session: pytest.Session, last: pytest.Item | None) -> pytest.Item:
    """It stands beside the last test, so that the same conftest hooks see it."""
    parents = [node for node in last.listchain() if isinstance(node, pytest.Directory)] if last else []
    parent = parents[-1] if parents else session
    module = CanaryModule.from_parent(parent, path=parent.path / f"{NAME}.py")
    item = Canary.from_parent(module, name=NAME)
    item.fixturenames, item.hooks = [], Hooks(item, parent)
    if session.config.pluginmanager.hasplugin("rerunfailures"):
        item.add_marker(pytest.mark.flaky(reruns=0))
    return item


class Unlisted:
    """Keeps the canary from installed plugins when they compare what was collected with what will run.

    If the two differ, syrupy takes the run for a partial one, and lets unused snapshots pass.
    pytest-xdist's worker is registered later, so it is asked earlier, and still sees it.
    """

    def __init__(self) -> None:
        self._hidden: list[pytest.Item] = []

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._hidden = [item for item in session.items if isinstance(item, Canary)]
        session.items[:] = [item for item in session.items if not isinstance(item, Canary)]

    @pytest.hookimpl(wrapper=True, specname="pytest_collection_finish")
    def pytest_put_back(self, session: pytest.Session) -> Generator[None, None, None]:
        yield
        session.items += self._hidden


def hide_in_junit(path: str) -> None:
    from xml.etree import ElementTree

    path = os.path.expanduser(os.path.expandvars(path))
    with suppress(OSError, ElementTree.ParseError):
        document = ElementTree.parse(path)
        for suite in document.iter("testsuite"):
            for case in [case for case in suite if case.get("name") == NAME]:
                suite.remove(case)
                suite.set("tests", str(int(suite.get("tests", 1)) - 1))
                suite.set("failures", str(int(suite.get("failures", 0)) - len(case.findall("failure"))))
        document.write(path, encoding="utf-8", xml_declaration=True)
