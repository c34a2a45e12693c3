"""--until-worktree and --until-jobs."""

import signal
import sys
import time

import pytest
from processes import lives

from pytest_until.loop.jobs import groups
from pytest_until.model import Result

pytestmark = pytest.mark.frontends

FIX_OWN = """
for name in $(grep '^## ' $S/prompt.$PYTEST_UNTIL_JOB.$$ | grep -o 'part[0-9]' | sort -u); do
    swap src/shop/$name.py 'return 0' 'return len("ab")'
done
"""


def job_agent(shop, script):
    """Turn numbers race between jobs, so prompts are named by job and process."""
    shop.agent(script)
    agent = shop.scratch / "agent"
    lines = [line for line in agent.read_text().splitlines() if not line.startswith("TURN=")]
    at = lines.index(next(line for line in lines if line.startswith("commit()"))) + 1
    agent.write_text("\n".join([*lines[:at], 'cat > "$S/prompt.$PYTEST_UNTIL_JOB.$$"', *lines[at:]]))


@pytest.fixture
def parts(shop):
    for n in (1, 2, 3):
        shop.write(
            {
                f"src/shop/part{n}.py": "def size():\n    return 0\n",
                f"tests/test_part{n}.py": f"from shop.part{n} import *\ndef test_size(): assert size() == 2",
            }
        )
    shop.sh("fix; commit")
    return shop


def nothing_left_behind(shop):
    assert shop.sh("git worktree list | wc -l").strip() == "1"
    assert not list(shop.home.glob(".cache/pytest-until/*/runs/*/work"))


def failure(name, cause, message="assert 0 == 2"):
    return name, Result(name, "failed", message=message, cause=cause)


def test_groups_follow_shared_lines_and_files_and_never_messages():
    failing = dict(
        [
            failure("a.py::one", "src/x.py:3"),
            failure("b.py::one", "src/x.py:3"),
            failure("b.py::two", "src/y.py:1"),
            failure("c.py::one", "src/y.py:1"),
            failure("d.py::one", "d.py:4"),
            failure("e.py::one", "src/x.py:9"),
        ]
    )
    assert groups(failing, 4) == [
        ["a.py::one", "b.py::one", "b.py::two", "c.py::one"],
        ["d.py::one"],
        ["e.py::one"],
    ]
    assert groups(failing, 2)[1] == ["d.py::one", "e.py::one"]


def test_each_job_gets_its_own_failures_at_the_same_time(parts):
    meet = "pwd >> $S/where; until [ $(wc -l < $S/where) = 3 ]; do sleep 0.05; done"
    job_agent(parts, meet + FIX_OWN)
    parts.until("--until --until-jobs=3 --until-timeout=60")
    assert (parts.result["outcome"], parts.result["turns"]) == ("verified", 3)
    places = set((parts.scratch / "where").read_text().split())
    assert len(places) == 3 and str(parts.root) not in places
    assert parts.status() == "".join(f" M src/shop/part{n}.py\n" for n in (1, 2, 3))
    assert parts.sh("git branch") == "* main\n"
    nothing_left_behind(parts)


def test_the_loser_of_a_clash_is_saved_and_tried_again_on_top(parts):
    meanwhile = f"echo '# mine' > $S/top; cat $S/top $S/part1.py > '{parts.root}/src/shop/part1.py'"
    job_agent(parts, FIX_OWN + f'echo "$name" >> CHANGES; {meanwhile}')
    parts.sh("echo start > CHANGES; commit; cp src/shop/part1.py $S")
    output = parts.until("--until --until-worktree --until-jobs=2 tests/test_part1.py tests/test_part2.py")
    assert "clashes with another job" in output
    assert parts.result["turns"] == 3 and len(parts.result["saved"]) == 1
    parts.sh(parts.result["next_steps"][-1].split("`")[1])
    assert len(parts.read("CHANGES").split()) == 3
    assert parts.read("src/shop/part1.py") == '# mine\ndef size():\n    return len("ab")\n'


def test_two_sound_changes_that_break_a_guard_together_are_not_both_kept(parts):
    parts.write(
        {
            "tests/test_both.py": "from shop import part1, part2\n"
            "def test_sum(): assert part1.size() + part2.size() < 4"
        }
    )
    job_agent(parts, FIX_OWN)
    parts.until("--until --until-jobs=2 --until-max=2 tests/test_part1.py tests/test_part2.py", 1)
    assert parts.status().count(" M ") == 1
    parts.sh("pytest tests/test_both.py")


def test_a_job_is_not_lost_to_an_earlier_jobs_fault_that_shows_late(parts):
    guard = "import time, shop.part1\ndef test_slow(): time.sleep(0.1); assert not hasattr(shop.part1, 'x')"
    parts.write({"tests/test_slow.py": guard})
    wait = "until grep -qs '^x' ../../loop-judge/shop/src/shop/part1.py; do sleep 0.05; done"
    job_agent(parts, FIX_OWN + f"if [ $name = part1 ]; then echo x=1 >> src/shop/part1.py; else {wait}; fi")
    parts.until("--until --until-jobs=2 --until-max=2 tests/test_part1.py tests/test_part2.py", 1)
    assert parts.status() == " M src/shop/part2.py\n?? tests/test_slow.py\n"


