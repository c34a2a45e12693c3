"""The top of a written report: what happened, and what needs a person."""

from dataclasses import dataclass
from pathlib import Path

from pytest_until.events import Finished, Turn
from pytest_until.report import held_out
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
        run = Run.read(journal)
        if run.result:
            return cls(run, run.result.outcome, run.result if name_held_out else held_out.unnamed(run.result))
        state = "running" if run.alive() else "unfinished"
        turns = len({turn.turn for turn in run.turns if turn.turn})  # a job may be merged twice
        seconds = run.changed - (run.first_began or run.began)
        so_far = Finished("error", "", turns, run.spent_usd, seconds=seconds, summary=NO_RESULT[state])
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
    def needs_person(self) -> bool:
        return self.state != "running" and bool(
            self.state != "verified" or self.result.flaky or self.unmeasured or self.result.self_reported
        )
