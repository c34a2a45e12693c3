"""One stop of a conversation: judge the tree, then let the agent go or send it back."""

import time
from dataclasses import replace
from typing import Any, cast

from pytest_until.events import MAX_NAMES, Action, Finished, Turn
from pytest_until.frontends.run import Run
from pytest_until.frontends.stop_hook import judging, messages
from pytest_until.frontends.stop_hook.protocol import Reply, Stop
from pytest_until.frontends.stop_hook.session import Loop, Report
from pytest_until.guidance.prompt import blocked_because
from pytest_until.judge import quick
from pytest_until.judge.verdict import Verdict
from pytest_until.report.words import REASONS
from pytest_until.support.masking import clip

STALL_TURNS = 3
BACKGROUND_PATIENCE_S = 15 * 60
LONGEST_SPARE_S = 60  # the time between two stops may be the user's lunch
WAITING = Reply("not met so far. The loop goes on when the agent's background tasks end, or you reply.")


class Conversation:
    """`answer` updates the loop; the caller stores it."""

    def __init__(self, run: Run, loop: Loop, stop: Stop, report: Report | None) -> None:
        self.run, self.loop, self.stop, self.report = run, loop, stop, report
        self.blocked = blocked_because(stop.last_words)
        self.agent_seconds = max(time.time() - loop.sent_back_at, 0)
        self.before, self.tree, self.earlier = loop.trees[-1], run.snapshots.take(), run.judge.previous
        self.is_new, self.was_waiting = self.tree not in loop.trees, loop.waiting_since is not None
        self.is_idle = self.tree == self.before and not report and not self.blocked
        self.is_free = self._waits_for_background()
        may_only_talk = self.is_idle or (self.is_free and not report)  # a background task writes files too
        loop.idle_stops = loop.idle_stops + 1 if may_only_talk and stop.was_sent_back else 0

    def answer(self) -> Reply:
        loop = self.loop
        if self.is_free and self.was_waiting and self.is_idle:
            return WAITING
        if loop.phase == "asking" and self.is_idle:
            return self._ask()
        verdict = self._judge()
        if verdict.outcome == "verified" and not self.blocked:
            if loop.checks.needs_report and not self.report:
                return self._ask()
            if not self.report or self.report.verdict == "approve":
                return self._verified(verdict)
        if self.is_free and not self.blocked:
            if self._is_last_block():
                return WAITING
            return self._send_back(verdict, "Your background tasks are running, so this stop is not counted.")
        stands_by = loop.was_told_of_bent and self.run.judge.only_changes_behaviour(verdict)
        self._count_turn(verdict)
        if self.blocked or stands_by:
            return self._for_a_person(verdict)
        if loop.turns >= loop.max_turns:
            return self._close("max-turns", verdict)
        if loop.idle_turns >= STALL_TURNS or self._is_last_block():
            return self._close("stalled", verdict)
        return self._send_back(verdict, f"Iteration {loop.turns + 1} of {loop.max_turns} begins.")

    def _waits_for_background(self) -> bool:
        loop, now = self.loop, time.time()
        loop.waiting_since = (loop.waiting_since or now) if self.stop.background_tasks else None
        return loop.waiting_since is not None and now - loop.waiting_since < BACKGROUND_PATIENCE_S

    def _is_last_block(self) -> bool:
        """The client would override the block after this one, and tell nobody why."""
        return self.stop.block_cap is not None and self.loop.idle_stops + 1 >= self.stop.block_cap

    def _judge(self) -> Verdict:
        """Every guard runs before the loop ends."""
        loop = self.loop
        may_stall = loop.idle_turns + 1 >= STALL_TURNS and not self.is_new
        may_end = may_stall or loop.turns + 1 >= loop.max_turns or self.blocked or self._is_last_block()
        spare_s = None if may_end else min(quick.spare_seconds(self.agent_seconds), LONGEST_SPARE_S)
        verdict = judging.judge_in_time(self.run, loop, self.tree, spare_s, self.stop.timeout_s)
        after = self.run.snapshots.take()  # what the checks wrote is no sign of life from the agent
        loop.trees = [*(tree for tree in dict.fromkeys([*loop.trees, self.tree]) if tree != after), after]
        return verdict

    def _count_turn(self, verdict: Verdict) -> None:
        run, loop = self.run, self.loop
        gained = sorted(verdict.gained.keys() - self.earlier.gained.keys()) if verdict.sound else []
        asks_for_more = bool(self.report) and verdict.outcome == "verified"
        loop.turns += 1
        loop.idle_turns = 0 if self.is_new or gained or asks_for_more else loop.idle_turns + 1
        loop.was_told_of_bent = run.judge.only_changes_behaviour(verdict)
        turn = Turn(
            loop.turns,
            "conversation",
            self._action(verdict, has_gained=bool(gained)),
            self._summary(verdict),
            gained=tuple(gained[:MAX_NAMES]),
            red=tuple(verdict.failing)[:MAX_NAMES],
            red_count=len(verdict.failing),
            guards_held=verdict.guards_held,
            findings=verdict.findings(for_agent=True, most=10),
            measures=verdict.measures,
            files=tuple(run.trees.diff(self.before, self.tree))[:MAX_NAMES],
            message=clip(self.stop.last_words, 4000),
            agent_seconds=self.agent_seconds,
            judge_seconds=verdict.seconds,
        )
        run.hooks.tell("turn_finished", turn=cast(Turn, run.journal.record(turn)))

    def _action(self, verdict: Verdict, *, has_gained: bool) -> Action:
        if not verdict.sound:
            return "repair" if verdict.broken else "sent-back"
        if has_gained or verdict.outcome == "verified":
            return "kept"
        return "unchanged" if self.tree == self.before else "open"

    def _findings(self) -> str:
        report = self.report
        return (report.findings or "(none given)") if report and report.verdict != "approve" else ""

    def _summary(self, verdict: Verdict) -> str:
        if verdict.outcome == "verified" and self._findings():
            return "the agent's report asks for changes"
        overruled = ", and an approval cannot overrule that" if self.report and not self._findings() else ""
        return verdict.summary().rstrip(".") + ("" if verdict.outcome == "verified" else overruled)

    def _send_back(self, verdict: Verdict, count: str) -> Reply:
        loop, summary = self.loop, self._summary(verdict)
        loop.phase, loop.reminders = "working", 0
        if loop.was_told_of_bent:
            count += " If the task really needs this change of behaviour, leave it as it is and say why."
        feedback = messages.feedback(self.run, loop, verdict, summary, self._findings(), count)
        return Reply(f"{summary} ({loop.turns} of {loop.max_turns} iterations used).", feedback)

    def _ask(self) -> Reply:
        loop = self.loop
        loop.reminders += loop.phase == "asking"
        if loop.reminders > messages.MOST_REMINDERS or self._is_last_block():
            summary = "Nothing that can be run fails, but the agent never gave its report."
            return self._closing_prompt(Finished("not-met", "stalled", summary=summary))
        loop.phase = "asking"
        self.run.journal.note("asked for the agent's report")
        return Reply("asking the agent for its report.", messages.question(loop))

    def _verified(self, verdict: Verdict) -> Reply:
        self._count_turn(verdict)
        result = self.run.result(verdict, "green", "", self_reported=self.loop.checks.needs_report)
        if result.proof:
            summary = (
                f"Every check in the goal passes, {len(result.proof)} of them red before; nothing broke."
            )
        else:
            summary = 'Only "nothing broke" was shown: no check is red on the start\'s source and green now.'
        rests = " That the task is done rests on the agent's own report." * result.self_reported
        return self._finish(replace(result, summary=summary + rests))

    def _for_a_person(self, verdict: Verdict) -> Reply:
        said = (
            f"The agent says: {clip(self.blocked, 600)}"
            if self.blocked
            else "The agent stands by its change."
        )
        return self._finish(self._short_of_the_goal(verdict, "agent-blocked", said, outcome="blocked"))

    def _close(self, reason: str, verdict: Verdict) -> Reply:
        findings = (
            self._findings() and f" The agent's findings (self-reported): {clip(self._findings(), 600)}"
        )
        why = f"{REASONS[reason].capitalize()}.{findings}"
        return self._closing_prompt(self._short_of_the_goal(verdict, reason, why))

    def _short_of_the_goal(
        self, verdict: Verdict, reason: str, why: str, outcome: str = "not-met"
    ) -> Finished:
        fields: dict[str, Any] = {"outcome": outcome, "next_steps": ("The tree is as the agent left it.",)}
        if verdict.outcome == "needs-review":
            step = "The checks pass only with that change, which is still in the tree: review it."
            fields = {"outcome": "needs-review", "next_steps": (step,)}
        return self.run.result(
            verdict, reason, f"{why} Last check: {self._summary(verdict)}.", proof=(), **fields
        )

    def _finish(self, result: Finished) -> Reply:
        self._publish(result)
        return Reply(self.loop.ending)

    def _publish(self, result: Finished) -> Finished:
        loop = self.loop
        result = self.run.publish(replace(result, turns=loop.turns, seconds=time.time() - loop.started_at))
        loop.phase, loop.ending = "ended", messages.ending(loop, result)
        return result

    def _closing_prompt(self, result: Finished) -> Reply:
        result, self.loop.phase = self._publish(result), "closing"
        return Reply(self.loop.ending.partition("\n")[0], messages.closing(self.loop, result))
