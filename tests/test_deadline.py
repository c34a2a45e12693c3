import random
import time
from datetime import datetime

import pytest

from pytest_until.frontends.sprint.deadline import looks_like_deadline, parse
from pytest_until.model import UsageError


def at(text):
    return datetime.fromisoformat(text).timestamp()


NOW = at("2026-03-06T22:00-05:00")


@pytest.fixture(autouse=True)
def new_york(monkeypatch):
    monkeypatch.setenv("TZ", "EST5EDT,M3.2.0,M11.1.0")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["06:00", "6:00", "6am", "6 AM", " 6 a.m. ", "tomorrow 6am", "8h"], "2026-03-07T06:00-05:00"),
        (["11:59 PM", "11:59\u202fPM", "23:59", "23:59:00"], "2026-03-06T23:59-05:00"),
        (["12am", "00:00", "midnight", "2h", "2 Hours", "+2h", "2026-03-07"], "2026-03-07T00:00-05:00"),
        (["12pm", "noon"], "2026-03-07T12:00-05:00"),
        (["22:00", "1d"], "2026-03-07T22:00-05:00"),
        (["30s"], "2026-03-06T22:00:30-05:00"),
        (["1h30m", "1h 30m", "1.5h", "90min", "in 90 minutes"], "2026-03-06T23:30-05:00"),
        (["2026-03-09T18:00", "2026-03-09 18:00", "2026-03-09t22:00z"], "2026-03-09T18:00-04:00"),
        (["2026-03-07T18:00+01:00", "2026-03-07 17:00 UTC", "20260307T1700Z"], "2026-03-07T17:00Z"),
    ],
)
def test_forms(texts, expected):
    assert {text: parse(text, NOW) for text in texts} == dict.fromkeys(texts, at(expected))
    assert all(map(looks_like_deadline, texts))


@pytest.mark.parametrize(
    ("now", "text", "expected"),
    [
        ("2026-03-07T22:00-05:00", "06:00", "2026-03-08T06:00-04:00"),
        ("2026-03-07T22:00-05:00", "8h", "2026-03-08T07:00-04:00"),
        ("2026-03-07T22:00-05:00", "02:30", "2026-03-08T03:30-04:00"),
        ("2026-10-31T22:00-04:00", "06:00", "2026-11-01T06:00-05:00"),
        ("2026-11-01T01:10-05:00", "01:30", "2026-11-01T01:30-05:00"),
    ],
)
def test_clock_changes(now, text, expected):
    assert parse(text, at(now)) == at(expected)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("6", "ambiguous"),
        ("0600", "ambiguous"),
        ("1h30", "ambiguous"),
        ("01/02/2027", "ambiguous"),
        ("tomorrow 6", "ambiguous"),
        ("2020-03-06T18:00", "already passed"),
        ("-5m", "already passed"),
        ("0s", "already passed"),
        ("25:00", "hour"),
        ("13pm", "from 1 to 12"),
        ("2026-02-30", "day"),
        ("9" * 30 + "h", "too far"),
    ],
)
def test_refusals_name_the_cause(text, cause):
    assert looks_like_deadline(text)
    with pytest.raises(UsageError, match=cause):
        parse(text, NOW)


@pytest.mark.parametrize("text", ["tests/", "tests", "2024/", "01_basic", "1a.py", "t.py::test_2h", ".", ""])
def test_paths_are_no_deadlines(text):
    assert not looks_like_deadline(text)


def test_any_text_gives_a_future_instant_or_a_refusal():
    chance = random.Random(0)
    pieces = [*"0123456789:-+. TZhmsd\u0663", "am", "pm", "2026-03-", "0001-01-01", "9999-12-31", "tomorrow "]
    accepted = 0
    for _ in range(5000):
        text = "".join(chance.choices(pieces, k=chance.randint(0, 6)))
        try:
            assert parse(text, NOW) > NOW
        except UsageError:
            continue
        assert looks_like_deadline(text), text
        accepted += 1
    assert accepted > 20
