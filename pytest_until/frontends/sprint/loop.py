"""`pytest --until=DEADLINE`: one improvement after another, each a verified commit, until it is time."""

import threading
import time
from contextlib import ExitStack

from pytest_until.events import Finished
from pytest_until.frontends.sprint import ending, iteration, opening, plan, users_files
from pytest_until.frontends.sprint.context import Sprint
from pytest_until.frontends.sprint.settlement import Settlement
from pytest_until.frontends.sprint.store import DONE
from pytest_until.request import Request
from pytest_until.support import interrupts

OVERRUN_S = 1  # leaves the rest of five seconds for ending a stubborn child, and for the report


def run(invocation: Request) -> int:
    with ExitStack() as exits:
        start = opening.Opening(invocation, exits)
        sprint = start.prepare()
        start.show_plan(sprint)
        if not plan.agreed(sprint):
            return plan.DECLINED
        with interrupts.interruptible(first_ctrl_c=lambda: _wind_down(sprint)):
            start.start(sprint)
            status = sprint.run.conclude(lambda: _main(sprint), lambda result: ending.tally(sprint, result))
            ending.write_report(sprint)
        return status


def _wind_down(sprint: Sprint) -> None:
    sprint.winding_down = True
    # A signal may come in the middle of a record, so another thread waits its turn to say this.
    text = "finishing this iteration; press Ctrl-C again to stop now"
    threading.Thread(target=sprint.run.journal.note, args=(text,)).start()


def _main(sprint: Sprint) -> Finished:
    try:
        with interrupts.deadline(sprint.pace.deadline + OVERRUN_S):
            opening.survey(sprint)
            iteration.finish_interrupted(sprint)
            while not (reason := _reason_to_stop(sprint) or _iterate(sprint)):
                _cool_down(sprint)
    except interrupts.OutOfTime:
        reason = "deadline"
    return ending.result(sprint, reason)


def _iterate(sprint: Sprint) -> str:
    """Run one iteration, and return the reason to stop if it gives one."""
    run, worker, pace = sprint.run, sprint.worker, sprint.pace
    tree = worker.look()
    if iteration.try_fixes(sprint):
        return ""
    run.journal.activity("looking for the next item")
    if not (focus := run.hooks.pick_focus(iteration.state(sprint, users_files.listed(run, tree)))):
        return "nothing-left"
    stop_at = pace.stop_agent_at(run.judge.whole_seconds, focus.name, measured=bool(focus.assess))
    if reason := _reason_to_stop(sprint):  # picking may have taken long
        return reason
    if not pace.has_time(stop_at):
        return "deadline"
    work = iteration.work(sprint, focus, stop_at)
    was_cut_short = time.time() >= stop_at or work.reply.ending in ("limited", "overloaded")
    if sprint.progress.pending:
        Settlement(sprint, work, focus).settle()
    worker.require_usable(work)
    if not was_cut_short:
        return ""
    return sprint.asked_to_stop() or ("budget" if worker.out_of_budget else "deadline")


def _reason_to_stop(sprint: Sprint) -> str:
    interrupts.checkpoint()
    progress, pace = sprint.progress, sprint.pace
    reasons = {
        "done-file": sprint.store.has(DONE),
        "budget": sprint.worker.out_of_budget,
        "stalled": progress.idle >= sprint.variables.stall_limit,
        "max-turns": len(progress.iterations) >= sprint.cap,
        "deadline": not pace.has_time(pace.stop_agent_at(sprint.run.judge.whole_seconds)),
    }
    return sprint.asked_to_stop() or next((reason for reason, holds in reasons.items() if holds), "")


def _cool_down(sprint: Sprint) -> None:
    interrupts.sleep_until(time.time() + sprint.variables.cooldown_s, unless=lambda: _reason_to_stop(sprint))
