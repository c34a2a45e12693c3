"""The agent starts as soon as a target is known, and what is found later is judged no less strictly."""

import json

import pytest
from shop_project import SOURCE, TESTS

from pytest_until.checks.last_seen import Caches, LastSeen, pytests_file
from pytest_until.judge import baseline, start, trial

DISCOUNT, SERVICE = f"{TESTS}::test_discount", "tests/test_service.py::test_service"
# It uses up the start's first moment, and counts its runs by the test that follows it.
LATE = """
    import os, time

    def test_first(): time.sleep(0.1)
    def test_counted(): print(file=open(os.environ["S"] + "/runs", "a"))
"""
AWAITS_REVIEW = """
    import os, time

    def test_it():
        while not os.path.exists(os.environ["S"] + "/reviews"): time.sleep(0.05)
"""
NEEDS_SERVICE = "import os\ndef test_service(): assert not os.path.exists(os.environ['S'] + '/down')"


@pytest.fixture
def slow(shop, monkeypatch, quick_runs):
    """The shop, with a suite that is taken for a slow one."""
    for name in ("LEAD_S", "SHORT_LEAD_S"):
        monkeypatch.setattr(start, name, 0.05)
    monkeypatch.setattr(start, "SMALL_SUITE_S", 0)
    shop.write({"tests/test_a.py": LATE, "tests/test_service.py": NEEDS_SERVICE})
    shop.sh("commit; touch $S/runs")
    shop.checks_plain_pytest = False
    return shop


def runs(shop):
    return len((shop.scratch / "runs").read_text())


def pytest_saw_fail(shop, *names, folder=".pytest_cache"):
    shop.write({f"{folder}/v/cache/lastfailed": json.dumps(dict.fromkeys(names, True))})
    shop.write({f"{folder}/.gitignore": "*"})


def test_what_pytest_saw_fail_is_a_target_or_tolerated_and_the_suite_runs_once(slow):
    slow.sh("""echo 'cache_dir = "build/seen"' >> pyproject.toml; commit; touch $S/down""")
    pytest_saw_fail(slow, DISCOUNT, SERVICE, "tests/test_gone.py::test_gone", folder="build/seen")
    slow.agent("test ! -s $S/runs; fix")
    assert "the other tests run later" in slow.drive(f"--until {TESTS}")
    assert "Not every test has run yet" in slow.prompt(1)
    assert (runs(slow), slow.result["proof"], slow.result["tolerated"]) == (1, [DISCOUNT], [SERVICE])


def test_a_failure_outside_the_goal_that_nobody_saw_before_the_agent_needs_review(slow):
    slow.agent("fix; touch $S/down")
    assert "Nobody saw it fail before" in " ".join(slow.drive(f"--until {DISCOUNT}", None).split())
    pytest_saw_fail(slow, SERVICE)  # too late: the work is still not verified
    slow.drive(f"--until {DISCOUNT}", None)
    assert (slow.result["outcome"], slow.result["tolerated"], slow.turns) == ("needs-review", [], 1)
    assert "100 - percent" in slow.sh("do-until diff")


@pytest.mark.parametrize(
    ("seen", "act", "outcome"),
    [
        ([SERVICE], "touch $S/down", "needs-review"),
        ([], "touch $S/down; rmdir $S/site/driver-1.dist-info", "needs-review"),
        ([], "touch $S/down", "verified"),
    ],
)
def test_a_test_that_both_trees_skip_needs_review_if_it_may_have_run_before(slow, seen, act, outcome):
    skips = "import os, pytest\ndef test_service(): os.path.exists(DOWN) and pytest.skip()"
    slow.write({"tests/test_service.py": f"{skips}\nDOWN = os.environ['S'] + '/down'"})
    slow.sh("commit; mkdir -p $S/site/driver-1.dist-info")
    slow.env["PYTHONPATH"] = str(slow.scratch / "site")
    pytest_saw_fail(slow, *seen)
    slow.agent(f"fix; {act}")
    slow.drive(f"--until {DISCOUNT}", None)
    assert slow.result["outcome"] == outcome
    assert ("Nobody saw it skip" in slow.result["summary"]) == (outcome != "verified")


def test_a_failure_found_later_is_a_target_or_a_broken_guard(slow):
    slow.sh("touch $S/down")
    pytest_saw_fail(slow, DISCOUNT)
    slow.agent("if [ $TURN = 1 ]; then fix; break_total; else mend_total; rm $S/down; fi")
    assert "test_total broke" in slow.drive()
    assert "test_service" not in slow.prompt(1) and "test_service" in slow.prompt(2)
    assert slow.result["proof"] == [DISCOUNT, SERVICE]


