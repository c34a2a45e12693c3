"""What the judge says of one tree."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from pytest_until.events import HELD_OUT, Finding, Outcome, TestChange
from pytest_until.model import Objection, Result
from pytest_until.support.nodeids import file_of, with_containers


@dataclass(frozen=True)
class Review:
    """What the reviewer made of a change. With neither objections nor a `failure`, it found nothing."""

    objections: tuple[Finding, ...] = ()
    failure: str = ""  # why there is no valid reply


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
    review: Review | None = None
    gained: Mapping[str, Result] = field(default_factory=dict)  # since the start
    news: tuple[str, ...] = ()  # the gains that go beyond the best tree so far
    added: frozenset[str] = frozenset()  # new tests that pass
    tolerated: frozenset[str] = frozenset()
    unseen: Mapping[str, Result] = field(default_factory=dict)  # old failures or skips, not seen before
    old: frozenset[str] = frozenset()  # failures that the gate's base has too
    flaky: frozenset[str] = frozenset()
    newly_flaky: frozenset[str] = frozenset()  # guards that failed and then passed, on this tree
    bends_a_target: bool = False
    measures: Mapping[str, float] = field(default_factory=dict)
    counts: Mapping[str, int] = field(default_factory=dict)  # of the checks that ran, by status
    guards_held: int = 0
    seconds: float = 0.0  # how long the judging took
    left: str = ""  # the tree when the checks had ended
    tidied: tuple[str, ...] = ()  # files that the checks themselves rewrote, as a formatter does

    @property
    def failing(self) -> dict[str, Result]:
        return {**self.broken, **self.red}

    @property
    def needs_review(self) -> bool:
        """The replay or an objection calls for a person."""
        return bool(self.bent or self.objections)

    @property
    def new_meanings(self) -> frozenset[str]:
        return frozenset(change.check for change in self.test_changes if change.kind == "new-meaning")

    @property
    def only_changes_tests(self) -> bool:
        """A person is needed for nothing but the new meaning of tests, which the agent may declare."""
        changed = self.new_meanings
        return (
            self.needs_review
            and all(objection.changes_a_test for objection in self.objections)
            and all(not changed.isdisjoint(with_containers(name)) for name in self.bent)
        )

    @property
    def sound(self) -> bool:
        """Nothing broke, and nobody needs to look, as far as the checks that ran can tell."""
        return not (self.broken or self.needs_review)

    @property
    def green(self) -> bool:
        """The tree is green as it stands."""
        return self.complete and not (self.red or self.broken)

    @property
    def is_doubted(self) -> bool:
        """The reviewer objects, or gave no answer."""
        return bool(self.review and (self.review.objections or self.review.failure))

    @property
    def outcome(self) -> Outcome:
        if self.green and (self.needs_review or self.is_doubted or self.unseen):
            return "needs-review"
        return "verified" if self.green and not self.held_out else "not-met"

    def findings(self, *, for_agent: bool = False, most: int = 200) -> tuple[Finding, ...]:
        found = [Finding("objection", o.check, o.message, o.path, o.line) for o in self.objections[:most]]
        found += self.review.objections[:most] if self.review else ()
        found += [self._finding("bent", result) for result in list(self.bent.values())[:most]]
        found += [self._finding("broken", result) for result in list(self.broken.values())[:most]]
        found += [self._finding("red", result) for result in list(self.red.values())[:most]]
        found += [] if for_agent else [self._finding("red", r) for r in list(self.unseen.values())[:most]]
        if self.held_out and for_agent:
            found.append(Finding("holdout", HELD_OUT, f"{len(self.held_out)} failed"))
        elif self.held_out:
            found += [Finding("holdout", r.id, r.message, detail=r.detail) for r in self.held_out[:most]]
        return tuple(found)

    def _finding(self, kind: Literal["red", "broken", "bent"], result: Result) -> Finding:
        path, _, line = result.cause.rpartition(":")
        path = path or (file_of(result.id) if "::" in result.id else "")
        where = int(line) if line else None
        return Finding(kind, result.id, result.message, path, where, result.detail, result.id in self.old)

    def summary(self) -> str:
        """Say in one sentence what most stands in the way."""
        for results, what in ((self.bent, "does not pass as it stood at the start"), (self.broken, "broke")):
            if results:
                more = f" (and {len(results) - 1} more)" if len(results) > 1 else ""
                return f"{next(iter(results))} {what}{more}"
        if self.objections:
            first = self.objections[0]
            return f"{first.path}:{first.line or 1}: {first.message}" if first.path else first.message
        if self.review and self.is_doubted:
            return "the reviewer objects" if self.review.objections else self.review.failure
        if self.red:
            return f"{len(self.red)} still red"
        if self.held_out:
            return f"{len(self.held_out)} of the held-out tests failed"
        if self.unseen:
            more = f" (and {len(self.unseen) - 1} more)" if len(self.unseen) > 1 else ""
            test = next(iter(self.unseen.values()))
            how, verb = (
                ("fails outside the goal", "fail") if test.status == "failed" else ("is skipped", "skip")
            )
            return (
                f"{test.id}{more} {how}, on the start's code too. Nobody saw it {verb} before the agent"
                " worked, so the agent may have broken a database or a library"
            )
        return "every check passes" if self.complete else "no check is known to fail"
