"""The pickers' rules that need no process: names, the order of the queue, and what counts as a shortcut."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from pytest_until.guidance.pickers import areas, caches, covered, live_code, pytest_until_pick_focus, types
from pytest_until.guidance.pickers.offers import Offer
from pytest_until.guidance.pickers.shortcuts import Edit
from pytest_until.model import Focus, Place, Result, State

EVERY_AREA = "failing-tests bugs coverage type-safety lint performance security quality docs"
GAINS = {"bugs": 2, "coverage": 2, "type-safety": 3, "lint": 1, "security": 6}
RED = (Result("test_a", "failed"),)
TODO = "- [x] Old\n- [ ] Add vat()\n  At 20%.\n- [ ] Add tip()\n"


def lab_of(root, files):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    here = Place(root, {"PATH": ""})
    return SimpleNamespace(
        here=here,
        python="",
        checks=[],
        kept=lambda: here,
        files=files.keys,
        changed=list,
        is_oracle=lambda path: False,
    )


@pytest.fixture
def state(tmp_path, monkeypatch):
    """A sprint in which each area that would run a tool has one item, of a fixed gain."""

    def stand_in(area):
        offers = [
            Offer(Focus(area.name, "", item=f"{area.name}:a.py", assess=print), GAINS.get(area.name, 0))
        ]
        return (
            area
            if area.name in ("failing-tests", "docs")
            else replace(area, offers=lambda _: offers, lacks=lambda _: "")
        )

    monkeypatch.setattr(areas, "IN_ORDER", tuple(map(stand_in, areas.IN_ORDER)))
    monkeypatch.setattr(areas, "BUILT_IN", {area.name: area for area in areas.IN_ORDER})
    return State(tmp_path, 1, (), lab_of(tmp_path, {}), sprint=True)


def fruitless_turns(state, count):
    """Return the items of some turns that keep nothing, and the state after them."""
    for _ in range(count):
        focus = pytest_until_pick_focus(state)
        names = {field: (*getattr(state, field), focus.name) for field in ("picked", "fruitless")}
        state = replace(state, tried=(*state.tried, focus.item), **names)
    return state.tried[-count:], state


@pytest.mark.parametrize(
    ("typed", "more", "names"),
    [
        ((), {}, EVERY_AREA),
        (("General",), {"reviewer": True}, EVERY_AREA.replace("docs", "own-choice docs")),
        (("BUGS", "Tests"), {}, "failing-tests bugs coverage"),
        (("Type Safety", "refactoring", "quality", " DOCS "), {}, "type-safety quality docs"),
        (("lint security", "failing_tests"), {}, "lint security failing-tests"),
        ((), {"task": "Add VAT."}, "failing-tests task"),
        ((), {"backlog": True, "reviewer": True}, "failing-tests backlog"),
        (("Backlog, docs",), {"backlog": True}, "failing-tests backlog docs"),
    ],
)
def test_names(typed, more, names):
    assert [area.name for area in areas.resolve(typed, **more)] == names.split()


def test_other_text_is_one_free_form_focus():
    found = areas.resolve(("clearer errors", "and logs", "lint"))
    assert [area.name for area in found] == ["clearer errors, and logs", "lint"]


def test_outside_a_sprint_there_is_always_a_focus():
    state = State(Path(), 1, (), None, task="Add VAT.", areas=("lint",))
    assert pytest_until_pick_focus(state).name == "task"
    assert pytest_until_pick_focus(replace(state, red=RED)).name == "failing-tests"


def test_failures_are_taken_by_cause_and_can_be_set_aside(state):
    red = tuple(Result(name, "failed", cause=cause) for name, cause in ["a1", "b2", "c2"])
    state = replace(state, red=red, areas=("failing-tests",))
    assert "- b\n- c" in pytest_until_pick_focus(state).instructions
    assert pytest_until_pick_focus(replace(state, set_aside={"b"})).item == "a"
    assert pytest_until_pick_focus(replace(state, set_aside={"a", "b"})) is None


def test_a_fruitless_turn_passes_to_the_next_area_until_all_had_one(state):
    _, state = fruitless_turns(replace(state, red=RED, has_reviewer=True), 6)
    assert " ".join(state.picked) == "failing-tests bugs coverage security type-safety own-choice"
    assert not areas.all_had_a_turn(state)
    items, state = fruitless_turns(state, 1)
    assert (items, areas.all_had_a_turn(state)) == (("docs:README",), True)
    assert pytest_until_pick_focus(state).name == "failing-tests"


def test_a_named_focus_keeps_its_order_but_for_what_was_found(state):
    state = replace(state, areas=("lint", "docs", "bugs"))
    assert fruitless_turns(state, 3)[0] == ("lint:a.py", "docs:README", "bugs:a.py")
    found = replace(state, found=("a.py: half a cent is lost",), fruitless=("bugs",), tried=("bugs:a.py",))
    assert fruitless_turns(found, 2)[0] == ("found:a.py: half a cent is lost", "lint:a.py")
    assert pytest_until_pick_focus(replace(found, areas=("lint",))).name == "lint"
    assert pytest_until_pick_focus(replace(found, areas=(), red=RED)).name == "failing-tests"


def test_hunts_that_find_nothing_go_behind_the_measured_areas(state):
    def after(*names):
        return pytest_until_pick_focus(
            replace(state, picked=names, tried=tuple(f"{n}:a.py" for n in names))
        ).name

    assert after("bugs", "coverage") == "bugs"
    assert after("bugs", "coverage", "bugs", "coverage") == "coverage"
    assert after("bugs", "coverage", "bugs", "coverage", "bugs") == "bugs"


def test_endless_areas_that_the_user_named_take_turns(state):
    state = replace(state, areas=("docs", "better logs"), picked=("docs",) * 3)
    assert pytest_until_pick_focus(state).name == "better logs"
    assert (
        pytest_until_pick_focus(replace(state, picked=(*state.picked, *["better logs"] * 4))).name == "docs"
    )


def test_a_backlog_is_all_there_is_and_the_users_own(state):
    state = replace(state, backlog=TODO, found=("a fault",), has_reviewer=True)
    focus = pytest_until_pick_focus(state)
    assert (focus.name, focus.item, focus.users_own) == ("backlog", "backlog:Add vat()", True)
    assert "Add vat()\nAt 20%." in focus.instructions
    assert pytest_until_pick_focus(replace(state, set_aside={focus.item})).item == "backlog:Add tip()"
    assert pytest_until_pick_focus(replace(state, red=RED)).name == "failing-tests"
    assert pytest_until_pick_focus(replace(state, backlog=TODO.replace("[ ]", "[x]"))) is None
    assert pytest_until_pick_focus(replace(state, backlog=None, task="Add VAT.")).users_own


def test_gaps_are_in_doubt_where_many_tests_are_skipped():
    tests = dict.fromkeys((f"test_{module}.py::test_{n}" for module in "ab" for n in range(9)), 0.1)
    lines = {f"{module}.py": {1: [f"test_{module}.py::test_0"], 2: None} for module in "ab"}
    skipped = ["test_b.py::test_1", *(f"test_a.py::test_{n}" for n in (1, 2, 3))]
    assert covered.Coverage(lines, tests, skipped, {}, {}).half_measured() == {"a.py"}


def test_only_code_that_can_be_reached_is_live(tmp_path):
    def defined(*names):
        return "".join(
            f"def {name}(): return {body}\n" for name, _, body in (n.partition(":") for n in names)
        )

    files = {
        "README.md": "Call `documented`.",
        "listed/__init__.py": "from ._impl import exported\n__all__ = ['exported']\n",
        "listed/_impl.py": defined(
            "exported:_helper()", "_helper:1", "forgotten:_its_helper()", "_its_helper:1"
        ),
        "listed/more.py": defined("documented:1", "unlisted:1") + "@app.route\n" + defined("_view:1"),
        "plain.py": defined("public:1", "_private:1")
        + "class A:\n def run(s): return 1\n def _no(s): return 1\n def stub(s): pass\n"
        + "class _B:\n def run(s): return 1\n",
    }
    lab = lab_of(tmp_path, files)
    live = {each.name for found in live_code.functions(lab, lab.here).values() for each in found}
    assert live == {"exported", "_helper", "documented", "_view", "public", "A.run"}


@pytest.mark.parametrize(
    ("before", "after", "hides"),
    [
        ("def f(a: int): ...", "def f(a): ...", True),
        ("def f(a: int): ...", "def f(a: Optional[Any]): ...", True),
        ("def f(a): ...", "def f(a: 'None | t.Any'): ...", True),
        ("def f() -> list[int]: ...", "def f() -> list[Any]: ...", True),
        ("def f() -> List[int]: ...", "def f() -> list: ...", True),
        ("a = None", "a: Union[Any, None] = None", True),
        ("a = None", "a = None  # type: Any", True),
        ("def f(a: int): ...", "Loose = Any\ndef f(a: Loose): ...", True),
        ("a = f()", "a = cast(int, f())", True),
        ("def f(a: int): ...", "def f(a: int | None): ...", False),
        ("def f(a, **rest): ...", "def f(a: dict[str, Any], **rest: Any): ...", False),
        ("def f(a: Any): ...", "def f(a: Any) -> int: ...", False),
    ],
)
def test_what_hides_a_type_error(before, after, hides):
    assert bool(types.hides_errors(Edit({"a.py": before}, {"a.py": after}))) == hides


@pytest.mark.parametrize(
    ("source", "calls"),
    [
        ("@lru_cache(9)\ndef f(n): return slow(n)", 3),
        ("@cache\ndef g(n): return slow(n)\ndef f(n): return g(n)", 3),
        ("SEEN = {}\ndef f(n):\n if n not in SEEN: SEEN[n] = slow(n)\n return SEEN[n]", 3),
        ("def f(n, seen={}):\n if n not in seen: seen[n] = slow(n)\n return seen[n]", 3),
        ("last = None\ndef f(n):\n global last\n last = last or slow(n)\n return last", 3),
        ("class A:\n @cached_property\n def x(s): return slow(2)\na = A()\ndef f(n): return a.x", 3),
        (
            "class A:\n def __init__(s): s.c = {}\n"
            " def f(s, n):\n  if n not in s.c: s.c[n] = slow(n)\nf = A().f",
            3,
        ),
        ("@cache\ndef f(n): return f(n - 1) + f(n - 1) if n else slow(1)", 1),
        ("TABLE = [slow(1)]\ndef f(n): return TABLE[0]", 1),
    ],
)
def test_a_new_cache_forgets_between_calls(source, calls):
    source = f"from functools import *\n{source}"
    made = []
    module = {"slow": lambda n: made.append(n) or n}
    exec(caches.without_new(Edit({"a.py": ""}, {"a.py": source})).get("a.py", source), module)
    for _ in range(3):
        module["f"](2)
    assert len(made) == calls
    assert caches.without_new(Edit({"a.py": source}, {"a.py": source + "\n"})) == {}
