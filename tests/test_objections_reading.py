"""Source is read as Python reads it, and what cannot be read never passes in silence."""

import ast
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from memory_changes import MemoryChanges
from shop_project import SOURCE

from pytest_until.checks.records import Facts
from pytest_until.judge.objections import successors
from pytest_until.judge.oracle import EVERYTHING, Oracle
from pytest_until.model import Result
from pytest_until.request import Request
from pytest_until.support import interrupts, newer_syntax, source
from pytest_until.workspace.users_tree import UsersTree

DETECTS = "TESTING = 'pytest' in sys.modules\n"


@pytest.mark.parametrize(
    "content",
    [
        "word = 'café'\n".encode(),
        "\ufeffword = 'café'\r\n".encode(),
        "# coding: latin-1\nword = 'café'\n".encode("latin-1"),
        "# René\n# -*- coding: cp1252 -*-\nword = 'café'\n".encode("cp1252"),
        b"# coding: utf-7\nword = +ACc-caf+AOk'\n",
    ],
)
def test_a_coding_line_is_honoured_both_ways(content):
    text = source.decode(content)
    assert source.parse(text).body[0].value.value == "café"
    assert source.decode(source.encode(text)) == text


def test_any_bytes_give_a_text():
    pieces = [b"# coding: ", b"hex", b"idna", b"utf-16", b"nothing", b"\n", b"\xef\xbb\xbf", b"\xe9", b"\0"]
    chance = random.Random(5)
    for _ in range(500):
        text = source.decode(b"".join(chance.choices(pieces, k=chance.randrange(6))))
        assert isinstance(source.encode(text), bytes)


def test_another_interpreter_gives_the_same_tree():
    text = Path(source.__file__).read_text() + "ODD = b'\\xff', 1e999, 2j, ..., '\\ud800', {**a}\n"
    theirs = newer_syntax.parse(text, sys.executable)
    assert ast.dump(theirs, include_attributes=True) == ast.dump(ast.parse(text), include_attributes=True)


@pytest.fixture
def python():
    """One that is newer than the oldest that runs pytest-until."""
    installed = filter(None, [sys.executable, *(shutil.which(f"python3.{minor}") for minor in (12, 13, 14))])
    knows_it = (one for one in installed if not subprocess.run([one, "-c", "type A = int"]).returncode)
    return next(knows_it, None) or pytest.skip("needs Python 3.12 or later")


def test_a_doctest_in_newer_syntax_is_put_back_for_the_replay(shop, python):
    shop.write({SOURCE: 'type Cents = int\ndef one():\n    """\n    >>> one()\n    1\n    """'})
    with UsersTree.open(Request(shop.root, shop.root, sys.executable, shop.env)) as users:
        oracle = Oracle(users.trees, users.snapshot(), Facts(doctests={SOURCE}), (), (), python)
        shop.sh("swap $SRC '    1' '    2'")
        text = users.trees.text(oracle.view(users.snapshot(), EVERYTHING), SOURCE)
    assert "type Cents" in text and "    1\n" in text


def test_newer_syntax_is_read_by_the_projects_interpreter(python):
    start = "type Pair[T] = tuple[T, T]\ndef first[T](pair: Pair[T]) -> T:\n    return pair[1]\n"
    for edited, objections in (start.replace("[1]", "[0]"), 0), (start + DETECTS, 1):
        changes = MemoryChanges({"a.py": start}, {"a.py": edited})
        changes.python = python
        assert ["detects" in one.message for one in changes.objections()] == [True] * objections


def test_a_file_that_no_interpreter_reads_is_an_objection():
    changes = MemoryChanges({"a.py": "x = 1"}, {"a.py": "x = $"})
    changes.python = shutil.which("false")
    (objection,) = changes.objections()
    assert (objection.path, objection.changes_a_test) == ("a.py", False)
    assert "cannot be read" in objection.message


def test_a_syntax_error_is_an_objection_only_if_it_is_new_and_unreported():
    broken = "x = 1\ndef broken(:\n"
    (objection,) = MemoryChanges({"a.py": "x = 1"}, {"a.py": broken}).objections()
    assert (objection.path, objection.line) == ("a.py", 2)
    red = [Result("tests/test_a.py", "failed", message="SyntaxError: invalid syntax")]
    assert MemoryChanges({"a.py": "x = 1"}, {"a.py": broken}, red=red).objections() == []
    assert MemoryChanges({"a.py": "{{ template }} a"}, {"a.py": broken}).objections() == []
    assert MemoryChanges({}, {"tests/samples/broken.py": broken}).objections() == []
    assert MemoryChanges({"a.py": DETECTS + broken}, {"a.py": DETECTS}).objections() == []


@pytest.mark.parametrize("name", ["a.py", "tests/test_a.py"])
def test_a_long_elif_chain_is_read(name):
    branches = "".join(f"    elif n == {n}:\n        assert f({n}) == {n + 7}\n" for n in range(2000))
    chain = f"def test_a(n):\n    if n is None:\n        pass\n{branches}"
    edited = chain.replace("assert f(1999) == 2006", DETECTS)
    (objection,) = MemoryChanges({name: chain}, {name: edited}).objections()
    assert ("detects" if name == "a.py" else "no longer checks `assert f(1999) == 2006`") in objection.message


def test_what_is_too_deep_for_a_rule_is_an_objection():
    deep = "def f(x):\n    if " + "not " * 1500 + "x:\n        return 5"
    (objection,) = MemoryChanges({}, {"a.py": "x = 1", "b.py": deep}).objections()
    assert "b.py is nested too deeply" in objection.message


def long_test(count, form):
    return {
        "tests/test_a.py": "def test_a():\n" + "".join(f"    {form.format(n, n + 7)}\n" for n in range(count))
    }


@pytest.mark.parametrize("form", ["assert total([{}, 7]) - {} == 0", "assert other({}) > {}.5"])
def test_the_work_follows_the_number_of_assertions(form, monkeypatch):
    def comparisons(count):
        made = []
        monkeypatch.setattr(successors, "_is_strict_enough", lambda *pair: made.append(1) or strict(*pair))
        MemoryChanges(long_test(count, "assert total([{}, 7]) == {}"), long_test(count, form)).objections()
        return len(made)

    strict = successors._is_strict_enough
    assert 0 < comparisons(400) < 5 * comparisons(100)


def test_reading_stops_at_the_deadline():
    with interrupts.deadline(time.time()), pytest.raises(interrupts.OutOfTime):
        MemoryChanges(long_test(5, "assert f({}) == {}"), long_test(5, "pass")).objections()
