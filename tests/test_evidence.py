"""How failures read in a prompt."""

import re

import pytest

from pytest_until.events import Finding, Turn
from pytest_until.guidance import agent_report, prompt
from pytest_until.guidance.evidence import Reproduce, describe
from pytest_until.model import Focus, State


def told(*findings):
    return describe(findings, Reproduce(["pytest"], {}), 20_000, str)


def red(test, message, line=1, detail=""):
    return Finding("red", f"t.py::{test}", message, "t.py", line, detail)


def test_a_missing_name_is_one_cause_wherever_it_is_used():
    missing = "TypeError: cached() got an unexpected keyword argument 'condition'"
    vague = "AttributeError: 'NoneType' object has no attribute 'name'"
    text = told(red("a", missing, 1), red("b", missing, 2), red("c", vague, 3), red("d", vague, 4))
    headings = [line for line in text.splitlines() if line.startswith("## ")]
    assert headings == ["## 2 checks fail alike, the first at t.py:1", "## t.py::c", "## t.py::d"]


def test_cases_with_awkward_ids_are_run_by_their_function():
    text = told(red("a[it's]", "no"), red("a[\\n]", "no"), red("b[1]", "no"))
    assert "Run: pytest t.py::a 't.py::b[1]'\n" in text


def test_a_hang_is_reproduced_with_a_clock_and_its_recursion_is_shown_once():
    frame = "tree.py:5: in walk\n    yield from walk(child)\n"
    text = told(red("a", "Failed: Timeout (>300.0s) from pytest-timeout.", detail=frame * 9))
    assert "Run: pytest t.py::a --timeout=30\n" in text and text.count(frame) == 1


def test_an_undone_edit_of_a_code_block_stays_inside_the_prompts_own(tmp_path):
    undone = Turn(1, "docs", "undone", "It broke a guard.", diff=" ```\n-old\n+new\n ```")
    state, reproduce = State(tmp_path, 2, (), None), Reproduce(["pytest"], {})
    text = prompt.write(state, Focus("docs", "Write."), [], [undone], reproduce=reproduce, mask=str)
    assert f"````diff\n{undone.diff}\n````" in text


PROJECT = {
    "src/shop/__init__.py": "from .cart import Cart\nfrom .prices import *\n",
    "src/shop/prices.py": "def discounted(cents):\n    return cents - 1\n\n\n"
    "def split(cents, ways):\n    share = cents // ways\n    return [share] * ways\n\n\n"
    "def unused():\n    pass\n",
    "src/shop/cart.py": "class Cart:\n    def total(self):\n        return 0\n\n    def unused(self): ...\n",
    "tests/test_shop.py": '''\
import pytest
import shop
from shop import Cart, prices as p


class TestCart:
    @pytest.mark.parametrize("n", [1])
    def test_total(self, n):
        cart = Cart()
        assert cart.total() == shop.discounted(n)
        assert """\f
a = 1
~~~~
"""


def test_split():
    assert p.split(1, 0)
''',
}


@pytest.fixture
def project(tmp_path):
    for name, text in PROJECT.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


def prompted(root, findings=(), history=(), *, focus=None, task="", sprint=False, **more):
    state, reproduce = State(root, 2, (), None, task, sprint=sprint), Reproduce(["pytest"], {}, root)
    focus = focus or Focus("failing-tests", "Make them pass.")
    return prompt.write(state, focus, findings, history, reproduce=reproduce, mask=str, **more)


def test_a_failed_assertion_comes_with_the_whole_test_and_what_it_calls(project):
    path = "tests/test_shop.py"
    text = prompted(project, [Finding("red", f"{path}::TestCart::test_total[1]", "assert 0", path, 10)])
    assert "\n".join(PROJECT[path].split("\n")[6:14]) in text
    assert "    def total(self):\n        return 0" in text and "return cents - 1" in text
    assert "unused" not in text and "def split" not in text


