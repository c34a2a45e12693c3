"""What a run prints: plain lines in a pipe, and the live view at a terminal."""

import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
from report_runs import DISCOUNT, SECRET, declared, needs_review, night, record, saying, sprint

from pytest_until.events import Activity, Finding, Finished, Note, Spent, Surveyed, TestChange, Turn
from pytest_until.report import held_out, terminal, words
from pytest_until.report.lines import ending_text
from pytest_until.support.masking import printable

PLAY = """
import sys
from pathlib import Path
from report_runs import *
from pytest_until.events import Activity
from pytest_until.report import terminal

with terminal.view({verbosity}) as view:
    events = list({events})
    events.insert(-1, Activity(f"t.py::t[/tmp] :smile: {{SECRET}}", 30, 120))
    record(Path("journal"), events[:1], [view])
    {after_plan}
    record(Path("journal"), events[1:], [view])
"""


def player(tmp_path, stdout, events="needs_review()", verbosity=0, after_plan="pass", **env):
    script = PLAY.format(events=events, verbosity=verbosity, after_plan=after_plan)
    env = {"PYTHONPATH": str(Path(__file__).parent), "TERM": "xterm", "LANG": "C.UTF-8", **env}
    return subprocess.Popen(
        [sys.executable, "-c", script], cwd=tmp_path, env=env, stdin=subprocess.PIPE, stdout=stdout
    )


def at_terminal(tmp_path, **options):
    ours, theirs = pty.openpty()
    shown = b""
    with player(tmp_path, theirs, **options) as process:
        os.close(theirs)
        with suppress(OSError):
            while chunk := os.read(ours, 65536):
                shown += chunk
    os.close(ours)
    assert process.returncode == 0
    return shown.decode()


@pytest.fixture
def printed(tmp_path, capsys):
    def play(events, verbosity=0):
        with terminal.view(verbosity) as view:
            record(tmp_path / "journal", events, [view])
        return capsys.readouterr().out

    return play


def test_plain_lines_give_the_plan_each_turn_and_what_to_do_next(printed):
    lines = printed(needs_review()).splitlines()
    assert lines[1:6] == [
        "agent: claude",
        "it may: edit files",
        "billing: no API key",
        "reviewer: none",
        "caps: 10 turns, 20m a turn, $5.00 in all",
    ]
    assert "turn 2: undone - It changed a test. [1m 1s, $0.75 so far]" in lines
    assert "  to get it back: do-until restore run-2" in lines
    assert f"ORIGINAL FAILS {DISCOUNT} - assert 3970 == 2800" in lines
    assert "-    return cents - percent" in lines
    assert "flaky: tests/test_net.py::test_retry" in lines
    assert "next: Accept it with: pytest --until --until-allow='tests/*'" in lines
    assert lines[-1].strip("= ") == "needs-review (stalled): 2 turns, $0.75, 1m 15s"


def test_quiet_keeps_the_billing_and_the_way_back_and_verbose_adds_the_agents_words(printed):
    quiet, usual, verbose = (printed(needs_review(), verbosity) for verbosity in (-1, 0, 1))
    assert len(quiet) < len(usual) < len(verbose)
    assert "billing: no API key" in quiet and "do-until restore run-2" in quiet
    assert "All green now." in verbose and "All green now." not in usual


@pytest.mark.parametrize("tests", [1, 2, 4, 5, 12, 40])
def test_a_run_that_changes_tests_fits_on_a_screen(printed, tests):
    shown = printed(declared(tests))
    assert len(shown.splitlines()) <= 35
    assert all(
        re.search(rf"^CHANGED TEST .*test_{number}\b", shown, re.M) for number in range(min(tests, 12))
    )
    assert shown.index("== 19") < shown.index("== 20") and shown.count("the rate is 20% now") == 1
    for expected in (
        "until: loop starts",
        "reviewer: claude",
        "50,000 tokens",
        "2 tests skipped here",
        "checks: green, 41 passed, 2 skipped; the change was reviewed",
        "I raised the rate.",
        "Mind the rounding.",
        "babel 2.16.0",
        "do-until reject",
    ):
        assert expected in shown
    assert "3970" not in shown and "diff --git" not in shown


def test_a_changed_test_hides_no_objection_to_the_source_and_no_failure():
    *_, result = declared(1)
    check = result.test_changes[0].check
    more = (
        Finding("objection", check, "special case", "src/p.py", 2),
        Finding("red", f"{check}[c]", "assert 0"),
    )
    text = ending_text(replace(result, findings=result.findings + more))
    assert text.startswith("needs-review (tests-changed): 1 turn")
    assert "OBJECTION src/p.py:2 - special case" in text and "FAILING" in text and "checks: 41 passed" in text


@pytest.mark.parametrize("verbosity", [-1, 0])
def test_the_morning_opens_with_decisions_and_an_undo_names_its_files(printed, verbosity):
    shown = printed(night(), verbosity)
    assert "  taken out: vat.py, my_notes.md\n  to get it back: do-until restore night-1\n" in shown
    last = "\n".join(shown.splitlines()[-20:])
    order = ("BLOCKED Add vat(): which rate", "feat: add part 2 - proof: t.py::test_2", "found: receipt()")
    assert sorted(order, key=last.index) == list(order)


