"""Deadlines as people type them. Each becomes one instant, which no later clock change moves."""

import re
import time
from datetime import datetime, timedelta

from pytest_until.model import UsageError

FORMS = "Give a time (06:00, 6am), a duration (10m, 1h30m) or an ISO date (YYYY-MM-DDTHH:MM)."
LONGEST_TEXT = 64
LAST_INSTANT = 253_402_000_000  # datetime ends with the year 9999
UNIT_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
SPAN = r"(\d+(?:\.\d+)?) ?(days?|d|hours?|hrs?|h|minutes?|mins?|m|seconds?|secs?|s) ?"
DURATION = re.compile(rf"(?:\+|in )?(?:{SPAN})+")
CLOCK = re.compile(r"(\d\d?)(?::(\d\d)(?::(\d\d))?)? ?(?:([ap])\.?m\.?)?")
DATE = re.compile(r"\d{4}-\d\d-\d\d|\d{8}t")
ATTEMPT = re.compile(r"(?:[+-]|in |tomorrow )?\d(?:[\d :.,+-]|/(?=\d)|[a-z](?![a-z]{7}))*|noon|midnight")


def looks_like_deadline(text: str) -> bool:
    """Tell a deadline, even a faulty one, from a path or a node id."""
    text = _tidy(text)
    return len(text) <= LONGEST_TEXT and bool(ATTEMPT.fullmatch(text)) and not text.endswith(".py")


def parse(text: str, now: float | None = None) -> float:
    """Return the deadline in epoch seconds."""
    now = time.time() if now is None else now
    try:
        instant = _instant(_tidy(text), now)
    except (ValueError, OverflowError) as cause:
        raise UsageError(f"cannot use {text[:LONGEST_TEXT]!r} as a deadline: {cause}. {FORMS}") from None
    if instant <= now:
        raise UsageError(f"the deadline {text.strip()} has already passed: it is now {describe(now)}.")
    return instant


def describe(instant: float) -> str:
    return time.strftime("%a %Y-%m-%d %H:%M:%S %Z", time.localtime(instant))


def _tidy(text: str) -> str:
    text = " ".join(text.lower().split())
    return {"noon": "12:00", "midnight": "00:00"}.get(text, text)


def _instant(text: str, now: float) -> float:
    if len(text) > LONGEST_TEXT:
        raise ValueError("it is too long")
    if re.fullmatch(r"\d+(\.\d+)?", text):
        raise ValueError("a bare number is ambiguous, since it could be a time or a duration")
    if DURATION.fullmatch(text.removeprefix("-")):
        seconds = sum(float(count) * UNIT_SECONDS[unit[0]] for count, unit in re.findall(SPAN, text))
        instant = now + (-seconds if text.startswith("-") else seconds)
    elif clock := CLOCK.fullmatch(text.removeprefix("tomorrow ")):
        instant = _next_time(clock, now, days=(1,) if text.startswith("tomorrow") else (0, 1))
    elif DATE.match(text):
        instant = datetime.fromisoformat(re.sub(r" ?(UTC|Z)$", "Z", text.upper())).timestamp()
    else:
        raise ValueError("its form is unknown or ambiguous")
    if instant > LAST_INSTANT:
        raise ValueError("it is too far away")
    return instant


def _next_time(clock: re.Match[str], now: float, days: tuple[int, ...]) -> float:
    hour, minute, second = (int(part or 0) for part in clock.groups()[:3])
    if half := clock[4]:
        if not 1 <= hour <= 12:
            raise ValueError("with am or pm the hour must be from 1 to 12")
        hour = hour % 12 + (12 if half == "p" else 0)
    elif clock[2] is None:
        raise ValueError("an hour without am or pm is ambiguous")
    today = datetime.fromtimestamp(now).replace(hour=hour, minute=minute, second=second, microsecond=0)
    # Days are added on the wall clock, and an hour that a clock change repeats has two readings.
    readings = ((today + timedelta(day)).replace(fold=fold).timestamp() for day in days for fold in (0, 1))
    return next(instant for instant in readings if instant > now)
