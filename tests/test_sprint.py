"""A sprint as its user sees it: commits, tags, state, variables and endings."""

import json
import os
import pty
import signal
import subprocess
import time
from dataclasses import replace

import psutil
import pytest
from shop_project import PRELUDE, SOURCE

from pytest_until import schemas
from pytest_until.frontends.sprint import variables
from pytest_until.frontends.sprint.pace import Pace
from pytest_until.model import UsageError
from pytest_until.request import Request

pytestmark = pytest.mark.frontends

DOCS = "--until=10m --until-focus=docs"
NOTE = 'echo "Note $TURN" >> README.md\n'
BY_COMMAND = 'do-until sprint 10m --focus docs --agent "bash $S/agent"'


@pytest.fixture
def green(shop):
    shop.sh("fix; echo Shop > README.md; commit")
    shop.agent(NOTE)
    return shop


def stored(shop, name="progress"):
    return json.loads(shop.read(f".sprint/{name}.json"))


def actions(shop):
    return [each["action"] for each in stored(shop)["iterations"]]


def ending(shop):
    return shop.result["outcome"], shop.result["reason"], shop.result["turns"]


def wait_for(condition):
    patience = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < patience
        time.sleep(0.05)


def test_a_night_of_good_bad_and_empty_iterations(shop):
    shop.sh("printf 'def vat(cents):\\n    return cents // 5\\n' > src/shop/tax.py; commit")
    shop.agent("""
        test_vat() {
            printf 'from shop.tax import vat\\ndef test_vat():\\n    assert %s\\n' "$1" > tests/test_tax.py
        }
        case $TURN in
            1) fix; git add -A; git commit -qm wip; echo "Percent was subtracted." ;;
            2) test_vat 'vat(100) == 20'; break_total; echo 'Mind the rounding.' > .sprint/learnings.md ;;
            3) eval "$(grep '^git .* restore' $S/prompt.3)"; cp $SRC $S/undone; git checkout -q .
               git -C $S/shop tag -d sprint/start; git clean -qfdx; git -C $S/shop clean -qfdx ;;
            4) test_vat 'vat(100) == 20'; echo oops >&2 ;;
            5) swap tests/test_tax.py '== 20' '== 25'; swap src/shop/tax.py '// 5' '// 4' ;;
        esac
    """)
    output = shop.until("--until=10m --until-focus=tests,docs --until-max=5")
    assert ending(shop) == ("verified", "max-turns", 5)
    assert actions(shop) == ["kept", "undone", "unchanged", "kept", "undone"]
    assert "cost estimate" in output
    assert "uncovered lines: 2 to 0" in output
    assert shop.result["proof"] == ["tests/test_prices.py::test_discount"]

    def changed(old, new):
        return shop.sh(f"git diff --name-only sprint/{old} sprint/{new}").split()

    assert changed("start", "iter-1") == ["src/shop/prices.py"]
    assert changed("iter-1", "iter-3") == changed("iter-4", "iter-5") == []
    assert changed("iter-3", "iter-4") == ["tests/test_tax.py"]
    log = shop.sh("git log --format=%B sprint/start..main")
    assert "fix: make test_discount pass" in log
    assert "test: uncovered lines went from 2 to 0" in log
    assert "wip" not in log
    assert shop.status() == ""

    assert "test_total" in shop.prompt(3)
    assert "max(prices)" in shop.read("../undone")
    assert "Mind the rounding." in shop.prompt(5)
    assert shop.read(".sprint/learnings.md").count("- Turn") == 5
    for name, schema in (("config", "config"), ("progress", "progress"), ("iteration-4", "iteration")):
        schemas.validate(stored(shop, name), f"sprint-{schema}", name)
    assert shop.read(".sprint/iteration-4.stderr") == "oops\n"
    assert shop.read(".sprint/events.jsonl").count('"event": "Turn"') == 5
    assert "\nPID: " in shop.read(".sprint/loop.log")
    assert "test_discount" in shop.read(".sprint/report.html")


EDITOR = """
    import pathlib, threading

    LOCK = pathlib.Path({root!r}, ".git/index.lock")

    def pytest_until_objections():  # it holds the index for a moment, just as a commit is due
        LOCK.touch()
        threading.Timer(0.4, LOCK.unlink, [True]).start()
        return []
"""


