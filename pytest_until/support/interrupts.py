"""Signals and deadlines only set a flag. Waiting raises `Interrupted`, so no other step is cut in half."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

GLANCE_S = 0.1


class Interrupted(BaseException):
    """Ctrl-C, SIGQUIT, SIGTERM or SIGHUP."""


class OutOfTime(Interrupted):
    """The run's deadline has come."""


@dataclass
class _Stop:
    asked: bool = False
    cancelling: bool = False
    deadline: float | None = None


_stop = _Stop()


@contextmanager
def interruptible(first_ctrl_c: Callable[[], None] | None = None) -> Iterator[None]:
    """Turn signals into `Interrupted`. With `first_ctrl_c`, the first Ctrl-C only calls that."""

    def handle(number: int, frame: object) -> None:
        nonlocal first_ctrl_c
        if number == signal.SIGINT and first_ctrl_c:
            gentle, first_ctrl_c = first_ctrl_c, None
            gentle()
        else:
            _stop.asked = True

    # nohup ignores SIGHUP, and means it.
    hangup = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
    numbers = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, *hangup)
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        _stop.asked = False
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def deadline(epoch: float | None) -> Iterator[None]:
    """Make every wait raise `OutOfTime` from this moment of the wall clock on."""
    before, _stop.deadline = _stop.deadline, epoch
    try:
        yield
    finally:
        _stop.deadline = before


@contextmanager
def cancelling() -> Iterator[None]:
    """End the waits of other threads, for as long as it takes to join them."""
    _stop.cancelling = True
    try:
        yield
    finally:
        _stop.cancelling = False


@contextmanager
def afresh() -> Iterator[None]:
    """Let one more wait go ahead, though a signal has come. Another signal ends it."""
    before, _stop.asked = _stop.asked, False
    try:
        yield
    finally:
        _stop.asked |= before


def checkpoint() -> None:
    if _stop.asked or _stop.cancelling:
        raise Interrupted
    if _stop.deadline is not None and time.time() >= _stop.deadline:
        raise OutOfTime


def sleep_until(epoch: float, unless: Callable[[], object] | None = None) -> bool:
    """Sleep by the wall clock, which goes on while a laptop sleeps. Tell whether it slept to the end."""
    checkpoint()
    while (left := epoch - time.time()) > 0:
        if unless and unless():
            return False
        time.sleep(min(left, GLANCE_S))
        checkpoint()
    return True
