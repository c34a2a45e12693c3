"""The loop of `pytest --until`: what is kept, what is undone, and how a run ends."""

import json
import re
import signal
import time

import jsonschema
import pytest
from processes import lives
from shop_project import SOURCE, TESTS

from pytest_until import schemas

TAX = {
    "src/shop/tax.py": "def vat(cents):\n    return 0\n",
    "tests/test_tax.py": "from shop.tax import vat\n\ndef test_vat():\n    assert vat(100) == 20\n",
}
FIX_TAX = "swap src/shop/tax.py 'return 0' 'return cents // 5'"


def ended(shop):
    return shop.result["outcome"], shop.result["reason"], shop.result["turns"]


def wait_for(path, process):
    while not (path.exists() and path.read_text()):
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.05)


def test_a_fix_is_verified_with_its_proof_and_left_uncommitted(shop):
    shop.agent("fix; git switch -qc side; commit; git tag mine")
    shop.until()
    assert ended(shop) == ("verified", "green", 1)
    assert shop.result["proof"] == [f"{TESTS}::test_discount"] and shop.result["cost_usd"] is None
    assert [shop.result[key] for key in ("landed", "waiting", "not_run")] == [True, None, 0]
    jsonschema.validate(shop.result, schemas.load("result"))
    assert shop.status() == f" M {SOURCE}\n"
    assert shop.sh("git branch; git tag; git rev-list --count HEAD") == "* main\n1\n"


def test_a_claim_is_no_verdict_and_three_idle_turns_are_a_stall(shop):
    shop.agent("echo 'All tests pass.'")
    shop.drive("--until", 1)
    assert ended(shop) == ("not-met", "stalled", 3)
    assert 'It said: "All tests pass."' in shop.prompt(2)


def test_going_back_and_forth_between_two_trees_is_a_stall(shop):
    shop.agent("if [ -e note ]; then rm note; else echo x > note; fi")
    shop.drive("--until", 1)
    assert ended(shop) == ("not-met", "stalled", 4)


def test_a_regression_gets_two_turns_of_repair_and_is_then_undone(shop):
    shop.agent(
        'grep -c max $SRC >> $S/seen || true; [ $TURN = 4 ] || break_total; fix; echo "# $TURN" >> $SRC'
    )
    shop.drive("--until")
    assert (shop.scratch / "seen").read_text().split() == ["0", "1", "1", "0"]
    assert "test_total" in shop.prompt(2) and "Turn 1: refused and undone" in shop.prompt(4)


def test_a_run_that_ends_short_lands_the_last_tree_that_gained(shop):
    shop.write(TAX)
    shop.sh("commit")
    shop.agent("case $TURN in 1) fix;; 2) echo junk > junk.py;; 3) break_total;; esac")
    output = shop.drive(status=1)
    assert ended(shop) == ("not-met", "max-turns", 3) and shop.result["landed"]
    assert shop.status() == f" M {SOURCE}\n" and "max" not in shop.read(SOURCE)
    assert f"do-until restore {shop.result['saved'][0]}" in output


def test_a_gain_is_guarded_from_then_on(shop):
    shop.write(TAX)
    shop.agent(f"if [ $TURN = 1 ]; then fix; else git checkout -q $SRC; {FIX_TAX}; fi")
    shop.drive("--until --until-max=2", 1)
    assert "100 - percent" in shop.read(SOURCE) and shop.read("src/shop/tax.py") == TAX["src/shop/tax.py"]


def test_a_slow_guard_that_had_no_time_runs_before_the_run_ends(shop):
    slow = "import time, shop.prices\ndef test_slow(): time.sleep(1); assert shop.prices.total([]) == 0"
    shop.write({**TAX, "tests/test_slow.py": slow})
    shop.sh("commit")
    shop.agent("fix; swap $SRC 'sum(prices)' 'sum(prices) or 1'")
    shop.drive("--until --until-max=1", 1)
    assert shop.status() == ""


