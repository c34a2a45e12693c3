"""What becomes of an attempt. Pure: a loop repairs, a sprint commits, in place nothing is undone."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal, Protocol

from pytest_until.events import Action
from pytest_until.guidance.pickers import failing
from pytest_until.history import History
from pytest_until.judge.verdict import Verdict
from pytest_until.loop.attempt import Attempt
from pytest_until.report import words
from pytest_until.support.nodeids import with_containers

REPAIR_TURNS = 2  # for a broken guard, and for a reviewer's objection


@dataclass(frozen=True)
class Decision:
    action: Action
    summary: str
    reason: str = (
        ""  # what it was sent back for, or waits for: tests-changed, review, remaining or copy-differs
    )
    ends: str = ""  # the reason with which the run ends here
    is_final: bool = False  # the tree is about to be verified or committed, so the reviewer reads it
    is_turn: bool = True  # otherwise it is not counted, and not recorded
    # How much is taken back: this turn, all since the guards last held, or all the work on the item.
    undoes: Literal["", "turn", "repairs", "item"] = ""
    declared: str = ""  # the agent's reason for the new meaning of tests


class Policy(Protocol):
    def decide(self, verdict: Verdict, attempt: Attempt, history: History) -> Decision: ...

    def in_the_way(self, verdict: Verdict, attempt: Attempt) -> Collection[str]:
        """Name the failing checks that keep an attempt from being final."""


def only_in_its_copy(attempt: Attempt) -> str:
    return (
        f"the checks pass only in the agent's copy, which differs in {words.some(attempt.differences, 5)}; "
        "ignored files and installed packages are no part of the work, unless `prepare` makes them"
    )


def declared(verdict: Verdict, attempt: Attempt, history: History) -> str:
    """Return the agent's reason for the tests' new meaning: this turn's, or an earlier one that covers it."""
    reason = attempt.report.tests_changed or history.declared(verdict.new_meanings)
    return "" if verdict.complete and verdict.sound else reason


