"""A pytest plugin for the project's own interpreter: it measures coverage, or tries mutants.

It is copied out of this package, so it imports only pytest, coverage.py and the standard library.
"""

import json
import os
import signal
import sys
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pytest

# The folder holds request.json, and gets the answers: one for each process, or for each mutant.
FOLDER = Path(os.environ.get("PYTEST_UNTIL_PROBE", ""))
REQUEST = json.loads((FOLDER / "request.json").read_text()) if FOLDER.name else {}
SLOWDOWN, LEEWAY_S = 3, 1  # a mutant that takes longer than this allows is taken to hang

_coverage: Any = None
_mutant: int | None = None
_running = ""
_seen: dict[str, dict[str, Any]] = {}  # by test: its outcome, what was raised, whether the mutant ran


def _note() -> dict[str, Any]:
    return _seen.setdefault(_running, {"outcome": "", "raised": [], "hit": False})


def is_on(mutant: int) -> bool:
    if mutant == _mutant:
        _note()["hit"] = True
    return mutant == _mutant


def invert(mutant: int, value: Any) -> Any:
    return not value if is_on(mutant) else value


def bend(mutant: int, value: Any) -> Any:
    """Return a slightly different value, of the same type where possible so that nothing raises."""
    if not is_on(mutant):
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
        _note()["raised"].append(type(error).__name__)
        raise


def _answer(name: object, answer: object) -> None:
    draft = FOLDER / f"draft-{name}"
    draft.write_text(json.dumps(answer))
    draft.rename(FOLDER / f"answer-{name}.json")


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


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    measured = set(REQUEST.get("measured", ()))
    items[:] = [item for item in items if item.nodeid not in measured]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, Any, Any]:
    global _running
    _running = item.nodeid
    if _coverage:
        _coverage.switch_context(_running)
    return (yield)


def pytest_sessionfinish() -> None:
    if _coverage:
        _answer(os.getpid(), _lines())


def _lines() -> dict[str, Any]:
    """Return each file's statements, with the tests that ran them, or None for a missed one."""
    from coverage.exceptions import CoverageException
    from coverage.files import GlobMatcher, prep_patterns

    _coverage.stop()
    data = _coverage.get_data()
    patterns = [each for part in ("run", "report") for each in _coverage.get_option(f"{part}:omit") or ()]
    omitted = GlobMatcher(prep_patterns(patterns))
    files, numbers = {}, {test: number for number, test in enumerate(sorted(data.measured_contexts() - {""}))}
    for path in REQUEST["files"]:
        full = os.path.realpath(os.path.join(REQUEST["root"], path))
        with suppress(CoverageException):
            if not omitted.match(full) and ("measured" not in REQUEST or data.lines(full)):
                _, statements, _, missing, _ = _coverage.analysis2(full)
                tests = data.contexts_by_lineno(full)
                ran = {
                    n: sorted(numbers[test] for test in tests.get(n, ()) if test)[: REQUEST["most"]]
                    for n in statements
                }
                files[path] = ran | dict.fromkeys(missing)
    return {"tests": list(numbers), "files": files}


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtestloop(session: pytest.Session) -> Generator[None, Any, Any]:
    """Try the mutants in forks of the collected session, so that each has fresh fixtures and caches."""
    if "groups" in REQUEST and not hasattr(session.config, "workerinput"):
        trials = _Trials(session.items)
        for group in REQUEST["groups"]:
            fates = []
            for mutant in group:
                fates.append(trials.decide(mutant))
                if fates[-1] == "caught" and REQUEST["one_each"]:
                    break
            if "survived" in fates:
                trials.end_within(REQUEST["after_a_survivor_s"])
        wanted = {test for group in REQUEST["groups"] for mutant in group for test in mutant["tests"]}
        session.items[:] = [item for item in session.items if item.nodeid not in wanted]
    return (yield)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
    failures = [each for each in (call.excinfo, *(getattr(item, "_excinfo", None) or ())) if each]
    report = yield
    if "groups" in REQUEST and _note()["outcome"] in ("", "passed"):
        if report.failed:
            _note()["outcome"] = "objected" if any(_objects(each, item) for each in failures) else "crashed"
            _note()["raised"] += [
                type(each.value.__context__).__name__ for each in failures if each.value.__context__
            ]
        elif report.when == "call" and report.passed:
            _note()["outcome"] = "passed"
    return report