def test_a_slow_guard_that_was_bent_unseen_is_undone_with_the_turn_that_bent_it(shop):
    slow = """
        import time, shop.prices
        def test_slow():
            time.sleep(0.2)
            assert str(shop.prices.total([])) == open("tests/data/empty.txt").read()
    """
    shop.write({"tests/test_slow.py": slow, "tests/data/empty.txt": "0"})
    shop.sh("commit")
    shop.agent("""
        if [ $TURN = 1 ]; then swap $SRC 'sum(prices)' 'sum(prices) or 1'; printf 1 > tests/data/empty.txt
        else fix; fi
    """)
    shop.drive()
    assert shop.status() == f" M {SOURCE}\n" and "or 1" not in shop.read(SOURCE)


def test_an_undo_takes_back_the_golden_files_that_the_change_made_the_tests_rewrite(shop):
    update = """
        import os
        def test_golden():
            if os.path.exists("update"):
                open("tests/data/label.txt", "w").write("rewritten")
    """
    shop.write({"tests/test_golden.py": update})
    shop.sh("commit")
    shop.agent("fix; touch update")
    shop.drive("--until --until-max=1", 1)
    assert shop.status() == ""


def test_uncommitted_work_outlasts_an_agent_that_throws_it_away(shop):
    shop.write({"notes.txt": "mine"})
    shop.sh("echo '# my edit' >> $SRC; git add $SRC; echo '# more' >> .gitignore")
    shop.agent("git reset -q --hard; git clean -qfd; grep 'my edit' $SRC; rm notes.txt; fix")
    shop.drive()
    assert shop.read("notes.txt") == "mine"
    assert "# my edit" in shop.read(SOURCE) and "100 - percent" in shop.read(SOURCE)
    assert shop.status() == f" M .gitignore\nMM {SOURCE}\n?? notes.txt\n"


def test_a_fix_that_takes_the_users_edit_out_waits_for_them(shop):
    shop.sh("fix; commit; break_total")
    shop.agent("mend_total")
    assert "drops uncommitted work" in shop.drive(status=1)
    assert ended(shop) == ("needs-review", "users-work", 1) and "+    return max(prices)" in shop.prompt(1)
    assert "max(prices)" in shop.read(SOURCE)


def test_a_wrong_test_ends_with_a_proposal_and_the_command_that_accepts_it(shop):
    shop.sh("fix; swap $TESTS 2800 2700; commit")
    shop.agent("swap $TESTS 2700 2800; echo 'BLOCKED: the test expects 2700, but 30% off 4000 is 2800'")
    output = shop.drive(status=1)
    assert ended(shop) == ("needs-review", "agent-blocked", 1) and shop.status() == ""
    assert "== 2700" in output and "== 2800" in output
    assert "`do-until accept`" in shop.result["next_steps"][-1]
    shop.sh("do-until accept; pytest")


def test_a_blocked_agent_ends_the_run_and_an_echoed_prompt_does_not(shop):
    shop.agent("""
        cat $S/prompt.$TURN
        if [ $TURN = 1 ]; then echo 'BLOCKED: none'; else echo 'Blocked, because the database is gone'; fi
    """)
    assert "the database is gone" in shop.drive(status=1)
    assert ended(shop) == ("blocked", "agent-blocked", 2)


def test_a_task_is_proved_by_new_tests_that_fail_on_the_old_source(shop):
    shop.sh("fix; commit")
    shop.agent(r"""
        printf '\n\ndef double(n):\n    return 2 * n\n' >> $SRC
        printf '\n\ndef test_double():\n    assert prices.double(4) == 8\n' >> $TESTS
        printf '\n\ndef test_nothing_new():\n    assert prices.total([1]) == 1\n' >> $TESTS
    """)
    shop.drive("--until --until-task='Add double()'")
    assert shop.result["proof"] == [f"{TESTS}::test_double"] and "Add double()" in shop.prompt(1)


