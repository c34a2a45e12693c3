import random
from contextlib import suppress

import pytest

from pytest_until.frontends.stop_hook.slash_arguments import (
    SprintRequest,
    UntilRequest,
    parse_sprint,
    parse_until,
)
from pytest_until.model import UsageError

WORDS = ["fix", "don't", "$(date)", "`parse`", "a;b", "*", "5", "naïve", "x=1", "two\nlines", "C:\\tmp"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ('"Make all tests pass"', UntilRequest("Make all tests pass")),
        ("Make all tests pass\r\n", UntilRequest("Make all tests pass")),
        ("--max=3 fix it", UntilRequest("fix it", max_turns=3)),
        ("\u2014max 3 \u201cfix it\u201d", UntilRequest("fix it", max_turns=3)),
        ("--MAX 3 'don't stop'", UntilRequest("don't stop", max_turns=3)),
        ('"fix it" --max 3 --check pytest', UntilRequest("fix it", ["pytest"], max_turns=3)),
        ('fix it --check "pytest -q" --max 3', UntilRequest("fix it", ["pytest -q"], max_turns=3)),
        ("fix it --allow tests/a.py", UntilRequest("fix it", allow=["tests/a.py"])),
        ("--allow a --allow=b::c go", UntilRequest("go", allow=["a", "b::c"])),
        ("--check `make test` go", UntilRequest("go", ["`make test`"])),
        ('--check "pytest -k \\"a or b\\"" go', UntilRequest("go", ['pytest -k "a or b"'])),
        ('--check "pytest -k "a or b"" go', UntilRequest("go", ['pytest -k "a or b"'])),
        ("--check pytest", UntilRequest("", ["pytest"])),
        ("add a --verbose flag", UntilRequest("add a --verbose flag")),
        ("explain the --check option", UntilRequest("explain the --check option")),
        ('"a" and "b" are swapped', UntilRequest('"a" and "b" are swapped')),
        ("`parse`", UntilRequest("`parse`")),
        ("- one\n- two", UntilRequest("- one\n- two")),
        ("--max 2 -- --max 5 is broken", UntilRequest("--max 5 is broken", max_turns=2)),
    ],
)
def test_until_reads_what_people_type(typed, meant):
    assert parse_until(typed) == meant


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("", "no task"),
        ('--max 3 ""', "no task"),
        ("--max fix it", "whole number"),
        ("--max 0 go", "whole number"),
        ("--max=-1 go", "whole number"),
        ("--max 2.5 go", "whole number"),
        ("--max", "needs a value"),
        ("--check --max 3 go", "needs a value"),
        ("--chek pytest go", "did you mean '--check'"),
        ('"go" --maks 3', "did you mean '--max'"),
        ('--check "pytest go', "never closed"),
        ("fix --max 3 things", "whole task in quotes"),
        pytest.param("x" * 200_000, "over 100,000 characters", id="huge"),
    ],
)
def test_until_refuses_with_the_cause(typed, cause):
    with pytest.raises(UsageError, match=cause):
        parse_until(typed)


def test_any_task_survives_any_spelling_of_the_options():
    rng = random.Random(1)
    for _ in range(500):
        task, check = (" ".join(["do", *rng.choices(WORDS, k=rng.randrange(5))]) for _ in range(2))
        turns, joint = rng.randrange(1, 99), rng.choice([" ", "=", "  "])
        parts = [f"--max{joint}{turns}", f'--check{joint}"{check}"', rng.choice([task, f'"{task}"'])]
        rng.shuffle(parts)
        assert parse_until(" ".join(parts)) == UntilRequest(task, [check], max_turns=turns), parts


def test_noise_is_read_or_refused_and_never_crashes():
    rng = random.Random(2)
    pieces = [*WORDS, *"\"'` \n=\\-,", "--", "--max", "--check", "--focus", "COOLDOWN=", "\u201c", "2h"]
    for _ in range(3000):
        typed = "".join(rng.choices(pieces, k=rng.randrange(9)))
        with suppress(UsageError):
            request = parse_until(typed)
            assert request.task.strip() or request.checks
        with suppress(UsageError):
            assert parse_sprint(typed).deadline


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("06:00", SprintRequest("06:00")),
        ("11:59 PM", SprintRequest("11:59 PM")),
        ('"11:59 PM" --focus tests, docs', SprintRequest("11:59 PM", ["--focus=tests,docs"])),
        ('--focus "tidy $(it)" 2h', SprintRequest("2h", ["--focus=tidy $(it)"])),
        ("2h --max-iterations=7", SprintRequest("2h", ["--max-iterations=7"])),
        (
            'cooldown=0 2h VERBOSE_FLAG= ALLOWED_TOOLS="Edit,Bash(ls *)"',
            SprintRequest(
                "2h", [], {"COOLDOWN": "0", "VERBOSE_FLAG": "", "ALLOWED_TOOLS": "Edit,Bash(ls *)"}
            ),
        ),
    ],
)
def test_sprint_reads_what_people_type(typed, meant):
    assert parse_sprint(typed) == meant


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("--focus tests", "give a deadline"),
        ("2h PATH=/tmp", "no sprint variable PATH"),
        ("2h MAX_BUDGET=5", "did you mean 'max_budget_usd'"),
        ("2h --max-iterations many", "whole number"),
        ("2h --fokus docs", "did you mean '--focus'"),
    ],
)
def test_sprint_refuses_with_the_cause(typed, cause):
    with pytest.raises(UsageError, match=cause):
        parse_sprint(typed)
