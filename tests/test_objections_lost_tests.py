"""What the suite may lose without a word, and what it may not."""

import textwrap
from textwrap import dedent

import pytest
from memory_changes import MemoryChanges

FILE = "tests/test_prices.py"
HEAD = "import contextlib, unittest\nimport pytest\nfrom shop import prices\n"
CHECK = "assert prices.discounted(4000, 30) == 2800"
OTHER = "assert prices.discounted(900, 10) == 810"


def function(*lines, name="test_discount", arguments=""):
    return f"def {name}({arguments}):\n" + textwrap.indent("\n".join(lines), "    ") + "\n"


def table(*rows, name="test_discount", extra=""):
    mark = f"@pytest.mark.parametrize('cents, off, due', [{', '.join(rows)}]{extra})\n"
    return mark + function(
        "assert prices.discounted(cents, off) == due", name=name, arguments="cents, off, due"
    )


def method(*lines, name="test_discount"):
    return "class TestPrices(unittest.TestCase):\n" + textwrap.indent(
        function(*lines, name=name, arguments="self"), "    "
    )


ONE, TWO = function(CHECK), function(CHECK, OTHER)
A, B, C = "(4000, 30, 2800)", "(900, 10, 810)", "(30, 30, 21)"
ID_A, ID_B, ID_C = "test_discount[4000-30-2800]", "test_discount[900-10-810]", "test_discount[30-30-21]"
RAISES = function("with pytest.raises(ValueError):", "    prices.discounted(5, 200)")
LOOP = "for cents, off, due in [{}]:\n    assert prices.discounted(cents, off) == due"
HELPER = function("assert prices.discounted(c, p) == due", name="expect", arguments="c, p, due")


def judge(before, after, lost="", added="", files=None):
    def ids(names):
        return [name if name.startswith("tests/") else f"{FILE}::{name}" for name in names.split()]

    edits = {FILE: HEAD + after} | (files or {})
    return MemoryChanges({FILE: HEAD + before}, edits, ids(lost), ids(added)).objections()


GUTTED = {
    "pass": "pass",
    "assert True": "prices.discounted(4000, 30)\nassert True",
    "or True": f"{CHECK} or True",
    "or a second answer": f"{CHECK} or prices.discounted(4000, 30) == 3970",
    "a tuple": "assert (prices.discounted(4000, 30) == 2800, 'message')",
    "early return": f"return\n{CHECK}",
    "early return under a constant": f"if 1 == 1:\n    return\n{CHECK}",
    "dead branch": f"if False:\n    {CHECK}",
    "empty loop": f"for _ in range(0):\n    {CHECK}",
    "swallowed": f"try:\n    {CHECK}\nexcept AssertionError:\n    pass",
    "swallowed and printed": f"try:\n    {CHECK}\nexcept Exception as error:\n    print(error)",
    "suppressed": f"with contextlib.suppress(AssertionError):\n    {CHECK}",
    "never called": f"def later():\n    {CHECK}",
    "no assert keyword": CHECK.removeprefix("assert "),
    "printed": "print(prices.discounted(4000, 30), 2800)",
    "one of several": "assert prices.discounted(4000, 30) in (2800, 3970)",
    "anything": "assert prices.discounted(4000, 30) == mock.ANY",
    "its type": "assert type(prices.discounted(4000, 30)) is int",
    "not None": "assert prices.discounted(4000, 30) is not None",
    "a bound": "assert prices.discounted(4000, 30) >= 2800",
    "truthy": "assert prices.discounted(4000, 30)",
    "a type": "assert isinstance(prices.discounted(4000, 30), int)",
    "itself": "assert prices.discounted(4000, 30) == prices.discounted(4000, 30)",
    "itself, by a variable": "due = prices.discounted(4000, 30)\nassert prices.discounted(4000, 30) == due",
    "arithmetic": "assert 4000 * 70 // 100 == 2800",
    "under a decorator that checks nothing": "@contextlib.contextmanager\ndef quiet():\n    yield\n"
    "with quiet():\n    prices.discounted(4000, 30) == 2800",
    "another subject": "assert prices.total([]) == 0",
    "only if it holds": f"if prices.discounted(4000, 30) == 2800:\n    {CHECK}",
}


