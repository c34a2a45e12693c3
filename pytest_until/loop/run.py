"""What every front end sets up around the judge, and how a run's result is published."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pytest_until.checks.copies import Copy
from pytest_until.checks.runner import CheckRunner, Goal
from pytest_until.events import Event, Finished, Mode
from pytest_until.history import History
from pytest_until.journal import Journal, Log
from pytest_until.judge import not_judged
from pytest_until.judge.checkpoint import Checkpoint
from pytest_until.judge.hooks import Hooks, installed_plugins
from pytest_until.judge.judge import Judge
from pytest_until.judge.terms import Terms
from pytest_until.loop.workplace import AgentsCopy, Base, InPlace, Workplace
from pytest_until.model import CannotCheck, UsageError
from pytest_until.report import ending
from pytest_until.report import result as result_file
from pytest_until.report.ending import Ending, Landing
from pytest_until.request import Request
from pytest_until.settings import Settings
from pytest_until.support import interrupts, process
from pytest_until.support.masking import Masker, clip
from pytest_until.workspace import runs
from pytest_until.workspace.users_tree import UsersTree

NOTIFY_S = 60
# By the kind of run: the names of the agent's copy and of the judge's.
COPIES = {"converge": ("loop", "loop-judge"), "sprint": ("night", "night-judge")}


@dataclass(frozen=True, kw_only=True)
class Setup:
    """What a front end decides before a run is opened."""

    mode: Mode
    settings: Settings
    start: str  # the snapshot that supplies hooks and check definitions
    commit: str = ""  # the user's, beneath it
    branch: str = ""  # the ref by which the copies know that commit
    in_place: bool = False
    links: Sequence[str] = ()  # folders of the user's that the agent's copy leads to
    goal: Goal = field(default_factory=Goal)
    terms: Terms = field(default_factory=Terms)
    plugins: Sequence[str] | None = None  # the installed ones that have hooks of ours, if they are known
    log: str = runs.LOG
    earlier: Sequence[Event] = ()  # what other processes of this run recorded


@dataclass(frozen=True, kw_only=True)
class Run:
    request: Request
    settings: Settings
    mode: Mode
    terms: Terms
    users: UsersTree
    base: Base
    journal: Journal
    log: Path
    mask: Masker
    runner: CheckRunner  # the judge's
    hooks: Hooks
    judge: Judge
    workplace: Workplace
    left_out: Sequence[str]  # the user's files that no snapshot holds
    found: str  # the snapshot of the user's tree when the run began
    began: float

    @classmethod
    def open(cls, request: Request, users: UsersTree, setup: Setup) -> "Run":
        """Make the judge's copy, load the start's hooks and checks, and make the judge."""
        # In place, an agent may have committed a secret since the start.
        public = setup.commit if setup.in_place and setup.commit else "HEAD"
        mask = Masker(request.env, {request.root, request.cwd, users.repository.top}, public)
        journal = Journal(mask, setup.earlier)
        try:
            return cls._open(request, users, setup, journal, mask)
        except (CannotCheck, OSError) as error:
            result = journal.shown(ending.finished(journal.history, Ending.of_error(error), Landing()))
            _write_result(setup.settings, result)
            _notify(request, setup.settings, journal, result)
            raise

    @classmethod
    def _open(cls, request: Request, users: UsersTree, setup: Setup, journal: Journal, mask: Masker) -> "Run":
        began, settings, folder = time.monotonic(), setup.settings, users.folder / runs.WORK
        start = _without_old_reports(users, settings, setup.start)
        committed = users.committed(setup.commit)
        base = Base.of(users, start, commit=setup.commit, committed=committed, branch=setup.branch)
        left_out = users.snapshots.left_out()
        workplace: Workplace
        if setup.in_place:
            _learn_secrets_of_the_start(mask, users, base)
            runner = CheckRunner(request, settings, users, journal, folder, start, setup.goal)
            runner.first_files.keep()
            workplace = InPlace(runner, users)
        else:
            agents, judges = (
                Copy(users, name, left_out, request.python, settings.prepare) for name in COPIES[setup.mode]
            )
            judges.check_out(start, base.head)
            runner = CheckRunner(request, settings, judges, journal, folder, start, setup.goal)
            runner.checkouts.note_left_out(judges.not_copied)
            workplace = AgentsCopy(agents, runner, setup.links)
        hooks = Hooks(runner, start, installed_plugins() if setup.plugins is None else setup.plugins)
        return cls(
            request=request,
            settings=settings,
            mode=setup.mode,
            terms=setup.terms,
            users=users,
            base=base,
            journal=journal,
            log=users.folder / setup.log,
            mask=mask,
            runner=runner,
            hooks=hooks,
            judge=Judge(runner, hooks, start, setup.terms),
            workplace=workplace,
            left_out=left_out,
            found=users.snapshots.latest,
            began=began,
        )

    @property
    def history(self) -> History:
        return self.journal.history

    @property
    def agents_copy(self) -> AgentsCopy | None:
        return self.workplace if isinstance(self.workplace, AgentsCopy) else None

    @property
    def in_place(self) -> bool:
        return self.agents_copy is None

    def begin_journal(self, path: Path | None) -> None:
        """Write the journal to `path`, and its masked view to the log. A gate has only the log."""
        if path:
            self.journal.store_in(path)
        self.journal.attach(Log(self.log))

    @property
    def reports(self) -> list[str]:
        """List, from the root, the files that `publish` writes."""
        paths = (self.settings.json, self.settings.html, self.runner.junit_path)
        return [os.path.relpath(path, self.request.root) for path in paths if path]

    def changed_by_the_user(self) -> list[str]:
        """List the files that have changed in the user's tree since the run began, but for its reports."""
        changed = self.users.trees.diff(self.found, self.users.snapshot())
        return [path for path in changed if path not in self.reports]

    def publish(self, end: Ending, landing: Landing | None = None, *, seconds: float = 0) -> Finished:
        """Build the result, and hand it to every report, hook and command that wants it. Return it masked."""
        result = ending.finished(
            self.history,
            end,
            landing or Landing(),
            seconds=seconds or time.monotonic() - self.began,
            packages=self.runner.changed_packages(),
            not_judged=not_judged.names(self.runner),
        )
        try:
            self.journal.record(result)
        except CannotCheck as error:  # the work is where the result says, so that stands
            self.journal.note(str(error))
        result = self.journal.shown(result)
        _write_result(self.settings, result)
        if self.settings.html:
            from pytest_until.report import html

            html.write(self.settings.html, self.log)
        if self.runner.junit_path:
            from pytest_until.report import junit

            junit.complete(self.runner.junit_path, result, self.mask)
        try:
            self.hooks.tell("finished", result=result)
        except CannotCheck as error:
            self.journal.note(str(error))
        _notify(self.request, self.settings, self.journal, result)
        return result

    def ending_on(self, checkpoint: Checkpoint, reason: str, summary: str) -> Ending:
        """Describe a run that ends on this checkpoint's verdict."""
        verdict = checkpoint.verdict
        return Ending(
            outcome=verdict.outcome,
            reason=reason,
            summary=summary,
            verdict=verdict,
            files=self.judge.changed(checkpoint.start, verdict.tree, checkpoint),
            not_run=self._count_left_out(checkpoint),
        )

    def _count_left_out(self, checkpoint: Checkpoint) -> int:
        try:
            return self.runner.count_left_out(checkpoint.whole.run)
        except (interrupts.OutOfTime, CannotCheck) as error:  # the verdict stands without that number
            self.journal.note(f"the tests outside the goal could not be counted: {str(error) or 'no time'}")
            return 0