def test_the_users_files_and_what_they_save_during_a_turn_are_never_committed_and_never_lost(green):
    green.write({"conftest.py": EDITOR.format(root=str(green.root))})
    green.sh("commit")
    green.write({".env": "TOKEN=hunter2hunter2\n", "notes.txt": "mine\n"})
    green.agent(f"""{NOTE}
        if [ $TURN = 1 ]; then
            echo '# mine' >> $S/shop/$SRC; echo 'also mine' > $S/shop/todo.txt; git -C $S/shop add todo.txt
            echo __pycache__/ > .gitignore; commit
        else cat .env; cat .env >> .sprint/learnings.md; rm .env; echo > GUIDE.md; fi
    """)
    green.drive(f"{DOCS} --until-max=2")
    assert actions(green) == ["kept", "kept"]
    assert green.sh("git diff --name-only sprint/start sprint/iter-1") == ".gitignore\nREADME.md\n"
    assert green.sh("git diff --name-only sprint/iter-1 main") == "GUIDE.md\nREADME.md\n"
    assert green.sh("git status --porcelain -uno") == f" M {SOURCE}\nA  todo.txt\n"
    assert {SOURCE, "todo.txt"} <= set(green.result["untested"])
    assert [green.read(name) for name in ("notes.txt", "todo.txt")] == ["mine\n", "also mine\n"]
    assert "hunter2" in green.read(".env")
    assert "hunter2" not in green.prompt(2)
    green.sh("grep -r hunter2 .sprint", status=1)


@pytest.mark.parametrize("act", ["echo mine >> README.md", "echo mine >> README.md; git commit -qam mine"])
def test_commits_that_git_cannot_bring_to_the_users_branch_go_on_one_of_the_sprints(green, act):
    green.agent(f"{NOTE}touch .sprint/STOP; if [ $TURN = 1 ]; then cd $S/shop; {act}; fi")
    output = green.drive(DOCS)
    branch = green.result["branch"]
    assert branch.startswith("until/") and f"git merge {branch}" in " ".join(output.split())
    assert (green.read("README.md"), green.result["landed"]) == ("Shop\nmine\n", False)
    green.sh("git stash -q")
    green.drive(DOCS)
    assert green.sh(f"git show {branch}:README.md") == "Shop\nNote 1\nNote 2\n"
    assert (green.result["branch"], "Note" in green.sh("git log -p main")) == (branch, False)


def test_the_sprint_stays_on_its_branch_when_the_user_leaves_it(green):
    green.agent(f"{NOTE}git -C $S/shop checkout -qb side")
    assert "git log -p sprint/start..main" in green.drive(f"{DOCS} --until-max=1")
    assert (green.result["branch"], green.result["landed"]) == ("main", False)
    assert (green.sh("git show main:README.md"), green.read("README.md")) == ("Shop\nNote 1\n", "Shop\n")


def test_a_commit_keeps_the_files_outside_a_sparse_checkout(green):
    green.write({"other/kept.txt": "far away\n"})
    green.sh("commit; git sparse-checkout set src tests")
    green.drive(f"{DOCS} --until-max=1")
    assert green.sh("git diff --name-status sprint/start main") == "M\tREADME.md\n"
    assert (green.status(), (green.root / "other").exists()) == ("", False)


def test_an_agent_cannot_start_a_sprint_in_its_turn(green):
    green.agent(f"{NOTE}for at in . tests $S/shop; do (cd $at; {BY_COMMAND} 2>&1 || true); done > $S/said")
    green.drive(f"{DOCS} --until-max=1")
    assert (green.read("../said").count("already running"), green.turns) == (3, 1)


def test_work_that_a_commit_could_not_hold_or_that_fails_is_refused(green):
    green.write({"checks/check_readme": "#!/bin/sh\ntest -s README.md\n"})
    green.sh("chmod +x checks/*; echo /conftest.py >> .gitignore; touch conftest.py")
    green.sh("git init -q lib; cd lib; echo a > a; commit; cd ..; commit")
    green.env["MAX_NO_CHANGE_ITERS"] = "4"
    green.agent("""
        case $TURN in
            1) printf 'def test_new():\\n    assert False\\n' > tests/test_new.py ;;
            2) echo 'X = 1' > conftest.py; echo Note >> README.md ;;
            3) echo b > lib/b ;;
            4) echo true >> checks/check_readme ;;
        esac
    """)
    green.until(DOCS)
    assert ending(green) == ("verified", "stalled", 4)
    summaries = [each["summary"] for each in stored(green)["iterations"]]
    causes = ["check that fails", "git ignores", "of its own", "check script"]
    for summary, cause in zip(summaries, causes, strict=True):
        assert cause in summary
    assert green.status() == ""
    assert green.read("conftest.py") == ""


