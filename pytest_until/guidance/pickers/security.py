"""Security: what bandit finds in the product's code, or else ruff's copy of bandit's rules."""

from collections.abc import Iterator

from pytest_until.guidance.pickers import lint, tools
from pytest_until.guidance.pickers.problems import Count, Problem, relative
from pytest_until.model import Focus, Lab, Place, State

NAME = "security"
ASSERT_USED = ("B101", "S101")  # deleting assertions makes nothing safer
SEVERITIES = ("HIGH", "MEDIUM", "LOW", "UNDEFINED")


def lacks(lab: Lab) -> str:
    found = tools.program(lab, "bandit") or tools.program(lab, "ruff")
    return "" if found else "bandit or ruff (pip install ruff)"


def items(state: State) -> Iterator[Focus]:
    tool = "`bandit`" if tools.program(state.lab, "bandit") else "`ruff check --select S`"
    return Count(NAME, "security findings", _problems).items(state.lab, tool)


@tools.remembered
def _problems(lab: Lab, place: Place) -> list[Problem]:
    paths = tools.source_files(lab, place)
    if paths and tools.program(lab, "bandit"):
        found = _bandit(lab, place, paths)
    else:
        found = lint.ruff(lab, place, paths, "--select=S")
    return [problem for problem in found if problem.code not in ASSERT_USED]


def _bandit(lab: Lab, place: Place, paths: list[str]) -> list[Problem]:
    options = ["--quiet", "--format=json", "--output={report}"]
    options += ["--configfile=pyproject.toml"] if tools.configures(place, "bandit") else []
    options += ["--ini=.bandit"] if (place.root / ".bandit").is_file() else []
    results = tools.report(lab, place, "bandit", *options, "--", *paths)["results"]
    return [
        Problem(relative(place, each["filename"]), each["line_number"], each["test_id"], each["issue_text"])
        for each in sorted(results, key=lambda each: SEVERITIES.index(each["issue_severity"]))
    ]