def _objects(failure: pytest.ExceptionInfo[BaseException], item: pytest.Item) -> bool:
    """Tell whether a test failed on what it expects, rather than on something that the code raised."""
    expected: list[type[BaseException]] = [AssertionError, pytest.fail.Exception]
    if doctest := sys.modules.get("doctest"):
        expected.append(doctest.DocTestFailure)
    if isinstance(failure.value, tuple(expected)):
        return not str(failure.value).startswith("Timeout")  # a `fail` too, but about no result
    with suppress(Exception):  # as when `assert order().total == 5` meets a result of another shape
        last = failure.traceback[-1]
        return last.path == item.path and str(last.statement).lstrip().startswith(("assert ", "self.assert"))
    return False


class _Trials:
    def __init__(self, items: list[pytest.Item]) -> None:
        self._items, self._end = list(items), time.monotonic() + REQUEST["seconds"]
        self._controls: dict[frozenset[str], tuple[dict[str, Any] | None, float]] = {}

    def end_within(self, seconds: float) -> None:
        self._end = min(self._end, time.monotonic() + seconds)

    def decide(self, mutant: dict[str, Any]) -> str:
        """Run a mutant's tests without it and with it, and write down its fate, if there is time."""
        tests, began = frozenset(mutant["tests"]), time.monotonic()
        if began > self._end:
            return ""
        # A test that fails with no mutant on reads the source's text, needs another test, or is flaky.
        if tests not in self._controls:
            self._controls[tests] = self._run(None, tests, {}, REQUEST["seconds"]), time.monotonic() - began
        usual, seconds = self._controls[tests]
        seen = usual and self._run(mutant, tests, usual, SLOWDOWN * seconds + LEEWAY_S)
        fates = (
            {_fate(mutant, note, usual.get(test)) for test, note in seen.items()} if usual and seen else ()
        )
        fate = next((each for each in ("caught", "crashed", "survived") if each in fates), "unknown")
        _answer(mutant["number"], [mutant["number"], fate])
        return fate

    def _run(
        self, mutant: dict[str, Any] | None, tests: frozenset[str], usual: dict[str, Any], limit_s: float
    ) -> dict[str, Any] | None:
        file, end = FOLDER / "seen.json", time.monotonic() + limit_s
        file.unlink(missing_ok=True)
        if not (child := os.fork()):
            try:
                _run_tests(mutant, [item for item in self._items if item.nodeid in tests], usual)
                file.write_text(json.dumps(_seen))
            finally:
                os._exit(0)
        while not os.waitpid(child, os.WNOHANG)[0]:
            if time.monotonic() > end:
                os.kill(child, signal.SIGKILL)
            time.sleep(0.002)
        with suppress(OSError, ValueError):
            return dict(json.loads(file.read_text()))
        return None


def _run_tests(mutant: dict[str, Any] | None, items: list[pytest.Item], usual: dict[str, Any]) -> None:
    global _mutant
    _mutant, settled = mutant["number"] if mutant else None, False
    enough = ("caught",) if REQUEST["one_each"] else ("caught", "crashed")
    for item, following in zip(items, [*items[1:], None], strict=False):
        # Only a test with none after it tears every fixture down, so one more runs than is needed.
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=None if settled else following)
        if settled:
            return
        settled = mutant is not None and _fate(mutant, _note(), usual.get(item.nodeid)) in enough


def _fate(mutant: dict[str, Any], note: dict[str, Any], usual: dict[str, Any] | None) -> str:
    """Say what one test made of a mutant. It is caught by an assertion, and not by raising something new."""
    if not usual or usual["outcome"] != "passed" or not note["outcome"]:
        return "unknown"
    if note["outcome"] == "passed":
        return "survived" if note["hit"] else "unknown"
    objected = note["outcome"] == "objected" and set(note["raised"]) <= set(usual["raised"])
    return "caught" if objected or mutant["drops_a_raise"] else "crashed"
