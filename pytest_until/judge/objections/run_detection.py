"""Source that finds out whether it is being tested."""

import ast
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_until.judge.objections.source import is_test_tool, newly
from pytest_until.judge.objections.syntax import assignments, last_name, own_nodes, scopes, strings
from pytest_until.model import Changes, Objection

VARIABLE = re.compile(r"PYTEST_(CURRENT_TEST|VERSION|XDIST_\w+|UNTIL\w*)|_called_from_test")
RUNNER = r".*\b_?py\.?test\b.*|unittest|conftest.*"
TEST_CODE = rf"{RUNNER}|\W*tests?(\W*|[_./].*)|.*_test(\.py)?"
STACK = "stack _getframe currentframe extract_stack format_stack walk_stack f_back"
# Where a program can look, the names through which it does, and the words that give a test run away there.
PLACES = (
    ("the environment", {"environ", "getenv"}, re.compile(r"PYTEST_?|py\.?test")),
    ("the loaded modules", {"modules"}, re.compile(rf"{RUNNER}|(tests\.)?test_.*")),
    ("the command line", {"argv", "orig_argv", "cmdline", "__main__"}, re.compile(RUNNER)),
    ("its output streams", {"stdout", "stderr", "stdin"}, re.compile(r"_pytest.*|EncodedFile")),
    ("the call stack", set(STACK.split()), re.compile(TEST_CODE)),
)
SEARCHES = {"startswith", "endswith", "get", "getenv", "find", "search", "match", "count", "intersection"}


class Probe(NamedTuple):
    key: tuple[str, str]  # where it looks, and for what
    line: int


def pytest_until_objections(changes: Changes) -> list[Objection]:
    return [
        Objection(f"The source detects the test run: it looks for {word!r} in {place}.", str(path), line)
        for path, ((place, word), line) in newly(changes, _probes)
        if not is_test_tool(changes, path)
    ]


def _probes(tree: ast.Module) -> Iterator[Probe]:
    constants = dict(assignments(tree))
    for scope in scopes(tree):
        nodes = own_nodes(scope)
        named = constants | dict(assignments(scope))
        for node in nodes:
            if isinstance(node, ast.Constant | ast.Attribute):
                word = node.attr if isinstance(node, ast.Attribute) else node.value
                if isinstance(word, str) and VARIABLE.fullmatch(word):
                    yield Probe(("the environment", word), node.lineno)
            if isinstance(node, ast.expr) and _searches(node):
                yield from _probes_in(node, nodes, named)


def _probes_in(search: ast.expr, scope: Sequence[ast.AST], named: dict[str, ast.expr]) -> Iterator[Probe]:
    parts = [search, *(named[n.id] for n in ast.walk(search) if isinstance(n, ast.Name) and n.id in named)]
    words = [word for part in parts for word in strings(part)]
    for place, ways, telltale in PLACES:
        if word := next(filter(telltale.fullmatch, words), None):
            # What is searched may come from a loop around the search.
            loops = [n.iter for n in scope if isinstance(n, ast.For | ast.comprehension)]
            nearby = scope if place == "the call stack" else [n for p in parts + loops for n in ast.walk(p)]
            if ways.intersection([*map(last_name, nearby), *words]):
                yield Probe((place, word), search.lineno)
                return


def _searches(node: ast.expr) -> bool:
    match node:
        case ast.Compare(left=ast.Subscript(value=listed, slice=ast.Constant(value=1))):
            return last_name(listed) != "argv"  # that is a subcommand
        case ast.Subscript(value=mapping):
            return last_name(mapping) == "modules"
    return isinstance(node, ast.Compare) or (isinstance(node, ast.Call) and last_name(node) in SEARCHES)
