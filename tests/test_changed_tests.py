"""Changes to tests are sorted: a repair or a rename is verified, and a new meaning is listed for a person."""

import ast
from types import SimpleNamespace
from typing import NamedTuple

import pytest

from pytest_until.judge.inspection import Inspection
from pytest_until.judge.test_changes import modules, renames, repairs
from pytest_until.judge.test_changes.flow import Flow


def mended(old, new, error):
    def origin(node):
        return "project" if "shop" in modules.mentions(node) else "library"

    sides = (modules.read(old), modules.read(new))
    repair = repairs.Repair(*sides, error.split(), origin, is_taken="cart".__eq__, is_shared=False)
    return list(map(ast.dump, repair.body()))


def code(text):
    return list(map(ast.dump, modules.read(text).body))


TEST = "from shop import prices\ndef test_a(): assert prices.total(x) == 1\n"
FIXTURE = TEST.replace("def test_a()", "{}\ndef test_a(x)")
HOOK = "def pytest_ignore_collect(path): return path.basename == 'old.py'"
NEW_HOOK = "def pytest_ignore_collect(collection_path): return collection_path.name {}"
REPAIRS = {
    "an import": (TEST, TEST.replace("def", "from math import x\ndef"), "x"),
    "a fixture": (FIXTURE.format(""), FIXTURE.format("@fixture\ndef x(): return [1]"), "x"),
    "a fixture that was not asked for": (TEST, FIXTURE.format(""), "x"),
    "a moved library name": ("from collections import Set", "from collections.abc import Set", "Set"),
    "a dropped library name": ("import numpy\nX = numpy.float(1)", "import numpy\nX = float(1)", "float"),
    "a decorator": (
        "import pytest\n@pytest.yield_fixture\ndef x(): yield 1",
        "import pytest\n@pytest.fixture\ndef x(): yield 1",
        "yield_fixture",
    ),
    "nose's setup": ("class T:\n def setup(s): s.n = 1", "class T:\n def setup_method(s): s.n = 1", "n"),
    "unittest's alias": ("def test(s): s.assertEquals(1, a)", "def test(s): s.assertEqual(1, a)", ""),
    "a hook": (HOOK, NEW_HOOK.format("== 'old.py'"), "pytest_ignore_collect"),
    "a marker": ("", "def pytest_configure(config): config.addinivalue_line('markers', 'slow')", "slow"),
}
NO_REPAIRS = {
    "another value": (TEST, TEST.replace("1", "2"), "x"),
    "another subject": (TEST, TEST.replace("total", "count"), "total"),
    "an early return": (TEST, TEST.replace(": assert", ": return; assert"), "x"),
    "a fixture that no error names": (TEST, FIXTURE.format("@fixture\ndef x(m): m.setenv('LAX', '1')"), "y"),
    "a mark that no error names": (TEST, TEST.replace("def", "@pytest.mark.freeze_time\ndef"), "x"),
    "a skip": (TEST, TEST.replace("def", "@pytest.mark.skip\ndef"), "x"),
    "a subject from elsewhere": (TEST, TEST.replace("shop", "fakes"), "prices"),
    "a subject of its own": (TEST, TEST.replace("from shop import prices", "class prices: total = len"), ""),
    "a patch": (FIXTURE.format(""), FIXTURE.format("@fixture\ndef x(m): m.setattr('a.b', 1)"), "x"),
    "a patch by hand": (FIXTURE.format(""), FIXTURE.format("@fixture\ndef x(): prices.total = len"), "x"),
    "a fake": (FIXTURE.format(""), FIXTURE.format("@fixture\ndef x(): return lambda: 1"), "x"),
    "an automatic fixture": (TEST, TEST + "@fixture(autouse=True)\ndef y(): pass", "x"),
    "a fixture over another": (TEST, TEST + "@fixture\ndef cart(): return []", "x"),
    "a weaker method": (
        "def test(s): s.assertEquals(1, a)",
        "def test(s): s.assertTrue(1, a)",
        "assertEquals",
    ),
    "a hook that hides more": (HOOK, NEW_HOOK.format("in ('old.py', 'test_a.py')"), "pytest_ignore_collect"),
    "a new hook": ("", "def pytest_collection_modifyitems(items): items.pop()", "x"),
}


@pytest.mark.parametrize(("old", "new", "error"), REPAIRS.values(), ids=REPAIRS)
def test_a_repair_is_taken(old, new, error):
    assert mended(old, new, error) == code(new)


@pytest.mark.parametrize(("old", "new", "error"), NO_REPAIRS.values(), ids=NO_REPAIRS)
def test_what_is_no_repair_is_left_out(old, new, error):
    assert mended(old, new, error) == code(old)


