"""Chance, test order and the world outside the tree are not the agent's doing, and excuse no fault."""

import pytest
from shop_project import SOURCE, TESTS

pytestmark = pytest.mark.faults

COUNTING = """
    import os
    from pathlib import Path

    def count(name):
        file = Path(os.environ["S"], name)
        with file.open("a") as runs:
            runs.write("x")
        return len(file.read_text())
"""


def with_test(shop, body):
    shop.write({"tests/test_extra.py": f"{COUNTING}\n    {body}\n"})


def test_a_test_that_fails_once_at_the_start_is_flaky_and_no_target_while_another_is_red(shop):
    with_test(shop, "def test_cold(): assert count('runs') > 1")
    shop.agent("fix")
    shop.drive()
    assert "test_cold" not in shop.prompt(1) and shop.result["flaky"] == ["tests/test_extra.py::test_cold"]


def test_being_flaky_at_the_start_excuses_no_other_failure(shop):
    with_test(shop, "def test_cold(): assert count('runs') > 1; from shop.prices import discounted, SPARE")
    shop.sh("echo 'SPARE = 1' >> $SRC; commit")
    shop.agent("fix; swap $SRC 'SPARE = 1' ''")
    assert "test_cold broke" in shop.drive("--until --until-max=1", 1)


def test_a_guard_that_fails_now_and_then_is_named_and_not_blamed(shop):
    with_test(shop, "def test_moody(): assert count('runs') % 2")
    shop.agent("fix")
    shop.drive()
    assert shop.turns == 1 and shop.result["flaky"] == ["tests/test_extra.py::test_moody"]


def test_a_target_that_passes_only_sometimes_is_not_fixed(shop):
    with_test(shop, "def test_lucky(): assert os.path.exists('fixed') and count('runs') % 2")
    shop.sh("fix; commit")
    shop.agent("touch fixed")
    shop.drive("--until --until-max=1", 1)
    assert shop.status() == ""


@pytest.mark.parametrize(("setup", "goal"), [("", "tests/test_extra.py::test_moody"), ("fix", "")])
def test_a_flaky_test_is_a_target_if_it_is_named_or_nothing_else_is_red(shop, setup, goal):
    with_test(shop, "def test_moody(): assert os.path.exists('fixed') or count('runs') % 3 != 1")
    shop.sh(setup)
    shop.agent("[ $TURN = 1 ] || touch fixed")
    shop.drive(f"--until {goal}")
    assert shop.turns == 2


def test_a_failure_that_depends_on_order_is_a_regression(shop):
    shop.sh("""echo 'def test_last(): assert prices.total([1]) == 1' >> $TESTS; commit""")
    shop.agent(r"""
        fix; swap $SRC 'return cents' 'globals()["total"] = print; return cents'
    """)
    assert "test_last" in shop.drive("--until --until-max=1", 1)
    assert shop.result["flaky"] == [] and shop.status() == ""


def test_a_failure_that_depends_on_order_at_the_start_is_a_target(shop):
    shop.write(
        {
            "src/shop/log.py": "SEEN = []\n\ndef note(word):\n    SEEN.append(word)\n    return SEEN\n",
            TESTS: "from shop.log import note\ndef test_a(): note(1)\ndef test_b(): assert len(note(2)) == 1",
        }
    )
    shop.agent("[ $TURN = 1 ] || swap src/shop/log.py 'return SEEN' 'return [word]'")
    shop.drive()
    assert shop.turns == 2 and shop.result["proof"] == [f"{TESTS}::test_b"]


NEEDS_ORDER = {
    "in its own file": ({TESTS: "{first}\n{second}"}, "--until-max=3", 1),
    "in another, and the agent stands by its fix": ({"tests/test_a.py": "{first}", TESTS: "{second}"}, "", 2),
    "in another, and the turns run out": (
        {"tests/test_a.py": "{first}", TESTS: "{second}"},
        "--until-max=1",
        1,
    ),
}


@pytest.mark.parametrize(("files", "options", "turns"), NEEDS_ORDER.values(), ids=NEEDS_ORDER)
def test_a_target_that_needs_a_test_before_it_is_verified_in_the_suites_order(
    shop, quick_runs, files, options, turns
):
    tests = {
        "first": "from shop import prices\ndef test_pay(): prices.pay(5)",
        "second": "from shop import prices\ndef test_paid(): assert prices.PAID == [5]",
    }
    shop.write({name: text.format(**tests) for name, text in files.items()})
    shop.write({SOURCE: "PAID = []\ndef pay(cents): pass\n"})
    shop.agent("swap $SRC pass 'PAID.append(cents)'")
    shop.drive(f"--until {options}")
    assert shop.turns == turns


def test_a_gain_that_needs_a_slow_test_before_it_is_not_taken_for_broken(shop, quick_runs):
    tests = """
        import time
        from shop import prices
        def test_pay(): time.sleep(0.1); prices.pay(5)
        def test_paid(): assert prices.PAID[0] == 5
        def test_other(): assert prices.OTHER
    """
    shop.write({TESTS: tests, SOURCE: "PAID, OTHER = [], 0\ndef pay(cents): PAID.append(0)\n"})
    shop.agent("swap $SRC 'append(0)' 'append(cents)'; swap $SRC OTHER OTHERS; echo '# more' >> $SRC")
    output = shop.drive("--until --until-max=2", 1)
    assert "turn 1: kept" in output and "test_paid broke" not in output


@pytest.mark.parametrize(("where", "turns"), [("", 1), ("--until-in-place", 2)])
def test_an_ignored_file_that_the_agent_spoilt_is_no_fault_of_the_world(shop, where, turns):
    with_test(shop, "def test_settings(): assert 'on' in open('.env').read()")
    shop.write({".env": "MODE=on\n"})
    shop.agent("fix; if [ $TURN = 1 ]; then echo MODE=off; else echo MODE=on; fi > .env")
    assert "outside the tree" not in shop.drive(f"--until --until-max=3 {where}")
    assert (shop.turns, shop.read(".env")) == (turns, "MODE=on\n")


def test_a_service_that_comes_back_costs_no_turn(shop):
    with_test(
        shop, "def test_database(): assert not Path(os.environ['S'], 'down').exists() or count('runs') > 5"
    )
    shop.agent("fix; touch $S/down")
    assert "outside the tree" in shop.drive()
    assert shop.turns == 1


def test_a_service_that_stays_down_is_an_error_and_the_work_waits(shop):
    with_test(shop, "def test_database(): assert not Path(os.environ['S'], 'down').exists()")
    impatient = "import pytest_until.judge.flakiness as f; f.OUTAGE_PATIENCE_S = 0"
    (shop.scratch / "impatient.py").write_text(impatient)
    shop.env["PYTHONPATH"] = str(shop.scratch)
    shop.agent("fix; touch $S/down")
    shop.until("-p impatient --until", 3)
    assert shop.result["reason"] == "cannot-check" and "100 - percent" in shop.sh("do-until diff")
    assert "100 - percent" not in shop.read(SOURCE)
