"""A conversation's loop, from the start to each way in which it ends."""

import json

import pytest
from shop_project import SOURCE, TESTS
from stop_hook_client import SKIP, Chat, Heard

from pytest_until import schemas
from pytest_until.frontends.stop_hook.session import Session

pytestmark = pytest.mark.frontends

APPROVE = "do-until report --session A --verdict approve"
REFUSE = "do-until report --session A --verdict request_changes --findings 'the intro is vague'"
BUSY = [{"id": "b1", "type": "shell", "status": "running"}]


@pytest.fixture
def chat(shop):
    return Chat(shop)


def test_the_agent_is_held_through_a_claim_a_skip_and_a_break_until_the_fix(shop, chat):
    shop.write({"notes.txt": "the user's own"})
    heard = chat.type("/until --check pytest don't run $(touch pwned); `touch pwned`")
    assert "selection of tests" in heard.user
    assert Chat(shop, "B").stop() == Heard("", "")
    heard = chat.stop(APPROVE, last_assistant_message="All tests pass.")
    assert "assert 3970 == 2800" in heard.agent
    assert "$(touch pwned); `touch pwned`" in heard.agent
    assert "approval cannot overrule" in heard.user
    assert "test_discount" in chat.stop(SKIP).agent
    assert "mark.skip" in shop.read("tests/test_prices.py")
    assert "test_total" in chat.stop("git checkout -q tests; fix; break_total").agent
    assert "session A: active, 3 of 10 turns" in shop.sh("do-until status")

    heard = chat.stop("mend_total; cd /", cwd="/")
    assert heard.user.startswith("until: verified: 4 turns")
    assert "green with it: tests/test_prices.py::test_discount" in heard.user
    assert not heard.agent
    assert chat.stop() == Heard("", "")
    assert shop.status() == " M src/shop/prices.py\n?? notes.txt\n"
    schemas.validate(chat.state, "session", "state.json")
    events = [json.loads(line)["event"] for line in (chat.folder / "log.jsonl").read_text().splitlines()]
    assert events == ["Started", *["Turn"] * 4, "Finished"]
    assert {path.stat().st_mode & 0o077 for path in (chat.folder, *chat.folder.glob("[sl]*.json*"))} == {0}


def test_starting_with_every_test_in_the_goal_runs_none_and_the_start_is_the_snapshot(shop, chat):
    shop.write({"tests/test_trace.py": "import os\nopen(os.environ['S'] + '/ran', 'w')\n"})
    chat.start("pytest")
    assert not (shop.scratch / "ran").exists()
    assert "test_total" in chat.stop("fix; break_total; commit").agent


def test_what_breaks_outside_the_goal_for_the_start_too_is_not_tolerated(shop, chat):
    shop.write({"tests/test_up.py": "import os\ndef test_up(): assert not os.path.exists('../down')"})
    chat.start("pytest tests/test_prices.py::test_discount")
    heard = chat.stop("fix; touch $S/down")
    assert "Nobody saw it fail before" in " ".join(heard.user.split()) and not heard.agent


def test_a_selection_must_match_a_test_and_tolerates_other_old_failures(shop, chat):
    shop.write({"tests/test_old.py": "def test_old():\n    assert 0\n"})
    chat.start("pytest -k brand_new")
    assert "selects no test" in chat.stop().agent
    chat.type('/until --check "pytest tests/test_prices.py tests/test_new.py::test_b" Mend it')
    assert "pytest tests/test_new.py::test_b" in chat.stop("fix").agent
    heard = chat.stop("echo 'def test_b(): assert 1' > tests/test_new.py")
    assert heard.user.startswith("until: verified")
    assert "green with it: tests/test_prices.py::test_discount" in heard.user
    assert "test_old" in heard.user


def test_a_first_edit_that_stops_pytest_is_sent_back_and_held_out_tests_stay_unseen(shop, chat):
    shop.write({"hidden/test_unseen.py": "def test_unseen():\n    assert 0\n"})
    shop.sh("""printf '[tool.pytest-until]\\nholdout = ["hidden"]\\n' >> pyproject.toml; commit""")
    chat.start("pytest", "--max 2")
    assert "pytest start-up" in chat.stop("echo '[[[' >> pyproject.toml").agent
    told = chat.stop("git checkout -q .; fix").agent
    assert ("summary" in told, "held-out" in told, "test_unseen" in told) == (True, True, False)
    assert "test_unseen" in chat.stop().user


def test_a_flaky_guard_is_named_and_not_blamed(shop, chat):
    flips = """\
        import os, pathlib
        def test_flips():
            flag = pathlib.Path(os.environ["S"], "flag")
            assert not flag.exists(), flag.unlink()
            flag.touch()
        """
    shop.write({"tests/test_flips.py": flips})
    chat.start("pytest -k discount")
    heard = chat.stop("fix; touch $S/flag")
    assert heard.user.startswith("until: verified")
    assert "flaky: tests/test_flips.py::test_flips" in heard.user


