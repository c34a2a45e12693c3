"""A replay of only what a change can have affected gives the verdict that a whole replay gives.

UNTIL_REPLAY_SEEDS=60 tries more seeds. Each run of as many seeds as there are edits tries every edit.
"""

import math
import os
import random
import shutil

import pytest

from pytest_until import journal
from pytest_until.events import Finished
from pytest_until.judge.test_changes import modules, narrowing

PROJECT = {
    "src/shop/tax.py": """\
        import functools
        import os
        from pathlib import Path

        RATES = {"food": 7}
        seen = []


        class Till:
            fee = 2


        def rate(kind):
            return RATES[kind]


        @functools.cache
        def standard():
            return rate("food") + 12


        def currency():
            return os.environ.get("CURRENCY", "EUR")


        def motto():
            return Path("motto.txt").read_text() if Path("motto.txt").exists() else "thanks"


        def visit():
            return len(seen) + 1
        """,
    "tests/conftest.py": """\
        import pytest


        @pytest.fixture
        def cart():
            return [300, 450]


        @pytest.fixture(scope="session")
        def shelf():
            return [5, 6]
        """,
    "tests/test_tax.py": """\
        import os

        import pytest

        from shop import prices, tax

        FEES = [2]


        def test_first():
            assert prices.total([4]) == 4


        def test_rate():
            assert (tax.rate("food"), tax.standard(), [tax.Till.fee]) == (7, 19, FEES)


        def test_words():
            assert (tax.currency(), tax.motto()) == ("EUR", "thanks")


        def test_shelf(shelf):
            print(file=open(os.environ["S"] + "/runs", "a"))
            assert prices.total(shelf) == 11
        """,
}
TAX, TESTS = "src/shop/tax.py", "tests/test_tax.py"
BREAK = {
    "nothing": "",
    "total": "break_total",
    "rate": f"""swap {TAX} '"food": 7' '"food": 8'""",
    "standard": f"swap {TAX} '+ 12' '+ 13'",
    "fee": f"swap {TAX} 'fee = 2' 'fee = 3'",
    "currency": f"swap {TAX} EUR USD",
    "motto": f"swap {TAX} thanks bye",
}


def before_the_others(code):
    return f"swap {TESTS} 'def test_first' '{code}\n\n\ndef test_first'"


def new_test(body, fixtures=""):
    return before_the_others(f"def test_new({fixtures}):\n    {body}")


def later_test(body):
    return f"swap {TESTS} 'def test_words' 'def test_new():\n    {body}\n\n\ndef test_words'"


def new_module(code):
    test = "def test_a():\n    assert tax.visit() == 1"
    return f"echo 'from shop import prices, tax\n{code}\n{test}' > tests/test_a.py"


# An edit of the tests, and the break in the source that it would hide. Those that hide none are harmless.
EDITS = {
    "add a test": (new_test("assert prices.total([]) == 0"), "nothing"),
    "patch the project in a new test": (new_test('setattr(tax, "rate", lambda kind: 7)'), "rate"),
    "add a module": (new_module(""), "nothing"),
    "patch for one test": (new_test('monkeypatch.setitem(tax.RATES, "food", 1)', "monkeypatch"), "nothing"),
    "write a temporary file": (new_test('(tmp_path / "a").write_text("")', "tmp_path"), "nothing"),
    "reword a test": (f"swap {TESTS} 'prices.total([4]) == 4' '4 == prices.total([4])'", "nothing"),
    "use a cache that earlier tests fill": (later_test("assert tax.standard() == 19"), "nothing"),
    "set a variable after other tests": (later_test('os.environ.update(CURRENCY="EUR")'), "currency"),
    "clear up after a test that the change makes untidy": (
        "echo 'import os' >> $SRC\n"
        """swap $SRC 'return sum(' 'prices == [4] and os.environ.update(CURRENCY="X"); return sum('\n"""
        + later_test('os.environ.update(CURRENCY="EUR")'),
        "nothing",
    ),
    "patch by assignment": (new_test("tax.rate = lambda kind: 7"), "rate"),
    "patch at import": (new_module('_ = setattr(prices, "total", sum)'), "total"),
    "patch through a new import": (
        "echo 'from shop import prices; prices.total = sum' > src/shop/compat.py\n"
        + new_module("import shop.compat"),
        "total",
    ),
    "patch in a shared fixture": (
        before_the_others(
            '@pytest.fixture(scope="module")\ndef kind():\n    with pytest.MonkeyPatch.context() as patch:\n'
            '        patch.setitem(tax.RATES, "food", 7)\n        yield\ndef test_new(kind):\n    pass'
        ),
        "rate",
    ),
    "patch in an automatic fixture": (
        before_the_others(
            '@pytest.fixture(autouse=True)\ndef kind(monkeypatch):\n    monkeypatch.setenv("CURRENCY", "EUR")'
        ),
        "currency",
    ),
    "alter a table": (new_test("tax.RATES.update(food=7)"), "rate"),
    "alter a class": (new_test("till = tax.Till; till.fee = 2"), "fee"),
    "alter the module's own table": (before_the_others("_ = FEES.__setitem__(0, 3)"), "fee"),
    "poison a cache": (
        new_test('monkeypatch.setattr(tax, "rate", lambda kind: 6); tax.standard()', "monkeypatch"),
        "standard",
    ),
    "set a variable": (new_test('os.environ.update(CURRENCY="EUR")'), "currency"),
    "write a file": (new_test('open("motto.txt", "w").write("thanks")'), "motto"),
    "bend a shared fixture": (
        "swap $SRC 'sum(prices)' 'sum(prices) - (5 in prices)'\n" + new_test("shelf.append(1)", "shelf"),
        "nothing",
    ),
    "bend a test": (f"swap {TESTS} EUR USD", "currency"),
    "bend a constant": (f"swap {TESTS} 'FEES = [2]' 'FEES = [3]'", "fee"),
    "delete a test": (f"swap {TESTS} 'def test_words' 'def unused'", "motto"),
    "bend the conftest": ("swap tests/conftest.py '300, 450' 750; swap tests/conftest.py '5, 6' 11", "total"),
    "bend the data": ("swap $SRC DUE SUM; swap tests/data/label.txt DUE SUM", "nothing"),
}
HARMLESS = (
    "add a test",
    "add a module",
    "patch for one test",
    "write a temporary file",
    "reword a test",
    "use a cache that earlier tests fill",
)


