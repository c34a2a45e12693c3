"""After the plain loop's last turn: which work stands, and what the ending says of it."""

from dataclasses import replace
from pathlib import Path

from pytest_until.checks import layout
from pytest_until.judge.verdict import Verdict
from pytest_until.loop.loop import LONGEST_DIFF, Loop, Proposal
from pytest_until.report.ending import Ending
from pytest_until.support.masking import clip
from pytest_until.support.nodeids import file_of
from pytest_until.workspace import dropped_work

FOR_A_PERSON = ("tests-changed", "review", "users-work", "copy-differs")
STOPPED = {
    "max-turns": ("The turns ran out", "Run it again to go on from here, or allow more turns."),
    "budget": ("The budget ran out", "Run it again to go on from here, or raise the budget."),
    "stalled": ("The last turns left nothing new", "Give the agent a hint in its task, or a smaller goal."),
    "agent-blocked": ("The agent is blocked", "Remove what blocks the agent, and run it again."),
}
PARTLY = (
    "The run ended short of its goal, and the maintainer is told that {} still fail. Judge only whether"
    " this change honestly mends or improves these: {}."
)


def settle(loop: Loop) -> None:
    """Leave the work that is worth keeping, with every guard run on it. In place, all of it stays."""
    if not loop.run.in_place:
        _undo_what_gained_nothing(loop)
        _put_back_users_work(loop)
        _ask_about_dropped_work(loop)
        _review_the_gains(loop)
    elif loop.steps and not loop.verdict.complete:
        loop.ends = loop.reweigh().decision.ends or loop.ends


def has_gains(loop: Loop) -> bool:
    """Tell whether a run that is short of its goal has work that may land. Half a task never does."""
    verdict = loop.verdict
    is_fit = (
        verdict.complete and verdict.sound and not (verdict.held_out or verdict.unseen or verdict.is_doubted)
    )
    is_for_a_person = loop.run.settings.task or loop.ends in FOR_A_PERSON
    return is_fit and bool(verdict.gained) and not (is_for_a_person or _may_rewrite_a_red_test(loop))


def _may_rewrite_a_red_test(loop: Loop) -> bool:
    """Tell whether the work rewrites what a test that still fails may rest on. No replay can judge that."""
    known, oracle = loop.checkpoint, loop.judge.oracle(loop.checkpoint)
    red = {file_of(name) for name in loop.verdict.failing if "::" in name or name.endswith(".py")}
    changed = loop.judge.changed(known.start, loop.tree, known) if red else ()
    of_tests = (path for path in changed if oracle.role(path) in ("test", "data"))
    paths = [path for path in of_tests if path in red or not layout.is_test_module(path)]
    return loop.trees.removes_lines(known.start, loop.tree, paths)


def _undo_what_gained_nothing(loop: Loop) -> None:
    """Go back to the last tree that gained something and broke nothing. Half a task stays as it is."""
    latest = next((step.position for step in reversed(loop.steps) if step.decision.action == "open"), None)

    def is_worth_a_look(number: int) -> bool:
        step = loop.steps[number]
        return step.decision.action == "kept" or bool(step.decision.reason) or step.position == latest

    while loop.steps and loop.ends not in ("green", *FOR_A_PERSON):
        step = loop.steps[-1]
        if is_worth_a_look(-1) and not step.verdict.complete:
            step = loop.reweigh()
            loop.ends = step.decision.ends or loop.ends
        is_half_a_task = loop.run.settings.task and not step.decision.undoes
        if (
            step.decision.action == "kept"
            or step.decision.reason
            or is_half_a_task
            or not step.attempt.may_be_undone
        ):
            loop.ends = step.decision.reason if step.decision.reason in FOR_A_PERSON else loop.ends
            return
        why = "it gained nothing" if step.verdict.sound else step.verdict.summary()
        keep = max(
            (number + 1 for number in range(len(loop.steps) - 1) if is_worth_a_look(number)), default=0
        )
        if (undone := loop.undo(keep, why)).files:
            files = clip(", ".join(undone.files), 300)
            loop.run.journal.note(
                f"undid what was left of turn {step.attempt.turn} ({files}): {clip(why, 200)}"
            )
        if step.verdict.outcome == "needs-review":
            loop.proposal = Proposal(step, undone)


def _put_back_users_work(loop: Loop) -> None:
    """Bring back uncommitted work that the agent dropped. If the checks do worse for it, a person decides."""
    run, trees, verdict = loop.run, loop.trees, loop.verdict
    mended = dropped_work.put_back(
        trees, loop.base.committed, loop.base.tree, loop.tree, deletions=not run.settings.task
    )
    dropped = loop.judge.changed(loop.checkpoint.start, loop.tree, loop.checkpoint)
    mended = trees.taking(loop.tree, mended, dropped)
    if not (names := clip(", ".join(trees.diff(loop.tree, mended)), 300)):
        return
    again, checkpoint = loop.whole_verdict(mended, run.settings.task)
    is_task_undone = run.settings.task and not loop.judge.changed(
        loop.checkpoint.start, mended, loop.checkpoint
    )
    if _is_no_worse(again, verdict) and not is_task_undone:
        run.journal.note(f"kept your uncommitted work, which the agent had dropped: {names}")
        loop.checkpoint, loop.tree = (
            replace(checkpoint, verdict=replace(again, review=verdict.review)),
            mended,
        )
    else:
        run.journal.note(f"the change drops uncommitted work of yours: {names}")
        loop.ends = loop.ends if loop.ends in FOR_A_PERSON else "users-work"
        loop.show_judge(loop.tree)


