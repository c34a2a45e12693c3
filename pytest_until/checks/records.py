"""Read what the recorder wrote, while it is being written."""

import json
import os
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from pytest_until.model import CannotCheck, Result
from pytest_until.support.masking import clip
from pytest_until.support.nodeids import SESSION, STARTUP, function_of

TIMEOUT = "Timeout:"
FRAME = re.compile(r'^(?:E?\s*File "([^"\n]+)", line (\d+)|(\S[^:\n]*):(\d+):)', re.MULTILINE)
LONGEST_DETAIL, DETAILED_FAILURES = 5000, 300


@dataclass
class Facts:
    """What the runs so far have shown of the project; see recorder/facts.py."""

    tests: set[str] = field(default_factory=set)
    doctests: set[str] = field(default_factory=set)
    loaded: set[str] = field(default_factory=set)  # conftests, local plugins, the configuration file
    readers: set[tuple[str, str]] = field(default_factory=set)  # a watched file, and who opened it
    import_roots: set[str] = field(default_factory=set)
    strays: set[str] = field(default_factory=set)  # import roots that led a scratch run to the user's tree
    installed: set[tuple[str, str]] = field(default_factory=set)  # a package, and where its equal copy is
    stale: set[tuple[str, str]] = field(default_factory=set)  # the same, for a copy that differs
    modules: set[str] = field(default_factory=set)  # of the project, that were imported
    binaries: set[str] = field(default_factory=set)  # of the project, that were loaded
    edited_libraries: set[tuple[str, str]] = field(default_factory=set)  # a folder of libraries, and a file
    cases: set[tuple[str, str]] = field(default_factory=set)  # a check with JUnit XML, and a test file

    @property
    def case_files(self) -> set[str]:
        """The files of the tests that other runners than pytest have run."""
        return {file for _, file in self.cases}

    def add(self, more: Mapping[str, Any]) -> None:
        for name in (spec.name for spec in fields(self)):
            getattr(self, name).update(tuple(v) if isinstance(v, list) else v for v in more.get(name, ()))


@dataclass
class SuiteRun:
    results: dict[str, Result] = field(default_factory=dict)
    collected: list[str] = field(default_factory=list)  # in the order of their files, run or not
    found: int = 0  # how many tests pytest saw, before any were deselected
    collect_seconds: dict[str, float] = field(default_factory=dict)
    named: set[str] = field(default_factory=set)
    retried: set[str] = field(default_factory=set)  # by pytest-rerunfailures
    facts: Facts = field(default_factory=Facts)
    selected: bool = False  # the user gave paths or -k
    longest_silence: float = 0  # between steps, as while pytest starts
    abandoned: bool = False  # after too many hangs or crashes, or for a binary that is out of date
    partial: bool = False  # it was meant to end early, and did
    has_goal: bool = True  # a partial one collected a test of the goal
    suspected: set[str] = field(default_factory=set)  # they seemed to hang, and were stopped early
    seconds: float = 0
    made_database: bool = False  # pytest-django set its database up
    coverage_table: str = ""

    def renamed_as(self, wanted: Sequence[str]) -> dict[str, Result]:
        """Return the results, with ids that change from run to run under the names that were asked for."""
        results, asked = dict(self.results), set(wanted)
        unknown = [name for name in self.results if "[" in name and name not in asked]
        for name in (name for name in wanted if "[" in name and name not in self.results):
            siblings = [results[other] for other in unknown if function_of(other) == function_of(name)]
            # Which case it is cannot be told from here, so the worst of them speaks for it.
            if worst := min(
                siblings, key=lambda r: ("failed", "skipped", "passed").index(r.status), default=None
            ):
                results[name] = replace(worst, id=name)
        return results


