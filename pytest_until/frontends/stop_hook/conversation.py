"""One stop of a conversation: take one step of the loop, then let the agent go or send it back."""

import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_until.events import Finished
from pytest_until.frontends.stop_hook import messages
from pytest_until.frontends.stop_hook.protocol import Reply, Stop
from pytest_until.frontends.stop_hook.session import LoopState, Report
from pytest_until.guidance import agent_report
from pytest_until.judge.checkpoint import Checkpoint
from pytest_until.judge.reviewer import Reviewer
from pytest_until.loop import ending
from pytest_until.loop.attempt import Attempt
from pytest_until.loop.loop import FOR_A_PERSON, STALL_TURNS, Loop
from pytest_until.loop.policy import Conversing, Decision
from pytest_until.loop.run import Run
from pytest_until.model import AgentReply, CannotCheck, Focus
from pytest_until.report import words
from pytest_until.workspace import dropped_work
from pytest_until.workspace.unfinished import Unfinished
from pytest_until.workspace.workspace import Change

BACKGROUND_PATIENCE_S = 15 * 60
LONGEST_SPARE_S = 60  # the time between two stops may be the user's lunch
WAITING = Reply("not met so far. The loop goes on when the agent's background tasks end, or you reply.")
FOCUS = Focus("conversation", "")
ELSEWHERE = (
    "you are working in another work tree, {}, which was not judged. Bring your change into {}, "
    "and go back there"
)


