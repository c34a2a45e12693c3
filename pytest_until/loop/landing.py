"""Keep the plain loop's work: land it in the user's tree, or leave it waiting."""

import os
from collections.abc import Collection
from dataclasses import replace

from pytest_until.checks import environments, readiness
from pytest_until.loop import branch, recovery, settling
from pytest_until.loop.loop import Keeper, Loop, Step
from pytest_until.loop.run import Run
from pytest_until.model import Place
from pytest_until.report import words
from pytest_until.report.ending import Ending, Landing
from pytest_until.request import Request
from pytest_until.settings import Prepare
from pytest_until.support import interrupts
from pytest_until.workspace import waiting
from pytest_until.workspace.git import unbound
from pytest_until.workspace.waiting import Waiting

WAITS = (
    "The work waits, and is not in your tree. `do-until diff` shows it, `do-until accept` lands it, "
    "`do-until continue` goes on with it, and `do-until reject` drops it."
)
WAITS_AFTER_A_CLASH = (
    "The work waits, and is not in your tree. `do-until diff` shows it, `do-until continue` merges it with "
    "yours, and `do-until reject` drops it. `do-until accept` lands it only once nothing is in its way."
)
LEFT_BEHIND = "Git ignores {}, so that is no part of the work. Until the next run, it is in {}."
FOR_ONE_RUN = ("until", "json", "html")  # options that `do-until continue` does not repeat


def record_of(run: Run, loop: Loop | None = None) -> Waiting:
    """Describe how a run was asked for and, given its loop, what was last said of the work that stands."""
    request, history = run.request, run.history
    last = next(reversed(history.standing), None)
    return Waiting(
        run=run.users.run,
        start=run.base.tree,
        tree=loop.work if loop else run.base.tree,
        head=run.base.commit,
        task=run.settings.task,
        options={name: value for name, value in request.options.items() if name not in FOR_ONE_RUN},
        pytest_args=list(request.pytest_args),
        cwd=os.path.relpath(request.cwd, run.users.repository.top),
        python=request.python,
        cwd_on_path=request.cwd_on_path,
        message=history.message,
        declared=last.declared if last else "",
        remaining=history.remaining or (last.blocked if last else ""),
        objections=loop.verdict.review.objections if loop and loop.verdict.review else history.objections,
        differences=list(loop.steps[-1].attempt.differences) if loop and loop.steps else [],
        is_free=not any(turn.files for turn in history.standing if not turn.is_free),
        needs_person=bool(loop and loop.ends in settling.FOR_A_PERSON),
    )


def prepare_after_writing(request: Request, prepare: Prepare | None, files: Collection[str]) -> list[str]:
    """Run `prepare` in the user's tree, if these files are among its inputs. Return what is left to do."""
    if not (prepare and readiness.has_inputs(prepare, files)):
        return []
    place = Place(request.root, environments.activated(unbound(request.env), request.python))
    try:
        failure = readiness.run(prepare, place, request.root)
    except interrupts.Interrupted:
        return [f"Run `{prepare.command}` in your tree: it was interrupted there."]
    return [f"Run `prepare` in your tree yourself. There, {failure.message}"] if failure else []


def note_on_dropped_work(loop: Loop) -> list[str]:
    """Name the uncommitted work that is no longer in the user's tree, and the way to get it back."""
    if not (gone := loop.dropped_work()):
        return []
    restore = words.restore(f"{loop.run.users.run}/start")
    return [f"Uncommitted work of yours is gone: {words.some(gone, 10)}. `{restore} -- FILE` has it."]


