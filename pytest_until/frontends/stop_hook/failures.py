"""When the hook itself fails, the agent may stop, and the user is told that nothing was verified."""

import os
import time
import traceback
from contextlib import suppress
from pathlib import Path

from pytest_until.frontends.stop_hook.protocol import Reply
from pytest_until.frontends.stop_hook.session import CANCELLED_NOTICE, Session
from pytest_until.history import History
from pytest_until.install.home import private_folder
from pytest_until.journal import Log, events_in
from pytest_until.model import CannotCheck, UntilError
from pytest_until.support.masking import Masker, clip


def end_loop(session: Session, error: Exception) -> Reply:
    """End a loop that cannot be judged. Its marker goes first, or it would fail again at every stop."""
    from pytest_until.report.ending import Ending, Landing, finished  # slow to import, and rarely needed

    was_cancelled, loop = session.was_cancelled(), None
    session.disarm()
    if was_cancelled:  # that took the files away from under the checks
        session.clear()
        return Reply(CANCELLED_NOTICE)
    with suppress(UntilError):
        loop = session.load()
    cause = logged(error, *([Path(loop.root)] if loop else []))
    ending = f"the loop ended in an error, and nothing was verified: {cause}"
    if loop:
        loop.phase, loop.ending = "ended", ending
        with suppress(OSError, UntilError):
            history = History.of(events_in(session.log))
            Log(session.log)(finished(history, Ending.of_error(CannotCheck(ending)), Landing()))
        with suppress(OSError):
            session.save(loop)
    session.drop_work()
    return Reply(ending)


def logged(error: Exception, *projects: Path) -> str:
    """Write the traceback to last-error.log, and return a sentence for the user."""
    cause = str(error) if isinstance(error, UntilError) else f"{type(error).__name__}: {error}"
    sentence = clip(masked(cause, *projects), 1500)
    with suppress(OSError):
        log = private_folder() / "last-error.log"
        log.touch(0o600)
        trace = masked("".join(traceback.format_exception(error)), *projects)
        log.write_text(f"{time.strftime('%Y-%m-%d %H:%M:%S %Z')}\n{trace}", encoding="utf-8")
        sentence += f"\nDetails are in {log}."
    return sentence


def masked(text: str, *projects: Path) -> str:
    return Masker(os.environ, projects)(text)
