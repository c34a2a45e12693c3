"""A first look at the start: the suite in its order for a moment, then only tests that may be targets."""

from __future__ import annotations

import math
import signal
import time
from collections.abc import Callable, Generator, Iterator
from typing import Any

import pytest

from .about import ABOUT

MORE_TARGETS_S = 1.0  # once one is known
OVERSTAY_S = 2.0  # a test is interrupted only when it is this late
SHORT_LIMIT_S = 10  # with no more than this, a test is left to its own clock


class FirstLook:
    """A suite that ends in time has run as in a whole run. Otherwise `left_out` is recorded."""

    def __init__(
        self,
        order: dict[str, Any],
        items: list[pytest.Item],
        *,
        is_selected: bool,
        is_red: bool,
        record: Callable[[], None],
    ) -> None:
        self._order, self._record_left_out = order, record
        self._is_red, self._has_left_out = is_red, False
        self._wanted = _likely_targets(items, set(order["hints"]), is_selected)
        self._waiting = set(self._wanted)
        self._lead_end = self._red_end = math.inf

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        loops = session.config.hook.pytest_runtestloop.get_hookimpls()
        if sum(not (loop.wrapper or loop.hookwrapper) for loop in loops) > 2:
            return None  # another plugin runs the tests in its own way
        *items, canary = session.items
        self._lead_end = time.monotonic() + self._order["lead_s"]
        self._red_end = self._lead_end + MORE_TARGETS_S
        # pytest must be told each test's successor beforehand, to know which fixtures to keep.
        chosen = self._chosen(items)
        item = next(chosen, None)
        while item:
            following = next(chosen, None)
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=following or canary)
            self._waiting.discard(item)
            item = following
        canary.config.hook.pytest_runtest_protocol(item=canary, nextitem=None)
        if self._has_left_out:
            self._record_left_out()
        return True

    def _chosen(self, items: list[pytest.Item]) -> Iterator[pytest.Item]:
        for item in items:
            if self._seconds_for(item) > 0:
                yield item
            else:
                self._has_left_out = True

    def _seconds_for(self, item: pytest.Item) -> float:
        """Return how long a test is still worth waiting for."""
        if item in self._wanted:
            return self._red_end - time.monotonic() if self._is_red else math.inf
        is_whole_run = not (self._is_red or self._waiting or self._has_left_out or self._order["has_workers"])
        return math.inf if is_whole_run else self._lead_end - time.monotonic()

    def _leave_out(self, item: pytest.Item) -> None:
        self._has_left_out = item.stash[ABOUT]["left_out"] = True
        pytest.skip("there is no time for it yet")

    def _is_the_suites(self, item: pytest.Item) -> bool:
        return self._lead_end < math.inf and item is not item.session.items[-1]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if self._is_the_suites(item) and self._seconds_for(item) <= 0:
            self._leave_out(item)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        """Only the test itself is interrupted: a fixture could leave half a database behind."""
        seconds = max(self._seconds_for(item), 0) + OVERSTAY_S
        if (
            not self._is_the_suites(item)
            or seconds == math.inf
            or item.stash[ABOUT]["limit"] <= SHORT_LIMIT_S
        ):
            return (yield)
        handler = signal.signal(signal.SIGALRM, lambda *_: self._leave_out(item))
        timeouts_own, began = signal.setitimer(signal.ITIMER_REAL, seconds)[0], time.monotonic()
        try:
            return (yield)
        finally:
            signal.setitimer(
                signal.ITIMER_REAL, timeouts_own and max(timeouts_own + began - time.monotonic(), 1)
            )
            signal.signal(signal.SIGALRM, handler)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        about = getattr(report, "until", {})
        if report.failed and about.get("goal") and not (self._is_red or about.get("left_out")):
            self._is_red, self._red_end = True, max(self._red_end, time.monotonic() + MORE_TARGETS_S)


def _likely_targets(items: list[pytest.Item], hints: set[str], is_selected: bool) -> set[pytest.Item]:
    """Those that failed last time, and from the first of them on, a selection that is less than the suite."""
    goal = [item for item in items if item.stash[ABOUT]["goal"]]
    hinted = [item for item in goal if item.stash[ABOUT]["id"] in hints]
    is_narrow = is_selected and 2 * len(goal) <= len(items)
    return set(goal[goal.index(hinted[0]) if hinted else 0 :] if is_narrow else hinted)