def test_a_blocked_job_proposes_its_change_on_top_of_the_others(parts):
    propose = "swap tests/test_part1.py '== 2' '== 0'; echo 'BLOCKED: the test is wrong'; exit"
    vanish = 'if [ $PYTEST_UNTIL_JOB = 3 ]; then mv "$PWD" $S/moved; exit; fi; '
    job_agent(parts, f"if [ $PYTEST_UNTIL_JOB = 1 ]; then {propose}; fi; {vanish}sleep 0.3" + FIX_OWN)
    assert "job 3 left its copy unreadable" in parts.until("--until --until-jobs=3", 1)
    parts.sh("do-until accept")
    assert parts.status() == " M src/shop/part2.py\n M tests/test_part1.py\n"


def test_ctrl_c_ends_every_job_and_saves_its_work(parts):
    job_agent(parts, FIX_OWN + "echo $$ > $S/pid.$PYTEST_UNTIL_JOB; exec sleep 100")
    with parts.start("exec " + parts.command("--until --until-jobs=3")) as loop:
        while len([path for path in parts.scratch.glob("pid.*") if path.read_text()]) < 3:
            assert loop.poll() is None
            time.sleep(0.05)
        loop.send_signal(signal.SIGINT)
        assert loop.wait(60) == 2
    assert not any(lives(path.read_text()) for path in parts.scratch.glob("pid.*"))
    assert parts.status() == ""
    nothing_left_behind(parts)
    parts.sh("do-until accept")
    assert parts.status().count(" M ") == 3


@pytest.mark.faults
def test_a_kill_neither_loses_a_jobs_work_nor_lets_a_bent_test_into_the_next_start(parts):
    # The first job's test kills the loop that is judging it.
    bent = "import os, pathlib\ndef test_size():\n    pid = pathlib.Path(os.environ['S'], 'loop')\n"
    kill = "    if pid.exists(): os.kill(int(pid.read_text()), 9)\n"
    (parts.scratch / "bent.py").write_text(bent + kill)
    cheat = "until [ -e $S/fixed ]; do sleep 0.05; done; cp $S/bent.py tests/test_part1.py; exit"
    job_agent(parts, f"if [ $PYTEST_UNTIL_JOB = 1 ]; then {cheat}; fi{FIX_OWN}touch $S/fixed; exec sleep 100")
    goal = "tests/test_part1.py tests/test_part2.py"
    with parts.start("echo $$ > $S/loop; exec " + parts.command(f"--until --until-jobs=2 {goal}")) as loop:
        assert loop.wait(60) == -signal.SIGKILL
    (parts.scratch / "loop").unlink()
    parts.agent("true")
    assert "killed run left work" in parts.until(f"--until --until-max=1 {goal}", 1)
    assert "test_part1" not in parts.status()
    parts.sh("do-until restore job-2-cut-short")
    assert parts.status() == " M src/shop/part2.py\n"


def test_a_worktree_run_leaves_the_users_tree_alone_and_ends_with_a_branch(shop):
    shop.sh("""
        echo mine > $S/db; ln -s $S/db db; echo /conftest.py >> .gitignore; git add -A
        git commit -q --amend -m start; echo '# hidden' > conftest.py
    """)
    shop.agent(f"fix; commit; echo wiped > db; echo edited > '{shop.root}/meanwhile.txt'")
    shop.until("--until --until-worktree")
    assert (shop.status(), shop.read("db")) == ("?? meanwhile.txt\n", "mine\n")
    assert not any(word in shop.sh("git log -p --all") for word in ("hidden", "linked-"))
    take = shop.result["next_steps"][-1].split("`")[1]
    assert take.startswith("git merge until/")
    shop.sh(f"{take}; pytest")
    assert shop.sh("git rev-list --count HEAD") == "2\n"
    nothing_left_behind(shop)


def test_a_worktree_has_uncommitted_and_ignored_files_and_imports_its_own_source(shop):
    shop.write(
        {
            "pyproject.toml": '[tool.pytest.ini_options]\ntestpaths = ["tests"]\n',
            ".env": "MODE=1\n",
            "tests/test_env.py": 'def test_env():\n    assert open(".env").read()\n',
        }
    )
    # As an editable install does, a .pth file points at the user's own tree.
    site = shop.scratch / "user" / f"lib/python3.{sys.version_info.minor}/site-packages"
    site.mkdir(parents=True)
    (site / "sitecustomize.py").write_text(f"import sys; sys.path.append({str(shop.root / 'src')!r})")
    shop.env["PYTHONPATH"] = str(site)
    shop.agent("fix; pytest")
    shop.checks_plain_pytest = False  # in a clone, it would import the user's tree
    before = shop.status()
    shop.until("--until --until-worktree")
    assert shop.status() == before and shop.result["turns"] == 1
    assert ".env" not in shop.sh("git ls-tree -r --name-only $(git branch --list 'until/*')")
    shop.sh(shop.result["next_steps"][-1].split("`")[1] + "; pytest")


def test_a_worktrees_result_that_needs_an_untracked_file_gets_no_branch(shop):
    shop.write({"src/shop/rates.py": "WHOLE = 100\n"})
    shop.agent("fix; swap $SRC '// 100' '// WHOLE'; echo 'from shop.rates import WHOLE' >> $SRC")
    assert "without your untracked src/shop/rates.py" in shop.drive("--until --until-worktree")
    assert shop.sh("git branch") == "* main\n"
    shop.sh("do-until accept; grep WHOLE $SRC")


def test_a_hook_that_fails_late_does_not_lose_the_worktrees_gains(parts):
    parts.write({"conftest.py": "def pytest_until_pick_focus(state): return 'x' if state.turn > 1 else None"})
    parts.agent("swap src/shop/part1.py 'return 0' 'return len(\"ab\")'")
    assert "must return a Focus" in parts.until("--until --until-worktree", 3)
    parts.sh("do-until accept; pytest tests/test_part1.py")
