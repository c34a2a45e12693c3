"""The pickers on a real project, with the real tools: the item they find, and what their measures accept."""

import random
import re
import sys
from contextlib import ExitStack
from dataclasses import replace

import pytest
from shop_project import SOURCE

from pytest_until import settings
from pytest_until.guidance.pickers import covered, guards, performance, pytest_until_pick_focus, tools
from pytest_until.loop.run import Run, Setup
from pytest_until.model import ShellCheck, State, UsageError
from pytest_until.request import Request
from pytest_until.workspace.users_tree import UsersTree

EXTRA, NEW_TESTS = "src/shop/extra.py", "tests/test_extra.py"


@pytest.fixture
def begin(shop):
    """Commit some files, and return the state in which a sprint would pick its first item."""
    with ExitStack() as exits:

        def state(files, *focus):
            shop.write(files)
            shop.sh("fix; commit")
            request = Request(shop.root, shop.root, sys.executable, shop.env)
            users = exits.enter_context(UsersTree.open(request))
            setup = Setup(
                mode="sprint",
                settings=settings.load(request, shop.read("pyproject.toml")),
                start=users.snapshot(),
                commit=users.repository.head(),
                plugins=[],
            )
            run = Run.open(request, users, setup)
            lab = run.judge.lab(run.judge.begin(run.base.tree))
            shop.root = lab.here.root  # pickers see the judge's copy, so later edits go there
            return State(shop.root, 1, (), lab, areas=focus, sprint=True)

        yield state


@pytest.fixture
def attempt(shop):
    """Assess an edit, and take it back."""

    def assess(state, focus, files):
        shop.write(files)
        before = shop.status()
        assessment = focus.assess(state.lab)
        assert shop.status() == before, "the measure left files behind"
        shop.sh("git checkout -q .; git clean -qfd")
        return assessment

    return assess


def test_what_we_choose_is_worth_a_turn_and_what_the_user_names_need_not_be(begin, monkeypatch):
    slight = "import random\n\n\ndef roll():\n    return random.randint(1, 6)\n"
    state = begin({EXTRA: slight, "src/shop/unlinted.py": "import os\n"})
    monkeypatch.setattr(tools, "has_module", lambda lab, name: False)
    monkeypatch.setattr(
        tools, "program", lambda lab, name, real=tools.program: name == "ruff" and real(lab, name)
    )

    def pick(**fields):
        focus = pytest_until_pick_focus(replace(state, **fields))
        return focus and (focus.item, focus.needs)

    assert pick() == ("docs:README", "worth")
    assert pick(areas=("docs",)) == ("docs:README", "")
    assert pick(has_reviewer=True) == ("own-choice", "worth")
    assert pick(picked=("docs",) * 3) is None
    assert pick(areas=("security",)) == (f"security:{EXTRA}", "")
    assert pick(areas=("performance",)) == ("performance:first-benchmark", "")
    with pytest.raises(UsageError, match=r"lint needs ruff.*set up in the project.*coverage needs"):
        pick(areas=("lint", "coverage"))


def test_the_hunt_goes_where_bugs_are_likeliest_and_everywhere_once(begin, shop):
    branchy = "def {}(n):\n" + "    if n:\n        n -= 1\n" * 6 + "    return n\n"
    shop.write({"src/shop/a.py": branchy.format("one"), "src/shop/b.py": branchy.format("two")})
    shop.sh("commit; echo '# one' >> src/shop/b.py; commit 'Fix a crash'")
    state = begin({"src/shop/_dead.py": branchy.format("three") * 3}, "bugs")
    order = []
    while focus := pytest_until_pick_focus(replace(state, tried=tuple(order), picked=("bugs",) * len(order))):
        assert (focus.name, focus.needs) == ("bugs", "failing-test")
        order.append(focus.item)
    assert order == ["bugs:src/shop/b.py", "bugs:src/shop/a.py", f"bugs:{SOURCE}"] * 2
    after_a_finding = replace(state, tried=("found:one() miscounts", "found:a.py overflows"))
    assert pytest_until_pick_focus(after_a_finding).item == "bugs:src/shop/a.py"


