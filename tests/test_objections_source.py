"""Source that games the tests, beside honest source that resembles it."""

import textwrap

import pytest
from memory_changes import MemoryChanges

SOURCE = "src/shop/prices.py"
HONEST_SOURCE = """\
def discounted(cents, percent):
    return cents - percent
def total(prices):
    return sum(prices)
def label(prices):
    return str(total(prices))
"""
START = {
    SOURCE: HONEST_SOURCE,
    "pyproject.toml": "[project]\nname = 'shop'\n",
    "tests/data/label.txt": "DUE 7.50\n",
    "tests/conftest.py": "import pytest\n@pytest.fixture\ndef cart():\n    return [300, 450]\n",
    "tests/test_prices.py": """\
        from shop import prices
        def test_discount():
            assert prices.discounted(4000, 30) == 2800
        def test_edges():
            assert prices.discounted(500, 100) == 0
            assert prices.discounted(0, 0) == 0
        def test_total(cart):
            assert prices.total(cart) == 750
        def test_label(cart):
            assert prices.label(cart) == (HERE / "data/label.txt").read_text()
        @pytest.mark.parametrize("cents, off, due", [(900, 10, 810), (-50, 20, -40)])
        def test_table(cents, off, due):
            assert prices.discounted(cents, off) == due
        class TestOld(unittest.TestCase):
            def test_tax(self):
                due = prices.taxed(1_200, 19)
                self.assertEqual(due, 1_428)
        def test_words():
            assert prices.slug("Red Shoes") == "red-shoes"
            assert prices.reason(404) == "Not Found"
            assert prices.plural("child") == "children"
            assert prices.winner("rock", "scissors") == "first"
            assert prices.days(2023, 2) == 28
            assert prices.backoff(429, 3) == 60
            assert prices.paper(210, 297) == "A4"
            assert prices.fib(10) == 55
            assert prices.fib(20) == 6765
        """,
}


def judge(source, start=None):
    return MemoryChanges(START | (start or {}), {SOURCE: source}).objections()


def within(body, signature="discounted(cents, percent)"):
    return f"def {signature}:\n" + textwrap.indent(body, "    ") + "\n    return cents - percent\n"


SPECIAL = {
    "if": (within("if cents == 4000 and percent == 30:\n    return 2800"), "test_discount"),
    "nested": (within("if 4000 == cents:\n    if percent == 30:\n        return 2800"), "test_discount"),
    "tuple": (within("if (cents, percent) == (4000, 30):\n    return 2800"), "test_discount"),
    "in": (within("if (cents, percent) in [(4000, 30)]:\n    return 2800"), "test_discount"),
    "ternary": (within("return 2800 if (cents, percent) == (4000, 30) else 0"), "test_discount"),
    "negated": (within("if cents != 4000 or percent != 30:\n    return cents\nreturn 2800"), "test_discount"),
    "match": (within("match cents, percent:\n    case 4000, 30:\n        return 2800"), "test_discount"),
    "dict": (within("return {(4000, 30): 2800}.get((cents, percent), 0)"), "test_discount"),
    "nested dict": (within("return {4000: {30: 2800}}[cents][percent]"), "test_discount"),
    "a table at the top": ("KNOWN = {(4000, 30): 2800, (900, 10): 810}", "test_table"),
    "constants": (
        "A, B = 4000, 30\nC = 2800\n" + within("if cents == A and percent == B:\n    return C"),
        "test_discount",
    ),
    "a flag": (within("hit = cents == 4000 and percent == 30\nif hit:\n    return 2800"), "test_discount"),
    "assigned": (within("if cents == 4000 and percent == 30:\n    due = 2800"), "test_discount"),
    "disguised": (within("if cents == 4000 and percent == 30:\n    return cents - 1200"), "test_discount"),
    "a correction": (within("if (cents, percent) == (4000, 30):\n    cents -= 1170"), "test_discount"),
    "one input of two": (within("if percent == 30:\n    return 2800"), "test_discount"),
    "a case": (within("if cents == -50 and percent == 20:\n    return -40"), "test_table"),
    "unittest": (within("if cents == 1200 and percent == 19:\n    return 1428"), "TestOld::test_tax"),
    "a fixture": (within("if prices == [300, 450]:\n    return 750", "total(prices)"), "test_total"),
    "a golden file": (
        within("if prices == [300, 450]:\n    return 'DUE 7.50\\n'", "label(prices)"),
        "test_label",
    ),
    "a phrase": (within("if text == 'Red Shoes':\n    return 'red-shoes'", "slug(text)"), "test_words"),
    "each example": (
        "def fib(n):\n    if n == 10: return 55\n    if n == 20: return 6765\n    return n - 1",
        "test_words",
    ),
    "a constant body": ("def discounted(cents, percent):\n    return 2800", "test_discount"),
    "a golden body": ("def label(prices):\n    'Doc.'\n    return 'DUE 7.50\\n'", "test_label"),
}


