"""Questions about files that only a run in a copy can answer: which the checks write, and which they need."""

from collections.abc import Collection
from dataclasses import dataclass, field

from pytest_until.checks import layout
from pytest_until.checks.runner import CheckRunner
from pytest_until.checks.suite import Order
from pytest_until.judge.ratchet import Results
from pytest_until.support.nodeids import file_of


@dataclass(frozen=True)
class Written:
    tidied: set[str] = field(default_factory=set)  # the checks write them, and the same each time
    volatile: set[str] = field(default_factory=set)  # differently each time, as a log is


def find(runner: CheckRunner, before: str, after: str, paths: Collection[str]) -> Written:
    """Of files that changed from `before` to `after` while the checks ran, find those that they wrote."""
    written = Written()
    if not paths:
        return written
    place = runner.place("trial", before)
    for check in runner.commands.checks:
        runner.check(place, check)
    if not {*runner.rewritten("trial")}.issuperset(paths):
        runner.tests(place, Order())
    for path in {*runner.rewritten("trial")}.intersection(paths):
        file = place.root / path
        if (file.read_bytes() if file.is_file() else None) == runner.trees.content(after, path):
            written.tidied.add(path)
        elif not layout.CODE.search(path):  # otherwise the user has been at it as well
            written.volatile.add(path)
    return written


def first_to_need(runner: CheckRunner, tree: str, paths: Collection[str], results: Results) -> str:
    """Name a check that passed in `results`, and does so in a copy only if that has these files."""
    passed = [name for name, result in results.items() if result.status == "passed"]
    passed = [name for name in passed if file_of(name) not in paths]

    def failing(copied: str, names: list[str]) -> list[str]:
        found = runner.only(runner.place("trial", copied), names, in_order=True)
        return [name for name in names if name not in found or found[name].status != "passed"]

    lost = failing(runner.trees.compose(tree, dict.fromkeys(paths)), passed)
    return min({*lost}.difference(failing(tree, lost)), default="") if lost else ""
