"""The words and figures that all reports share."""

import re
import shlex
import time
from collections.abc import Sequence

from pytest_until.events import MAX_NAMES, Activity, Finding, Finished, Started, Surveyed, Turn

ACTIONS = {
    "kept": "kept",
    "open": "no gain yet",
    "repair": "broke something",
    "sent-back": "sent back",
    "undone": "undone",
    "unchanged": "no change",
}
KINDS = {
    "red": "failing",
    "broken": "broken",
    "bent": "original fails",
    "objection": "objection",
    "holdout": "held out",
    "review": "reviewer",
}
KIND_MEANINGS = {
    "red": "This check fails",
    "broken": "This check passed at the start and fails now",
    "bent": "This check fails as it was written at the start",
    "objection": "A person should look at this change",
    "holdout": "Held-out tests fail",
    "review": "The reviewer objects to this change",
}
OLD = "old: the base fails in the same way"
NEW_MEANING = "changed test"
PACKAGES = "packages that came or changed"
QUESTIONS = {
    "blocked": "blocked",
    "set-aside": "set aside",
    "new-meaning": "changes a test",
    "proposal": "proposal",
}
REASONS = {
    "max-turns": "the cap on turns was reached",
    "stalled": "the last turns brought nothing new",
    "budget": "the budget is spent",
    "deadline": "the deadline came",
    "stop-file": "it was asked to stop",
    "done-file": "the agent said that it was done",
    "nothing-left": "nothing was left to improve",
    "agent-blocked": "the agent said that it is blocked",
    "interrupted": "it was interrupted",
    "tests-changed": "a test has a new meaning",
    "review": "the reviewer has not agreed to the change",
    "unfinished": "unverified work from an earlier run is waiting",
    "clash": "the work clashes with what you have changed since",
    "copy-differs": "the checks pass only in the agent's copy",
    "users-work": "the change takes out uncommitted work of yours",
}
# Reports choose their own colours for these.
TONES = {
    **dict.fromkeys(("verified", "kept"), "good"),
    **dict.fromkeys(
        ("needs-review", "blocked", "repair", "sent-back", "bent", "objection", "review"), "warn"
    ),
    **dict.fromkeys(("not-met", "error", "undone", "red", "broken", "holdout"), "bad"),
    **dict.fromkeys(("open", "unchanged", "running", "unfinished"), "quiet"),
}


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def length(names: Sequence[str]) -> str:
    """An event cuts its lists short, so a full one gives only a lower bound."""
    return f"{len(names):,}{'+' if len(names) == MAX_NAMES else ''}"


def duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{max(seconds, 0):.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    parts = {"h": minutes // 60, "m": minutes % 60} if minutes >= 60 else {"m": minutes, "s": rest}
    return " ".join(f"{number}{unit}" for unit, number in parts.items() if number)


def money(usd: float) -> str:
    return f"${usd:.4f}" if 0 < usd < 0.01 else f"${usd:,.2f}"


def moment(epoch: float) -> str:
    return time.strftime("%a %d %b %Y, %H:%M %Z", time.localtime(epoch))


def clock(epoch: float) -> str:
    return time.strftime("%H:%M:%S", time.localtime(epoch))


def some(names: Sequence[str], most: int, total: int = 0) -> str:
    """List the first names, and count the rest. `total` is for a list that was already cut."""
    rest = max(total, len(names)) - len(names[:most])
    bound = "at least " if not total and len(names) == MAX_NAMES else ""
    return ", ".join(names[:most]) + (f" and {bound}{rest:,} more" if rest else "")


def one_line(text: str, longest: int) -> str:
    """Join a text's lines. Of a long one both ends stay, since a caveat often comes last."""
    text = " ".join(text.split())
    if len(text) <= longest:
        return text
    head, tail = text[: longest * 2 // 3 + 1], text[-longest // 3 - 1 :]
    return f"{head.rpartition(' ')[0] or head[:-1]} ... {tail.partition(' ')[2] or tail[1:]}"


def ends(rows: Sequence[str], most: int) -> Sequence[str]:
    """Return at most `most` lines: the first, the last, and one that counts those between."""
    if len(rows) <= most:
        return rows
    head, tail = (most - 1) // 2, most // 2
    return [*rows[:head], f"[{len(rows) - head - tail:,} lines left out]", *rows[-tail:]]


def pieces(sentence: str) -> list[tuple[str, bool]]:
    """Split a sentence at its backticks. Each piece comes with whether it is code."""
    return [(piece, bool(index % 2)) for index, piece in enumerate(re.split("`([^`]+)`", sentence)) if piece]


def restore(name: str) -> str:
    return f"do-until restore {shlex.quote(name)}"


def place(finding: Finding) -> str:
    return f"{finding.path}:{finding.line}" if finding.path and finding.line else finding.path


def subject(finding: Finding) -> str:
    """Name what a finding is about. An objection is about a line, and the others about a check."""
    if finding.kind in ("objection", "review"):
        return place(finding) or finding.check
    return finding.check or place(finding)


def reviewer_test(finding: Finding, result: Finished) -> str:
    """Say what one of the reviewer's tests failed on."""
    if finding in result.findings:
        return "the reviewer's test, which fails on this change"
    return "the reviewer's test, which failed on an earlier attempt"


def mode(start: Started) -> str:
    return "loop" if start.mode == "converge" else start.mode


def turn_name(turn: Turn) -> str:
    name = f"turn {turn.turn}" if turn.turn else turn.focus
    return name if turn.job is None else f"{name}, job {turn.job}"


def action(turn: Turn) -> str:
    return "kept, unmeasured" if turn.action == "kept" and not turn.measured else ACTIONS[turn.action]


def plan(start: Started) -> list[tuple[str, str]]:
    """Return what was agreed before the first turn, as labels and values."""
    caps = [
        count(start.max_turns, "turn") if start.max_turns else "",
        f"{duration(start.timeout_s)} a turn" if start.timeout_s else "",
        "" if start.budget_usd is None else f"{money(start.budget_usd)} in all",
        f"{count(start.max_tokens, 'token')} in all" if start.max_tokens else "",
    ]
    rows = {
        "task": start.task,
        "base": start.base,
        "agent": start.agent,
        "works in": start.copy,
        "it may": start.permissions,
        "billing": start.billing,
        "reviewer": start.reviewer or "none",
        "caps": ", ".join(filter(None, caps)),
        "deadline": moment(start.deadline) if start.deadline else "",
        "focus": ", ".join(start.focus),
    }
    return [(label, value) for label, value in rows.items() if value]


def survey(found: Surveyed) -> str:
    guards = count(found.guard_count, "guard") if found.complete else "the other tests run later"
    parts = [f"{count(found.target_count, 'target')} to turn green", guards]
    if found.tolerated_count:
        parts.append(f"{found.tolerated_count:,} already red and tolerated")
    if found.skipped_count:
        parts.append(f"{count(found.skipped_count, 'test')} skipped here")
    return ", ".join(parts)


def counts(result: Finished) -> str:
    """Say how the last run of the checks went."""
    if not result.counts:
        return "not counted"
    failing = result.counts.get("failed") or any(
        f.kind in ("red", "broken", "holdout") for f in result.findings
    )
    green = ["green"] if result.counts.get("passed") and not failing and result.outcome != "error" else []
    numbers = {"passed": 0, **result.counts}
    return ", ".join(green + [f"{n:,} {name}" for name, n in numbers.items() if n or name == "passed"])


def left_out(result: Finished) -> list[tuple[str, str]]:
    """Return what the verdict does not cover, as labels and values."""
    rows = {
        "not run": result.not_run and f"{count(result.not_run, 'test')} outside the goal and its guards",
        "not judged": result.not_judged
        and f"these pass in your tree, and in no copy: {some(result.not_judged, 10)}",
        "not tested with the work": result.untested and f"you changed {some(result.untested, 10)} meanwhile",
        "taken as given": result.uncommitted_tests
        and f"the uncommitted edits to {some(result.uncommitted_tests, 10)}",
    }
    return [(label, value) for label, value in rows.items() if value]


def reviewed(result: Finished) -> str:
    if result.reviewed:
        return "the change was reviewed"
    return "the change was not reviewed" if result.files or result.commits else "nothing was reviewed"


def totals(result: Finished) -> list[str]:
    """Return what a run used. What is not known is left out."""
    return [
        *([count(result.turns, "turn")] if result.turns else []),
        *([] if result.cost_usd is None else [money(result.cost_usd)]),
        *([count(result.tokens, "token")] if result.tokens and result.cost_usd is None else []),
        duration(result.seconds),
    ]


def ending(result: Finished) -> str:
    """Return the outcome, with the reason unless that goes without saying."""
    outcome = result.outcome + (", self-reported" if result.self_reported else "")
    return outcome if result.reason in ("green", "gate") else f"{outcome} ({result.reason})"


def how_far(now: Activity) -> str:
    total = f"of {now.total:,}" if now.total else "so far"
    return "" if now.done is None else f" ({now.done:,} {total})"


def label(kind: str) -> str:
    """Return how the line of a finding begins."""
    return f"{KINDS[kind].upper()} "