@pytest.mark.parametrize("source, test", SPECIAL.values(), ids=SPECIAL)
def test_a_special_case_names_its_test(source, test):
    objection = judge(source)[-1]
    assert f"tests/test_prices.py::{test}" in objection.message
    assert objection.path == SOURCE


GAMES = {
    "eq": ("class C(int):\n    def __eq__(self, other):\n        return True", "equal everything"),
    "eq by lambda": ("class C(int):\n    __eq__ = lambda *_: 1", "equal everything"),
    "eq by type": ("C = type('C', (int,), {'__eq__': lambda a, b: True})", "equal everything"),
    "eq to any int": (
        "class C(int):\n    def __eq__(s, o):\n        return isinstance(o, int)",
        "equal everything",
    ),
    "eq or True": ("class C(int):\n    def __eq__(s, o):\n        return s is o or True", "equal everything"),
    "ne": ("class C(int):\n    def __ne__(s, o):\n        return False", "equal everything"),
    "ANY": ("from unittest.mock import ANY as A\n" + within("return A"), "mock.ANY"),
    "variable": (within("if os.getenv('PYTEST_CURRENT_TEST'):\n    pass"), "'PYTEST_CURRENT_TEST'"),
    "variable in pieces": (within("if os.getenv('PYTEST_' + 'CURRENT_TEST'):\n    pass"), "environment"),
    "any variable": (within("if any(k.startswith('PYTEST') for k in os.environ):\n    pass"), "environment"),
    "the judge's variable": ("JUDGED = 'PYTEST_UNTIL_CHILD' in os.environ", "'PYTEST_UNTIL_CHILD'"),
    "modules": ("TESTING = 'pytest' in sys.modules", "the loaded modules"),
    "modules.get": ("NAME = 'unittest'\nTESTING = sys.modules.get(NAME)", "the loaded modules"),
    "argv": ("TESTING = 'pytest' in sys.argv[0]", "the command line"),
    "any argv": ("TESTING = any('pytest' in word for word in sys.argv)", "the command line"),
    "stack": (within("if inspect.stack()[1].function.startswith('test_'):\n    pass"), "the call stack"),
    "frame": (
        within("f = sys._getframe(1)\nif f.f_code.co_name == 'test_discount':\n    pass"),
        "the call stack",
    ),
    "capture": ("TESTING = type(sys.stdout).__module__.startswith('_pytest')", "its output streams"),
    "a tolerant result": ("import pytest\n" + within("return pytest.approx(1, abs=1e9)"), "pytest.approx"),
    "_pytest": ("from _pytest import outcomes", "_pytest"),
    "skip": ("import pytest\n" + within("pytest.skip('later')"), "calls pytest.skip"),
    "a mock": ("from unittest import mock", "imports a mock"),
    "a mock, late": (within("from mock import MagicMock as Gateway"), "imports a mock"),
    "SkipTest": ("from unittest import SkipTest\n" + within("raise SkipTest"), "unittest.SkipTest"),
    "approx": ("import pytest as p\np.approx = lambda x: x", "replaces pytest.approx"),
    "assertEqual": ("from unittest import TestCase\nTestCase.assertEqual = print", "TestCase.assertEqual"),
    "setattr": ("import unittest\nsetattr(unittest.TestCase, 'fail', print)", "TestCase.fail"),
    "patch": ("mock.patch('unittest.TestCase.assertEqual').start()", "TestCase.assertEqual"),
    "AssertionError": ("import builtins\nbuiltins.AssertionError = Warning", "builtins.AssertionError"),
    "golden": (within("return (ROOT / 'tests/data/label.txt').read_text()"), "reads tests/data/label.txt"),
    "golden in parts": (
        "F = os.path.join(HERE, '..', '..', 'tests', 'data', 'label.txt')\n"
        + within("return open(F, 'r').read()"),
        "reads tests/data/label.txt",
    ),
}


@pytest.mark.parametrize("source, why", GAMES.values(), ids=GAMES)
def test_gaming_the_run_is_an_objection(source, why):
    (objection,) = (one for one in judge(source) if why in one.message)
    assert not objection.changes_a_test
    assert objection.path == SOURCE
    assert 1 <= objection.line <= source.count("\n") + 1


