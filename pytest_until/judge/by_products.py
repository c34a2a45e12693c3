"""Which files the checks write, and which they need."""

from collections.abc import Collection

from pytest_until.checks import layout
from pytest_until.checks.runner import CheckRunner
from pytest_until.checks.suite import Order
from pytest_until.judge.ratchet import Results
from pytest_until.support.nodeids import file_of


def find(runner: CheckRunner, before: str, after: str, paths: Collection[str]) -> set[str]:
    """Of the files that the checks changed from `before` to `after`, find those that differ in every run."""
    if not (suspects := {path for path in paths if not layout.CODE.search(path)}):
        return set()
    place = runner.place("trial", before)
    for check in runner.commands.checks:
        runner.check(place, check)
    if not suspects.issubset(runner.rewritten("trial")):
        runner.tests(place, Order())

    def written(path: str) -> bytes | None:
        return (place.root / path).read_bytes() if (place.root / path).is_file() else None

    return {path for path in suspects if written(path) != runner.trees.content(after, path)}


def that_are_work(
    runner: CheckRunner, paths: Collection[str], start: str, tree: str, began: float
) -> set[str]:
    """Of the by-products that a whole run of `tree` has left unchanged, find those that are none after all.

    A formatter tidies a file once, while a report is written anew in every run.
    """
    found = set()
    for path in paths:
        if not (file := runner.here.root / path).is_file():
            continue
        is_edited = path in runner.trees.diff(start, tree)
        is_users = runner.trees.content(runner.start, path) is not None
        was_written = file.stat().st_mtime > began
        if (is_edited and is_users) or ((is_edited or is_users) and not was_written):
            found.add(path)
    return found


def first_to_need(runner: CheckRunner, tree: str, paths: Collection[str], results: Results) -> str:
    """Name a check that passed in `results`, and does so in a copy only if that has these files."""
    passed = [name for name, result in results.items() if result.status == "passed"]
    passed = [name for name in passed if file_of(name) not in paths]

    def failing(copied: str, names: list[str]) -> list[str]:
        found = runner.only(runner.place("trial", copied), names, in_order=True)
        return [name for name in names if name not in found or found[name].status != "passed"]

    lost = failing(runner.trees.compose(tree, dict.fromkeys(paths)), passed)
    return min({*lost}.difference(failing(tree, lost)), default="") if lost else ""
