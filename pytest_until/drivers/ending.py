"""How a run of `pytest --until` ends: what is left in the tree, and what the user should do next."""

from dataclasses import replace
from typing import TYPE_CHECKING

from pytest_until.drivers.rescue import with_users_work
from pytest_until.drivers.worker import LONGEST_DIFF
from pytest_until.events import Finished
from pytest_until.judge.verdict import Verdict
from pytest_until.masking import clip

if TYPE_CHECKING:
    from pytest_until.drivers.converge import Converge

STOPPED = {
    "max-turns": ("The turns ran out", "Run it again to go on from here, or raise `--until-max`."),
    "budget": ("The budget ran out", "Run it again to go on from here, or raise `--until-budget`."),
    "stalled": (
        "Three turns in a row left nothing new",
        "Give the agent a hint with `--until-task`, or a smaller goal.",
    ),
    "agent-blocked": ("The agent stopped", "Remove what blocks the agent, and run it again."),
}


def converged(loop: "Converge", reason: str, why: str = "") -> Finished:
    run, progress = loop.run, loop.progress
    verdict = progress.verdict if reason == "green" else progress.settle()
    if loop.start_name:
        verdict = with_users_work(loop.worker, verdict, loop.start_name, after_reset=progress.reset)
    said = f" The agent says: {clip(why, 600)}" if why else ""
    if verdict.outcome == "verified" and loop.is_done() and not (why and run.settings.task):
        return _verified(loop, verdict)
    if progress.stands_by_change:
        summary = f"The work on the task changes behaviour that tests relied on. It is in the tree.{said}"
        steps = (
            "Review the diff, and commit it if you agree.",
            f"Otherwise, `do-until restore {loop.start_name}` takes it back.",
        )
        return run.result(verdict, reason, summary, next_steps=steps, proposed_diff=_diff(loop, verdict))
    stopped, advice = STOPPED[reason]
    if proposal := progress.proposal:
        doubt = proposal.verdict.summary().rstrip(".")
        summary = f"{stopped}. One attempt is green, but needs a person: {doubt}. It was undone.{said}"
        accept = f"If the proposed change is right, accept it with `do-until restore {proposal.saved}`."
        shown = {"findings": proposal.verdict.findings(), "proposed_diff": _diff(loop, proposal.verdict)}
        return run.result(verdict, reason, summary, outcome="needs-review", next_steps=(accept,), **shown)
    left = "The tree keeps what was gained" if verdict.gained else "The tree is as you left it"
    state = "the task is not done" if verdict.outcome == "verified" else verdict.summary()
    summary = f"{stopped}: {state}. {left}.{said}"
    return run.result(verdict, reason, summary, outcome="blocked" if why else "not-met", next_steps=(advice,))


def _verified(loop: "Converge", verdict: Verdict) -> Finished:
    result = loop.run.result(verdict, "green", "")
    if not loop.start_name:
        return replace(result, summary="Every check in the goal is green already; no agent was needed.")
    if result.proof:
        summary = (
            f"Every check in the goal passes, {len(result.proof)} of them red before, and nothing broke."
        )
    else:
        summary = 'Only "nothing broke" was shown: no check is red on the start\'s source and green now.'
    how = "" if loop.run.repository.private else " with `git diff` and `git status`, and commit it"
    return replace(result, summary=summary, next_steps=(f"Review the change{how}.",) if result.files else ())


def _diff(loop: "Converge", verdict: Verdict) -> str:
    return clip(loop.run.trees.patch(loop.run.judge.baseline.tree, verdict.tree), LONGEST_DIFF)


def with_the_end_saved(loop: "Converge", result: Finished) -> Finished:
    """`do-until restore` tells the user's later edits from the run's by this tree."""
    run = loop.run
    tree = run.snapshots.take()
    run.save("end", tree, f"as the run left it: {result.outcome}")
    if result.reason in ("interrupted", "cannot-check") and tree != run.judge.baseline.tree:
        step = f"Unverified work is still in the tree; `do-until restore {loop.start_name}` takes it out."
        return replace(result, next_steps=(*result.next_steps, step))
    return result
