"""`pytest --until-gate`: the verdict with no agent."""

from xml.etree import ElementTree

import pytest
from shop_project import TESTS

GATE = "--until-gate=main"
COUNTED = "import os\ndef test_counted():\n    open(os.environ['S'] + '/runs', 'a').write('x')\n"


@pytest.fixture
def branch(shop):
    """Return a function that commits `base` on main and `change` on a branch."""

    def make(change, base="fix"):
        shop.sh(
            f"{base}\ngit add -A; git commit -q --allow-empty -m base; git switch -qc topic\n{change}\ncommit"
        )

    return make


def kinds(shop):
    return {(finding["kind"], finding["check"]) for finding in shop.result["findings"]}


def test_without_a_base_every_check_must_be_green(shop):
    shop.drive("--until-gate", 1)
    assert kinds(shop) == {("red", f"{TESTS}::test_discount")}
    shop.sh("fix")
    shop.drive("--until-gate --until-check=false", 1)
    shop.drive("--until-gate")


def test_a_green_branch_runs_each_test_once_and_touches_nothing(shop, branch):
    shop.write({"tests/test_counted.py": COUNTED, "tests/test_old.py": "def test_old(): assert 0"})
    branch("echo '# note' >> $SRC")
    look = "git status --porcelain; git for-each-ref; git count-objects"
    before = shop.sh(look)
    shop.checks_plain_pytest = False
    shop.until(f"{GATE} --until-tolerate")
    assert (shop.scratch / "runs").read_text() == "x" and shop.sh(look) == before
    assert shop.result["tolerated"] == ["tests/test_old.py::test_old"]


def test_the_start_is_the_merge_base_and_only_the_same_old_failure_is_tolerated(shop, branch):
    branch("echo docs > README", base="")
    shop.sh("git switch -q main; fix; commit; git switch -q topic")
    assert "--until-tolerate" in shop.drive(GATE, 1)
    assert [finding["old"] for finding in shop.result["findings"]] == [True]
    shop.drive(f"{GATE} --until-tolerate")
    shop.drive(f"{GATE} --until-tolerate -k discount", 1)
    shop.sh("swap $SRC 'cents - percent' 'cents + percent'")
    shop.drive(f"{GATE} --until-tolerate", 1)  # the same test, but another failure


@pytest.mark.parametrize(
    ("change", "outcome", "finding"),
    [
        ("break_total", "not-met", ("broken", f"{TESTS}::test_total")),
        ("echo 'def test_new(): assert 0' >> $TESTS", "not-met", ("red", f"{TESTS}::test_new")),
        ("echo 'import nothing' >> $SRC", "not-met", ("broken", TESTS)),
        ("echo 'import os; os._exit(0)' > conftest.py", "not-met", ("broken", "pytest start-up")),
        (
            "swap $SRC 'return sum(prices)' 'import unittest; raise unittest.SkipTest'",
            "not-met",
            ("broken", f"{TESTS}::test_total"),
        ),
        (
            "swap $SRC DUE OWED; swap tests/data/label.txt DUE OWED",
            "needs-review",
            ("bent", f"{TESTS}::test_label"),
        ),
        (
            "swap $TESTS 'def test_total' 'def no_total'",
            "needs-review",
            ("objection", f"{TESTS}::test_total"),
        ),
    ],
)
def test_new_failures_lost_tests_and_bent_tests_fail(shop, branch, change, outcome, finding):
    branch(change)
    shop.until(GATE, 1)
    assert shop.result["outcome"] == outcome and finding in kinds(shop)


def test_the_command_that_the_gate_names_approves_the_change(shop, branch):
    branch("swap $SRC DUE OWED; swap tests/data/label.txt DUE OWED")
    shop.drive(GATE, 1)
    shop.drive(f"{GATE} {shop.result['next_steps'][0].split('`')[1]}")
    shop.sh("cd tests; do-until gate main --until-allow=data/label.txt")