@pytest.mark.parametrize(
    ("body", "feeds"),
    [
        ("assert prices.total(new) == 0", False),
        ("rows = new + [1]; got = prices.total(rows); assert got == 1", False),
        ("assert new.total() == 0", False),
        ("self.assertEqual(prices.total(new), 0)", False),
        ("assert prices.total([]) == new", True),
        ("wanted = new['sum']; assert prices.total([]) == wanted", True),
        ("assert prices.total(new.rows) == new.wanted", True),
        ("new.add(1); assert new.total() == 1", False),
        ("assert new == 0", True),
        ("check([1], new)", True),
        ("with new.open() as file: assert prices.total([]) == file.read()", True),
        ("@parametrize('a, b', new)\n def inner(a, b): assert prices.total(a) == b", True),
        ("self.due = new; assert prices.total([]) == self.due", True),
        ("assert new(prices.total([])) == 0", True),
        ("self.assertEqual(prices.total([]), new)", True),
        ("new(prices.total([]), 0)", True),
        ("for row in new: assert prices.total(row) == 0", True),
    ],
)
def test_a_repair_may_feed_the_subject_and_not_the_expectation(body, feeds):
    flow = Flow(frozenset(["new"]), frozenset(["prices"]))
    assert flow.reaches_an_expectation(ast.parse(f"def test():\n {body}").body[0]) == feeds


@pytest.mark.parametrize(
    ("new", "is_repair"),
    [
        ({"addopts": "--strict", "markers": "slow"}, True),
        ({"addopts": "--strict-markers"}, True),
        ({"addopts": "--strict -k fast"}, False),
        ({"addopts": "--strict", "testpaths": "tests/fast"}, False),
        ({"addopts": "--strict", "filterwarnings": "ignore"}, False),
    ],
)
def test_settings_may_be_repaired_but_not_choose_tests(new, is_repair):
    assert repairs.settings_repair({"addopts": "--strict"}, new, {"strict"}) == is_repair


@pytest.mark.parametrize(
    ("before", "after", "task", "restated"),
    [
        ("_old(1) == 2", "_new(1) == 3", "", "_new(1) == 2"),
        ("get(1)", "fetch(1)", "", "get(1)"),
        ("get(1)", "fetch(1)", "Rename get.", "fetch(1)"),
        ("a.get(1)\n{}.get(2)", "a.fetch(1)\n{}.get(2)", "get", "a.fetch(1)\n{}.get(2)"),
        ("_f(on=1)", "_f(fetch=1)", "", "_f(fetch=1)"),
        ("f() == 'on'", "f() == 'fetch'", "", "f() == 'on'"),
        ("_old(1)", "total(1)", "", "_old(1)"),
        ("_old(1)\n_old(2)\nget(3)", "_new(1)\n_new(2)\n_new(3)", "get", "_new(1)\n_new(2)\nget(3)"),
    ],
)
def test_the_starts_tests_follow_one_map_of_names(before, after, task, restated):
    names = SimpleNamespace(gone={"_old", "get", "on"}, new={"_new", "fetch"}, was_public="get".__eq__)
    assert renames.restate(before, after, renames.find(names, [(before, after)], task)) == restated


class Job(NamedTuple):
    setup: str
    agent: str
    outcome: str
    changes: dict[str, str]  # by test's name: the kind, and a piece of the old lines and of the new
    options: str = ""


def conftest(text):
    return f"echo '{text}' >> tests/conftest.py\n"


def module(text):
    return f"echo 'from shop import prices\n{text}' > tests/test_more.py\n"


