"""A result names the held-out tests that failed. Where an agent may read it, only their count is left."""

from dataclasses import replace

from pytest_until.events import Finished

WHERE_NAMED = "`do-until report-html` names the held-out tests that failed, when no loop runs in the project."


def unnamed(result: Finished) -> Finished:
    """The count stays, in the result's summary. No other event has their names."""
    others = tuple(finding for finding in result.findings if finding.kind != "holdout")
    if others == result.findings:
        return result
    return replace(result, findings=others, next_steps=(*result.next_steps, WHERE_NAMED))
