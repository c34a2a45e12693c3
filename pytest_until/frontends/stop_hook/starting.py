"""Start and cancel a conversation's loop. Starting takes the snapshot, and notes what is red already."""

import os
import re
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pytest_until.checks import layout
from pytest_until.events import Turn
from pytest_until.frontends.stop_hook import judging, messages
from pytest_until.frontends.stop_hook.protocol import Reply
from pytest_until.frontends.stop_hook.reading import read_checks
from pytest_until.frontends.stop_hook.session import CANCELLED_NOTICE, LoopState, Session, prune
from pytest_until.frontends.stop_hook.slash_arguments import UntilRequest
from pytest_until.install import clients, inspection
from pytest_until.judge import checkpoint, hooks
from pytest_until.loop import recovery
from pytest_until.loop.loop import INHERITED
from pytest_until.loop.run import Run
from pytest_until.model import CannotCheck, UntilError, UsageError
from pytest_until.report import words
from pytest_until.request import CONFIG_NAMES, Request
from pytest_until.settings import DEFAULT_TURNS
from pytest_until.support import process
from pytest_until.support.process_tree import MARKER
from pytest_until.workspace import unfinished
from pytest_until.workspace.unfinished import Unfinished

TO_ACCEPT = "To take it as it is, cancel this loop and run `do-until accept`."


def start_for_user(session: Session, request: UntilRequest, cwd: Path, client: str) -> Reply:
    """The user's word replaces any loop, and starts from a new snapshot."""
    replaced = "\nIt replaces the active loop, which verified nothing." * session.is_active()
    reply = _start(session, request, cwd, client, by_user=True)
    session.forget_cancelled()
    return Reply(reply.to_user + replaced, reply.to_agent)


def start_for_agent(session: Session, request: UntilRequest, cwd: Path, client: str) -> str:
    if MARKER in os.environ:
        raise UsageError("this agent or check was started by pytest-until, so it is in a loop already")
    if session.marker.exists() and not session.was_cancelled():
        raise UsageError(
            f"a loop is already running in session {session.id}, and an agent cannot replace it. "
            "Go on with its task; the user can type /until to set another"
        )
    reply = _start(session, request, cwd, client, by_user=False)
    is_held = any(inspection.installed_hook(found()) for found in clients.CLIENTS.values())
    warning = (
        "" if is_held else "\nWARNING: no Stop hook is installed to hold the agent; run `do-until setup`."
    )
    return f"{reply.to_user}{warning}\n\n{reply.to_agent}"


def cancel(session: Session) -> str:
    if session.marker.exists():
        _leave_a_record(session)
        session.cancel()
        return f"session {session.id}: {CANCELLED_NOTICE}"
    session.clear()
    return f"session {session.id} has no active loop."


def _start(session: Session, request: UntilRequest, cwd: Path, client: str, *, by_user: bool) -> Reply:
    prune()
    checks = read_checks(request.checks, cwd)
    found, now = Request.make(None, checks.selection or (), cwd=cwd), time.time()
    root, replaced = found.root, session.load() if by_user and session.is_active() else None
    task = request.task.strip() or f"Make this hold: {'; '.join(request.checks)}"
    loop = LoopState(
        session.id,
        client,
        str(root),
        str(cwd),
        found.python,
        task,
        checks,
        request.allow,
        request.max_turns or 0,
        start="",
        plugins=hooks.installed_plugins(),
        started_at=now,
        sent_back_at=now,
    )
    draft = Session(f"{session.id[:100]}.{os.getpid()}")  # a refusal must leave the session as it was
    try:
        draft.make_folder()
        if not by_user and (earlier := session.hand_down(root, draft)):
            _follow(loop, earlier)
        elif not by_user and session.was_cancelled():
            loop.history = f"Before this loop, {CANCELLED_NOTICE}"
        with judging.open_run(draft, loop) as run:
            reply = _begin(run, draft, loop, replaced, by_user=by_user)
        draft.save(loop)
        session.activate(draft)
    finally:
        draft.clear()
    return reply


def _follow(loop: LoopState, cancelled: LoopState) -> None:
    """A new start must not turn what was bent since the cancelled one into the standard."""
    loop.python = loop.python if loop.root == cancelled.root else cancelled.python
    loop.root, loop.start, loop.allow = cancelled.root, cancelled.start, cancelled.allow
    task = cancelled.task.splitlines()[0][:200]
    loop.history = (
        f'The agent started this loop after "{task}" was cancelled, with nothing verified; '
        "it is judged against that loop's snapshot."
    )


