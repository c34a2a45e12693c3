"""Tests that pytest does not run for us: in JUnit XML, and in commands that say only how many passed."""

import random

import pytest
from shop_project import TESTS

from pytest_until.checks import halves, junit, shell, tally

FILES = ["web/src/a.test.js", "api/src/a.test.js", "shop/tests.py", "t/one.t"]
FAILURE = '<failure message="no">at shop/tests.py:3</failure>'
RUNNER = """\
    mkdir -p web; status=0
    { echo '<testsuite>'; for test in t/*.t; do
        if sh $test; then fault=; else fault='<failure message="it differs"/>'; status=1; fi
        echo "<testcase name='says' file='$test'>$fault</testcase>"
    done; echo '</testsuite>'; } > web/report.xml
    exit $status
"""


def cases(tmp_path, xml):
    (tmp_path / "web").mkdir(exist_ok=True)
    (report := tmp_path / "web/report.xml").write_bytes(xml.encode())
    found = {}
    junit.merge(found, junit.Cases(tmp_path, tmp_path, FILES).read(report))
    return found


@pytest.mark.parametrize(
    ("attributes", "name"),
    [
        ('classname="src/a.test.js" name="cart &gt; adds"', "web/src/a.test.js::cart > adds"),
        ('classname="src/a.test.js" name="src/a.test.js"', "web/src/a.test.js"),
        (
            'classname="cart adds" name="cart adds" file="/app/api/src/a.test.js"',
            "api/src/a.test.js::cart adds",
        ),
        ('classname="shop.tests.Cart" name="test_a" file="/lib/mock.py"', "shop/tests.py::Cart::test_a"),
        ('classname="shop.tests.Cart" name="test_a (n=1)"', "shop/tests.py::Cart::test_a"),
        ('classname="shop.tests" name="test_a[one (1)]"', "shop/tests.py::test_a[one (1)]"),
        ('classname="" name="shop.tests"', "shop/tests.py"),
        ('classname="unittest.loader._FailedTest" name="shop.tests"', "shop/tests.py"),
        ('classname="" name="setUpClass (shop.tests.Cart)"', "shop/tests.py::Cart"),
        (
            'classname="example.org/shop" name="TestCart/empty" time="soon"',
            "example.org/shop::TestCart/empty",
        ),
    ],
)
def test_a_case_is_named_by_its_file(tmp_path, attributes, name):
    assert list(cases(tmp_path, f"\ufeff<testsuite>\r\n<testcase {attributes}/></testsuite>")) == [name]


def test_namesakes_are_told_apart_and_a_failed_subtest_counts(tmp_path):
    script, python = '<testcase name="a" file="t/one.t">', '<testcase classname="shop.tests" name="test_a'
    xml = f"""<testsuites><testsuite><testsuite>{script}<skipped/></testcase>{script}<error/></testcase>
        </testsuite>{python} (n=1)">{FAILURE}</testcase>{python}"/></testsuite></testsuites>"""
    assert {name: result.status for name, result in cases(tmp_path, xml).items()} == {
        "t/one.t::a": "skipped",
        "t/one.t::a[2]": "failed",
        "shop/tests.py::test_a": "failed",
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            'File "t/one.t", line 1\n File "shop/tests.py", line 2\n File "/lib/x.py", line 3',
            "shop/tests.py:2",
        ),
        ("at f (node_modules/one.t:1:1)\nat g (web/src/a.test.js:4:2)\nat t/one.t:5", "web/src/a.test.js:4"),
    ],
)
def test_the_cause_is_the_deepest_frame_in_the_project(tmp_path, text, cause):
    found = cases(tmp_path, f'<testsuite><testcase name="a"><error>{text}</error></testcase></testsuite>')
    assert found["test::a"].cause == cause


def test_a_report_that_is_cut_short_is_never_read_in_part(tmp_path):
    xml = f'<testsuite><testcase name="a"/><testcase name="b">{FAILURE}</testcase></testsuite>'
    for length in random.Random(0).sample(range(len(xml)), 30):
        with pytest.raises(junit.Unreadable):
            cases(tmp_path, xml[:length])


