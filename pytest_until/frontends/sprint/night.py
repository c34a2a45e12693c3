"""`pytest --until=DEADLINE`: one item after another, each a verified commit, until it is time."""

import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace

from pytest_until.frontends.sprint import briefing, ending, learnings, opening, plan, tags, tries
from pytest_until.frontends.sprint.awake import staying_awake
from pytest_until.frontends.sprint.backlog_file import PREFIX
from pytest_until.frontends.sprint.committing import CommitKeeper
from pytest_until.frontends.sprint.folder import DONE, STOP
from pytest_until.frontends.sprint.opening import Sprint
from pytest_until.guidance.pickers import areas
from pytest_until.guidance.pickers.bugs import OF_A_FINDING
from pytest_until.loop import worker
from pytest_until.loop.attempt import Attempt
from pytest_until.loop.loop import Loop, Queue
from pytest_until.loop.policy import Committing
from pytest_until.model import Check, Focus, ShellCheck, State, UsageError
from pytest_until.report import terminal
from pytest_until.report.ending import FAILURES, Ending
from pytest_until.request import Request
from pytest_until.support import interrupts
from pytest_until.workspace import branches

OVERRUN_S = 1  # leaves the rest of five seconds for ending a stubborn child, and for the report
FAILED_REVIEWS = 2  # in a row; then no further turn is likely to land
FIXES = Focus("fix commands", "", item="fix commands")


def run(request: Request) -> int:
    with ExitStack() as exits:
        sprint = opening.opened(request, exits)
        this, home = sprint.run, sprint.run.users.repository
        plan.record(sprint)
        this.journal.attach(exits.enter_context(terminal.view(this.request.verbosity)))
        if not plan.agreed(sprint):
            return plan.DECLINED
        night = Night(sprint)
        exits.enter_context(interrupts.interruptible(first_ctrl_c=night.wind_down))
        this.begin_journal(opening.journals(home) / f"{this.users.run}.jsonl")
        if not sprint.is_resumed:
            sprint.folder.archive(sprint.last_name or this.users.run)
        exits.enter_context(sprint.folder.in_use())
        exits.enter_context(staying_awake(request.env))
        this.journal.attach(sprint.folder)
        return this.publish(*ending.with_the_commits(sprint, night.work())).exit_status