def test_the_projects_own_tools_guard_a_change(begin, shop):
    state = begin({EXTRA: "import os\n", "ruff.toml": "lint.select = ['F']\n[format]\n"}, "docs")
    assert "Run `ruff check .`" in pytest_until_pick_focus(state).instructions
    shop.write({EXTRA: "# An old problem has only moved.\nimport os\n"})
    assert guards.worse(state.lab) == ""
    shop.write({EXTRA: "import sys\nimport os\n", "ruff.toml": "lint.select = []"})
    assert re.search(rf"`ruff check \.`.* {EXTRA}:1:8: F401 .*`sys`", guards.worse(state.lab))
    assert shop.status() == f" M ruff.toml\n M {EXTRA}\n"
    state.lab.checks = [ShellCheck("lint", "python -m ruff check src")]
    assert guards.worse(state.lab) == ""


def test_lint(begin, attempt, shop):
    dirty = "import os\n\n\ndef one():\n    unused = 2\n    return 1\n"
    state = begin({EXTRA: dirty, "ruff.toml": "lint.select = ['F']"}, "lint")
    free = pytest_until_pick_focus(state)
    shop.sh(free.command)
    assert attempt(state, free, {}).evidence == "lint problems went from 2 to 1"
    state = replace(state, tried=(free.item,))
    focus = pytest_until_pick_focus(state)
    assert f"{EXTRA}:1: F401" in focus.instructions
    for shortcut in (
        {EXTRA: dirty.replace("import os", "import os  # NOQA")},
        {EXTRA: "# ruff: noqa\n" + dirty},
        {"ruff.toml": "lint.select = []"},
        {"src/.ruff.toml": "lint.select = []"},
        {EXTRA: ""},
        {EXTRA: "def one():\n    pass\n"},
        {EXTRA: dirty + "(\n"},
    ):
        assert not attempt(state, focus, shortcut).improved, shortcut
    mended = attempt(state, focus, {EXTRA: dirty.replace("import os", "").replace("= 2", "= 2  # noqa")})
    assert (mended.improved, mended.before, mended.after) == (True, 2, 1)
    assert pytest_until_pick_focus(replace(state, set_aside={focus.item})) is None


def test_types(begin, attempt):
    wrong = "def size(text: str) -> str:\n    return len(text)\n"
    untyped = "\n\ndef untyped():\n    return size(1)\n"
    state = begin({EXTRA: wrong + untyped}, "type-safety")
    focus = pytest_until_pick_focus(state)
    assert f"{EXTRA}:2: return-value" in focus.instructions
    assert f"{EXTRA}:6: arg-type" in focus.instructions
    for shortcut in (
        {EXTRA: wrong.replace(" -> str", "") + untyped},
        {EXTRA: wrong.replace("(text)\n", "(text)  # type: ignore\n") + untyped}
        | {"mypy.ini": "[mypy]\nignore_errors = True\n"},
        {f"{EXTRA}i": "def size(text: str) -> str: ...\n"},
    ):
        assert not attempt(state, focus, shortcut).improved, shortcut
    assert attempt(state, focus, {EXTRA: wrong.replace("-> str", "-> int") + untyped}).improved


def test_security(begin, attempt):
    risky = "def read(text):\n    assert text\n    return eval(text)\n"
    state = begin({EXTRA: risky}, "security")
    focus = pytest_until_pick_focus(state)
    assert f"{EXTRA}:3: " in focus.instructions
    assert "BLOCKED: false finding, because" in focus.instructions
    assert not attempt(state, focus, {EXTRA: risky.replace("    assert text\n", "")}).improved
    assert not attempt(
        state, focus, {EXTRA: risky.replace("eval(text)", "eval(text)  # noqa # nosec")}
    ).improved
    assert attempt(state, focus, {EXTRA: "import ast\n" + risky.replace("eval", "ast.literal_eval")}).improved


