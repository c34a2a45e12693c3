"""How a sprint ends: what needs a decision, what got better, what is left, and whether it can be resumed."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from pytest_until.events import Outcome, Question, Turn
from pytest_until.frontends.sprint import tags, tries
from pytest_until.frontends.sprint.backlog_file import PREFIX
from pytest_until.frontends.sprint.folder import FOLDER, LOG, REPORT
from pytest_until.frontends.sprint.opening import Sprint
from pytest_until.frontends.sprint.progress import Progress, is_resumed_after
from pytest_until.guidance.pickers.bugs import OF_A_HUNT
from pytest_until.loop import recovery
from pytest_until.loop.landing import prepare_after_writing
from pytest_until.loop.loop import Loop
from pytest_until.report import words
from pytest_until.report.ending import FAILURES, Ending, Landing
from pytest_until.support import interrupts
from pytest_until.workspace.branches import HEADS, tip


def of_the_last_commit(loop: Loop, reason: str) -> Ending:
    """The outcome describes the last commit, whatever ended the sprint."""
    turns, verdict = loop.run.history.turns, loop.verdict
    kept = [turn for turn in turns if turn.action == "kept"]
    outcome, reason = _outcome(verdict.outcome, reason, turns)
    summary = (
        f"The sprint kept {len(kept)} of {words.count(loop.run.history.count, 'turn')}, and ended because "
        f"{words.REASONS[reason]}. On the last commit: {verdict.summary()}."
    )
    shown = (name for turn in kept for name in (*turn.gained, *turn.proof) if name not in verdict.failing)
    proof = list(dict.fromkeys(name for name in shown if name not in verdict.measures))
    return replace(loop.run.ending_on(loop.checkpoint, reason, summary), outcome=outcome, proof=proof)


def _outcome(of_the_checks: Outcome, reason: str, turns: Sequence[Turn]) -> tuple[Outcome, str]:
    if reason == "interrupted":
        return "not-met", reason
    is_green = of_the_checks == "verified"
    if is_green and any(map(_changes_a_meaning, turns)):
        return "needs-review", reason
    if any(map(tries.lacks_a_review, turns)):
        return "needs-review", reason
    blocked = [turn for turn in tries.set_aside(turns).values() if turn.blocked]
    if reason == "nothing-left" and any(not is_green or turn.item.startswith(PREFIX) for turn in blocked):
        return "blocked", "agent-blocked"
    return of_the_checks, reason


def _changes_a_meaning(turn: Turn) -> bool:
    return turn.action == "kept" and bool(turn.declared and turn.test_changes)


def with_the_commits(sprint: Sprint, ending: Ending) -> tuple[Ending, Landing]:
    """Add what the turns did, however the sprint ended, and say where the commits are."""
    run, turns = sprint.run, sprint.run.history.turns
    commits = [turn for turn in turns if turn.commit]
    files = list(dict.fromkeys(path for turn in commits for path in turn.files))
    ref = next((turn.branch for turn in reversed(commits) if turn.branch), sprint.started.branch)
    home = run.users.repository
    current, commit = home.branch(), commits[-1].commit if commits else ""
    in_the_tree = [turn for turn in commits if (turn.branch or sprint.started.branch) == current]
    is_named = (run.settings.branch or ref != current) and tip(home, ref)
    landing = Landing(
        landed=bool(in_the_tree),
        branch=ref.removeprefix(HEADS) if is_named else "",
        commit=commit,
        next_steps=list(_next_steps(sprint, ending, ref, commit)),
    )
    try:
        with interrupts.afresh():
            landing = _with_the_users_tree(
                sprint, landing, {path for turn in in_the_tree for path in turn.files}
            )
    except FAILURES as error:  # the result must still be told
        run.journal.note(f"the sprint could not clear up: {error}")
    questions = list(_questions(sprint, turns))
    improvements = _improvements([turn for turn in commits if turn.measures_before])
    return replace(
        ending, files=files, questions=questions, improvements=improvements, found=tries.found(turns)
    ), landing


def _with_the_users_tree(sprint: Sprint, landing: Landing, arrived: set[str]) -> Landing:
    """Save a turn that was cut short, and run `prepare` for the files that `arrived` in the user's tree."""
    run = sprint.run
    saved = recovery.save_turns(run.users, "sprint")
    ours = {*arrived, sprint.backlog.name} if sprint.backlog else arrived
    untested = [path for path in run.changed_by_the_user() if path not in ours] if landing.commit else []
    steps = prepare_after_writing(run.request, run.settings.prepare, arrived)
    return replace(landing, saved=saved, untested=untested, next_steps=[*landing.next_steps, *steps])


