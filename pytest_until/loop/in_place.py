"""Keep work that is done in the user's own tree: only note it, so that `accept` and `reject` know it."""

import shutil
from contextlib import suppress
from dataclasses import replace

from pytest_until.loop.landing import note_on_dropped_work, record_of
from pytest_until.loop.loop import Keeper, Loop, Step
from pytest_until.loop.run import Run
from pytest_until.model import UntilError
from pytest_until.report.ending import Ending, Landing
from pytest_until.workspace import saved, waiting
from pytest_until.workspace.repository import make_cache, project_cache
from pytest_until.workspace.users_tree import UsersTree
from pytest_until.workspace.waiting import Waiting

DECIDE = "The change is in your tree. `do-until accept` keeps it; `do-until reject` takes it out."


def with_start_to_keep(users: UsersTree, now: str, *, is_asked: bool = False) -> Waiting | None:
    """Return the last run in place, if the tree `now` holds its unverified work.

    The tree must hold nothing later, unless going on `is_asked` for.
    """
    record, trees = waiting.load(users.repository, in_place=True), users.trees
    if not record or record.head != users.repository.head():
        return None
    ended = "" if is_asked else record.ended_on
    if ended and (not trees.exists(ended) or trees.diff(ended, now).keys() - record.reports):
        return None
    return record if record.start != now and trees.exists(record.start) else None


def hand_down_ignored_files(run: Run, *, keeps_the_start: bool) -> None:
    """Let runs with one start agree on what the ignored files were, so that an edit stays an objection."""
    with suppress(OSError, UntilError):  # a sandbox may forbid writing there
        folder = project_cache(run.request.root, run.request.env) / "in-place"
        if keeps_the_start:
            run.runner.first_files.take_over(
                folder / run.base.tree, waiting.stored_at(run.users.repository, in_place=True)
            )
        else:
            shutil.rmtree(folder, ignore_errors=True)
            make_cache(folder.parent, run.request.root)
            run.runner.first_files.pass_on(folder / run.base.tree)


class InPlaceKeeper(Keeper):
    def __init__(self, run: Run, judged: str = "") -> None:
        """`judged` is the last tree that an earlier process of the run judged."""
        self._run, self._judged = run, judged or run.base.tree
        self._needs_person = False

    def begin(self, continued: Waiting | None) -> None:
        self._judged = (
            continued.tree if continued and self._run.users.trees.exists(continued.tree) else self._judged
        )
        self._remember()

    def recorded(self, loop: Loop, step: Step) -> None:
        self._note(loop)
        self._remember()

    def after_failure(self) -> Landing:
        return self._ended()

    def finish(self, loop: Loop, ending: Ending) -> tuple[Ending, Landing]:
        self._note(loop)
        landing = self._ended()
        if ending.outcome == "verified":
            waiting.forget(self._run.users.repository, in_place=True)
            steps = ["Look at the change, and commit it."] if ending.files else []
            landing = Landing(landed=bool(ending.files), next_steps=steps)
        return ending, replace(landing, next_steps=[*landing.next_steps, *note_on_dropped_work(loop)])

    def _note(self, loop: Loop) -> None:
        record = record_of(self._run, loop)
        self._judged, self._needs_person = record.tree, record.needs_person

    def _ended(self) -> Landing:
        name = self._remember(ended_on=self._run.users.snapshot()).name
        return Landing(waiting=name, next_steps=[DECIDE]) if name else Landing()

    def _remember(self, ended_on: str = "") -> Waiting:
        users, base, judged = self._run.users, self._run.base, self._judged
        uncommitted = list(users.trees.diff(base.committed, base.tree)) if base.commit else []
        # Nothing else holds the user's uncommitted work, and the agent may throw it away.
        users.save(
            "start", judged, base.tree, "before the run", also=uncommitted, is_permanent=bool(uncommitted)
        )
        saved.lend(users.trees, base.tree)
        name = users.save("result", base.tree, judged, "the work in place") if judged != base.tree else ""
        record = replace(record_of(self._run), tree=judged, name=name, needs_person=self._needs_person)
        record = replace(record, in_place=True, head=users.repository.head(), ended_on=ended_on)
        record = replace(record, reports=self._run.reports)
        waiting.store(users.repository, record)
        return record