def test_an_error_comes_with_the_function_that_raised_it(project):
    failure = Finding("red", "tests/test_shop.py::test_split", "ZeroDivisionError", "src/shop/prices.py", 6)
    text = prompted(project, [failure])
    assert "p.split(1, 0)" in text and "src/shop/prices.py, lines 5-7 (split)" in text
    assert "return [share] * ways" in text


def test_a_huge_test_is_cut_around_its_failure_and_many_failures_still_fit(tmp_path):
    (tmp_path / "t.py").write_text("def a():\n" + "".join(f"    assert x{n}\n" for n in range(2, 5000)))
    text = prompted(tmp_path, [red("a", "no", line) for line in range(3000, 4000)])
    assert "(part of a)" in text and "    assert x2999\n    assert x3000\n" in text
    assert len(text) <= prompt.LONGEST_PROMPT and "How your work is judged" in text


def test_another_runners_case_is_run_by_its_command():
    reproduce = Reproduce(["pytest"], {"js::cart adds": "npm test"})
    assert "Run: npm test\n" in describe([Finding("red", "js::cart adds", "no")], reproduce, 2000, str)


def test_each_objection_of_the_reviewer_is_shown_as_one_that_may_be_wrong():
    text = told(
        Finding("review", "", "It only fits 2000.", "p.py", 2, "E   assert 600 == 720"),
        Finding("review", "", "It drops a cent.", "p.py", 2),
    )
    assert all(said in text for said in ("only fits", "600 == 720", "drops a cent", "may be wrong"))


def test_the_users_edits_and_what_remains_are_shown(tmp_path):
    text = prompted(tmp_path, users_diff="-TOTAL\n+SUM\n", remaining="the second part")
    assert "```diff\n-TOTAL\n+SUM\n```" in text and "the second part" in text
    assert "uncommitted edits" not in prompted(tmp_path)


def test_the_rules_fit_the_work_and_an_echo_of_them_is_no_report(tmp_path):
    repair, task = prompted(tmp_path), prompted(tmp_path, task="Remove vat() and its tests")
    chosen = prompted(tmp_path, sprint=True)
    asked = prompted(tmp_path, sprint=True, focus=Focus("backlog", "Remove vat()", users_own=True))
    texts = (repair, task, chosen, asked)
    assert ["has not passed" in text for text in texts] == [True, False, True, False]
    assert ["SUMMARY:" in text for text in texts] == [False, False, True, True]
    assert "Nothing is undone" in prompt.rules(task=True, allow=(), undoes=False)
    for text in texts:
        for echo in (text, text.rstrip().rpartition("\n")[0], text.replace("\n\n", "\n")):
            assert agent_report.read(echo) == agent_report.AgentReport()


def test_the_command_in_the_prompt_brings_an_undone_attempt_back(shop):
    shop.sh(
        "echo old > old.txt; commit; fix; echo new > 'a [b].txt'; rm old.txt; commit;"
        "git update-ref refs/until/run/turn-1 HEAD; git reset -q --hard HEAD~; echo '# mine' >> $TESTS"
    )
    files = ("src/shop/prices.py", "a [b].txt", "old.txt")
    undone = Turn(1, "", "undone", "It broke a guard.", saved="run/turn-1", taken_out=files)
    shop.sh(re.search("```sh\n(.*)", prompted(shop.root, history=[undone]))[1])
    assert "100 - percent" in shop.read(files[0]) and shop.read(files[1]) == "new\n"
    shop.sh(f"test ! -e {files[2]}; grep -q mine $TESTS; git diff --cached --quiet")


def test_only_a_turn_that_changed_tests_is_asked_to_declare_that(tmp_path):
    for kind, asked in (("bent", True), ("review", False)):
        turn = Turn(1, "task", "sent-back", "Look again.", findings=(Finding(kind, "t.py::a", "no"),))
        assert (prompt.SENT_BACK in prompted(tmp_path, history=[turn])) == asked
