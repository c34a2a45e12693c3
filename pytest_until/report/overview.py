"""The top of a written report: what happened, and what needs a person."""

from dataclasses import dataclass
from pathlib import Path

from pytest_until.events import Finding, Finished, TestChange, Turn
from pytest_until.history import History
from pytest_until.report import changed_tests
from pytest_until.report.ending import Ending, Landing, finished
from pytest_until.report.run import Run

TITLES = {
    "verified": "Verified",
    "not-met": "Not met",
    "needs-review": "Needs your review",
    "blocked": "Blocked",
    "error": "No verdict",
    "running": "Still running",
    "unfinished": "Stopped without a verdict",
}
NO_RESULT = {
    "running": "This is how far it has come. There is no verdict yet.",
    "unfinished": "Its process ended before it could record a result. This is how far it came.",
}


@dataclass(frozen=True)
class Overview:
    run: Run
    state: str  # an outcome, or a key of NO_RESULT
    result: Finished  # for a run that has none, what its turns add up to

    @classmethod
    def read(cls, journal: Path, *, name_held_out: bool = True) -> "Overview":
        run = Run.read(journal, name_held_out=name_held_out)
        if run.result:
            return cls(run, run.result.outcome, run.result)
        state = "running" if run.alive() else "unfinished"
        so_far = finished(
            History(tuple(run.turns), run.spent_usd),
            Ending(outcome="error", reason="", summary=NO_RESULT[state]),
            Landing(),
            seconds=run.changed - (run.first_began or run.began),
        )
        return cls(run, state, so_far)

    @property
    def title(self) -> str:
        return TITLES[self.state] + (", by the agent's own report" if self.result.self_reported else "")

    @property
    def project(self) -> str:
        return Path(self.run.start.root).name

    @property
    def headline(self) -> str:
        return self.result.summary.partition("\n")[0]

    @property
    def small_print(self) -> str:
        """An error's summary goes on with the output of whatever failed."""
        return self.result.summary.partition("\n")[2].strip("\n")

    @property
    def kept(self) -> list[Turn]:
        return [turn for turn in self.run.turns if turn.action == "kept"]

    @property
    def unmeasured(self) -> list[Turn]:
        return [turn for turn in self.kept if not turn.measured]

    @property
    def refused(self) -> list[Turn]:
        return [turn for turn in self.run.turns if turn.action == "undone"]

    @property
    def changed_tests(self) -> list[TestChange]:
        return changed_tests.new_meanings(self.result)

    @property
    def findings(self) -> list[Finding]:
        return changed_tests.other_findings(self.result)

    @property
    def needs_person(self) -> bool:
        result = self.result
        doubts = (
            result.questions,
            self.changed_tests,
            result.findings,
            result.found,
            result.flaky,
            self.unmeasured,
        )
        return self.state not in ("verified", "running") or result.self_reported or any(doubts)