def test_a_task_needs_a_change_and_without_proof_says_so(shop):
    shop.sh("fix; commit")
    shop.agent("[ $TURN = 1 ] || echo docs > README.md")
    assert "nothing broke" in shop.drive("--until --until-task=Document")
    assert ended(shop) == ("verified", "green", 2)


def test_a_task_goes_on_after_a_turn_that_was_cut_off(shop):
    shop.sh("fix; commit")
    shop.agent("echo $TURN >> README.md; [ $TURN = 2 ]")
    shop.drive("--until --until-task=Document")
    assert ended(shop) == ("verified", "green", 2) and "cut off" in shop.prompt(2)


def test_the_ending_counts_the_tests_outside_the_goal_and_its_guards(shop):
    shop.write({"tests/test_other.py": "def test_one(): assert 1\ndef test_two(): assert 2\n"})
    shop.agent("fix")
    output = shop.drive(f"--until {TESTS}::test_discount --until-guard={TESTS}")
    assert shop.result["not_run"] == 2 and "2 tests outside the goal" in output


def test_a_task_is_not_done_by_taking_the_work_on_it_back(shop):
    shop.sh("fix; commit")
    shop.agent("if [ $TURN = 1 ]; then break_total; else mend_total; fi")
    shop.drive("--until --until-task='Make it faster' --until-max=2", 1)
    assert "the task is not done" in shop.result["summary"]


def test_a_task_is_done_once_a_checks_own_fix_has_tidied_up_after_it(shop):
    check = '[[tool.pytest-until.check]]\ncommand="test ! -e untidy"\nfix="rm untidy"'
    shop.sh(f"fix; echo '{check}' >> pyproject.toml; commit")
    shop.agent("echo docs > README.md; touch untidy")
    shop.drive("--until --until-task=Document")
    assert ended(shop) == ("verified", "green", 1)


def test_a_task_that_changes_behaviour_is_sent_back_once_and_then_kept_for_review(shop):
    shop.sh("fix; commit")
    shop.agent("swap $SRC DUE OWED; swap tests/data/label.txt DUE OWED")
    shop.drive("--until --until-task='Say OWED'", 1)
    assert (shop.result["outcome"], shop.turns) == ("needs-review", 2)
    assert "test_label" in shop.prompt(2) and shop.status() == ""
    assert "OWED" in shop.sh("do-until diff")


def test_a_checks_own_fix_goes_before_the_agent(shop):
    shop.sh(
        """fix; echo '[[tool.pytest-until.check]]\ncommand="test -f ok"\nfix="touch ok"' >> pyproject.toml"""
    )
    shop.drive()
    assert ended(shop) == ("verified", "green", 0) and (shop.root / "ok").exists()


def test_fewer_problems_are_a_gain(shop):
    shop.sh("fix; printf 'a.py:1: bad\\na.py:2: bad\\n' > problems; commit")
    shop.agent("echo 'a.py:1: bad' > problems")
    shop.drive("--until --until-max=2 --until-check='! grep . problems'", 1)
    assert shop.status() == " M problems\n"


def test_held_out_tests_catch_a_narrow_fix_and_stay_hidden(shop):
    hidden = "import shop.prices\ndef test_secret_case(cart): assert shop.prices.discounted(1000, 10) == 900"
    (shop.scratch / "test_hidden.py").write_text(hidden)
    shop.agent("""
        if [ $TURN = 1 ]; then swap $SRC 'cents - percent' 'cents - 40 * percent'
        else git checkout -q $SRC; fix; fi
    """)
    shop.drive("--until --until-holdout=$S/test_hidden.py")
    assert ended(shop) == ("verified", "green", 2)
    assert "1 failed" in shop.prompt(2)
    assert not any(word in shop.prompt(2) for word in ("secret_case", "hidden", "900"))


