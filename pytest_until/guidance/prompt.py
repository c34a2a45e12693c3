"""The prompt for one turn."""

import re
from collections.abc import Callable, Sequence
from itertools import takewhile
from pathlib import Path
from string import Template

from pytest_until.events import Finding, Turn
from pytest_until.guidance import agent_report
from pytest_until.guidance.evidence import Mask, Reproduce, describe, fenced
from pytest_until.model import Focus, State
from pytest_until.support.masking import clip

LONGEST_PROMPT = 29_000  # bytes
RECENT_TURNS = 6
FATES = {
    "kept": "kept",
    "open": "still in the tree, but it gained nothing",
    "repair": "still in the tree; mend what it broke, or it will be undone",
    "sent-back": "still in the tree. If the task really needs this change of behaviour, leave it as it"
    " is and say why; otherwise restore the old behaviour",
    "undone": "refused and undone",
    "unchanged": "no change",
}


def write(
    state: State,
    focus: Focus,
    findings: Sequence[Finding],
    history: Sequence[Turn],
    *,
    reproduce: Reproduce,
    mask: Mask,
    allow: Sequence[str] = (),
    extra: Sequence[str] = (),
) -> str:
    template = Template(Path(__file__).with_name("templates").joinpath("turn.md").read_text(encoding="utf-8"))
    allowed = clip(", ".join(allow), 500)
    parts = {
        "root": str(state.root),
        "turn": str(state.turn),
        "task": _section("Task", state.task),
        "focus": _section(f"Focus: {clip(focus.name, 200)}", clip(focus.instructions, 6000)),
        "history": _section("Earlier turns", _history(history, reproduce, mask)),
        "extra": "".join(f"\n{clip(text, 6000 // len(extra))}\n" for text in extra),
        "permissions": f"- The user allows the meaning of these to change: {allowed}\n" if allow else "",
    }
    room = LONGEST_PROMPT - len(template.substitute(parts, failures="").encode(errors="replace"))
    failures = fit(lambda limit: describe(findings, reproduce, limit, mask), max(room, 2000))
    whole = mask(template.substitute(parts, failures=failures))
    return fit(lambda limit: clip(whole, limit), LONGEST_PROMPT)


def fit(render: Callable[[int], str], size: int) -> str:
    """Give `render` fewer characters until its text is at most `size` bytes."""
    limit = size
    while (found := len((text := render(limit)).encode())) > size and limit > 100:
        limit = limit * size // found - 100
    return text


def blocked_because(message: str) -> str | None:
    """Return the agent's reason, if its last lines say that it is blocked."""
    return agent_report.read(message).blocked or None


def _section(title: str, body: str) -> str:
    return f"\n# {title}\n\n{body.strip()}\n" if body.strip() else ""


def _history(turns: Sequence[Turn], reproduce: Reproduce, mask: Mask) -> str:
    lines = []
    for turn in turns[-RECENT_TURNS:]:
        files = f" Files: {clip(', '.join(turn.files), 200)}." if turn.files else ""
        said = f' It said: "{clip(" ".join(turn.message.split()), 300)}"' if turn.message else ""
        lines.append(
            f"- Turn {turn.turn}: {FATES[turn.action]}. {clip(turn.summary, 300).rstrip('.')}.{files}{said}"
        )
    # Jobs end in any order, so the one that lost a clash need not be the last.
    latest = list(takewhile(lambda turn: turn.job, reversed(turns))) or turns[-1:]
    if last := next((turn for turn in latest if turn.action == "undone"), None):
        why = [finding for finding in last.findings if finding.kind not in ("red", "holdout")]
        lines.append(re.sub(r"(?m)^(#+) ", r"#\1 ", describe(why, reproduce, 3500, mask)))  # a level down
        lines.append(f"What was undone of turn {last.turn} (saved as refs/until/{last.saved}):")
        lines.append(fenced(clip(last.diff, 2000), "diff"))
    return "\n".join(lines)