@pytest.mark.parametrize(
    ("output", "counts"),
    [
        ("FAILED t.py::a - assert 1\n=== 1 failed, 2 passed, 4 xpassed, 1 error in 0.1s ===", (2, 2)),
        ("3 skipped in 0.01s", (0, 0)),
        ("Ran 9 tests in 0.1s\n\nFAILED (failures=1, errors=2, skipped=1, expected failures=1)", (4, 3)),
        ("Ran 1 test in 0.1s\r\n\r\nOK\r\n", (1, 0)),
        (" Test Files  1 failed (1)\n      Tests  1 failed | 2 passed (3)", (2, 1)),
        ("Test Suites: 1 passed, 1 total\nTests:       1 skipped, 5 passed, 6 total", (5, 0)),
        ("test result: ok. 3 passed; 0 failed\ntest result: FAILED. 1 passed; 2 failed", (4, 2)),
        ("  2 passing (4ms)\n  1 failing", (2, 1)),
        ("ok 1 - a\nnot ok 2 - b\nok 3 - c # SKIP", (1, 1)),
        ("Found 3 errors in 2 files\n2 files left unchanged", None),
    ],
)
def test_how_many_tests_ran(output, counts):
    found = tally.read(output)
    assert (found and (found.passed, found.failed)) == counts
    assert not (counts and counts[1]) or shell.problems(output) == counts[1]


@pytest.mark.parametrize(
    ("script", "tests", "rest"),
    [
        ("ruff check . && pytest -k 'a;b'", "true && pytest -k 'a;b'", "ruff check . && true"),
        ("uv run python -m mypy src 2>&1; .venv/bin/pytest", "true ; .venv/bin/pytest", None),
        (
            "coverage run -m pytest && coverage report",
            "coverage run -m pytest && true",
            "true && coverage report",
        ),
        ("ruff:\n\t@$(PYTHON) -m ruff check \\\n src\n\tpytest", "ruff:\n\t@true \n\tpytest", None),
        ('{"test": "npx eslint . && vitest run"}', '{"test": "true && vitest run"}', None),
        ("pytest --mypy tests/ruff black=1", "pytest --mypy tests/ruff black=1", "true"),
    ],
)
def test_the_halves_of_a_command(script, tests, rest):
    assert halves.only_tests(script).strip() == tests
    assert rest in (None, halves.without_tests(script).strip())


def test_cases_are_targets_and_guards_without_pytest(shop):
    settings = 'pytest = false\ncheck = [{name = "t", command = "sh t/run", junit = "web/*.xml"}]'
    shop.write({"t/run": RUNNER, "t/one.t": "test -e hello", "t/two.t": "true", "web/pom.xml": "<project/>"})
    shop.write({"pyproject.toml": f"[tool.pytest-until]\n{settings}"})
    shop.sh("commit")
    shop.checks_plain_pytest = False  # its tests are not in the run
    shop.agent("touch hello; [ $TURN = 2 ] || rm t/two.t")
    shop.drive()
    assert "it differs" in shop.prompt(1) and "t/two.t" in shop.prompt(2)
    assert (shop.result["proof"], shop.status()) == (["t/one.t::says"], "?? hello\n")


def test_a_linter_is_not_blamed_for_the_old_tests_and_does_not_hide_them(shop):
    shop.write({"check.sh": "set -e\nruff check --no-cache --select F .\npytest -q\n"})
    shop.sh(f"fix; sed -i '1i import os' {TESTS}; commit; sed -i 1d {TESTS}")
    gate = "--until-gate=HEAD --ignore=tests --until-check='sh check.sh'"
    shop.drive(gate)
    shop.sh("swap $SRC '// 100' '// 50'; swap $TESTS 2800 5600")
    shop.drive(gate, 1)
    assert shop.result["outcome"] == "needs-review"