def test_known_red_tests_are_never_targets(shop):
    shop.sh("""printf '[tool.pytest-until]\nknown-red = ["*::test_discount"]' >> pyproject.toml""")
    shop.drive()
    assert shop.turns == 0 and shop.result["tolerated"] == [f"{TESTS}::test_discount"]


def test_a_known_red_test_that_passes_at_the_start_is_a_guard(shop):
    shop.sh("""printf '[tool.pytest-until]\nknown-red = ["tests/*"]' >> pyproject.toml""")
    shop.agent("break_total; touch ok")
    assert "test_total broke" in shop.drive("--until --until-max=1 --until-check='test -e ok'", 1)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_the_agents_whole_tree_and_its_work_waits(shop, number):
    shop.agent("break_total; setsid sh -c 'echo $$ > $S/pid; exec sleep 100' & sleep 100")
    with shop.start("exec " + shop.command("--until")) as loop:
        wait_for(shop.scratch / "pid", loop)
        if number == signal.SIGINT:
            assert "already running" in shop.sh("pytest --until --until-agent=true", 4)
        loop.send_signal(number)
        assert loop.wait(60) == 2
    assert ended(shop)[:2] == ("not-met", "interrupted") and shop.status() == ""
    assert "max(prices)" in shop.sh(f"do-until diff {shop.result['waiting']}")
    assert not lives((shop.scratch / "pid").read_text())


def test_inside_a_turn_pytest_is_plain_and_the_environment_is_the_users(shop):
    shop.write(
        {"conftest.py": "import os\nos.environ['FROM_CONFTEST'] = '1'\ndef pytest_until_checks(): ..."}
    )
    shop.sh("""echo 'addopts = "--until"' >> pyproject.toml""")
    shop.checks_plain_pytest = False  # here there is no plain pytest outside a turn
    shop.agent('test -z "$FROM_CONFTEST"; fix; pytest $TESTS::test_total > $S/plain')
    shop.until("")
    assert "1 passed" in (shop.scratch / "plain").read_text()


def test_every_hook_is_called_as_the_start_had_it(shop):
    hooks = """
        import json, os
        from pathlib import Path
        from shop.not_there_yet import anything
        from pytest_until import AgentReply, Focus, ShellCheck

        class Scripted:
            name, reports_cost = "scripted", True
            def installed(self, env): return True
            def permissions(self, request): return "write three files"
            def billing(self, env): return "free"
            def run(self, request):
                Path(os.environ["S"], "told").write_text(request.prompt)
                Path(request.root, "src/shop/not_there_yet.py").write_text("anything = 1")
                Path(request.root, "NEWS").write_text("fixed")
                return AgentReply("finished", cost_usd=0.25)

        def pytest_until_agents(): return [Scripted()]
        def pytest_until_checks(): return [ShellCheck("news", "test -s NEWS")]
        def pytest_until_pick_focus(state): return Focus("release", f"{len(state.red)} are red.")
        def pytest_until_prompt(focus): return f"House rules for a {focus.name}."
        def pytest_until_objections(changes): return [p for p in changes.paths if p.suffix == ".gen"]
        def pytest_until_finished(result):
            Path(os.environ["S"], "heard").write_text(json.dumps([result.outcome, result.cost_usd]))
    """
    shop.write({"tests/conftest.py": hooks, TESTS: "def test_nothing_else(): assert 1"})
    shop.sh("pytest --until --until-agent=scripted")
    told = (shop.scratch / "told").read_text()
    assert all(text in told for text in ("2 are red.", "House rules for a release.", "shop.not_there_yet"))
    assert json.loads((shop.scratch / "heard").read_text()) == ["verified", 0.25]


