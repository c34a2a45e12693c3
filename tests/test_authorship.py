"""Whose change is it? Only the agent's git acts are taken back, and its unverified work is remembered."""

import os
from dataclasses import replace

import pytest
from shop_project import SOURCE, TESTS

from pytest_until.journal import Journal
from pytest_until.model import UsageError
from pytest_until.workspace import unfinished
from pytest_until.workspace.committer import inert
from pytest_until.workspace.git import Git
from pytest_until.workspace.repository import Repository
from pytest_until.workspace.trees import Trees
from pytest_until.workspace.unfinished import Unfinished
from pytest_until.workspace.workspace import Workspace

BEND = "swap $TESTS 2800 3970"
MINE = "echo mine > mine.md; git add mine.md; git commit -qm mine mine.md"
WIP = "fix; git commit -qm wip $SRC"
POSITION = """
    git log --format=%s; git branch --format='%(HEAD)%(refname:short):%(subject)'; git tag
    git stash list --format=%gs; git status --porcelain | tr ' ' _
"""


def workspace_of(shop):
    repository, folder = Repository.find(shop.root, shop.env), shop.scratch / "run"
    trees = Trees(repository, folder / "git", repository.common_dir / "objects")
    return Workspace(trees, folder, Journal(folder / "events.jsonl", str), "run")


def turn(shop, *acts):
    """Play a turn. The acts are by the agent, by the user, by the agent, and so on."""
    workspace = workspace_of(shop)
    handover = workspace.hand_over(workspace.snapshot())
    agents = "export " + " ".join(f"{name}={value}" for name, value in handover.acts.env.items())
    shop.sh("\n".join(f"({':' if n % 2 else agents}; {act or ':'})" for n, act in enumerate(acts)))
    change, move = workspace.take_over(handover, "turn-1")
    return list(workspace.trees.diff(change.before, change.after)), move


@pytest.mark.parametrize(
    ("acts", "position"),
    [
        ([f"git switch -qc side; {WIP}; git tag wip"], f"start *main:start _M_{SOURCE}"),
        (["", MINE, WIP], f"mine start *main:mine _M_{SOURCE}"),
        ([WIP, MINE], "mine wip start *main:mine"),
        (["", "git switch -qc own; git tag v1", WIP], f"start main:start *own:start v1 _M_{SOURCE}"),
        (["git switch -qc side", MINE], "start *main:start side:mine ??_mine.md"),
        (["fix; git stash -q", "echo x >> .gitignore; git stash -qm own"], "start *main:start On main: own"),
        (["", "echo a > a; git add a", "fix; git add $SRC"], f"start *main:start A__a _M_{SOURCE}"),
        (["", "git rm -q .gitignore", WIP], f"start *main:start D__.gitignore _M_{SOURCE}"),
        (["", "echo a > a; git add a", "git stash list"], "start *main:start A__a"),
    ],
)
def test_the_agents_git_acts_are_taken_back_and_the_users_stay(shop, acts, position):
    turn(shop, *acts)
    assert shop.sh(POSITION).split() == position.split()


def test_what_a_pull_brings_is_not_the_agents_and_a_switch_to_another_line_is_told(shop):
    shop.sh(f"git switch -qc upstream; {MINE}; git switch -q main")
    files, move = turn(shop, "fix", "git pull -q . upstream")
    assert (files, move.brought, move.left_the_line) == ([SOURCE], ("mine.md",), False)
    assert turn(shop, "", "git switch -q --detach HEAD~")[1].left_the_line


def test_what_the_user_staged_before_the_agent_swept_the_index_is_saved_and_named(shop):
    turn(shop, "", "echo staged > a; git add a; echo later > a", "git commit -qm wip; git add -A")
    assert "refs/until/run/turn-1-commits has it" in shop.read("../run/events.jsonl")
    assert "+staged" in shop.sh("git log -p refs/until/run/turn-1-commits")


