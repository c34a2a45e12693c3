"""Run the checks that are not tests: shell commands, Python functions and metrics."""

import json
import math
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pytest_until.checks import shell, tally
from pytest_until.checks.clock import Clock
from pytest_until.checks.environments import OWN_PYTHON
from pytest_until.model import Check, FunctionCheck, MetricCheck, Place, Result, ShellCheck
from pytest_until.support import process
from pytest_until.support.masking import clip, printable

NUMBER = re.compile(r"(?<![\w.,])[-+]?(?:(?:\d+(?:[.,]\d+)*|\.\d+)(?:e[-+]?\d+)?|nan\b|inf\b)", re.IGNORECASE)
GROUPING = re.compile(r"(?<=\d)[_'\u00a0\u202f](?=\d{3})")


@dataclass(frozen=True)
class Definition:
    """Where a child finds a check's function: in a file's text at the start, or in an installed module."""

    path: str = ""
    source: str = ""
    module: str = ""
    function: str = ""  # when it is not listed by `pytest_until_checks`

    def __call__(self) -> None:
        raise TypeError("a discovered function runs only in a child process")


@dataclass(frozen=True)
class Commands:
    checks: Sequence[Check]
    definitions: dict[str, Definition]  # by check name
    python: str
    home: Path
    import_roots: Sequence[str]
    clock: Clock
    tallies: dict[tuple[Path, str], tally.Tally | None] = field(default_factory=dict)  # the last, by place

    @property
    def names(self) -> set[str]:
        return {check.name for check in self.checks}

    def run(self, place: Place, check: Check) -> Result:
        limit = self.clock.limit(check.name)
        if isinstance(check, ShellCheck):
            ended = shell.execute(check.command, place, self.home, limit)
            self.tallies[place.root, check.name] = tally.read(printable(ended.output))
            return shell.result_of(check.name, check.command, ended, limit)
        if isinstance(check, MetricCheck) and isinstance(check.measure, str):
            ended = shell.execute(check.measure, place, self.home, limit)
            result = shell.result_of(check.name, check.measure, ended, limit)
            if result.status == "failed":
                return replace(result, value=None)
            return _measured(
                check, replace(result, detail=clip(ended.output, 1000)), last_number(ended.output)
            )
        return self._call(place, check, limit)

    def fixable(self, red: Collection[str]) -> list[Check]:
        return [check for check in self.checks if check.fix and check.name in red]

    def fix(self, place: Place, check: Check) -> None:
        if check.fix:
            shell.execute(check.fix, place, self.home, self.clock.default)

    def _call(self, place: Place, check: FunctionCheck | MetricCheck, limit: float) -> Result:
        definition, token = self.definitions[check.name], os.urandom(8).hex()
        job = vars(definition) | {
            "path": definition.path and str(place.root / definition.path),
            "name": check.name,
            "token": token,
            "first": [str(place.root / root) for root in self.import_roots],
            "last": str(Path(__file__).parents[2]),
        }
        argv = [place.env.get(OWN_PYTHON, self.python), str(Path(__file__).with_name("function_child.py"))]
        ended = process.run(argv, cwd=place.root, env=place.env, timeout_s=limit, stdin=json.dumps(job))
        output, found, rest = ended.output.rpartition(token)
        if not found:
            result = shell.result_of(check.name, "", ended, limit)
            return replace(
                result, status="failed", message=result.message or "it exited before it returned", value=None
            )
        answer = json.loads(rest.partition("\n")[0])
        result = Result(
            check.name, "failed", ended.seconds, answer["message"], detail=clip(output.strip(), 4000)
        )
        if isinstance(check, MetricCheck):
            return result if answer["number"] is None else _measured(check, result, answer["number"])
        return Result(check.name, "passed", ended.seconds) if answer["passed"] else result


def last_number(output: str) -> float | None:
    """Read 1,234.5 and 12,5 as people write them; a comma before three digits groups thousands."""
    numbers = NUMBER.findall(GROUPING.sub("", printable(output[-2000:]).replace("\u2212", "-")))
    text = numbers[-1] if numbers else ""
    if re.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?", text):
        text = text.replace(",", "")
    elif re.fullmatch(r"[-+]?(\d+|[1-9]\d{0,2}(\.\d{3})+),\d+", text):
        text = text.replace(".", "").replace(",", ".")
    try:
        number = float(text.rpartition(",")[2])  # other commas divide a list
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _measured(check: MetricCheck, result: Result, value: float | None) -> Result:
    if value is None or not math.isfinite(value):
        return replace(result, status="failed", message="it gave no number")
    if check.goal is not None and check.progress(check.goal, value) < 0:
        message = f"it is {value:g}, and must be {check.goal:g} or {check.direction}"
        return replace(result, status="failed", message=message, value=value)
    return Result(check.name, "passed", result.seconds, value=value)