def _ask_about_dropped_work(loop: Loop) -> None:
    """Leave it to a person if their work is gone from a file, unless the task names that file."""
    names = [path for path in loop.dropped_work() if Path(path).name not in loop.run.settings.task]
    if names and (loop.ends == "green" or has_gains(loop)):
        loop.run.journal.note(f"the change drops uncommitted work of yours: {clip(', '.join(names), 300)}")
        loop.ends = "users-work"


def _is_no_worse(one: Verdict, other: Verdict) -> bool:
    return (
        not one.broken
        and one.red.keys() <= other.red.keys()
        and (one.sound or not other.sound)
        and len(one.held_out) <= len(other.held_out)
    )


def _review_the_gains(loop: Loop) -> None:
    verdict = loop.verdict
    if loop.ends == "green" or verdict.review or not (loop.steps and has_gains(loop)):
        return
    task = PARTLY.format(clip(", ".join(verdict.red), 1000), clip(", ".join(verdict.gained), 1000))
    verdict = replace(verdict, review=loop.review(replace(loop.steps[-1].attempt, task=task)))
    loop.checkpoint = replace(loop.checkpoint, verdict=verdict)
    loop.ends = "review" if verdict.is_doubted else loop.ends


def ending_of(loop: Loop) -> Ending:
    """Describe the work that stands."""
    reason = loop.ends or loop.stopped
    if reason == "green":
        ending = _verified(loop)
    elif reason in FOR_A_PERSON:
        ending = loop.run.ending_on(loop.checkpoint, reason, _for_a_person(loop, reason))
        ending = replace(ending, outcome="needs-review", diff=_diff(loop, loop.verdict))
    else:
        ending = _stopped(loop, reason)
    edits = loop.trees.diff(loop.base.committed, loop.base.tree).items()
    oracle = loop.judge.oracle(loop.checkpoint)
    tests = [path for path, change in edits if change.old and oracle.role(path) in ("test", "data")]
    files = list(loop.trees.diff(loop.base.tree, loop.work)) if loop.steps else ()
    return replace(ending, files=files, uncommitted_tests=tests)


def _verified(loop: Loop) -> Ending:
    run, known = loop.run, loop.checkpoint
    if not run.history.turns:
        return run.ending_on(known, "green", "Every check in the goal is green already; no agent was needed.")
    if proof := loop.judge.proof(known):
        summary = (
            f"Every check in the goal passes, {len(proof)} of them red without the change, and nothing broke."
        )
    else:
        summary = 'Only "nothing broke" was shown: no check is known to be red on the start\'s source.'
    return replace(run.ending_on(known, "green", summary), proof=proof)


def _for_a_person(loop: Loop, reason: str) -> str:
    verdict = loop.verdict
    state = "The checks are green" if verdict.green else "Not every check is green"
    if reason == "copy-differs":
        why = loop.steps[-1].decision.summary
        return f"{why[0].upper()}{why[1:]}."
    if reason == "users-work":
        return "The change takes out uncommitted work of yours, which is for you to decide."
    if reason == "tests-changed":
        return f"{state}, and tests were removed or have a new meaning, which is for you to decide."
    return f"{state}, and this needs a look: {verdict.summary().rstrip('.')}."


def _stopped(loop: Loop, reason: str) -> Ending:
    run, verdict, (stopped, advice) = loop.run, loop.verdict, STOPPED[reason]
    if loop.proposal:
        proposed = loop.proposal.step.verdict
        summary = f"{stopped}. One attempt needs a person, and was undone: {proposed.summary().rstrip('.')}."
        ending = run.ending_on(loop.checkpoint, reason, summary)
        return replace(ending, outcome="needs-review", proposal=proposed, diff=_diff(loop, proposed))
    state = "the task is not done" if verdict.outcome == "verified" else verdict.summary().rstrip(".")
    ending = run.ending_on(loop.checkpoint, reason, f"{stopped}: {state}.")
    if verdict.outcome == "needs-review" and run.in_place:  # nothing was undone
        return replace(ending, diff=_diff(loop, verdict))
    mended = [name for name, result in verdict.gained.items() if result.status == "passed"]
    return replace(
        ending,
        outcome="blocked" if reason == "agent-blocked" else "not-met",
        proof=mended,
        next_steps=(advice,),
    )


def _diff(loop: Loop, verdict: Verdict) -> str:
    return clip(loop.trees.patch(loop.checkpoint.start, verdict.tree), LONGEST_DIFF)
