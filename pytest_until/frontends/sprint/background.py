"""Show the plan here, and run the sprint in a process that outlives this one."""

import json
import re
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path

from pytest_until.frontends.sprint import opening, plan
from pytest_until.frontends.sprint.folder import FOLDER, LOG, PROGRESS, STOP
from pytest_until.report import terminal
from pytest_until.request import Request
from pytest_until.support import process

PATIENCE_S = 30  # for the first run of the checks, which may yet refuse
KILLED = 2  # the exit status of any run that a signal ends


def run(request: Request, flags: Sequence[str], *, only_plan: bool) -> int:
    with ExitStack() as exits:
        sprint = opening.opened(request, exits)
        plan.record(sprint)
        sprint.run.journal.attach(exits.enter_context(terminal.view(sprint.run.request.verbosity)))
        if only_plan:
            return 0
        if not plan.agreed(sprint):
            return plan.DECLINED
    instant = [datetime.fromtimestamp(ends_at, UTC).isoformat()] if (ends_at := sprint.pace.ends_at) else []
    output = sprint.run.users.repository.cache / "sprint.output"
    return _detach(request, output, ["sprint", *instant, *flags, "--yes"])


def _detach(request: Request, output: Path, args: Sequence[str]) -> int:
    """Start the sprint in a session of its own. A `process.Child` would end with this process."""
    with output.open("wb") as file:
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", "pytest_until.cli", *args],
            cwd=request.cwd,
            env={name: value for name, value in request.env.items() if name != process.MARKER},
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    patience = time.monotonic() + PATIENCE_S
    while child.poll() is None and not _is_running(request, child.pid) and time.monotonic() < patience:
        time.sleep(process.POLL_S)
    if child.returncode is not None and not _is_running(request, child.pid):
        said = output.read_text(errors="replace")
        print(re.sub(rf"(?s)\A.*?{plan.ESTIMATE}[^\n]*\n", "", said), end="")  # the plan was shown already
        return child.returncode if child.returncode >= 0 else KILLED
    folder = "" if request.cwd == request.root else f"{request.root}/"
    print(
        f"The sprint runs in the background, as process {child.pid}.\n"
        f"Watch it: do-until watch (or tail -f {folder}{FOLDER}/{LOG})\n"
        f"Stop it after the current turn: touch {folder}{FOLDER}/{STOP}\n"
        f"Stop it now: kill {child.pid}"
    )
    return 0


def _is_running(request: Request, pid: int) -> bool:
    """Tell whether this process has got past everything that could refuse the start."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        return bool(json.loads((request.root / FOLDER / PROGRESS).read_bytes())["pid"] == pid)
    return False