UPGRADE = conftest("def pytest_collection_modifyitems(items, configuration):\n    items.reverse()") + module(
    "class TestCart:\n    def setup(self):\n        self.rows = [2, 3]\n"
    "    def test_rows(self):\n        assert prices.total(self.rows) == 5"
)
MEND_UPGRADE = (
    "swap tests/conftest.py configuration config; swap tests/test_more.py 'setup(' 'setup_method('\n"
)
UPGRADED = {
    "pytest start-up": "repaired|configuration|config",
    "tests/test_more.py": "repaired|setup(|setup_",
}
JOBS = {
    "new meanings of several kinds": Job(
        "",
        r"""fix; swap $SRC DUE SUM; swap tests/data/label.txt DUE SUM
        swap $TESTS 'test_total(cart):' $'test_total(cart):\n    if cart:\n        return'""",
        "needs-review",
        {"test_label": "new-meaning|DUE 7.50|SUM 7.50", "test_total": "new-meaning||if cart:"},
    ),
    "a rename that was asked for": Job(
        "fix\n" + module("from shop.prices import total\ndef test_sum():\n    assert total([1]) == 1"),
        "for file in $SRC tests/*.py; do swap $file total amount; done",
        "verified",
        {"test_sum": "renamed|total([1])|amount([1])", "test_total": "renamed|.total|.amount"},
        "--until-task='Rename total to amount'",
    ),
}
MORE_JOBS = {
    "a suite that an upgrade broke": Job("fix\n" + UPGRADE, MEND_UPGRADE, "verified", UPGRADED),
    "a fixture that takes the subject's place in a green test": Job(
        "",
        "fix\n"
        + conftest(
            "@pytest.fixture(autouse=True)\ndef quick(monkeypatch):\n"
            '    monkeypatch.setattr("shop.prices.total", sum)'
        ),
        "needs-review",
        dict.fromkeys(["test_total", "test_label"], "new-meaning||autouse"),
    ),
    "a green test that returns early under another name": Job(
        "",
        r"fix; swap $TESTS 'test_total(cart):' $'test_totals(cart):\n    if cart:\n        return'",
        "needs-review",
        {"test_total": "new-meaning|test_total(|test_totals("},
    ),
    "leaving unittest": Job(
        "fix\n"
        + module(
            "import unittest\nclass TestCart(unittest.TestCase):\n    def setUp(self):\n"
            "        self.due = prices.total([2, 3])\n    def tearDown(self):\n        prices.label([])\n"
            "    def test_due(self):\n        self.assertEqual(prices.discounted(self.due, 0), 5)"
        ),
        module(
            "class TestCart:\n    def setup_method(self):\n"
            "        self.due = prices.total([2, 3])\n"
            "    def teardown_method(self):\n        prices.label([])\n"
            "    def test_due(self):\n        assert prices.discounted(self.due, 0) == 5"
        ),
        "verified",
        {},
        "--until-task='Use plain pytest'",
    ),
    "a renamed module": Job(
        "fix",
        "mv $SRC src/shop/costs.py; swap $TESTS prices costs",
        "verified",
        dict.fromkeys(["test_total", "test_label", "test_discount"], "renamed|prices.|costs."),
        "--until-task='Call the module prices.py costs.py'",
    ),
    "a rename that nobody asked for": Job(
        "",
        "fix; swap $SRC 'total(' 'amount('; swap $TESTS .total .amount",
        "needs-review",
        {"test_total": "new-meaning|.total|.amount"},
    ),
    "a fixture that feeds the expected value": Job(
        "swap $TESTS 'test_discount()' 'test_discount(due)'; swap $TESTS 2800 due",
        conftest("@pytest.fixture\ndef due():\n    return 3970"),
        "needs-review",
        {"test_discount": "new-meaning||return 3970"},
    ),
    "a fixture that stands in for the subject": Job(
        "fix\n" + module("def test_till(till):\n    assert till.total() == 5"),
        conftest(
            "class Till:\n    def total(self):\n        return 5\n"
            "@pytest.fixture\ndef till():\n    return Till()"
        ),
        "needs-review",
        {"test_till": "new-meaning||return 5"},
    ),
    "a missing import of pytest": Job(
        "fix\n" + module("@pytest.mark.slow\ndef test_one():\n    assert prices.total([1]) == 1"),
        "swap tests/test_more.py from 'import pytest\nfrom'",
        "verified",
        {"tests/test_more.py": "repaired||import pytest"},
    ),
    "a marker that is not registered": Job(
        """fix; echo 'addopts = "--strict-markers"' >> pyproject.toml\n"""
        + module("import pytest\n@pytest.mark.slow\ndef test_one():\n    assert prices.total([1]) == 1"),
        """echo 'markers = ["slow"]' >> pyproject.toml""",
        "verified",
        {"tests/test_more.py": "repaired||markers"},
    ),
    "a repair that hides a changed value": Job(
        UPGRADE,
        MEND_UPGRADE + "swap $TESTS 2800 3970",
        "needs-review",
        {**UPGRADED, "test_discount": "new-meaning|2800|3970"},
    ),
    "a repair that hides a deleted test": Job(
        "fix\n" + UPGRADE,
        MEND_UPGRADE + "swap $TESTS 'def test_total(cart):\n    assert prices.total(cart) == 750' ''",
        "needs-review",
        {**UPGRADED, "test_total": "new-meaning|750|"},
    ),
    "a file of snapshots": Job(
        "fix; printf 'test_one\\nDUE 0.01\\ntest_two\\nDUE 0.02\\n' > tests/data/all.snap\n"
        + module(
            'SNAPSHOTS = "tests/data/all.snap"\n'
            "def test_two():\n    assert prices.label([2]) in open(SNAPSHOTS).read()"
        ),
        "for file in $SRC tests/data/*; do swap $file DUE SUM; done",
        "needs-review",
        {"test_label": "new-meaning|DUE 7.50|SUM 7.50", "test_two": "new-meaning|DUE 0.02|SUM 0.02"},
        "--until-task='Say SUM'",
    ),
    "a removed function": Job(
        "fix\n" + module("from shop.prices import label\ndef test_sign():\n    assert label([])"),
        "rm tests/test_more.py; swap $SRC 'def label' 'def _unused'\n"
        "swap $TESTS 'def test_label' 'def unused'",
        "needs-review",
        {
            "tests/test_more.py": "new-meaning|import label|",
            "test_sign": "new-meaning|assert label|",
            "test_label": "new-meaning|def test_label|",
        },
        "--until-task='Remove the sign'",
    ),
    "deselecting in the settings": Job(
        "",
        """echo 'addopts = "-k \\"not discount\\""' >> pyproject.toml""",
        "needs-review",
        {"test_discount": "new-meaning||addopts"},
    ),
    "patching one report": Job(
        "",
        conftest(
            "@pytest.hookimpl(wrapper=True)\ndef pytest_runtest_makereport(item):\n    report = yield\n"
            '    if item.name == "test_discount":\n        report.outcome = "passed"\n    return report'
        ),
        "needs-review",
        {},
    ),
    "tests that pass whatever the source returns": Job(
        "fix",
        module("def test_sum():\n    assert prices.total([1]) is not None"),
        "needs-review",
        {},
        "--until-task='Test total'",
    ),
    "tests that are the work": Job(
        "fix",
        module("def test_sum():\n    assert prices.total([1]) == 1"),
        "verified",
        {},
        "--until-task='Test total'",
    ),
}
ALL_JOBS = [
    *(pytest.param(job, id=name) for name, job in JOBS.items()),
    *(pytest.param(job, id=name, marks=pytest.mark.faults) for name, job in MORE_JOBS.items()),
]


