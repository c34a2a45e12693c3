"""The Stop hook: find the conversation's loop, have it answered, and store what came of it."""

import time
from contextlib import ExitStack

from pytest_until.frontends.stop_hook import judging
from pytest_until.frontends.stop_hook.conversation import Conversation
from pytest_until.frontends.stop_hook.protocol import Reply, Stop
from pytest_until.frontends.stop_hook.session import CANCELLED_NOTICE, Loop, Session
from pytest_until.model import UsageError
from pytest_until.support import interrupts
from pytest_until.workspace.lock import locked

LOCK_PATIENCE_S = 30
UNCHECKED = (
    "This stop was not checked, and nothing was verified. The loop stays active; /until cancel ends it."
)


def on_stop(session: Session, stop: Stop) -> Reply:
    if session.was_cancelled():
        return tell_of_cancel(session)
    loop = session.load()
    if loop.phase in ("closing", "ended"):
        loop.phase, reply = "ended", Reply(loop.ending)
    else:
        try:
            with interrupts.interruptible():
                reply = _judged(session, loop, stop)
        except interrupts.Interrupted:
            return Reply(f"interrupted. {UNCHECKED}")
    if session.was_cancelled():  # while the checks ran
        return tell_of_cancel(session)
    loop.sent_back_at = time.time()
    session.save(loop)
    if loop.phase == "ended":
        session.disarm()
        session.drop_work()
    return reply


def tell_of_cancel(session: Session) -> Reply:
    session.clear()
    session.disarm()
    return Reply(CANCELLED_NOTICE)


def _judged(session: Session, loop: Loop, stop: Stop) -> Reply:
    with judging.open_run(session, loop) as run, ExitStack() as held:
        try:
            held.enter_context(locked(run.repository.top, LOCK_PATIENCE_S))
        except UsageError as error:
            return Reply(f"{error}. {UNCHECKED}")
        run.begin(loop.start, validated=True)
        judging.prepare(run, loop)
        is_first = loop.turns == 0 and loop.phase == "working"
        with run.remembering():
            reply = Conversation(run, loop, stop, session.take_report()).answer()
        history = f" {loop.history}" if is_first and loop.history and not loop.ending else ""
        return Reply(run.mask(reply.to_user + history), run.mask(reply.to_agent))