def test_a_commit_neither_leans_on_the_users_files_nor_holds_their_secrets(shop):
    wip = "import os\n\n\ndef cut(cents, percent):\n    return cents * (100 - percent) // 100\n"
    shop.write({"src/shop/wip.py": wip, ".env": "TOKEN=hunter2hunter2\n"})
    shop.sh("echo 'lint.select = [\"F\"]' > ruff.toml; git add ruff.toml; git commit -qm lint")
    shop.agent("""
        case $TURN in
            1) swap $SRC 'return cents - percent' 'return __import__("shop.wip").wip.cut(cents, percent)' ;;
            2) fix; echo '# As in wip.' >> $SRC ;;
            3) echo "Set $(cat .env)" > README.md; echo A=b > .env ;;
        esac
    """)
    shop.drive("--until=10m --until-focus=failing-tests,lint,docs --until-max=3")
    leaning, sound, leaking = stored(shop)["iterations"]
    assert leaning["action"] == "undone" and "No module named 'shop.wip'" in shop.read(".sprint/loop.log")
    assert sound["action"] == "kept"
    assert (leaking["focus"], leaking["action"]) == ("docs", "undone")  # not the lint in wip.py
    assert "secret" in leaking["summary"]
    assert shop.read(".env") == "TOKEN=hunter2hunter2\n"


def test_a_red_check_on_which_the_agent_is_blocked_is_set_aside(shop):
    shop.agent("echo '# thinking' >> $SRC; if [ $TURN = 2 ]; then echo 'BLOCKED: which rate?'; fi")
    output = shop.drive("--until=10m --until-focus=failing-tests", status=1)
    assert ending(shop) == ("blocked", "agent-blocked", 2)
    assert "no red check got better" in output and "which rate?" in output
    assert shop.status() == ""


def test_a_fix_command_goes_first_and_the_starts_settings_hold(shop):
    check = "[[tool.pytest-until.check]]\ncommand = 'test -e LICENSE'\nfix = 'echo MIT > LICENSE'\n"
    shop.write({"pyproject.toml": shop.read("pyproject.toml") + check})
    shop.sh("commit")
    shop.agent("fix; if [ $TURN = 1 ]; then rm LICENSE; swap pyproject.toml 'test -e' echo; fi")
    shop.drive("--until=10m --until-focus=FAILING_TESTS")
    assert ending(shop) == ("verified", "nothing-left", 3)
    assert (actions(shop), shop.turns) == (["kept", "undone", "kept"], 2)


def test_variables_markers_and_a_new_sprint_after_the_last(green):
    green.write({".sprint/.gitignore": ""})
    green.write({".sprint/STOP": "", ".sprint/DONE": "", ".sprint/learnings.md": "Old wisdom.\n"})
    (green.scratch / "template").write_bytes(b"\xef\xbb\xbfRound {{ITERATION}} on $FOCUS costs $5.\r\n")
    green.agent(f"{NOTE}if [ $TURN = 1 ]; then sleep 60; else touch .sprint/DONE; fi")
    green.env |= {"PROMPT_TEMPLATE": f"{green.scratch}/template", "ITER_TIMEOUT_SEC": "1", "VERBOSE_FLAG": ""}
    output = green.drive(DOCS)
    assert (ending(green), actions(green)) == (("verified", "done-file", 2), ["sent-back", "kept"])
    assert "unmeasured" in output
    assert "sprint starts" not in output
    assert green.prompt(2).startswith("Round 2 on docs costs $5.\n")
    assert "Old wisdom." in green.prompt(1)
    assert green.status() == ""

    first = green.sh("git rev-parse sprint/start sprint/iter-1 sprint/iter-2").split()
    green.drive(DOCS)
    assert ending(green) == ("verified", "done-file", 1)
    assert green.sh("git tag -l 'sprint/*'").split() == ["sprint/iter-1", "sprint/start"]
    assert set(green.sh("git rev-parse --tags='sprint-archive/*'").split()) == set(first)
    assert "Old wisdom." in green.prompt(3)
    assert len(list(green.root.glob(".sprint/archive/*/iteration-*.json"))) == 2


def hook(shop, name, script):
    shop.write({f".git/hooks/{name}": f"#!/bin/bash\n{PRELUDE}\n{script}\n"})
    (shop.root / ".git/hooks" / name).chmod(0o755)


