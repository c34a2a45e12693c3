"""The agent works in a copy, and the user's tree is written once, beside whatever they did meanwhile."""

import pytest
from shop_project import SOURCE
from test_snapshots import users_tree_of


def meanwhile(script):
    """Have the user act in their own tree during the agent's turn."""
    return f"(cd $S/shop; {script})"


def test_work_lands_beside_the_users_edits_and_commits_which_the_ending_names(shop):
    users = "git status --porcelain > $S/seen; touch news.md; commit news; echo '# mine' >> $SRC"
    shop.agent(f"pwd > $S/copy; fix; mkdir build; touch build/sample; {meanwhile(users)}")
    output = shop.drive()
    assert shop.read("../seen") == "" and shop.status() == f" M {SOURCE}\n"
    assert "100 - percent" in shop.read(SOURCE) and shop.read(SOURCE).endswith("# mine\n")
    assert shop.result["untested"] == ["news.md", SOURCE] and "you changed news.md" in output
    assert "Git ignores build/sample" in shop.result["next_steps"][-1] and not (shop.root / "build").exists()
    copy = shop.root / shop.read("../copy").strip()
    assert f"{copy.parent.name}/shop" in output and copy.parent.stat().st_mode & 0o077 == 0


def test_a_clash_writes_nothing_and_waits_until_it_is_merged(shop):
    shop.agent(f"""
        if [ $TURN = 1 ]; then
            echo Percentages > README.md; {meanwhile("swap $SRC '- percent' '- percent  # mine'")}
        else
            $(grep -o 'git show [^`]*' $S/prompt.2) > $S/shown
        fi
        fix
    """)
    shop.drive(status=1)
    result = shop.result
    assert (result["outcome"], result["reason"], result["landed"]) == ("needs-review", "clash", False)
    assert "`do-until continue` merges it" in result["next_steps"][-1]
    assert SOURCE in result["summary"] and SOURCE in shop.sh("do-until accept", 1)
    assert shop.status() == f" M {SOURCE}\n" and "100 - percent" not in shop.read(SOURCE)
    shop.sh("do-until continue")
    assert "100 - percent" in shop.read("../shown")
    assert "// 100  # mine" in shop.read(SOURCE) and shop.read("README.md") == "Percentages\n"


@pytest.mark.parametrize("act", ["rebase", "merge"])
def test_nothing_lands_in_a_rebase_or_merge_that_the_user_has_begun_meanwhile(shop, act):
    shop.sh("git switch -qc side; echo theirs > note; commit; git switch -q main; echo ours > note; commit")
    shop.agent(f"fix; {meanwhile(f'git {act} side || true')}")
    shop.drive(status=1)
    assert (shop.result["reason"], shop.status()) == ("clash", "AA note\n")
    shop.sh(f"git {act} --abort; do-until accept")
    assert shop.status() == f" M {SOURCE}\n"


def test_a_checks_own_fix_leaves_alone_what_the_user_is_typing(shop):
    check = '[[tool.pytest-until.check]]\ncommand = "! grep -r --include=*.py unused src"\n'
    check += "fix = \"perl -ni -e 'print unless /unused/' src/shop/*.py\"\n"
    shop.write({"pyproject.toml": shop.read("pyproject.toml") + check})
    shop.sh("commit")
    typing = meanwhile("echo 'import os  # unused' > src/shop/__init__.py")
    shop.agent(f"fix; echo 'import re  # unused' >> $SRC; {typing}")
    shop.drive()
    assert shop.turns == 1 and "unused" not in shop.read(SOURCE)
    assert shop.read("src/shop/__init__.py") == "import os  # unused\n"


def test_no_push_carries_saved_work(shop):
    shop.sh("echo untracked-words > .env.local; git init -q --bare $S/mirror")
    shop.agent(
        "[ $TURN = 2 ] || swap $TESTS 2800 3970; echo agents-words >> .env.local; [ $TURN = 1 ] || fix"
    )
    shop.drive()
    assert "agents-words" in shop.sh("do-until diff turn-1")
    shop.sh("git push -q --mirror $S/mirror")
    for git in ("git", "git -C $S/mirror"):
        assert shop.sh(f"{git} for-each-ref --format='%(refname)'") == "refs/heads/main\n"
        assert "-words" not in shop.sh(f"{git} cat-file --batch-all-objects --batch")


@pytest.mark.parametrize(
    ("users", "kept"),
    [
        ("echo mine > new/file", "new/file"),
        ("echo new >> .gitignore; echo mine > new/file", "new/file"),
        ("rmdir new; echo new >> .gitignore; echo mine > new", "new"),
        ("echo new >> .gitignore; mkdir new/file; echo mine > new/file/db", "new/file/db"),
        ("rmdir new; mkdir $S/far; ln -s $S/far new; echo mine > new/file", "../far/file"),
    ],
)
def test_a_new_file_does_not_replace_what_the_user_has_in_its_place(shop, users, kept):
    shop.sh(f"mkdir new; {users}")
    tree = users_tree_of(shop)
    trees, before = tree.trees, tree.committed("HEAD")
    after = trees.compose(before, dict.fromkeys(["new/file", "other"], trees.entry(b"the agent's\n")))
    written = tree.write(before, after, "start", "")
    assert (written.clashes, written.files) == (("new/file",), ())
    assert shop.read(kept) == "mine\n" and not (shop.root / "other").exists()


