"""Lint: ruff's count of problems, under the project's own rules."""

from collections.abc import Iterator, Sequence

from pytest_until.guidance.pickers import tools
from pytest_until.guidance.pickers.problems import Count, Problem, relative
from pytest_until.model import Focus, Lab, Place, State

NAME = "lint"
ONLY_REPORT = ("--no-cache", "--no-fix", "--no-fix-only", "--force-exclude", "--output-format=json")


def lacks(lab: Lab) -> str:
    return "" if tools.program(lab, "ruff") else "ruff (pip install ruff)"


def items(state: State) -> Iterator[Focus]:
    return Count(NAME, "lint problems", _problems).items(state.lab, "`ruff check`")


@tools.remembered
def _problems(lab: Lab, place: Place) -> list[Problem]:
    return ruff(lab, place, tools.python_files(lab, place))


def ruff(lab: Lab, place: Place, paths: Sequence[str], *rules: str) -> list[Problem]:
    options = ("check", *ONLY_REPORT, "--output-file={report}", *rules)
    return [
        Problem(
            relative(place, each["filename"]), each["location"]["row"], each["code"] or "", each["message"]
        )
        for each in (tools.report(lab, place, "ruff", *options, "--", *paths) if paths else [])
    ]
