"""Run pytest tests by name in a child. A test that hangs or crashes is named, and the rest still run."""

import os
import random
import re
import shutil
import signal
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from pytest_until.checks.clock import Clock
from pytest_until.checks.databases import Fate
from pytest_until.checks.launcher import Launched, Launcher
from pytest_until.checks.records import TIMEOUT, Reader, SuiteRun
from pytest_until.journal import Journal
from pytest_until.model import CannotCheck, Place, Result, UsageError
from pytest_until.support import interrupts, process
from pytest_until.support.masking import clip
from pytest_until.support.nodeids import SESSION, STARTUP, THRESHOLD, file_of

GRACE_S = 3  # pytest-timeout gets the first chance, since it can go on to the next test
MOST_RESTARTS, MOST_NEW_HANGS = 25, 3
CANARY = "test_until_canary"
CANARY_LINE = re.compile(rf"^.*{CANARY}\.py.*\n", re.MULTILINE)
PYTEST_USAGE_ERROR = 4
COVERAGE_TABLE = re.compile(
    r"^[-_]+ coverage: platform .*?^TOTAL .*?$(?:\s+(?:FAIL )?Required test .*?$)?", re.MULTILINE | re.DOTALL
)
PLUMBING = re.compile(r"/(_pytest|pluggy|recorder)/|<frozen |<string>")
Meanwhile = Callable[[SuiteRun], None]  # is called again and again, with the run so far


@dataclass(frozen=True)
class Order:
    """What to run. The default is the whole suite, in its own order.

    `rest` is what runs beside `first`. before: the tests up to the last of them, as the suite orders
    them. if-red: after them, others for as long as the time allows, if one of them failed.
    """

    first: Collection[str] = ()
    rest: Literal["all", "none", "before", "if-red"] = "all"
    files: Sequence[str] | None = None  # the only ones to collect
    left_out: Collection[str] = ()  # classes and functions in those that are not even collected
    paths: Sequence[str] = ()  # collected instead of the user's
    watch: Collection[str] = ()  # files whose readers are to be noted
    whole: bool = False  # with coverage and JUnit XML, if the user has those on
    serial: bool = False  # too little to be worth pytest-xdist's workers
    collect_only: bool = False
    strict: bool = False  # the user's arguments are checked
    red: bool = False  # there is work already: another check has failed, or there is a task
    lead_s: float = 0  # after so long, only likely targets are run, until one is red
    hints: Collection[str] = ()  # tests that failed last time
    has_workers: bool = False  # so a serial run does not go on as a whole one
    suspect_s: float = 0  # a test of the goal that takes longer ends the run
    ends_at_a_hang: bool = False  # even of a test that was never timed
    slow_s: float = 0  # a target that takes longer is left out once another is red
    guards_s: float = 0  # for other tests; those before a target in its file go first, if they fit
    costs: Mapping[str, float] = field(default_factory=dict)
    causes: Mapping[str, str] = field(default_factory=dict)  # where each target failed last
    database: Fate = ""  # what becomes of pytest-django's


