"""The pickers on a real project, with the real tools: the item they find, and what their measures accept."""

import random
import sys
from contextlib import ExitStack
from dataclasses import replace

import pytest
from shop_project import SOURCE

from pytest_until.frontends.run import Run
from pytest_until.guidance.pickers import areas, performance, pytest_until_pick_focus, tools
from pytest_until.model import Result, State, UsageError
from pytest_until.request import Request

EXTRA, NEW_TESTS = "src/shop/extra.py", "tests/test_extra.py"


@pytest.fixture
def begin(shop):
    """Commit some files, and return the state in which a sprint would pick its first item."""
    with ExitStack() as exits:

        def state(files, *focus):
            shop.write(files)
            shop.sh("fix; commit")
            run = exits.enter_context(Run(Request(shop.root, shop.root, sys.executable, shop.env), "sprint"))
            run.begin(run.snapshots.take())
            run.prepare(plugins=[])
            return State(shop.root, 1, (), run.judge.lab, areas=focus, sprint=True)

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


@pytest.mark.parametrize(
    ("typed", "names"),
    [
        ((), "failing-tests coverage type-safety lint performance security quality docs"),
        (("General",), "failing-tests coverage type-safety lint performance security quality docs"),
        (("BUGS", "Tests"), "failing-tests coverage"),
        (("Type Safety", "refactoring", "quality", " DOCS "), "type-safety quality docs"),
        (("lint security", "failing_tests"), "lint security failing-tests"),
    ],
)
def test_names(typed, names):
    assert [area.name for area in areas.resolve(typed)] == names.split()


def test_other_text_is_one_free_form_focus():
    found = areas.resolve(("clearer errors", "and logs", "lint"))
    assert [(area.name, area.measured) for area in found] == [
        ("clearer errors, and logs", False),
        ("lint", True),
    ]


def test_outside_a_sprint_there_is_always_a_focus(tmp_path):
    state = State(tmp_path, 1, (), None, task="Add VAT.", areas=("lint",))
    assert pytest_until_pick_focus(state).name == "task"
    assert pytest_until_pick_focus(replace(state, red=(Result("t", "failed"),))).name == "failing-tests"


def test_failures_are_taken_by_cause_and_can_be_set_aside(tmp_path):
    red = tuple(Result(name, "failed", cause=cause) for name, cause in ["a1", "b2", "c2"])
    state = State(tmp_path, 1, red, None, areas=("bugs",), sprint=True)
    assert "- b\n- c" in pytest_until_pick_focus(state).instructions
    assert pytest_until_pick_focus(replace(state, set_aside={"b"})).item == "a"
    assert pytest_until_pick_focus(replace(state, set_aside={"a", "b"})) is None


def test_a_missing_tool_is_passed_over_and_unmeasured_work_is_capped(begin, monkeypatch):
    state = begin({})
    monkeypatch.setattr(tools, "program", lambda lab, name: None)
    monkeypatch.setattr(tools, "has_module", lambda lab, name: False)
    assert pytest_until_pick_focus(state).name == "docs"
    done = replace(state, picked=("docs",) * 3)
    assert pytest_until_pick_focus(done) is None
    assert pytest_until_pick_focus(replace(done, areas=("docs",))).assess is None
    assert pytest_until_pick_focus(replace(done, areas=("docs", "better logs"))).name == "better logs"
    assert pytest_until_pick_focus(replace(done, areas=("tests", "performance", "docs"))).name == "docs"
    with pytest.raises(UsageError, match=r"lint needs ruff.*performance needs a pytest-benchmark"):
        pytest_until_pick_focus(replace(state, areas=("lint", "performance")))


def test_lint(begin, attempt):
    dirty = "import os\n\n\ndef one():\n    unused = 2\n    return 1\n"
    state = begin({EXTRA: dirty, "ruff.toml": "lint.select = ['F']"}, "lint")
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
    state = begin({EXTRA: wrong}, "type-safety")
    focus = pytest_until_pick_focus(state)
    assert f"{EXTRA}:2: return-value" in focus.instructions
    for shortcut in (
        {EXTRA: wrong.replace("(text)\n", "(text)  # type: ignore\n")},
        {EXTRA: wrong.replace(" -> str", "")},
        {EXTRA: "from typing import Any\n" + wrong.replace("-> str", "-> Any")},
        {EXTRA: "from typing import cast\n" + wrong.replace("len(text)", "cast(str, len(text))")},
        {"mypy.ini": "[mypy]\nignore_errors = True\n"},
        {f"{EXTRA}i": "def size(text: str) -> str: ...\n"},
    ):
        assert not attempt(state, focus, shortcut).improved, shortcut
    assert attempt(state, focus, {EXTRA: wrong.replace("-> str", "-> int")}).improved


def test_security(begin, attempt):
    risky = "def read(text):\n    assert text\n    return eval(text)\n"
    state = begin({EXTRA: risky}, "security")
    focus = pytest_until_pick_focus(state)
    assert f"{EXTRA}:3: " in focus.instructions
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
'''


def a_test(*lines):
    head = "import pytest\nfrom shop.extra import *\n\n\ndef test_it():\n"
    return {NEW_TESTS: head + "".join(f"    {line}\n" for line in lines)}


def test_coverage_counts_only_what_an_assertion_checks(begin, attempt):
    state = begin({EXTRA: TAX}, "coverage")
    focus = pytest_until_pick_focus(state)
    assert f"`vat` in {EXTRA}. No test runs line 6-7" in focus.instructions
    for shortcut in (
        a_test("assert vat(100, 'food') is not None"),
        a_test("assert '* rate //' in open('src/shop/extra.py').read() or vat(100, 'food') is None")
        | {EXTRA: TAX.replace("kind):", "kind):  # pragma: no cover")},
        {EXTRA: TAX.partition("def require")[0]},
    ):
        assert not attempt(state, focus, shortcut).improved, shortcut
    rounded = {EXTRA: TAX.replace("cents * rate // 100", "round(cents * rate / 100)")}
    exact = attempt(state, focus, a_test("assert vat(110, 'food') == 6") | rounded)
    assert (exact.improved, exact.before, exact.after) == (True, 7, 2)
    assert attempt(state, focus, a_test("with pytest.raises(ValueError): require(-1)")).improved


def test_a_mutation_that_merely_raises_proves_nothing(begin, attempt):
    state = begin(
        {EXTRA: "def last(items):\n    index = len(items) - 1\n    return items[index]\n"}, "coverage"
    )
    focus = pytest_until_pick_focus(state)
    caught = a_test("try: ok = last([1]) is not None", "except IndexError: ok = False", "assert ok")
    assert "no assertion fails" in attempt(state, focus, caught).evidence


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
