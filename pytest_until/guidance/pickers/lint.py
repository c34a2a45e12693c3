"""Lint: the problems that the project's own linter reports, under the project's own rules."""

import math
import re
import shlex
from collections.abc import Iterator, Sequence

from pytest_until.checks.linters import Use
from pytest_until.guidance.pickers import tools
from pytest_until.guidance.pickers.offers import Offer
from pytest_until.guidance.pickers.problems import Count, Problem, relative
from pytest_until.model import Focus, Lab, Place, State

NAME = "lint"
FREE_FIX = f"{NAME}:--fix"
LINTERS = ("ruff", "flake8", "pylint")
ONLY_REPORT = ("--no-fix", "--no-fix-only", "--force-exclude", "--output-format=json")
SAFE_FIXES = ("--no-cache", "--force-exclude", "--fix", "--no-unsafe-fixes", "--exit-zero")
AS_LINES = {
    "flake8": ("--exit-zero", "--format=default"),
    "pylint": ("--exit-zero", "--msg-template={path}:{line}:{column}: {msg_id} {msg}"),
}
LINE = re.compile(r"^(.+?):(\d+):\d+: ([A-Z]+\d+) (.*)", re.MULTILINE)
LIKELY_A_DEFECT = re.compile(r"F[5-8]\d\d$|B0|PLE|E9|E\d{4}")
MOST_FIXED = 500  # files on one command line
ADVICE = "Mend each as its rule intends, and change no behaviour. Leave alone what the linter does not name."


def lacks(lab: Lab) -> str:
    return "" if _linter(lab) else "ruff, flake8 or pylint, installed and set up in the project"


def offers(state: State) -> Iterator[Offer]:
    if linter := _linter(state.lab):
        count = Count(NAME, "lint problems", ADVICE, _problems)
        if FREE_FIX not in state.tried:
            yield from _free_fix(state, count)
        yield from count.offers(state.lab, f"`{linter.check.command}`")


def _free_fix(state: State, count: Count) -> Iterator[Offer]:
    lab = state.lab
    problems = _problems(lab, lab.kept())
    fixable = {each.path for each in problems if each.free}
    if not (paths := sorted(fixable)[:MOST_FIXED]):
        return
    program = tools.program(lab, "ruff") or "ruff"
    steps = [[program, "check", *SAFE_FIXES, "--", *paths]]
    if "ruff-format" in tools.linters_of(lab):
        steps.append([program, "format", "--no-cache", "--", *paths])
    command = " && ".join(map(shlex.join, steps))
    focus = Focus(
        NAME, "Apply ruff's safe fixes", item=FREE_FIX, assess=count.below(len(problems)), command=command
    )
    yield Offer(focus, math.inf)


def _linter(lab: Lab) -> Use | None:
    used = tools.linters_of(lab)
    return min(
        (used[name] for name in LINTERS if name in used), key=lambda use: not use.configured, default=None
    )


@tools.remembered
def _problems(lab: Lab, place: Place) -> list[Problem]:
    linter = _linter(lab)
    if not linter or linter.program == "ruff":
        return ruff(lab, place, tools.python_files(lab, place))
    output = tools.run(lab, place, *shlex.split(linter.check.command), *AS_LINES[linter.program])
    return [
        Problem(relative(place, path), int(line), code, message, _gain(code))
        for path, line, code, message in LINE.findall(output)
    ]


def ruff(lab: Lab, place: Place, paths: Sequence[str], *rules: str) -> list[Problem]:
    options = ("check", *ONLY_REPORT, "--output-file={report}", *rules)
    return [
        Problem(
            relative(place, each["filename"]),
            each["location"]["row"],
            code := each["code"] or "",
            each["message"],
            _gain(code),
            free=(each["fix"] or {}).get("applicability") == "safe",
        )
        for each in (tools.report(lab, place, "ruff", *options, "--", *paths) if paths else [])
    ]


def _gain(code: str) -> float:
    return 2 if LIKELY_A_DEFECT.match(code) else 0.7
