"""How a run of `pytest --until` ends: what is left in the tree, and what the user should do next."""

from dataclasses import replace

from pytest_until.events import Finished
from pytest_until.frontends.progress import Progress
from pytest_until.frontends.rescue import with_users_work
from pytest_until.frontends.run import Run
from pytest_until.frontends.worker import LONGEST_DIFF
from pytest_until.judge.verdict import Verdict
from pytest_until.support.masking import clip

STOPPED = {
    "max-turns": ("The turns ran out", "Run it again to go on from here, or raise `--until-max`."),
    "budget": ("The budget ran out", "Run it again to go on from here, or raise `--until-budget`."),
    "stalled": (
        "Three turns left nothing new",
        "Give the agent a hint with `--until-task`, or a smaller goal.",
    ),
    "agent-blocked": ("The agent stopped", "Remove what blocks the agent, and run it again."),
}


def leave_tree(progress: Progress) -> Verdict:
    """Undo what has not earned its place, and put back what the agent dropped of the user's."""
    verdict = progress.verdict if progress.done else progress.settle()
    if not progress.start_name:
        return verdict
    if not (progress.done or progress.stands_by_change or verdict.gained):
        progress.worker.keeper.restore_ignored_settings()
    return with_users_work(progress.worker, verdict, progress.start_name, after_reset=progress.reset)


def converged(progress: Progress, reason: str, blocked: str = "") -> Finished:
    run, start_name = progress.worker.run, progress.start_name
    verdict = leave_tree(progress)
    said = f" The agent says: {clip(blocked, 600)}" if blocked else ""
    if progress.done and not (blocked and run.settings.task):
        return _verified(run, verdict, needed_work=bool(start_name))
    if progress.stands_by_change:
        summary = f"The work on the task changes behaviour that tests relied on. It was kept.{said}"
        steps = (
            "Review the diff, and commit it if you agree.",
            f"If not, `do-until restore {start_name}` undoes it.",
        )
        return run.result(verdict, reason, summary, next_steps=steps, proposed_diff=_diff(run, verdict))
    stopped, advice = STOPPED[reason]
    if proposal := progress.proposal:
        doubt = proposal.verdict.summary().rstrip(".")
        summary = f"{stopped}. One attempt needs a person: {doubt}. It was undone.{said}"
        accept = f"If the proposed change is right, accept it with `do-until restore {proposal.saved}`."
        shown = {"findings": proposal.verdict.findings(), "proposed_diff": _diff(run, proposal.verdict)}
        return run.result(verdict, reason, summary, outcome="needs-review", next_steps=(accept,), **shown)
    left = "What was gained is kept" if verdict.gained else "The tree is as you left it"
    state = "the task is not done" if verdict.outcome == "verified" else verdict.summary()
    summary = f"{stopped}: {state}. {left}.{said}"
    return run.result(
        verdict, reason, summary, outcome="blocked" if blocked else "not-met", next_steps=(advice,)
    )


def _verified(run: Run, verdict: Verdict, *, needed_work: bool) -> Finished:
    result = run.result(verdict, "green", "Every check in the goal is green already; no agent was needed.")
    if not needed_work:
        return result
    if result.proof:
        summary = (
            f"Every check in the goal passes, {len(result.proof)} of them red before, and nothing broke."
        )
    else:
        summary = 'Only "nothing broke" was shown: no check is red on the start\'s source and green now.'
    how = "" if run.repository.private else " with `git diff` and `git status`, and commit it"
    return replace(result, summary=summary, next_steps=(f"Review the change{how}.",) if result.files else ())


def _diff(run: Run, verdict: Verdict) -> str:
    return clip(run.trees.patch(run.judge.baseline.tree, verdict.tree), LONGEST_DIFF)


def with_the_end_saved(progress: Progress, result: Finished) -> Finished:
    """`do-until restore` tells the user's later edits from the run's by this tree."""
    run = progress.worker.run
    tree = run.snapshots.take()
    run.save("end", tree, f"as the run left it: {result.outcome}")
    if result.reason in ("interrupted", "cannot-check") and tree != run.judge.baseline.tree:
        step = f"Unverified work is still in the tree; `do-until restore {progress.start_name}` takes it out."
        return replace(result, next_steps=(*result.next_steps, step))
    return result