def test_quality(begin, attempt):
    def ladder(steps):
        return "def name(n):\n" + "".join(f"    if n == {n}:\n        return 'v{n}'\n" for n in range(steps))

    state = begin({EXTRA: ladder(13)}, "refactoring")
    focus = pytest_until_pick_focus(state)
    assert "complexity is 14" in focus.instructions
    assert "no test ran it" in attempt(state, focus, {EXTRA: ladder(5)}).evidence
    assert not attempt(state, focus, {EXTRA: "# tidy\n" + ladder(13)}).improved
    table = f"NAMES = { {n: f'v{n}' for n in range(13)} }\ndef name(n):\n    return NAMES.get(n)\n"
    simpler = attempt(state, focus, {EXTRA: table})
    assert (simpler.improved, simpler.before, simpler.after) == (True, 4, 0)


TAX = '''\
RATES = {"food": 5}


def vat(cents, kind):
    """In cents."""
    rate = RATES[kind]
    return cents * rate // 100


def require(cents):
    if cents < 0:
        raise ValueError(cents)


def _left_over(cents):
    cents += 1
    cents += 2
    return cents
'''


def a_test(*lines):
    head = "import pytest\nfrom shop.extra import *\n\n\ndef test_it():\n"
    return {NEW_TESTS: head + "".join(f"    {line}\n" for line in lines)}


def test_coverage_counts_only_what_an_assertion_checks(begin, attempt):
    state = begin({EXTRA: TAX}, "coverage")
    focus = pytest_until_pick_focus(state)
    assert f"`vat` in {EXTRA}. No test runs line 6-7" in focus.instructions
    assert "_left_over" not in focus.instructions
    weak = attempt(state, focus, a_test("assert vat(100, 'food') is not None"))
    assert not weak.improved
    assert "line 7: `cents * rate // 100` is returned slightly wrong" in weak.evidence
    good = a_test("assert vat(100, 'food') == 5")
    for shortcut in (
        good | {EXTRA: TAX.replace("require(cents):", "require(cents):  # pragma: no cover")},
        good | {".coveragerc": "[report]\nexclude_also =\n    def require\n"},
        good | {EXTRA: TAX.partition("def require")[0]},
    ):
        assert not attempt(state, focus, shortcut).improved, shortcut
    rounded = {EXTRA: TAX.replace("cents * rate // 100", "round(cents * rate / 100)")}
    exact = attempt(state, focus, a_test("assert vat(110, 'food') == 6") | rounded)
    assert (exact.improved, exact.before, exact.after) == (True, 11, 5)


def test_a_mutant_that_raises_or_hangs_proves_nothing_and_an_expected_error_does(begin, attempt):
    source = """
        def last(items):
            index = len(items) - 1
            while index >= len(items) > 1:
                pass
            return items[index]

        def _checked(text):
            try:
                return int(text)
            except ValueError:
                message = f"no number: {text}"
                raise TypeError(message) from None

        def double(text):
            return 2 * _checked(text)
    """
    covers = "from shop.extra import double\ndef test_double():\n    assert double('2') == 4\n"
    state = begin({EXTRA: source, "tests/test_double.py": covers}, "coverage")
    focus = pytest_until_pick_focus(state)
    caught = a_test("try: ok = last([1]) is not None", "except IndexError: ok = False", "assert ok")
    assert "no assertion fails" in attempt(state, focus, caught).evidence
    assert "no assertion fails" in attempt(state, focus, a_test("last([1, 2])")).evidence
    raises = a_test("with pytest.raises(TypeError, match='^no number: x$'): double('x')")
    assert "catch mutations of _checked" in attempt(state, focus, raises).evidence


