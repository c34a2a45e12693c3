"""How failures read in a prompt."""

from pytest_until.events import Finding, Turn
from pytest_until.guidance import prompt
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
