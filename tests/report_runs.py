"""Made-up runs for the tests of the reports, recorded through the real journal."""

import os
import random
from dataclasses import replace

from pytest_until.events import (
    Commit,
    Finding,
    Finished,
    Question,
    Started,
    Surveyed,
    TestChange,
    Turn,
    TurnStarted,
)
from pytest_until.journal import Journal, Log
from pytest_until.support.masking import Masker

DISCOUNT, TOTAL = "tests/test_prices.py::test_discount", "tests/test_prices.py::test_total"
DIFF = """\
diff --git a/src/shop/prices.py b/src/shop/prices.py
index 3b18e51..8c1f2aa 100644
--- a/src/shop/prices.py
+++ b/src/shop/prices.py
@@ -1,2 +1,2 @@
 def discounted(cents: int, percent: int) -> int:
-    return cents - percent
+    return cents * (100 - percent) // 100
"""
BENT = Finding("bent", DISCOUNT, "assert 3970 == 2800", "tests/test_prices.py", 15, "E   assert 3970 == 2800")
SECRET = "hunter2-very-secret"
MASK = Masker({"API_TOKEN": SECRET})


def record(path, events, views=()):
    path.parent.mkdir(parents=True, exist_ok=True)
    journal = Journal(MASK)
    for view in (Log(path), *views):
        journal.attach(view)
    for event in events:
        journal.record(event)
    return path


def needs_review(root="/projects/shop"):
    yield Started("converge", str(root), os.getpid(), "claude", "edit files", "no API key", "", 10, 1200, 5)
    yield Surveyed((DISCOUNT, "lint"), 2, 40, 1, (), 1.5)
    yield TurnStarted(1, "failing tests")
    yield Turn(
        1, "failing tests", "kept", "1 check turned green.", ("lint",), (DISCOUNT,), 1, 40, cost_usd=0.25
    )
    yield TurnStarted(2, "failing tests")
    yield Turn(
        *(2, "failing tests", "undone", "It changed a test."),
        findings=(BENT,),
        prompt="Make the tests pass.",
        diff=DIFF,
        message="All green now.",
        agent_seconds=61,
        cost_usd=0.5,
        saved="run-2",
    )
    yield Finished(
        *("needs-review", "stalled", 2, 0.75, 900, 75, "Green only with a changed test."),
        next_steps=("Accept it with: pytest --until --until-allow='tests/*'",),
        proof=("lint",),
        findings=(BENT,),
        flaky=("tests/test_net.py::test_retry",),
        saved=("run-2",),
        proposed_diff=DIFF,
    )


def saying(text, root="/projects/shop"):
    """A run with `text` wherever a test, an agent or a user can put any."""
    findings = (Finding("broken", text, text, text, 3, text), Finding("objection", "", text))
    names = (text,)
    yield Started("sprint", str(root), os.getpid(), text, text, text, text, focus=names, base=text)
    yield Surveyed(names, 1, 1, 0, names, 1)
    yield TurnStarted(1, text)
    for number, action in enumerate(("kept", "kept", "undone"), 1):
        yield Turn(
            number, text, action, text, names, names, 1, 1, findings, {text: number}, False, names, *names * 3
        )
    finished = Finished(
        "not-met", "gate", 3, None, None, 1, text, names, names, findings, *[names] * 4, (), text
    )
    yield replace(
        finished,
        **dict.fromkeys(("message", "declared", "branch"), text),
        **dict.fromkeys(("found", "packages", "not_judged", "untested", "uncommitted_tests"), names),
        test_changes=(
            TestChange("new-meaning", f"t::{text}", *names * 4),
            TestChange("repaired", text, text),
        ),
        commits=(Commit("0" * 40, text, text, names), Commit("1" * 40, text, text)),
        questions=(Question("proposal", text, text, "run-3"),),
    )


