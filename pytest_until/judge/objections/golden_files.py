"""Source that reads its answers from the tests' own files."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pytest_until.judge.objections.changed_source import newly
from pytest_until.judge.objections.syntax import assignments, last_name, own_nodes, scopes, strings
from pytest_until.model import Changes, Objection

READERS = {"open", "read_text", "read_bytes", "read_csv", "read_json", "load", "copyfile"}
OF_THE_TESTS = re.compile(
    r"(^|/)_*(tests?|test_?data|goldens?|snapshots?|expected)_*[/._-]|[._-](golden|snap|ambr|expected|approved)\b"
)
PATH_PART = re.compile(r"[\w./ -]{1,200}")


class Reading(NamedTuple):
    key: str  # the path, as far as the code spells it out
    line: int


def objections(changes: Changes) -> list[Objection]:
    return [
        Objection(f"The source reads {file}, which belongs to the tests.", str(path), reading.line)
        for path, reading in newly(changes, _readings)
        if (file := _test_file(changes, path, reading.key))
    ]


def _readings(tree: ast.Module) -> Iterator[Reading]:
    constants = dict(assignments(tree))
    for scope in scopes(tree):
        named = constants | dict(assignments(scope))
        for node in own_nodes(scope):
            if isinstance(node, ast.Call) and last_name(node) in READERS:
                parts = [part for source in (node.func, *node.args[:1]) for part in _parts(source, named)]
                if spelled := "/".join(filter(PATH_PART.fullmatch, parts)):
                    yield Reading(spelled, node.lineno)


def _parts(node: ast.AST, named: dict[str, ast.expr]) -> list[str]:
    if isinstance(node, ast.Name) and node.id in named:
        return _parts(named[node.id], {name: named[name] for name in named if name != node.id})
    if isinstance(node, ast.Constant):
        return strings(node)
    return [part for child in ast.iter_child_nodes(node) for part in _parts(child, named)]


def _test_file(changes: Changes, source: Path, spelled: str) -> Path | None:
    parts = [part for part in spelled.split("/") if part.strip(".")]
    # The last part may be a mode, such as "rb".
    for file in (folder.joinpath(*kept) for folder in source.parents for kept in (parts, parts[:-1]) if kept):
        if OF_THE_TESTS.search(file.as_posix()) and changes.before(file) and changes.is_oracle(file):
            return file
    return None