def test_commit_hooks(green):
    green.write({"notes.txt": "mine\n"})
    script = """
        if grep -q 'Note 1' README.md; then swap README.md 'Note 1' 'Tidy 1'; exit 1; fi
        if grep -q 'Note 2' README.md; then break_total; git add $SRC; fi
        if grep -q 'Note 3' README.md; then echo 'three is unlucky'; exit 1; fi
        if grep -q 'Note 4' README.md; then swap README.md 'Note 4' 'Tidy 4'; fi
        git add -A
    """
    hook(green, "pre-commit", script)
    output = green.drive(f"{DOCS} --until-max=4")
    assert actions(green) == ["kept", "undone", "undone", "kept"]
    assert "after git or its hooks changed it" in output
    assert "three is unlucky" in output
    assert green.sh("git show HEAD:README.md") == "Shop\nTidy 1\nTidy 4\n"
    assert green.sh("git log --name-only --format= sprint/start..").split() == ["README.md"] * 2
    assert green.status() == "?? notes.txt\n"


def test_a_hook_that_starts_to_fail_on_the_unchanged_tree_ends_the_sprint(green):
    hook(green, "pre-commit", "test ! -e $S/prompt.1")
    assert "unchanged tree, the pre-commit hook fails" in green.drive(DOCS, status=3)
    assert (green.turns, green.status()) == (1, "")
    assert len(green.result["saved"]) == 1


@pytest.mark.parametrize(
    ("setup", "status", "cause"),
    [
        ("echo '# mine' >> $SRC; git add $SRC; echo >> README.md", 4, "README.md, src/shop/prices.py"),
        ("printf '[tool.pytest-until]\\nin-place = true\\n' >> pyproject.toml; commit", 4, "in-place"),
        ("rm -rf .git", 4, "needs a git repository"),
        ("git config commit.gpgsign true; git config gpg.program false", 3, "cannot sign"),
        ("touch -t 202001010000 .git/index.lock", 3, "index.lock exists"),
    ],
)
def test_refusals_cost_no_turn(green, setup, status, cause):
    green.sh(setup)
    assert cause in green.drive(DOCS, status=status)
    assert green.turns == 0


def test_a_hook_that_goes_wrong_after_a_commit_still_gives_a_result(green):
    green.write({"conftest.py": "def pytest_until_pick_focus(state):\n    return state.turn > 1 or None\n"})
    green.sh("commit")
    assert "must return a Focus" in green.until(DOCS, status=3)
    assert green.result["commit"] == green.sh("git rev-parse sprint/iter-1").strip()


def test_a_selection_that_matches_no_test_is_refused(green):
    assert "nothing to check" in green.drive(f"{DOCS} -k nosuch", status=5)
    assert (green.turns, green.sh("git tag")) == (0, "")


@pytest.mark.faults
def test_the_budget_and_a_usage_limit(green):
    green.write(
        {
            "conftest.py": """
                import time
                from pytest_until.model import AgentReply

                class Paid:
                    name, reports_cost, calls = "paid", True, 0
                    installed = permissions = billing = lambda self, _: "yes"

                    def run(self, request):
                        self.calls += 1
                        if request.max_steps == 1:
                            (request.root / ".sprint/STOP").touch()
                            return AgentReply("limited", resets_at=time.time() + 400)
                        if self.calls == 1:
                            return AgentReply("limited", resets_at=time.time() + 0.1)
                        with (request.root / "README.md").open("a") as file:
                            print(request.max_steps, request.allowed_tools, file=file)
                        return AgentReply("finished", cost_usd=0.6)

                def pytest_until_agents():
                    return [Paid()]
                """
        }
    )
    green.sh("commit")
    output = green.sh(f"MAX_BUDGET_USD=1 MAX_TURNS=7 {green.command(DOCS)} --until-agent=paid")
    assert (ending(green), green.result["cost_usd"]) == (("verified", "budget", 2), 1.2)
    assert "usage limit" in output
    assert green.read("README.md").splitlines()[1] == "7 Edit,Write,Bash,Read,Glob,Grep,Agent"
    assert "$0.60 each, as in the last sprint" in green.sh("do-until sprint 2h --agent paid --plan")
    green.sh(f"MAX_TURNS=1 {green.command(DOCS)} --until-agent=paid")
    assert ending(green) == ("verified", "stop-file", 0)


@pytest.mark.faults
def test_the_deadline_stops_the_agent_and_loses_none_of_its_work(green):
    green.agent(f"{NOTE}sleep 600")
    green.until("--until=8s --until-focus=docs", status=None)
    assert green.result["reason"] == "deadline"
    assert green.status() == ""
    # On a slow machine there may be no time for a turn, or to judge it.
    logs = "git log -p; [ ! -e .git/until/HEAD ] || git --git-dir .git/until log --all -p"
    assert green.turns == ("+Note 1" in green.sh(logs))