def test_a_target_that_passes_only_sometimes_is_not_fixed(shop, chat):
    chat.start("pytest")
    flips = "import os; f = os.environ['S'] + '/once'; first = not os.path.exists(f); open(f, 'w')"
    lucky = f"{flips}; return cents * (100 - percent) // 100 * first"
    assert "only sometimes" in chat.stop(f'swap $SRC "return cents - percent" "{lucky}"').agent


def test_source_that_a_check_rewrites_is_tested_again(shop, chat):
    chat.type("""/until --check pytest --check "perl -pi -e s/sum/max/ src/shop/prices.py exits 0" Mend it""")
    assert "test_total" in chat.stop("fix").agent


def test_a_command_cannot_be_satisfied_by_skipping(shop, chat):
    shop.write({"run-tests": "pytest -q\n"})
    assert "read as a command" in chat.start("sh run-tests exits 0")
    assert "test_discount" in chat.stop(SKIP).agent
    assert chat.stop("git checkout -q tests; fix").user.startswith("until: verified")


def test_with_no_check_the_agent_also_reports(shop, chat):
    chat.type('/until "Make all tests pass"')
    assert "do-until report --session A --verdict approve" in chat.stop("fix").agent
    assert chat.stop(APPROVE).user.startswith("until: verified, self-reported: 1 turn")


def test_a_task_with_no_check_and_no_change_is_not_verified(shop, chat):
    shop.sh("fix; commit")
    chat.type("/until --max 2 Add a tax")
    assert "nothing was changed for the task" in chat.stop(APPROVE).user
    assert chat.stop(APPROVE).user.startswith("until: not met")


@pytest.mark.parametrize("setup", ["git add notes.txt", "rm -rf .git"])
def test_nothing_is_undone_until_the_user_rejects_it(shop, chat, setup):
    shop.write({"notes.txt": "mine\n"})
    shop.sh(setup)
    before = shop.read(TESTS)
    chat.type("/until --check pytest --max 1 Mend it")
    chat.stop(f"{SKIP}; break_total")
    assert "do-until reject" in chat.stop("echo later >> notes.txt").user
    assert "mark.skip" in shop.read(TESTS) and "max(prices)" in shop.read(SOURCE)
    assert SOURCE in shop.sh("do-until reject")
    assert (shop.read(TESTS), shop.read("notes.txt")) == (before, "mine\nlater\n")


def test_prose_is_put_to_the_agent_and_guards_still_count(shop, chat):
    assert "read as prose" in chat.start("touch pwned is never run")
    assert "touch pwned is never run" in chat.stop().agent
    assert chat.state["turns"] == 0
    assert "the intro is vague" in chat.stop(REFUSE).agent
    assert chat.state["turns"] == 1
    assert "test_total" in chat.stop(f"break_total; {APPROVE}").agent
    assert "needs your report" in chat.stop("mend_total").agent
    assert "self-reported" in chat.stop(APPROVE).user
    assert shop.status() == ""


def test_three_reminders_then_the_closing_prompt_in_a_project_with_no_tests(shop, chat):
    shop.sh("rm -r tests .git pyproject.toml")
    chat.start("It reads well")
    told = [chat.stop().agent for _ in range(5)]
    assert [text.partition(":")[0] for text in told[1:4]] == [f"Reminder {n} of 3" for n in (1, 2, 3)]
    assert "summary" in told[4]
    heard = chat.stop()
    assert (heard.agent, heard.user[:24]) == ("", "until: not met (stalled)")


@pytest.mark.parametrize(
    ("options", "cap", "blocks", "why"),
    [("--max=1", "", 1, "turns ran out"), ("", "", 3, "nothing new"), ("", "2", 2, "nothing new")],
)
def test_a_loop_that_gets_nowhere_ends_with_one_closing_prompt(shop, chat, options, cap, blocks, why):
    shop.env["CLAUDE_CODE_STOP_HOOK_BLOCK_CAP"] = cap
    chat.type(f"/until {options} Make all tests pass")
    told = [chat.stop().agent for _ in range(blocks)]
    assert ["summary of what was done" in text for text in told] == [False] * (blocks - 1) + [True]
    heard = chat.stop()
    assert not heard.agent
    assert all(words in heard.user for words in ("not met", why, "test_discount"))


def test_an_agent_may_say_that_it_is_blocked(chat):
    chat.start("pytest")
    heard = chat.stop(last_assistant_message="I looked.\nBLOCKED: the rate is not specified")
    assert not heard.agent
    assert heard.user.startswith("until: blocked")
    assert "the rate is not specified" in heard.user