class Lander(Keeper):
    """From `begin` on, the work that stands is the work that waits, so a kill loses none."""

    def __init__(self, run: Run) -> None:
        self._run, self._repository = run, run.users.repository
        self._began_mid_merge = self._repository.is_mid_merge()

    def begin(self, continued: Waiting | None) -> None:
        """Become the latest run. What an earlier one left stays saved."""
        run, record = self._run, record_of(self._run)
        for earlier in waiting.records(self._repository):
            if earlier.name and not (earlier.in_place or continued):
                run.journal.note(
                    f"starting afresh; an earlier run's work stays saved: `{words.restore(earlier.name)}`"
                )
            if earlier.in_place and earlier.ended_on:
                waiting.forget(self._repository, in_place=True)
        run.users.save("start", run.base.tree, run.base.tree, "before the run; nothing has landed")
        # Continued work must wait until this run has recorded it.
        waiting.store(self._repository, continued or record)

    def recorded(self, loop: Loop, step: Step) -> None:
        # Until an agent has made the part that clashed again, the whole of the earlier work waits.
        if self._run.history.count or not any(each.attempt.clashes for each in loop.steps):
            self._remember(record_of(self._run, loop), "the work so far")

    def _remember(self, record: Waiting, why: str) -> Waiting:
        if record.tree != record.start:
            record = replace(record, name=self._run.users.save("result", record.start, record.tree, why))
        waiting.store(self._repository, record)
        return record

    def after_failure(self) -> Landing:
        """Save the turn that an error or a signal cut short, and leave all the work waiting."""
        cut_short = recovery.save_turns(self._run.users, "loop")
        record = waiting.load(self._repository, in_place=False)
        if not (record and record.name):
            return Landing(saved=cut_short)
        return Landing(waiting=record.name, saved=cut_short, next_steps=[WAITS])

    def finish(self, loop: Loop, ending: Ending) -> tuple[Ending, Landing]:
        run = self._run
        spare = recovery.save_turns(run.users, "loop")  # of jobs that were no longer needed
        record = self._remember(record_of(run, loop), f"the result: {ending.outcome}")
        landing = Landing(
            saved=[*loop.saved, *spare], untested=run.changed_by_the_user() if record.name else ()
        )
        if record.name and (run.settings.worktree or run.settings.branch):
            ending, landing = branch.make(loop, ending, landing)
        elif record.name and (loop.ends == "green" or settling.has_gains(loop)):
            ending, landing = self._land(loop, record, ending, landing)
        if record.name and run.agents_copy and (own := run.agents_copy.own_files()):
            left = LEFT_BEHIND.format(words.some(own, 5), run.workplace.root)
            landing = replace(landing, next_steps=[*landing.next_steps, left])
        is_kept = not record.name or landing.landed or bool(landing.branch)
        if ending.proposal and loop.proposal and loop.proposal.undone.saved:
            landing = landing if is_kept else replace(landing, saved=[*landing.saved, record.name])
            undone, attempt = loop.proposal.undone, loop.proposal.step.attempt
            record = replace(
                record_of(run),
                tree=undone.work,
                name=undone.saved,
                message=attempt.reply.message,
                remaining=attempt.report.remaining,
                declared="",
                objections=(),
                was_undone=True,
                is_free=attempt.is_free,
            )
            waiting.store(self._repository, record)
        elif is_kept:
            waiting.forget(self._repository, in_place=False)
            return ending, landing
        waits = WAITS_AFTER_A_CLASH if ending.reason == "clash" else WAITS
        return ending, replace(landing, waiting=record.name, next_steps=[*landing.next_steps, waits])

    def _land(self, loop: Loop, record: Waiting, ending: Ending, landing: Landing) -> tuple[Ending, Landing]:
        run, repository = self._run, self._repository
        is_as_it_began = self._began_mid_merge and repository.head() == loop.base.commit
        if repository.is_mid_merge() and not is_as_it_began:
            why = "you have begun a merge or rebase since, which it would get in the way of"
        elif (
            written := run.users.write(record.start, record.tree, "start", "before the work landed")
        ).clashes:
            why = f"it clashes with what you have since changed in {words.some(written.clashes, 10)}"
        else:
            waiting.forget(repository, in_place=False)  # now, since `prepare` may take long
            run.journal.activity("landing the work")
            how = "" if repository.private else " with `git diff` and `git status`, and commit it"
            steps = note_on_dropped_work(loop)
            steps += prepare_after_writing(run.request, run.settings.prepare, written.files)
            return ending, replace(
                landing, landed=True, next_steps=[f"The work is in your tree. Look at it{how}.", *steps]
            )
        return ending.after_a_clash(f"Nothing landed: {why}."), landing
