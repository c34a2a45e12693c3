"""How a sprint ends: what got better, what is left, and whether a later start resumes it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

from pytest_until.events import MAX_NAMES, Finished
from pytest_until.frontends.sprint import git_commit
from pytest_until.frontends.sprint.context import Sprint
from pytest_until.frontends.sprint.records import Iteration, Progress
from pytest_until.frontends.sprint.store import FOLDER, LOG, REPORT
from pytest_until.model import CannotCheck, UsageError
from pytest_until.report import words

RESUMED_AFTER = ("stop-file", "interrupted")


def result(sprint: Sprint, reason: str) -> Finished:
    """The outcome describes the final tree, whatever ended the sprint."""
    verdict, iterations = sprint.verdict, sprint.progress.iterations
    if not verdict.complete:
        return Finished("not-met", reason, summary="The deadline came before the checks had run once.")
    outcome = "not-met" if reason == "interrupted" else verdict.outcome
    if reason == "nothing-left" and outcome != "verified" and iterations and iterations[-1].blocked:
        outcome, reason = "blocked", "agent-blocked"
    kept = [each for each in iterations if each.action == "kept"]
    unmeasured = sum(not each.measured for each in kept)
    summary = (
        f"The sprint kept {len(kept)} of {words.count(len(iterations), 'iteration')}"
        f"{f' ({unmeasured} unmeasured)' if unmeasured else ''}, and ended because {words.REASONS[reason]}. "
        f"On the last commit: {verdict.summary()}."
    )
    gained = (name for each in kept for name in each.gained if name not in verdict.failing)
    proof = tuple(dict.fromkeys(name for name in gained if name not in verdict.measures))[:MAX_NAMES]
    return sprint.run.result(verdict, reason, summary, outcome=outcome, proof=proof)


def tally(sprint: Sprint, finished: Finished) -> Finished:
    """Add what the iterations did, however the sprint ended, and write down that it has."""
    run, progress = sprint.run, sprint.progress
    resumable = progress.status != "starting" and (bool(progress.pending) or finished.reason in RESUMED_AFTER)
    progress.status = "stopped" if resumable else "ended"
    progress.reason, run.keep_work = finished.reason, resumable
    try:
        sprint.save()
        sprint.store.clear_markers()
    except OSError as error:  # the result must still be told
        run.journal.note(f"the sprint's end could not be stored: {error}")
    files: list[str] = []
    with suppress(CannotCheck):
        _tidy(sprint)
        files = git_commit.files_between(run.repository, progress.start_commit, progress.head)
    finished = replace(
        finished,
        files=tuple(files[:MAX_NAMES]),
        improvements=_improvements(progress.iterations),
        saved=tuple(each.saved for each in progress.iterations if each.saved),
        next_steps=(*finished.next_steps, *_next_steps(progress, has_commits=bool(files))),
    )
    return replace(sprint.worker.tally(finished), turns=len(progress.iterations))


def write_report(sprint: Sprint) -> None:
    from pytest_until.report import html

    try:
        html.write(sprint.store.private / REPORT, sprint.run.journal.path, name_held_out=False)
        sprint.store.show(REPORT)
    except (UsageError, OSError) as error:  # the exit status is the verdict's
        sprint.run.journal.note(f"there is no report: {error}")


def _next_steps(progress: Progress, *, has_commits: bool) -> Iterator[str]:
    if has_commits:
        yield "Review the commits with `git log -p sprint/start..HEAD`. Nothing was pushed."
    if progress.status == "stopped":
        judged = ", and judges the unfinished work that is still in the tree" if progress.pending else ""
        yield f"Start the sprint again to resume it: it keeps its count and spend{judged}."
    if progress.set_aside:
        yield f"These were set aside, and need a person: {words.some(sorted(progress.set_aside), 5)}."
    yield f"The report is `{FOLDER}/{REPORT}`, and the log `{FOLDER}/{LOG}`."


def _tidy(sprint: Sprint) -> None:
    """Tracked files that the tests rewrite would look like the user's edits to the next sprint."""
    run, progress = sprint.run, sprint.progress
    if progress.volatile and not progress.pending:
        now = run.snapshots.take()
        changes = run.trees.diff(now, progress.start)
        rewritten = [path for path in progress.volatile if path in changes and changes[path].new]
        run.snapshots.restore(run.trees.taking(now, progress.start, rewritten))


def _improvements(iterations: list[Iteration]) -> tuple[str, ...]:
    """Sum up each measure that moved. A gain with no figures is told in its own words."""
    gains: dict[str, list[Iteration]] = {}
    for each in iterations:
        if each.action == "kept" and each.measured:
            gains.setdefault(each.measure if _moved_a_measure(each) else each.summary, []).append(each)
    return tuple(_gain(steps) if _moved_a_measure(steps[0]) else name for name, steps in gains.items())


def _moved_a_measure(entry: Iteration) -> bool:
    return bool(entry.measure) and None not in (entry.before, entry.after) and entry.before != entry.after


def _gain(steps: list[Iteration]) -> str:
    """What moved a measure between these iterations is not theirs to claim."""
    if all(earlier.after == later.before for earlier, later in pairwise(steps)):
        change = f"{steps[0].before:g} to {steps[-1].after:g}"
    else:
        total = sum(abs((each.after or 0) - (each.before or 0)) for each in steps)
        change = f"better by {total:g}, and last {steps[-1].after:g}"
    return f"{steps[0].measure}: {change}, in {words.count(len(steps), 'iteration')}"