def test_a_commit_that_the_agent_reset_away_is_saved_though_the_user_went_on_from_there(shop):
    shop.sh("echo precious > file; commit precious")
    turn(shop, "git reset -q --hard HEAD~", MINE)
    assert "precious" in shop.sh("git log --format=%s refs/until/run/turn-1-commits")


@pytest.mark.parametrize("act", ["git add -f .env conftest.py; commit", "git add -f build", "git stash -aq"])
def test_no_ignored_file_is_saved_with_the_agents_git_acts(shop, act):
    shop.sh("""
        echo /conftest.py >> .gitignore; commit; mkdir build; echo '# hidden' | tee .env build/a > conftest.py
    """)
    turn(shop, f"fix; {act}")
    assert "hidden" not in shop.sh("git log -p -m --all")
    assert shop.read(".env") == "# hidden\n"


@pytest.mark.parametrize(
    ("afterwards", "paths", "edited"),
    [
        ("git switch -qc other", ["draft.md", TESTS], []),
        (MINE, ["draft.md", TESTS], []),
        ("echo '# more' >> $TESTS", ["draft.md", TESTS], [TESTS]),
        ("git commit -qm taken $TESTS", ["draft.md"], []),
        ("git checkout -q tests; echo draft > draft.md", [], []),
    ],
)
def test_unverified_work_is_remembered_until_the_user_commits_it(shop, afterwards, paths, edited):
    workspace = left_unverified(shop)
    shop.sh(afterwards)
    found = workspace.leftover(workspace.snapshot())
    assert ([*found.paths], [*found.edited]) == (paths, edited) if paths else not found


def left_unverified(shop, act=f"{BEND}; rm draft.md"):
    shop.write({"draft.md": "draft\n"})
    workspace = workspace_of(shop)
    start = workspace.snapshot()
    record = Unfinished("run", start, start, "", workspace.repository.head())
    workspace.remember(record)
    shop.sh(act)
    workspace.remember(replace(record, left=workspace.snapshot(), head=workspace.repository.head()))
    return workspace


def test_work_that_the_user_committed_stays_theirs_when_they_edit_it_further(shop):
    workspace = left_unverified(shop)
    shop.sh("git commit -qam taken; echo '# more' >> $TESTS")
    assert "3970" in workspace.trees.text(workspace.leftover(workspace.snapshot()).start, TESTS)


@pytest.mark.parametrize(
    ("stash", "afterwards", "paths"),
    [
        ("", "git stash pop -q", [SOURCE, TESTS]),
        ("$TESTS", "git stash apply -q; echo '# more' >> $TESTS", [TESTS]),
        ("", "git stash pop -q; git commit -qm taken $TESTS", [SOURCE]),
        ("", "echo '# more' >> $TESTS", []),
        ("", f"git stash drop -q; do-until accept; {BEND}", []),
    ],
)
def test_stashed_work_is_still_unverified_after_another_run(shop, stash, afterwards, paths):
    workspace = left_unverified(shop, f"{BEND}; break_total")
    shop.sh(f"git stash push -q {stash}")
    workspace.leftover(workspace.snapshot())
    workspace.forget()
    shop.sh(afterwards)
    found = workspace.leftover(workspace.snapshot())
    assert [*(found.paths if found else ())] == paths
    assert not found or workspace.leftover(workspace.snapshot()) == found


def test_an_edit_of_stashed_work_is_the_users_and_a_part_that_is_redone_leaves_the_rest_known(shop):
    workspace = left_unverified(shop, f"{BEND}; fix")
    for step in ("git stash -q", "fix"):
        shop.sh(step)
        workspace.leftover(workspace.snapshot())
        workspace.forget()
    shop.sh("commit; git stash pop -q; echo '# mine' >> $TESTS")
    assert workspace.leftover(workspace.snapshot()).edited == (TESTS,)
    shop.sh("do-until reject; grep -q mine $TESTS")


