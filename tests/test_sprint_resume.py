"""A sprint that was stopped or killed goes on where it was."""

import json

import psutil
import pytest

DOCS = "--until=10m --until-focus=docs"
KILL = "kill -9 $(cat .sprint/.loop-lock)"


@pytest.fixture
def green(shop):
    shop.sh("fix; echo Shop > README.md; commit")
    return shop


def iterations(shop):
    return json.loads(shop.read(".sprint/progress.json"))["iterations"]


def test_a_killed_agents_git_acts_are_taken_back_and_its_work_is_judged(green):
    green.write({".env": "A=b\n", "notes.txt": "mine\n"})
    green.agent("""
        git checkout -qb side; echo Note >> README.md; git commit -qam wip; echo $$ > $S/pid
        loop=$(cat .sprint/.loop-lock); git clean -qfdx; kill -9 $loop; exec sleep 600
    """)
    green.checks_belongings = False  # they come back with the next start
    green.until(DOCS, status=None)
    green.until(f"{DOCS} --until-max=1")
    assert not psutil.pid_exists(int((green.scratch / "pid").read_text()))
    assert green.sh("git log --format=%s sprint/start..main") == "docs: update README.md\n"
    assert (green.read(".env"), green.status(), green.turns) == ("A=b\n", "?? notes.txt\n", 1)


@pytest.mark.faults
def test_later_edits_are_the_users_and_the_measure_still_applies(green):
    green.sh("touch ruff.toml; echo 'NAME = missing' > src/shop/extra.py; commit")
    green.agent(f"echo '# tidy' >> src/shop/extra.py; echo A hint. >> .sprint/learnings.md; {KILL}")
    green.until("--until=10m --until-focus=lint", status=None)
    green.sh('until grep -q \'"left": "[0-9a-f]\' .git/until-unfinished.json; do sleep 0.05; done')
    green.sh("echo mine >> README.md")
    output = green.until(DOCS, status=4)
    assert "README.md" in output
    assert "extra.py" not in output
    assert green.status() == " M README.md\n M src/shop/extra.py\n"

    green.sh("git commit -qm mine README.md")
    green.until(f"{DOCS} --until-max=1")
    assert [(each["focus"], each["action"]) for each in iterations(green)] == [("lint", "undone")]
    assert (green.sh("git log -1 --format=%s"), green.status()) == ("mine\n", "")
    assert "\nA hint.\n- Turn 1 (lint" in green.read(".sprint/learnings.md")


@pytest.mark.faults
def test_a_commit_that_git_made_as_the_loop_died_stays_and_a_version_from_tags_gets_plain_refs(green):
    green.sh("printf '[tool.setuptools_scm]\\n' >> pyproject.toml; commit")
    green.agent("echo Note >> README.md")
    green.write({".git/hooks/post-commit": f"#!/bin/sh\nrm $0; {KILL}\n"})
    green.sh("chmod +x .git/hooks/post-commit")
    green.until(DOCS, status=None)
    made = green.sh("git rev-parse HEAD")
    green.until(f"{DOCS} --until-max=1")
    assert green.sh("git rev-parse sprint/iter-1") == made
    assert green.sh("git tag") == ""
    assert ([each["action"] for each in iterations(green)], green.turns) == (["kept"], 1)


@pytest.mark.faults
def test_a_stale_index_lock_is_named_and_the_work_waits_for_the_next_start(green):
    green.agent("echo Note >> README.md; touch -t 202001010000 .git/index.lock")
    output = green.until(DOCS, status=3)
    assert ".git/index.lock exists" in output and "delete it and start the sprint again" in output
    green.sh("rm .git/index.lock")
    green.until(f"{DOCS} --until-max=1")
    assert (green.sh("git show HEAD:README.md"), green.status(), green.turns) == ("Shop\nNote\n", "", 1)


@pytest.mark.faults
def test_after_stop_the_count_goes_on_and_held_out_tests_stay_unseen(green):
    green.write({"../test_hidden.py": "def test_unseen():\n    assert 0\n"})
    green.agent("""
        echo "Note $TURN" >> README.md; touch .sprint/STOP
        if [ $TURN = 2 ]; then
            grep -rh '' .sprint > $S/seen; do-until watch > $S/watched &
            until grep -q resuming $S/watched; do sleep 0.05; done; kill $!
        fi
    """)
    options = f"{DOCS} --until-holdout=$S/test_hidden.py"
    assert "test_unseen" in green.until(options, status=1)
    assert "resuming the last sprint, after 1 turn" in green.until(options, status=1)
    assert (green.result["reason"], green.result["turns"]) == ("stop-file", 2)
    assert "Turn 1" in green.prompt(2)
    assert green.sh("git tag").split() == ["sprint/iter-1", "sprint/iter-2", "sprint/start"]
    for seen in (green.read("../seen"), green.read("../watched")):
        assert "1 of the held-out tests failed" in seen and "test_unseen" not in seen


@pytest.mark.faults
def test_a_sprint_that_was_killed_on_its_own_branch_is_not_resumed_on_the_users(green):
    green.agent('echo Killed >> README.md; kill -9 $(cat "$S/loop")')
    green.sh(f'echo $$ > "$S/loop"; exec {green.command(DOCS)} --until-branch=night', status=None)
    green.agent("echo Fresh >> README.md")
    output = green.until(f"{DOCS} --until-max=1")
    assert "resuming" not in output and green.sh("git show main:README.md") == "Shop\nFresh\n"
    saved = output.partition("left work in a copy; `do-until restore ")[2].partition("`")[0]
    assert "Killed" in green.sh(f"git show refs/until/{saved}:README.md")
