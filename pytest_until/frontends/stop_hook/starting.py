"""Start and cancel a conversation's loop. Starting takes the snapshot, and notes what is red already."""

import os
import re
import time
from contextlib import suppress
from pathlib import Path

from pytest_until.checks import layout
from pytest_until.events import Started, Turn
from pytest_until.frontends.stop_hook import judging, messages
from pytest_until.frontends.stop_hook.protocol import Reply
from pytest_until.frontends.stop_hook.reading import read_checks
from pytest_until.frontends.stop_hook.session import CANCELLED_NOTICE, LoopState, Session, prune
from pytest_until.frontends.stop_hook.slash_arguments import UntilRequest
from pytest_until.install import clients, inspection
from pytest_until.judge import checkpoint, hooks
from pytest_until.loop import in_place
from pytest_until.loop.in_place import InPlaceKeeper
from pytest_until.loop.run import Run
from pytest_until.model import CannotCheck, UntilError, UsageError
from pytest_until.report import words
from pytest_until.request import CONFIG_NAMES, Request
from pytest_until.settings import DEFAULT_TURNS
from pytest_until.support import process
from pytest_until.support.process_tree import MARKER
from pytest_until.workspace import earlier_versions, lock
from pytest_until.workspace.users_tree import UsersTree
from pytest_until.workspace.waiting import Waiting

TO_ACCEPT = "To take it as it is, cancel this loop and run `do-until accept`."


def start_for_user(session: Session, request: UntilRequest, cwd: Path, client: str) -> Reply:
    """The user's word replaces any loop."""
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
        elif (
            replaced and replaced.root == loop.root and replaced.phase != "closing" and session.work.is_dir()
        ):
            session.lend_snapshots(draft)
            loop.start, loop.head = replaced.start, replaced.head
        reply = _begin(draft, loop)
        draft.save(loop)
        session.activate(draft)
    finally:
        draft.clear()
    return reply


def _follow(loop: LoopState, cancelled: LoopState) -> None:
    """A new start must not turn what was bent since the cancelled one into the standard."""
    loop.python = loop.python if loop.root == cancelled.root else cancelled.python
    loop.root, loop.start, loop.allow = cancelled.root, cancelled.start, cancelled.allow
    loop.head = cancelled.head
    task = cancelled.task.splitlines()[0][:200]
    loop.history = (
        f'The agent started this loop after "{task}" was cancelled, with nothing verified; '
        "it is judged against that loop's snapshot."
    )


def _leave_a_record(session: Session) -> None:
    """Note that the loop has ended unverified, so that `do-until reject` can take its work out."""
    with suppress(UntilError, OSError):
        state = session.load()
        if state.phase not in ("closing", "ended"):
            run = judging.open_run(session, state, judging.users_tree(session, state))
            InPlaceKeeper(run, state.trees[-1]).after_failure()


def _note_earlier_work(run: Run, loop: LoopState, kept: Waiting | None) -> None:
    """Put the work that the tree has beyond a kept start in the journal, as turn 0."""
    files = tuple(run.users.trees.diff(loop.start, loop.trees[0]))
    loop.history = loop.history or (
        f"An earlier loop left work that is not verified, so that is judged too:"
        f" {words.some(files, 5)}. {TO_ACCEPT}"
    )
    objections, declared = (kept.objections, kept.declared) if kept else ((), "")
    reason = "review" if objections else ""
    turn = Turn(
        0,
        "continued work",
        "open",
        loop.history,
        files=files,
        findings=objections,
        declared=declared,
        reason=reason,
    )
    run.journal.record(turn)


def _begin(session: Session, loop: LoopState) -> Reply:
    users = judging.users_tree(session, loop)
    with lock.locked(users.repository.top):
        now = _snapshot(users)
        with suppress(OSError, CannotCheck):  # a sandbox may forbid writing to the repository
            earlier_versions.adopt_unverified_work(users)
        kept = None if loop.start else in_place.with_start_to_keep(users, now)
        keeps_the_start = bool(loop.start or kept)
        loop.start, loop.trees = loop.start or (kept.start if kept else now), [now]
        loop.head = loop.head or users.repository.head()
        # A fault in the project's hooks shows before the agent is paid.
        run = judging.open_run(session, loop, users)
        in_place.hand_down_ignored_files(run, keeps_the_start=keeps_the_start)
        for command in loop.checks.commands:
            _require_program(command, run)
        reviewer = judging.reviewer(run, loop.client)
        if loop.start == now:  # no agent has worked since
            known = run.judge.glance(run.base.tree)
            checkpoint.store(session.knowledge, run.runner, known)
            loop.start, loop.trees = known.start, [known.start]
    loop.max_turns = loop.max_turns or run.settings.max or DEFAULT_TURNS
    loop.task, loop.checks.prose = run.mask(loop.task), list(map(run.mask, loop.checks.prose))
    name, agent = reviewer.agent.name if reviewer else "", f"{loop.client}, session {loop.session}"
    run.journal.record(
        Started(
            "conversation",
            loop.root,
            os.getpid(),
            agent,
            task=loop.task,
            max_turns=loop.max_turns,
            reviewer=name,
        )
    )
    if loop.start != loop.trees[0]:
        _note_earlier_work(run, loop, kept)
    with suppress(OSError, CannotCheck):  # in a sandbox, the first stop does it
        InPlaceKeeper(run).begin(kept)
    lines = [
        f"started in {loop.root}, for at most {loop.max_turns} turns (session {loop.session}).",
        *(f"Check: {reading}." for reading in loop.checks.describe()),
        f"Tests run with {loop.python}.",
        f"A second model reads the change before it is verified: {name}."
        if name
        else "No reviewer reads the change.",
        loop.history,
    ]
    introduction = messages.introduction(loop, run.settings.allow)
    return Reply(run.mask("\n".join(filter(None, lines))), run.mask(introduction))


def _snapshot(users: UsersTree) -> str:
    """No test has run yet to show which ignored files pytest loads, so these are known by their names."""
    users.snapshot()
    ignored = map(users.repository.from_root, users.snapshots.left_out())
    users.snapshots.include(
        path for path in ignored if path in CONFIG_NAMES or layout.is_test_module(path, "conftest.py")
    )
    return users.snapshot()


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
