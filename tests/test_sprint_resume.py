"""A sprint that was stopped or killed goes on where it was."""

import json
import re

import pytest
from processes import lives

DOCS = "--until=10m --until-focus=docs"


@pytest.fixture
def green(shop):
    shop.sh("fix; echo Shop > README.md; commit")
    return shop


def iterations(shop):
    return json.loads(shop.read(".sprint/progress.json"))["iterations"]


def saved_in(output):
    [name] = re.findall(r"left work, which `do-until restore (\S+)`", " ".join(output.split()))
    return name


def test_a_killed_turns_work_is_saved_its_agent_is_ended_and_the_sprint_goes_on(green):
    green.write({".env": "A=b\n", "notes.txt": "mine\n"})
    green.agent("""
        echo "Note $TURN" >> README.md
        if [ $TURN = 2 ]; then
            git checkout -qb side; git commit -qam wip; echo $$ > $S/pid; echo A hint. >> .sprint/learnings.md
            loop=$(cat .sprint/.loop-lock); git clean -qfdx; kill -9 $loop; exec sleep 600
        fi
    """)
    green.until(DOCS, status=None)
    assert (green.read(".env"), green.status()) == ("A=b\n", "?? notes.txt\n")
    green.sh("git clean -qfdx .sprint/*.json*; git add notes.txt; git commit -qm mine")
    output = green.drive(f"{DOCS} --until-max=2")
    assert not lives((green.scratch / "pid").read_text())
    assert "+Note 2" in green.sh(f"do-until diff {saved_in(output)}")
    assert "resuming the last sprint, after 1 turn" in output and "A hint." in green.prompt(3)
    assert (green.read("README.md"), green.sh("git branch")) == ("Shop\nNote 1\nNote 3\n", "* main\n")
    assert green.sh("git log -1 --format=%s sprint/iter-2~") == "mine\n"
    assert [each["action"] for each in iterations(green)] == ["kept", "kept"]


@pytest.mark.faults
def test_a_stale_index_lock_is_named_the_sprint_outlives_it_and_a_version_from_tags_gets_plain_refs(green):
    green.sh("printf '[tool.setuptools_scm]\\n' >> pyproject.toml; commit")
    green.agent("echo Note >> README.md; touch .sprint/STOP")
    green.drive(DOCS)
    green.sh("touch -t 202001010000 .git/index.lock")
    assert "delete it and start the sprint again" in " ".join(green.drive(DOCS, status=3).split())
    green.sh("rm .git/index.lock")
    green.drive(DOCS)
    assert (green.result["turns"], green.sh("git tag")) == (2, "")
    assert green.sh("git show sprint/iter-2:README.md") == "Shop\nNote\nNote\n"


@pytest.mark.faults
def test_after_stop_the_count_goes_on_and_held_out_tests_stay_unseen(green):
    green.write({"../test_hidden.py": "def test_unseen():\n    assert 0\n"})
    green.agent("""
        echo "Note $TURN" >> README.md; touch .sprint/STOP
        if [ $TURN = 2 ]; then
            grep -rh '' .sprint/ > $S/seen; cd $S/shop; do-until watch > $S/watched &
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
    assert "+Killed" in green.sh(f"do-until diff {saved_in(output)}")
