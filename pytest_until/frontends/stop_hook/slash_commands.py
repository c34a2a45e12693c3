"""/until and /sprint-until, or `$until` in Codex, as a client's prompt hook hands them over."""

import os
import shlex
import sys
from pathlib import Path

from pytest_until.frontends.stop_hook import messages, starting, status
from pytest_until.frontends.stop_hook.protocol import Reply
from pytest_until.frontends.stop_hook.session import Session
from pytest_until.frontends.stop_hook.slash_arguments import UNTIL_USAGE, parse_sprint, parse_until
from pytest_until.model import UsageError
from pytest_until.request import PYTEST_CONFIGS
from pytest_until.support import process

SPRINT_PATIENCE_S = 120


def until(session: Session, text: str, cwd: Path, client: str) -> Reply:
    match text.strip().strip("-\"'").lower():
        case "status":
            lines = status.describe(session) if session.folder.exists() else []
            return Reply("\n".join(lines) or "this conversation has no loop.")
        case "cancel":
            return Reply(starting.cancel(session))
        case "help" | "h":
            return Reply(f"usage: {UNTIL_USAGE}")
    return starting.start_for_user(session, parse_until(text), _users_folder(cwd), client)


def sprint_until(text: str, cwd: Path, client: str) -> Reply:
    """The agent does the asking, and gets a command in which the user's words are quoted."""
    request, folder = parse_sprint(text), _users_folder(cwd)
    variables = [f"{name}={value}" for name, value in request.variables.items()]
    arguments = ["sprint", *filter(None, [request.deadline]), *variables, *request.options]
    command = [sys.executable, "-P", "-m", "pytest_until.cli", *arguments, "--plan"]
    done = process.run(command, cwd=folder, env=os.environ, timeout_s=SPRINT_PATIENCE_S)
    if done.status:
        raise UsageError(done.output.strip().removeprefix("ERROR: "))
    # Claude Code lets a command out of its sandbox only if nothing stands before it.
    enter = f"cd {shlex.quote(str(folder))}\n\nand then, as a command of its own:\n\n    " * (folder != cwd)
    start = f"{messages.do_until(client)} {shlex.join([*arguments, '--background', '--yes'])}"
    plan = done.output.strip()
    note = messages.fill("sprint", plan=plan, command=enter + start)
    return Reply(f"this sprint starts when you say yes.\n{plan}", note)


def _users_folder(cwd: Path) -> Path:
    """Return the folder that the user opened, if the agent's `cd` has stayed within that project."""
    opened = Path(os.environ.get("CLAUDE_PROJECT_DIR") or cwd).resolve()
    between = [folder for folder in (cwd, *cwd.parents) if opened in folder.parents]
    signs = (folder / name for folder in between for name in (".git", "setup.py", *PYTEST_CONFIGS))
    return opened if between and not any(map(Path.exists, signs)) else cwd
