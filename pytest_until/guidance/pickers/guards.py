"""The linters and type checkers that a project configures, as guards of every commit."""

import re
import shlex
from collections import Counter
from dataclasses import replace

from pytest_until.checks.linters import Use
from pytest_until.guidance.pickers import tools
from pytest_until.model import Focus, Lab, Place, ShellCheck
from pytest_until.support.masking import clip

PYTHON_FILES = (".py", ".pyi", ".ipynb")
PROBLEM = re.compile(r"^(?!.*(?:: note: | - (?:warning|information): )).*\.(?:pyi?|ipynb)\b.*", re.MULTILINE)
FOUND_SOME, STOPPED = 1, 2  # exit statuses


def worse(lab: Lab) -> str:
    """Say which guard reports more on the changed tree than on the last kept one, if any does."""
    if not any(path.endswith(PYTHON_FILES) for path in lab.changed()) or not (uses := _guards(lab)):
        return ""
    kept, current = lab.kept(), lab.current(kept_config=True)
    for use in uses:
        status, after = _run(lab, current, use)
        if not status:
            continue
        old_status, before = _run(lab, kept, use)
        # A tool that stops early reports less, and has seen nothing.
        if len(after) > len(before) or not old_status or (old_status, status) == (FOUND_SOME, STOPPED):
            problem = clip(_first_new(before, after), 300)
            return f"`{use.check.command}`, which the project configures, reports a new problem: {problem}"
    return ""


def told(focus: Focus, lab: Lab) -> Focus:
    """Add the guards to an item's instructions, so that no turn is lost to one."""
    if not (commands := ", ".join(f"`{use.check.command}`" for use in _guards(lab))):
        return focus
    rule = f"Run {commands} before you stop: a change that adds to what they report is not kept."
    return replace(focus, instructions=f"{focus.instructions}\n\n{rule}")


def _guards(lab: Lab) -> list[Use]:
    commands = [check.command for check in lab.checks if isinstance(check, ShellCheck)]
    uses = tools.linters_of(lab).values()
    return [use for use in uses if use.configured and not any(_runs(each, use) for each in commands)]


def _runs(command: str, use: Use) -> bool:
    """Tell whether a check's command runs this tool."""
    return bool(re.search(r"(?<![\w.-])" + r"\s+".join(map(re.escape, use.mark)) + r"(?![\w./-])", command))


def _run(lab: Lab, place: Place, use: Use) -> tuple[int, list[str]]:
    """Return a tool's exit status, and its lines about a file; failing those, its last line."""
    status, output = tools.attempt(lab, place, *shlex.split(use.check.command))
    output = output.replace(f"{place.root.resolve()}/", "").replace(f"{place.root}/", "")
    found = PROBLEM.findall(output) or output.strip().splitlines()[-1:]
    return status, [line.strip() for line in found] if status else []


def _first_new(before: list[str], after: list[str]) -> str:
    def wherever(line: str) -> str:
        return re.sub(r":\d+", "", line)

    old = Counter(map(wherever, before))
    for line in sorted(after, key=set(before).__contains__, reverse=True):
        old[wherever(line)] -= 1
        if old[wherever(line)] < 0:
            return line
    return "it fails"
