"""How a loop that commits nothing ends: what is left in the tree, and what the user should do next."""

from dataclasses import replace
from typing import Any

from pytest_until.events import MAX_NAMES, Finished
from pytest_until.judge.verdict import Verdict
from pytest_until.loop.loop import FOR_A_PERSON, LONGEST_DIFF, Loop, Proposal
from pytest_until.support.masking import clip
from pytest_until.workspace import dropped_work

STOPPED = {
    "max-turns": ("The turns ran out", "Run it again to go on from here, or raise `--until-max`."),
    "budget": ("The budget ran out", "Run it again to go on from here, or raise the budget."),
    "stalled": (
        "The last turns left nothing new",
        "Give the agent a hint with `--until-task`, or a smaller goal.",
    ),
    "agent-blocked": ("The agent is blocked", "Remove what blocks the agent, and run it again."),
}
WAITING = {
    "tests-changed": (
        "The checks are green, but tests were removed or have a new meaning, which is for you to decide."
    ),
    "review": "The checks are green, but {}.",
    "unfinished": "Unverified work in the tree is not the loop's to undo, and needs a look: {}.",
    "users-work": "The checks pass only without uncommitted work of yours, which the change takes out.",
}
DECIDE = "The change is in your tree. `do-until accept` keeps it; `do-until reject` takes it out."


def settle(loop: Loop) -> None:
    """Leave the last tree that gained something and broke nothing, with every guard run on it."""
    latest = next((step.position for step in reversed(loop.steps) if step.decision.action == "open"), None)

    def is_worth_a_look(number: int) -> bool:
        step = loop.steps[number]
        return step.decision.action == "kept" or bool(step.decision.reason) or step.position == latest

    while loop.steps and loop.ends not in ("green", *FOR_A_PERSON):
        step = loop.steps[-1]
        if is_worth_a_look(-1) and not step.verdict.complete:
            step = loop.reweigh()
            loop.ends = step.decision.ends or loop.ends
        if step.decision.action == "kept" or step.decision.reason or not step.attempt.is_undoable:
            loop.ends = step.decision.reason if step.decision.reason in FOR_A_PERSON else loop.ends
            return
        why = "it gained nothing" if step.verdict.sound else step.verdict.summary()
        keep = max(
            (number + 1 for number in range(len(loop.steps) - 1) if is_worth_a_look(number)), default=0
        )
        if (written := loop.undo(keep, why)).files:
            files = clip(", ".join(written.files), 300)
            loop.run.journal.note(
                f"undid what was left of turn {step.attempt.turn} ({files}): {clip(why, 200)}"
            )
        if step.verdict.outcome == "needs-review":
            loop.proposal = Proposal(step.verdict, written.saved)


def put_back_users_work(loop: Loop) -> None:
    """Bring back uncommitted work that the agent dropped. If the checks do worse for it, a person decides."""
    run, workspace, before = loop.run, loop.workspace, loop.checkpoint
    if not loop.steps or loop.ends == "unfinished":
        return
    current, verdict = loop.look(), loop.verdict
    committed, start = workspace.committed(current, workspace.repository.head()), loop.checkpoint.start
    committed = run.trees.taking(committed, start, loop.beyond_undo)  # by the user, during the run
    asked = {"after_reset": loop.was_reset, "deletions": loop.was_reset or not loop.task}
    mended = dropped_work.put_back(run.trees, committed, start, current, **asked)
    mended = run.trees.taking(current, mended, {path for step in loop.steps for path in step.attempt.files})
    if not (names := clip(", ".join(run.trees.diff(current, mended)), 300)):
        return
    workspace.write(current, mended, "without-your-work", "as the agent left it")
    if _is_no_worse(again := loop.confirm(), verdict):
        run.journal.note(f"put back your uncommitted work, which the agent had dropped: {names}")
        loop.checkpoint = replace(loop.checkpoint, verdict=replace(again, review=verdict.review))
        return
    workspace.write(mended, current, "with-your-work", "with your uncommitted work put back")
    run.journal.note(f"the change drops uncommitted work of yours: {names}")
    loop.checkpoint, loop.tree = before, current
    loop.ends = "users-work" if loop.ends in ("green", "") else loop.ends


def _is_no_worse(one: Verdict, other: Verdict) -> bool:
    return (
        not one.broken
        and one.red.keys() <= other.red.keys()
        and (one.sound or not other.sound)
        and len(one.held_out) <= len(other.held_out)
    )


def result(loop: Loop, reason: str) -> Finished:
    """Describe the tree as it stands. `reason` is why the turns stopped, unless a decision says otherwise."""
    run, known, reason = loop.run, loop.checkpoint, loop.ends or reason
    if reason == "green":
        return _verified(loop)
    if reason in FOR_A_PERSON:
        declared = loop.steps[-1].decision.declared if loop.steps else ""
        summary = WAITING[reason].format(known.verdict.summary().rstrip("."))
        shown = {"declared": declared, "proposed_diff": _diff(loop, known.verdict), "next_steps": (DECIDE,)}
        return run.result(known, reason, summary, outcome="needs-review", **shown)
    stopped, advice = STOPPED[reason]
    if proposal := loop.proposal:
        return _proposed(loop, proposal, reason, stopped)
    verdict = known.verdict
    left = "What was gained is kept" if loop.steps else "The tree is as you left it"
    state = "the task is not done" if verdict.outcome == "verified" else verdict.summary().rstrip(".")
    outcome = "blocked" if reason == "agent-blocked" else "not-met"
    fields: dict[str, Any] = {"outcome": outcome, "next_steps": (advice,), "proof": _mended(verdict)}
    return run.result(known, reason, f"{stopped}: {state}. {left}.", **fields)


def _proposed(loop: Loop, proposal: Proposal, reason: str, stopped: str) -> Finished:
    verdict = proposal.verdict
    summary = f"{stopped}. One attempt needs a person, and was undone: {verdict.summary().rstrip('.')}."
    accept = f"If the proposed change is right, take it with `do-until restore {proposal.saved}`."
    shown: dict[str, Any] = {"findings": verdict.findings(), "test_changes": verdict.test_changes}
    shown |= {"proposed_diff": _diff(loop, verdict), "next_steps": (accept,)}
    return loop.run.result(loop.checkpoint, reason, summary, outcome="needs-review", **shown)


def _verified(loop: Loop) -> Finished:
    run, known = loop.run, loop.checkpoint
    if not run.history.turns:
        return run.result(known, "green", "Every check in the goal is green already; no agent was needed.")
    if proof := tuple(loop.judge.proof(known))[:MAX_NAMES]:
        summary = (
            f"Every check in the goal passes, {len(proof)} of them red without the change, and nothing broke."
        )
    else:
        summary = 'Only "nothing broke" was shown: no check is known to be red on the start\'s source.'
    finished = run.result(known, "green", summary, proof=proof)
    how = "" if loop.workspace.home.private else " with `git diff` and `git status`, and commit it"
    return replace(finished, next_steps=(f"Look at the change{how}.",) if finished.files else ())


def _mended(verdict: Verdict) -> tuple[str, ...]:
    return tuple(name for name, result in verdict.gained.items() if result.status == "passed")[:MAX_NAMES]


def _diff(loop: Loop, verdict: Verdict) -> str:
    return clip(loop.run.trees.patch(loop.checkpoint.start, verdict.tree), LONGEST_DIFF)