class Suite:
    def __init__(
        self,
        launcher: Launcher,
        here: Place,
        clock: Clock,
        scope: Mapping[str, Any],
        journal: Journal,
    ) -> None:
        """`scope` is the part of the recorder's order that holds for every run."""
        self._launcher, self._here, self._clock, self._journal = launcher, here, clock, journal
        self._told_of_hang = False
        self.scope = {"seed": random.getrandbits(31), **scope}

    def run(self, place: Place, order: Order, meanwhile: Meanwhile | None = None) -> SuiteRun:
        run, began = SuiteRun(), time.monotonic()
        ignored = [] if order.paths else list(self.scope["ignore"])
        for _ in range(MOST_RESTARTS):
            reader, ended = self._attend(
                self._launch(place, order, run, ignored), place, order, run, meanwhile
            )
            run.seconds = time.monotonic() - began
            culprits = [name for name in reader.open_steps if name in run.results]
            if run.abandoned or run.suspected:
                return run
            # A worker that is interrupted, or dies while collecting, ends the run with nobody to blame.
            gave_up = reader.dropped or (reader.distributed and reader.canary_failed is None)
            if gave_up and not (order.serial or culprits):
                order = replace(order, serial=True)
            elif not culprits:
                self._conclude(reader, ended, run, order)
                run.coverage_table = "".join(COVERAGE_TABLE.findall(ended.output)).strip()
                return run
            ignored += [name for name in culprits if "::" not in name]
        run.abandoned = True
        run.results[SESSION] = Result(
            SESSION, "failed", message=f"given up after {MOST_RESTARTS} crashes or hangs"
        )
        return run

    def _launch(self, place: Place, order: Order, run: SuiteRun, ignored: Sequence[str]) -> Launched:
        interrupts.checkpoint()
        files = None if order.files is None else set(order.files)
        limits = {
            name: s for name, s in self._clock.limits.items() if files is None or file_of(name) in files
        }
        clocks = {"limit": self._clock.given, "limits": limits, "default_limit": self._clock.default}
        scope = {**self.scope, "guards": None} if order.paths else self.scope
        content = {**scope, **vars(order), **clocks, "ignore": ignored, "done": list(run.results)}
        content["junit"] = self.scope["junit"] if order.whole and place == self._here else ""
        # In a fresh copy, rewriting assertions takes longer than all else that collecting does.
        args = ["--assert=plain"] if order.collect_only else []
        return self._launcher.launch(place, content, args)

    def _attend(
        self, launched: Launched, place: Place, order: Order, run: SuiteRun, meanwhile: Meanwhile | None
    ) -> tuple[Reader, process.Exit]:
        reader = Reader(launched.folder / "records", run, place.root, launched.cwd, self._launcher.home)
        overdue: dict[str, float] = {}

        def watch() -> bool:
            reader.read()
            if run.collected or run.results:  # xdist's workers tell what they collected only at their end
                self._journal.activity("running tests", len(run.results), len(run.collected) or None)
            if meanwhile:
                meanwhile(run)
            if reader.timed_out and not (self._clock.given or self._told_of_hang):
                self._told_of_hang = True
                self._journal.note(f"{reader.timed_out[0]} hung; with --timeout=S, hangs take less time")
            run.abandoned = self._hangs_too_often(reader.timed_out, order)
            late = (n for n, since in reader.calls.items() if time.monotonic() - since > order.suspect_s)
            run.suspected.update(late)
            overdue.update(self._overdue(reader) | dict.fromkeys(run.suspected, order.suspect_s))
            if overdue:
                with suppress(ProcessLookupError):
                    os.kill(launched.child.pid, signal.SIGUSR1)
                time.sleep(0.1)  # for it to write its stack
            return bool(overdue) or run.abandoned

        try:
            ended = launched.child.wait(float("inf"), watch)
            # Once the child was told to stop, what it wrote is about being stopped.
            if not ended.cut_short:
                reader.read()
            stack = launched.folder / "stack"
            self._blame(
                reader, run, ended, overdue, stack.read_text(errors="replace") if stack.exists() else ""
            )
        finally:
            shutil.rmtree(launched.folder, ignore_errors=True)
        run.partial |= bool(run.suspected)
        run.abandoned |= order.ends_at_a_hang and self._hangs_too_often([*reader.timed_out, *overdue], order)
        return reader, ended

    def _hangs_too_often(self, hung: Collection[str], order: Order) -> bool:
        """A test that was never timed has had the longest limit, and the next one would have it too."""
        timed = [name for name in hung if name in self._clock.limits]
        is_untimed = any("::" in name and name not in timed for name in hung)
        return len(timed) >= MOST_NEW_HANGS or (order.ends_at_a_hang and is_untimed)

    def _overdue(self, reader: Reader) -> dict[str, float]:
        steps = reader.open_steps or {SESSION: (reader.last_sign, GRACE_S * 10 if reader.end else None)}
        limits = {name: limit or self._clock.limit(name) for name, (_, limit) in steps.items()}
        # Starting pytest takes its time, however short the user's limit for one test is.
        grace = GRACE_S if reader.open_steps else 10 * GRACE_S
        return {name: s for name, s in limits.items() if time.monotonic() - steps[name][0] > s + grace}

    def _blame(
        self, reader: Reader, run: SuiteRun, ended: process.Exit, overdue: Mapping[str, float], stack: str
    ) -> None:
        """Name the steps that the child never finished."""
        for name in reader.open_steps:
            if name in overdue:
                frames = [line for line in stack.splitlines()[1:] if not PLUMBING.search(line)]
                how = "seems to hang, and was stopped after" if name in run.suspected else "hung for over"
                message, detail = f"{TIMEOUT} it {how} {overdue[name]:g} s", "\n".join(reversed(frames))
            elif not ended.cut_short:
                how = (
                    "ended pytest"
                    if ended.status >= 0
                    else f"crashed the interpreter (signal {-ended.status})"
                )
                message, detail = f"it {how} before it finished", clip(ended.output, 3000)
            else:
                continue
            in_goal, seconds = reader.in_goal(name), overdue.get(name, 0)
            if name.endswith(f"::{CANARY}"):  # the session's fixtures are torn down after it
                run.results[SESSION] = reader.failure(SESSION, f"{message}, in the last teardown", detail)
            else:
                run.results[name] = reader.failure(name, message, detail, seconds, in_goal)

    def _conclude(self, reader: Reader, ended: process.Exit, run: SuiteRun, order: Order) -> None:
        """An exit status proves nothing: the run must reach its end, and the canary must fail."""
        output = clip(CANARY_LINE.sub("", reader.at_home(ended.output)).strip(), 3000)
        if reader.startup_error:
            run.results[STARTUP] = reader.startup_error
        elif SESSION in run.results:
            return
        elif order.strict and not reader.started:
            raise (UsageError if reader.exit_status == PYTEST_USAGE_ERROR else CannotCheck)(
                f"pytest did not start:\n{output}"
            )
        elif order.strict and reader.exit_status == PYTEST_USAGE_ERROR:
            raise UsageError(f"pytest refused its arguments:\n{output}")
        elif not reader.end or not (run.collected or reader.canary_failed is not None or order.collect_only):
            why = "hung" if ended.cut_short else "ended"
            name = SESSION if run.collected else STARTUP
            run.results[name] = reader.failure(name, f"pytest {why} before it reached its end", output)
        elif not order.collect_only and not reader.canary_failed:
            fate = "never ran" if reader.canary_failed is None else "did not fail"
            message = f"the canary, a test that must fail, {fate}: something stops or disarms pytest"
            run.results[SESSION] = Result(SESSION, "failed", message=message, detail=output)
        elif reader.dropped:
            message = f"the pytest-xdist workers stopped with {reader.dropped} tests still to run"
            run.results[SESSION] = Result(SESSION, "failed", message=message, detail=output)
        elif order.whole and any(reader.end) and not run.partial:
            in_goal = self.scope["goal"] == "all" and not run.selected
            message = (
                "no test is at fault, but a plugin fails pytest: for low coverage, say, or a stale snapshot"
            )
            failure = Result(THRESHOLD, "failed", message=message, detail=output, in_goal=in_goal)
            run.results[THRESHOLD] = (
                failure if reader.end[0] else Result(THRESHOLD, "passed", in_goal=in_goal)
            )
