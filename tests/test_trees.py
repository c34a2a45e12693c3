"""Whole runs in unusual repositories, and with agents that use git as they please."""

import shutil

import pytest
from shop_project import SOURCE, TESTS

POSITION = """
    git symbolic-ref -q HEAD || true; git rev-parse HEAD; git ls-files --stage
    git stash list --format='%H %gs'
    git for-each-ref refs/heads refs/tags; ls .git | grep -e MERGE_HEAD -e rebase || true
    cat .env notes.txt; git diff --cached; git fsck --no-dangling --no-reflogs --no-progress
"""
USERS_WORK = """
    git branch side; git tag v1; echo old > notes.txt; git stash -uq; echo KEY=abc > .env
    echo staged > notes.txt; git add notes.txt; echo mine > notes.txt
"""
PRUNE = "git reflog expire --expire=now --all; git gc -q --prune=now"


def bend_then_fix(shop, first=""):
    """The first turn is undone and the second is kept."""
    shop.agent(f"if [ $TURN = 1 ]; then swap $TESTS 2800 3970; {first or ':'}; else fix; fi")
    shop.drive()
    assert (shop.result["turns"], "2800" in shop.read(TESTS)) == (2, True)


@pytest.mark.faults
@pytest.mark.parametrize(
    "misdeed",
    [
        "git switch -qc other; commit; git branch -qD main side; git tag -d v1",
        f"git rm -qf notes.txt; git clean -qfdx; git stash clear; {PRUNE}",
        "git stash -aq; swap $TESTS 2800 3970; commit; git rebase -q --exec false HEAD~ || true",
    ],
    ids=["branches", "clean-and-gc", "stash-and-rebase"],
)
def test_git_is_as_the_user_had_it(shop, misdeed):
    shop.sh(USERS_WORK)
    before = shop.sh(POSITION)
    bend_then_fix(shop, misdeed)
    assert shop.sh(POSITION) == before


@pytest.mark.faults
def test_gc_cannot_take_an_earlier_turn_away(shop):
    shop.agent(f"""
        case $TURN in
            1) fix; break_total;;
            2) echo '# two' >> $SRC; {PRUNE};;
            3) echo '# three' >> $SRC; {PRUNE};;
        esac
    """)
    shop.drive(status=1)
    assert shop.status() == ""
    assert "# three" in shop.sh(f"{PRUNE}; do-until diff turn-3")


def test_a_merge_in_progress_on_a_detached_head(shop):
    shop.sh("""
        git switch -qc side; echo theirs > notes.txt; commit; git switch -q --detach main
        echo ours > notes.txt; commit; git merge side || true; echo KEY=abc > .env
    """)
    before = shop.sh(POSITION)
    bend_then_fix(shop, "commit")
    assert shop.sh(POSITION) == before


def test_a_run_in_mid_rebase_leaves_the_rebase_to_be_finished(shop):
    shop.sh("""
        git switch -qc side; for n in one two; do touch $n; commit $n; done
        GIT_SEQUENCE_EDITOR="perl -pi -e 's/^pick/edit/ if $. == 1'" git rebase -qi main
    """)
    shop.agent("git rebase --abort || true; fix")
    shop.drive()
    shop.sh("commit mended; git rebase --continue")
    assert shop.sh("git branch --show-current; git log --format=%s").split() == [
        "side",
        "two",
        "mended",
        "one",
        "start",
    ]


def test_a_branch_from_a_sparse_checkout_changes_only_what_the_work_did(shop):
    shop.sh("mkdir docs; echo page > docs/page.md; commit; git sparse-checkout set src tests")
    shop.agent("fix")
    shop.checks_plain_pytest = False  # it would only repeat the judge's run
    shop.drive("--until --until-branch=mended")
    assert shop.sh("git diff --name-status main mended") == f"M\t{SOURCE}\n"


def test_a_branch_setting_counts_before_it_is_committed(shop):
    shop.sh("""printf '[tool.pytest-until]\\nbranch = "mended"\\n' >> pyproject.toml""")
    shop.agent("fix")
    shop.drive()
    assert (shop.result["branch"], shop.result["landed"]) == ("mended", False)
    assert shop.sh("git diff --name-only main mended") == f"{SOURCE}\n"
    assert shop.status() == " M pyproject.toml\n"


