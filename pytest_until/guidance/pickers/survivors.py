"""Mutants that survive in covered code: lines that tests run, and whose effect none of them checks."""

from collections import Counter
from collections.abc import Iterator, Sequence

from pytest_until.guidance.pickers import covered, live_code, mutation, tools
from pytest_until.guidance.pickers.live_code import Live
from pytest_until.guidance.pickers.mutation import Mutant
from pytest_until.model import Lab

# Other mutants too often change nothing that a caller could see.
TELLING = ("result", "condition", "raise")
MOST_PER_FUNCTION, MOST_FUNCTIONS = 10, 200
SHARE_OF_SUITE, LEAST_S, MOST_S = 0.25, 5, 25  # for one search
AFTER_A_FIND_S = 1  # the agent waits, and one function is enough for a turn


def search(lab: Lab, functions: Sequence[Live], coverage: covered.Coverage) -> Iterator[list[Mutant]]:
    """Yield each function's survivors: those that are known, and then those of one more short search."""
    stored = tools.load(lab, "survivors")
    groups = {
        key: group
        for each in functions
        if (group := _telling(each, coverage)) and (key := _key(group, coverage))
    }
    known = {key: stored[key] for key in groups if key in stored}
    yield from ([groups[key][n] for n in found["alive"]] for key, found in known.items() if found["alive"])
    if not (fresh := [key for key in groups if key not in known][:MOST_FUNCTIONS]):
        return
    seconds = min(max(SHARE_OF_SUITE * sum(coverage.seconds.values()), LEAST_S), MOST_S)
    fates = mutation.fates(
        lab,
        [groups[key] for key in fresh],
        coverage,
        in_kept=True,
        seconds=seconds,
        after_a_survivor_s=AFTER_A_FIND_S,
    )
    # The first counts as searched in any case, so that a slow function never holds up the rest.
    searched = [key for key in fresh if key == fresh[0] or groups[key][-1] in fates]
    for key in searched:
        alive = [n for n, mutant in enumerate(groups[key]) if fates.get(mutant) == "survived"]
        known[key] = {"path": groups[key][0].path, "alive": alive}
    tools.store(lab, "survivors", known)
    yield from ([groups[key][n] for n in known[key]["alive"]] for key in searched if known[key]["alive"])


def known_by_file(lab: Lab) -> Counter[str]:
    """Count the survivors that earlier searches found. It runs no test."""
    return Counter(found["path"] for found in tools.load(lab, "survivors").values() for _ in found["alive"])


def _telling(function: Live, coverage: covered.Coverage) -> list[Mutant]:
    """List the mutants that are worth trying, on the lines of which every test is known."""
    unreachable = live_code.lines_that_cannot_run(function.node)
    return [
        mutant
        for mutant in mutation.mutants(function.path, function.name, function.node)
        if mutant.kind in TELLING and mutant.line not in unreachable and mutant.code != "None"
        if 0 < len(coverage.tests(mutant.path, mutant.line)) < covered.MOST_TESTS
    ][:MOST_PER_FUNCTION]


def _key(group: Sequence[Mutant], coverage: covered.Coverage) -> str:
    """Name a search by all that decides it: the module, the mutants, and the text of their tests."""
    tests = sorted({test for mutant in group for test in coverage.tests(mutant.path, mutant.line)})
    return tools.digest(
        coverage.digests.get(group[0].path), list(map(str, group)), list(map(coverage.version, tests))
    )
