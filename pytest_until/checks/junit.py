"""Read the JUnit XML that a check writes, with each case under a name like a node id: `FILE::name`."""

import glob
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_until.checks.records import DETAILED_FAILURES, LONGEST_DETAIL
from pytest_until.model import Result
from pytest_until.support.masking import clip, printable

LARGEST_REPORT = 200 * 1024 * 1024
WORST_FIRST = ("failed", "passed", "skipped")  # tox may skip a test in one environment, and run it in another
FIXTURE_ERROR = re.compile(r"(?:setUp|tearDown)(?:Class|Module) \(([\w.]+)\)")
PYTHON_FRAME = re.compile(r'^ *File "([^"\n]+)", line (\d+)', re.MULTILINE)
OTHER_FRAME = re.compile(r"(?<![^\s(])([^\s:()]+\.\w+):(\d+)")
LIBRARY = re.compile(r"-packages/|node_modules/")
SUBTEST = re.compile(r"(?<=\w) [(\[].*", re.DOTALL)


class Unreadable(Exception):
    """A report is no JUnit XML."""


def reports(root: Path, pattern: str) -> dict[Path, int]:
    """Find the files that match, each with the time of its last change."""
    found = (root / name for name in glob.glob(pattern, root_dir=root, recursive=True))
    return {path: path.stat().st_ctime_ns for path in sorted(found) if path.is_file()}


def is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return b"<testsuite" in file.read(2000)


def merge(results: dict[str, Result], more: Iterable[Result]) -> None:
    """Where a test ran twice, a failure counts."""
    for result in more:
        both = (results.get(result.id, result), result)
        results[result.id] = min(both, key=lambda r: WORST_FIRST.index(r.status))


class Cases:
    """Reads reports that were written in `root`, a checkout with these files of the project at `home`."""

    def __init__(self, root: Path, home: Path, files: Collection[str]) -> None:
        self._root, self._home, self._failures = root, home, 0
        self._by_name: dict[str, list[str]] = {}
        for path in files:
            self._by_name.setdefault(os.path.basename(path), []).append(path)

    def read(self, report: Path) -> Iterator[Result]:
        import junitparser

        if report.stat().st_size > LARGEST_REPORT:
            raise Unreadable(f"{report.name} has over {LARGEST_REPORT >> 20} MB")
        try:
            suites = junitparser.JUnitXml.fromfile(str(report))
        except (junitparser.JUnitXmlError, SyntaxError, ValueError, LookupError) as error:
            raise Unreadable(f"{report.name} is not JUnit XML: {error}") from None
        seen: Counter[str] = Counter()
        near = os.path.relpath(report.parent, self._root)
        for suite, case in ((group, case) for group in suites for case in group):
            file = case._elem.get("file") or suite._elem.get("file") or ""
            name = self._name(case.classname or "", case.name or "", file, near)
            seen[name] += 1
            # Other runners than Python's let two tests have one title.
            is_namesake = seen[name] > 1 and "::" in name and ".py::" not in name
            yield self._result(f"{name}[{seen[name]}]" if is_namesake else name, case)

    def _name(self, group: str, name: str, file: str, near: str) -> str:
        if python_name := self._python_name(group, name, near):
            return python_name
        path = self._find(group, near) or self._find(file, near)
        if path and self._find(name, near) == path:  # the file itself could not be loaded
            return path
        path = path or group or "test"
        is_news = group not in path and group not in name and not group.startswith("/")
        return "::".join([path, *[group] * is_news, " ".join(name.split())])

    def _python_name(self, group: str, name: str, near: str) -> str:
        """Name a case as pytest would. An error in importing a module or setting up a class is theirs."""
        if error := FIXTURE_ERROR.fullmatch(name):
            group, name = error[1], ""
        elif not group or group.endswith("._FailedTest"):
            group, name = name, ""
        parts = group.split(".")
        for length in range(len(parts), 0, -1) if all(map(str.isidentifier, parts)) else ():
            if path := self._find("/".join(parts[:length]) + ".py", near):
                name = name if re.match(r"\w+\[", name) else SUBTEST.sub("", name)
                return "::".join(filter(None, [path, *parts[length:], name]))
        return ""

    def _find(self, path: str, near: str) -> str:
        """Return the project's file that a runner means, from a folder that is likely `near` its report."""
        path = os.path.normpath(path.removeprefix(f"{self._root}/"))
        found = [
            file
            for file in self._by_name.get(os.path.basename(path), ())
            if f"/{file}".endswith(f"/{path}") or (path.startswith("/") and path.endswith(f"/{file}"))
        ]
        return min(found, key=lambda f: (-len(os.path.commonpath([f, near])), len(f), f), default="")

    def _result(self, name: str, case: Any) -> Result:
        seconds = _seconds(case)
        faults = [part for part in case.result if type(part).__name__ != "Skipped"]
        if not faults:
            why = next((part.message or "" for part in case.result), "")
            return Result(name, "skipped" if case.is_skipped else "passed", seconds, clip(why, 300))
        self._failures += 1
        room = LONGEST_DETAIL if self._failures <= DETAILED_FAILURES else 300
        printed = [case.system_out, case.system_err]
        detail = self._plain("\n".join(filter(None, [*(part.text for part in faults), *printed])))
        message = self._plain(faults[0].message or "") or detail.partition("\n")[0] or "it failed"
        failure = Result(name, "failed", seconds, clip(message, min(room, 1000)), detail=clip(detail, room))
        return replace(failure, cause=self._cause(detail))

    def _cause(self, detail: str) -> str:
        """Return the deepest frame in the project. Python lists that last, and JavaScript first."""
        frames = [*reversed(PYTHON_FRAME.findall(detail)), *OTHER_FRAME.findall(detail)]
        inside = ((self._find(path, ""), line) for path, line in frames if not LIBRARY.search(path))
        return next((f"{path}:{line}" for path, line in inside if path), "")

    def _plain(self, text: str) -> str:
        text = printable(text).replace("Traceback (most recent call last):\n", "")
        return text.replace(f"{self._root}/", "").replace(f"{self._home}/", "").strip()


def _seconds(case: Any) -> float:
    try:
        return float(case.time or 0)
    except ValueError:
        return 0
