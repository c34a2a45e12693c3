"""What every front end sets up around the judge, and how each run's result is published."""

import copy
import math
import os
import shutil
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from pytest_until import settings
from pytest_until.checks import outside_work
from pytest_until.checks.runner import CheckRunner, Goal
from pytest_until.events import MAX_NAMES, Event, Finished, Mode, Started
from pytest_until.journal import Journal
from pytest_until.judge import hooks
from pytest_until.judge.checkpoint import Checkpoint
from pytest_until.judge.judge import Judge
from pytest_until.judge.terms import Terms
from pytest_until.loop.history import History
from pytest_until.model import AgentUnusable, CannotCheck, Place, UsageError
from pytest_until.request import Request
from pytest_until.support import interrupts, process
from pytest_until.support.masking import Masker, clip
from pytest_until.workspace import runs
from pytest_until.workspace.repository import Repository
from pytest_until.workspace.trees import Trees
from pytest_until.workspace.unfinished import Unfinished
from pytest_until.workspace.workspace import Workspace

NOTIFY_S = 60


class Run:
    """Use it as a context manager; then `begin` and `prepare`, and do the rest inside `conclude`.

    Given the `folder` of an earlier process, it goes on with that run's ignore rules and journal.
    Unless `lasting`, its snapshots stay out of the user's repository until one is saved.
    """

    settings: settings.Settings
    start: str  # the tree that supplies settings, hooks and check definitions
    runner: CheckRunner
    hooks: hooks.Hooks
    judge: Judge

    def __init__(
        self,
        request: Request,
        mode: Mode,
        *,
        folder: Path | None = None,
        name: str = "",
        journal: str = runs.JOURNAL,
        cache: Path | None = None,
        lasting: bool = True,
    ) -> None:
        self.request, self.mode, self._began = request, mode, time.monotonic()
        repository = Repository.find(request.root, request.env, cache)
        self.folder = folder or runs.new_folder(repository)
        self.mask = Masker(request.env, {request.root, request.cwd, repository.top})
        self._history = [History.read(self.folder / journal)]  # shared with the run's copies
        self.journal = Journal(self.folder / journal, self.mask, [self._fold])
        objects = repository.common_dir / "objects" if lasting else None
        self.workspace = Workspace(
            Trees(repository, self.folder / runs.WORK / "git", objects),
            self.folder,
            self.journal,
            name or self.folder.name,
        )
        self.keep_work = False  # leave the work folder for a later process
        self.exits = ExitStack()
        self.exits.callback(self.workspace.backup.close)

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, *error: object) -> None:
        self.exits.close()
        if not self.keep_work:
            shutil.rmtree(self.folder / runs.WORK, ignore_errors=True)
        with suppress(OSError):
            self.folder.rmdir()  # if it was refused before anything happened

    @property
    def trees(self) -> Trees:
        return self.workspace.trees

    @property
    def history(self) -> History:
        return self._history[0]

    def _fold(self, event: Event) -> None:
        self._history[0] = self.history.add(event)

    def show(self) -> None:
        """Send the events to the terminal."""
        from pytest_until.report import terminal

        self.journal.views.append(self.exits.enter_context(terminal.view(self.request.verbosity)))

    def begin(self, start: str, *, validated: bool = False) -> None:
        """Read the settings of the tree `start`."""
        self.start = start
        self.settings = settings.load(
            self.request, self.trees.text(start, "pyproject.toml"), validated=validated
        )
        for path in filter(None, (self.settings.json, self.settings.html)):
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                if path.exists() and not path.is_symlink() and not path.is_char_device():
                    path.unlink()  # an old result must never pass for this run's
                    if path.is_relative_to(self.workspace.repository.top):
                        self.start = self.trees.compose(
                            self.start, {os.path.relpath(path, self.request.root): None}
                        )
            except OSError as error:
                raise UsageError(f"cannot write {path}: {error.strerror}") from None

    def prepare(
        self, goal: Goal | None = None, terms: Terms | None = None, *, plugins: Sequence[str] | None = None
    ) -> None:
        """Load the start's hooks and checks, and make the judge."""
        self._terms = terms or Terms()
        self.runner = self._runner(self.folder / runs.WORK, goal or Goal())
        self.hooks = hooks.Hooks(
            self.runner, self.start, hooks.installed_plugins() if plugins is None else plugins
        )
        self.judge = Judge(self.runner, self.hooks, self.start, self._terms)

    def _runner(self, folder: Path, goal: Goal) -> CheckRunner:
        snapshots = self.workspace.snapshots
        return CheckRunner(self.request, self.settings, snapshots, self.journal, folder, self.start, goal)

    def moved_to(self, place: Place, workspace: Workspace, start: str, folder: Path) -> "Run":
        """Return this run as it goes on in a copy. Its journal, hooks and saved attempts stay shared."""
        inner, given = copy.copy(self), self.settings

        def moved(path: Path) -> Path:
            return self.request.moved(path, place.root)

        inner.request, inner.workspace, inner.start = self.request.moved_to(place), workspace, start
        guard = given.guard and tuple(map(moved, given.guard))
        inner.settings = replace(given, guard=guard, holdout=tuple(map(moved, given.holdout)))
        inner.runner = inner._runner(folder, self.runner.goal)
        inner.runner.copy_of(self.runner)
        inner.judge = Judge(inner.runner, self.hooks, start, self._terms)
        return inner

    def with_outside_work(
        self, record: Unfinished, folder: Path | None = None, until: float = math.inf
    ) -> Unfinished:
        """Add to a record what this run, or the one in `folder`, changed outside the snapshot."""
        with suppress(OSError):  # a full disk must not cost the rest of the record
            work = (folder or self.folder) / runs.WORK
            record = outside_work.noted(record, self.request, self.workspace.snapshots, work, until)
        return record

    def patch_for_agent(self, old: str, new: str, paths: Iterable[str]) -> str:
        """Return the diff of these files, without the held-out tests."""
        shown = (p for p in paths if not self.settings.holds_out(self.request.root / p))
        return self.trees.patch(old, self.trees.taking(old, new, shown))

    def announce(self, **plan: Any) -> None:
        self.journal.record(Started(self.mode, str(self.request.root), os.getpid(), **plan))

    def result(self, checkpoint: Checkpoint, reason: str, summary: str, **more: Any) -> Finished:
        """Describe a run that ends on this checkpoint's verdict."""
        verdict = checkpoint.verdict
        fields: dict[str, Any] = {
            "outcome": verdict.outcome,
            "findings": verdict.findings(),
            "flaky": tuple(sorted(verdict.flaky))[:MAX_NAMES],
            "tolerated": tuple(sorted(verdict.tolerated))[:MAX_NAMES],
            "files": tuple(self.judge.changed(checkpoint.start, verdict.tree, checkpoint))[:MAX_NAMES],
            "counts": verdict.counts,
            "test_changes": verdict.test_changes[:MAX_NAMES],
            "reviewed": bool(verdict.review and not verdict.review.failure),
        }
        return Finished(reason=reason, summary=summary, **fields | more)

    def conclude(
        self, main: Callable[[], Finished], close: Callable[[Finished], Finished] = lambda f: f
    ) -> int:
        """Run `main`, turn whatever ends it into a result, let `close` add to that, and publish it."""
        try:
            result = main()
        except interrupts.Interrupted:
            summary = "Interrupted. Nothing was undone, and nothing is verified."
            result = Finished("not-met", "interrupted", summary=summary)
        except AgentUnusable as error:
            result = Finished("error", "agent-unusable", summary=str(error))
        except (CannotCheck, OSError) as error:
            result = Finished("error", "cannot-check", summary=str(error))
        return self.publish(close(result)).exit_status

    def publish(self, result: Finished) -> Finished:
        """Add what the history knows, and hand the result to every report, hook and command that wants it."""
        from pytest_until.report import result as result_file

        history, is_prepared = self.history, hasattr(self, "judge")
        result = replace(
            result,
            turns=max(result.turns, history.count),
            cost_usd=history.cost_usd,
            tokens=history.tokens,
            message=result.message or history.message,
            found=result.found
            or tuple(dict.fromkeys(found for turn in history.turns for found in turn.found)),
            seconds=result.seconds or time.monotonic() - self._began,
            saved=tuple(dict.fromkeys([*self.workspace.saved, *result.saved])),
            packages=tuple(self.runner.changed_packages()) if is_prepared else (),
        )
        result = cast(Finished, self.journal.record(result))
        if self.settings.json:
            result_file.write(self.settings.json, result)
        if self.settings.html:
            from pytest_until.report import html

            html.write(self.settings.html, self.journal.path)
        if is_prepared:
            self._tell_the_project(result)
        if self.settings.notify:
            self._notify(result_file.render(result))
        return result

    def _tell_the_project(self, result: Finished) -> None:
        if path := self.runner.option("--junitxml", "--junit-xml"):
            from pytest_until.report import junit

            junit.complete(self.request.cwd / os.path.expanduser(os.path.expandvars(path)), result, self.mask)
        try:
            self.hooks.tell("finished", result=result)
        except CannotCheck as error:  # the verdict stands
            self.journal.note(str(error))

    def _notify(self, result: str) -> None:
        command, request = process.shell(self.settings.notify), self.request
        with suppress(interrupts.Interrupted), interrupts.afresh():
            ended = process.run(command, cwd=request.root, env=request.env, timeout_s=NOTIFY_S, stdin=result)
            if ended.status:
                why = f"it took over {NOTIFY_S} s" if ended.cut_short else f"exit status {ended.status}"
                self.journal.note(f"the notify command failed ({why}): {clip(ended.output.strip(), 300)}")
