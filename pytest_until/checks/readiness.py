"""Make a checkout ready for its tests with `prepare`, or find that its binaries are out of date."""

import os
import re
import stat
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from pytest_until.checks import shell
from pytest_until.checks.memory import Memory
from pytest_until.model import Place, Result
from pytest_until.settings import Prepare
from pytest_until.support.nodeids import matches
from pytest_until.workspace import ignored
from pytest_until.workspace.snapshots import Snapshots
from pytest_until.workspace.trees import Change, Trees

PREPARE = "prepare"  # the name of the result
LIMIT_S = 3600
NATIVE = re.compile(r"\.([ch](pp|xx|\+\+)?|cc|hh|pyx|pxd|pxi|rs|f(or|77|90|95|03|08)?|pyf)$", re.IGNORECASE)
LIBRARY = re.compile(r"\.(so(\.\d+)*|dylib|pyd)$")
PROGRAM_MAGIC = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
REBUILD = (
    "{binary} was not built from {source} as it is now, so the tests would prove nothing. With the build"
    " command as `prepare` in [tool.pytest-until], it is rebuilt before each run of the tests. Without that,"
    " a rebuild counts only for work in place (delete it first, if the build finds nothing to do)."
)


def has_inputs(prepare: Prepare, paths: Collection[str]) -> bool:
    """Tell whether a change to these files calls for `prepare`."""
    return any(not prepare.inputs or matches(path, prepare.inputs) for path in paths)


def is_prepared_for(prepare: Prepare, memory: Memory, trees: Trees, tree: str) -> bool:
    """Tell whether `tree` has the inputs with which `prepare` last ran, and what that rewrote."""
    if not memory.prepared:
        return False
    changed = trees.diff(memory.prepared, tree)
    return not has_inputs(prepare, changed) and changed.keys().isdisjoint(memory.rewritten)


def run(prepare: Prepare, place: Place, home: Path) -> Result | None:
    """Run `prepare`, and return its failure. `home` is the user's project."""
    ended = shell.execute(prepare.command, place, home, LIMIT_S)
    result = shell.result_of(PREPARE, prepare.command, ended, LIMIT_S)
    failure = replace(result, message=f"`{prepare.command}` failed: {result.message}", value=None)
    return failure if result.status == "failed" else None


@dataclass
class Preparation:
    """Runs `prepare` in each checkout whose inputs are not those that it was last run with."""

    prepare: Prepare
    snapshots: Snapshots  # of the runner's own checkout
    memory: Memory
    products: Callable[[], Collection[str]]  # the ignored files that the tests load, if anyone may edit them
    watching: Callable[[], AbstractContextManager[None]]  # each run in that checkout
    _used: set[Path] = field(default_factory=set)  # scratch trees whose own environment it has changed

    def built_for(self) -> str:
        """Return the tree for which the runner's own checkout is ready; "" if it is not."""
        memory, snapshots = self.memory, self.snapshots
        if not is_prepared_for(self.prepare, memory, snapshots.trees, snapshots.take()):
            return ""
        times = ((snapshots.repository.root / path).stat().st_ctime_ns for path in self.products())
        return memory.prepared if max(times, default=0) <= memory.prepared_at else ""

    def in_own_checkout(self, place: Place) -> Result | None:
        """Return its failure, if it fails."""
        if self.built_for():
            return None
        memory, before = self.memory, self.snapshots.latest
        memory.prepared = ""
        memory.save()
        with self.watching():
            failure = self._run(place)
        if not failure:
            memory.prepared_at, memory.prepared = time.time_ns(), self.snapshots.take()
            memory.rewritten = list(self.snapshots.trees.diff(before, memory.prepared))
            memory.save()
        return failure

    def in_scratch(
        self, place: Place, tree: str, built_for: str, edited: Collection[str], *, forced: bool
    ) -> Result | None:
        """A scratch tree gets the runner's build products, which serve as long as it has the same inputs."""
        trees = self.snapshots.trees
        differing = [*trees.diff(built_for, tree), *edited] if built_for else trees.files(tree)
        if built_for and not (forced or place.root in self._used or has_inputs(self.prepare, differing)):
            return None
        self._used.add(place.root)
        for path in differing:  # or a build that goes by file times would keep those products
            with suppress(OSError):
                os.utime(place.root / path, follow_symlinks=False)
        return self._run(place)

    def _run(self, place: Place) -> Result | None:
        return run(self.prepare, place, self.snapshots.trees.repository.root)


def stale(
    root: Path, binaries: Collection[str], changes: Mapping[str, Change], memory: Memory
) -> Result | None:
    """Find a source file whose present text is in none of the binaries. `changes` are since the start."""
    sources = _native(changes)
    built = dict(_built_from(root, binaries, sources, changes, memory))
    memory.save()
    undone = [(binary, path) for binary, blobs in built.items() for path in blobs if path not in changes]
    return _rebuild([*undone, *_unbuilt(built, sources)])


def stale_in_a_copy(
    binaries: Collection[str], made_here: Collection[str], changes: Mapping[str, Change]
) -> Result | None:
    """Like `stale`, with no file times: a binary from the user's tree lacks the work, however new it is."""
    sources = _native(changes)
    built = {each: sources if each in made_here or each in changes else {} for each in sorted(binaries)}
    return _rebuild(_unbuilt(built, sources))


def _native(changes: Mapping[str, Change]) -> dict[str, str]:
    return {path: new.blob for path, (_, new) in changes.items() if new and NATIVE.search(path)}


def _rebuild(unbuilt: Iterable[tuple[str, str]]) -> Result | None:
    for binary, source in unbuilt:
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
