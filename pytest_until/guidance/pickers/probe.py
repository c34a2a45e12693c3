"""A pytest plugin for the project's own interpreter: it measures coverage, or switches one mutation on.

It is copied out of this package, so it imports only pytest, coverage.py and the standard library.
"""

import json
import os
import sys
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pytest

TESTS_PER_LINE = 5
# The folder holds request.json, and gets one answer per process: xdist has several.
FOLDER = Path(os.environ.get("PYTEST_UNTIL_PROBE", ""))
REQUEST = json.loads((FOLDER / "request.json").read_text()) if FOLDER.name else {}

_running = ""
_raised: dict[str, set[str]] = {}
_objected: set[str] = set()
_coverage: Any = None


def is_on(mutation: int) -> bool:
    return bool(mutation == REQUEST["mutation"])


def bend(mutation: int, value: Any) -> Any:
    """Return a slightly different value, of the same type where possible so that nothing raises."""
    if not is_on(mutation):
        return value
    with suppress(Exception):
        if isinstance(value, bool) or value is None:
            return not value
        if isinstance(value, str | bytes):
            return value + ("~" if isinstance(value, str) else b"~")  # type: ignore[operator]
        if type(value) in (list, tuple, set, frozenset, dict):
            entries = list(value.items() if isinstance(value, dict) else value)
            return type(value)(entries[:-1] if entries else [(0, 0)])
        return value + 1
    return None


@contextmanager
def watch() -> Iterator[None]:
    """Note what a mutated function raises, even if the test catches it."""
    try:
        yield
    except Exception as error:
        _raised.setdefault(_running, set()).add(type(error).__name__)
        raise


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, Any, Any]:
    global _coverage
    early_config.known_args_namespace.no_cov = True  # two tracers would take each other's lines
    if "files" in REQUEST:
        import coverage

        _coverage = coverage.Coverage(data_file=None, source=[REQUEST["root"]], branch=False)
        for name, value in (("dynamic_context", None), ("relative_files", False), ("parallel", False)):
            _coverage.set_option(f"run:{name}", value)
        _coverage.set_option("run:disable_warnings", ["no-data-collected", "include-ignored"])
        _coverage.start()
    return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, Any, Any]:
    global _running
    _running = item.nodeid
    if _coverage:
        _coverage.switch_context(_running)
    return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> None:
    """Note the tests that fail on what they expect, rather than on something that the code raised."""
    error = call.excinfo.value if call.excinfo else None
    of_unittest = getattr(item, "_excinfo", None) or ()
    errors = [error, *(failure.value for failure in of_unittest)]
    expected: list[type[BaseException]] = [AssertionError, pytest.fail.Exception]
    if doctest := sys.modules.get("doctest"):
        expected.append(doctest.DocTestFailure)
    for each in filter(None, errors):
        # A timeout is a `fail` too, but says nothing about a result.
        if not each.__context__ and isinstance(each, tuple(expected)) and not str(each).startswith("Timeout"):
            _objected.add(item.nodeid)


def pytest_sessionfinish() -> None:
    answer = {
        "objected": sorted(_objected),
        "raised": {test: sorted(kinds) for test, kinds in _raised.items()},
    }
    (FOLDER / f"answer-{os.getpid()}.json").write_text(json.dumps(_lines() if _coverage else answer))


def _lines() -> dict[str, Any]:
    """Return each file's statements, with some of the tests that ran them, or None for a missed one."""
    from coverage.exceptions import CoverageException
    from coverage.files import GlobMatcher, prep_patterns

    _coverage.stop()
    patterns = [each for part in ("run", "report") for each in _coverage.get_option(f"{part}:omit") or ()]
    omitted = GlobMatcher(prep_patterns(patterns))
    files = {}
    for path in REQUEST["files"]:
        full = os.path.realpath(os.path.join(REQUEST["root"], path))
        with suppress(CoverageException):
            if not omitted.match(full):
                _, statements, _, missing, _ = _coverage.analysis2(full)
                tests = _coverage.get_data().contexts_by_lineno(full)
                ran = {n: sorted(filter(None, tests.get(n, ())))[:TESTS_PER_LINE] for n in statements}
                files[path] = ran | dict.fromkeys(missing)
    return files