@dataclass(frozen=True)
class Repairing:
    """The plain loop: keep what gains, give what breaks two turns of repair, and undo what bends."""

    has_task: bool = False
    needs_work: bool = False  # the task is not done until an agent's work on it stands in the tree

    def decide(self, verdict: Verdict, attempt: Attempt, history: History) -> Decision:
        reason = declared(verdict, attempt, history)
        if verdict.needs_review and not (reason and verdict.only_changes_tests):
            decision = self._questioned(verdict, attempt, history)
        elif verdict.failing and attempt.differences:
            has_turn = not (attempt.needs_person or history.sent_back("copy-differs"))
            decision = Decision("sent-back", only_in_its_copy(attempt), "copy-differs")
            decision = decision if has_turn else replace(decision, action="kept", ends="copy-differs")
        elif verdict.broken:
            decision = self._broken(verdict, attempt, history)
        else:
            decision = self._standing(verdict, attempt, history)
        decision = replace(decision, declared=reason)
        is_over = decision.ends and not (decision.ends == "green" and self.has_task)
        if attempt.report.blocked and not is_over:
            return replace(decision, ends="agent-blocked", is_final=False)
        return decision

    def in_the_way(self, verdict: Verdict, attempt: Attempt) -> Collection[str]:
        return verdict.failing

    def _questioned(self, verdict: Verdict, attempt: Attempt, history: History) -> Decision:
        """A test has a new meaning that was not declared, or there is an objection."""
        why = verdict.summary()
        if attempt.needs_person or not attempt.may_be_undone:
            reason = "tests-changed" if verdict.only_changes_tests else "review"
            if attempt.needs_person and verdict.green:
                return Decision("kept", why, reason, ends=reason)
            return Decision("sent-back", why, reason)
        if self.has_task and verdict.green and verdict.only_changes_tests and not verdict.bends_a_target:
            if history.sent_back("tests-changed") or attempt.report.blocked:
                return Decision("kept", why, "tests-changed", ends="tests-changed")
            return Decision("sent-back", why, "tests-changed")
        is_repeat = verdict.green and any(
            turn.action == "undone"
            and (turn.tree == verdict.tree or (turn.test_changes == verdict.test_changes != ()))
            for turn in history.turns
            if turn.turn
        )
        undoes: Literal["turn", "repairs"] = "repairs" if history.repairs >= REPAIR_TURNS else "turn"
        return Decision("undone", why, ends="stalled" if is_repeat else "", undoes=undoes)

    def _broken(self, verdict: Verdict, attempt: Attempt, history: History) -> Decision:
        why = verdict.summary()
        if attempt.kind == "free" and not verdict.broken.keys() <= attempt.was_failing:
            return Decision("undone", why, undoes="turn")
        may_repair = history.repairs < REPAIR_TURNS and not (attempt.report.blocked or attempt.job)
        if attempt.kind == "free" or may_repair:
            return Decision("repair", why)
        return Decision("undone", why, undoes="repairs")

    def _standing(self, verdict: Verdict, attempt: Attempt, history: History) -> Decision:
        """Nothing broke, and any new meaning is declared."""
        action: Action = "open" if attempt.files else "unchanged"
        if verdict.news or (verdict.green and attempt.files):
            action = "kept"
        if not verdict.green or verdict.held_out:
            return Decision(
                "open" if verdict.held_out and action == "kept" and not verdict.news else action,
                verdict.summary(),
            )
        # A check's own fix does not change what the agent last said was left.
        remaining = history.remaining if attempt.kind == "free" else attempt.report.remaining
        if remaining and (self.has_task or attempt.is_incomplete):
            return Decision(action, f"this remains: {remaining}", "remaining")
        if self.needs_work and not attempt.has_work:
            return Decision(action, "every check passes, but nothing was changed for the task")
        if verdict.needs_review:
            return Decision(
                "kept", "green, with tests that have a new meaning", "tests-changed", "tests-changed"
            )
        if verdict.unseen:
            return Decision("kept", verdict.summary(), "review", ends="review")
        if not (verdict.review and verdict.is_doubted):
            return Decision(action, verdict.summary(), ends="green", is_final=True)
        may_answer = verdict.review.objections and not attempt.needs_person
        if may_answer and history.sent_back("review") < REPAIR_TURNS:
            return Decision("sent-back", verdict.summary(), "review")
        return Decision("kept", verdict.summary(), "review", ends="review")


@dataclass(frozen=True)
class NeverUndoing(Repairing):
    """Work in place: the same rules, but what they would undo is sent back to the agent."""

    needs_report: bool = False  # a check is prose, which only the agent can answer
    is_waiting: bool = False  # for the agent's background tasks, so this stop costs no turn

    def decide(self, verdict: Verdict, attempt: Attempt, history: History) -> Decision:
        decision = super().decide(verdict, attempt, history)
        if decision.undoes:
            action: Action = "sent-back" if verdict.needs_review else "repair"
            decision = replace(decision, action=action, undoes="")
        if decision.ends == "green" and self.needs_report and not attempt.report.verdict:
            return Decision("unchanged", "the agent's report is awaited", "report", is_turn=False)
        return replace(decision, is_turn=False) if self.is_waiting and not decision.ends else decision


