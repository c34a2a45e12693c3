"""Checks that are commands."""

import re
from pathlib import Path

from pytest_until.checks import tally
from pytest_until.checks.records import TIMEOUT
from pytest_until.model import Place, Result
from pytest_until.support import process
from pytest_until.support.masking import clip, printable

LONGEST_DETAIL = 6000
CANNOT_RUN = "it cannot run:"
TOTAL = re.compile(
    r"^(?:Found |\W{0,3})(\d+) (?:errors?|problems?|issues?|files? would be reformatted)\b", re.MULTILINE
)
LOCATED = re.compile(r"^\s*(?:--> )?([^\s:]+\.\w+):(\d+)\b", re.MULTILINE)


def execute(command: str, place: Place, home: Path, limit_s: float) -> process.Exit:
    """A command that names the project by its full path is pointed at the tree that is being judged."""
    if place.root != home:
        command = re.sub(re.escape(str(home)) + r"(?![\w.-]|/\.?venv)", lambda _: str(place.root), command)
    return process.run(process.shell(command), cwd=place.root, env=place.env, timeout_s=limit_s)


def result_of(name: str, command: str, ended: process.Exit, limit_s: float) -> Result:
    if ended.status == 0 and not ended.cut_short:
        return Result(name, "passed", ended.seconds)
    output = printable(ended.output).strip()  # colours would hide a linter's total
    module = re.search(r"-m\s+([\w.]+)", command)
    if ended.cut_short:
        message = f"{TIMEOUT} it hung for over {limit_s:g} s"
    elif ended.status in (126, 127) or (module and output.endswith(f": No module named {module[1]}")):
        message = f"{CANNOT_RUN} {clip(output, 300)}"
    elif (tests := tally.read(output)) and tests.failed:
        names = clip(", ".join(tests.names), 600)
        message = f"exit status {ended.status}: {tests.failed} failed" + (f": {names}" if names else "")
    else:
        last_line = clip(output.rpartition("\n")[2], 300)
        message = f"exit status {ended.status}" + (f": {last_line}" if last_line else "")
    return Result(
        name,
        "failed",
        ended.seconds,
        message,
        detail=clip(output, LONGEST_DETAIL),
        cause=":".join(located.groups()) if (located := LOCATED.search(output)) else "",
        value=None if ended.cut_short else problems(output),
    )


def problems(output: str) -> int | None:
    """Count failed tests, or what a linter reported: by its total, or by the lines that point into a file."""
    if (tests := tally.read(output)) and tests.failed:
        return tests.failed
    if "prevented further checking" in output or (
        "bytes left out ...]" in output[:70_000] and not TOTAL.search(output)
    ):
        return None
    return sum(map(int, TOTAL.findall(output))) or len(LOCATED.findall(output)) or None