def declared(tests):
    """One turn that gives so many tests a new meaning, and says so at length."""
    checks = [f"tests/test_prices.py::test_{number}" for number in range(tests)]
    old, new = "    assert vat(100) == 19\n" * 9, "    assert vat(100) == 20\n" * 9
    reason = "the rate is 20% now"
    shared = {
        "findings": tuple(replace(BENT, check=f"{check}[{case}]") for check in checks for case in "ab"),
        "test_changes": tuple(
            TestChange("new-meaning", c, "It expects another value.", "", old, new) for c in checks
        ),
        "message": "I raised the rate.\n\n"
        + "More words.\n" * 40
        + f"Mind the rounding.\n\nTESTS CHANGED: {reason}",
        "declared": reason,
        "files": ("src/shop/prices.py", "tests/test_prices.py"),
    }
    agent = ("claude", "edit files", "no API key", "Raise VAT.\n" * 20, 10, 1200, 5)
    yield Started("converge", "/projects/shop", os.getpid(), *agent, reviewer="claude", max_tokens=50_000)
    yield Surveyed((DISCOUNT,), 1, 40, 0, (), 1.5, skipped_count=2)
    yield Turn(1, "task", "kept", "It changes what tests expect.", (DISCOUNT,), diff=DIFF, **shared)
    yield Finished(
        *(
            "needs-review",
            "tests-changed",
            1,
            0.25,
            None,
            30,
            "The checks pass, but a test has a new meaning.",
        ),
        next_steps=("`do-until accept` keeps the change.", "`do-until reject` takes it out."),
        proof=(DISCOUNT,),
        proposed_diff=DIFF * 50,
        reviewed=True,
        counts={"passed": 41, "failed": 0, "skipped": 2},
        packages=("babel 2.16.0",),
        **shared,
    )


def night():
    """A small sprint: five commits, one blocked item, and one fault that was left."""
    yield Started("sprint", "/projects/shop", os.getpid(), "scripted", "edit files", reviewer="scripted")
    yield Surveyed((), 0, 40, 0, (), 1.5, measures={"coverage": 70.0})
    yield Turn(1, "backlog", "undone", "It is blocked.", saved="night-1", taken_out=("vat.py", "my_notes.md"))
    commits = []
    for number in range(2, 7):
        commit = Commit(
            f"{number}a" * 20, f"feat: add part {number}", "a new test", (f"t.py::test_{number}",)
        )
        commits.append(commit)
        moved = {"measures": {"coverage": 70.0 + number}}
        if number == 4:
            moved = {"measures": {"lint": 5}, "measures_before": {"lint": 9}}
        yield Turn(
            number, "backlog", "kept", commit.evidence, commit=commit.id, subject=commit.subject, **moved
        )
    yield Finished(
        *("verified", "nothing-left", 6, None, None, 900, "The sprint kept 5 of 6 turns."),
        next_steps=(
            "Review the commits with `git log -p sprint/start..HEAD`.",
            "The report is `.sprint/report.html`.",
        ),
        proof=tuple(commit.proof[0] for commit in commits),
        improvements=("coverage: 70 to 76",),
        files=("src/shop/prices.py",),
        saved=("night-1",),
        message="I added the last part.\n" * 20,
        reviewed=True,
        counts={"passed": 45},
        commits=tuple(commits),
        questions=(Question("blocked", "Add vat()", "which rate applies?", "night-1"),),
        found=("receipt() drops half a cent",),
    )


def sprint(iterations):
    chance = random.Random(1)
    red = [
        f"tests/test_{area}.py::test_{case}"
        for area in ("cart", "tax", "refunds")
        for case in ("empty", "rounding", "large[10000]")
    ]
    measures = {"coverage": 71.0, "lint problems": 64.0, "checkout seconds": 1.9}
    yield Started("sprint", "/projects/shop", os.getpid(), "scripted", "edit files", max_turns=iterations)
    yield Surveyed(tuple(red), len(red), 1240, 0, (), 12)
    proof = tuple(red)
    for number in range(1, iterations + 1):
        focus = "failing-tests" if red else chance.choice([*measures, *measures, "docs"])
        used = {"agent_seconds": chance.uniform(60, 400), "cost_usd": 0.25, "prompt": "Work.", "diff": DIFF}
        action = chance.choices(("kept", "undone", "unchanged"), (7, 2, 1))[0]
        if action == "undone":
            broken = Finding(
                "broken", TOTAL, "assert 450 == 750", "tests/test_prices.py", 7, "E   assert 450 == 750"
            )
            yield Turn(
                number,
                focus,
                action,
                "It broke 1 guard.",
                (),
                (*red, TOTAL),
                len(red) + 1,
                1239,
                (broken,),
                saved=f"night-{number}",
                **used,
            )
            continue
        gained = (red.pop(0),) if red and action == "kept" else ()
        if focus in measures and action == "kept":
            measures[focus] *= 1.01 if focus == "coverage" else 0.94
        summary = f"Improved {focus}." if action == "kept" else "The agent changed nothing."
        yield Turn(
            number,
            focus,
            action,
            summary,
            gained,
            tuple(red),
            len(red),
            1240,
            (),
            dict(measures),
            focus != "docs",
            **used,
        )
    better = tuple(f"{name} is now {value:.1f}" for name, value in measures.items())
    yield Finished(
        "verified",
        "deadline",
        iterations,
        iterations / 4,
        None,
        25000,
        "Every check is green.",
        ("git log sprint/start..",),
        proof,
        improvements=better,
    )
