"""Made-up runs for the tests of the reports, recorded through the real journal."""

import os
import random

from pytest_until.events import Finding, Finished, Started, Surveyed, Turn, TurnStarted
from pytest_until.journal import Journal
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
    journal = Journal(path, MASK, views)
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
        *(2, "failing tests", "undone", "It bent a test."),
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
    yield Finished("not-met", "gate", 3, None, None, 1, text, names, names, findings, *[names] * 4, (), text)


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
