"""Security: what bandit finds in the product's code, or else ruff's copy of bandit's rules."""

from contextlib import suppress
from dataclasses import replace

from pytest_until.checks.project_files import ProjectFiles
from pytest_until.guidance.pickers import lint, tools
from pytest_until.guidance.pickers.offers import Offer
from pytest_until.guidance.pickers.problems import Count, Problem, relative
from pytest_until.model import Lab, Place, State, UsageError

NAME = "security"
ASSERT_USED = ("B101", "S101")  # deleting assertions makes nothing safer
GAINS = {"HIGH": 6, "MEDIUM": 2}  # by bandit's severity
SLIGHT = 0.3
# Ruff gives no severities. These are its rules that mostly fire on harmless code.
MOSTLY_HARMLESS = ("S104", "S105", "S106", "S107", "S108", "S11", "S311", "S4", "S603", "S606", "S607")
ADVICE = (
    "Many such findings are false. For each, first work out whether input from someone untrusted can reach "
    "it, and what harm that could do. Mend only the real ones, keep every legitimate use working, and add a "
    "test that shows the harm is gone. If none is real, change nothing and end with "
    "`BLOCKED: false finding, because ...`: that is a fine answer."
)


def lacks(lab: Lab) -> str:
    found = tools.program(lab, "bandit") or tools.program(lab, "ruff")
    return "" if found else "bandit or ruff (pip install ruff)"


def offers(state: State) -> list[Offer]:
    tool = "`bandit`" if tools.program(state.lab, "bandit") else "`ruff check --select S`"
    return Count(NAME, "security findings", ADVICE, _problems).offers(state.lab, tool)


@tools.remembered
def _problems(lab: Lab, place: Place) -> list[Problem]:
    paths = tools.source_files(lab, place)
    if paths and tools.program(lab, "bandit"):
        found = _bandit(lab, place, paths)
    else:
        found = [
            replace(each, gain=SLIGHT if each.code.startswith(MOSTLY_HARMLESS) else GAINS["MEDIUM"])
            for each in lint.ruff(lab, place, paths, "--select=S")
        ]
    return [problem for problem in found if problem.code not in ASSERT_USED]


def _bandit(lab: Lab, place: Place, paths: list[str]) -> list[Problem]:
    options = ["--quiet", "--format=json", "--output={report}"]
    with suppress(UsageError):  # a file that is not valid TOML configures nothing
        if ProjectFiles(place.root).table("tool.bandit") is not None:
            options.append("--configfile=pyproject.toml")
    options += ["--ini=.bandit"] if (place.root / ".bandit").is_file() else []
    results = tools.report(lab, place, "bandit", *options, "--", *paths)["results"]
    return [
        Problem(
            relative(place, each["filename"]),
            each["line_number"],
            each["test_id"],
            each["issue_text"],
            SLIGHT if each["issue_confidence"] == "LOW" else GAINS.get(each["issue_severity"], SLIGHT),
        )
        for each in results
    ]
