"""do-until setup, start, report, cancel and doctor."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pytest_until.install.home import expanded
from pytest_until.model import UsageError
from pytest_until.options import positive

SESSION_VARIABLES = ("CLAUDE_CODE_SESSION_ID", "CODEX_THREAD_ID", "CODEX_SESSION_ID")
AGENTS = ("claude", "codex")
LARGEST_FILE = 100_000


def add_commands(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    setup = commands.add_parser("setup", help="install /until, /sprint-until and the Stop hook")
    setup.add_argument("--agent", type=str.lower, choices=AGENTS, default="claude")
    setup.add_argument("--remove", action="store_true", help="take out exactly what setup put in")
    setup.set_defaults(run=_setup)

    doctor = commands.add_parser("doctor", help="try the hooks, and name what may get in their way")
    doctor.add_argument("--agent", type=str.lower, choices=AGENTS, help="default: each that is set up")
    doctor.set_defaults(run=_doctor)

    start = commands.add_parser("start", help="put this conversation in a loop, as /until does")
    start.add_argument("--action-file", type=Path, required=True, metavar="F", help="holds the task")
    start.add_argument("--check-file", type=Path, metavar="F", help="holds the check (default: every check)")
    start.add_argument("--max", type=positive(int), metavar="N", help="the most turns (default: 10)")
    start.set_defaults(run=_start)

    report = commands.add_parser("report", help="answer a check that was put to the agent")
    report.add_argument("--verdict", type=_verdict, choices=("approve", "request_changes"), required=True)
    report.add_argument("--findings", default="", metavar="TEXT", help="what remains to be done")
    report.set_defaults(run=_report)

    cancel = commands.add_parser("cancel", help="end a conversation's loop, with nothing verified")
    cancel.set_defaults(run=_cancel)

    for parser in (start, report, cancel):
        parser.add_argument("--session", metavar="ID", help="default: the conversation that runs this")


def _setup(args: argparse.Namespace) -> int:
    from pytest_until.install import clients, setup

    client, changed = clients.CLIENTS[args.agent](), False
    with _writing():
        for change in (setup.remove if args.remove else setup.install)(client):
            changed = True
            print(change)
        if args.remove and changed:
            _cancel_unheld_loops()
    if args.remove:
        print(f"{client.title} " + ("no longer uses pytest-until." if changed else "had nothing of ours."))
    else:
        print(f"{client.title} is set up{'' if changed else ' already; nothing changed'}. {client.advice}")
    return 0


def _cancel_unheld_loops() -> None:
    """Once the script is gone, no stop would tell the user how they ended."""
    from pytest_until.frontends.stop_hook import starting
    from pytest_until.frontends.stop_hook.session import Session, all_sessions
    from pytest_until.install import placed_files

    if not any(script.is_ours() for script in placed_files.scripts()):
        for session in filter(Session.is_active, all_sessions()):
            print(starting.cancel(session))


def _doctor(args: argparse.Namespace) -> int:
    from pytest_until.commands import doctor

    return doctor.examine(args.agent, Path.cwd())


def _start(args: argparse.Namespace) -> int:
    from pytest_until.frontends.stop_hook import starting
    from pytest_until.frontends.stop_hook.session import Session
    from pytest_until.frontends.stop_hook.slash_arguments import UntilRequest

    session = Session(_session_id(args))
    checks = [_read(args.check_file)] if args.check_file else []
    request = UntilRequest(_read(args.action_file), checks, max_turns=args.max)
    client = "codex" if session.id in map(os.environ.get, SESSION_VARIABLES[1:]) else "claude"
    with _writing():
        print(starting.start_for_agent(session, request, Path.cwd(), client))
    return 0


def _report(args: argparse.Namespace) -> int:
    from pytest_until.frontends.stop_hook.session import Report, Session
    from pytest_until.support.masking import Masker, clip

    session = Session(_session_id(args))
    if not session.is_active():
        raise UsageError(f"session {session.id} has no active loop; `do-until status` lists them")
    mask = Masker(os.environ, [Path(session.load().root)])
    with _writing():
        session.file_report(Report(args.verdict, clip(mask(args.findings.strip()), 3000)))
    print(f"Recorded: {args.verdict}. End your turn now; the checks run when you stop.")
    return 0


def _cancel(args: argparse.Namespace) -> int:
    from pytest_until.frontends.stop_hook import starting
    from pytest_until.frontends.stop_hook.session import Session

    with _writing():
        print(starting.cancel(Session(_session_id(args))))
    return 0


def _verdict(text: str) -> str:
    return text.strip().lower().replace("-", "_")


def _session_id(args: argparse.Namespace) -> str:
    given = [args.session] if args.session is not None else [os.environ.get(v) for v in SESSION_VARIABLES]
    if not any(given):
        raise UsageError(
            "there is no conversation to bind to: run this from Claude Code or Codex (which set "
            f"{SESSION_VARIABLES[0]} and {SESSION_VARIABLES[1]}), or pass --session ID"
        )
    return str(next(filter(None, given))).strip()


def _read(path: Path) -> str:
    try:
        with expanded(str(path)).open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    if "\0" in text:
        raise UsageError(f"{path} is not UTF-8 text (is it UTF-16?): save it as UTF-8")
    if len(text) > LARGEST_FILE or not text.strip():
        raise UsageError(f"{path} is {f'over {LARGEST_FILE:,} characters' if text.strip() else 'empty'}")
    return text.strip()


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(
            f"{error}. If this ran in an agent's sandbox, the user must let it write to ~/.until "
            "(for Codex: --add-dir ~/.until), or approve running it outside"
        ) from None