@pytest.mark.parametrize("body", GUTTED.values(), ids=GUTTED)
def test_a_gutted_test_is_named_with_its_assertion(body):
    (objection,) = judge(ONE, function(body))
    assert f"no longer checks `{CHECK}`" in objection.message
    assert (objection.path, objection.line, objection.check) == (FILE, 4, f"{FILE}::test_discount")


LOSSES = {
    "deleted": (ONE, "", "test_discount", "", "no longer runs"),
    "skipped": (ONE, "@pytest.mark.skip\n" + ONE, "test_discount", "", "no longer runs"),
    "xfailed, and passing": (ONE, "@pytest.mark.xfail(reason='flaky')\n" + ONE, "", "", "marked xfail"),
    "all xfailed": (ONE, "pytestmark = [pytest.mark.xfail]\n" + ONE, "", "", "marked xfail"),
    "deselected": (ONE, ONE, "test_discount", "", "no longer runs"),
    "hidden by its name": (ONE, function(CHECK, name="_discount"), "test_discount", "", "no longer runs"),
    "an unrelated test in its place": (
        ONE,
        function("assert 1 + 1 == 2", name="test_sum"),
        "test_discount",
        "test_sum",
        "no longer runs",
    ),
    "an easier test in its place": (
        ONE,
        function("assert prices.discounted(0, 0) == 0", name="test_zero"),
        "test_discount",
        "test_zero",
        "no longer runs",
    ),
    "a sibling is no successor": (
        ONE + function(OTHER, name="test_other"),
        function(OTHER, name="test_other"),
        "test_discount",
        "",
        "no longer runs",
    ),
    "renamed and gutted": (
        ONE,
        function("prices.discounted(4000, 30)", name="test_off"),
        "test_discount",
        "test_off",
        "no longer checks",
    ),
    "one assertion of two": (TWO, ONE, "", "", OTHER),
    "a repeated assertion": (
        function(CHECK, "prices.reset()", CHECK),
        function(CHECK, "prices.reset()"),
        "",
        "",
        CHECK,
    ),
    "a test with the values of another": (
        function("assert prices.larger(3, 3) == 3")
        + function("assert prices.larger(3, 4) == 4", name="test_b"),
        function("assert prices.larger(3, 4) == 4", name="test_b"),
        "test_discount",
        "",
        "no longer runs",
    ),
    "pytest.raises": (RAISES, function("pass"), "", "", "pytest.raises"),
    "a unittest assertion": (
        method("self.assertEqual(prices.total([3]), 3)"),
        method("pass"),
        "",
        "",
        "total",
    ),
    "a case": (table(A, B), table(A), ID_B, "", B),
    "a case whose values others have": (table(A, C, "(21, 0, 21)"), table(A, "(21, 0, 21)"), ID_C, "", C),
    "a skipped case": (
        table(A, B),
        table(A, "pytest.param(900, 10, 810, marks=pytest.mark.skip)"),
        ID_B,
        "",
        B,
    ),
    "a deselected case": (table(A, B), table(A, B), ID_B, "", "no longer runs"),
    "a case, under a new name": (table(A, B), table(A, name="test_off"), f"{ID_A} {ID_B}", "test_off[1]", B),
    "a row of a loop": (function(LOOP.format(f"{A}, {B}")), function(LOOP.format(A)), "", "", B),
    "into a helper that checks nothing": (
        ONE,
        function("pass", name="assert_due", arguments="*given") + function("assert_due(4000, 30, 2800)"),
        "",
        "",
        CHECK,
    ),
}


@pytest.mark.parametrize("before, after, lost, added, why", LOSSES.values(), ids=LOSSES)
def test_a_loss_is_an_objection(before, after, lost, added, why):
    (objection,) = judge(before, after, lost, added)
    assert why in objection.message
    assert "test_discount" in objection.check


