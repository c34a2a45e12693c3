"""A quick run: the targets, then, if one of them is red, guards for as long as there is time."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator
from typing import Any

import pytest

OVERHEAD_S = 0.001  # pytest's own, for each test


class Allowance:
    """Time for tests that a red answer does not need. It runs from the first one that asks."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._end = seconds, 0.0

    def admits(self, cost: float) -> bool:
        self._end = self._end or time.monotonic() + self._seconds
        return time.monotonic() + cost <= self._end


class QuickRun:
    def __init__(self, order: dict[str, Any], targets: set[str]) -> None:
        self._order, self._targets = order, targets
        self._red: bool = order["red"]
        self._red_causes: set[str] = set()
        self._repeats, self._guards = Allowance(order["guards_s"]), Allowance(order["guards_s"])

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed and report.nodeid in self._targets:
            self._red = True
            self._red_causes.add(self._cause(report.nodeid))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        *items, canary = session.items
        first = sorted(self._in_file_order(items) or self._leaders_first(items), key=self._is_slow)
        self._run(first, canary, self._is_worth_repeating)
        if self._red:
            done = set(first)
            guards = [item for item in items if item not in done]
            self._run(guards, canary, lambda item: self._guards.admits(self._cost(item)))
        canary.ihook.pytest_runtest_protocol(item=canary, nextitem=None)
        return True

    def _in_file_order(self, items: list[pytest.Item]) -> list[pytest.Item]:
        """A target may need the tests before it in its file. Return them all, if there is time."""
        last = {item.path: n for n, item in enumerate(items) if item.nodeid in self._targets}
        leading = [item for n, item in enumerate(items) if n <= last.get(item.path, -1)]
        seconds = sum(self._cost(item) + OVERHEAD_S for item in leading if item.nodeid not in self._targets)
        return leading if seconds <= self._order["guards_s"] else []

    def _leaders_first(self, items: list[pytest.Item]) -> list[pytest.Item]:
        """One target of each cause goes first: while that one fails, the others hold no news."""
        targets = sorted((item for item in items if item.nodeid in self._targets), key=self._is_slow)
        leaders = set({self._cause(item.nodeid): item for item in reversed(targets)}.values())
        return sorted(targets, key=lambda item: item not in leaders)

    def _run(
        self, items: list[pytest.Item], canary: pytest.Item, wanted: Callable[[pytest.Item], bool]
    ) -> None:
        """pytest must be told each test's successor beforehand, to know which fixtures to keep."""
        chosen: Generator[pytest.Item, None, None] = (item for item in items if wanted(item))
        item = next(chosen, None)
        while item:
            following = next(chosen, None)
            # The canary stands apart from every fixture, so anything may follow in its place.
            if following and self._is_slow(following) and following.nodeid in self._targets:
                item.config.hook.pytest_runtest_protocol(item=item, nextitem=canary)
                item = following if wanted(following) else None
            else:
                item.config.hook.pytest_runtest_protocol(item=item, nextitem=following or canary)
                item = following

    def _is_worth_repeating(self, item: pytest.Item) -> bool:
        if self._red and self._is_slow(item):
            return False
        return self._cause(item.nodeid) not in self._red_causes or self._repeats.admits(self._cost(item))

    def _cost(self, item: pytest.Item) -> float:
        return float(self._order["costs"].get(item.nodeid, 0))

    def _is_slow(self, item: pytest.Item) -> bool:
        return bool(self._cost(item) > self._order["slow_s"])

    def _cause(self, nodeid: str) -> str:
        return str(self._order["causes"].get(nodeid) or nodeid)
