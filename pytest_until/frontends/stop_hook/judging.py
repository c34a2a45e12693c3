"""Set the judge up for a conversation's loop, in whichever process needs it."""

import os
import shlex
import shutil
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pytest_until import journal, settings
from pytest_until.checks.runner import Goal
from pytest_until.frontends.stop_hook.session import LoopState, Session
from pytest_until.judge.reviewer import Reviewer
from pytest_until.judge.terms import Terms
from pytest_until.loop import worker
from pytest_until.loop.run import Run, Setup
from pytest_until.model import CannotCheck, UntilError
from pytest_until.request import Request
from pytest_until.workspace import earlier_versions, runs
from pytest_until.workspace.repository import Repository
from pytest_until.workspace.users_tree import UsersTree

TIME_SHARE = 0.9  # of the client's timeout; the rest is for ending the children and answering
STEPS_IN_TIME = 6  # a check that hangs is also tried at the start, and again


def users_tree(session: Session, state: LoopState) -> UsersTree:
    """Its snapshots go in the session's folder: a sandbox may forbid any other."""
    if not os.path.isdir(state.root):
        raise CannotCheck(f"the project {state.root} is gone")
    repository = Repository.find(Path(state.root), os.environ, session.work / "cache")
    # With no git directory to write to, `accept` and `reject` look for the work in the project's cache.
    if repository.private or not os.access(repository.git_dir, os.W_OK):
        with suppress(OSError, UntilError):
            repository = replace(Repository.find(repository.root, os.environ), cache=repository.cache)
    return UsersTree(repository, _run_name(state), session.folder)


def open_run(session: Session, state: LoopState, users: UsersTree, timeout_s: float | None = None) -> Run:
    """A client that times the hook out lets the agent stop in silence, so running out of time is red."""
    request, checks, limit_s = _request(state), state.checks, timeout_s and timeout_s * TIME_SHARE
    earlier_versions.adopt_conversation(session.log, session.journal)
    terms = Terms(
        may_be_empty=(checks.needs_report and checks.selection is None) or bool(checks.named),
        may_write_tests=checks.selection is not None,
        limit_s=limit_s,
    )
    # The settings were validated when the loop began.
    pyproject, is_later = users.trees.text(state.start, "pyproject.toml"), timeout_s is not None
    setup = Setup(
        mode="conversation",
        settings=settings.load(request, pyproject, validated=is_later),
        start=state.start,
        commit=state.head if state.head and users.trees.exists(state.head) else "",
        in_place=True,
        goal=Goal("all" if checks.is_default or checks.selection is not None else "none"),
        terms=terms,
        plugins=state.plugins,
        log=session.log.name,
        earlier=journal.events_in(session.journal),
    )
    run = Run.open(request, users, setup)
    run.begin_journal(session.journal)
    if limit_s:
        run.runner.clock.default = min(run.runner.clock.default, limit_s / STEPS_IN_TIME)
    return run


def _request(state: LoopState) -> Request:
    # Checks run in the root, and these were written for the folder in which the loop was started.
    enter = f"cd {shlex.quote(os.path.relpath(state.cwd, state.root))} && " * (state.cwd != state.root)
    options = {
        "check": [enter + command for command in state.checks.commands],
        "allow": state.allow,
        "task": state.task,
    }
    return Request.make(
        options,
        state.checks.selection or (),
        cwd=Path(state.cwd if os.path.isdir(state.cwd) else state.root),
        root=Path(state.root),
        python=state.python,
        cwd_on_path=state.checks.selection is None,
    )


def _run_name(state: LoopState) -> str:
    """A session's id may not be fit for a git ref."""
    return runs.name(state.started_at, f"{zlib.crc32(state.session.encode()):08x}"[:4])


def reviewer(run: Run, client: str, provider_args: Sequence[str] = ()) -> Reviewer | None:
    """By default it is the conversation's own client. Its adapter is loaded only if that is installed."""
    if run.settings.reviewer is None and not shutil.which(client, path=run.request.env.get("PATH")):
        return None
    own = next((agent for agent in run.hooks.agents() if agent.name == client), None)
    give_up_at = run.terms.limit_s and time.time() + run.terms.limit_s
    return worker.choose_reviewer(run, own, give_up_at=give_up_at, conversations_args=provider_args)