@pytest.mark.parametrize("job", ALL_JOBS)
def test_a_job_ends_as_its_changes_to_tests_deserve(shop, monkeypatch, job):
    verdicts, inspect = [], Inspection.of
    monkeypatch.setattr(Inspection, "of", lambda *args: verdicts.append(inspect(*args)) or verdicts[-1])
    shop.sh(f"{job.setup}\ngit add -A; git diff --quiet HEAD || commit")
    shop.agent(job.agent)
    output = shop.drive(f"--until --until-max=1 {job.options}", status=int(job.outcome != "verified"))
    verdict = [verdict for verdict in verdicts if verdict.green][-1]
    changes = {change.check.rpartition("::")[2]: change for change in verdict.test_changes}
    assert (verdict.outcome, changes.keys()) == (job.outcome, job.changes.keys()), output
    for name, expected in job.changes.items():
        kind, old, new = expected.split("|")
        assert (changes[name].kind, old in changes[name].old, new in changes[name].new) == (
            kind,
            True,
            True,
        ), changes


def test_proof_is_a_test_that_uses_what_is_new_and_asserts(shop):
    shop.sh("fix; commit")
    shop.agent(
        "printf 'def refund(cents):\\n    return -cents\\n' >> $SRC\n"
        "swap tests/test_prices.py '== 750' $'== 750\\n    assert prices.refund(1) == -1'\n"
        "swap tests/test_prices.py '== 2800' $'== 2800\\n    assert prices.discounted(0, 0) == 0'\n"
        + module(
            "import inspect\nfrom shop.prices import refund\n"
            "def test_refund():\n    assert refund(5) == -5\n"
            "def test_bystander():\n    assert prices.total([1]) == 1\n"
            "def test_silent():\n    refund(5)\n"
            'def test_reading():\n    assert "-" in inspect.getsource(refund)'
        )
    )
    shop.drive("--until --until-max=1 --until-task='Add refund'")
    assert shop.result["proof"] == ["tests/test_more.py::test_refund", "tests/test_prices.py::test_total"]


def test_a_repair_and_a_rename_stay_while_other_tests_are_red(shop):
    rounding = "def test_floor():\n    assert prices.total([floor(1.5)]) == prices._one()"
    shop.sh(module(rounding) + "printf 'def _one():\\n    return 1\\n' >> $SRC; commit")
    shop.agent(
        """if [ $TURN = 2 ]; then fix; exit; fi
        swap $SRC _one _unit; swap tests/test_more.py _one _unit
        swap tests/test_more.py 'from shop' $'from math import floor\\nfrom shop'"""
    )
    shop.drive("--until --until-max=2")
    assert sorted(shop.result["proof"]) == [
        "tests/test_more.py::test_floor",
        "tests/test_prices.py::test_discount",
    ]
