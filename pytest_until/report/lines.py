"""What each event says at a terminal or in a log."""

import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pytest_until.events import Event, Finding, Finished, Note, Started, Surveyed, Turn, TurnStarted
from pytest_until.report import words
from pytest_until.support.masking import printable

CI_COMMAND = re.compile(r"^(\s*:)(?=:)|(##)(?=(?:vso)?\[)", re.IGNORECASE)
DIFF_TONES = {"+": "good", "-": "bad", "@": "quiet"}
MOST_NAMES, MOST_FINDINGS, MOST_DETAILS, MOST_DIFF_LINES = 3, 20, 3, 80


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


@dataclass
class Narrator:
    """Turns events into lines. It remembers the mode, and the cost so far."""

    verbosity: int = 0
    mode: str = ""
    spent_usd: float | None = None

    def lines(self, event: Event) -> list[Line]:
        match event:
            case Started():
                self.mode = event.mode
                return list(self._plan(event))
            case Surveyed() if self.verbosity >= 0 and self.mode != "gate":  # a gate turns nothing green
                return list(self._survey(event))
            case TurnStarted() if self.verbosity > 0:
                return [Line(f"turn {event.turn}", f" starts: {event.focus}", "quiet")]
            case Turn():
                if event.cost_usd is not None:
                    self.spent_usd = (self.spent_usd or 0) + event.cost_usd
                return list(self._turn(event))
            case Note():
                return [Line("", event.text)]
            case Finished():
                return list(self._ending(event))
        return []

    def _most(self, usual: int, items: Sequence[object]) -> int:
        return len(items) if self.verbosity > 0 else usual

    def _names(self, names: Sequence[str], total: int = 0) -> str:
        return words.some(names, self._most(MOST_NAMES, names), total)

    def _plan(self, start: Started) -> Iterator[Line]:
        # Even -q says who will run, and what it may cost.
        if self.verbosity >= 0:
            yield Line(f"until: {start.mode} starts", tone="strong", rule="=")
        for label, value in words.plan(start):
            if label == "deadline" and start.deadline and start.deadline > time.time():
                value += f" (in {words.duration(start.deadline - time.time())})"
            yield Line(f"{label}: ", value, "quiet")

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
            if unnamed := [name for name in turn.gained if name not in turn.summary]:
                yield Line("  green: ", self._names(unnamed), "good")
            # The ending lists what is still red; here, only why a change was not taken.
            reasons = [f for f in turn.findings if f.kind != "red" or self.verbosity > 0]
            # A turn keeps only its first findings, and its summary has the count.
            yield from self._findings(reasons[: self._most(MOST_NAMES, reasons)], MOST_NAMES, "  ")
        if self.verbosity > 0 and turn.files:
            yield Line("  changed: ", self._names(turn.files), "quiet")
        if turn.saved:
            yield Line("  to get it back: ", words.restore(turn.saved), "quiet")

    def _findings(self, findings: Sequence[Finding], usual: int, indent: str = "") -> Iterator[Line]:
        shown = findings[: self._most(usual, findings)]
        for finding in shown:
            said = filter(None, (words.subject(finding), finding.message.strip().partition("\n")[0]))
            lead = f"{indent}{words.KINDS[finding.kind].upper()} "
            yield Line(lead, " - ".join(said), words.TONES[finding.kind])
        if len(shown) < len(findings):
            yield Line(f"{indent}and {len(findings) - len(shown):,} more (-v lists them)", tone="quiet")

    def _ending(self, result: Finished) -> Iterator[Line]:
        if self.verbosity >= 0:
            yield from self._evidence(result)
            yield Line("")
        yield from self._findings(result.findings, MOST_FINDINGS)
        for improvement in result.improvements[: self._most(MOST_FINDINGS, result.improvements)]:
            yield Line("better: ", improvement, "good")
        if result.proof:
            yield Line("proof: ", f"red at the start and green now: {self._names(result.proof)}", "good")
        if result.flaky:
            yield Line("flaky: ", words.some(result.flaky, self._most(MOST_FINDINGS, result.flaky)), "warn")
        for label, names in (("red, and tolerated: ", result.tolerated), ("changed: ", result.files)):
            if names and self.verbosity >= 0:
                yield Line(label, self._names(names), "quiet")
        if result.summary:
            yield Line(result.summary, tone="strong")
        for step in result.next_steps:
            yield Line("next: ", step, "quiet")
        # After a success, the turns' own lines are enough of a way back.
        saved = () if result.outcome == "verified" else result.saved
        unnamed = [name for name in saved if not any(name in step for step in result.next_steps)]
        for name in unnamed[-self._most(MOST_NAMES, unnamed) :]:
            yield Line("saved: ", words.restore(name), "quiet")
        title = f"{words.ending(result)}: {', '.join(words.totals(result))}"
        yield Line(title, tone=words.TONES[result.outcome], rule="=" if self.verbosity >= 0 else "")

    def _evidence(self, result: Finished) -> Iterator[Line]:
        detailed = [finding for finding in result.findings if finding.detail.strip()]
        for finding in detailed[: self._most(MOST_DETAILS, detailed)]:
            yield Line(words.subject(finding), tone=words.TONES[finding.kind], rule="_")
            yield Line("", finding.detail.strip("\n"))
        if diff := result.proposed_diff.splitlines():
            shown = diff[: self._most(MOST_DIFF_LINES, diff)]
            yield Line("the change that waits for your review", tone="warn", rule="-")
            yield from (Line(row, tone=DIFF_TONES.get(row[:1], "")) for row in shown)
            if len(shown) < len(diff):
                yield Line(f"and {words.count(len(diff) - len(shown), 'more line')}", tone="quiet")
