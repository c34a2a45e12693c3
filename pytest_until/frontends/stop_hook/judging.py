"""Set the judge up for a conversation's loop, in whichever process needs it."""

import os
import shlex
import shutil
import time
import zlib
from pathlib import Path

from pytest_until.checks.runner import Goal
from pytest_until.frontends.stop_hook.session import LoopState, Session
from pytest_until.judge.reviewer import Reviewer
from pytest_until.judge.terms import Terms
from pytest_until.loop import worker
from pytest_until.loop.run import Run
from pytest_until.model import CannotCheck
from pytest_until.request import Request
from pytest_until.workspace import runs

TIME_SHARE = 0.9  # of the client's timeout; the rest is for ending the children and answering
STEPS_IN_TIME = 6  # a check that hangs is also tried at the start, and again


def open_run(session: Session, state: LoopState) -> Run:
    """Its snapshots go in the session's folder: a sandbox may forbid any other."""
    if not os.path.isdir(state.root):
        raise CannotCheck(f"the project {state.root} is gone")
    # Checks run in the root, and these were written for the folder in which the loop was started.
    enter = f"cd {shlex.quote(os.path.relpath(state.cwd, state.root))} && " * (state.cwd != state.root)
    options = {
        "check": [enter + command for command in state.checks.commands],
        "allow": state.allow,
        "task": state.task,
    }
    request = Request.make(
        options,
        state.checks.selection or (),
        cwd=Path(state.cwd if os.path.isdir(state.cwd) else state.root),
        root=Path(state.root),
        python=state.python,
        cwd_on_path=state.checks.selection is None,
    )
    run = Run(
        request,
        "conversation",
        folder=session.folder,
        cache=session.work / "cache",
        name=run_name(state),
        journal=session.log.name,
        lasting=False,
    )
    run.keep_work = True
    return run


def run_name(state: LoopState) -> str:
    """A session's id may not be fit for a git ref."""
    return runs.name(state.started_at, f"{zlib.crc32(state.session.encode()):08x}"[:4])


def prepare(run: Run, state: LoopState, timeout_s: float | None = None) -> Reviewer | None:
    """A client that times the hook out lets the agent stop in silence, so running out of time is red."""
    checks, limit_s = state.checks, timeout_s and timeout_s * TIME_SHARE
    terms = Terms(
        may_be_empty=(checks.needs_report and checks.selection is None) or bool(checks.named),
        may_write_tests=checks.selection is not None,
        shares_the_tree=True,
        limit_s=limit_s,
    )
    run.prepare(
        Goal("all" if checks.is_default or checks.selection is not None else "none"),
        terms,
        plugins=state.plugins,
    )
    if limit_s:
        run.runner.clock.default = min(run.runner.clock.default, limit_s / STEPS_IN_TIME)
    return _reviewer(run, state.client, limit_s and time.time() + limit_s)


def _reviewer(run: Run, client: str, give_up_at: float | None) -> Reviewer | None:
    """By default it is the conversation's own client. Its adapter is loaded only if that is installed."""
    if run.settings.reviewer is None and not shutil.which(client, path=run.request.env.get("PATH")):
        return None
    own = next((agent for agent in run.hooks.agents() if agent.name == client), None)
    return worker.choose_reviewer(run, own, give_up_at=give_up_at)
