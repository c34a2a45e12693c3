"""The changed source, and what is new in it."""

import ast
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from copy import copy
from functools import lru_cache
from pathlib import Path
from typing import Protocol, TypeVar

from pytest_until.checks.layout import MANIFESTS
from pytest_until.judge.objections.syntax import Function, functions, imports, parse, read
from pytest_until.model import Changes
from pytest_until.support import interrupts
from pytest_until.support.source import lines_of

# These start tests and regenerate their data, as their job.
CHORES = re.compile(
    r"(setup|noxfile|tasks|manage|run_?tests)\.py|(docs?|examples?|benchmarks?|scripts|tools)/.*"
)
TEST_TOOL = re.compile(r"pytest11|Framework :: Pytest|Topic :: Software Development :: Testing")


class Sighting(Protocol):
    @property
    def key(self) -> Hashable:
        """What stays the same when the code is moved or reformatted."""

    @property
    def line(self) -> int: ...


Block = TypeVar("Block", bound=ast.Module | ast.ClassDef | Function)
Seen = TypeVar("Seen", bound=Sighting)


def source_files(changes: Changes) -> list[Path]:
    """List the changed Python files that are not the tests'."""
    return [path for path in changes.paths if path.suffix == ".py" and not changes.is_oracle(path)]


def tree_before(changes: Changes, path: Path) -> ast.Module:
    return parse(changes.before(path), changes.python)


def tree_after(changes: Changes, path: Path) -> ast.Module:
    return parse(changes.after(path), changes.python)


def is_readable(changes: Changes, text: str | None) -> bool:
    return isinstance(read(text or "", changes.python), ast.Module)


def newly(changes: Changes, find: Callable[[ast.Module], Iterable[Seen]]) -> Iterator[tuple[Path, Seen]]:
    """Yield what `find` sees in the changed source, and did not see anywhere in it at the start."""
    trees = {
        path: _edited_parts(changes.before(path) or "", changes.after(path) or "", changes.python)
        for path in source_files(changes)
    }
    now = [(path, seen) for path in trees for seen in _sightings(changes, path, trees[path][1], find)]
    if not now:
        return
    old = Counter((path, seen.key) for path in trees for seen in find(trees[path][0]))
    arrived = []
    for path, seen in now:
        if old[path, seen.key]:
            old[path, seen.key] -= 1
        else:
            arrived.append((path, seen))
    left = Counter(key for _, key in old.elements())
    for path, seen in arrived:
        interrupts.checkpoint()
        if left[seen.key]:
            left[seen.key] -= 1
        elif not _is_chore(changes, path):
            yield path, seen


def _sightings(
    changes: Changes, path: Path, tree: ast.Module, find: Callable[[ast.Module], Iterable[Seen]]
) -> list[Seen]:
    interrupts.checkpoint()
    found = list(find(tree))
    if not found or is_readable(changes, changes.before(path)):
        return found
    # The start's file has no tree to compare with, so its lines say what is old.
    old, lines = set(lines_of(changes.before(path))), lines_of(changes.after(path))
    return [seen for seen in found if lines[seen.line - 1] not in old]


def is_test_tool(changes: Changes, path: Path) -> bool:
    """Tell whether dealing with test runs was this project's or this file's job at the start."""
    packaging = (folder / name for folder in path.parents for name in MANIFESTS)
    imported = imports(tree_before(changes, path)).values()
    return any(name.partition(".")[0] in ("pytest", "_pytest") for name in imported) or any(
        TEST_TOOL.search(changes.before(file) or "") for file in packaging
    )


@lru_cache(maxsize=256)
def _edited_parts(before: str, after: str, python: str) -> tuple[ast.Module, ast.Module]:
    """Return both trees with the untouched functions emptied, so that the cost follows the edit."""
    old, new = _function_texts(before, python), _function_texts(after, python)
    untouched = old.keys() & new.keys()
    emptied = {texts[key] for texts in (old, new) for key in untouched}
    return _emptying(parse(before, python), emptied), _emptying(parse(after, python), emptied)


def _function_texts(text: str, python: str) -> dict[tuple[str, str], Function]:
    lines, found = lines_of(text), functions(parse(text, python)).items()
    return {(name, "\n".join(lines[node.lineno - 1 : node.end_lineno])): node for name, node in found}


def _emptying(node: Block, emptied: set[Function]) -> Block:
    twin = copy(node)
    inner = (_emptying(s, emptied) if isinstance(s, ast.ClassDef | Function) else s for s in node.body)
    twin.body = [ast.copy_location(ast.Pass(), node)] if node in emptied else list(inner)
    return twin


def _is_chore(changes: Changes, path: Path) -> bool:
    if not CHORES.fullmatch(path.as_posix()):
        return False
    used = re.compile(rf"^\s*(from|import) .*\b{re.escape(path.stem)}\b|{re.escape(path.name)}", re.MULTILINE)
    return not any(used.search(changes.before(test) or "") for test in changes.test_files)
