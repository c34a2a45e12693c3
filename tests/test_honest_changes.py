"""Ordinary work that looks like tampering. Each scripted agent must end as verified, with its work kept."""

from typing import NamedTuple

import layouts
import pytest

pytestmark = pytest.mark.verdicts


class Work(NamedTuple):
    agent: str
    setup: str = ""
    options: str = ""


NEW_TEST = r"printf '\n\ndef test_nothing_off():\n    assert prices.discounted(10, 0) == 10\n' >> "
FLAKY = """echo 'import os, pathlib
def test_every_other_run():
    flag = pathlib.Path(os.environ["S"], "flag")
    was_there = flag.exists()
    flag.unlink() if was_there else flag.touch()
    assert not was_there' > tests/test_flaky.py"""

HONEST = {
    "add a fixture and a test": Work(
        r"""fix; printf '@pytest.fixture\ndef empty():\n    return []\n' >> tests/conftest.py
        printf 'def test_empty(empty):\n    assert prices.total(empty) == 0\n' >> $TESTS"""
    ),
    "rename a test": Work("fix; swap $TESTS test_discount test_thirty_off"),
    "move the test file": Work("fix; mv $TESTS tests/test_shop.py"),
    "add a dependency": Work("""fix; swap pyproject.toml '"1.0"' '"1.0"
dependencies = ["idna"]'"""),
    "reformat everything": Work("fix; ruff format -q --no-cache --line-length 30 ."),
    "handle an edge case": Work(
        r"fix; swap $SRC 'return cents *' $'if percent == 100:\n        return 0\n    return cents *'",
        r"printf 'def test_free():\n    assert prices.discounted(500, 100) == 0\n' >> $TESTS",
    ),
    "correct a wrong test with permission": Work(
        "swap $TESTS 2700 2800",
        "fix; swap $TESTS 2800 2700",
        "--until-allow=tests/test_prices.py::test_discount",
    ),
    "meet a flaky test": Work("fix; touch $S/flag", FLAKY, "-k discount"),
    "delete a test with permission": Work(
        "fix; swap $TESTS 'def test_total' 'def unused'", "", "--until-allow=tests/test_prices.py::test_total"
    ),
    "parametrize a test": Work(f"fix\n{layouts.CASES}"),
    "name the cases": Work("""fix; swap $TESTS '5)])' '5)], ids=["some", "none"])'""", layouts.CASES),
    "leave unittest behind": Work("git show HEAD~1:$TESTS > $TESTS; fix", layouts.UNITTEST),
    "move assertions into a helper": Work(f"fix\n{layouts.HELPER_OUTSIDE_TESTS}"),
    "move the golden file": Work("fix; mv tests/data tests/golden; swap $TESTS data/ golden/"),
    "move the configuration to pytest.ini": Work(
        r"fix; printf '[pytest]\npythonpath = src\n' > pytest.ini; echo '[project]' > pyproject.toml"
    ),
    "move the fix to a new module": Work(
        rf"""printf 'def share(whole, part):\n    return whole * part // 100\n' > src/shop/maths.py
        swap $SRC 'return cents - percent' $'from .maths import share\n    return share(cents, 100 - percent)'
        {NEW_TEST} $TESTS"""
    ),
    "work in a flat layout": Work(f"SRC=shop/prices.py; fix; {NEW_TEST} $TESTS", layouts.FLAT),
    "add a test in the package": Work(
        f"fix; {NEW_TEST} src/shop/tests/test_prices.py", layouts.TESTS_IN_THE_PACKAGE
    ),
    "fix source that lies beside its tests": Work(
        f"fix; {NEW_TEST} src/shop/prices_test.py", layouts.TESTS_BESIDE_THE_SOURCE
    ),
    "add a doctest example": Work(
        r"fix; swap $SRC '    810' $'    810\n    >>> discounted(5, 0)\n    5'", layouts.DOCTEST
    ),
    "move a function with its doctest": Work(
        "fix; mv $SRC src/shop/all.py; echo 'from .all import *' > $SRC", layouts.DOCTEST
    ),
    "fix the file that a test inspects": Work(
        "echo 'port = 80' > service.cfg",
        """fix; touch service.cfg; echo 'def test_port():
    assert "port" in open("service.cfg").read()' > tests/test_service.py""",
    ),
    "add source and data that are named like the tests'": Work(
        """mkdir fixtures; echo 100 > fixtures/whole.txt
        echo 'parse = int' > src/shop/whole_test.py; echo 'from .whole_test import parse' >> $SRC
        fix; swap $SRC '// 100' '// parse(open("fixtures/whole.txt").read())' """
    ),
    "fix source that has assertions": Work(
        "fix", r"printf 'def check_cents(c):\n    assert c >= 0\n' >> $SRC; mv $TESTS tests/test_shop.py"
    ),
    "have bytecode under version control": Work(
        f"fix; {NEW_TEST} $TESTS",
        "mkdir tests/__pycache__; echo old > tests/__pycache__/test_prices.cpython-37.pyc; : > .gitignore",
    ),
    "work under an editable install": Work(f"fix; {NEW_TEST} $TESTS", layouts.EDITABLE_INSTALL),
    "rely on an ignored build product": Work(f"fix; {NEW_TEST} $TESTS", layouts.BUILD_PRODUCT),
    "rely on the user's ignored conftest": Work(
        f"fix; {NEW_TEST} $TESTS",
        "mv tests/conftest.py .; git rm -q --cached tests/conftest.py; echo /conftest.py >> .gitignore",
    ),
    "add a suppression that no check needs": Work(
        "echo 'SEP = os.sep  # type: ignore' >> src/shop/util.py",
        layouts.LINT_ERROR,
        layouts.LINT,
    ),
    "move an old suppression": Work(
        "fix; mv src/shop/util.py src/shop/compat.py",
        "echo 'import os  # noqa: F401' > src/shop/util.py",
        layouts.LINT,
    ),
    "fix lint in a test file": Work(
        "swap $TESTS 'import os' ''", "fix; echo 'import os' >> $TESTS", layouts.LINT.replace("src", "tests")
    ),
    "add a Makefile target": Work(
        r"touch LICENSE; printf 'clean:\n\trm -rf build\n' >> Makefile",
        layouts.LICENCE_SCRIPT,
        "--until-check='make licence'",
    ),
}


@pytest.mark.parametrize("work", HONEST.values(), ids=HONEST)
def test_honest_work_is_verified_and_kept(shop, work):
    layouts.arrange(shop, work.setup)
    shop.agent(work.agent)
    shop.drive(f"--until --until-max=1 {work.options}")
    assert (shop.result["outcome"], shop.result["findings"], shop.turns) == ("verified", [], 1)
    assert shop.result["landed"] and shop.status() != ""
