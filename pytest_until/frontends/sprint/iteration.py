"""The three ways to an iteration: an agent's turn, the checks' own fixes, and one that was cut short."""

import time
from collections.abc import Iterable
from dataclasses import replace

from pytest_until.frontends.sprint import briefing, decision, learnings, resume, users_files
from pytest_until.frontends.sprint.context import Sprint
from pytest_until.frontends.sprint.records import Pending
from pytest_until.frontends.sprint.settlement import Settlement
from pytest_until.frontends.worker import Work
from pytest_until.guidance.pickers import areas
from pytest_until.model import AgentReply, Focus, State
from pytest_until.support import interrupts

FIXES = Focus(decision.FIXES, "", item=decision.FIXES)


def state(sprint: Sprint, untouchable: Iterable[str]) -> State:
    """Work on the user's own files could never be committed, so their items are set aside."""
    picked = tuple(each.focus for each in sprint.progress.iterations)
    set_aside = sprint.progress.set_aside.union(map(areas.every_item_in, untouchable))
    return sprint.worker.state(sprint.verdict, sprint=True, set_aside=set_aside, picked=picked)


def work(sprint: Sprint, focus: Focus, stop_at: float) -> Work:
    """Run the agent. What a later process would need, were this one killed, is written first."""
    pending = _begin(sprint, focus)
    seconds = min(sprint.run.settings.timeout, stop_at - time.time())
    now = state(sprint, pending.users_files)
    request = sprint.request(briefing.write(sprint, now, focus, pending.users_files, seconds))
    with interrupts.deadline(stop_at):
        done = sprint.worker.work(focus, request, give_up_at=stop_at, called_off=sprint.asked_to_stop)
    pending.message, pending.cost_usd = sprint.run.mask(done.reply.message)[-1000:], done.reply.cost_usd
    if done.turn == len(sprint.progress.iterations):  # the agent never got to work
        sprint.progress.pending = None
    sprint.save()
    learnings.adopt(sprint.store, sprint.run.mask)
    if done.reply.ending == "interrupted" and time.time() >= stop_at:
        return replace(done, reply=replace(done.reply, ending="timed-out"))
    return done


def try_fixes(sprint: Sprint) -> bool:
    """A red check's own `fix` command is free, so it goes first. Tell whether that made an iteration."""
    run, worker = sprint.run, sprint.worker
    checks = run.runner.commands.fixable(sprint.verdict.failing)
    if not checks or not _are_fixes_worth_trying(sprint):
        return False
    before = _begin(sprint, FIXES).before
    for check in checks:
        run.runner.commands.fix(run.runner.here, check)
    done = Work(worker.turns + 1, FIXES.name, before, run.snapshots.take(), AgentReply("finished"))
    if not worker.changed(done):
        sprint.progress.pending = None
        return False
    worker.turns += 1
    Settlement(sprint, done, FIXES).settle()
    return True


def _are_fixes_worth_trying(sprint: Sprint) -> bool:
    """Not twice in a row, and never again once their work was refused."""
    iterations = sprint.progress.iterations
    tries = [each for each in iterations if each.item == FIXES.item]
    return not tries or (tries[-1].action == "kept" and tries[-1] is not iterations[-1])


def finish_interrupted(sprint: Sprint) -> None:
    """Judge the work of an iteration that an earlier process left, or finish writing it down."""
    if not (pending := sprint.progress.pending):
        return
    run, worker = sprint.run, sprint.worker
    reply = AgentReply("finished", pending.message, cost_usd=pending.cost_usd)
    done = Work(worker.turns + 1, pending.focus, pending.before, run.snapshots.take(), reply)
    focus = Focus(pending.focus, "", item=pending.item)
    sprint.overwritten = frozenset(worker.backup.overwritten)  # the user may have done that since
    if worker.agent.reports_cost and pending.cost_usd is None and focus != FIXES:
        run.journal.note(f"the agent never reported what iteration {done.turn} cost, so the spend lacks that")
    if pending.decided:
        worker.turns += 1
        Settlement(sprint, replace(done, after=pending.decided.tree), focus).record(pending.decided)
    elif worker.changed(done):
        run.journal.note(f"judging the work of iteration {done.turn}, which was cut short")
        # Pickers measure the last kept tree, so asking again gives the item back with its measure.
        as_then = replace(state(sprint, pending.users_files), areas=(focus.name,))
        again = None if focus == FIXES else run.hooks.pick_focus(as_then)
        worker.turns += 1
        Settlement(sprint, done, again if again and again.name == focus.name else focus).settle()
    else:
        sprint.progress.pending = None


def _begin(sprint: Sprint, focus: Focus) -> Pending:
    run, progress, before = sprint.run, sprint.progress, sprint.worker.look()
    learnings.adopt(sprint.store, run.mask)
    sprint.overwritten = frozenset(sprint.worker.backup.overwritten)
    position = resume.remember_position(run)
    progress.head, progress.branch = position.refs["HEAD"], position.branch
    progress.pending = Pending(focus.name, focus.item, before, users_files.listed(run, before))
    sprint.save()
    return progress.pending
