"""Events name the held-out tests that failed. Where an agent may read them, only their count is left."""

from dataclasses import replace
from typing import TypeVar

from pytest_until.events import HELD_OUT, Event, Finding, Finished, Turn

WHERE_NAMED = "`do-until report-html` names the held-out tests that failed, when no loop runs in the project."

AnyEvent = TypeVar("AnyEvent", bound=Event)


def unnamed(event: AnyEvent) -> AnyEvent:
    """Return the event with one finding that counts its held-out failures, in place of theirs."""
    if not isinstance(event, Turn | Finished):
        return event
    named = [finding for finding in event.findings if finding.kind == "holdout" and finding.check != HELD_OUT]
    if not named:
        return event
    others = (finding for finding in event.findings if finding.kind != "holdout")
    findings = (*others, Finding("holdout", HELD_OUT, f"{len(named)} failed"))
    if isinstance(event, Finished):
        return replace(event, findings=findings, next_steps=(*event.next_steps, WHERE_NAMED))
    return replace(event, findings=findings)