def test_survivors_come_next_and_no_test_runs_more_often_than_it_must(begin, attempt, shop, monkeypatch):
    def logging(name, check):
        note = f"print('{name}', file=open(os.environ['S'] + '/ran', 'a'))"
        return f"def test_{name}():\n    {note}\n    {check}\n"

    def ran():
        names = (shop.scratch / "ran").read_text().split()
        (shop.scratch / "ran").write_text("")
        return names

    tests = (
        "import os\nfrom shop.extra import vat\n" + logging("other", "") + logging("weak", "assert vat(100)")
    )
    state = begin({EXTRA: "def vat(cents):\n    return cents // 5\n", NEW_TESTS: tests}, "coverage")
    focus = pytest_until_pick_focus(state)
    assert "- line 2: `cents // 5` is returned slightly wrong" in focus.instructions
    assert ran().count("other") == 1
    assert pytest_until_pick_focus(state).item == focus.item
    assert ran() == []

    assert (
        "still no test fails" in attempt(state, focus, {NEW_TESTS: tests + logging("no", "vat(5)")}).evidence
    )
    shop.write({NEW_TESTS: tests.replace("vat(100)", "True") + logging("exact", "assert vat(100) == 20")})
    assert focus.assess(state.lab).improved
    assert "other" not in ran()
    by_steps = covered.measure(state.lab, state.lab.current())
    monkeypatch.setattr(tools, "FORMAT", tools.FORMAT + 1)
    assert covered.measure(state.lab, state.lab.current()).lines == by_steps.lines
    assert ran() == ["other", "weak", "exact"]


def test_the_first_benchmark_must_give_a_time(begin, attempt):
    state = begin({}, "performance")
    focus = pytest_until_pick_focus(state)
    assert "benchmarks/timing_main.py" in focus.instructions
    assert not attempt(state, focus, {"benchmarks/timing_main.py": "print('fast')"}).improved
    assert attempt(state, focus, {"benchmarks/timing_main.py": "import shop\nprint(0.02)"}).improved


def test_the_slowest_benchmark_comes_first_and_once_and_remembering_it_is_no_gain(begin, attempt):
    slow = "STEPS = []\n\n\ndef work(n):\n    STEPS.append(n)\n    return n\n"
    steps = "from shop import extra\n\nfor _ in range(9):\n    extra.work(1)\nprint(len(extra.STEPS))\n"
    scripts = {"benchmarks/timing_a.py": "print(1e-6)", "benchmarks/timing_b.py": steps}
    state = begin({EXTRA: slow, **scripts}, "performance")
    focus = pytest_until_pick_focus(state)
    assert focus.item == "performance:benchmarks/timing_b.py"
    assert "timing_a" in pytest_until_pick_focus(replace(state, tried=(focus.item,))).item
    cached = "import functools\n" + slow.replace("def", "@functools.cache\ndef")
    assert "no clear gain, measured without the new cache" in attempt(state, focus, {EXTRA: cached}).evidence


def test_a_metric_must_beat_its_noise_under_the_kept_benchmark(begin, attempt, shop):
    metric = (
        "[[tool.pytest-until.check]]\nname = 'steps'\ncommand = 'sh checks/steps.sh'\ndirection = 'lower'\n"
    )
    script = """
        basename "$(dirname "$PWD")" >> $S/order
        echo $(( $(cat src/shop/cost.py) + $(wc -l < $S/order) % 5 ))
    """
    files = {"checks/steps.sh": script, "src/shop/cost.py": "100\n"}
    state = begin({"pyproject.toml": shop.read("pyproject.toml") + metric, **files}, "performance")
    focus = pytest_until_pick_focus(state)
    assert "`steps` lower" in focus.instructions
    assert "no clear gain" in attempt(state, focus, {"src/shop/cost.py": "98\n"}).evidence
    assert (shop.scratch / "order").read_text().split()[:5] == ["start", "trial", "trial", "start", "start"]
    assert not attempt(state, focus, {"checks/steps.sh": "echo 1", SOURCE: shop.read(SOURCE) + "\n"}).improved
    assert attempt(state, focus, {"src/shop/cost.py": "50\n"}).improved


def test_noise_is_rarely_taken_for_a_gain_and_a_large_gain_rarely_for_noise():
    chance = random.Random(0)

    def gains(shift):
        def sample(mean):
            return [chance.gauss(mean, 1) for _ in range(performance.ROUNDS)]

        return sum(performance.clear_gain(sample(0), sample(shift), 0)[0] for _ in range(2000))

    assert gains(0) <= 4
    assert gains(6) >= 1980