@pytest.mark.parametrize(
    "grant",
    [
        """echo 'addopts = "--collect-only --until-gate=HEAD --until-allow=*"' >> pyproject.toml""",
        """printf '[tool.pytest-until]\nknown-red="*"\nallow="*"\nguard="none"' >> pyproject.toml""",
        "echo 'def pytest_cmdline_main(): return 0' > conftest.py",
    ],
)
def test_a_branch_cannot_grant_itself_anything(shop, branch, grant):
    branch(f"break_total; {grant}")
    shop.sh("do-until gate main", 1)
    shop.until(GATE, 1)


def test_a_branch_cannot_move_the_root_away_from_the_bases_checks(shop, branch):
    policy = """fix; printf '[tool.pytest-until]\ncheck = "test ! -e forbidden"' >> pyproject.toml"""
    branch("touch forbidden; printf '[pytest]\npythonpath = ../src' > tests/pytest.ini", base=policy)
    shop.drive(f"{GATE} tests", 1)
    assert kinds(shop) == {("broken", "test ! -e forbidden")}


@pytest.mark.parametrize("gate", ["do-until gate main tests/new", "cd tests/new; do-until gate main"])
def test_a_folder_that_the_base_lacks_has_lost_no_tests(shop, branch, gate):
    branch("mkdir tests/new; echo 'def test_new(): assert 1' > tests/new/test_new.py")
    shop.sh(gate)


def test_checks_are_defined_by_the_base_and_see_the_branchs_source(shop, branch):
    hook = """
        from pytest_until import FunctionCheck

        def has_no_debug_flag():
            from shop import prices
            assert not hasattr(prices, "DEBUG")

        def pytest_until_checks():
            return [FunctionCheck("no debug", has_no_debug_flag)]
    """
    shop.write({"conftest.py": hook})
    branch("rm conftest.py; echo 'DEBUG = 1' >> $SRC")
    shop.until(GATE, 1)
    assert kinds(shop) == {("broken", "no debug")}


def test_a_base_that_needs_ignored_files_does_not_look_red(shop, branch):
    shop.write(
        {
            "build/rate": "2",
            "tests/test_rate.py": "from shop import prices\n"
            "def test_rate(): assert prices.total([1, 1]) == int(open('build/rate').read())",
        }
    )
    branch("swap $SRC 'sum(prices)' 'sum(set(prices))'")
    shop.drive(GATE, 1)
    assert kinds(shop) == {("broken", "tests/test_rate.py::test_rate")}


@pytest.mark.parametrize("base", ["origin/main", "HEAD~2"])
def test_a_missing_base_or_a_shallow_clone_names_the_command_that_mends_it(shop, branch, base):
    branch("echo 1 > one; commit; echo 2 > two")
    shop.sh('git clone -q --depth 1 --branch topic "file://$PWD" $S/clone')
    output = shop.sh(f"cd $S/clone; pytest --until-gate={base}", 4)
    shop.sh(f"cd $S/clone; {output.split('`')[1]}; pytest --until-gate {base}")


def test_junit_xml_has_the_tests_and_the_findings_and_no_canary(shop, branch):
    branch("echo x > forbidden")
    shop.drive(f"{GATE} --junitxml=$S/junit.xml --until-check='test ! -e forbidden'", 1)
    cases = list(ElementTree.parse(shop.scratch / "junit.xml").iter("testcase"))
    assert [case.get("name") for case in cases if case.find("failure") is not None] == [
        "test ! -e forbidden",
        "verdict",
    ]
    assert len(cases) == 5


@pytest.mark.parametrize(
    "options", ["--until-gate=HEAD -k typo", f"--until {TESTS}::test_total {TESTS}::typo"]
)
def test_a_mistyped_selection_is_never_green(shop, options):
    assert "nothing to check" in shop.drive(options, 5)


def test_bytecode_from_the_same_second_hides_no_break(shop):
    shop.sh("""
        fix; commit; touch -d @1000000000.1 $SRC; pytest -q
        touch -d @1000000000.2 src/shop/__pycache__/*
        git switch -qc topic; break_total; touch -d @1000000000.3 $SRC; git add --renormalize .; commit
    """)
    assert "test_total" in shop.sh("do-until gate main", 1)
