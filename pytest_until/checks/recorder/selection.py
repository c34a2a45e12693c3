"""Collect and order the tests that the parent asked for, each with its clock, and the canary last."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import pytest

from . import canary, tracebacks
from .about import ABOUT
from .facts import Observer
from .first_look import FirstLook
from .goal import Goal
from .quick_run import QuickRun

LONG_OPERAND = 200


class Selection:
    """Works wherever tests are collected: in the one process, or in each pytest-xdist worker."""

    def __init__(self, config: pytest.Config, order: dict[str, Any], record: Callable[..., None]) -> None:
        self._config, self._order, self._record = config, order, record
        self._goal, self._observer = Goal(config, order), Observer(config, order)
        self._ignored = {config.rootpath / path for path in order["ignore"]}
        self._files = None if order["files"] is None else {config.rootpath / path for path in order["files"]}
        self._folders = {folder for file in self._files or () for folder in file.parents}
        self._left_out = set(order["left_out"])
        self._found: list[pytest.Item] = []
        self._names: dict[pytest.Item, str] = {}
        self._listing: dict[str, Any] = {}
        self._has_red_collector = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        config, order = self._config, self._order
        paths = [str(config.rootpath / path) for path in order["paths"]] or self._goal.paths_to_collect()
        config.args = paths if config.option.pyargs and not order["paths"] else self._narrowed(paths)
        if self._goal.keyword or order["paths"]:
            config.option.keyword = self._goal.keyword_to_run()
        config.option.continue_on_collection_errors = True
        config.option.tbstyle = "short"
        self._observer.begin()

    def _narrowed(self, paths: list[str]) -> list[str]:
        """Only what the whole run would collect, so that a part of it never runs what the user left out."""
        if self._files is None:
            return paths
        wanted = self._folders | self._files
        return [path for path in paths if Path(os.path.abspath(path)) in wanted]

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        unwanted = (
            self._files is not None
            and collection_path not in self._files
            and collection_path not in self._folders
        )
        return unwanted or collection_path in self._ignored or None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        if collector.path in self._ignored and not isinstance(collector, pytest.Session):
            vars(collector)["collect"] = list  # a path that is named is not subject to ignoring
        timed = isinstance(collector, pytest.File)
        if timed:
            self._record("running", collector.nodeid, None, self._goal.may_hold(collector.nodeid))
        began = time.monotonic()
        report = yield
        report.until = {"goal": self._goal.may_hold(collector.nodeid)} if report.failed else {}
        self._has_red_collector |= report.until.get("goal", False)
        if timed:
            self._record("collected", collector.nodeid, time.monotonic() - began)
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, collector: pytest.Collector, name: str) -> list[pytest.Item] | None:
        return [] if self._left_out and f"{collector.nodeid}::{name}" in self._left_out else None

    def pytest_collection_finish(self) -> None:
        if not getattr(self._config.option, "xmlpath", None):
            self._config.option.tbstyle = "no"  # ours are quicker

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._found.append(item)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        names = {item: item.nodeid for item in items}  # pytest-xdist adds its groups to node ids
        self._goal.learn_keyword(items)
        yield
        self._names = names = {item: names.get(item, item.nodeid) for item in items}
        items[:] = [item for item in items if self._goal.runs(names[item])]
        self._observer.collected(items)
        running = set(items)
        self._listing = {
            "ids": [names[item] for item in dict.fromkeys([*self._found, *items]) if item in running],
            "named": [names[item] for item in items if self._goal.names(names[item])],
            "selected": self._goal.selected,
            "found": len(self._found),
            "marked_off": [
                names[item] for item in items if self._order["collect_only"] and _is_marked_off(item)
            ],
        }
        self._record("listing", self._listing)
        last = items[-1] if items and self._order["rest"] != "if-red" else None
        items[:] = [] if self._order["collect_only"] else [*self._chosen(items), canary.make(session, last)]
        for item in items:
            self._set_clock(item)
        if self._order["lead_s"] and not hasattr(self._config, "workerinput"):
            self._config.pluginmanager.register(self._first_look(items[:-1]))

    def _first_look(self, items: list[pytest.Item]) -> FirstLook:
        def record() -> None:
            marked_off = [self._names[item] for item in items if _is_marked_off(item)]
            self._record("partial", marked_off, any(item.stash[ABOUT]["goal"] for item in items))

        is_red = self._order["red"] or self._has_red_collector
        return FirstLook(self._order, items, is_selected=self._goal.selected, is_red=is_red, record=record)

    def _chosen(self, items: list[pytest.Item]) -> list[pytest.Item]:
        order, names = self._order, self._names
        wanted = set(order["first"])
        # An id that changes from run to run is not found, so its whole function stands in for it.
        functions = {nodeid.partition("[")[0] for nodeid in wanted - set(names.values())}
        first = {
            item
            for item in items
            if names[item] in wanted
            or not functions.isdisjoint((names[item].partition("[")[0], names[item].partition("::")[0]))
        }
        if order["rest"] == "before":
            items = items[: max((n + 1 for n, item in enumerate(items) if item in first), default=0)]
        elif order["rest"] == "none":
            items = [item for item in items if item in first]
        elif order["rest"] == "if-red":
            rank = {file: n for n, file in enumerate(order["files"] or ())}
            items = sorted(items, key=lambda item: rank.get(names[item].partition("::")[0], 0))
            if not hasattr(self._config, "workerinput"):
                self._config.pluginmanager.register(QuickRun(order, {item.nodeid for item in first}))
        done = set(order["done"])
        return [item for item in items if names[item] not in done]

    def _set_clock(self, item: pytest.Item) -> None:
        name = self._names.get(item, item.nodeid)
        limit = self._order["limit"] or self._order["limits"].get(name, self._order["default_limit"])
        if own := item.get_closest_marker("timeout"):
            limit = (own.args or [own.kwargs.get("timeout")])[0] or limit
        elif self._config.pluginmanager.hasplugin("timeout"):
            # Under pytest-timeout's own setting a test keeps that; the parent's clock follows it.
            if configured := float(self._config.getini("timeout") or 0):
                limit = self._order["limit"] or configured
            else:
                item.add_marker(pytest.mark.timeout(limit))
        item.stash[ABOUT] = {"id": name, "goal": self._goal.has(name), "limit": float(limit)}

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        about = item.stash.get(ABOUT, {})
        self._record("running", item.nodeid, about.get("limit"), about.get("goal", True))
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, Any]:
        report = yield
        report.until = item.stash.get(ABOUT, {})
        # Doctests, missing fixtures and other plugins' items explain themselves.
        if (
            report.failed
            and call.excinfo
            and hasattr(report.longrepr, "chain")
            and isinstance(item, pytest.Function)
        ):
            report.until = {**report.until, "traceback": tracebacks.short(call.excinfo.value)}
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_assertrepr_compare(self, left: Any, right: Any) -> Generator[None, object, object]:
        """Values are shown whole, so that secrets can be masked. But a diff of long ones takes minutes."""
        if any(
            type(side) in (list, tuple, dict, set, bytes) and len(side) > LONG_OPERAND
            for side in (left, right)
        ):
            vars(self._config)["get_verbosity"] = lambda *kind: 0
        try:
            return (yield)
        finally:
            vars(self._config).pop("get_verbosity", None)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        facts = self._observer.facts()
        self._record("facts", facts)
        getattr(self._config, "workeroutput", {})["until"] = {"facts": facts, "listing": self._listing}


def _is_marked_off(item: pytest.Item) -> bool:
    """Tell, without running it, whether a test is sure to be skipped or xfailed."""
    for mark in item.iter_markers():
        conditions = mark.args or [mark.kwargs.get("condition", True)]
        if mark.name == "skip" or (
            mark.name in ("skipif", "xfail") and any(c and not isinstance(c, str) for c in conditions)
        ):
            return True
    return any(
        getattr(getattr(item, owner, None), "__unittest_skip__", False) is True
        for owner in ("cls", "function")
    )