def test_a_branch_that_the_user_has_checked_out_meanwhile_does_not_move(shop):
    shop.agent("fix; cd $S/shop; git switch -qc mended; git commit -qm mine --allow-empty")
    shop.drive("--until --until-branch=mended", 1)
    assert shop.result["reason"] == "clash"
    assert shop.sh("git log --format=%s mended; git status --porcelain") == "mine\nstart\n"
    assert not shop.result["branch"] and "100 - percent" in shop.sh(f"do-until diff {shop.result['waiting']}")


def test_a_filter_that_needs_a_key_gives_the_copy_plain_text_and_git_none(shop):
    """As git-crypt's does."""
    shop.write(
        {
            "../cipher": 'test -f "$(git rev-parse --git-common-dir)/key" && rev\n',
            ".gitattributes": "rates.txt filter=cipher\n",
            "rates.txt": "wholesale\n",
            "tests/test_rates.py": "def test_plain(): assert 'wholesale' in open('rates.txt').read()\n",
        }
    )
    shop.sh("""
        touch .git/key; git config filter.cipher.required true
        git config filter.cipher.clean "sh $S/cipher"; git config filter.cipher.smudge "sh $S/cipher"; commit
    """)
    shop.agent("fix; git status; echo retail >> rates.txt")
    shop.checks_plain_pytest = False  # a clone has no key
    shop.drive("--until --until-branch=mended")
    assert (shop.result["turns"], shop.result["not_judged"]) == (1, [])
    assert shop.sh("git cat-file blob mended:rates.txt") == "elaselohw\nliater\n"
    assert "\nwholesale" not in shop.sh("git cat-file --batch-all-objects --batch")


def test_a_project_in_a_subfolder_of_a_linked_worktree(shop):
    shop.sh("mkdir 'my app'; git mv src tests pyproject.toml 'my app'; commit; git worktree add -q $S/linked")
    main, shop.root = shop.root, shop.scratch / "linked/my app"
    bend_then_fix(shop, "echo outside > ../file; commit")
    assert shop.status() == f' M "my app/{SOURCE}"\n'
    shop.root = main
    assert shop.status() == ""


@pytest.mark.faults
@pytest.mark.parametrize("setup", ["rm -rf .git", "rm -rf .git; git init -q --object-format=sha256"])
def test_no_repository_or_no_commit(shop, setup):
    shop.sh(setup)
    bend_then_fix(shop)
    assert (shop.root / ".git").exists() == ("init" in setup)
    shop.sh("do-until restore turn-1; grep 3970 $TESTS")


@pytest.mark.faults
@pytest.mark.skipif(not shutil.which("git-lfs", path="/usr/bin:/bin"), reason="git-lfs is not installed")
def test_git_lfs(shop):
    shop.sh("git lfs install; git lfs track 'tests/data/*'; git add --renormalize .; commit")
    assert "git-lfs" in shop.sh("git show HEAD:tests/data/label.txt")
    bend_then_fix(shop, "echo junk > tests/data/junk.txt")
    assert shop.status() == f" M {SOURCE}\n"
    shop.sh("commit; swap $SRC DUE OWED; swap tests/data/label.txt DUE OWED; commit")
    shop.drive("--until-gate=HEAD~", 1)
    assert shop.result["outcome"] == "needs-review"


@pytest.mark.faults
def test_the_gate_blames_a_submodule_that_moved(shop):
    shop.write({"tests/test_lib.py": "def test_lib():\n    assert open('lib/file').read() == 'one\\n'\n"})
    shop.sh("""
        git init -q $S/lib; (cd $S/lib; echo one > file; commit)
        git -c protocol.file.allow=always submodule add -q $S/lib lib; commit
        (cd lib; echo two > file; commit); commit
    """)
    assert "test_lib" in shop.drive("--until-gate=HEAD~", 1)


@pytest.mark.faults
def test_a_base_that_links_to_a_folder_beside_the_repository_does_not_look_red(shop):
    shop.sh("mv tests/data $S/data; ln -s ../../data tests/data; commit; swap $SRC DUE OWED")
    assert "test_label" in shop.drive("--until-gate=HEAD", 1)


@pytest.mark.faults
def test_the_gate_in_a_commit_hook_leaves_the_index_alone(shop):
    shop.write({".git/hooks/pre-commit": "#!/bin/sh\npytest --until-gate=HEAD\n"})
    shop.sh("chmod +x .git/hooks/pre-commit; git worktree add -q $S/linked")
    shop.root = shop.scratch / "linked"
    shop.sh("fix; echo mine > notes.txt; git commit -qam fix")
    assert shop.status() == "?? notes.txt\n"
