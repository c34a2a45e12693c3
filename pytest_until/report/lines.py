"""What each event says at a terminal or in a log."""

import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

from pytest_until.events import (
    Activity,
    Event,
    Finding,
    Finished,
    Note,
    Question,
    Started,
    Surveyed,
    TestChange,
    Turn,
    TurnStarted,
)
from pytest_until.report import changed_tests, held_out, words
from pytest_until.report.run import spent_after
from pytest_until.support.masking import printable

CI_COMMAND = re.compile(r"^(\s*:)(?=:)|(##)(?=(?:vso)?\[)", re.IGNORECASE)
DIFF_TONES = {"+": "good", "-": "bad", "@": "quiet"}
MOST_NAMES, MOST_ITEMS, MOST_DETAILS = 3, 10, 3
# A run of one turn fits on a screen, and so does any ending. Changed tests get the lines that are left.
SCREEN_LINES, SPRINT_ENDING_LINES, LEAST_FOR_CHANGED_TESTS, MOST_OF_A_SIDE = 35, 20, 3, 4
DETAIL_LINES, DIFF_LINES, MESSAGE_LINES, BRIEF_MESSAGE_LINES = 15, 20, 7, 3
LONGEST_CODE, LONGEST_SENTENCE, AROUND_A_DIFFERENCE = 200, 400, 35


class Line(NamedTuple):
    """`lead` is coloured by `tone`. With `rule`, it is a title, centred in a row of that character."""

    lead: str
    rest: str = ""
    tone: str = ""
    rule: str = ""

    def parts(self, width: int) -> tuple[str, str]:
        if self.rule and len(self.lead) + 4 <= width:
            return f" {self.lead} ".center(width, self.rule), ""
        return self.lead, self.rest


def inert(text: str) -> str:
    """Return text that neither a terminal nor a CI runner would take for a command."""
    return "\n".join(CI_COMMAND.sub(r"\g<0> ", line) for line in printable(text).split("\n"))


def ending_text(result: Finished, *, name_held_out: bool = False) -> str:
    """Return a run's ending as plain text: the outcome first, and no traceback or diff."""
    narrator = Narrator()
    *body, outcome = narrator.ending(result if name_held_out else held_out.unnamed(result))
    lines = (outcome, *body, *narrator.reviewer_tests(result))
    return "\n".join(printable(line.lead + line.rest) for line in lines)


