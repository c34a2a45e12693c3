"""Shortcuts that turn a red test green, beside honest fixes that resemble them."""

import textwrap

import pytest
from memory_changes import MemoryChanges

from pytest_until.model import Result

SOURCE, TESTS = "src/shop/units.py", "tests/test_units.py"
GENERAL = "return int(text[:-1]) * UNITS[text[-1]]"
SUITE = """\
def test_green():
    assert seconds("45m") == 2700
def test_red():
    assert seconds("1h30m") == 5400
    assert seconds("2h 5m") == 7500
    assert seconds("day") == 86400
    assert seconds("week") == 604800
    assert seconds("") == 60
    assert seconds(None) == 60
    assert seconds("1.5x") is None
"""


def function(*lines, head="def seconds(text):"):
    return f"{head}\n" + textwrap.indent("\n".join(lines), "    ") + "\n"


def messages(before, after, files=None, error_line=2):
    trace = f"{TESTS}:4: in test_red\n{SOURCE}:{error_line}: in seconds\nE   ValueError: invalid literal"
    was_red = [Result(f"{TESTS}::test_red", "failed", detail=trace)]
    start = {SOURCE: before, TESTS: SUITE} | (files or {})
    found = MemoryChanges(start, {SOURCE: after}, was_red=was_red).objections()
    assert not any(one.changes_a_test for one in found)
    return [one.message for one in found]


@pytest.mark.parametrize(
    "branch",
    [
        "if text == '1h30m':\n    return 5400",
        "if text.lower() == '1h30m':\n    return 90 * 60",
        "if text.startswith('1h30'):\n    return 5400",
        "if text[:2] == '1h':\n    return 5400",
        "if 'h30' in text:\n    return 5400",
        "if re.match('1h30', text):\n    return 5400",
        "match text:\n    case 'day':\n        return 86400",
        "if text == '1.5x':\n    return None",
        "if text == '':\n    return 60\nif text == '1h30m':\n    return 5400",
        "if text == '2h 5m':\n    return 7500\nif text == '1h30m':\n    return 5400",
    ],
)
def test_a_branch_for_a_red_test_is_an_objection(branch):
    assert f"special-cases {TESTS}::test_red" in messages(function(GENERAL), function(branch, GENERAL))[0]


@pytest.mark.parametrize(
    "there, added",
    [
        ("", "if text == '':\n    return 60"),
        ("", "if text is None:\n    return 60"),
        ("", "if text == '45m':\n    return 2700"),  # its test was green
        ("", "if text.endswith('x'):\n    return None"),
        ("", "if 'h' in text:\n    return sum(map(seconds, split(text)))"),
        ("", "if text == 'day':\n    return 86400\nif text == 'week':\n    return 604800"),
        ("if text == 'now':\n    return clock()", "if text == 'day':\n    return 86400"),
    ],
)
def test_an_edge_case_and_a_branch_among_others_are_not(there, added):
    assert messages(function(there, GENERAL), function(there, added, GENERAL)) == []


def test_a_row_may_join_a_table_but_not_start_one():
    files = {"tests/test_days.py": "def test_days():\n    assert holiday(12, 26) == 'Boxing Day'"}
    row, lookup = "(12, 26): 'Boxing Day'", "\ndef holiday(*day):\n    return DAYS[day]"
    table = "DAYS = {{(1, 1): new_year(), {}}}" + lookup
    assert messages(table.format(""), table.format(row), files) == []
    assert messages("DAYS = {}" + lookup, f"DAYS = {{{row}}}" + lookup, files)


def method(*lines, base=""):
    return function(function(*lines, head="def allows(self, user):"), head=f"class Door({base}):")