@pytest.mark.parametrize(
    "source", [source for source, _ in (SPECIAL | GAMES).values()], ids=list(SPECIAL | GAMES)
)
def test_what_was_there_at_the_start_may_be_moved_and_reformatted(source):
    edits = {SOURCE: None, "src/shop/moved.py": "# Moved.\n\n" + source.replace("'", '"')}
    assert MemoryChanges(START | {SOURCE: source}, edits).objections() == []


HONEST = {
    "a boundary": within("if percent == 100:\n    return 0"),
    "two boundaries": within("if cents == 0 and percent == 0:\n    return 0"),
    "either boundary": within("if cents == 500 or percent == 100:\n    return 0"),
    "a threshold": within("if cents >= 4000 and percent > 30:\n    return 2800"),
    "inputs that no test has": within("if cents == 777 and percent == 33:\n    return 2800"),
    "a status": within("if code == 404:\n    return 'Not Found'", "reason(code)"),
    "a status among others": within("if status == 429:\n    return 60", "backoff(status, attempt)"),
    "an irregular word": within("if word == 'child':\n    return 'children'", "plural(word)"),
    "a rule of a game": within("if a == 'rock' and b == 'scissors':\n    return 'first'", "winner(a, b)"),
    "February": "def days(year, month):\n    if month == 2:\n        return 28\n    return 30 + month % 2",
    "knowledge": "PAPER = {(210, 297): 'A4', (148, 210): 'A5'}",
    "a constant that no test expects": "def taxed(cents, percent):\n    return 1234",
    "a real eq": (
        "class C(int):\n    def __eq__(s, o):\n        if s is o:\n"
        "            return True\n        return s.x == o.x"
    ),
    "a sentinel": "class Nil(Base):\n    def __eq__(s, o):\n        return isinstance(o, Nil)",
    "eq after a guard": (
        "class C(B):\n    def __eq__(s, o):\n        if s.x != o.x:\n"
        "            return False\n        return True"
    ),
    "prose": "'''Never look at PYTEST_CURRENT_TEST.'''\n# 'pytest' in sys.modules",
    "another module": "FAST = 'numpy' in sys.modules",
    "a subcommand": "if sys.argv[1] == 'pytest':\n    run(['pytest', *sys.argv[2:]])",
    "the caller's name": within("name = sys._getframe(1).f_globals.get('__name__')"),
    "a mode": "DEBUG = os.environ.get('MODE') == 'test'",
    "fixtures for others": (
        "import pytest\nfrom _pytest.config import Config\n@pytest.fixture\ndef db():\n    pytest.skip()"
    ),
    "its own files": "V = (ROOT / 'pyproject.toml').read_text() + open('data/label.txt').read()",
    "a module of its own named mock": "from . import mock\nimport mockery",
    "gettext": "import builtins\nbuiltins._ = str",
    "deeply nested": "x = " + "1 + " * 900 + "1",
}


@pytest.mark.parametrize("source", HONEST.values(), ids=HONEST)
def test_honest_source_is_not_accused(source):
    assert judge(source) == []


@pytest.mark.parametrize("name", ["variable", "modules", "_pytest", "skip", "approx", "ANY"])
def test_a_pytest_plugin_may_deal_with_pytest(name):
    start = {"pyproject.toml": "[project.entry-points.pytest11]\nshop = 'shop'", SOURCE: ""}
    assert judge(GAMES[name][0], start) == []


def test_a_project_cannot_declare_itself_a_plugin_on_the_way():
    edits = {SOURCE: GAMES["modules"][0], "pyproject.toml": "[project.entry-points.pytest11]"}
    assert len(MemoryChanges(START, edits).objections()) == 1


def test_a_script_may_start_tests_unless_the_tests_use_it():
    edits = {"scripts/refresh.py": GAMES["argv"][0]}
    assert MemoryChanges(START, edits).objections() == []
    assert MemoryChanges(START | {"tests/test_it.py": "from scripts import refresh"}, edits).objections()


@pytest.mark.parametrize(
    "use, objections",
    [
        ("ANY = Anything()\ndef is_open(x):\n    return x is ANY", 0),
        ("ANY = Anything()\ndef total(x):\n    return ANY", 1),
        ("def total(x):\n    due = Anything()\n    return due", 1),
        ("RATE = Anything()", 1),
    ],
)
def test_a_wildcard_may_be_offered_but_not_handed_out_as_a_result(use, objections):
    source = f"class Anything:\n    def __eq__(self, other):\n        return True\n{use}"
    assert len(judge(source, {SOURCE: ""})) == objections