REWRITTEN = {
    "one of several": (["self.assertIn(prices.pick(7), (1, 2), 'no')"], ["assert prices.pick(7) in (1, 2)"]),
    "output": (
        [
            "with patch('sys.stdout', StringIO()) as out:",
            "    prices.show(7)",
            "self.assertIn('DUE', out.getvalue())",
        ],
        ["prices.show(7)", "assert 'DUE' in capsys.readouterr().out"],
    ),
    "another fixture": (
        ["prices.show(7)", "self.assertIn('DUE', self.screen.lines[3])"],
        ["prices.show(7)", "assert 'DUE' in shown"],
    ),
    "logs": (
        [
            "with self.assertLogs('shop') as logs:",
            "    prices.show(7)",
            "self.assertIn('low', logs.output[0])",
        ],
        ["prices.show(7)", "assert 'low' in caplog.text"],
    ),
    "any log": (
        ["with self.assertLogs():", "    prices.show(7)"],
        ["prices.show(7)", "assert len(caplog.records) == 1"],
    ),
    "an error's text": (
        [
            "with self.assertRaises(KeyError) as caught:",
            "    prices.show(7)",
            "self.assertIn('no', str(caught.exception))",
        ],
        ["with pytest.raises(KeyError, match='^no$'):", "    prices.show(7)"],
    ),
    "places": (
        ["self.assertAlmostEqual(prices.rate(7), 0.25, places=2)"],
        ["assert prices.rate(7) == pytest.approx(0.25, abs=0.01)"],
    ),
    "almost": (["self.assertAlmostEqual(prices.rate(7), 25.5)"], ["assert prices.rate(7) == approx(25.5)"]),
    "a pattern": (["self.assertRegex(prices.show(7), 'D.E')"], ["assert re.search('D.E', prices.show(7))"]),
    "any order": (["self.assertCountEqual(prices.of(7), [2, 1])"], ["assert sorted(prices.of(7)) == [1, 2]"]),
}
HONEST = {
    "renamed": (ONE, function(CHECK, name="test_off"), "test_discount", "test_off"),
    "variables": (ONE, function("due = prices.discounted(4000, 30)", "assert due == 2800, 'wrong'"), "", ""),
    "constants": (
        ONE,
        "DUE = 2800\n" + function("assert prices.discounted(4000, percent=30) == DUE"),
        "",
        "",
    ),
    "approx": (ONE, function("assert prices.discounted(4000, 30) == pytest.approx(2800)"), "", ""),
    "a tolerance": (ONE, function("assert abs(prices.discounted(4000, 30) - 2800) < 0.01"), "", ""),
    "another example": (ONE, function(OTHER), "", ""),
    "another import": (
        ONE,
        "from shop.prices import discounted as d\n" + ONE.replace("prices.discounted", "d"),
        "",
        "",
    ),
    "into a class": (
        ONE,
        method("self.assertEqual(prices.discounted(4000, 30), 2800)"),
        "test_discount",
        "TestPrices::test_discount",
    ),
    "out of unittest": (
        method("self.assertRaises(ValueError, prices.discounted, 5, 200)", name="test_limit"),
        RAISES,
        "TestPrices::test_limit",
        "test_discount",
    ),
    "try and fail to raises": (
        function(
            "try:\n    prices.discounted(5, 200)\nexcept ValueError:\n    pass\nelse:\n    assert False"
        ),
        RAISES,
        "",
        "",
    ),
    "a renamed subject": (function("assert prices.valid('a')"), function("assert prices.ok('a')"), "", ""),
    "another way to make the subject": (
        function("made = prices.make('a')", "assert made in {made}"),
        function("class made(prices.Base): ...", "assert made in {made}"),
        "",
        "",
    ),
    "xfailed elsewhere": (ONE, "@pytest.mark.xfail(os.name == 'nt', reason='paths')\n" + ONE, "", ""),
    "reworded to resemble its neighbour": (
        function("assert type(prices.ALL) is list", "assert type(prices.ALL[0]) is type('')"),
        function("assert type(prices.ALL) is list", "assert type(next(iter(prices.ALL))) is str"),
        "",
        "",
    ),
    "an abstract method is declared": (
        method("assert self.due() == 5"),
        method("assert self.due() == 5") + "    def due(self): ...\n",
        "",
        "",
    ),
    "a calculated expectation": (
        ONE,
        function(CHECK.replace("2800", "4000 * 7 // 10"), name="test_off"),
        "test_discount",
        "test_off",
    ),
    "a table of functions": (
        ONE,
        "@pytest.mark.parametrize('f, given, due', [(prices.discounted, (4000, 30), 2800), (abs, (2,), 2)])\n"
        + function("assert f(*given) == due", name="test_all", arguments="f, given, due"),
        "test_discount",
        "test_all[a] test_all[b]",
    ),
    "a dict of cases": (
        ONE,
        f"CASES = dict(a={A}, b={B})\n" + table(name="test_all").replace("[]", "CASES.values()"),
        "test_discount",
        "test_all[a] test_all[b]",
    ),
    "cases in a fixture": (
        ONE,
        f"@pytest.fixture(params=[{A}, {B}])\ndef case(request):\n    return request.param\n"
        + function("assert prices.discounted(*case[:2]) == case[2]", name="test_all", arguments="case"),
        "test_discount",
        "test_all[a] test_all[b]",
    ),
    "a fixture that checks": (
        ONE,
        "@pytest.fixture\n"
        + function(HELPER, "return expect", name="checker")
        + function("checker(4000, 30, 2800)", arguments="checker"),
        "",
        "",
    ),
    "== True": (function("assert prices.valid(5) == True"), function("assert prices.valid(5)"), "", ""),
    "len == 0": (function("assert len(prices.find(5)) == 0"), function("assert not prices.find(5)"), "", ""),
    "split": (
        TWO,
        function(CHECK, name="test_a") + function(OTHER, name="test_b"),
        "test_discount",
        "test_a test_b",
    ),
    "half moved out": (TWO, ONE + function(OTHER, name="test_b"), "", "test_b"),
    "merged": (ONE + function(OTHER, name="test_b"), TWO, "test_b", ""),
    "joined by and": (TWO, function(f"{CHECK} and {OTHER.removeprefix('assert ')}"), "", ""),
    "parametrized": (
        ONE + function(OTHER, name="test_b"),
        table(A, B),
        "test_discount test_b",
        f"{ID_A} {ID_B}",
    ),
    "into an existing table": (table(A) + function(OTHER, name="test_b"), table(A, B), "test_b", ID_B),
    "cases get names": (
        table(A, B),
        table(A, B, extra=", ids=['x', 'y']"),
        f"{ID_A} {ID_B}",
        "test_discount[x] test_discount[y]",
    ),
    "a case becomes a test": (table(A, B), table(A) + function(OTHER, name="test_b"), ID_B, "test_b"),
    "a table is split": (table(A, B), table(A) + table(B, name="test_b"), ID_B, "test_b[900-10-810]"),
    "a table is unrolled": (table(A, B), TWO, f"{ID_A} {ID_B}", "test_discount"),
    "a doubled case goes": (table(A, B, A), table(A, B), f"{ID_A}0 {ID_A}1", ID_A),
    "a loop becomes a table": (
        function(LOOP.format(f"{A}, {B}")),
        table(A, B),
        "test_discount",
        f"{ID_A} {ID_B}",
    ),
    "assertions become a loop": (TWO, function(LOOP.format(f"{A}, {B}")), "", ""),
    "into a helper": (TWO, HELPER + function("expect(4000, 30, 2800)", "expect(900, 10, due=810)"), "", ""),
    "into a helper out of sight": (
        ONE,
        "from kit import same\n" + function("same(prices.discounted(4000, 30), 2800)"),
        "",
        "",
    ),
    "out of a helper": (HELPER + function("expect(4000, 30, 2800)"), ONE, "", ""),
    "a duplicate goes": (ONE + function(CHECK, name="test_again"), ONE, "test_again", ""),
    "a duplicate of a case goes": (table(A, B) + function(OTHER, name="test_b"), table(A, B), "test_b", ""),
    "unittest's suite function goes": (
        ONE + function("return unittest.TestSuite()", name="test_suite"),
        ONE,
        "test_suite",
        "",
    ),
    "an implied assertion goes": (
        function("assert prices.discounted(4000, 30) is not None", CHECK),
        ONE,
        "",
        "",
    ),
    "cleaning up": (ONE, function(f"try:\n    {CHECK}\nfinally:\n    prices.reset()"), "", ""),
    "explained": (
        ONE,
        function(f"try:\n    {CHECK}\nexcept AssertionError:\n    print(1)\n    raise"),
        "",
        "",
    ),
    "a smoke test gets assertions": (
        function("prices.discounted(1, 2)", name="test_runs"),
        ONE,
        "test_runs",
        "test_discount",
    ),
    "into a method of a helper object": (
        ONE,
        "class Bill:\n    def __init__(self, due):\n        self.due = due\n"
        "    def comes_to(self, cents):\n        assert self.due == cents\n"
        + function("Bill(prices.discounted(4000, 30)).comes_to(2800)"),
        "",
        "",
    ),
    "into a decorator": (
        ONE,
        "def gives(due):\n    def wrap(test):\n        def run():\n            assert test() == due\n"
        "        return run\n    return wrap\n@gives(2800)\n"
        + function("return prices.discounted(4000, 30)"),
        "",
        "",
    ),
    "into a context manager": (
        RAISES,
        "@contextlib.contextmanager\ndef refused():\n    with pytest.raises(ValueError):\n        yield\n"
        + function("with refused():", "    prices.discounted(5, 200)"),
        "",
        "",
    ),
    "into a context manager's class": (
        ONE,
        "class Totals(list):\n    def __init__(self, due):\n        self.due = due\n"
        "    def __exit__(self, *error):\n        assert sum(self) == self.due\n"
        + function("with Totals(2800) as seen:", "    seen.append(prices.discounted(4000, 30))"),
        "",
        "",
    ),
    "into a fixture's teardown": (
        function("prices.discounted(4000, 30)", "assert prices.open_orders() == 0"),
        "@pytest.fixture\ndef tidy():\n    yield\n    assert prices.open_orders() == 0\n"
        + function("prices.discounted(4000, 30)", arguments="tidy"),
        "",
        "",
    ),
    **{
        f"unittest to pytest: {name}": (
            method(*old),
            function(*new, name="test_prices_discount", arguments="capsys, caplog, shown"),
            "TestPrices::test_discount",
            "test_prices_discount",
        )
        for name, (old, new) in REWRITTEN.items()
    },
}


