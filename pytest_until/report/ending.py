"""Build a run's result from its history, its last verdict, and where its work is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pytest_until.events import Commit, Finding, Finished, Outcome, Question
from pytest_until.history import History
from pytest_until.judge.verdict import Verdict
from pytest_until.model import AgentUnusable, CannotCheck
from pytest_until.support.interrupts import Interrupted

FAILURES = (Interrupted, AgentUnusable, CannotCheck, OSError)  # each ends a run with a result
NO_VERDICT = Verdict("", complete=False)


@dataclass(frozen=True, kw_only=True)
class Ending:
    """Why a run ended, and what the checks say."""

    outcome: Outcome
    reason: str
    summary: str
    next_steps: Sequence[str] = ()
    verdict: Verdict = NO_VERDICT
    proposal: Verdict | None = None  # on an attempt that was undone, and that a person may want
    files: Sequence[str] = ()
    proof: Sequence[str] = ()
    diff: str = ""  # of the change that a person must decide on
    not_run: int = 0
    uncommitted_tests: Sequence[str] = ()
    self_reported: bool = False
    names_held_out: bool = True  # otherwise an agent may be reading, and their failures are only counted
    # A sprint's:
    questions: Sequence[Question] = ()
    improvements: Sequence[str] = ()
    found: Sequence[str] | None = None  # by default, every fault that an agent reported

    @classmethod
    def of_error(cls, error: BaseException) -> "Ending":
        if isinstance(error, Interrupted):
            return cls(outcome="not-met", reason="interrupted", summary="Interrupted. Nothing is verified.")
        reason = "agent-unusable" if isinstance(error, AgentUnusable) else "cannot-check"
        return cls(outcome="error", reason=reason, summary=str(error))

    def after_a_clash(self, why: str) -> "Ending":
        """Return the ending of work that the user's own acts keep from where it should go."""
        summary = f"{self.summary} {why}"
        return replace(self, outcome="needs-review", reason="clash", summary=summary, next_steps=())


@dataclass(frozen=True, kw_only=True)
class Landing:
    """Where a run's work is."""

    landed: bool = False
    waiting: str | None = None
    branch: str = ""
    commit: str = ""
    saved: Sequence[str] = ()  # beside what the history names
    untested: Sequence[str] = ()
    next_steps: Sequence[str] = ()


def finished(
    history: History,
    ending: Ending,
    landing: Landing,
    *,
    seconds: float = 0,
    packages: Sequence[str] = (),
    not_judged: Sequence[str] = (),
) -> Finished:
    verdict, shown = ending.verdict, ending.proposal or ending.verdict
    committed = [turn for turn in history.turns if turn.commit]
    # In a sprint the commits are the work, and elsewhere the last turn that stands.
    kept = committed or history.standing[-1:]
    reviewed = bool(verdict.review and not verdict.review.failure)
    if committed:
        by_agents = [turn for turn in committed if not turn.is_free]
        reviewed = bool(by_agents) and all(turn.reviewed for turn in by_agents)
    found = (
        (fault for turn in history.turns for fault in turn.found) if ending.found is None else ending.found
    )
    findings = shown.findings(for_agent=not ending.names_held_out)
    every_finding = [*findings, *(finding for turn in reversed(history.turns) for finding in turn.findings)]
    by_test: dict[str, Finding] = {}
    for finding in every_finding:
        if finding.test:
            by_test.setdefault(finding.test, finding)
    return Finished(
        outcome=ending.outcome,
        reason=ending.reason,
        turns=history.count,
        cost_usd=history.cost_usd,
        tokens=history.tokens,
        seconds=seconds,
        summary=ending.summary,
        next_steps=(*ending.next_steps, *landing.next_steps),
        proof=tuple(ending.proof),
        findings=findings,
        flaky=tuple(sorted(verdict.flaky)),
        tolerated=tuple(sorted(verdict.tolerated.difference(not_judged))),
        improvements=tuple(ending.improvements),
        files=tuple(ending.files),
        saved=tuple(dict.fromkeys([*(turn.saved for turn in history.turns if turn.saved), *landing.saved])),
        proposed_diff=ending.diff,
        self_reported=ending.self_reported,
        message=history.message,
        reviewed=reviewed,
        counts=verdict.counts,
        test_changes=(*shown.test_changes, *(change for turn in committed for change in turn.test_changes)),
        declared="; ".join(dict.fromkeys(turn.declared for turn in kept if turn.declared)),
        branch=landing.branch,
        commit=landing.commit,
        commits=tuple(
            Commit(turn.commit, turn.subject or turn.summary, turn.summary, turn.proof) for turn in committed
        ),
        questions=tuple(ending.questions),
        found=tuple(dict.fromkeys(found)),
        packages=tuple(packages),
        landed=landing.landed,
        waiting=landing.waiting,
        not_run=ending.not_run,
        not_judged=tuple(not_judged),
        untested=tuple(landing.untested),
        uncommitted_tests=tuple(ending.uncommitted_tests),
        reviewer_tests=tuple(by_test.values()),
    )
