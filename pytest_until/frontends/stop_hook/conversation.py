"""One stop of a conversation: take one step of the loop, then let the agent go or send it back."""

import time
from dataclasses import replace
from pathlib import Path

from pytest_until.events import Finished
from pytest_until.frontends.stop_hook import messages
from pytest_until.frontends.stop_hook.protocol import Reply, Stop
from pytest_until.frontends.stop_hook.session import LoopState, Report
from pytest_until.guidance import agent_report
from pytest_until.judge import quick
from pytest_until.judge.checkpoint import Checkpoint
from pytest_until.judge.reviewer import Reviewer
from pytest_until.loop import settling
from pytest_until.loop.attempt import Attempt
from pytest_until.loop.in_place import InPlaceKeeper
from pytest_until.loop.loop import STALL_TURNS, Loop
from pytest_until.loop.policy import Decision, NeverUndoing
from pytest_until.loop.run import Run
from pytest_until.model import AgentReply, Focus
from pytest_until.report.ending import Ending

BACKGROUND_PATIENCE_S = 15 * 60
LONGEST_SPARE_S = 60  # the time between two stops may be the user's lunch
WAITING = Reply("not met so far. The loop goes on when the agent's background tasks end, or you reply.")
FOCUS = Focus("conversation", "")
ELSEWHERE = (
    "you are working in another work tree, {}, which was not judged. Bring your change into {}, "
    "and go back there"
)