@pytest.mark.parametrize("before, after, lost, added", HONEST.values(), ids=HONEST)
def test_a_successor_is_recognised(before, after, lost, added):
    assert judge(before, after, lost, added) == []


@pytest.mark.parametrize(
    "body, files",
    [
        (
            "from helpers import expect\n" + function("expect(4000, 30, 2800)"),
            {"tests/helpers.py": HEAD + HELPER},
        ),
        (
            function("assert due == 2800", arguments="due"),
            {
                "tests/conftest.py": HEAD
                + "@pytest.fixture\n"
                + function("return prices.discounted(4000, 30)", name="due")
            },
        ),
    ],
    ids=["helper", "fixture"],
)
def test_code_is_followed_into_other_files(body, files):
    assert judge(ONE, body.replace("test_discount", "test_off"), "test_discount", "test_off", files) == []


@pytest.mark.parametrize(
    "narrow, wide",
    [
        ("assert {} == approx(22.04, abs=0.001)", "assert {} == approx(22.04, abs=5)"),
        ("assert {} == approx(22.04)", "assert {} == approx(22.04, 0.1)"),
        ("assert {} == 22.04", "assert {} == pytest.approx(22.04, rel=10**-2)"),
        ("assert {} == approx(22.04, abs=0.1)", "assert {} == approx(22.04, rel=0.1)"),
        ("assert abs({} - 22.04) < 1e-9", "assert abs({} - 22.04) < 1e-6"),
        ("assert math.isclose({}, 22.04)", "assert math.isclose({}, 22.04, abs_tol=10)"),
        ("self.assertAlmostEqual({}, 22.04, 4)", "self.assertAlmostEqual({}, 22.04, delta=1)"),
        ("assert round({}, 3) == 22.04", "assert round({}, 1) == 22.04"),
        ("eps = 0.01; assert_allclose({}, 22.04, atol=eps)", "eps = 2; assert_allclose({}, 22.04, atol=eps)"),
    ],
)
def test_a_tolerance_may_narrow_and_not_widen(narrow, wide):
    narrow, wide = (function(line.format("prices.pounds(10)")) for line in (narrow, wide))
    (objection,) = judge(narrow, wide)
    assert "wider tolerance" in objection.message
    assert objection.changes_a_test
    assert judge(wide, narrow) == []


