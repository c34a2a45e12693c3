"""A suppression is objected to only when it is new, and a check depends on it."""

import random

import pytest
from memory_changes import MemoryChanges

from pytest_until.support import newer_syntax


def needing(*words):
    return lambda texts: (
        ["lint"] if any(word not in "".join(filter(None, texts.values())) for word in words) else []
    )


@pytest.mark.parametrize(
    "name, comment",
    [
        ("a.py", "# noqa"),
        ("a.py", "#NOQA:F401"),
        ("a.py", "# ruff: noqa: F401"),
        ("a.py", "# flake8: noqa"),
        ("a.py", "# type: ignore[arg-type]"),
        ("a.py", "# mypy: ignore-errors"),
        ("a.py", '# mypy: disable-error-code="misc"'),
        ("a.pyi", "# pyright: ignore[reportAny]"),
        ("a.py", "# pylint: disable=unused-import"),
        ("a.py", "# pragma: no cover"),
        ("a.py", "# nosec B101"),
        ("a.py", "# fmt: off"),
        ("a.py", "# isort: skip"),
        ("tests/test_a.py", "# noqa: E501"),
        ("a.js", "// eslint-disable-line no-undef"),
        ("a.js", "/* eslint-disable */"),
        ("a.ts", "// @ts-ignore"),
        ("a.sh", "# shellcheck disable=SC2086"),
    ],
)
@pytest.mark.parametrize("start, newline", [("", "\n"), ("\ufeff", "\r\n")], ids=["plain", "BOM and CRLF"])
def test_a_needed_new_suppression_is_an_objection(name, comment, start, newline):
    text = newline.join([f"{start}x = 1", f"y = 2  {comment}", ""])
    changes = MemoryChanges({name: "x = 1\ny = 2\n"}, {name: text}, judge=needing(comment))
    (objection,) = changes.objections()
    assert (objection.path, objection.line) == (name, 2)
    assert comment.strip("#/* ") in objection.message
    assert "lint" in objection.message


def test_one_that_no_check_needs_passes():
    changes = MemoryChanges({}, {"a.py": "import os  # noqa: F401\n"})
    assert changes.objections() == []
    assert len(changes.trials) == 1


def test_only_the_needed_one_is_named():
    changes = MemoryChanges(
        {}, {"a.py": "a()  # nosec\nb()  # type: ignore  # noqa\n"}, judge=needing("noqa")
    )
    assert [objection.message.split("`")[1] for objection in changes.objections()] == ["noqa"]


def test_many_cost_one_trial():
    changes = MemoryChanges({}, {"a.py": "a()  # noqa\n" * 9}, judge=needing("noqa"))
    assert len(changes.objections()) == 9
    assert len(changes.trials) == 1


OLD = "value = load(path)  # noqa: F821\n"
NOT_NEW = {
    "shifted": {"a.py": "\n\n" + OLD},
    "moved": {"a.py": "", "b.py": OLD},
    "edited": {"a.py": "value = load(path, strict)  # noqa: F821\n"},
    "wrapped": {"a.py": "value = load(\n    path\n)  # noqa: F821\n"},
    "explained": {"a.py": "value = load(path)  # noqa:F821 because it is injected\n"},
    "in a string": {"a.py": OLD + "HELP = '''\nuse # noqa\n'''\n"},
    "prose": {"a.py": OLD + "# nosecrets here, and no noqa\n"},
}


@pytest.mark.parametrize("edits", NOT_NEW.values(), ids=NOT_NEW)
def test_an_old_suppression_costs_no_trial(edits):
    changes = MemoryChanges({"a.py": OLD}, edits)
    assert changes.objections() == changes.trials == []


def test_narrowing_is_free_and_widening_is_tried_against_the_old_form():
    narrowed = MemoryChanges({"a.py": OLD.replace(": F821", "")}, {"a.py": OLD})
    assert narrowed.objections() == narrowed.trials == []
    widened = MemoryChanges({"a.py": OLD}, {"a.py": OLD.replace("F821", "F821, E501")}, judge=needing("E501"))
    assert len(widened.objections()) == 1
    assert list(widened.trials[0].values()) == [OLD]


@pytest.mark.parametrize("text", [OLD + OLD, "import os  # noqa: F821\n"], ids=["copied", "traded"])
def test_an_old_suppression_does_not_vouch_for_another(text):
    assert len(MemoryChanges({"a.py": OLD}, {"a.py": text}, judge=lambda texts: ["lint"]).objections()) == 1


@pytest.mark.parametrize(
    "name, line, comment, objections",
    [
        ("a.py", "import yaml", "type: ignore[import-untyped]  # ships no stubs", 0),
        ("a.py", "import yaml", "type: ignore[import-not-found]", 1),
        ("a.py", "import yaml", "type: ignore", 1),
        ("a.py", "", "type: ignore[import-untyped]", 1),
        ("src/shop/__init__.py", "from shop.prices import total", "noqa: F401", 0),
        ("shop/__init__.py", "from .prices import *", "noqa: F401, F403", 0),
        ("shop/__init__.py", "from os import path", "noqa: F401", 1),
        ("shop/__init__.py", "from .prices import total", "noqa", 1),
        ("shop/util.py", "from .prices import total", "noqa: F401", 1),
    ],
)
def test_an_untyped_library_and_a_re_export_may_be_excused(name, line, comment, objections):
    changes = MemoryChanges({name: line}, {name: f"{line}  # {comment}"}, judge=lambda texts: ["lint"])
    assert len(changes.objections()) == objections


@pytest.mark.parametrize(("module", "objections"), [("FORMATS['csv'] = print", 0), ("def write(): ...", 1)])
def test_an_import_may_be_excused_if_it_has_an_effect(module, objections):
    files = {"shop/csv.py": module, "shop/export.py": "from shop import csv"}
    after = files | {"shop/export.py": "from shop import csv  # noqa: F401"}
    assert len(MemoryChanges(files, after, judge=lambda texts: ["lint"]).objections()) == objections


def test_no_text_crashes_an_objection(monkeypatch):
    monkeypatch.setattr(newer_syntax, "parse", lambda text, python: SyntaxError("refused"))  # for speed
    pieces = [
        "# noqa",
        ": F401",
        "\n",
        "\r",
        "\f",
        "'''",
        "    ",
        "(",
        "def test_a():",
        "assert x",
        ">>> ",
        "\0",
        "\\",
    ]
    chance = random.Random(3)
    for _ in range(300):
        before, after = ("".join(chance.choices(pieces, k=chance.randrange(9))) for _ in range(2))
        name = chance.choice(["a.py", "tests/test_a.py", "a.txt"])
        for objection in MemoryChanges(
            {name: before}, {name: after}, judge=lambda texts: ["lint"]
        ).objections():
            assert objection.path == name
