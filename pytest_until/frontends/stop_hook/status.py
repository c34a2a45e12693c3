"""The conversations' loops, described for `do-until status` and `/until status`."""

import os
import time
from pathlib import Path

from pytest_until.frontends.stop_hook.session import Session, all_sessions
from pytest_until.model import CannotCheck
from pytest_until.support.masking import Masker

SHOWN_AFTER_END_S = 24 * 3600
PHASES = {"working": "active", "asking": "active, awaiting the agent's report", "closing": "closing"}


def status_lines() -> list[str]:
    """Describe every active loop, and those that ended in the last day."""
    return [line for session in all_sessions() if _is_recent(session) for line in describe(session)]


def describe(session: Session) -> list[str]:
    try:
        loop = session.load()
    except CannotCheck as error:
        return [f"session {session.id}: unusable, since {error}"]
    phase = PHASES.get(loop.phase, "ended") if session.marker.exists() else "ended"
    details = [
        f"project: {loop.root}",
        f"task: {loop.task.splitlines()[0][:200]}",
        *(f"check: {reading}" for reading in loop.checks.describe()),
        *loop.ending.splitlines(),
    ]
    heading = f"session {session.id}: {phase}, {loop.turns} of {loop.max_turns} turns used"
    mask = Masker(os.environ, [Path(loop.root)])  # a check's command is stored as it was typed
    return [heading, *(f"  {mask(detail)}" for detail in details)]


def _is_recent(session: Session) -> bool:
    ended_since = time.time() - SHOWN_AFTER_END_S
    return session.is_active() or (session.state.exists() and session.state.stat().st_mtime > ended_since)
