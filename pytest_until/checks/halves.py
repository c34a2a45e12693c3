"""Split a command that both runs tests and inspects them, as `ruff check && pytest` does.

To a linter or a measure of coverage, test files are source. So each half is replayed with its own files.
"""

import re

RUNNERS = (
    r"py\.?test|unittest|doctest|tox|nox|jest|vitest|mocha|bats|xmlrunner|nose2|ctest|rspec"
    r"|(?:npm|yarn|pnpm|bun|deno|go|cargo|hatch|manage\.py|django|django-admin|node) +(?:run +|--)?test"
)
LINTERS = (
    r"ruff|flake8|pylint|mypy|pyright|black|isort|bandit|eslint|prettier|tsc|biome|pre-commit|codespell"
    r"|pyflakes|pycodestyle|pydocstyle|lint-imports|ty +check|cargo +(?:clippy|fmt)|go +vet"
)
RUNS_TESTS = re.compile(rf"\b(?:{RUNNERS})\b")
LINTS = re.compile(rf"\b(?:{LINTERS})\b")
MEASURES_COVERAGE = re.compile(r"\bcoverage\b|--cov")
TOO_LITTLE_COVERAGE = re.compile(
    r"Coverage failure|Required test coverage .* not reached|[Cc]overage .*threshold"
)
# Where a command begins: in a script, a recipe, or a script of package.json.
BEGINNING = r"""(?P<lead>(?:^|&&|\|\||[;(]|": *"|-c +['"])[ \t]*(?:@|(?:then|do|if) +)?)"""
LAUNCHERS = (
    r"(?:(?:\w+=\S*|uvx?|poetry|pdm|pipenv|hatch|npx|pnpm|yarn|run|exec|env|time|coverage|--?[\w=,./-]+"
    r"|(?:\S*/)?python[\d.]*|\$[({]\w+[)}]) +){0,8}(?:[^\s;&|\"']*/)?"
)
ARGUMENTS = (
    r"""(?![\w.:-]| *[:?+]?=)(?:\\\n|[<>]&|\$\([^)\n]*\)|(?<=[ =])(?:"[^"\n]*"|'[^'\n]*')|[^\n;&|)"'])*"""
)
LINTING, TESTING = (
    re.compile(f"{BEGINNING}{LAUNCHERS}(?:{programs}){ARGUMENTS}", re.MULTILINE)
    for programs in (rf"{LINTERS}|coverage +(?:report|xml|html|json|lcov)", RUNNERS)
)


def only_tests(script: str) -> str:
    return LINTING.sub(r"\g<lead>true ", script)


def without_tests(script: str) -> str:
    return TESTING.sub(r"\g<lead>true ", script)