def test_a_commit_during_the_turn_accepts_nothing(shop):
    workspace = left_unverified(shop, f"{BEND}; git commit -qam early")
    found = workspace.leftover(workspace.snapshot())
    assert (found.edited, "2800" in workspace.trees.text(found.start, TESTS)) == ((TESTS,), True)


def test_work_cannot_hide_a_file_from_the_next_run_by_ignoring_it(shop):
    left_unverified(shop, "echo hack > tests/helper.py; echo helper.py >> .gitignore")
    shop.sh("do-until reject; test ! -e tests/helper.py")
    assert shop.status() == "?? draft.md\n"


def test_an_ignored_file_that_reject_brings_back_is_in_no_saved_tree(shop):
    shop.sh("echo /conftest.py >> .gitignore; commit; echo '# hidden' > conftest.py")
    left_unverified(shop, "rm conftest.py")
    shop.sh("do-until reject; test -e conftest.py")
    assert "hidden" not in shop.sh("git log -p -m --all")


def test_restoring_an_undone_turn_keeps_later_commits_and_edits(shop):
    workspace = workspace_of(shop)
    handover = workspace.hand_over(workspace.snapshot())
    shop.sh(f"{BEND}; echo new > new.md")
    workspace.undo([workspace.take_over(handover, "turn-1")[0]], "turn-1", "", by_products=(), code=())
    shop.sh("fix; commit; echo mine > mine.md; do-until restore turn-1 -- new.md")
    assert shop.status() == "?? mine.md\n?? new.md\n"
    shop.sh("do-until restore turn-1")
    assert shop.status() == f" M {TESTS}\n?? mine.md\n?? new.md\n"


def test_a_record_whose_trees_are_gone_says_how_to_go_on(shop):
    workspace = left_unverified(shop)
    unfinished.store(workspace.repository, Unfinished("run", "1" * 40, "1" * 40, "2" * 40, ""))
    with pytest.raises(UsageError, match="do-until accept"):
        workspace.leftover(workspace.snapshot())
    shop.sh("do-until accept")
    assert (workspace.leftover(workspace.snapshot()), shop.sh("git for-each-ref refs/until")) == (None, "")


def test_a_signal_that_hits_git_as_it_starts_fails_nothing(shop):
    shop.write({"../bin/git": '#!/bin/sh\nrm "$0"; kill -TERM $$\n'})
    shop.sh("chmod +x $S/bin/git")
    git = Git(shop.root, shop.env | {"PATH": f"{shop.scratch}/bin:{shop.env['PATH']}"})
    assert git("branch") == "* main"


def test_an_undo_of_a_rename_that_only_changes_case(shop):
    """Set TMPDIR to a case-insensitive disk, as macOS has, for this to show most."""
    shop.sh("echo notes > Notes.txt; mkdir Docs; echo page > Docs/page.md; commit")
    workspace = workspace_of(shop)
    handover = workspace.hand_over(workspace.snapshot())
    shop.sh(
        "for n in Notes.txt Docs; do mv $n moved; mv moved ${n,}; done; echo edited | tee notes.txt docs/*"
    )
    workspace.undo([workspace.take_over(handover, "turn-1")[0]], "turn-1", "", by_products=(), code=())
    assert (shop.read("Notes.txt"), shop.read("Docs/page.md")) == ("notes\n", "page\n")
    assert "Notes.txt" in os.listdir(shop.root)


@pytest.mark.parametrize(
    ("said", "written"),
    [
        ("[skip ci] [CI SKIP] [skip netlify] [no ci]", "(skip ci) (CI SKIP) (skip netlify) (no ci)"),
        ("Fixes #12, closes:#3, resolved a/b#4", "Fixes cf. #12, closes:cf. #3, resolved cf. a/b#4"),
        ("fix: skip test[ci] for 12 cents", "fix: skip test[ci] for 12 cents"),
    ],
)
def test_the_agents_words_do_nothing_in_a_commit_message(said, written):
    assert inert(said) == written
