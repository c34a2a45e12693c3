"""Start and cancel a conversation's loop. Starting takes the snapshot, and runs no check."""

import os
import re
import time
from pathlib import Path

from pytest_until.frontends.run import Run
from pytest_until.frontends.stop_hook import judging, messages
from pytest_until.frontends.stop_hook.protocol import Reply
from pytest_until.frontends.stop_hook.reading import read_checks
from pytest_until.frontends.stop_hook.session import CANCELLED_NOTICE, Loop, Session, prune
from pytest_until.frontends.stop_hook.slash_arguments import UntilRequest
from pytest_until.install import clients, inspection
from pytest_until.interpreter import find_python
from pytest_until.judge import hooks
from pytest_until.model import UsageError
from pytest_until.request import CONFIG_NAMES, find_root
from pytest_until.support import process
from pytest_until.support.process_tree import MARKER
from pytest_until.workspace.lock import locked

DEFAULT_TURNS = 10
TEST_FILE = re.compile(r"(^|/)(conftest|test_\w*)\.py$")


def start_for_user(session: Session, request: UntilRequest, cwd: Path) -> Reply:
    """The user's word replaces any loop, and starts from a new snapshot."""
    replaced = "\nIt replaces the active loop, which verified nothing." * session.is_active()
    reply = _start(session, request, cwd, "claude", by_user=True)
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
        session.cancel()
        return f"session {session.id}: {CANCELLED_NOTICE}"
    session.clear()
    return f"session {session.id} has no active loop."


def _start(session: Session, request: UntilRequest, cwd: Path, client: str, *, by_user: bool) -> Reply:
    prune()
    checks = read_checks(request.checks, cwd)
    root, now = find_root(cwd, checks.selection or ()), time.time()
    task = request.task.strip() or f"Make this hold: {'; '.join(request.checks)}"
    loop = Loop(
        session.id,
        client,
        str(root),
        str(cwd),
        find_python(root, os.environ),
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
            reply = _begin(run, loop)
        draft.save(loop)
        session.activate(draft)
    finally:
        draft.clear()
    return reply


def _follow(loop: Loop, cancelled: Loop) -> None:
    """A new start must not turn what was bent since the cancelled one into the standard."""
    loop.python = loop.python if loop.root == cancelled.root else cancelled.python
    loop.root, loop.start, loop.allow = cancelled.root, cancelled.start, cancelled.allow
    task = cancelled.task.splitlines()[0][:200]
    loop.history = (
        f'The agent started this loop after "{task}" was cancelled, with nothing verified; '
        "it is judged against that loop's snapshot."
    )


def _begin(run: Run, loop: Loop) -> Reply:
    with locked(run.repository.top):
        loop.trees = [_snapshot(run)]
    loop.start = loop.start or loop.trees[0]
    for command in loop.checks.commands:
        _require_program(command, run)
    run.begin(loop.start)
    judging.prepare(run, loop)  # a fault in the project's hooks shows now, before the agent is paid
    loop.start, loop.max_turns = run.start, loop.max_turns or run.settings.max or DEFAULT_TURNS
    loop.task, loop.checks.prose = run.mask(loop.task), list(map(run.mask, loop.checks.prose))
    run.announce(agent=f"{loop.client}, session {loop.session}", task=loop.task, max_turns=loop.max_turns)
    lines = [
        f"started in {loop.root}, for at most {loop.max_turns} iterations (session {loop.session}).",
        *(f"Check: {reading}." for reading in loop.checks.describe()),
        f"Tests run with {loop.python}.",
        loop.history,
    ]
    introduction = messages.introduction(loop, run.settings.allow)
    return Reply(run.mask("\n".join(filter(None, lines))), run.mask(introduction))


def _snapshot(run: Run) -> str:
    """No test has run yet to show which ignored files pytest loads, so these are known by their names."""
    run.snapshots.take()
    ignored = map(run.repository.from_root, run.snapshots.left_out())
    run.snapshots.include(path for path in ignored if path in CONFIG_NAMES or TEST_FILE.search(path))
    return run.snapshots.take()


def _require_program(command: str, run: Run) -> None:
    if not (program := re.match(r"[\w./~+-]+(?=\s|$)", command)):
        return
    ask = process.shell('command -v "$0" && case $0 in */*) test -f "$0" -a -x "$0"; esac')
    where, env = run.invocation.cwd, run.invocation.env
    if process.run([*ask, os.path.expanduser(program[0])], cwd=where, env=env, timeout_s=10).status:
        raise UsageError(
            f"the check `{command}` is read as a command, but {program[0]} is not found or not executable. "
            'If it is meant as prose, begin it with a word, and do not end it in "exits 0"'
        )