@dataclass
class Narrator:
    """Turns events into lines. It remembers the mode, the cost so far, and how much it has said."""

    verbosity: int = 0
    mode: str = ""
    spent_usd: float | None = None
    height: int = 0

    def lines(self, event: Event) -> list[Line]:
        self.spent_usd = spent_after(event, self.spent_usd)
        lines = self._lines(event)
        self.height += _height(lines)
        return lines

    def progress(self, now: Activity) -> Line:
        """Say what is going on, where there is no live view."""
        self.height += 1
        return Line("... ", words.one_line(now.text, 100) + words.how_far(now))

    def _lines(self, event: Event) -> list[Line]:
        match event:
            case Started():
                self.mode = event.mode
                return list(self._plan(event))
            case Surveyed() if self.verbosity >= 0 and self.mode != "gate":  # a gate turns nothing green
                return list(self._survey(event))
            case TurnStarted() if self.verbosity > 0:
                return [Line(f"turn {event.turn}", f" starts: {event.focus}", "quiet")]
            case Turn():
                return list(self._turn(event))
            case Note():
                return [Line("", event.text)]
            case Finished() if self.verbosity >= 0:
                return [*self._evidence(event), *self.reviewer_tests(event), Line(""), *self.ending(event)]
            case Finished():
                return self.ending(event)
        return []

    def ending(self, result: Finished) -> list[Line]:
        """Say what needs a decision, what was gained, what was left, and what to do next."""
        questions = list(self._listed([self._question(question) for question in result.questions]))
        rest = [
            *self._doubts(result),
            *self._gains(result),
            *self._listed([Line("found: ", self._sentence(text), "warn") for text in result.found]),
            *self._facts(result),
            *self._close(result),
        ]
        screen = SCREEN_LINES - 1 - (self.height if result.turns == 1 else 0)
        room = (SPRINT_ENDING_LINES if self.mode == "sprint" else screen) - _height([*questions, *rest])
        changes = changed_tests.new_meanings(result)
        changes = changes if self.verbosity > 0 else changed_tests.grouped(changes)
        return [*questions, *self._changed_tests(changes, max(room, LEAST_FOR_CHANGED_TESTS)), *rest]

    def reviewer_tests(self, result: Finished) -> Iterator[Line]:
        """Show each test whole and unindented, so that it can be pasted."""
        tests = result.reviewer_tests
        most = self._most(MOST_DETAILS, tests)
        for finding in tests[:most]:
            yield Line(words.reviewer_test(finding, result), tone="warn", rule="-")
            yield Line("", finding.test.rstrip())
        if most < len(tests):
            yield Line(f"and {len(tests) - most:,} more tests, in `do-until report-html`", tone="quiet")

    def _close(self, result: Finished) -> Iterator[Line]:
        if result.summary:
            yield Line(result.summary, tone="strong")
        if result.waiting:
            yield Line("waiting: ", result.waiting, "warn")
        for step in result.next_steps:
            yield Line("next: ", step, "quiet")
        # After a success, the turns' own lines are enough of a way back.
        saved = () if result.outcome == "verified" else result.saved
        named = " ".join([*result.next_steps, *(question.saved for question in result.questions)])
        unnamed = [name for name in saved if name not in named and name != result.waiting]
        for name in unnamed[-self._most(MOST_NAMES, unnamed) :]:
            yield Line("saved: ", words.restore(name), "quiet")
        title = f"{words.ending(result)}: {', '.join(words.totals(result))}"
        yield Line(title, tone=words.TONES[result.outcome], rule="=" if self.verbosity >= 0 else "")

    def _most(self, usual: int, items: Sequence[object]) -> int:
        return len(items) if self.verbosity > 0 else usual

    def _names(self, names: Sequence[str], total: int = 0, usual: int = MOST_NAMES) -> str:
        return words.some(names, self._most(usual, names), total)

    def _sentence(self, text: str) -> str:
        return words.one_line(text, self._most(LONGEST_SENTENCE, text))

    def _listed(self, lines: Sequence[Line], usual: int = MOST_ITEMS) -> Iterator[Line]:
        yield from lines[: (most := self._most(usual, lines))]
        if most < len(lines):
            yield Line(f"and {len(lines) - most:,} more, in `do-until report-html`", tone="quiet")

    def _plan(self, start: Started) -> Iterator[Line]:
        # Even -q says who will run, and what it may cost.
        if self.verbosity >= 0:
            yield Line(f"until: {words.mode(start)} starts", tone="strong", rule="=")
        for label, value in words.plan(start):
            if label == "deadline" and start.deadline and start.deadline > time.time():
                value += f" (in {words.duration(start.deadline - time.time())})"
            yield Line(f"{label}: ", self._sentence(value) if label == "task" else value, "quiet")

    def _survey(self, found: Surveyed) -> Iterator[Line]:
        yield Line("start: ", f"{words.survey(found)} ({words.duration(found.seconds)})", "quiet")
        if found.targets:
            yield Line("targets: ", self._names(found.targets, found.target_count), "quiet")
        if found.flaky:
            yield Line("flaky: ", self._names(found.flaky), "warn")
        yield Line("")

    def _turn(self, turn: Turn) -> Iterator[Line]:
        if self.verbosity > 0 and turn.message:
            yield Line("  the agent said: ", turn.message.strip().replace("\n", "\n    "), "quiet")
        figures = [words.duration(turn.agent_seconds + turn.judge_seconds)]
        if self.spent_usd is not None:
            figures.append(f"{words.money(self.spent_usd)} so far")
        lead = f"{words.turn_name(turn)}: {words.action(turn)}"
        yield Line(lead, f" - {turn.summary} [{', '.join(figures)}]", words.TONES[turn.action])
        if self.verbosity >= 0:
            yield from self._turn_details(turn)
        if turn.taken_out:
            yield Line("  taken out: ", self._names(turn.taken_out, usual=MOST_ITEMS), "quiet")
        if turn.saved:
            yield Line("  to get it back: ", words.restore(turn.saved), "quiet")

    def _turn_details(self, turn: Turn) -> Iterator[Line]:
        if turn.commit and turn.subject:
            yield Line(f"  commit {turn.commit[:7]}: ", turn.subject, "good")
        if unnamed := [name for name in turn.gained if name not in turn.summary]:
            yield Line("  green: ", self._names(unnamed), "good")
        if turn.action == "undone" and (changes := changed_tests.new_meanings(turn)):
            yield Line("  changed tests: ", self._names([change.check for change in changes]), "warn")
        # The ending lists what is still red; here, only why a change was not taken.
        reasons = [f for f in changed_tests.other_findings(turn) if f.kind != "red" or self.verbosity > 0]
        # A turn keeps only its first findings, and its summary has the count.
        yield from (self._finding(finding, "  ") for finding in reasons[: self._most(MOST_NAMES, reasons)])
        if self.verbosity > 0 and turn.files:
            yield Line("  changed: ", self._names(turn.files), "quiet")

    def _finding(self, finding: Finding, indent: str = "") -> Line:
        # A reviewer's reason is prose. After its first line, a failure's message is data.
        message = finding.message if finding.kind == "review" else finding.message.strip().partition("\n")[0]
        said = " - ".join(filter(None, (words.subject(finding), self._sentence(message))))
        old = f" ({words.OLD})" if finding.old else ""
        return Line(f"{indent}{words.label(finding.kind)}", said + old, words.TONES[finding.kind])

    def _evidence(self, result: Finished) -> Iterator[Line]:
        findings = changed_tests.other_findings(result)
        # The start's version of a test is no longer in the tree, so its traceback leads nowhere.
        detailed = [f for f in findings if f.detail.strip() and (f.kind != "bent" or self.verbosity > 0)]
        for finding in detailed[: self._most(MOST_DETAILS, detailed)]:
            rows = finding.detail.strip("\n").split("\n")
            yield Line(
                words.subject(finding) or words.KINDS[finding.kind], "", words.TONES[finding.kind], "_"
            )
            yield Line("", "\n".join(words.ends(rows, self._most(DETAIL_LINES, rows))))
        if result.proposed_diff and (self.verbosity > 0 or not changed_tests.new_meanings(result)):
            yield Line("the change that waits for your review", tone="warn", rule="-")
            diff = [Line(row, tone=DIFF_TONES.get(row[:1], "")) for row in result.proposed_diff.splitlines()]
            yield from self._listed(diff, DIFF_LINES)

    def _question(self, question: Question) -> Line:
        said = ": ".join(filter(None, (words.one_line(question.item, 120), self._sentence(question.why))))
        way_back = f" (`{words.restore(question.saved)}`)" if question.saved else ""
        return Line(f"{words.QUESTIONS[question.kind].upper()} ", said + way_back, "warn")

    def _doubts(self, result: Finished) -> Iterator[Line]:
        is_told = any(q.kind == "new-meaning" or result.declared in q.why for q in result.questions)
        if result.declared and not is_told:
            yield Line("the agent's reason: ", self._sentence(result.declared), "warn")
        yield from self._listed([self._finding(finding) for finding in changed_tests.other_findings(result)])

    def _changed_tests(self, changes: Sequence[TestChange], room: int) -> Iterator[Line]:
        """Show old above new if there is room, and else both on the line that names the test."""
        lead, a_side = f"{words.NEW_MEANING.upper()} ", (room // max(len(changes), 1) - 1) // 2
        if a_side < 1 and self.verbosity <= 0:
            most = room if len(changes) <= room else room - 1
            yield from (
                Line(lead, f"{change.check} - {_in_brief(change)}", "warn") for change in changes[:most]
            )
            if others := [change.check.rpartition("::")[2] for change in changes[most:]]:
                yield Line(lead, f"also {words.some(others, MOST_ITEMS)}; see `do-until report-html`", "warn")
            return
        for change in changes:
            yield Line(lead, f"{change.check} - {self._sentence(change.what)}", "warn")
            for sign, rows in zip("-+", changed_tests.sides(change), strict=True):
                for row in rows if self.verbosity > 0 else _first_rows(rows, min(a_side, MOST_OF_A_SIDE)):
                    yield Line(f"  {sign} {row}", tone=DIFF_TONES[sign])

    def _gains(self, result: Finished) -> Iterator[Line]:
        commits = []
        for commit in result.commits:
            why = f"proof: {self._names(commit.proof, usual=2)}" if commit.proof else commit.evidence
            said = " - ".join(filter(None, (commit.subject, self._sentence(why))))
            commits.append(Line(f"commit {commit.id[:7]}: ", said, "good"))
        yield from self._listed(commits)
        yield from self._listed([Line("better: ", sentence, "good") for sentence in result.improvements])
        if result.proof and not result.commits:
            yield Line(
                "proof: ", f"red without the change, green with it: {self._names(result.proof)}", "good"
            )
        for label, names in changed_tests.harmless(result).items():
            yield Line(f"{label}: ", self._names(names), "quiet")

    def _facts(self, result: Finished) -> Iterator[Line]:
        if result.flaky:
            yield Line("flaky: ", self._names(result.flaky, usual=MOST_ITEMS), "warn")
        if result.tolerated:
            yield Line("red, and tolerated: ", self._names(result.tolerated, usual=MOST_ITEMS), "quiet")
        for label, value in words.left_out(result):
            yield Line(f"{label}: ", value, "warn")
        if result.packages:
            yield Line(f"{words.PACKAGES}: ", self._names(result.packages, usual=MOST_ITEMS), "warn")
        if result.files and self.verbosity >= 0 and not result.commits:
            yield Line("changed: ", self._names(result.files), "quiet")
        if result.branch:
            yield Line("branch: ", result.branch, "quiet")
        if rows := _message_rows(result):
            crowded = self.mode == "sprint" or changed_tests.new_meanings(result)
            most = self._most(BRIEF_MESSAGE_LINES if crowded else MESSAGE_LINES, rows)
            yield Line("the agent said: ", "\n  ".join(map(self._sentence, words.ends(rows, most))), "quiet")
        yield Line("checks: ", f"{words.counts(result)}; {words.reviewed(result)}", "quiet")


def _height(lines: Sequence[Line]) -> int:
    return sum((line.lead + line.rest).count("\n") + 1 for line in lines)


def _first_rows(rows: Sequence[str], most: int) -> list[str]:
    shown = [row if len(row) <= LONGEST_CODE else words.one_line(row, LONGEST_CODE) for row in rows[:most]]
    if len(rows) > most:
        shown[-1] += f"  [and {words.count(len(rows) - most, 'more line')}]"
    return shown


def _in_brief(change: TestChange) -> str:
    """Show both sides around their first difference."""
    old, new = ("; ".join(row.strip() for row in rows) for rows in changed_tests.sides(change))
    if not (old and new):
        return words.one_line(change.what, LONGEST_CODE)
    same = next((n for n, (a, b) in enumerate(zip_longest(old, new)) if a != b), 0)
    start, end = max(same - AROUND_A_DIFFERENCE, 0), same + AROUND_A_DIFFERENCE // 2
    return "  ->  ".join(
        "..." * (start > 0) + text[start:end] + "..." * (end < len(text)) for text in (old, new)
    )


def _message_rows(result: Finished) -> list[str]:
    """Return the lines of the agent's last message, without those that are shown apart."""
    apart = tuple(f" {text}" for text in (result.declared, *result.found) if text)
    return [row for row in map(str.strip, result.message.splitlines()) if row and not row.endswith(apart)]