def test_a_second_run_on_the_tree_that_the_first_left_red_starts_the_agent_at_once(slow):
    slow.sh("touch $S/down")
    slow.agent("if [ $TURN = 1 ]; then fix; else test ! -s $S/runs; rm $S/down; fi")
    slow.drive("--until --until-max=1", 1)
    slow.sh(": > $S/runs")
    slow.drive()
    assert (runs(slow), slow.turns) == (1, 2)


def test_the_review_waits_for_the_targets_and_then_runs_beside_the_suite(slow, monkeypatch):
    monkeypatch.setattr(trial, "LONG_RUN_S", 0)
    slow.write({"tests/test_z.py": AWAITS_REVIEW})
    (slow.scratch / "reviewer").write_text("""echo >> $S/reviews; echo '{"objections": []}'""")
    slow.agent("if [ $TURN = 1 ]; then echo '# soon' >> $SRC; else test ! -e $S/reviews; fix; fi")
    slow.drive(f'--until {DISCOUNT} --until-reviewer="sh $S/reviewer" --timeout=60')
    assert slow.result["reviewed"] and (slow.scratch / "reviews").read_text() == "\n"


def test_a_fix_in_a_module_with_doctests_is_reviewed_beside_the_suite_too(slow, monkeypatch):
    monkeypatch.setattr(trial, "LONG_RUN_S", 0)
    slow.write({"tests/test_z.py": AWAITS_REVIEW, SOURCE: f'"""\n>>> 1\n1\n"""\n{slow.read(SOURCE)}'})
    (slow.scratch / "reviewer").write_text("""echo >> $S/reviews; echo '{"objections": []}'""")
    slow.agent("fix")
    slow.drive(
        f'--until {DISCOUNT} --until-guard=. --doctest-modules --until-reviewer="sh $S/reviewer" --timeout=20'
    )
    assert slow.result["reviewed"]


def test_a_test_that_only_missed_the_ones_before_it_is_no_proof(slow):
    slow.write({"tests/test_b.py": "SEEN = []\ndef test_one(): SEEN.append(1)\ndef test_two(): assert SEEN"})
    slow.sh("fix; commit")
    slow.drive("--until tests/test_b.py::test_two")
    assert slow.result["proof"] == []


def test_a_test_that_passes_in_no_copy_is_not_taken_for_a_bent_one(slow):
    slow.write(
        {"tests/test_place.py": "import os\ndef test_it(): assert os.getcwd() == os.environ['S'] + '/shop'"}
    )
    slow.sh("commit")
    slow.agent("fix; echo 'def test_none(): assert prices.total([]) == 0' >> $TESTS")
    slow.drive(f"--until {DISCOUNT}")
    assert slow.result["proof"] == [DISCOUNT]


def test_a_task_needs_no_target_and_a_long_test_does_not_hold_the_agent_up(slow):
    waiting = "import os, time\ndef test_it():\n    while not os.path.exists('done'): time.sleep(0.05)"
    slow.write({"tests/test_0.py": waiting})
    slow.sh("fix; commit")
    slow.agent("touch done")
    slow.drive("--until --until-task=anything")
    assert (runs(slow), slow.turns) == (1, 1)


def test_a_test_that_seems_to_hang_starts_the_agent_and_is_no_proof(shop, monkeypatch):
    for module in (start, baseline):
        monkeypatch.setattr(module, "SUSPECT_S", 0.5)
    shop.write({"tests/test_long.py": "import time\ndef test_long(): time.sleep(1)"})
    shop.sh("commit")
    shop.checks_plain_pytest = False
    shop.agent("fix")
    shop.drive()
    assert "seems to hang" in shop.prompt(1) and "tests/test_long.py::test_long" not in shop.result["proof"]


@pytest.mark.parametrize("text", ["", "[]", "{", '{"format": 99}', '{"format": 1, "more": 2}', "\udcff"])
def test_a_damaged_or_newer_cache_means_that_nothing_was_seen(tmp_path, text):
    (tmp_path / "file").write_text(text, errors="surrogateescape")
    assert Caches(tmp_path / "file", tmp_path / "none", str).read() == LastSeen()


def test_a_later_pass_of_ours_overrules_pytests_cache(shop):
    pytest_saw_fail(shop, "t.py::mended", "t.py::red")
    shop.sh("touch -t 200001010000 .pytest_cache/v/cache/lastfailed")
    caches = Caches(shop.scratch / "ours", pytests_file(shop.root, None, {}), str)
    caches.write(LastSeen(failed=["t.py::new"], seconds={"t.py::mended": 1}))
    assert caches.failures() == {"t.py::red", "t.py::new"}