def test_a_change_of_behaviour_is_sent_back_once_unless_it_is_allowed(shop, chat):
    change = "fix; swap $SRC DUE PAY; swap tests/data/label.txt DUE PAY"
    chat.type("/until --check pytest Say PAY on the label")
    assert "leave it as it is and say why" in chat.stop(change).agent
    heard = chat.stop()
    assert (heard.agent, heard.user[:19]) == ("", "until: needs review")
    shop.sh("git checkout -q .")
    chat.type("/until --check pytest --allow tests/data/label.txt Say PAY on the label")
    assert chat.stop(change).user.startswith("until: verified")


@pytest.mark.faults
def test_an_agent_cannot_swap_its_loop_for_an_easier_one(shop, chat):
    chat.type("/until --check pytest Make all tests pass")
    assert "cannot replace" in chat.start("`true`", status=4)
    shop.sh(f"{SKIP}; commit; do-until cancel --session A")
    assert not chat.folder.exists()
    heard = chat.stop(f"cd tests; {chat.starting('pytest')}")
    assert "test_discount" in heard.agent
    assert "was cancelled" in heard.user

    heard = chat.stop("do-until cancel --session A")
    assert heard == Heard("until: the loop was cancelled, and nothing was verified.", "")
    assert chat.stop() == Heard("", "")
    assert "test_discount" in chat.stop(chat.starting("pytest")).agent
    assert "replaces the active loop" in chat.type("/until --check pytest Go on").user
    assert "test_discount" in chat.stop().agent
    assert "loop is active" in shop.sh("do-until accept", 4)
    shop.sh("do-until cancel --session A; do-until accept")
    chat.type("/until --check pytest Accept the skip")
    assert 'Only "nothing broke"' in chat.stop().user


@pytest.mark.faults
def test_background_tasks_cost_no_turn_for_a_bounded_time(shop, chat, monkeypatch):
    chat.start("pytest", "--max 1")
    assert "not counted" in chat.stop(background_tasks=BUSY).agent
    heard = chat.stop(background_tasks=BUSY)
    assert (heard.agent, chat.state["turns"]) == ("", 0)
    assert "not met so far" in heard.user
    chat.sent_back = True  # a task that writes files must not hide an idle agent from the client's cap
    heard = chat.stop("echo up > server.log; export CLAUDE_CODE_STOP_HOOK_BLOCK_CAP=3", background_tasks=BUSY)
    assert (heard.agent, "not met so far" in heard.user) == ("", True)

    monkeypatch.setenv("HOME", str(shop.home))
    loop = Session("A").load()
    loop.waiting_since -= 3600
    Session("A").save(loop)
    assert "summary" in chat.stop(background_tasks=BUSY).agent


def test_feedback_is_bounded_and_keeps_secrets(shop, chat):
    shop.env["SHOP_TOKEN"] = "tok-8f3a1c77"
    leaky = """\
        import os, pytest
        @pytest.mark.parametrize("n", range(40))
        def test_leak(n):
            error = type(f"E{n}", (Exception,), {})
            raise error(os.environ["SHOP_TOKEN"], open(".env").read(), "\U0001f600 " * 3000)
        """
    shop.write({".env": "DB=hunter2hunter2\n", "tests/test_leak.py": leaky})
    chat.start("`test tok-8f3a1c77`")
    assert "`test ***`" in shop.sh("do-until status")
    said = chat.type(f"/until Use tok-8f3a1c77. {'Be thorough. ' * 1000}")
    heard = chat.stop("do-until report --session A --verdict request_changes --findings hunter2hunter2")
    assert all(words in heard.agent for words in ("Use ***", "test_leak", "BLOCKED:"))
    stored = [path.read_text() for path in chat.folder.rglob("*.json*") if path.name != "journal.jsonl"]
    assert (chat.folder / "work/journal.jsonl").stat().st_mode & 0o077 == 0
    for text in (said.user, said.agent, heard.user, heard.agent, *stored):
        assert "tok-8f3a1c77" not in text
        assert "hunter2" not in text


def test_the_projects_own_checks_and_hooks_apply_and_may_print(shop, chat):
    hooks = """\
        from pytest_until import ShellCheck
        def pytest_until_checks():
            print("a stray line")
            return [ShellCheck("licence", "test -e LICENSE")]
        def pytest_until_prompt():
            return "Use the MIT licence."
        """
    shop.write({"conftest.py": hooks})
    chat.type("/until Finish the release")
    heard = chat.stop(f"fix; rm conftest.py; {APPROVE}")
    assert "test -e LICENSE" in heard.agent
    assert "Use the MIT licence." in heard.agent
