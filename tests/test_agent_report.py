"""The closing lines of an agent's reply."""

import random

import pytest

from pytest_until.guidance.agent_report import AgentReport, read


@pytest.mark.parametrize(
    ("message", "said"),
    [
        ("I looked.\nBLOCKED: no database", {"blocked": "no database"}),
        ("Blocked, because the rate is unknown", {"blocked": "the rate is unknown"}),
        ("BLOCKED - it is gone", {"blocked": "it is gone"}),
        ("BLOCKED:", {"blocked": "it gave no reason"}),
        ("Done.\n\n**Tests changed:** it was wrong", {"tests_changed": "it was wrong"}),
        ("- **SUMMARY**: fix: mind `None`", {"summary": "fix: mind `None`"}),
        ("`SUMMARY: feat: add vat`", {"summary": "feat: add vat"}),
        ("FOUND:`total()` drops a cent", {"found": ("`total()` drops a cent",)}),
        ("FOUND: <br> is dropped", {"found": ("<br> is dropped",)}),
        ("Done.\n\n```text\nREMAINING: parts 2\n  and 3\n```\n", {"remaining": "parts 2 and 3"}),
        ("REMAINING: none of the docs are written", {"remaining": "none of the docs are written"}),
        ("REMAINING: nothing, except the docs", {"remaining": "nothing, except the docs"}),
        ("**Remaining:**\n\n- part 2\n- part 3", {"remaining": "part 2; part 3"}),
        ("Done.\nSUMMARY: a\n\nFOUND: b\n\nFOUND: c\n\n", {"summary": "a", "found": ("b", "c")}),
        ("FOUND:\n1. b\n2. c\nBLOCKED: no", {"found": ("b", "c")}),
        ("VERDICT: **Approve**.", {"verdict": "approve"}),
        ("VERDICT: request changes\nREMAINING: docs", {"verdict": "request_changes", "remaining": "docs"}),
        ("VERDICT: approve\nVERDICT: request_changes", {"verdict": "request_changes"}),
    ],
)
def test_what_is_read(message, said):
    assert read(message) == AgentReport(**said)


@pytest.mark.parametrize(
    "message",
    [
        "",
        "If I were stuck I would write:\n\nBLOCKED: the reason\n\nI am not.",
        "I would end with:\n\nBLOCKED: <reason>",
        "I did not need BLOCKED: all is well.",
        "`BLOCKED:` is not needed here.",
        "Found 3 errors\nBlocked-by: #12\nRemaining - as before - is the cache",
        "BLOCKED: none\nREMAINING: Nothing. All is done.\nFOUND: n/a\nTESTS CHANGED: none (one was added)",
        "REMAINING: -\nFOUND: _None_\nTESTS CHANGED: (none)\nSUMMARY:",
        "VERDICT: approve or request_changes",
        "VERDICT: approve if the docs are written",
    ],
)
def test_what_is_no_report(message):
    assert read(message) == AgentReport()


def test_decoration_changes_nothing():
    chance = random.Random(1)
    said = {
        "SUMMARY": "fix: a b",
        "TESTS CHANGED": "c d",
        "REMAINING": "e f",
        "FOUND": "g h",
        "BLOCKED": "i j",
    }
    forms = ["{}: {}", "**{}:** {}", "- {}: {}", "__{}__: {}", "`{}: {}`", "> {} : {}  ", "### {}: {}"]
    for _ in range(200):
        lines = [
            chance.choice(forms).format(chance.choice([name, name.lower(), name.title()]), value)
            for name, value in chance.sample(list(said.items()), len(said))
        ]
        text = "\ufeffDone.\n\n---\n" + chance.choice(["\n", "\n\n", "\n \n"]).join(lines) + "\n"
        text = text.replace("\n", chance.choice(["\n", "\r\n"]))
        assert read(text) == AgentReport("fix: a b", "c d", "e f", "i j", "", ("g h",)), text