def test_an_ignored_file_of_the_agents_does_not_land_and_is_named(shop):
    shop.agent("fix; mkdir build; touch build/sample.json")
    assert "Git ignores build/sample.json" in shop.drive()
    assert not (shop.root / "build").exists()


def test_gains_wait_if_they_rewrite_a_test_that_still_fails(shop):
    shop.sh("break_total; commit")
    shop.agent("mend_total; swap $TESTS 2800 1234")
    shop.drive("--until --until-max=1", 1)
    assert (shop.result["landed"], shop.status()) == (False, "")
    assert "1234" in shop.sh("do-until diff")


def test_a_linter_whose_arguments_name_a_test_runner_is_not_taken_for_one(shop):
    shop.agent("fix")
    shop.drive("--until --until-check='ruff check --select F --exclude tox.ini src'")
    assert shop.result["landed"]


TIDY = "--until-check='sed -i s/[[:space:]]*$// rates.cfg'"


@pytest.mark.parametrize(("git", "end"), [("commit", ""), ("true", ""), ("true", " ")])
def test_an_edit_to_a_file_that_a_check_tidies_lands(shop, git, end):
    test = "def test_vat(): assert 'vat=20' in open('rates.cfg').read()"
    shop.write({"rates.cfg": "vat=10 \n", "tests/test_vat.py": test})
    shop.sh(f"fix; {git}")
    shop.agent(f"echo 'vat=20{end}' > rates.cfg")
    shop.drive(f"--until {TIDY}")
    assert (shop.read("rates.cfg"), shop.result["files"]) == ("vat=20\n", ["rates.cfg"])


def test_what_a_check_mended_at_the_start_lands_and_is_named(shop):
    shop.sh("fix; sed -i '1i import os' $SRC; commit")
    shop.drive("--until --until-check='ruff check --no-cache --select F401 --fix --exit-non-zero-on-fix src'")
    assert "import os" not in shop.read(SOURCE) and shop.result["files"] == [SOURCE]


@pytest.mark.parametrize(
    ("act", "task", "lands"),
    [
        ("git checkout -q HEAD~ -- $SRC", "", False),
        ("git checkout -q HEAD~ -- $SRC", "Mend the prices", False),
        ("rm draft.txt", "Mend the discount", False),
        ("rm draft.txt", "Mend the discount, and delete draft.txt", True),
        ("swap $SRC 'MINE = 1' 'MINE = 2'; mv draft.txt notes.txt", "Mend the discount", True),
    ],
)
def test_dropping_uncommitted_work_is_for_a_person_unless_the_task_names_the_file(shop, act, task, lands):
    shop.sh("sed -i '1a\\    # In cents.' $SRC; echo 'MINE = 1' >> $SRC; echo precious > draft.txt")
    shop.agent(f"{act}; fix")
    output = " ".join(shop.drive(f"--until --until-task='{task}'" if task else "--until", None).split())
    assert (shop.result["landed"], shop.result["reason"]) == (lands, "green" if lands else "users-work")
    assert ("is gone: draft.txt" in output) == ("delete" in task)


def test_prepare_runs_again_when_an_ignored_input_has_changed(shop):
    table = (
        '[tool.pytest-until]\nprepare = { command = "mkdir -p build; cp .env build/", inputs = [".env"] }\n'
    )
    shop.write({"pyproject.toml": shop.read("pyproject.toml") + table})
    shop.sh("fix; commit; echo MODE=on > .env")
    options = "--until --until-max=1 --until-check='grep -q =on build/.env'"
    shop.checks_plain_pytest = False
    shop.drive(options)
    shop.sh("echo MODE=off > .env")
    shop.drive(options, 1)


def test_accept_writes_nothing_in_a_rebase(shop):
    shop.sh("git commit -qm second --allow-empty")
    shop.agent("fix; echo 'REMAINING: its docs'")
    shop.drive("--until --until-max=1 --until-task=Mend", 1)
    shop.sh("GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi HEAD~")
    assert "finish or abort" in shop.sh("do-until accept", 1) and shop.status() == ""
    shop.sh("git rebase --abort; do-until accept")
    assert shop.status() == f" M {SOURCE}\n"


@pytest.mark.parametrize(
    ("user", "agent"), [("true", "echo -n 2800 > report.txt"), ("pytest; echo > report.txt", "true")]
)
def test_what_the_tests_write_in_every_run_is_no_work(shop, user, agent):
    test = """
        import os, pathlib, shutil
        from shop import prices

        def test_report():
            shutil.rmtree("out", ignore_errors=True)
            os.mkdir("out")
            pathlib.Path("out", str(os.getpid())).write_text("log")
            pathlib.Path("report.txt").write_text(str(prices.discounted(4000, 30)))
    """
    shop.write({"tests/test_report.py": test})
    shop.sh(f"commit; set +e; {user}")
    shop.agent(f"fix; {agent}")
    shop.checks_plain_pytest = False
    shop.drive()
    assert shop.result["files"] == [SOURCE]