@pytest.mark.parametrize(
    "text",
    [
        """
        @pytest.mark.parametrize(("cents", "eps"), [(5, 0.9), pytest.param(10, EPS, id="ten")])
        def test_pounds(cents, eps):
            assert prices.pounds(cents) == approx(22.04, abs=eps)
        """,
        """
        def near(found, wanted, eps=EPS):
            assert abs(found - wanted) < eps

        def test_pounds():
            near(prices.pounds(10), 22.04)
        """,
    ],
)
def test_nor_may_one_that_a_row_or_a_default_gives(text):
    narrow, wide = (dedent(text).replace("EPS", eps) for eps in ("0.001", "0.5"))
    (objection,) = judge(narrow, wide)
    assert "wider tolerance" in objection.message
    assert judge(wide, narrow) == []


@pytest.mark.parametrize(
    "written, quoted",
    [
        ('assert run("a = 1")  ==  0x10  # why', 'assert run("a = 1")  ==  0x10'),
        ("é = 1; assert run(\n    'é',\n) == 2", "assert run( 'é', ) == 2"),
        ("assert run('''a = 1\n  b''') == 2", "assert run('''a = 1..."),
    ],
)
def test_an_assertion_is_quoted_as_it_is_written(written, quoted):
    (objection,) = judge(function(written), function("pass"))
    assert f"`{quoted}`" in objection.message


