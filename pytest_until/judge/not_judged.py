"""Find the tests that pass in the user's tree and in no copy of it. No agent could mend those."""

from collections.abc import Iterable

from pytest_until.checks.records import is_hang
from pytest_until.checks.runner import CheckRunner
from pytest_until.model import CannotCheck, Result
from pytest_until.support.nodeids import STARTUP, matches, with_containers

MOST = 5
IN_PLACE = "The plain loop can work in your own tree: pass --until-in-place, or set `in-place = true`."
PROSE = (".md", ".rst")


def find(runner: CheckRunner, at_the_start: Iterable[Result]) -> None:
    """Try the start's new failures in the user's tree, and note in `runner.not_judged` which pass there."""
    if not runner.copy:
        return
    known = {*runner.not_judged, *runner.caches.pytests_failures(), *runner.commands.names}
    red = [
        result.id
        for result in at_the_start
        if result.status == "failed" and not is_hang(result)
        if result.id not in known
        and _is_a_test(result.id)
        and not matches(result.id, runner.settings.known_red)
    ]
    if not red or not _is_like_the_start(runner):
        return
    users = runner.for_another(runner.copy.source)
    results = users.only(users.here, red)
    passed = [name for name, result in results.items() if result.status == "passed"]
    failed = {
        holder
        for name, result in results.items()
        if result.status == "failed"
        for holder in with_containers(name)
    }
    held = {holder for name in passed for holder in with_containers(name)}
    if STARTUP in red and STARTUP not in results:
        raise CannotCheck(f"pytest starts in your tree, and not in a copy of it. {IN_PLACE}")
    runner.not_judged |= {name: name in held and name not in failed for name in red}
    # A module that cannot be collected in a copy counts with all its tests.
    tests = {name for name in passed if any(map(runner.not_judged.get, with_containers(name)))}
    tests |= {name for name in names(runner) if "::" in name}
    if len(tests) > MOST:
        raise CannotCheck(
            f"{len(tests)} tests pass in your tree and fail in a copy, such as {min(tests)}. {IN_PLACE}"
        )


def names(runner: CheckRunner) -> list[str]:
    return sorted(name for name, passes in runner.not_judged.items() if passes)


def _is_a_test(name: str) -> bool:
    return "::" in name or name.endswith(".py") or name == STARTUP


def _is_like_the_start(runner: CheckRunner) -> bool:
    """Tell whether the user's tree lacks any edit that could itself have mended a test."""
    assert runner.copy
    changes = runner.trees.diff(runner.start, runner.copy.source.snapshot())
    return all(not change.old or path.endswith(PROSE) for path, change in changes.items())
