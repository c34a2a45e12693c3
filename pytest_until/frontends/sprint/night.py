"""`pytest --until=DEADLINE`: one item after another, each a verified commit, until it is time."""

import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from pytest_until.events import Finished
from pytest_until.frontends.sprint import briefing, ending, learnings, ledger, plan, tags
from pytest_until.frontends.sprint.backlog_file import PREFIX
from pytest_until.frontends.sprint.committing import CommittingLoop
from pytest_until.frontends.sprint.opening import Sprint, opened
from pytest_until.frontends.sprint.records import Pending
from pytest_until.frontends.sprint.store import DONE, STOP
from pytest_until.guidance import agent_report
from pytest_until.guidance.pickers import areas
from pytest_until.guidance.pickers.bugs import OF_A_FINDING
from pytest_until.loop import worker
from pytest_until.loop.attempt import Attempt
from pytest_until.model import AgentReply, Check, Focus, ShellCheck, State
from pytest_until.request import Request
from pytest_until.support import interrupts
from pytest_until.workspace.unfinished import Leftover
from pytest_until.workspace.workspace import Change, Handover

OVERRUN_S = 1  # leaves the rest of five seconds for ending a stubborn child, and for the report
FAILED_REVIEWS = 2  # in a row; then no further turn is likely to land
FIXES = Focus("fix commands", "", item="fix commands")


def run(request: Request) -> int:
    with ExitStack() as exits:
        sprint = opened(request, exits)
        if not plan.agreed(sprint):
            return plan.DECLINED
        night = Night(sprint)
        with interrupts.interruptible(first_ctrl_c=night.wind_down):
            sprint.start()
            sprint.run.journal.views.append(partial(ending.write_report, sprint))
            return sprint.run.conclude(night.main, night.close)


