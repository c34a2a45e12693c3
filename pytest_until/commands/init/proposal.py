"""Keep the suggestions that can run here and are not set yet, show them, and write them if asked."""

import os
import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pytest_until.checks import environments, linters
from pytest_until.checks.project_files import ProjectFiles
from pytest_until.commands.init import writing
from pytest_until.commands.init.stacks import Stacks, Suggestion
from pytest_until.interpreter import find_python, module_probe
from pytest_until.request import find_root
from pytest_until.support import interrupts, process

TRIAL_S = 60


class Environment:
    """The project's own interpreter and programs."""

    def __init__(self, root: Path, *, needs_pytest: bool) -> None:
        self._root, self.python = root, find_python(root, os.environ, needs_pytest=needs_pytest)
        self._env = environments.activated(os.environ, self.python)

    def lacks(self, suggestion: Suggestion) -> str:
        if suggestion.program and not linters.program(suggestion.program, self.python, os.environ):
            return f"there is no `{suggestion.program}` in the project's environment or on PATH"
        if suggestion.module and self._run(module_probe(self.python, suggestion.module[0])).status:
            return f"the project's environment lacks {suggestion.module[1]}"
        return ""

    def trial(self, command: str) -> str:
        tried = self._run(process.shell(command))
        if tried.cut_short:
            return f"it took over {TRIAL_S} s, and would slow every turn"
        return "green now" if tried.status == 0 else "red now, so the next run will try to mend it"

    def _run(self, argv: Sequence[str]) -> process.Exit:
        with interrupts.interruptible():
            return process.run(argv, cwd=self._root, env=self._env, timeout_s=TRIAL_S)


def propose(*, write: bool) -> None:
    files = ProjectFiles(find_root(Path.cwd()))
    stacks, runner = Stacks(files), _runner(files)
    suggestions = [*stacks.suggestions(), *map(_linter, linters.used(files.root))]
    environment = Environment(files.root, needs_pytest=not any(each.replaces_pytest for each in suggestions))
    print(f"python: {environment.python}")
    taken, is_incomplete = [], False
    for suggestion in suggestions:
        if _is_set(suggestion, files):
            remark = "already a check" if suggestion.check else "`prepare` is set already"
        elif lack := environment.lacks(suggestion):
            remark, is_incomplete = f"{suggestion.evidence}, but left out: {lack}", True
        else:
            taken.append(suggestion)
            tried = (
                suggestion.check and not suggestion.runs_tests and environment.trial(suggestion.check.command)
            )
            remark = f"{suggestion.evidence}; {tried}" if tried else suggestion.evidence
        print(f"{suggestion.name}: {remark}", flush=True)
    table = settings(taken, stacks, files)
    if table.get("pytest", files.table("tool.pytest-until.pytest")) is False:
        print("tests: other runners have them all, so pytest collects none")
    else:
        print("tests: those that pytest finds need no setting")
    if is_incomplete:
        print(f"Install what is missing in the project's environment, then run `{runner}do-until init`.")
    print()
    print(writing.as_toml(table) or "There is nothing to add.")
    if table and write:
        writing.add(files.root / "pyproject.toml", table)
        print(f"Added to {files.root / 'pyproject.toml'}.")
    elif table:
        print(f"Nothing was written. `{runner}do-until init --write` adds this to pyproject.toml.")
    print(f"Next: `{runner}do-until gate` runs every check, with no agent;")
    print(f"      `{runner}do-until run` sets an agent to work on the red ones.")


def settings(taken: Sequence[Suggestion], stacks: Stacks, files: ProjectFiles) -> dict[str, Any]:
    """Return what `[tool.pytest-until]` should gain. A value that the user has set stays theirs."""
    table: dict[str, Any] = {}
    has_other_tests = any(each.runs_tests for each in taken)
    if any(each.replaces_pytest for each in taken) or (has_other_tests and not stacks.has_pytest_tests()):
        table["pytest"] = False
    if steps := list(dict.fromkeys(each.prepare for each in taken if each.prepare)):
        inputs = dict.fromkeys(pattern for step in steps for pattern in step.inputs)
        table["prepare"] = {"command": " && ".join(step.command for step in steps), "inputs": list(inputs)}
    table = {key: value for key, value in table.items() if files.table(f"tool.pytest-until.{key}") is None}
    if checks := [each.check for each in taken if each.check]:
        table["check"] = [{key: text for key, text in asdict(check).items() if text} for check in checks]
    return table


def _linter(use: linters.Use) -> Suggestion:
    return Suggestion(use.check.name, use.evidence, use.check, mark=" ".join(use.mark), program=use.program)


def _is_set(suggestion: Suggestion, files: ProjectFiles) -> bool:
    if not suggestion.check:
        return bool(suggestion.prepare and files.table("tool.pytest-until.prepare"))
    present = files.table("tool.pytest-until.check")
    checks = [
        each if isinstance(each, dict) else {"command": each}
        for each in (present if isinstance(present, list) else [present])
    ]
    mark = rf"(?<![\w.-]){re.escape(suggestion.mark)}(?![\w.-])"
    return any(
        each.get("name") == suggestion.name or re.search(mark, str(each.get("command"))) for each in checks
    )


def _runner(files: ProjectFiles) -> str:
    """Return what the user types before `do-until`, where it is one of the project's own packages."""
    for name in ("uv", "poetry") if files.depends_on("pytest-until") else ():
        if files.has(f"{name}.lock") or files.table(f"tool.{name}") is not None:
            return f"{name} run "
    return ""