class Night:
    """A sprint's queue."""

    def __init__(self, sprint: Sprint) -> None:
        self._sprint, self._run, self._pace = sprint, sprint.run, sprint.pace
        self._keeper = CommitKeeper(sprint)
        self._is_winding_down = False  # after the first Ctrl-C
        self._earlier_turns = len(sprint.run.history.turns)  # of a sprint that is resumed

    def wind_down(self) -> None:
        self._is_winding_down = True
        # A signal may come in the middle of a record, so another thread waits its turn to say this.
        text = "finishing this turn; press Ctrl-C again to stop now"
        threading.Thread(target=self._run.journal.note, args=(text,)).start()

    def work(self) -> Ending:
        loop = None
        try:
            with interrupts.deadline(self._pace.deadline + OVERRUN_S):
                loop = self._open()
                loop.work_through(self._attempts(loop))
            self._keeper.drop_sent_back(loop)
            return ending.of_the_last_commit(loop, loop.stopped)
        except interrupts.OutOfTime:
            if not loop:
                return Ending(
                    outcome="not-met",
                    reason="deadline",
                    summary="The deadline came before the checks had run once.",
                )
            self._undo_unjudged(loop, "the deadline came before it was judged")
            return ending.of_the_last_commit(loop, "deadline")
        except UsageError as error:  # from a hook; what was paid for must still be saved and reported
            if not (loop and (loop.unjudged or self._run.history.turns[self._earlier_turns :])):
                raise
            return self._failed(loop, error)
        except FAILURES as error:
            return self._failed(loop, error)

    def _failed(self, loop: Loop | None, error: BaseException) -> Ending:
        if loop:
            self._undo_unjudged(loop, str(error) or "it was interrupted before it was judged")
        return Ending.of_error(error)

    def _undo_unjudged(self, loop: Loop, why: str) -> None:
        # If this fails, the copy still holds the work, and it is saved from there.
        with suppress(*FAILURES), interrupts.afresh():
            self._keeper.undo_unjudged(loop, why)
            self._keeper.drop_sent_back(loop)

    def _open(self) -> Loop:
        """Learn where the checks stand, and tag the start once it is clear that the sprint can work."""
        sprint, run, keeper, home = self._sprint, self._run, self._keeper, self._run.users.repository
        if not run.settings.branch:
            branches.require_unlocked(home)
        keeper.require_working(run.base)
        run.runner.checkouts.prepare(run.runner.here)
        verdict, known = run.judge.survey(run.runner.snapshots.take())
        run.judge.require_seeing_copies(known)
        if not branches.tip(home, sprint.ref):
            branches.advance(home, sprint.ref, "", run.base.commit)
        if not sprint.is_resumed and (archive := tags.archive(home, sprint.started.tags)):
            run.journal.note(f"the last sprint's tags are now under {archive}")
        keeper.place_tags()
        loop = Loop(run, known, Committing(len(verdict.held_out)), sprint.worker.reviewer, keeper)
        keeper.drop_sent_back(loop)
        return loop

    def _attempts(self, loop: Loop) -> Queue:
        while not self._stops(loop):
            yield from self._next_turn(loop)
            cooled = time.time() + self._sprint.variables.cooldown_s
            interrupts.sleep_until(cooled, unless=lambda: self._stops(loop))

    def _stops(self, loop: Loop) -> bool:
        loop.stopped = loop.stopped or self._reason_to_stop(loop)
        return bool(loop.stopped)

    def _state(self, loop: Loop) -> State:
        """Return what the pickers know."""
        turns, backlog = self._run.history.turns, self._sprint.backlog
        aside = frozenset(tries.set_aside(turns))
        done = (turn.item for turn in turns if turn.action == "kept" and turn.item.startswith(PREFIX))
        return self._sprint.worker.state(
            loop.checkpoint,
            sprint=True,
            set_aside=aside,
            fruitless=tuple(turn.focus for turn in tries.fruitless(turns)),
            found=tuple(each for each in tries.found(turns) if OF_A_FINDING + each not in aside),
            backlog=backlog and backlog.text(done),
        )

    def _next_turn(self, loop: Loop) -> Queue:
        run = self._run
        if not loop.steps and (checks := self._fixable(loop)):
            attempt = self._for_free(loop, FIXES, checks)
            if attempt.before != attempt.after:
                yield attempt
                return
        self._hand_over(loop)  # first, since a project's own picker may look at the copy
        run.journal.activity("looking for the next item")
        state = self._state(loop)
        focus = loop.steps[-1].attempt.focus if loop.steps else run.hooks.pick_focus(state)
        if not focus:
            loop.stopped = "nothing-left"
        elif not loop.steps and self._is_stalled(state, focus):
            loop.stopped = "stalled"
        elif focus.command:
            yield self._for_free(loop, focus, [ShellCheck(focus.name, "", focus.command)])
        else:
            yield from self._paid_turn(loop, state, focus)

    def _is_stalled(self, state: State, focus: Focus) -> bool:
        is_stalling = len(state.fruitless) >= self._sprint.variables.stall_limit
        return is_stalling and focus.name in state.fruitless and areas.all_had_a_turn(state)

    def _hand_over(self, loop: Loop) -> None:
        history = self._run.history
        self._sprint.folder.mend()
        self._run.workplace.hand_over(loop.base, loop.tree, f"turn-{history.count + 1}", history.saved_trees)

    def _paid_turn(self, loop: Loop, state: State, focus: Focus) -> Queue:
        takes_long = bool(focus.assess or loop.reviewer)
        stop_at = self._pace.stop_agent_at(loop.checkpoint.whole_seconds, focus.name, measured=takes_long)
        if self._stops(loop) or not self._pace.has_time(stop_at):  # picking may have taken long
            loop.stopped = loop.stopped or "deadline"
            return
        attempt, agent = self._work(loop, state, focus, stop_at), self._sprint.worker
        was_cut_short = time.time() >= stop_at or attempt.reply.ending in ("limited", "overloaded")
        if not worker.never_worked(attempt):
            began = time.monotonic()
            yield self._keeper.committable(loop, attempt)
            self._pace.learn(focus.name, attempt.seconds, time.monotonic() - began)
        agent.require_usable(attempt)
        if was_cut_short:
            loop.stopped = self._asked_to_stop() or ("budget" if agent.is_out_of_budget else "deadline")

    def _work(self, loop: Loop, state: State, focus: Focus, stop_at: float) -> Attempt:
        sprint = self._sprint
        seconds = min(self._run.settings.timeout, stop_at - time.time())
        request = sprint.request(briefing.write(sprint, state, focus, loop.verdict, seconds))
        with learnings.protected(sprint.folder.path, self._run.mask), interrupts.deadline(stop_at):
            attempt = sprint.worker.work(
                loop.tree, focus, request, give_up_at=stop_at, called_off=self._asked_to_stop
            )
        is_late = attempt.reply.ending == "interrupted" and time.time() >= stop_at
        return replace(attempt, reply=replace(attempt.reply, ending="timed-out")) if is_late else attempt

    def _fixable(self, loop: Loop) -> list[Check]:
        """A red check's own `fix` command is free, so it goes first: not twice in a row, nor once refused."""
        turns = self._run.history.turns
        fixes = [turn for turn in turns if turn.item == FIXES.item]
        is_worth_it = not fixes or (fixes[-1].action == "kept" and fixes[-1] is not turns[-1])
        return self._run.runner.commands.fixable(loop.verdict.failing) if is_worth_it else []

    def _for_free(self, loop: Loop, focus: Focus, checks: Sequence[Check]) -> Attempt:
        """Run commands in place of an agent."""
        self._hand_over(loop)
        workplace, number = self._run.workplace, self._run.history.count + 1
        for check in checks:
            workplace.runner.commands.fix(workplace.runner.here, check)
        attempt = Attempt(turn=number, focus=focus, before=loop.tree, after=workplace.take(), kind="free")
        return self._keeper.committable(loop, attempt)

    def _asked_to_stop(self) -> str:
        return (
            "interrupted" if self._is_winding_down else "stop-file" if self._sprint.folder.has(STOP) else ""
        )

    def _reason_to_stop(self, loop: Loop) -> str:
        interrupts.checkpoint()
        sprint, pace = self._sprint, self._pace
        turns = self._run.history.turns[self._earlier_turns :]
        last = [turn for turn in turns if turn.reviewed or turn.reason == "review"][-FAILED_REVIEWS:]
        reasons = {
            "review": len(last) == FAILED_REVIEWS and all(map(tries.lacks_a_review, last)),
            "done-file": sprint.folder.has(DONE),
            "budget": sprint.worker.is_out_of_budget,
            "max-turns": self._run.history.count >= sprint.cap,
            "deadline": not pace.has_time(pace.stop_agent_at(loop.checkpoint.whole_seconds)),
        }
        return self._asked_to_stop() or next((reason for reason, holds in reasons.items() if holds), "")
