"""Set the judge up for a conversation's loop, in whichever process needs it."""

import os
import shlex
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from pytest_until.checks.runner import Goal
from pytest_until.frontends.run import Run
from pytest_until.frontends.stop_hook.session import Loop, Session
from pytest_until.judge import selection
from pytest_until.judge.verdict import Verdict
from pytest_until.model import CannotCheck, Result, UsageError
from pytest_until.request import Request
from pytest_until.support import interrupts
from pytest_until.support.nodeids import STARTUP

TIME_SHARE = 0.9  # of the client's timeout; the rest is for ending the children and answering
STEPS_IN_TIME = 6  # a check that hangs is also tried at the start, and again


def open_run(session: Session, loop: Loop) -> Run:
    """It writes only in the session's folder: nothing is ever undone, and a sandbox may forbid more."""
    if not os.path.isdir(loop.root):
        raise CannotCheck(f"the project {loop.root} is gone")
    # Checks run in the root, and these were written for the folder in which the loop was started.
    enter = f"cd {shlex.quote(os.path.relpath(loop.cwd, loop.root))} && " * (loop.cwd != loop.root)
    commands = [enter + command for command in loop.checks.commands]
    invocation = Request(
        Path(loop.root),
        Path(loop.cwd if os.path.isdir(loop.cwd) else loop.root),
        loop.python,
        _activated(loop.python, os.environ),
        tuple(loop.checks.selection or ()),
        {"check": commands, "allow": loop.allow, "task": loop.task},
        cwd_on_path=loop.checks.selection is None,
    )
    run = Run(invocation, "conversation", folder=session.folder, cache=session.work / "cache", lasting=False)
    run.journal.path, run.keep_work = session.log, True
    return run


def prepare(run: Run, loop: Loop) -> None:
    has_tests_as_goal = loop.checks.is_default or loop.checks.selection is not None
    run.prepare(Goal("all" if has_tests_as_goal else "none"), plugins=loop.plugins)
    run.judge.seeks_proof = True
    is_reported = loop.checks.needs_report and loop.checks.selection is None
    run.judge.may_be_empty = is_reported or bool(loop.checks.named)  # the task may be to write those


def judge_in_time(run: Run, loop: Loop, tree: str, spare_s: float | None, timeout_s: float) -> Verdict:
    """A client that times the hook out lets the agent stop in silence, so running out of time is red."""
    clock, allowed_s = run.runner.clock, timeout_s * TIME_SHARE
    clock.default = min(clock.default, allowed_s / STEPS_IN_TIME)
    try:
        with interrupts.deadline(time.time() + allowed_s):
            return _with_selection(_judge(run, tree, spare_s), run, loop)
    except interrupts.OutOfTime:
        message = f"they did not finish in {allowed_s:.0f} s: something hangs, or is far too slow"
        late = Result("pytest and the other checks", "failed", message=message)
        return Verdict(run.snapshots.take(), complete=False, red={late.id: late})


def _judge(run: Run, tree: str, spare_s: float | None) -> Verdict:
    """pytest's first refusal is taken for the user's mistake, unless it accepts the start's tree."""
    try:
        return run.judge.judge(spare_s, just_taken=tree)
    except UsageError:
        if run.judge.baseline.collected is None or STARTUP in run.judge.baseline.results:
            raise
    return run.judge.judge(spare_s)


def _with_selection(verdict: Verdict, run: Run, loop: Loop) -> Verdict:
    """A selection that matches no test has no red test either, and that is not green."""
    if loop.checks.selection is None or not verdict.green:
        return verdict
    tests = run.judge.goal_tests()
    missing = selection.unmatched(loop.checks.named, tests, run.invocation)
    if tests and not missing:
        return verdict
    check = shlex.join(["pytest", *(missing or loop.checks.selection)])
    message = "it selects no test that runs. If the task is not to write one, the check is wrong: say so"
    return replace(verdict, red={check: Result(check, "failed", message=message)})


def _activated(python: str, env: Mapping[str, str]) -> dict[str, str]:
    """Let a check such as `ruff check .` find the tools of the project's environment first."""
    programs = Path(python).parent
    if not (programs.parent / "pyvenv.cfg").exists():
        return dict(env)
    return {**env, "PATH": os.pathsep.join([str(programs), env.get("PATH", os.defpath)])}