def _leave_a_record(session: Session) -> None:
    """What the agent did before a cancel is not verified, and the next run of any front end must know."""
    with suppress(UntilError, OSError), judging.open_run(session, state := session.load()) as run:
        if state.phase != "ended":
            _remember(run, state, run.workspace.snapshot())


def _remember(run: Run, loop: LoopState, left: str) -> None:
    workspace, declared = run.workspace, next((turn.declared for turn in run.history.standing[-1:]), "")
    record = Unfinished(workspace.name, loop.start, loop.start, left, workspace.repository.head(), (), False)
    record = (
        run.with_outside_work(record) if left else replace(record, folder=str(Session(loop.session).folder))
    )
    workspace.remember(replace(record, task=loop.task, declared=declared, objections=run.history.objections))


def _start_of(run: Run, loop: LoopState, replaced: LoopState | None) -> str:
    """Return the tree without what earlier runs left unverified, and note that work in the journal."""
    workspace, now = run.workspace, loop.trees[0]
    record = unfinished.load(workspace.repository)
    if record and replaced and record.run == judging.run_name(replaced):
        # The user has spoken since the last stop, so the files that changed only after it are theirs.
        record = replace(record, before=now, left=now)
    if not (leftover := workspace.leftover(now, record)):
        return now
    names, record = words.some(leftover.names, 5), leftover.record
    loop.history = (
        f"An earlier run left work that is not verified, so that is judged too: {names}. {TO_ACCEPT}"
    )
    reason = "review" * bool(record.objections)
    left = Turn(
        0,
        INHERITED.name,
        "open",
        loop.history,
        findings=record.objections,
        declared=record.declared,
        reason=reason,
    )
    run.journal.record(left)
    return leftover.start


def _begin(
    run: Run, session: Session, loop: LoopState, replaced: LoopState | None, *, by_user: bool
) -> Reply:
    with run.workspace.lock():
        notes = recovery.recover(run) if by_user else []  # the hook runs outside the agent's sandbox
        loop.trees, loop.head = [_snapshot(run)], run.workspace.repository.head()
    loop.start = loop.start or _start_of(run, loop, replaced)
    for command in loop.checks.commands:
        _require_program(command, run)
    run.begin(loop.start)
    reviewer = judging.prepare(run, loop)  # a fault in the project's hooks shows before the agent is paid
    if loop.start == loop.trees[0]:  # no agent has worked since
        with run.workspace.lock():
            known = run.judge.glance(run.start)
        checkpoint.store(session.knowledge, run.runner, known)
        loop.trees, run.start = [known.start], known.start
    loop.start, loop.max_turns = run.start, loop.max_turns or run.settings.max or DEFAULT_TURNS
    loop.task, loop.checks.prose = run.mask(loop.task), list(map(run.mask, loop.checks.prose))
    name = reviewer.agent.name if reviewer else ""
    run.announce(
        agent=f"{loop.client}, session {loop.session}",
        task=loop.task,
        max_turns=loop.max_turns,
        reviewer=name,
    )
    with suppress(OSError, CannotCheck):  # in a sandbox, the first stop does it
        _remember(run, loop, "")
    lines = [
        f"started in {loop.root}, for at most {loop.max_turns} turns (session {loop.session}).",
        *(f"Check: {reading}." for reading in loop.checks.describe()),
        f"Tests run with {loop.python}.",
        f"A second model reads the change before it is verified: {name}."
        if name
        else "No reviewer reads the change.",
        *notes,
        loop.history,
    ]
    introduction = messages.introduction(loop, run.settings.allow)
    return Reply(run.mask("\n".join(filter(None, lines))), run.mask(introduction))


def _snapshot(run: Run) -> str:
    """No test has run yet to show which ignored files pytest loads, so these are known by their names."""
    run.workspace.snapshots.take()
    ignored = map(run.workspace.repository.from_root, run.workspace.snapshots.left_out())
    run.workspace.snapshots.include(
        path for path in ignored if path in CONFIG_NAMES or layout.is_test_module(path, "conftest.py")
    )
    return run.workspace.snapshots.take()


def _require_program(command: str, run: Run) -> None:
    if not (program := re.match(r"[\w./~+-]+(?=\s|$)", command)):
        return
    ask = process.shell('command -v "$0" && case $0 in */*) test -f "$0" -a -x "$0"; esac')
    where, env = run.request.cwd, run.request.env
    if process.run([*ask, os.path.expanduser(program[0])], cwd=where, env=env, timeout_s=10).status:
        raise UsageError(
            f"the check `{command}` is read as a command, but {program[0]} is not found or not executable. "
            'If it is meant as prose, begin it with a word, and do not end it in "exits 0"'
        )
