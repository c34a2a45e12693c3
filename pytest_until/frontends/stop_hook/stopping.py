"""The Stop hook: find the conversation's loop, have it answered, and store what came of it."""

import time
from contextlib import ExitStack

from pytest_until.frontends.stop_hook import judging
from pytest_until.frontends.stop_hook.conversation import Conversation
from pytest_until.frontends.stop_hook.protocol import Reply, Stop
from pytest_until.frontends.stop_hook.session import CANCELLED_NOTICE, LoopState, Session
from pytest_until.judge import checkpoint
from pytest_until.model import CannotCheck
from pytest_until.support import interrupts
from pytest_until.workspace import lock

LOCK_PATIENCE_S = 30
LAST_SHARE = 0.98  # of the client's timeout; a review that takes longer is given up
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


def _judged(session: Session, loop: LoopState, stop: Stop) -> Reply:
    if not session.work.is_dir():  # it also holds what no snapshot does
        raise CannotCheck(f"what the loop knew of its start is gone from {session.work}")
    users = judging.users_tree(session, loop)
    with ExitStack() as held:
        try:
            held.enter_context(lock.locked(users.repository.top, LOCK_PATIENCE_S))
        except lock.Busy as error:
            return Reply(f"{error}. {UNCHECKED}")
        run = judging.open_run(session, loop, users, stop.timeout_s)
        is_first = loop.turns == 0 and loop.phase == "working"
        known = checkpoint.recall(session.knowledge, run.runner, run.base.tree) or run.judge.begin(
            run.base.tree
        )
        conversation = Conversation(
            run,
            judging.reviewer(run, loop.client, stop.provider_args),
            known,
            loop,
            stop,
            session.take_report(),
        )
        with interrupts.deadline(time.time() + stop.timeout_s * LAST_SHARE):
            reply = conversation.answer()
        if loop.phase in ("working", "asking"):
            checkpoint.store(session.knowledge, run.runner, conversation.loop.checkpoint)
        history = f" {loop.history}" if is_first and loop.history and not loop.ending else ""
        return Reply(run.mask(reply.to_user + history), run.mask(reply.to_agent))
