"""A commit, in a sprint or on a branch, holds what was judged and nothing else."""

import pytest
from shop_project import SOURCE

pytestmark = pytest.mark.frontends

SPRINT, BRANCH = "--until=10m --until-focus=failing-tests --until-max=1", "--until --until-branch=work"
CSV = """
    printf 'a\\r\\n' > out.csv
    echo "def test_csv(): assert open('out.csv', 'rb').read().endswith(b'\\r\\n')" > tests/test_csv.py
"""
SUBMODULE = """
    git init -q --template= ../lib; (cd ../lib; echo 1 > version; commit)
    git -c protocol.file.allow=always submodule add -q ../lib; commit
"""
UNFIT = {
    "skip-worktree": ("git update-index --skip-worktree $SRC; echo 'DEBUG = 1' >> $SRC", "", "to overlook"),
    "assume-unchanged": ("git update-index --assume-unchanged $SRC; echo >> $SRC", "", "to overlook"),
    "sparse": (
        "mkdir docs; seq 9 > docs/news; commit; git sparse-checkout set src tests",
        "mkdir docs; echo 10 >> docs/news",
        "sparse checkout",
    ),
    "submodule": (SUBMODULE, "echo 2 > lib/version", "a repository of its own"),
    "line-ends": ("echo '* text=auto' > .gitattributes; commit", CSV, "test_csv"),
}


@pytest.mark.parametrize("options", [SPRINT, BRANCH], ids=["sprint", "branch"])
@pytest.mark.parametrize("case", UNFIT)
def test_work_that_a_commit_would_not_hold_as_it_was_judged_gets_none(shop, case, options):
    setup, act, why = UNFIT[case]
    shop.sh(setup)
    shop.agent(f"{act}\nfix")
    shop.checks_plain_pytest = False
    commits = shop.sh("git rev-list --branches")
    output = " ".join(shop.drive(options, None).split())
    assert why in output and shop.sh("git rev-list --branches") == commits


@pytest.mark.parametrize(
    ("install", "top"),
    [
        ("git config core.hooksPath hooks", '"$(dirname "$0")/.."'),
        ("mkdir .git/hooks; cp hooks/pre-commit .git/hooks", '"$(dirname "$0")/../.."'),
        ("mkdir .git/hooks; ln -s $PWD/hooks/pre-commit .git/hooks", '"$(dirname "$(readlink "$0")")/.."'),
    ],
)
def test_a_hook_that_finds_its_tree_by_its_own_path_works_in_the_copy(shop, install, top):
    shop.write({"hooks/pre-commit": f"#!/bin/sh\ncd {top}; sed -i 's/# x/# X/' {SOURCE}; git add -u\n"})
    shop.sh(f"chmod +x hooks/pre-commit; commit; {install}; echo '# x, mine' >> $SRC")
    shop.agent("fix; echo '# x, new' >> $SRC")
    shop.drive(f"{SPRINT} --until-branch=work")
    assert shop.read(SOURCE).endswith("# x, mine\n") and shop.status() == f" M {SOURCE}\n"
    assert shop.sh("git show work:$SRC").endswith("# X, new\n")


def test_a_sprint_keeps_its_hooks_as_it_found_them(shop):
    shop.write({"hooks/pre-commit": "#!/bin/sh\n! git diff --cached | grep -q ^+print\n"})
    shop.sh("chmod +x hooks/pre-commit; commit; git config core.hooksPath hooks")
    shop.agent("fix; echo 'print()' >> $SRC; echo true >> hooks/pre-commit")
    assert "changes the commit hook" in " ".join(shop.drive(SPRINT, 1).split())
    assert "print" not in shop.read(SOURCE)
