"""Seeded properties of the pure comparison with the start, and of the option parser."""

import random

import pytest

from pytest_until import options
from pytest_until.judge import ratchet
from pytest_until.model import MetricCheck, Result
from pytest_until.support.nodeids import matches

SEEDS = range(300)
STATUSES = ("passed", "failed", "skipped")


def results(chance, names):
    return {
        name: Result(name, chance.choice(STATUSES), message=f"why {name}", in_goal=not name.endswith("0"))
        for name in names
        if chance.random() < 0.85
    }


def random_pair(seed):
    chance = random.Random(seed)
    names = [f"tests/test_{file}.py::test_{file}{n}" for file in "ab" for n in range(4)]
    start, now = results(chance, names), results(chance, names)
    return start, now, ratchet.compare(start, now, start.keys() - now.keys(), ratchet.Rules())


def test_nothing_is_wrong_exactly_when_every_target_and_guard_passed_and_nothing_new_fails():
    for seed in SEEDS:
        start, now, compared = random_pair(seed)

        def is_fine(name, start=start, now=now):
            before, after = (getattr(side.get(name), "status", "absent") for side in (start, now))
            if before in ("skipped", "absent"):
                return after != "failed"
            return after == "passed" or (before == after == "failed" and not now[name].in_goal)

        wrong = compared.red.keys() | compared.broken.keys() | compared.lost.keys()
        assert wrong == {name for name in start | now if not is_fine(name)}, seed


def test_a_gain_is_exactly_red_then_green():
    for seed in SEEDS:
        start, now, compared = random_pair(seed)
        turned = {
            n for n in start.keys() & now.keys() if (start[n].status, now[n].status) == ("failed", "passed")
        }
        assert compared.gained == turned, seed


def test_a_tree_compared_with_itself_has_gained_lost_and_broken_nothing():
    for seed in SEEDS:
        start, _, _ = random_pair(seed)
        compared = ratchet.compare(start, start, (), ratchet.Rules())
        assert not (compared.gained or compared.lost or compared.broken or compared.added), seed


@pytest.mark.parametrize(
    ("statuses", "mended"),
    [(["passed", "skipped"], True), (["passed", "failed"], False), (["skipped"], False), ([], False)],
)
def test_a_collection_error_is_mended_only_when_its_tests_pass(statuses, mended):
    now = {f"t.py::t{n}": Result(f"t.py::t{n}", status) for n, status in enumerate(statuses)}
    compared = ratchet.compare({"t.py": Result("t.py", "failed")}, now, ["t.py"], ratchet.Rules())
    assert ("t.py" in compared.gained, not (compared.red or compared.lost)) == (mended, mended)


def test_ids_that_change_are_matched_by_function_and_position_only_when_none_is_lost():
    start = ["t.py::f[0x1]", "t.py::f[same]", "t.py::g[1]", "t.py::g[2]"]
    assert ratchet.aliases(start, ["t.py::f[0x2]", "t.py::f[same]", "t.py::g[3]"]) == {
        "t.py::f[0x2]": "t.py::f[0x1]"
    }


@pytest.mark.parametrize(("value", "fate"), [(8.9, "gained"), (9.5, None), (10.9, None), (11.1, "broken")])
def test_a_metric_moves_only_beyond_its_margin(value, fate):
    rules = ratchet.Rules({"ms": MetricCheck("ms", "true", "lower", margin=1)})
    start, now = ({"ms": Result("ms", "passed", value=number)} for number in (10, value))
    compared = ratchet.compare(start, now, (), rules)
    assert [name for name in ("gained", "broken") if getattr(compared, name)] == ([fate] if fate else [])


@pytest.mark.parametrize(
    ("pattern", "matched"),
    [
        ("tests", True),
        ("tests/", True),
        ("tests/t.py::f", True),
        ("tests/t.py::f[a/b]", True),
        ("*::f", True),
        ("tests/t", False),
        ("tests/t.py::fo", False),
    ],
)
def test_a_pattern_names_a_test_or_what_holds_it(pattern, matched):
    assert matches("tests/t.py::f[a/b]", [pattern]) == matched


def test_our_options_are_taken_out_of_any_command_line_and_the_rest_keeps_its_order():
    theirs = [["-k", "a and b"], ["tests/"], ["-x"], ["--timeout=3"], ["-m", "not live"]]
    for seed in SEEDS:
        chance = random.Random(seed)
        task = chance.choice(["fix it", "a=b", "don't $(x)", "-v is broken"])
        ours = [
            ["--until"],
            chance.choice([["--until-task", task], [f"--until-task={task}"]]),
            ["--until-max", "3"],
        ]
        parts = ours + chance.sample(theirs, chance.randrange(len(theirs)))
        chance.shuffle(parts)
        given, rest = options.split(
            [word for part in parts for word in part], lambda option, word: word == "2h"
        )
        assert given == {"until": "", "task": task, "max": 3}, seed
        assert rest == [word for part in parts if part not in ours for word in part], seed
