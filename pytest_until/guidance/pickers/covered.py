"""Which tests run which lines. A tree is measured once, and after new tests only those are run."""

import ast
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from pytest_until.checks.layout import is_test_module
from pytest_until.guidance.pickers import probing, tools
from pytest_until.model import CannotCheck, Lab, Place
from pytest_until.support.nodeids import file_of, function_of
from pytest_until.support.source import Function, parse

MOST_TESTS = 60  # that are noted for one line
MOST_TREES = 3
MANY_SKIPPED, SHARE_SKIPPED = 3, 0.1  # of a test module's tests

# For each file and statement, the tests that run it; None if nothing does.
Lines = dict[str, dict[int, list[str] | None]]


@dataclass(frozen=True)
class Outline:
    """Digests of a test module's parts."""

    tests: dict[str, str]  # by function name
    rest: list[str]


@dataclass(frozen=True)
class Coverage:
    lines: Lines
    seconds: dict[str, float]  # by test
    skipped: list[str]
    digests: dict[str, str]  # of the tree's files
    outlines: dict[str, Outline]

    def missed(self, path: str) -> set[int]:
        return {line for line, tests in self.lines.get(path, {}).items() if tests is None}

    def tests(self, path: str, line: int) -> list[str]:
        return self.lines.get(path, {}).get(line) or []

    def version(self, test: str) -> tuple[str, str | None]:
        """Return what changes when a test's function does."""
        outline = self.outlines.get(file_of(test))
        return test, outline.tests.get(_function_of(test)) if outline else None

    def half_measured(self) -> set[str]:
        """Return the files whose test modules skip many tests here. Their gaps may be none elsewhere."""
        tests, skipped = (Counter(map(file_of, each)) for each in (self.seconds, self.skipped))
        thin = {file for file, n in skipped.items() if n >= max(MANY_SKIPPED, SHARE_SKIPPED * tests[file])}
        runs = (
            (path, test)
            for path in self.lines
            for line in self.lines[path]
            for test in self.tests(path, line)
        )
        return {path for path, test in runs if file_of(test) in thin} if thin else set()

    @property
    def uncovered(self) -> int:
        return sum(len(self.missed(path)) for path in self.lines)


def lacks(lab: Lab) -> str:
    return "" if tools.has_module(lab, "coverage") else "coverage.py (pip install coverage)"


def measure(lab: Lab, place: Place) -> Coverage:
    """Return a tree's coverage, by running as few tests as the trees that were measured before allow."""
    digests, stored = tools.digests(lab, place), tools.load(lab, "coverage")
    key = tools.digest(digests)
    if key in stored:
        coverage = _unpacked(stored[key])
    else:
        coverage = _run(lab, place, *_nearest(lab, place, map(_unpacked, stored.values()), digests), digests)
    if list(stored)[-1:] != [key]:
        others = [pair for pair in stored.items() if pair[0] != key][1 - MOST_TREES :]
        tools.store(lab, "coverage", dict([*others, (key, _packed(coverage))]))
    return coverage


def tested_lines(lab: Lab, path: str) -> set[int]:
    """Return the lines of a file in the kept tree that are known to run under test."""
    try:
        lines = {} if lacks(lab) else measure(lab, lab.kept()).lines.get(path, {})
    except CannotCheck:
        return set()
    # A line belongs to the statement that began last.
    starts = sorted(lines)
    spans = zip(starts, [*starts[1:], tools.text(lab.kept(), path).count("\n") + 2], strict=False)
    return {line for start, end in spans if lines[start] is not None for line in range(start, end)}


def _nearest(
    lab: Lab, place: Place, known: Iterable[Coverage], digests: Mapping[str, str]
) -> tuple[Coverage, list[str] | None]:
    """Return a coverage to build on, and the test modules to run for that; None for all."""
    near = [(old, modules) for old in known if (modules := _changed_modules(lab, place, old, digests))]
    return min(near, key=lambda each: len(each[1])) if near else (Coverage({}, {}, [], {}, {}), None)


def _changed_modules(lab: Lab, place: Place, old: Coverage, digests: Mapping[str, str]) -> list[str] | None:
    """List the test modules that differ from a measured tree, or return None if more than their tests may."""
    changed = [path for path in {*digests, *old.digests} if digests.get(path) != old.digests.get(path)]
    modules = sorted(filter(is_test_module, changed))
    for path in changed:
        is_new_data = path not in old.digests and not path.endswith((".py", ".toml", ".ini", ".cfg"))
        if not (path in modules or is_new_data) or not lab.is_oracle(path):
            return None
    if not modules or not set(modules) <= set(digests):
        return None
    stems = "|".join(re.escape(PurePosixPath(path).stem) for path in modules)
    imported = re.compile(rf"^\s*(from|import)\b.*\b({stems})\b", re.MULTILINE)
    return (
        None if any(imported.search(tools.text(place, p)) for p in digests if p.endswith(".py")) else modules
    )


