"""A run's summary as GitHub-flavoured Markdown, for a pull request or a job summary."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_until.events import Commit, Finding, Question, TestChange, Turn
from pytest_until.report import changed_tests, words
from pytest_until.report.overview import Overview
from pytest_until.support.markdown import bullets, fenced
from pytest_until.support.masking import clip

LONGEST = 60_000  # GitHub takes 65,536 characters in a pull request's description
MOST_ITEMS, MOST_DETAILS, LONGEST_TEXT, LONGEST_DETAIL, LONGEST_DIFF = 20, 3, 400, 1500, 10_000
MOST_OF_A_NIGHT = 60  # of its commits, and of its questions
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
    yield from _decisions(overview)
    for finding in result.reviewer_tests[:MOST_ITEMS]:
        title = words.reviewer_test(finding, result).capitalize()
        yield f"### {title}\n\n{_prose(finding.message)}\n\n{_fenced(finding.test, LONGEST_DIFF, 'python')}"
    yield from _gains(overview)
    yield from _section("What the agent found and left", [_sentence(fault) for fault in result.found])
    if result.message.strip():
        wrapped = "\n".join(textwrap.fill(row, 100) for row in clip(result.message, 3000).splitlines())
        yield f"### The agent's last message\n\n{fenced(wrapped.strip(), 'text')}"
    yield from _section("The run", list(_facts(overview)))
    yield from _section("Next", [_sentence(step) for step in result.next_steps])
    yield from _section("Flaky", [_code(name) for name in result.flaky])
    yield from _section("Red at the start, and tolerated", [_code(name) for name in result.tolerated])
    yield from _section(
        "Not covered", [_sentence(f"{label}: {value}") for label, value in words.left_out(result)]
    )
    yield from _section("Refused attempts", [_refusal(turn) for turn in overview.refused])
    named = {turn.saved for turn in overview.refused}
    yield from _section("Saved", [_code(words.restore(name)) for name in result.saved if name not in named])
    if run.turns:
        rows = ["| Turn | Focus | Result | Why | Cost |", "|--:|---|---|---|--:|", *map(_row, run.turns)]
        yield _folded("Every turn", "\n".join(rows))


def _decisions(overview: Overview) -> Iterator[str]:
    result = overview.result
    items = [
        *map(_question, result.questions),
        *map(_changed_test, overview.changed_tests),
        *map(_finding, overview.findings),
    ]
    most = MOST_ITEMS + min(len(result.questions), MOST_OF_A_NIGHT)
    yield from _section("What needs a decision", items, most)
    if result.declared:
        yield f"The agent's reason: {_sentence(result.declared)}"
    for finding in [each for each in overview.findings if each.detail and each.kind != "bent"][:MOST_DETAILS]:
        title = _code(words.subject(finding) or words.KINDS[finding.kind])
        yield f"{title}\n\n{_fenced(finding.detail, LONGEST_DETAIL)}"
    if result.proposed_diff:
        yield _folded("The change that waits for review", _fenced(result.proposed_diff, LONGEST_DIFF, "diff"))


def _gains(overview: Overview) -> Iterator[str]:
    result = overview.result
    yield from _section(
        "What was fixed or added", [_commit(each) for each in result.commits], MOST_OF_A_NIGHT
    )
    yield from _section("What got better", [_prose(sentence) for sentence in result.improvements])
    if not result.commits:
        yield from _section(
            "Proof: red without the change, green with it", [_code(name) for name in result.proof]
        )
    for label, names in changed_tests.harmless(result).items():
        yield from _section(label.capitalize(), [_code(name) for name in names])
    yield from _section("Kept, but not measured", [_turn(turn) for turn in overview.unmeasured])


def _facts(overview: Overview) -> Iterator[str]:
    result, start = overview.result, overview.run.start
    if overview.run.result:
        yield f"Checks: {_prose(words.counts(result))}; {words.reviewed(result)}"
    named = {"task": start.task, "base": start.base, "branch": result.branch}
    for label, value in (*named.items(), (words.PACKAGES, words.some(result.packages, MOST_ITEMS))):
        if value:
            yield f"{label.capitalize()}: {_code(value)}"
    yield " · ".join([words.mode(start).capitalize(), *words.totals(result)])


def _section(title: str, items: Sequence[str], most: int = MOST_ITEMS) -> Iterator[str]:
    if items:
        yield f"### {title}\n\n{bullets(items, most)}"


def _question(question: Question) -> str:
    said = ": ".join(_sentence(text, LONGEST_TEXT) for text in (question.item, question.why) if text)
    way_back = f" ({_code(words.restore(question.saved))})" if question.saved else ""
    return f"**{words.QUESTIONS[question.kind].capitalize()}**: {said}{way_back}"


def _changed_test(change: TestChange) -> str:
    title = (
        f"**{words.NEW_MEANING.capitalize()}** {_code(change.check)}: {_sentence(change.what, LONGEST_TEXT)}"
    )
    diff = changed_tests.as_diff(change)
    return f"{title}\n{textwrap.indent(_fenced(diff, LONGEST_DETAIL // 2, 'diff'), '  ')}" if diff else title


def _commit(commit: Commit) -> str:
    proof = words.some([_code(name) for name in commit.proof], MOST_DETAILS)
    why = f"Red before it, green with it: {proof}" if proof else _prose(commit.evidence)
    return f"{_prose(commit.id[:7])} {_sentence(commit.subject, LONGEST_TEXT)}" + (why and f"\n  - {why}")


def _finding(finding: Finding) -> str:
    subject = words.subject(finding)
    named, old = f" {_code(subject)}" if subject else "", f" ({words.OLD})" if finding.old else ""
    return f"**{words.KINDS[finding.kind].capitalize()}**{named}: {_prose(finding.message)}{old}"


def _turn(turn: Turn) -> str:
    return f"{words.turn_name(turn).capitalize()}: {_prose(turn.summary)}"


def _refusal(turn: Turn) -> str:
    return _turn(turn) + (f" ({_code(words.restore(turn.saved))})" if turn.saved else "")


def _row(turn: Turn) -> str:
    cost = "" if turn.cost_usd is None else words.money(turn.cost_usd)
    return f"| {turn.turn} | {_prose(turn.focus)} | {words.action(turn)} | {_prose(turn.summary)} | {cost} |"


def _folded(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"


def _prose(text: str) -> str:
    return _escaped(words.one_line(text, LONGEST_TEXT))


def _escaped(text: str) -> str:
    # A backslash does not stop @name from notifying someone; a zero-width space does.
    return MARKUP.sub(r"\\\g<0>", text).replace("@", "@&#8203;")


def _sentence(text: str, longest: int = LONGEST_DETAIL) -> str:
    pieces = words.pieces(words.one_line(text, longest))
    return "".join(_code(piece, LONGEST_DETAIL) if is_code else _escaped(piece) for piece, is_code in pieces)


def _code(text: str, longest: int = LONGEST_TEXT) -> str:
    text = words.one_line(text, longest)
    ticks = max(re.findall("`*", text)) + "`"  # one more than its longest run
    gap = " " if "`" in text else ""
    return f"{ticks}{gap}{text}{gap}{ticks}"


def _fenced(text: str, longest: int, language: str = "text") -> str:
    return fenced(clip(text, longest).rstrip(), language)