def _learn_secrets_of_the_start(mask: Masker, users: UsersTree, base: Base) -> None:
    """Read the start's uncommitted edits in the files that an agent has changed since."""
    if not base.commit:
        return
    uncommitted = users.trees.diff(base.committed, base.tree)
    for path, change in users.trees.diff(base.tree, users.snapshots.latest).items():
        if change.old and path in uncommitted and uncommitted[path].old:
            mask.read_edited(path, users.trees.text(base.tree, path) or "")


def _without_old_reports(users: UsersTree, settings: Settings, start: str) -> str:
    """Delete an earlier run's result and report, which must never pass for this run's. Return `start` so."""
    for path in filter(None, (settings.json, settings.html)):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.exists() and not path.is_symlink() and not path.is_char_device():
                path.unlink()
                if path.is_relative_to(users.repository.top):
                    start = users.trees.compose(start, {os.path.relpath(path, users.repository.root): None})
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror}") from None
    return start


def _write_result(settings: Settings, result: Finished) -> None:
    if settings.json:
        result_file.write(settings.json, result)


def _notify(request: Request, settings: Settings, journal: Journal, result: Finished) -> None:
    if not settings.notify:
        return
    command, text = process.shell(settings.notify), result_file.render(result)
    with suppress(interrupts.Interrupted), interrupts.afresh():
        ended = process.run(command, cwd=request.root, env=request.env, timeout_s=NOTIFY_S, stdin=text)
        if ended.status:
            why = f"it took over {NOTIFY_S} s" if ended.cut_short else f"exit status {ended.status}"
            journal.note(f"the notify command failed ({why}): {clip(ended.output.strip(), 300)}")
