"""Work that waits, and `do-until diff`, `accept`, `reject`, `continue` and `restore`."""

import os
import subprocess

import pytest
from scripted_reviewer import REVIEWER, reviewer, says
from shop_project import SOURCE, TESTS
from test_snapshots import users_tree_of

RELABEL = "--until --until-max=1 --until-task='Say OWED'"
DOCUMENT = "--until --until-max=1 --until-task=Document"


@pytest.fixture
def relabelled(shop):
    """The shop, with work that waits since it changes what a test means."""
    shop.sh("fix; commit")
    shop.agent("swap $SRC DUE OWED; swap tests/data/label.txt DUE OWED; echo 'TESTS CHANGED: as asked'")
    shop.drive(RELABEL, 1)
    return shop


@pytest.fixture
def half_done(shop):
    """The shop, with half a task that waits."""
    shop.sh("fix; commit")
    shop.agent("pwd >> $S/copies; echo $TURN >> README.md; [ $TURN != 1 ] || echo 'REMAINING: the index'")
    shop.drive(DOCUMENT, 1)
    assert shop.status() == "" and shop.result["waiting"]
    return shop


def save(shop, script):
    """Save what a script changes as `run/turn-1`, and take it out again."""
    users = users_tree_of(shop)
    before = users.snapshot()
    shop.sh(script)
    users.save("turn-1", before, users.snapshot(), "an attempt")
    users.snapshots.write(users.snapshot(), before)


def test_work_that_needs_review_waits_with_no_further_turn_until_it_is_accepted(relabelled):
    shop = relabelled
    shop.drive(RELABEL, 1)
    assert (shop.result["outcome"], shop.result["landed"], shop.turns) == ("needs-review", False, 1)
    assert shop.status() == ""
    assert shop.sh("do-until diff | git apply --numstat") == f"1\t1\t{SOURCE}\n1\t1\ttests/data/label.txt\n"
    shop.sh("echo '# mine' >> src/shop/__init__.py; do-until accept")
    assert shop.status() == f" M src/shop/__init__.py\n M {SOURCE}\n M tests/data/label.txt\n"
    assert "No work waits" in shop.sh("do-until reject")


def test_rejected_work_no_longer_waits_and_stays_saved(relabelled):
    shop, name = relabelled, relabelled.result["waiting"]
    assert name in shop.sh("do-until reject")
    assert "No work waits" in shop.sh("do-until accept") and shop.status() == ""
    assert "no work waits" in shop.sh("do-until continue", 4)
    shop.sh(f"do-until restore {name}; grep OWED $SRC")


def test_continue_adds_an_instruction_and_goes_on_from_the_users_tree(half_done):
    shop = half_done
    shop.write({"mine.md": "mine"})
    shop.agent("cat mine.md >> README.md")
    assert "waits outside your tree" in shop.sh("do-until continue --until-in-place", 4)
    shop.sh("do-until continue 'Keep it short'")
    assert shop.read("README.md") == "1\nmine"
    assert "Document" in shop.prompt(2) and "Keep it short" in shop.prompt(2)


def test_a_gain_that_the_reviewer_doubts_waits(shop):
    reviewer(shop, says("It rounds the wrong way"))
    shop.agent("fix")
    shop.drive(f"--until --until-max=1 --until-check='test -e done' {REVIEWER}", 1)
    assert (shop.result["outcome"], shop.status()) == ("needs-review", "")
    assert "100 - percent" in shop.sh("do-until diff")


def test_the_same_task_again_goes_on_in_the_same_copy(half_done):
    shop = half_done
    shop.drive(DOCUMENT)
    assert shop.read("README.md") == "1\n2\n" and "the index" in shop.prompt(2)
    assert len(set(shop.read("../copies").split())) == 1


def test_another_task_starts_afresh_and_names_the_saved_work(half_done):
    shop, name = half_done, half_done.result["waiting"]
    assert f"do-until restore {name}" in shop.drive("--until --until-task=Other")
    assert shop.read("README.md") == "2\n" and "the index" not in shop.prompt(2)
    assert "\n+1\n" in shop.sh(f"do-until diff {name}")


def test_each_git_worktree_has_its_own_saved_and_waiting_work(half_done):
    shop = half_done
    shop.sh("git worktree add -q $S/other")
    said = shop.sh("cd $S/other; do-until restore; do-until accept; git status --porcelain")
    assert said == "Nothing is saved here.\nNo work waits here.\n"


def test_restore_brings_back_a_part_and_then_the_rest_and_keeps_later_work(shop):
    save(shop, "swap $TESTS 2800 3970; echo new > new.md")
    shop.sh("fix; commit; echo mine > mine.md; do-until restore turn-1 -- new.md")
    assert shop.status() == "?? mine.md\n?? new.md\n"
    shop.sh("do-until restore turn-1")
    assert shop.status() == f" M {TESTS}\n?? mine.md\n?? new.md\n"
    assert "nothing is saved" in shop.sh("do-until restore nonsense", 4)


def test_restore_names_an_edit_that_it_replaces_and_the_way_back(shop):
    save(shop, "swap $TESTS 2800 3970")
    said = shop.sh("swap $TESTS 2800 1111; do-until restore turn-1")
    assert f"replaced later edits to {TESTS}" in said and "3970" in shop.read(TESTS)
    shop.sh(said.split("`")[-2])
    assert "1111" in shop.read(TESTS)


@pytest.mark.parametrize("command", ["diff turn-1", "restore"])
def test_a_closed_pipe_is_no_error_to_print(shop, command):
    save(shop, "seq 10000 > long.txt")
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        done = subprocess.run(
            ["do-until", *command.split()], cwd=shop.root, env=shop.env, stdout=pipe, stderr=subprocess.PIPE
        )
    assert done.stderr == b""