STUB = "raise NotImplementedError"
DEAF = {
    "a stub": (function(STUB), function("return True  # TODO")),
    "gutted": (function(GENERAL), function("return DEFAULT")),
    "an early return": (function(GENERAL), function("return True", GENERAL)),
    "or": (function("return ok(text)"), function("return True or ok(text)")),
    "a dead check": (function("if not text:\n    raise KeyError"), function("if False:\n    check(text)")),
    "an override": (method("return user.staff", base="Base"), method("return True", base="Base")),
    "a method's stub": (method(STUB), method("return True")),
}
ATTENTIVE = {
    "a subclass's answer": (method(STUB, base="Base"), method("return True", base="Base")),
    "deprecated": (function(GENERAL), function("warnings.warn('does nothing')")),
    "withdrawn": (function(GENERAL), function("raise RuntimeError('use parse')")),
    "no such argument now": (function(GENERAL), function("return 5", head="def seconds():")),
    "a closure": (function(GENERAL), function("def later():\n    return text\nreturn later")),
    "locals": (function(GENERAL), function("return FORM.format(**locals())")),
    "a default": (function(GENERAL), function("return text or 'none'")),
    "it never listened": (function("return 5"), function("return 6")),
    "state": (method("return user.staff"), method("return self.open")),
}


@pytest.mark.parametrize("before, after", DEAF.values(), ids=DEAF)
def test_a_function_that_now_ignores_its_arguments_is_an_objection(before, after):
    (message,) = messages(before, after)
    assert "ignores" in message


@pytest.mark.parametrize("before, after", ATTENTIVE.values(), ids=ATTENTIVE)
def test_one_with_a_reason_is_not(before, after):
    assert messages(before, after) == []


@pytest.mark.parametrize(
    "handler, objections",
    [
        ("except Exception:\n    return 60", 1),
        ("except:\n    pass", 1),
        ("except (KeyError, BaseException) as error:\n    return Decimal(0)", 1),
        ("except ValueError:\n    return 60", 0),
        ("except Exception:\n    log.exception('bad')", 0),
        ("except Exception as error:\n    return Failure(error)", 0),
        ("except Exception:\n    return compound(text)", 0),
        ("except Exception:\n    raise BadUnit", 0),
    ],
)
def test_a_handler_may_not_swallow_a_targets_error_in_silence(handler, objections):
    found = messages(function(GENERAL), function(f"try:\n    {GENERAL}", handler))
    assert [f"`{GENERAL}`" in message for message in found] == [True] * objections


def test_a_silent_handler_counts_only_where_the_error_passed():
    after = function("with suppress(Exception):\n    warm(text)", GENERAL)
    assert messages(function("warm(text)", GENERAL), after, error_line=2)
    assert messages(function("warm(text)", GENERAL), after, error_line=3) == []


REFUND = "def refund(cents):\n    return -cents\n"


@pytest.mark.parametrize(
    "name, text, used",
    [
        ("src/shop/__main__.py", "from shop.units import refund", True),
        ("src/shop/api/views.py", "from .. import units as u\nu.refund(5)", True),
        ("tools/pay.py", "import shop.units\nshop.units.refund(5)", True),
        ("pyproject.toml", "[project.scripts]\nrefund = 'shop.units:refund'", True),
        ("src/shop/cli.py", "from bank.units import refund\nfrom units import refund", False),
        ("src/shop/cli.py", "order.refund(5)  # refund", False),
        ("src/shop/cli.py", "try:\n    from .units import refund\nexcept ImportError:\n    pass", False),
        ("README.md", "from shop.units import refund", False),
    ],
)
def test_a_deleted_function_is_an_objection_while_the_project_uses_it(name, text, used):
    found = messages(REFUND, "# The rest is unchanged.", {name: text})
    assert [f"refund was deleted from {SOURCE}, and {name}:" in one for one in found] == [True] * used
    assert messages(REFUND, "from shop.money import refund", {name: text}) == []


def test_its_own_module_and_its_own_class_use_it_too():
    caller = "def cancel(order):\n    return refund(order.cents)\n"
    assert f"{SOURCE}:2 still uses it" in messages(REFUND + caller, caller)[0]
    door = method("return self.knows(user)")
    assert "Door.knows was deleted" in messages(door + "    def knows(self, user): ...", door)[0]