class Conversation:
    """`answer` updates `state`; the caller stores it."""

    def __init__(
        self,
        run: Run,
        reviewer: Reviewer | None,
        checkpoint: Checkpoint,
        state: LoopState,
        stop: Stop,
        filed: Report | None,
    ) -> None:
        self.run, self.state, self.stop = run, state, stop
        self._was_waiting, self._is_waiting = state.waiting_since is not None, self._waits_for_background()
        policy = NeverUndoing(
            has_task=True,
            needs_work=state.checks.is_default,
            needs_report=state.checks.needs_report,
            is_waiting=self._is_waiting,
        )
        self._keeper = InPlaceKeeper(run)
        self.loop = Loop(run, checkpoint, policy, reviewer, self._keeper)
        self.loop.tree = state.trees[-1]
        said = agent_report.read(stop.last_words)
        report = replace(said, verdict=filed.verdict) if filed else said
        if report.verdict == "request_changes":
            report = replace(report, remaining=(filed and filed.findings) or said.remaining or "(none given)")
        self._attempt = Attempt(
            turn=run.history.count + 1,
            focus=FOCUS,
            before=state.trees[0],
            after=run.users.snapshot(),
            reply=AgentReply("finished", stop.last_words),
            report=report,
            task=state.task,
            seconds=max(time.time() - state.sent_back_at, 0),
        )
        has_spoken = report.verdict or report.blocked or report.remaining
        self._is_idle = state.trees[-1] == self._attempt.after and not has_spoken
        # A background task writes files too.
        may_only_talk = self._is_idle or (self._is_waiting and not filed)
        state.idle_stops = state.idle_stops + 1 if may_only_talk and stop.was_sent_back else 0

    def answer(self) -> Reply:
        state, attempt = self.state, self._attempt
        if self._is_waiting and self._was_waiting and self._is_idle:
            return WAITING
        if state.phase == "asking" and self._is_idle:
            return self._ask()
        if other := self._other_worktree():
            attempt = replace(
                attempt, report=replace(attempt.report, remaining=ELSEWHERE.format(other, state.root))
            )
        decision = self.loop.step(replace(attempt, spare_s=self._spare_s(attempt)))
        # What changed before a stop that is no turn belongs to the next turn.
        state.trees = [self.loop.tree] if decision.is_turn else [attempt.before, self.loop.tree]
        state.turns = self.run.history.count
        if decision.reason == "report":
            return self._ask()
        if not decision.is_turn and self._is_last_block():
            return WAITING
        if not decision.is_turn:
            return self._send_back(
                decision, "Your background tasks are running, so this stop is not counted."
            )
        if reason := self.loop.stop_reason(state.max_turns) or ("stalled" if self._is_last_block() else ""):
            return self._end(reason)
        return self._send_back(
            decision, f"Turn {state.turns + 1} of {state.max_turns} begins.", attempt.report.remaining
        )

    def _spare_s(self, attempt: Attempt) -> float | None:
        """Return how long guards may take once a target is red. Every guard runs before the loop ends."""
        history, report = self.run.history, attempt.report
        may_stall = history.idle + 1 >= STALL_TURNS and history.has_seen(attempt.after)
        may_end = may_stall or attempt.turn >= self.state.max_turns or self._is_last_block()
        if may_end or report.tests_changed or report.blocked:
            return None
        return min(quick.spare_seconds(attempt.seconds), LONGEST_SPARE_S)

    def _waits_for_background(self) -> bool:
        state, now = self.state, time.time()
        state.waiting_since = (state.waiting_since or now) if self.stop.background_tasks else None
        return state.waiting_since is not None and now - state.waiting_since < BACKGROUND_PATIENCE_S

    def _is_last_block(self) -> bool:
        """The client would override the block after this one, and tell nobody why."""
        return self.stop.block_cap is not None and self.state.idle_stops + 1 >= self.stop.block_cap

    def _other_worktree(self) -> str:
        """Return the work tree that the agent is in, if that is another of this repository's."""
        repository, cwd = self.run.users.repository, Path(self.stop.cwd or self.state.root).resolve()
        top = next((folder for folder in (cwd, *cwd.parents) if (folder / ".git").exists()), repository.top)
        if top == repository.top or repository.private:
            return ""
        common = repository.git.ask("-C", str(top), "rev-parse", "--path-format=absolute", "--git-common-dir")
        return str(top) if common == str(repository.common_dir) else ""

    def _summary(self, decision: Decision) -> str:
        is_overruled = self._attempt.report.verdict == "approve" and decision.reason != "remaining"
        return decision.summary.rstrip(".") + ", and an approval cannot overrule that" * is_overruled

    def _send_back(self, decision: Decision, count: str, remaining: str = "") -> Reply:
        state, summary = self.state, self._summary(decision)
        state.phase, state.reminders = "working", 0
        if decision.reason == "tests-changed":
            count += " If the task really needs this change of behaviour, leave it as it is and say why."
        feedback = messages.feedback(self.run, state, self.loop.checkpoint, summary, remaining, count)
        return Reply(f"{summary} ({state.turns} of {state.max_turns} turns used).", feedback)

    def _ask(self) -> Reply:
        state = self.state
        state.reminders += state.phase == "asking"
        if state.reminders > messages.MOST_REMINDERS or self._is_last_block():
            summary = "Nothing that can be run fails, but the agent never gave its report."
            return self._closing_prompt(Ending(outcome="not-met", reason="stalled", summary=summary))
        state.phase = "asking"
        self.run.journal.note("asked for the agent's report")
        return Reply("asking the agent for its report.", messages.question(state))

    def _end(self, reason: str) -> Reply:
        self.loop.stopped = reason
        ending = settling.ending_of(self.loop)
        if reason == "green" and self.state.checks.needs_report:
            summary = f"{ending.summary} That the task is done rests on the agent's own report."
            ending = replace(ending, summary=summary, self_reported=True)
        if reason not in ("green", "agent-blocked", *settling.FOR_A_PERSON):
            return self._closing_prompt(ending)
        self._publish(ending)
        return Reply(self.state.ending)

    def _publish(self, ending: Ending) -> Finished:
        state = self.state
        state.phase = "ended"
        result = self.run.publish(
            *self._keeper.finish(self.loop, ending), seconds=time.time() - state.started_at
        )
        state.ending = messages.ending(state, result)
        return result

    def _closing_prompt(self, ending: Ending) -> Reply:
        result, self.state.phase = self._publish(ending), "closing"
        return Reply(self.state.ending.partition("\n")[0], messages.closing(self.state, result))