class Conversation(Loop):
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
        self.state, self.stop = state, stop
        self._was_waiting, self._is_waiting = state.waiting_since is not None, self._waits_for_background()
        super().__init__(
            run, Conversing(True, False, state.checks.needs_report, self._is_waiting), reviewer, checkpoint
        )
        self.tree = state.trees[-1]
        said = agent_report.read(stop.last_words)
        report = replace(said, verdict=filed.verdict) if filed else said
        if report.verdict == "request_changes":
            report = replace(report, remaining=(filed and filed.findings) or said.remaining or "(none given)")
        change, seconds = (
            Change(self.tree, run.workspace.snapshot()),
            max(time.time() - state.sent_back_at, 0),
        )
        reply = AgentReply("finished", stop.last_words)
        self._attempt = Attempt(run.history.count + 1, FOCUS, change, "turn", reply, report, seconds=seconds)
        self._is_idle = change.before == change.after and not (
            report.verdict or report.blocked or report.remaining
        )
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
        decision = self.step(attempt)
        state.trees, state.turns = [self.tree], self.run.history.count
        if decision.reason == "report":
            return self._ask()
        if not decision.is_turn and self._is_last_block():
            return WAITING
        if not decision.is_turn:
            return self._send_back(
                decision, "Your background tasks are running, so this stop is not counted."
            )
        if reason := self.stop_reason(state.max_turns) or "stalled" * self._is_last_block():
            return self._end(reason, decision)
        return self._send_back(
            decision, f"Turn {state.turns + 1} of {state.max_turns} begins.", attempt.report.remaining
        )

    def unfinished(self, before: str, left: str, head: str, **more: Any) -> Unfinished:
        """While the loop is active the agent may be at work, and nothing tells its edits from the user's."""
        record = super().unfinished(before, left if self.state.phase == "ended" else "", head, **more)
        paths = self.judge.changed(self.checkpoint.start, before, self.checkpoint)
        from_top = tuple(map(self.workspace.repository.from_top, paths))
        return replace(record, paths=from_top, is_undoable=False, folder=str(self.run.folder))

    def remember(self, before: str, *, pin: bool = False, **more: Any) -> None:
        """The start's snapshot is only in the session's folder, until a record needs it."""
        with suppress(OSError, CannotCheck):  # the repository may be read-only; the loop needs no record
            super().remember(before, pin=not self.run.history.count, **more)

    def _spare_s(self, attempt: Attempt) -> float | None:
        """Every guard runs before the loop ends."""
        history, spare_s = self.run.history, super()._spare_s(attempt)
        may_stall = history.idle + 1 >= STALL_TURNS and history.has_seen(attempt.change.after)
        may_end = may_stall or attempt.turn >= self.state.max_turns or self._is_last_block()
        return None if may_end or spare_s is None else min(spare_s, LONGEST_SPARE_S)

    def _waits_for_background(self) -> bool:
        state, now = self.state, time.time()
        state.waiting_since = (state.waiting_since or now) if self.stop.background_tasks else None
        return state.waiting_since is not None and now - state.waiting_since < BACKGROUND_PATIENCE_S

    def _is_last_block(self) -> bool:
        """The client would override the block after this one, and tell nobody why."""
        return self.stop.block_cap is not None and self.state.idle_stops + 1 >= self.stop.block_cap

    def _other_worktree(self) -> str:
        """Return the work tree that the agent is in, if that is another of this repository's."""
        repository, cwd = self.workspace.repository, Path(self.stop.cwd or self.state.root).resolve()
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
        feedback = messages.feedback(self.run, state, self.checkpoint, summary, remaining, count)
        return Reply(f"{summary} ({state.turns} of {state.max_turns} turns used).", feedback)

    def _ask(self) -> Reply:
        state = self.state
        state.reminders += state.phase == "asking"
        if state.reminders > messages.MOST_REMINDERS or self._is_last_block():
            summary = "Nothing that can be run fails, but the agent never gave its report."
            return self._closing_prompt(Finished("not-met", "stalled", summary=summary))
        state.phase = "asking"
        self.run.journal.note("asked for the agent's report")
        return Reply("asking the agent for its report.", messages.question(state))

    def _end(self, reason: str, decision: Decision) -> Reply:
        if reason in ("green", *FOR_A_PERSON):
            result = ending.result(self, reason)
            rests = reason == "green" and self.state.checks.needs_report
            summary = result.summary + " That the task is done rests on the agent's own report." * rests
            self._publish(replace(result, summary=summary, self_reported=rests))
            return Reply(self.state.ending)
        summary = f"{words.REASONS[reason].capitalize()}. Last check: {self._summary(decision)}."
        fields: dict[str, Any] = {"outcome": "blocked" if reason == "agent-blocked" else "not-met"}
        fields["next_steps"] = (
            "The tree is as the agent left it. `/until` goes on; `do-until reject` takes its work out.",
        )
        if self.verdict.outcome == "needs-review":
            fields, self.ends = {"outcome": "needs-review", "next_steps": (ending.DECIDE,)}, "unfinished"
        result = self.run.result(self.checkpoint, reason, summary, **fields)
        if reason != "agent-blocked":
            return self._closing_prompt(result)
        self._publish(result)
        return Reply(self.state.ending)

    def _publish(self, result: Finished) -> Finished:
        state = self.state
        state.phase = "ended"
        steps = (*result.next_steps, *self._dropped_work())
        result = replace(result, next_steps=steps, seconds=time.time() - state.started_at)
        result = self.run.publish(self.finish(result))
        state.ending = messages.ending(state, result)
        return result

    def _dropped_work(self) -> list[str]:
        """Nothing is put back in a conversation, so uncommitted work that is gone is saved and named."""
        workspace, trees, start = self.workspace, self.run.trees, self.checkpoint.start
        committed = workspace.committed(self.tree, self.state.head or workspace.repository.head())
        mended = dropped_work.put_back(trees, committed, start, self.tree, after_reset=False, deletions=True)
        if not (gone := list(trees.diff(self.tree, mended))):
            return []
        saved = workspace.save("start", start, "before the conversation's loop", users_own=True)
        return [
            f"Uncommitted work of yours is gone: {words.some(gone, 10)}. "
            f"`{words.restore(saved)} -- FILE` has it."
        ]

    def _closing_prompt(self, result: Finished) -> Reply:
        result, self.state.phase = self._publish(result), "closing"
        return Reply(self.state.ending.partition("\n")[0], messages.closing(self.state, result))