def test_the_gate_marks_old_failures_and_lists_new_ones_first():
    findings = (Finding("red", "t::old", "no", old=True), Finding("broken", "t::new", "no"))
    result = Finished("not-met", "gate", findings=findings, files=("a",), counts={"passed": 0, "failed": 2})
    assert ending_text(result).splitlines()[1:] == [
        "BROKEN t::new - no",
        "FAILING t::old - no (old: the base fails in the same way)",
        "changed: a",
        "checks: 0 passed, 2 failed; the change was not reviewed",
    ]


def test_a_start_that_ran_only_its_targets_counts_no_guards():
    assert "guard" not in words.survey(Surveyed((DISCOUNT,), 1, 0, 0, (), 1, complete=False))


def test_a_pipe_shows_progress_only_in_a_long_silence(printed, monkeypatch):
    now = [0]
    monkeypatch.setattr(terminal.time, "monotonic", lambda: now[0])

    def events():
        for now[0] in range(140):
            yield Note("a note") if now[0] == 120 else Activity("running tests", now[0], 200)

    assert re.findall(r"running tests \((\d+) of 200", printed(events())) == ["15", "45", "105", "135"]


def test_one_filter_leaves_only_a_count_of_held_out_failures():
    findings = (Finding("holdout", "test_unseen", "assert 41", detail="E 41"),) * 2
    for event in (
        Turn(1, "", "open", "", findings=findings),
        Finished("not-met", "stalled", findings=findings),
    ):
        counted = held_out.unnamed(event)
        assert counted.findings == (Finding("holdout", "held-out tests", "2 failed"),)
        assert held_out.unnamed(counted) == counted
    assert "test_unseen" not in ending_text(event) and "test_unseen" in ending_text(event, name_held_out=True)
    assert held_out.unnamed(Note("text")) == Note("text")


def test_long_lists_are_counted_unless_verbose(printed):
    assert re.search(r"^proof: .* and 6 more$", printed(sprint(20)), re.M)
    assert "more" not in printed(sprint(20), 1)


def test_the_cost_so_far_has_each_review_and_each_turn_once(printed):
    events = [Spent("agent", 1.0), Spent("reviewer", 0.25), Turn(1, "task", "kept", "Done.", cost_usd=1.0)]
    assert "$1.25 so far" in printed(events)


def test_an_unknown_cost_is_not_shown_as_nothing(printed):
    assert "$" not in printed(saying("text"))


def test_no_text_becomes_a_command_for_ci_or_the_terminal(printed):
    text = "::error::a\n \t::add-mask::b\r::c\n\x1b[2J:::d ##[group]e ###vso[f]\n\x00::g"
    shown = printed(saying(text), 1)
    assert "add-mask" in shown
    assert not re.search(r"^\s*::|##(vso)?\[|[\x1b\r]", shown, re.M)


def test_the_live_view_shows_progress_and_keeps_text_as_it_is(tmp_path):
    shown = at_terminal(tmp_path, events="saying('t[red] ' + SECRET)")
    assert "\x1b[32m" in shown and shown.rindex("\x1b[?25h") > shown.rindex("\x1b[?25l")
    assert SECRET not in shown
    for expected in ("turn 3 | 1 target left | 1 guard held", "30/120", "t[/tmp] :smile: ***", "t[red] ***"):
        assert expected in printable(shown)


def test_the_live_view_waits_for_a_sprints_question_and_obeys_no_color_and_width(tmp_path):
    shown = at_terminal(tmp_path, after_plan="print('Start?')", NO_COLOR="1", COLUMNS="30")
    assert shown.index("Start?") < shown.index("\x1b[?25l")
    assert not re.search(r"\x1b\[(\d;)?3\dm", shown)
    rows = [row for row in printable(shown).split("\n") if "held" in row or "30/120" in row]
    assert rows and all(len(row) <= 30 for row in rows if "held" in row)


@pytest.mark.parametrize("env", [{"CI": "true"}, {"TERM": "dumb"}])
def test_some_terminals_get_plain_lines(tmp_path, env):
    shown = at_terminal(tmp_path, **env)
    assert "needs-review" in shown and "\x1b" not in shown


@pytest.mark.parametrize("ends", [os.pipe, pty.openpty])
def test_the_run_outlives_its_output(tmp_path, ends):
    ours, theirs = ends()
    with player(tmp_path, theirs, after_plan="sys.stdin.read()") as process:
        os.close(theirs)
        os.read(ours, 1)
        os.close(ours)
    assert process.returncode == 0
    assert "Finished" in (tmp_path / "journal").read_text()


def test_an_ascii_terminal_gets_escapes(tmp_path):
    assert r"caf\xe9" in at_terminal(tmp_path, events="saying('café')", PYTHONIOENCODING="ascii")


@pytest.mark.parametrize(
    ("seconds", "said"),
    [(-1, "0.0s"), (9.96, "10s"), (59.6, "1m"), (61, "1m 1s"), (3599.7, "1h"), (90060, "25h 1m")],
)
def test_durations(seconds, said):
    assert words.duration(seconds) == said


def test_the_removed_tests_of_one_class_take_one_line():
    names = [f"tests/test_old.py::TestOld::test_{n}" for n in range(16)]
    gone = [TestChange("new-meaning", name, f"{name} no longer runs.", old="assert x") for name in names]
    text = ending_text(Finished("needs-review", "tests-changed", 1, test_changes=tuple(gone)))
    assert text.count("CHANGED TEST") == 1
    assert "tests/test_old.py::TestOld (16 tests) - Each no longer runs." in text
