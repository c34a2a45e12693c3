"""A run's summary as GitHub-flavoured Markdown, for a pull request or a job summary."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_until.events import Finding, Turn
from pytest_until.guidance.evidence import fenced
from pytest_until.report import words
from pytest_until.report.overview import Overview
from pytest_until.support.masking import clip

LONGEST = 60_000  # GitHub takes 65,536 characters in a pull request's description
MOST_ITEMS, MOST_DETAILS, LONGEST_TEXT, LONGEST_DETAIL, LONGEST_DIFF = 20, 3, 400, 1500, 10_000
MARKUP = re.compile(r"[\\`*\[\]<>&|~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|:(?=[\w+-]+:|//)|(?<=www)\.")


def render(journal: Path, *, name_held_out: bool = True) -> str:
    text = ""
    for block in _blocks(Overview.read(journal, name_held_out=name_held_out)):
        if len(text) + len(block) > LONGEST:
            return text + "The rest is left out; `do-until report-html` shows it all.\n"
        text += block + "\n\n"
    return text.rstrip() + "\n"


def _blocks(overview: Overview) -> Iterator[str]:
    result, run = overview.result, overview.run
    yield f"## pytest-until: {overview.title}"
    yield _sentence(overview.headline)
    if overview.small_print:
        yield _fenced(overview.small_print, LONGEST_DETAIL)
    facts = [
        f"{label}: {_code(value)}" for label, value in words.plan(run.start) if label in ("task", "base")
    ]
    yield " · ".join([run.start.mode, *facts, *words.totals(result)])
    yield from _section("What needs a person", [_finding(finding) for finding in result.findings])
    for finding in [finding for finding in result.findings if finding.detail][:MOST_DETAILS]:
        yield f"{_code(words.subject(finding))}\n\n{_fenced(finding.detail, LONGEST_DETAIL)}"
    if result.proposed_diff:
        yield _folded("The change that waits for review", _fenced(result.proposed_diff, LONGEST_DIFF, "diff"))
    yield from _section("Next", [_sentence(step) for step in result.next_steps])
    yield from _section("What got better", [_prose(sentence) for sentence in result.improvements])
    yield from _section("Proof: red at the start, green now", [_code(name) for name in result.proof])
    yield from _section("Kept, but not measured", [_turn(turn) for turn in overview.unmeasured])
    yield from _section("Flaky", [_code(name) for name in result.flaky])
    yield from _section("Red at the start, and tolerated", [_code(name) for name in result.tolerated])
    yield from _section("Refused attempts", [_refusal(turn) for turn in overview.refused])
    named = {turn.saved for turn in overview.refused}
    yield from _section("Saved", [_code(words.restore(name)) for name in result.saved if name not in named])
    if run.turns:
        rows = ["| Turn | Focus | Result | Why | Cost |", "|--:|---|---|---|--:|", *map(_row, run.turns)]
        yield _folded("Every turn", "\n".join(rows))


def _section(title: str, items: Sequence[str]) -> Iterator[str]:
    if items:
        more = [f"and {len(items) - MOST_ITEMS:,} more"] if len(items) > MOST_ITEMS else []
        yield f"### {title}\n\n" + "\n".join(f"- {item}" for item in [*items[:MOST_ITEMS], *more])


def _finding(finding: Finding) -> str:
    subject = words.subject(finding)
    named = f" {_code(subject)}" if subject else ""
    return f"**{words.KINDS[finding.kind].capitalize()}**{named}: {_prose(finding.message)}"


def _turn(turn: Turn) -> str:
    return f"{words.turn_name(turn).capitalize()}: {_prose(turn.summary)}"


def _refusal(turn: Turn) -> str:
    return _turn(turn) + (f" ({_code(words.restore(turn.saved))})" if turn.saved else "")


def _row(turn: Turn) -> str:
    cost = "" if turn.cost_usd is None else words.money(turn.cost_usd)
    return f"| {turn.turn} | {_prose(turn.focus)} | {words.action(turn)} | {_prose(turn.summary)} | {cost} |"


def _folded(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"


def _one_line(text: str, longest: int) -> str:
    return " ".join(clip(text, longest).split())


def _prose(text: str) -> str:
    return _escaped(_one_line(text, LONGEST_TEXT))


def _escaped(text: str) -> str:
    # A backslash does not stop @name from notifying someone; a zero-width space does.
    return MARKUP.sub(r"\\\g<0>", text).replace("@", "@&#8203;")


def _sentence(text: str) -> str:
    pieces = words.pieces(_one_line(text, LONGEST_DETAIL))
    return "".join(_code(piece, LONGEST_DETAIL) if is_code else _escaped(piece) for piece, is_code in pieces)


def _code(text: str, longest: int = LONGEST_TEXT) -> str:
    text = _one_line(text, longest)
    ticks = max(re.findall("`*", text)) + "`"  # one more than its longest run
    gap = " " if "`" in text else ""
    return f"{ticks}{gap}{text}{gap}{ticks}"


def _fenced(text: str, longest: int, language: str = "text") -> str:
    return fenced(clip(text, longest).rstrip(), language)
