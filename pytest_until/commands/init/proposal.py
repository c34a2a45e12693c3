"""Try each check that a project suggests, show the settings, and write them if asked."""

import os
import shutil
import tomllib
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import tomli_w

from pytest_until.commands.init.project import Project
from pytest_until.model import ShellCheck, UsageError
from pytest_until.support import interrupts, process

TRIAL_S = 60


def propose(*, write: bool) -> None:
    project = Project(Path.cwd())
    present = repr(project.table("tool.pytest-until.check"))
    checks, missing = [], False
    print("tests: pytest finds them by itself; they need no setting")
    for check, evidence in project.checks():
        tool = check.command.split()[0]
        if _program(check) in present:
            print(f"{check.name}: already a check")
        elif not shutil.which(tool):
            print(f"{check.name}: {evidence}, but left out: there is no `{tool}` on PATH")
            missing = True
        else:
            print(f"{check.name}: {evidence}; {_trial(check, project.root)}", flush=True)
            checks.append(check)
    if missing:
        again = (
            f"run `{project.runner}do-until init`" if project.runner else "activate it, and run this again"
        )
        print(f"For what was left out, install the tools in the project's environment, then {again}.")
    print()
    print(_tables(checks) or "There is no check to add.")
    if checks and write:
        _append(project, _tables(checks))
        print(f"Added to {project.file}.")
    elif checks:
        print(f"Nothing was written. `{project.runner}do-until init --write` adds this to pyproject.toml.")
    print(f"Next: `{project.runner}pytest --until-gate` runs every check, with no agent;")
    print(f"      `{project.runner}pytest --until` sets an agent to work on the red ones.")


def _program(check: ShellCheck) -> str:
    """`ruff check` and `ruff format` are two checks."""
    tool, _, rest = check.command.partition(" ")
    return f"{tool} {rest.split()[0]}" if tool == "ruff" else tool


def _trial(check: ShellCheck, root: Path) -> str:
    with interrupts.interruptible():
        tried = process.run(process.shell(check.command), cwd=root, env=os.environ, timeout_s=TRIAL_S)
    if tried.cut_short:
        return f"it took over {TRIAL_S} s, and would slow every turn"
    return "green now" if tried.status == 0 else "red now, so the next run will try to mend it"


def _tables(checks: Sequence[ShellCheck]) -> str:
    """Unlike a list, these can be added at the end of the file, wherever [tool.pytest-until] stands."""
    entries = ({key: text for key, text in asdict(check).items() if text} for check in checks)
    return "\n".join(f"[[tool.pytest-until.check]]\n{tomli_w.dumps(entry)}" for entry in entries)


def _append(project: Project, added: str) -> None:
    """Change no byte that the user wrote."""
    before = project.file.read_bytes() if project.file.exists() else b""
    gap = "" if not before else "\n" if before.endswith(b"\n") else "\n\n"
    addition = (gap + added).replace("\n", "\r\n" if b"\r\n" in before else "\n").encode()
    try:
        tomllib.loads((before + addition).decode("utf-8-sig", "replace"))
        with project.file.open("ab") as file:
            file.write(addition)
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{project.file} has a list of checks already; add these to it by hand") from error
    except OSError as error:
        raise UsageError(f"cannot write {project.file}: {error.strerror}") from error
