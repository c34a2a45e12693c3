"""Keep or refuse an iteration, from the judge's verdict and its focus's measure."""

import re
from dataclasses import replace
from pathlib import PurePosixPath

from pytest_until.events import MAX_NAMES, Action
from pytest_until.frontends.sprint import additions, users_files
from pytest_until.frontends.sprint.context import Sprint
from pytest_until.frontends.sprint.records import Iteration
from pytest_until.frontends.worker import Work
from pytest_until.guidance.pickers import failing
from pytest_until.guidance.prompt import blocked_because
from pytest_until.judge.verdict import Verdict
from pytest_until.model import Assessment, CannotCheck, Focus
from pytest_until.report import words
from pytest_until.support.nodeids import containers, matches

FIXES, RED_CHECKS = "fix commands", "red checks"
WORD = re.compile(r"[\w./-]+")
CONFIGURATION = (".toml", ".cfg", ".ini")


def undecided(work: Work, focus: Focus) -> Iteration:
    blocked = blocked_because(work.reply.message) is not None
    return Iteration(
        work.turn,
        focus.name,
        focus.item,
        action="undone",
        summary="",
        tree=work.after,
        blocked=blocked,
        cost_usd=work.reply.cost_usd,
    )


def decide(sprint: Sprint, work: Work, focus: Focus, verdict: Verdict) -> Iteration:
    entry = undecided(work, focus)
    if not sprint.worker.changed(work) and not (verdict.gained and verdict.sound):
        summary = "nothing changed" if verdict.sound else verdict.summary()
        return replace(entry, action="unchanged", summary=summary)
    if refusal := _refusal(sprint, work, verdict):
        return replace(entry, summary=refusal)
    entry.gained = list(verdict.gained)[:MAX_NAMES]
    if not (assessment := _assess(sprint, focus, verdict)):
        return replace(entry, action="kept", summary="nothing broke")
    entry = replace(entry, measure=assessment.measure, before=assessment.before, after=assessment.after)
    action: Action = "kept" if assessment.improved else "undone"
    return replace(entry, action=action, summary=assessment.evidence, measured=True)


def _assess(sprint: Sprint, focus: Focus, verdict: Verdict) -> Assessment | None:
    if focus.assess:
        sprint.run.journal.activity(f"measuring {focus.name}")
        try:
            return focus.assess(sprint.run.judge.lab)
        except CannotCheck:
            raise
        except Exception as error:  # a project's own picker must not end the night
            return Assessment(False, f"its measure failed: {type(error).__name__}: {error}")
    if verdict.gained or focus.name in (failing.NAME, FIXES):
        return _by_red_checks(sprint.verdict, verdict)
    return None


def _by_red_checks(before: Verdict, after: Verdict) -> Assessment:
    if green := [name for name in after.gained if name in before.failing and name not in after.failing]:
        evidence = f"{words.some(green, 3)} turned green"
    elif after.gained:
        evidence = f"{words.some(list(after.gained), 3)} improved"
    else:
        evidence = "no red check got better"
    return Assessment(bool(after.gained), evidence, RED_CHECKS, len(before.failing), len(after.failing))


def _refusal(sprint: Sprint, work: Work, verdict: Verdict) -> str:
    before = sprint.verdict
    if not verdict.sound:
        return verdict.summary()
    # Mending a file that could not be collected may bring failures to light.
    if new := [name for name in verdict.red if before.red.keys().isdisjoint([name, *containers(name)])]:
        return f"it adds a check that fails: {words.some(new, 3)}"
    if before.green and len(verdict.held_out) > len(before.held_out):
        return verdict.summary()
    earlier = {sprint.progress.start, *(e.tree for e in sprint.progress.iterations if e.action == "kept")}
    if work.after != work.before and work.after in earlier:
        return "it only goes back to an earlier tree"
    assert sprint.progress.pending
    return (
        _redefines_a_check(sprint, work)
        or _cannot_be_committed(sprint, work, verdict)
        or additions.refusal(sprint.run, work, sprint.progress.pending.users_files)
    )


def _redefines_a_check(sprint: Sprint, work: Work) -> str:
    """Once committed, a weakened script would be the oracle of every later iteration."""
    run = sprint.run
    named = {word.removeprefix("./") for word in WORD.findall(" ".join(run.reproduce.commands.values()))}
    for path in named.intersection(sprint.worker.changed(work)):
        is_script = run.judge.oracle.role(path) == "config" and not path.endswith(CONFIGURATION)
        if is_script and not matches(path, run.settings.allow):
            return f"it changes the check script {path}, which stays as the sprint found it"
    return ""


def _cannot_be_committed(sprint: Sprint, work: Work, verdict: Verdict) -> str:
    run, repository = sprint.run, sprint.run.repository
    new = (path for path, change in run.trees.diff(work.before, verdict.tree).items() if not change.old)
    for path in sorted(users_files.ignored_among(run, new)):
        if not users_files.is_backed_up(sprint.worker, path):
            return f"the tests load {path}, which git ignores, so a commit would not hold it"
    for path in sprint.worker.changed(work):
        folders = PurePosixPath(repository.from_top(path)).parents[:-1]
        if any((repository.top / folder / ".git").exists() for folder in folders):
            return f"{path} lies in a repository of its own, where a sprint cannot commit"
    return ""
