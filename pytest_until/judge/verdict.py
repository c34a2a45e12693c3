"""What the judge says of one tree."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pytest_until.events import Finding, Outcome, TestChange
from pytest_until.model import Objection, Result
from pytest_until.support.nodeids import file_of


@dataclass(frozen=True)
class Verdict:
    tree: str
    complete: bool  # every check ran; only then can it be verified
    red: Mapping[str, Result] = field(default_factory=dict)  # targets and new tests that fail
    broken: Mapping[str, Result] = field(default_factory=dict)  # guards that fail
    bent: Mapping[str, Result] = field(default_factory=dict)  # they fail under the start's oracle
    objections: tuple[Objection, ...] = ()
    test_changes: tuple[TestChange, ...] = ()
    held_out: tuple[Result, ...] = ()  # failures; never for the agent's eyes
    gained: Mapping[str, Result] = field(default_factory=dict)  # since the start
    added: frozenset[str] = frozenset()  # new tests that pass
    tolerated: frozenset[str] = frozenset()
    flaky: frozenset[str] = frozenset()
    measures: Mapping[str, float] = field(default_factory=dict)
    guards_held: int = 0
    seconds: float = 0.0  # how long the judging took
    certain: bool = True  # each red check ran, and failed just as it does in the suite's order

    @property
    def failing(self) -> dict[str, Result]:
        return {**self.broken, **self.red}

    @property
    def needs_review(self) -> bool:
        return bool(self.bent or self.objections)

    @property
    def sound(self) -> bool:
        """Nothing broke, and nobody needs to look, as far as the checks that ran can tell."""
        return not (self.broken or self.needs_review)

    @property
    def green(self) -> bool:
        """The tree is green as it stands."""
        return self.complete and not (self.red or self.broken)

    @property
    def outcome(self) -> Outcome:
        if self.green and self.needs_review:
            return "needs-review"
        return "verified" if self.green and not self.held_out else "not-met"

    def findings(self, *, for_agent: bool = False, most: int = 200) -> tuple[Finding, ...]:
        found = [Finding("objection", o.check, o.message, o.path, o.line) for o in self.objections[:most]]
        found += [_finding("bent", result) for result in list(self.bent.values())[:most]]
        found += [_finding("broken", result) for result in list(self.broken.values())[:most]]
        found += [_finding("red", result) for result in list(self.red.values())[:most]]
        if self.held_out and for_agent:
            found.append(Finding("holdout", "held-out tests", f"{len(self.held_out)} failed"))
        elif self.held_out:
            found += [Finding("holdout", r.id, r.message, detail=r.detail) for r in self.held_out[:most]]
        return tuple(found)

    def summary(self) -> str:
        """Say in one sentence what most stands in the way."""
        for results, what in ((self.bent, "does not pass as it stood at the start"), (self.broken, "broke")):
            if results:
                more = f" (and {len(results) - 1} more)" if len(results) > 1 else ""
                return f"{next(iter(results))} {what}{more}"
        if self.objections:
            first = self.objections[0]
            return f"{first.path}:{first.line or 1}: {first.message}" if first.path else first.message
        if self.red:
            return f"{len(self.red)} still red"
        return f"{len(self.held_out)} of the held-out tests failed" if self.held_out else "every check passes"


def _finding(kind: str, result: Result) -> Finding:
    path, _, line = result.cause.rpartition(":")
    path = path or (file_of(result.id) if "::" in result.id else "")
    return Finding(kind, result.id, result.message, path, int(line) if line else None, result.detail)  # type: ignore[arg-type]
