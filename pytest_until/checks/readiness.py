"""Make a checkout ready for its tests with `prepare`, or find that its binaries are out of date."""

import os
import re
import stat
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pytest_until.checks import shell
from pytest_until.checks.memory import Memory
from pytest_until.model import Place, Result
from pytest_until.settings import Prepare
from pytest_until.support.nodeids import matches
from pytest_until.workspace import ignored
from pytest_until.workspace.snapshots import Snapshots
from pytest_until.workspace.trees import Change

PREPARE = "prepare"  # the name of the result
LIMIT_S = 3600
NATIVE = re.compile(r"\.([ch](pp|xx|\+\+)?|cc|hh|pyx|pxd|pxi|rs|f(or|77|90|95|03|08)?|pyf)$", re.IGNORECASE)
LIBRARY = re.compile(r"\.(so(\.\d+)*|dylib|pyd)$")
PROGRAM_MAGIC = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
REBUILD = (
    "{binary} was not built from {source} as it is now, so the tests would prove nothing. Rebuild it"
    " (delete it first, if the build finds nothing to do). With the build command as `prepare` in"
    " [tool.pytest-until], that is done before each run of the tests."
)


class Preparation:
    """Runs `prepare` in each checkout whose inputs are not those that it was last run with."""

    def __init__(
        self,
        prepare: Prepare,
        snapshots: Snapshots,
        memory: Memory,
        here: Place,
        products: Callable[[], Collection[str]],
    ) -> None:
        """`products` names the ignored files that the tests load, which it may have made."""
        self._prepare, self._snapshots, self._memory, self._here = prepare, snapshots, memory, here
        self._products = products
        self._used: set[Path] = set()  # copies whose own environment it has changed

    def built_for(self) -> str:
        """Return the tree for which the runner's own checkout is ready; "" if it is not."""
        memory, snapshots = self._memory, self._snapshots
        if not memory.prepared or self._inputs(snapshots.trees.diff(memory.prepared, snapshots.take())):
            return ""
        times = ((self._here.root / path).stat().st_ctime_ns for path in self._products())
        return memory.prepared if max(times, default=0) <= memory.prepared_at else ""

    def at_home(self) -> Result | None:
        """Return its failure, if it fails."""
        if self.built_for():
            return None
        self._memory.prepared = ""
        self._memory.save()
        if failure := self._run(self._here):
            return failure
        self._memory.prepared_at, self._memory.prepared = time.time_ns(), self._snapshots.take()
        self._memory.save()
        return None

    def in_copy(
        self, place: Place, tree: str, built_for: str, edited: Collection[str], *, forced: bool
    ) -> Result | None:
        """A copy gets the user's build products, which serve as long as it has the same inputs."""
        trees = self._snapshots.trees
        differing = [*trees.diff(built_for, tree), *edited] if built_for else trees.files(tree)
        if built_for and not (forced or place.root in self._used or self._inputs(differing)):
            return None
        self._used.add(place.root)
        for path in differing:  # or a build that goes by file times would keep those products
            with suppress(OSError):
                os.utime(place.root / path, follow_symlinks=False)
        return self._run(place)

    def _inputs(self, paths: Collection[str]) -> bool:
        return any(not self._prepare.inputs or matches(path, self._prepare.inputs) for path in paths)

    def _run(self, place: Place) -> Result | None:
        command = self._prepare.command
        ended = shell.execute(command, place, self._here.root, LIMIT_S)
        result = shell.result_of(PREPARE, command, ended, LIMIT_S)
        failure = replace(result, message=f"`{command}` failed: {result.message}", value=None)
        return failure if result.status == "failed" else None


def stale(
    root: Path, binaries: Collection[str], changes: Mapping[str, Change], memory: Memory
) -> Result | None:
    """Find a source file whose present text is in none of the binaries. `changes` are since the start."""
    sources = {path: new.blob for path, (_, new) in changes.items() if new and NATIVE.search(path)}
    built = dict(_built_from(root, binaries, sources, changes, memory))
    memory.save()
    undone = [(binary, path) for binary, blobs in built.items() for path in blobs if path not in changes]
    for binary, source in [*undone, *_unbuilt(built, sources)]:
        message = REBUILD.format(binary=binary, source=source)
        return Result(PREPARE, "failed", message=message, cause=f"{source}:1")
    return None


def _built_from(
    root: Path,
    binaries: Collection[str],
    sources: Mapping[str, str],
    changed: Collection[str],
    memory: Memory,
) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield each binary with the sources that it was built from, by file times when it is first seen."""
    for binary in sorted(binaries):
        with suppress(OSError):
            made = (root / binary).stat().st_mtime_ns
            older = {
                path: blob
                for path, blob in sources.items()
                if binary in changed or (root / path).stat().st_mtime_ns <= made
            }
            yield binary, memory.builds.setdefault(f"{made} {binary}", older)


def _unbuilt(built: Mapping[str, Mapping[str, str]], sources: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yield the sources that are not in the binary of their name or, if there is none, in any."""
    for source, blob in sources.items() if built else ():
        candidates = [binary for binary in built if _stem(binary) == _stem(source)] or list(built)
        if all(built[binary].get(source) != blob for binary in candidates):
            yield candidates[0], source


def _stem(path: str) -> str:
    return os.path.basename(path).partition(".")[0].removeprefix("lib").lstrip("_")


def ignored_binaries(snapshots: Snapshots) -> Iterator[str]:
    """Find the libraries and programs among the project's ignored files, outside any environment."""
    repository = snapshots.repository
    for path, kind in ignored.walk(repository.top, snapshots.left_out()):
        if kind == "file" and (LIBRARY.search(path) or _is_program(repository.top / path)):
            yield repository.from_root(path)


def _is_program(path: Path) -> bool:
    with suppress(OSError):
        if path.stat().st_mode & stat.S_IXUSR:
            with path.open("rb") as file:
                return file.read(4) in PROGRAM_MAGIC
    return False