def _run(
    lab: Lab, place: Place, old: Coverage, modules: Collection[str] | None, digests: dict[str, str]
) -> Coverage:
    """Measure the new and changed tests of these modules, or with None every test."""
    outlines = old.outlines | {path: _outline(tools.text(place, path)) for path in modules or ()}
    valid = {test for test in old.seconds if _is_unchanged(test, old.outlines, outlines)}
    partly = {"measured": [test for test in valid if file_of(test) in modules]} if modules else {}
    results, answers = probing.run(
        lab, place, modules, files=tools.source_files(lab, place), most=MOST_TESTS, **partly
    )
    if not answers:
        why = next((f": {r.message}\n{r.detail}" for r in results.values() if r.status == "failed"), "")
        raise CannotCheck(f"the tests could not be run under coverage.py{why}")
    lines = {
        path: {n: _left(tests, valid) for n, tests in found.items()} for path, found in old.lines.items()
    }
    for answer in answers:
        _add(lines, answer)
    for path in {file_of(test) for test in results} - outlines.keys():
        outlines[path] = _outline(tools.text(place, path))
    seconds = {test: old.seconds[test] for test in valid} | {r.id: r.seconds for r in results.values()}
    skipped = [
        *filter(valid.__contains__, old.skipped),
        *(r.id for r in results.values() if r.status == "skipped"),
    ]
    return Coverage(lines, seconds, skipped, digests, outlines)


def _left(tests: list[str] | None, valid: Collection[str]) -> list[str] | None:
    """Drop the tests that changed. A line that runs at import, or in very many tests, still runs."""
    if not tests:
        return tests
    left = [test for test in tests if test in valid]
    return left if left or len(tests) >= MOST_TESTS else None


def _add(lines: Lines, answer: Mapping[str, Any]) -> None:
    for path, found in answer["files"].items():
        known = lines.setdefault(path, {})
        for line, numbers in found.items():
            earlier = known.setdefault(int(line), None)
            if numbers is not None:
                tests = [*(answer["tests"][number] for number in numbers), *(earlier or ())]
                known[int(line)] = tests[:MOST_TESTS]


def _outline(text: str) -> Outline:
    tree, outline = parse(text), Outline({}, [])
    waiting = list(tree.body) if tree else []
    for node in waiting:
        if isinstance(node, Function) and node.name.startswith("test"):
            outline.tests[node.name] = tools.digest(outline.tests.get(node.name), ast.dump(node))
        elif isinstance(node, ast.ClassDef):
            waiting += node.body
            outline.rest.append(tools.digest(node.name, *map(ast.dump, [*node.bases, *node.decorator_list])))
        elif not isinstance(node, ast.Import | ast.ImportFrom):
            outline.rest.append(tools.digest(ast.dump(node)))
    return outline


def _is_unchanged(test: str, before: Mapping[str, Outline], after: Mapping[str, Outline]) -> bool:
    """Tell whether a test's function is as it was, and what else its module holds was only added to."""
    was, now = before.get(file_of(test)), after.get(file_of(test))
    if was is now or not was or not now:
        return was is now
    name = _function_of(test)
    return name in now.tests and was.tests.get(name) == now.tests[name] and set(was.rest) <= set(now.rest)


def _function_of(test: str) -> str:
    return function_of(test).rpartition("::")[2]


def _packed(coverage: Coverage) -> dict[str, Any]:
    """Return a coverage as JSON, in the form of the probe's answer: each test's name is written once."""
    numbers: dict[str, int] = {}

    def numbered(tests: list[str] | None) -> list[int] | None:
        return None if tests is None else [numbers.setdefault(test, len(numbers)) for test in tests]

    files = {
        path: {n: numbered(tests) for n, tests in found.items()} for path, found in coverage.lines.items()
    }
    outlines = {path: vars(outline) for path, outline in coverage.outlines.items()}
    return vars(coverage) | {"lines": {"tests": list(numbers), "files": files}, "outlines": outlines}


def _unpacked(stored: Mapping[str, Any]) -> Coverage:
    lines: Lines = {}
    _add(lines, stored["lines"])
    outlines = {path: Outline(**outline) for path, outline in stored["outlines"].items()}
    return Coverage(lines, stored["seconds"], stored["skipped"], stored["digests"], outlines)
