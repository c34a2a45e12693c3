"""What every front end sets up around the judge, and how each run ends."""

import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from pytest_until import settings
from pytest_until.checks.runner import CheckRunner, Goal
from pytest_until.events import MAX_NAMES, Finished, Mode, Started
from pytest_until.guidance.evidence import Reproduce
from pytest_until.journal import Journal, View
from pytest_until.judge import hooks, knowledge
from pytest_until.judge.judge import Judge
from pytest_until.judge.verdict import Verdict
from pytest_until.model import AgentUnusable, CannotCheck, UsageError
from pytest_until.request import Request
from pytest_until.support import interrupts
from pytest_until.support.masking import Masker
from pytest_until.workspace import attempts, runs
from pytest_until.workspace.repository import Repository
from pytest_until.workspace.snapshots import Snapshots
from pytest_until.workspace.trees import Trees


class Run:
    """Use it as a context manager; then `begin`, and do the rest inside `conclude`.

    Given the `folder` of an earlier process, it goes on with that run's ignore rules and journal.
    Unless `lasting`, it writes nothing to the user's repository, and so cannot `save`.
    """

    settings: settings.Settings
    start: str  # the tree that supplies settings, hooks and check definitions
    runner: CheckRunner
    hooks: hooks.Hooks
    judge: Judge

    def __init__(
        self,
        invocation: Request,
        mode: Mode,
        *,
        folder: Path | None = None,
        cache: Path | None = None,
        lasting: bool = True,
        views: Iterable[View] = (),
    ) -> None:
        self.invocation, self.mode, self._began = invocation, mode, time.monotonic()
        self.repository = Repository.find(invocation.root, invocation.env, cache)
        self.home = self.repository  # the user's, even when the work moves to a copy
        self.folder = folder or runs.new_folder(self.repository)
        self.mask = Masker(invocation.env, {invocation.root, invocation.cwd, self.repository.top})
        self.journal = Journal(self.folder / runs.JOURNAL, self.mask, views)
        objects = self.repository.common_dir / "objects" if lasting else None
        self.trees = Trees(self.repository, self.folder / runs.WORK / "git", objects)
        self.snapshots = Snapshots(self.trees)
        self.saved: list[str] = []
        self.keep_work = False  # leave the work folder for a later process
        self.exits = ExitStack()

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, *error: object) -> None:
        self.exits.close()
        if not self.keep_work:
            shutil.rmtree(self.folder / runs.WORK, ignore_errors=True)
        with suppress(OSError):
            self.folder.rmdir()  # if it was refused before anything happened

    def show(self) -> None:
        """Send the events to the terminal."""
        from pytest_until.report import terminal

        self.journal.views.append(self.exits.enter_context(terminal.view(self.invocation.verbosity)))

    def begin(self, start: str, *, validated: bool = False) -> None:
        """Read the settings of the tree `start`."""
        self.start = start
        self.settings = settings.load(
            self.invocation, self.trees.text(start, "pyproject.toml"), validated=validated
        )
        for path in filter(None, (self.settings.json, self.settings.html)):
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                if path.exists() and not path.is_symlink() and not path.is_char_device():
                    path.unlink()  # an old result must never pass for this run's
                    self.start = self.trees.compose(self.start, self._inside(path))
            except OSError as error:
                raise UsageError(f"cannot write {path}: {error.strerror}") from None

    def _inside(self, path: Path) -> dict[str, None]:
        return (
            {os.path.relpath(path, self.invocation.root): None}
            if path.is_relative_to(self.repository.top)
            else {}
        )

    def prepare(
        self, goal: Goal | None = None, *, base: str = "", plugins: Sequence[str] | None = None
    ) -> None:
        """Load the start's hooks and checks, and make the judge. It compares with `base`, else the start."""
        work = self.folder / runs.WORK
        self.runner = CheckRunner(
            self.invocation, self.settings, self.snapshots, self.journal, work, self.start, goal or Goal()
        )
        self.exits.callback(self.runner.suite.close)
        self.hooks = hooks.Hooks(
            self.runner, self.start, hooks.installed_plugins() if plugins is None else plugins
        )
        self.judge = Judge(self.runner, self.hooks, base or self.start)

    @contextmanager
    def remembering(self) -> Iterator[None]:
        """Go on from what the judge learnt in an earlier process, and leave that for the next."""
        judge, path = self.judge, self.folder / runs.WORK / "knowledge.json"
        if known := knowledge.recall(path, self.runner, judge.baseline.tree):
            judge.baseline, judge.previous, judge.in_order = known.baseline, known.previous, known.in_order
            judge.last_run_whole = known.last_run_whole
        self.runner.suite.adopt_standby()
        yield
        if judge.previous.failing and self.runner.libraries:
            self.runner.suite.leave_standby(self.runner.libraries)
        known = knowledge.Knowledge(judge.baseline, judge.previous, judge.in_order, judge.last_run_whole)
        knowledge.store(path, self.runner, known)

    def announce(self, **plan: Any) -> None:
        self.journal.record(Started(self.mode, str(self.invocation.root), os.getpid(), **plan))

    @property
    def reproduce(self) -> Reproduce:
        commands = {
            c.name: getattr(c, "command", getattr(c, "measure", "")) for c in self.runner.commands.checks
        }
        options = without_selection(self.runner.args, self.invocation.cwd)
        known = {name: command if isinstance(command, str) else "" for name, command in commands.items()}
        return Reproduce([self.invocation.python, "-m", "pytest", *options], known, self.invocation.root)

    def save(
        self, label: str, tree: str, summary: str, *, parents: Iterable[str] = (), users_own: bool = False
    ) -> str:
        """Save a tree under refs/until/. Return its name for `do-until restore`."""
        name = f"{self.folder.name}/{label}"
        return attempts.save(self.home, name, tree, self.mask(summary), parents=parents, users_own=users_own)

    def result(self, verdict: Verdict, reason: str, summary: str, **more: Any) -> Finished:
        """Describe a run that ends on this verdict."""
        fields: dict[str, Any] = {
            "outcome": verdict.outcome,
            "findings": verdict.findings(),
            "proof": tuple(self.judge.proof(verdict))[:MAX_NAMES] if "proof" not in more else (),
            "flaky": tuple(sorted(verdict.flaky))[:MAX_NAMES],
            "tolerated": tuple(sorted(verdict.tolerated))[:MAX_NAMES],
            "files": tuple(self.trees.diff(self.judge.baseline.tree, verdict.tree))[:MAX_NAMES],
        }
        return Finished(reason=reason, summary=summary, **fields | more)

    def conclude(
        self, main: Callable[[], Finished], tally: Callable[[Finished], Finished] = lambda f: f
    ) -> int:
        """Run `main`, turn whatever ends it into a result, and publish that. `tally` adds turns and cost."""
        try:
            result = main()
        except interrupts.Interrupted:
            result = Finished(
                "not-met", "interrupted", summary="Interrupted. Nothing was undone, and nothing is verified."
            )
        except AgentUnusable as error:
            result = Finished("error", "agent-unusable", summary=str(error))
        except (CannotCheck, OSError) as error:
            result = Finished("error", "cannot-check", summary=str(error))
        return self.publish(tally(result)).exit_status

    def publish(self, result: Finished) -> Finished:
        from pytest_until.report import result as result_file

        saved = tuple(dict.fromkeys([*self.saved, *result.saved]))
        result = replace(result, seconds=result.seconds or time.monotonic() - self._began, saved=saved)
        result = cast(Finished, self.journal.record(result))
        if self.settings.json:
            result_file.write(self.settings.json, result)
        if self.settings.html:
            from pytest_until.report import html

            html.write(self.settings.html, self.journal.path)
        if hasattr(self, "runner") and (path := self.runner.option("--junitxml", "--junit-xml")):
            from pytest_until.report import junit

            junit.complete(
                self.invocation.cwd / Path(os.path.expandvars(path)).expanduser(), result, self.mask
            )
        if hasattr(self, "hooks"):
            try:
                self.hooks.tell("finished", result=result)
            except CannotCheck as error:  # the verdict stands
                self.journal.note(str(error))
        return result


def without_selection(args: Sequence[str], cwd: Path) -> list[str]:
    """Keep the options that a test needs in order to run, and drop what picks tests or writes reports."""
    kept: list[str] = []
    for previous, arg in zip(["", *args], args, strict=False):
        dropped = ("-k", "--junitxml", "--junit-xml")
        is_value = previous.startswith("-") and "=" not in previous and previous in TAKES_A_PATH
        is_path = not arg.startswith("-") and not is_value and os.path.exists(cwd / arg.partition("::")[0])
        if not (is_path or previous in dropped or arg.startswith(dropped)):
            kept.append(arg)
    return kept


TAKES_A_PATH = {
    "-c",
    "-m",
    "-p",
    "--ignore",
    "--deselect",
    "--rootdir",
    "--cov",
    "--cov-config",
    "--confcutdir",
}