class Reader:
    """Follows one child's records, and knows which of its steps are still open."""

    def __init__(self, path: Path, run: SuiteRun, root: Path, cwd: Path, home: Path) -> None:
        self._path, self._run, self._root, self._cwd, self._home = path, run, root, cwd, home
        self._offset = self.failures = 0
        self.open_steps: dict[str, tuple[float, float | None]] = {}  # since when, and the limit if told
        self.calls: dict[str, float] = {}  # since when; those that may be suspected of hanging
        self.last_sign = time.monotonic()
        self.started = self.distributed = False
        self.dropped = 0  # tests that workers were to run, and never did
        self.timed_out: list[str] = []
        self._outside_goal: set[str] = set()
        self.canary_failed: bool | None = None
        self.end: list[bool] | None = None
        self.exit_status: int | None = None
        self.startup_error: Result | None = None

    def read(self) -> None:
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self._offset += len(line)
                silence, self.last_sign = time.monotonic() - self.last_sign, time.monotonic()
                if not self.open_steps:
                    self._run.longest_silence = max(self._run.longest_silence, silence)
                try:
                    self._take(json.loads(line))
                except ValueError:
                    raise CannotCheck(f"{self._path} is damaged, so the tests' results are unknown") from None

    def _take(self, record: list[Any]) -> None:
        run = self._run
        match record:
            case ["running", name, limit, in_goal]:
                self.open_steps[name] = (self.last_sign, limit)
                if not in_goal:
                    self._outside_goal.add(name)
            case ["finished", name]:
                self.open_steps.pop(name, None)
            case ["result", name, status, seconds, in_goal, message, detail]:
                name = self.at_home(name or STARTUP)
                if status == "failed":
                    run.results[name] = self.failure(name, message, detail, seconds, in_goal)
                    self.timed_out += [name] if is_hang(run.results[name]) else []
                elif name not in run.results or run.results[name].status != "failed":
                    run.results[name] = Result(name, status, seconds, message, in_goal=in_goal)
            case ["collected", name, seconds]:
                self.open_steps.pop(name, None)
                run.collect_seconds[name] = run.collect_seconds.get(name, 0) + seconds
            case ["listing", listing] if listing:
                run.collected = list(dict.fromkeys([*run.collected, *map(self.at_home, listing["ids"])]))
                run.named.update(listing["named"])
                run.selected, run.found = listing["selected"], max(run.found, listing["found"])
                run.results |= {name: Result(name, "skipped") for name in listing["marked_off"]}
            case ["facts", facts]:
                run.facts.add(facts)
            case ["retried", name]:
                run.retried.add(name)
            case _:
                self._take_of_first_look(record)

    def _take_of_first_look(self, record: list[Any]) -> None:
        run = self._run
        match record:
            case ["calling", name, True]:
                self.calls[name] = self.last_sign
            case ["calling", name, False]:
                self.calls.pop(name, None)
            case ["partial", marked_off, has_goal]:
                run.partial, run.has_goal = True, has_goal
                run.results = {name: Result(name, "skipped") for name in marked_off} | run.results
            case _:
                self._take_of_session(record)

    def _take_of_session(self, record: list[Any]) -> None:
        run = self._run
        match record:
            case ["database"]:
                run.made_database = True
            case ["startup-error", frames, message]:
                self.startup_error = self.failure(STARTUP, message.strip(), frames + message)
            case ["teardown-error", message, detail]:
                run.results[SESSION] = self.failure(SESSION, f"in the last teardown: {message}", detail)
            case ["distributed"]:
                self.distributed = True
            case ["dropped", count]:
                self.dropped = count
            case ["started"]:
                self.started = True
            case ["canary", failed]:
                self.canary_failed = failed
            case ["end", *flags]:
                self.end = flags
            case ["exit", status]:
                self.exit_status = status

    def failure(
        self, name: str, message: str, detail: str, seconds: float = 0, in_goal: bool = True
    ) -> Result:
        self.failures += 1
        room = LONGEST_DETAIL if self.failures <= DETAILED_FAILURES else 300
        shown = self.at_home(detail).replace(f"{self._home}/", "")
        message = clip(self.at_home(message), min(room, 1000))
        return Result(
            name,
            "failed",
            seconds,
            message,
            detail=clip(shown, room),
            cause=self._cause(detail),
            in_goal=in_goal,
        )

    def in_goal(self, step: str) -> bool:
        return step not in self._outside_goal

    def at_home(self, text: str) -> str:
        """A scratch tree's path means nothing to the reader, and differs from run to run."""
        return text if self._root == self._home else text.replace(str(self._root), str(self._home))

    def _cause(self, traceback: str) -> str:
        for match in reversed(list(FRAME.finditer(traceback.partition("\n--- Captured")[0]))):
            path = os.path.normpath(self._cwd / (match[1] or match[3]))
            if path.startswith(f"{self._root}/") and "-packages/" not in path and os.path.isfile(path):
                return f"{os.path.relpath(path, self._root)}:{match[2] or match[4]}"
        return ""


def is_hang(result: Result) -> bool:
    return result.message.startswith((TIMEOUT, "Failed: Timeout"))
