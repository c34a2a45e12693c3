"""How a sprint ends: what needs a decision, what got better, what is left, and whether it can be resumed."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from pytest_until.events import MAX_NAMES, Commit, Event, Finished, Outcome, Question, Turn
from pytest_until.frontends.sprint import ledger
from pytest_until.frontends.sprint.backlog_file import PREFIX
from pytest_until.frontends.sprint.committing import CommittingLoop
from pytest_until.frontends.sprint.opening import Sprint
from pytest_until.frontends.sprint.records import Iteration
from pytest_until.frontends.sprint.store import FOLDER, LOG, REPORT
from pytest_until.guidance.pickers.bugs import OF_A_HUNT
from pytest_until.loop import ending
from pytest_until.model import CannotCheck, UsageError
from pytest_until.report import words

RESUMED_AFTER = ("stop-file", "interrupted")


def result(loop: CommittingLoop, reason: str) -> Finished:
    """The outcome describes the last commit, whatever ended the sprint."""
    if reason == "unfinished":
        return ending.result(loop, reason)
    loop.drop_sent_back()
    turns, verdict = loop.run.history.turns, loop.verdict
    kept = [turn for turn in turns if turn.action == "kept"]
    outcome, reason = _outcome(verdict.outcome, reason, turns)
    summary = (
        f"The sprint kept {len(kept)} of {words.count(loop.run.history.count, 'turn')}, and ended because "
        f"{words.REASONS[reason]}. On the last commit: {verdict.summary()}."
    )
    shown = (name for turn in kept for name in (*turn.gained, *turn.proof) if name not in verdict.failing)
    proof = tuple(dict.fromkeys(name for name in shown if name not in verdict.measures))[:MAX_NAMES]
    return loop.run.result(loop.checkpoint, reason, summary, outcome=outcome, proof=proof)


def _outcome(of_the_checks: Outcome, reason: str, turns: Sequence[Turn]) -> tuple[Outcome, str]:
    if reason == "interrupted":
        return "not-met", reason
    is_green = of_the_checks == "verified"
    if is_green and any(map(_changes_a_meaning, turns)):
        return "needs-review", reason
    if any(map(ledger.lacks_a_review, turns)):
        return "needs-review", reason
    blocked = [turn for turn in ledger.set_aside(turns).values() if turn.blocked]
    if reason == "nothing-left" and any(not is_green or turn.item.startswith(PREFIX) for turn in blocked):
        return "blocked", "agent-blocked"
    return of_the_checks, reason


def _changes_a_meaning(turn: Turn) -> bool:
    return turn.action == "kept" and bool(turn.declared and turn.test_changes)


def close(sprint: Sprint, loop: CommittingLoop | None, finished: Finished) -> Finished:
    """Add what the turns did, however the sprint ended, and write down that it has."""
    run, progress, turns = sprint.run, sprint.ledger.progress, sprint.run.history.turns
    resumable = progress.status != "starting" and (bool(progress.pending) or finished.reason in RESUMED_AFTER)
    progress.status, progress.reason = "stopped" if resumable else "ended", finished.reason
    sprint.keep_work(resumable)
    files: list[str] = []
    try:
        sprint.ledger.save()
        sprint.ledger.store.clear_markers()
        files = run.workspace.home.files_between(progress.start_commit, progress.head)
        finished = _leave_the_tree(loop, finished, has_work=bool(progress.pending)) if loop else finished
    except (OSError, CannotCheck) as error:  # the result must still be told
        run.journal.note(f"the sprint's end could not be stored: {error}")
    kept = [turn for turn in turns if turn.action == "kept"]
    return replace(
        finished,
        files=tuple(files[:MAX_NAMES]),
        improvements=_improvements(progress.iterations),
        commits=tuple(Commit(t.commit, t.subject or t.summary, t.summary, t.proof) for t in kept if t.files),
        questions=(*_questions(loop, turns), *finished.questions),
        found=tuple(ledger.found(turns)),
        test_changes=(*finished.test_changes, *(change for turn in kept for change in turn.test_changes)),
        declared="; ".join(dict.fromkeys(turn.declared for turn in kept if turn.declared)),
        reviewed=any(turn.reviewed for turn in kept)
        and all(turn.reviewed for turn in kept if turn.prompt or turn.message),
        saved=tuple(turn.saved for turn in turns if turn.saved),
        branch=run.settings.branch if loop else "",
        commit=progress.head if files else "",
        next_steps=(*finished.next_steps, *_next_steps(sprint, has_commits=bool(files))),
    )


def _leave_the_tree(loop: CommittingLoop, finished: Finished, *, has_work: bool) -> Finished:
    """Save a copy's unjudged work. Put back what the checks rewrite: it would pass for the user's edits."""
    workspace, written = loop.workspace, {*loop.tidied, *loop.checkpoint.baseline.by_products}
    if workspace.is_copy and has_work:
        workspace.saved.append(workspace.save("unfinished", workspace.snapshot(), "work that was not judged"))
    elif not (workspace.is_copy or has_work) and (
        edited := written.intersection(loop.committer.uncommitted())
    ):
        clean = loop.run.trees.taking(loop.tree, loop.committer.committed(loop.tree), edited)
        if (put_back := workspace.write(loop.tree, clean, "end-of-sprint", "as the checks left it")).files:
            names = words.some(put_back.files, 10)
            loop.run.journal.note(
                f"put back what the checks rewrite: {names} (`{words.restore(put_back.saved)}`)"
            )
    return loop.finish(finished)


def _questions(loop: CommittingLoop | None, turns: Sequence[Turn]) -> Iterator[Question]:
    aside, tries = ledger.set_aside(turns), ledger.settled(turns)
    for turn in tries:
        name = (loop and loop.title(turn.item)) or turn.item or turn.focus
        is_set_aside = aside.get(turn.item) is turn
        if _changes_a_meaning(turn):
            yield Question("new-meaning", turn.subject, turn.declared)
        elif turn.action == "undone" and turn.reason == "tests-changed":
            yield Question("proposal", name, turn.declared, turn.saved)
        elif ledger.lacks_a_review(turn) or (turn is tries[-1] and not turn.turn):  # the end cut it short
            yield Question("proposal", name, _why(turn), turn.saved)
        elif turn.blocked and turn.action != "kept" and (is_set_aside or not turn.item):
            yield Question("blocked", name, turn.blocked, turn.saved)
        elif (is_set_aside and not turn.item.startswith(OF_A_HUNT)) or (turn.reason and turn.undid):
            yield Question("set-aside", name, _why(turn), turn.saved)


def _why(turn: Turn) -> str:
    objections = [finding.message for finding in turn.findings if finding.kind == "review"]
    return f"the reviewer objects: {' '.join(objections)}" if objections else turn.summary


def write_report(sprint: Sprint, event: Event) -> None:
    """A view of the journal, so that the report is there by the time `notify` runs."""
    if not isinstance(event, Finished):
        return
    from pytest_until.report import html

    store = sprint.ledger.store
    try:
        html.write(store.private / REPORT, sprint.run.journal.path, name_held_out=False)
        store.show(REPORT)
    except (UsageError, OSError) as error:  # the exit status is the verdict's
        sprint.run.journal.note(f"there is no report: {error}")


def _next_steps(sprint: Sprint, *, has_commits: bool) -> Iterator[str]:
    progress, tip = sprint.ledger.progress, shlex.quote(sprint.run.settings.branch or "HEAD")
    if changing := [turn.commit[:7] for turn in sprint.run.history.turns if _changes_a_meaning(turn)]:
        yield (
            f"Decide on the commits that change what a test means: {words.some(changing, 10)}. "
            "Keep each, or `git revert` it."
        )
    if has_commits:
        yield f"Read the commits with `git log -p sprint/start..{tip}`. Nothing was pushed."
    if progress.status == "stopped":
        is_in_the_tree = progress.pending and not sprint.run.settings.branch
        judged = ", and judges the unfinished work that is still in the tree" if is_in_the_tree else ""
        yield f"Start the sprint again to resume it: it keeps its count and spend{judged}."
    yield f"The report is `{FOLDER}/{REPORT}`, and the log `{FOLDER}/{LOG}`."


def _improvements(iterations: list[Iteration]) -> tuple[str, ...]:
    """Sum up each measure that moved. A gain with no figures is told in its own words."""
    gains: dict[str, list[Iteration]] = {}
    for each in iterations:
        if each.action == "kept" and each.measure:
            gains.setdefault(each.measure if _moved_a_measure(each) else each.summary, []).append(each)
    return tuple(_gain(steps) if _moved_a_measure(steps[0]) else name for name, steps in gains.items())


def _moved_a_measure(entry: Iteration) -> bool:
    return bool(entry.measure) and None not in (entry.before, entry.after) and entry.before != entry.after


def _gain(steps: list[Iteration]) -> str:
    """Say how far these turns moved a measure, without what moved it between them."""
    if all(earlier.after == later.before for earlier, later in pairwise(steps)):
        change = f"{steps[0].before:g} to {steps[-1].after:g}"
    else:
        total = sum(abs((each.after or 0) - (each.before or 0)) for each in steps)
        change = f"better by {total:g}, and last {steps[-1].after:g}"
    return f"{steps[0].measure}: {change}, in {words.count(len(steps), 'turn')}"