@dataclass(frozen=True)
class Committing:
    """A sprint: an item's work becomes a commit, or is undone. An objection or `REMAINING` sends it back."""

    held_out_failures: int = 0  # on the last commit, if that was green

    def decide(self, verdict: Verdict, attempt: Attempt, history: History) -> Decision:
        decision = self._decide(verdict, attempt, history)
        return replace(decision, undoes="item") if decision.action in ("undone", "unchanged") else decision

    def in_the_way(self, verdict: Verdict, attempt: Attempt) -> Collection[str]:
        new = verdict.failing.keys() - attempt.was_failing
        is_for_red = attempt.focus.name == failing.NAME and not verdict.gained
        return new or ({attempt.focus.item} & verdict.failing.keys() if is_for_red else ())

    def _decide(self, verdict: Verdict, attempt: Attempt, history: History) -> Decision:
        if attempt.differences and attempt.kind == "turn" and not verdict.needs_review:
            is_told = history.sent_back("copy-differs")
            return Decision("undone" if is_told else "sent-back", only_in_its_copy(attempt), "copy-differs")
        if not (attempt.files if attempt.kind == "free" else attempt.has_work):
            return Decision("unchanged", "nothing changed" if verdict.sound else verdict.summary())
        reason = declared(verdict, attempt, history)
        is_declared = bool(reason) and verdict.only_changes_tests
        if verdict.broken or (verdict.needs_review and not is_declared):
            return Decision("undone", verdict.summary())
        if is_declared and not attempt.focus.users_own:
            why = "it gives a test a new meaning, which is for you to decide"
            return Decision("undone", why, "tests-changed", declared=reason)
        if refusal := self._refusal(verdict, attempt):
            return Decision("undone", refusal)
        if waiting := self._waiting(verdict, attempt):
            action: Action = "sent-back" if self._may_answer(verdict, attempt, history) else "undone"
            return Decision(action, *waiting, declared=reason)
        return Decision("kept", evidence(verdict, attempt), is_final=True, declared=reason)

    @staticmethod
    def _may_answer(verdict: Verdict, attempt: Attempt, history: History) -> bool:
        """Work that nobody asked for is not worth more turns, and no turn mends a reviewer that failed."""
        is_hopeless = attempt.focus.needs == "worth" or (verdict.review and verdict.review.failure)
        has_turns = history.sent_back("review") + history.sent_back("remaining") < REPAIR_TURNS
        return has_turns and not (is_hopeless or attempt.kind == "free" or attempt.report.blocked)

    def _refusal(self, verdict: Verdict, attempt: Attempt) -> str:
        # Mending a file that could not be collected may bring failures to light.
        if new := [name for name in verdict.red if attempt.was_failing.isdisjoint(with_containers(name))]:
            return f"it adds a check that fails: {words.some(new, 3)}"
        if not attempt.was_failing and len(verdict.held_out) > self.held_out_failures:
            return verdict.summary()
        if attempt.report.blocked and attempt.focus.users_own:
            return "the agent is blocked"
        return attempt.refusal or self._lacks(verdict, attempt)

    @staticmethod
    def _lacks(verdict: Verdict, attempt: Attempt) -> str:
        """Say what the work fails to show of what its item needs."""
        if attempt.assessment:
            return "" if attempt.assessment.improved else attempt.assessment.evidence
        if attempt.focus.needs == "failing-test" and attempt.proof == ():
            return "no new test fails on the old source, so no bug is shown"
        is_for_red = attempt.focus.name == failing.NAME or (
            attempt.kind == "free" and not attempt.focus.assess
        )
        return "no red check got better" if is_for_red and not verdict.gained else ""

    @staticmethod
    def _waiting(verdict: Verdict, attempt: Attempt) -> tuple[str, str] | None:
        """Return why the work is not done yet, and the reason's name."""
        if verdict.review and verdict.is_doubted:
            return verdict.review.failure or "the reviewer objects", "review"
        is_for_red = attempt.focus.name == failing.NAME  # there the checks alone decide
        if attempt.report.remaining and (
            attempt.focus.name == "backlog" or (attempt.was_cut_off and not is_for_red)
        ):
            return f"this remains: {attempt.report.remaining}", "remaining"
        return None


def evidence(verdict: Verdict, attempt: Attempt) -> str:
    """Say in one sentence what shows that a sprint's commit is worth having."""
    if attempt.assessment:
        return attempt.assessment.evidence
    if green := [
        name for name in verdict.gained if name in attempt.was_failing and name not in verdict.failing
    ]:
        return f"{words.some(green, 3)} turned green"
    if verdict.gained:
        return f"{words.some(list(verdict.gained), 3)} improved"
    if attempt.proof:
        shown = (
            "fail on the old source, and pass" if attempt.proof[1:] else "fails on the old source, and passes"
        )
        return f"{words.some(attempt.proof, 3)} {shown} now"
    return "nothing broke, and no test shows more than that"