def test_the_agent_is_stopped_as_early_as_the_checks_need():
    pace = Pace(time.time() + 1000)
    assert pace.stop_agent_at(100) <= pace.deadline - 200
    assert not pace.has_time(pace.stop_agent_at(400))
    pace.learn("coverage", agent_s=60, settling_s=500)
    assert pace.stop_agent_at(1, "coverage") <= pace.deadline - 500 < pace.stop_agent_at(1, "docs")


@pytest.mark.faults
def test_the_first_ctrl_c_finishes_the_iteration_and_the_second_stops_now(green):
    green.agent(f"{NOTE}touch $S/at-work.$TURN; until [ -e $S/go.$TURN ]; do sleep 0.05; done")
    for turn, presses in ((1, 1), (2, 2)):
        with green.start(f"exec {green.command(DOCS)}") as sprint:
            wait_for((green.scratch / f"at-work.{turn}").exists)
            assert "already running" in green.sh(BY_COMMAND, status=4)
            sprint.send_signal(signal.SIGINT)
            wait_for(lambda: green.read(".sprint/loop.log").count("Ctrl-C again") == turn)  # noqa: B023
            if presses == 2:
                sprint.send_signal(signal.SIGINT)
            else:
                (green.scratch / f"go.{turn}").touch()
            sprint.communicate()
        assert (sprint.returncode, actions(green).count("kept")) == (2, 1)
    assert green.status() == ""
    assert "+Note 2" in green.sh(f"do-until diff {green.result['saved'][-1]}")


def test_at_a_terminal_it_asks_and_no_starts_nothing(green):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"n\n")
    command = ["bash", "-c", green.command(DOCS)]
    done = subprocess.run(
        command, cwd=green.root, env=green.env, stdin=terminal, capture_output=True, text=True
    )
    os.close(keyboard)
    os.close(terminal)
    for shown in ("deadline: ", "focus: docs", "agent: ", "caps: 100", "cost estimate: ", "[y/N]"):
        assert shown in done.stdout
    assert (done.returncode, green.turns, green.sh("git for-each-ref refs/tags")) == (2, 0, "")
    assert not (green.root / ".sprint").exists()


@pytest.mark.faults
def test_in_the_background_it_outlives_its_caller_and_keeps_the_machine_awake(green):
    for name in ("systemd-inhibit", "caffeinate"):
        green.write({f"../bin/{name}": "#!/bin/sh\necho $$ > $S/awake; exec sleep 600\n"})
    green.sh("chmod +x $S/bin/*")
    green.env["PATH"] = f"{green.scratch}/bin:{green.env['PATH']}"
    green.env["COOLDOWN"] = "600"  # STOP cuts it short
    output = green.sh(f"{BY_COMMAND} --background --yes")
    sprint = psutil.Process(int(green.read(".sprint/.loop-lock")))
    try:
        assert "do-until watch" in output
        assert os.getsid(sprint.pid) == sprint.pid
        wait_for(lambda: actions(green))
        awake = psutil.Process(int((green.scratch / "awake").read_text()))
    finally:
        green.sh("touch .sprint/STOP")
    wait_for(lambda: not (green.root / ".sprint/.loop-lock").exists())
    assert (stored(green)["reason"], actions(green)) == ("stop-file", ["kept"])
    assert not (green.root / ".sprint/STOP").exists()
    wait_for(lambda: not awake.is_running())

    hook(green, "pre-commit", "exit 1")
    assert "even on the unchanged tree" in green.sh(f"{BY_COMMAND} --background --yes", status=3)


def test_variables_have_defaults_and_yield_to_the_command_line(tmp_path):
    default = variables.read({"MAX_BUDGET_USD": "", "COOLDOWN": " "}, tmp_path)
    assert (default.cooldown_s, default.max_steps, default.stall_limit, default.budget_usd) == (
        5,
        50,
        3,
        None,
    )
    given = variables.read(
        {"MAX_BUDGET_USD": " $2.50", "ITER_TIMEOUT_SEC": "60\r", "COOLDOWN": "0"}, tmp_path
    )
    request = Request(tmp_path, tmp_path, "python", {}, options={"timeout": 5})
    assert variables.applied(given, request) == replace(request, options={"timeout": 5, "budget": 2.5})


@pytest.mark.parametrize(
    "assignment",
    ["COOLDOWN=-1", "MAX_TURNS=2.5", "MAX_BUDGET_USD=1,5", "ITER_TIMEOUT_SEC=nan", "PROMPT_TEMPLATE=absent"],
)
def test_a_bad_variable_is_named(assignment, tmp_path):
    name, value = assignment.split("=")
    with pytest.raises(UsageError, match=name):
        variables.read({name: value}, tmp_path)