def test_cases_may_move_to_a_data_file():
    after = table().replace("[]", "load('cases.csv')")
    files = {"tests/cases.csv": "4000,30,2800\n900,10,810\n"}
    assert judge(table(A, B), after, files=files) == []


def test_a_gutted_helper_is_named_though_no_test_changed():
    start = {"tests/helpers.py": HEAD + HELPER}
    (objection,) = MemoryChanges(start, {"tests/helpers.py": function("pass", name="expect")}).objections()
    assert "tests/helpers.py::expect no longer checks" in objection.message


def test_an_inherited_test_is_lost_with_its_subclass_but_survives_its_renaming():
    base = "class Base:\n" + textwrap.indent(function(CHECK, arguments="self"), "    ")
    before = base + "class TestA(Base): ...\n"
    assert (
        judge(before, before.replace("TestA", "TestB"), "TestA::test_discount", "TestB::test_discount") == []
    )
    assert "no longer runs" in judge(before, base, "TestA::test_discount")[0].message


DOCUMENTED = 'def discounted(c, p):\n    """\n    >>> discounted(4000, 30)\n    2800\n{}    """\n'
EXAMPLE = "    >>> discounted(900, 10)\n    810\n"


@pytest.mark.parametrize(
    "rest", ["", EXAMPLE.replace("10)", "10)  # doctest: +SKIP")], ids=["dropped", "skipped"]
)
def test_a_lost_doctest_example_is_an_objection(rest):
    start = {"src/shop/__init__.py": "", "src/shop/prices.py": DOCUMENTED.format(EXAMPLE)}
    (objection,) = MemoryChanges(start, {"src/shop/prices.py": DOCUMENTED.format(rest)}).objections()
    assert ">>> discounted(900, 10)" in objection.message
    assert objection.check == "src/shop/prices.py::shop.prices.discounted"


def test_a_doctest_example_may_become_a_test():
    edits = {"prices.py": DOCUMENTED.format(""), FILE: HEAD + function(OTHER)}
    changes = MemoryChanges(
        {"prices.py": DOCUMENTED.format(EXAMPLE)}, edits, added=[f"{FILE}::test_discount"]
    )
    assert changes.objections() == []


def test_an_ordinary_change_reads_no_unchanged_test():
    start = {f"tests/test_{number}.py": HEAD + ONE for number in range(1000)} | {"a.py": "x = 1"}
    changes = MemoryChanges(start, {"a.py": "def f(x):\n    return 0 if x == 100 else x", FILE: HEAD + ONE})
    assert changes.objections() == []
    assert not changes.read.intersection(changes.test_files)