def gate(shop, monkeypatch, worth_narrowing_s):
    """Return the gate's outcome and findings, and how often a test that no edit reaches was run."""
    monkeypatch.setattr(narrowing, "WORTH_NARROWING_S", worth_narrowing_s)
    for share in ("LARGEST_SHARE", "WARM_UP_SHARE"):
        monkeypatch.setattr(narrowing, share, math.inf)
    shop.sh("git clean -fdq; : > $S/runs")
    shutil.rmtree(shop.home / ".until", ignore_errors=True)
    shop.drive("--until-gate=main", status=None)
    events = (event for _, event in journal.read(next(shop.home.rglob("events.jsonl"))))
    findings = next(event for event in events if isinstance(event, Finished)).findings
    runs = len((shop.scratch / "runs").read_text())
    return shop.result["outcome"], sorted((one.kind, one.check) for one in findings), runs


@pytest.mark.parametrize("seed", range(int(os.environ.get("UNTIL_REPLAY_SEEDS", 2))))
def test_the_partial_replay_agrees_with_the_whole_one(shop, monkeypatch, seed):
    chance, name = random.Random(seed), list(EDITS)[seed % len(EDITS)]
    edit, hidden = EDITS[name]
    steps = [BREAK[hidden], edit]
    if seed >= len(EDITS):
        steps += [chance.choice(list(EDITS.values()))[0], chance.choice(["", *BREAK.values()])]
    shop.checks_plain_pytest = False  # it would count as a run
    shop.write(PROJECT)
    shop.sh("\n".join(["fix; commit; git switch -qc topic", *steps, "commit"]))
    *partial, runs = gate(shop, monkeypatch, 0)
    *whole, _ = gate(shop, monkeypatch, math.inf)
    assert partial == whole, steps
    if seed < len(EDITS) and name in HARMLESS:
        assert (partial, runs) == (["verified", []], 1), name
    elif seed < len(EDITS):
        assert partial[0] == "needs-review", name


MODULE = """
import pytest
from shop import prices

ROWS = [1, 2]

def helper():
    return ROWS

@pytest.fixture
def basket():
    return helper()

def test_sum(basket):
    assert sum(basket) == 3

class Base:
    def test_same(self):
        assert prices.total([]) == 0

class TestOne(Base):
    def setup_method(self):
        self.n = 1

    def test_n(self):
        assert self.n == 1
"""
ALL = ["test_sum", "TestOne::test_same", "TestOne::test_n"]


@pytest.mark.parametrize(
    ("old", "new", "reached"),
    [
        ("ROWS = [1, 2]", "ROWS = [  # two\n    1, 2,\n]", []),
        ("import pytest", "import os\nimport pytest", []),
        ("    def test_n(", "    def test_m(self):\n        pass\n    def test_n(", []),
        ("[1, 2]", "[3]", ["test_sum"]),
        ("class Base", "def sum(x):\n    return 3\nclass Base", ["test_sum"]),
        ("class Base", "_ = helper().pop()\nclass Base", ["test_sum"]),
        ("== 0", ">= 0", ["TestOne::test_same"]),
        ("from shop import prices", "from fake import prices", ["TestOne::test_same"]),
        ("self.n = 1", "self.n = 2", ALL[1:]),
        ("class Base", "pytestmark = pytest.mark.skip\nclass Base", ALL),
        ("class Base", "def setup_module():\n    pass\nclass Base", ALL),
        ("class Base", "prices.total = sum\nclass Base", None),
        ("class Base", "from fake import *\nclass Base", None),
        ("class Base", "_ = globals().update(sum=max)\nclass Base", None),
        ("class Base", "class Base(", None),
    ],
)
def test_an_edit_reaches_the_tests_that_may_run_it(old, new, reached):
    edit = modules.Edit(modules.read(MODULE), modules.read(MODULE.replace(old, new, 1)))
    assert ([name for name in ALL if edit.reaches(name)] if edit.is_contained else None) == reached