def _questions(sprint: Sprint, turns: Sequence[Turn]) -> Iterator[Question]:
    aside, settled = tries.set_aside(turns), tries.settled(turns)
    for turn in settled:
        name = (sprint.backlog and sprint.backlog.title(turn.item)) or turn.item or turn.focus
        is_set_aside = aside.get(turn.item) is turn
        if _changes_a_meaning(turn):
            yield Question("new-meaning", turn.subject, turn.declared)
        elif turn.action == "undone" and turn.reason == "tests-changed":
            yield Question("proposal", name, turn.declared, turn.saved)
        elif turn.reason in ("unjudged", "copy-differs") and turn.saved:
            yield Question("proposal", name, turn.summary, turn.saved)
        elif tries.lacks_a_review(turn) or (turn is settled[-1] and not turn.turn):  # the end cut it short
            yield Question("proposal", name, _why(turn), turn.saved)
        elif turn.blocked and turn.action != "kept" and (is_set_aside or not turn.item):
            yield Question("blocked", name, turn.blocked, turn.saved)
        elif (is_set_aside and not turn.item.startswith(OF_A_HUNT)) or (turn.reason and turn.undid):
            yield Question("set-aside", name, _why(turn), turn.saved)


def _why(turn: Turn) -> str:
    objections = [finding.message for finding in turn.findings if finding.kind == "review"]
    return f"the reviewer objects: {' '.join(objections)}" if objections else turn.summary


def _next_steps(sprint: Sprint, ending: Ending, ref: str, commit: str) -> Iterator[str]:
    run, started, name = sprint.run, sprint.started, ref.removeprefix(HEADS)
    if changing := [turn.commit[:7] for turn in run.history.turns if _changes_a_meaning(turn)]:
        yield (
            f"Decide on the commits that change what a test means: {words.some(changing, 10)}. "
            "Keep each, or `git revert` it."
        )
    if ref != started.branch:
        wanted = started.branch.removeprefix(HEADS) or "HEAD"
        yield f"Git could not advance {wanted}, so commits went on {name}. Take them with `git merge {name}`."
    if commit:
        last = "HEAD" if ref == run.users.repository.branch() else shlex.quote(name or commit)
        commits = f"{tags.short(started.tags)}/start..{last}"
        yield f"Read the commits with `git log -p {commits}`. Nothing was pushed."
    if is_resumed_after(ending.outcome, ending.reason) and Progress.of(run.journal.events).can_be_resumed:
        yield "Start the sprint again to resume it: it keeps its count and spend."
    yield f"The report is `{FOLDER}/{REPORT}`, and the log `{FOLDER}/{LOG}`."


def _improvements(measured: Sequence[Turn]) -> list[str]:
    """Sum up each measure that moved. A gain with no figures is told in its own words."""
    moves: dict[str, list[tuple[float, float]]] = {}
    for turn in measured:
        [(measure, before)] = turn.measures_before.items()
        if before == (after := turn.measures[measure]):
            moves.setdefault(turn.summary, [])
        else:
            moves.setdefault(measure, []).append((before, after))
    return [f"{name}: {_gain(steps)}" if steps else name for name, steps in moves.items()]


def _gain(steps: Sequence[tuple[float, float]]) -> str:
    """Say how far these turns moved a measure, without what moved it between them."""
    if all(earlier[1] == later[0] for earlier, later in pairwise(steps)):
        change = f"{steps[0][0]:g} to {steps[-1][1]:g}"
    else:
        change = (
            f"better by {sum(abs(after - before) for before, after in steps):g}, and last {steps[-1][1]:g}"
        )
    return f"{change}, in {words.count(len(steps), 'turn')}"