class Night:
    loop: CommittingLoop

    def __init__(self, sprint: Sprint) -> None:
        self.sprint, self._store, self._pace = sprint, sprint.ledger.store, sprint.pace
        self._is_winding_down = False  # after the first Ctrl-C
        self._earlier_turns = len(sprint.run.history.turns)  # of a sprint that is resumed

    def wind_down(self) -> None:
        self._is_winding_down = True
        # A signal may come in the middle of a record, so another thread waits its turn to say this.
        text = "finishing this turn; press Ctrl-C again to stop now"
        threading.Thread(target=self.sprint.run.journal.note, args=(text,)).start()

    def main(self) -> Finished:
        try:
            with interrupts.deadline(self._pace.deadline + OVERRUN_S):
                self._survey()
                while not (reason := self._reason_to_stop() or self._next_turn()):
                    cooled = time.time() + self.sprint.variables.cooldown_s
                    interrupts.sleep_until(cooled, unless=self._reason_to_stop)
        except interrupts.OutOfTime:
            reason = "deadline"
        if not hasattr(self, "loop"):
            return Finished("not-met", reason, summary="The deadline came before the checks had run once.")
        return ending.result(self.loop, reason)

    def close(self, result: Finished) -> Finished:
        return ending.close(self.sprint, getattr(self, "loop", None), result)

    def _survey(self) -> None:
        """Learn where the checks stand, and tag the start once it is clear that the sprint can work."""
        sprint, progress = self.sprint, self.sprint.ledger.progress
        committer, leftover = sprint.move_to_its_branch(), sprint.leftover
        run = sprint.run
        known = run.judge.begin(leftover.start if leftover else run.workspace.snapshot())
        loop = CommittingLoop(run, sprint.worker.reviewer, known, committer, sprint.ledger, sprint.backlog())
        if not leftover:
            loop.require_working()
        verdict, known = run.judge.survey(leftover.start if leftover else run.workspace.snapshot())
        loop.start_anew(known)
        loop.tidied = {*verdict.tidied, *progress.volatile} - known.baseline.by_products
        progress.volatile = sorted({*progress.volatile, *known.baseline.by_products, *loop.tidied})
        if progress.status == "starting" and (archive := tags.archive(run.workspace.home, progress.tags)):
            run.journal.note(f"the last sprint's tags are now under {archive}")
        sprint.is_running(committer)
        self.loop = loop
        if leftover and progress.pending:
            self._finish_interrupted(leftover, progress.pending)
        else:
            progress.pending = None
            loop.drop_sent_back()

    def _finish_interrupted(self, leftover: Leftover, pending: Pending) -> None:
        """Judge the work of a turn that an earlier process left."""
        loop, run, turns = self.loop, self.loop.run, self.loop.run.history.turns
        if loop.backlog and loop.title(pending.item):
            loop.backlog.reopen(pending.item, pending.before)
        loop.users_files, loop.tree = set(pending.users_files), run.workspace.snapshot()
        reply = AgentReply("finished", pending.message, cost_usd=pending.cost_usd)
        number = run.history.count + 1
        change, report = Change(leftover.start, loop.tree), agent_report.read(reply.message)
        attempt = Attempt(number, self._focus_of(pending), change, "turn", reply, report)
        if ledger.sent_back(turns) and not run.judge.changed(turns[-1].tree, loop.tree, loop.checkpoint):
            run.journal.note(f"going on with the work of turn {number - 1}, which was sent back")
            loop.take_up(replace(attempt, turn=number - 1, report=agent_report.read(turns[-1].message)))
            return
        run.journal.note(f"judging the work of turn {number}, which was cut short")
        if self.sprint.worker.agent.reports_cost and pending.cost_usd is None and pending.item != FIXES.item:
            run.journal.note(f"the agent never reported what turn {number} cost, so the spend lacks that")
        loop.step(attempt)

    def _focus_of(self, pending: Pending) -> Focus:
        """Get an item back with its measure, by asking again: pickers look at the last kept tree."""
        if pending.item == FIXES.item:
            return FIXES
        state = self._state()
        picked = self.loop.run.hooks.pick_focus(replace(state, areas=(pending.focus,)))
        if picked and (picked.name, picked.item) == (pending.focus, pending.item):
            return picked
        return areas.again(state, pending.focus, pending.item) or Focus(pending.focus, "", item=pending.item)

    def _state(self) -> State:
        """Return what the pickers know. Items in the user's own files are set aside: none could land."""
        loop, turns = self.loop, self.loop.run.history.turns
        aside = frozenset({*ledger.set_aside(turns), *map(areas.every_item_in, loop.users_files)})
        done = (turn.item for turn in turns if turn.action == "kept" and turn.item.startswith(PREFIX))
        return self.sprint.worker.state(
            loop.checkpoint,
            sprint=True,
            set_aside=aside,
            fruitless=tuple(turn.focus for turn in ledger.fruitless(turns)),
            found=tuple(each for each in ledger.found(turns) if OF_A_FINDING + each not in aside),
            backlog=loop.backlog and loop.backlog.text(done),
        )

    def _next_turn(self) -> str:
        """Take one turn, and return the reason to stop if it gives one."""
        loop, run = self.loop, self.loop.run
        loop.find_users_files()
        if not loop.steps and self._try_fixes():
            return ""
        run.journal.activity("looking for the next item")
        state = self._state()
        if loop.steps:
            return self._paid_turn(state, loop.steps[-1].attempt.focus)
        if not (focus := run.hooks.pick_focus(state)):
            return "nothing-left"
        is_stalling = len(state.fruitless) >= self.sprint.variables.stall_limit
        if is_stalling and focus.name in state.fruitless and areas.all_had_a_turn(state):
            return "stalled"
        if not focus.command:
            return self._paid_turn(state, focus)
        self._for_free(focus, [ShellCheck(focus.name, "", focus.command)], is_optional=False)
        return ""

    def _paid_turn(self, state: State, focus: Focus) -> str:
        loop = self.loop
        takes_long = bool(focus.assess or loop.reviewer)
        stop_at = self._pace.stop_agent_at(loop.checkpoint.whole_seconds, focus.name, measured=takes_long)
        if reason := self._reason_to_stop() or "deadline" * (not self._pace.has_time(stop_at)):
            return reason  # picking may have taken long
        attempt = self._work(state, focus, stop_at)
        was_cut_short = time.time() >= stop_at or attempt.reply.ending in ("limited", "overloaded")
        if not worker.never_worked(attempt):
            began = time.monotonic()
            loop.step(attempt)
            self._pace.learn(focus.name, attempt.seconds, time.monotonic() - began)
        self.sprint.worker.require_usable(attempt)
        if not was_cut_short:
            return ""
        return self._asked_to_stop() or ("budget" if self.sprint.worker.is_out_of_budget else "deadline")

    def _hand_over(self, focus: Focus) -> Handover:
        """Get the tree ready for a turn, and write down what the next process needs if this one dies."""
        loop, progress = self.loop, self.sprint.ledger.progress
        self._store.mend()
        learnings.adopt(self._store, loop.run.mask)
        users_files, handover = sorted(loop.find_users_files()), loop.hand_over()
        progress.head = loop.committer.repository.head()
        self.sprint.ledger.begin(Pending(focus.name, focus.item, handover.tree, users_files))
        return handover

    def _work(self, state: State, focus: Focus, stop_at: float) -> Attempt:
        sprint, loop, progress = self.sprint, self.loop, self.sprint.ledger.progress
        seconds = min(loop.run.settings.timeout, stop_at - time.time())
        text = briefing.write(sprint, state, focus, loop.verdict, sorted(loop.users_files), seconds)
        earlier, handover = progress.pending, self._hand_over(focus)
        with interrupts.deadline(stop_at):
            attempt = sprint.worker.work(
                handover, focus, sprint.request(text), give_up_at=stop_at, called_off=self._asked_to_stop
            )
        reply = attempt.reply
        if progress.pending and not worker.never_worked(attempt):
            said = loop.run.mask(reply.message)[-2000:]
            progress.pending = replace(progress.pending, message=said, cost_usd=reply.cost_usd)
        else:
            progress.pending = earlier  # work that was sent back, if any
        sprint.ledger.save()
        self._store.mend()
        learnings.adopt(self._store, loop.run.mask)
        is_late = reply.ending == "interrupted" and time.time() >= stop_at
        return replace(attempt, reply=replace(reply, ending="timed-out")) if is_late else attempt

    def _try_fixes(self) -> bool:
        """A red check's own `fix` command is free, so it goes first: not twice in a row, nor once refused."""
        loop, turns = self.loop, self.loop.run.history.turns
        checks = loop.run.runner.commands.fixable(loop.verdict.failing)
        tries = [turn for turn in turns if turn.item == FIXES.item]
        is_worth_it = not tries or (tries[-1].action == "kept" and tries[-1] is not turns[-1])
        return bool(checks) and is_worth_it and self._for_free(FIXES, checks, is_optional=True)

    def _for_free(self, focus: Focus, checks: Sequence[Check], *, is_optional: bool) -> bool:
        """Run commands in place of an agent. Tell whether that made a turn."""
        loop, runner, number = self.loop, self.loop.run.runner, self.loop.run.history.count + 1
        handover = self._hand_over(focus)
        for check in checks:
            runner.commands.fix(runner.here, check)
        change, move = loop.workspace.take_over(handover, f"turn-{number}")
        if is_optional and change.before == change.after:
            self.sprint.ledger.progress.pending = None
            return False
        loop.step(Attempt(number, focus, change, "free", users_move=move))
        return True

    def _asked_to_stop(self) -> str:
        return "interrupted" if self._is_winding_down else "stop-file" if self._store.has(STOP) else ""

    def _reason_to_stop(self) -> str:
        interrupts.checkpoint()
        sprint, loop, pace = self.sprint, self.loop, self._pace
        turns = loop.run.history.turns[self._earlier_turns :]
        last = [turn for turn in turns if turn.reviewed or turn.reason == "review"][-FAILED_REVIEWS:]
        reasons = {
            "review": len(last) == FAILED_REVIEWS and all(map(ledger.lacks_a_review, last)),
            "done-file": self._store.has(DONE),
            "budget": sprint.worker.is_out_of_budget,
            "max-turns": loop.run.history.count >= sprint.cap,
            "deadline": not pace.has_time(pace.stop_agent_at(loop.checkpoint.whole_seconds)),
        }
        return (
            loop.ends
            or self._asked_to_stop()
            or next((reason for reason, holds in reasons.items() if holds), "")
        )