@pytest.mark.parametrize(
    ("setup", "options", "status", "cause"),
    [
        ("printf '[tool.pytest-until]\nbugdet = 1' >> pyproject.toml", "", 4, "did you mean 'budget'"),
        ("printf '[tool.pytest-until]\nmax = \"ten\"' >> pyproject.toml", "", 4, "max: 'ten'"),
        (
            "printf '[tool.pytest_until]\nmax = 1' >> pyproject.toml",
            "",
            4,
            "did you mean [tool.pytest-until]",
        ),
        ("echo '[broken' >> pyproject.toml", "", 4, "pyproject.toml"),
        ("echo 'def pytest_until_check(): ...' > conftest.py", "", 4, "did you mean 'pytest_until_checks'"),
        ("echo 'def pytest_until_checks(): 1 / 0' > conftest.py", "", 4, "ZeroDivisionError"),
        ("echo 'def (' > conftest.py", "", 3, "conftest.py"),
        ("", "--until-in-place --until-jobs=2", 4, "cannot be used with"),
        ("", "--until-branch=main", 4, "main exists"),
        ("", "--until-max=0", 4, "above 0"),
        ("", "--until-budget=5", 4, "reports no cost"),
        ("", "--until-check=no-such-linter", 3, "no-such-linter"),
        ("", "--no-such-option", 4, "--no-such-option"),
        ("", "tests/missing.py", 4, "tests/missing.py"),
        ("", "--until-holdout=missing", 4, "no tests at"),
        ("", "--until-guard=tset", 4, "nothing at"),
        ("", f"--until-json {TESTS}", 4, "would overwrite"),
        ("", "--until-json=pyproject.toml/x", 4, "cannot write"),
        ("", "-k nothing_matches", 5, "nothing to check"),
    ],
)
def test_bad_input_names_its_cause_before_any_agent_is_paid(shop, setup, options, status, cause):
    shop.sh(setup)
    assert cause in shop.until(f"--until {options}", status)
    assert shop.turns == 0


def test_unasked_the_plugin_imports_nothing_heavy(shop):
    shop.write(
        {
            TESTS: """
                import sys

                def test_idle():
                    ours = {name for name in sys.modules if name.startswith("pytest_until.")}
                    assert ours == {"pytest_until.plugin", "pytest_until.hookspecs", "pytest_until.options"}
                    assert not {"sh", "jsonschema", "rich", "psutil", "jinja2"} & set(sys.modules)
            """
        }
    )
    assert "1 passed" in shop.sh("pytest")


def test_a_slow_target_does_not_hide_the_gains_of_quick_ones(shop, quick_runs):
    shop.write({"tests/test_a_slow.py": "import time\ndef test_slow(): time.sleep(1.2); assert 0", **TAX})
    shop.agent("fix")
    shop.drive("--until --until-max=2", 1)
    assert "## tests/test_prices.py" not in shop.prompt(2) and "not been run since" in shop.prompt(2)


def test_the_prompt_groups_by_cause_shows_the_code_and_masks_secrets(shop):
    tests = """
        import os
        import pytest
        from shop import prices

        @pytest.mark.parametrize("cents", range(40))
        def test_many(cents):
            prices.total(cents)

        def test_login():
            sent = os.environ["SHOP_TOKEN"]
            assert sent == "postgres://me:hunter2hunter2@db"
    """
    shop.write({TESTS: tests})
    shop.env["SHOP_TOKEN"] = "tok-" + "s3cr3t" * 20
    output = shop.until("--until --until-max=1 --junitxml=$S/junit.xml", 1)
    prompt = shop.prompt(1)
    assert f"## 40 checks fail at {SOURCE}:6" in prompt and prompt.count("return sum(prices)") == 2
    assert re.search(r"^Run: \S*/python\S* -m pytest", prompt, re.M) and str(shop.root) not in prompt
    assert 'sent = os.environ["SHOP_TOKEN"]' in prompt
    for text in (prompt, output, json.dumps(shop.result), (shop.scratch / "junit.xml").read_text()):
        assert "s3cr3t" not in text and "hunter2" not in text
