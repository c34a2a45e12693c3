"""This project gates itself. Its lint and type checks are in checks/."""

from pathlib import Path

from pytest_until import MetricCheck

MOST_LINES = 320


def longest_module() -> int:
    return max(len(path.read_bytes().splitlines()) for path in Path("pytest_until").rglob("*.py"))


def pytest_until_checks():
    """A module that outgrows this has more than one job."""
    return [MetricCheck("longest module", longest_module, "lower", goal=MOST_LINES, margin=MOST_LINES)]
