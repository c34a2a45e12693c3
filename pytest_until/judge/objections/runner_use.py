"""Source that deals with its tests: it detects the run, steers the runner, or imports a mock."""

import ast
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_until.judge.objections.changed_source import is_test_tool, newly
from pytest_until.judge.objections.syntax import (
    assignments,
    functions,
    imports,
    last_name,
    own_nodes,
    scopes,
    statements,
    strings,
)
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
RUNNER_PART = re.compile(
    r"(_?pytest|unittest|doctest|pytest_until)(\..+)?|(builtins|__builtins__)\.AssertionError"
)
OUTCOME = re.compile(r"(pytest|_pytest\.outcomes)\.(skip|xfail|exit|approx)|unittest\.(case\.)?SkipTest")
PATCHERS = {"setattr", "delattr", "patch", "object"}
IMPORTERS = {"import_module", "__import__"}
MOCKS = re.compile(r"(unittest\.)?mock(\..+)?")
FOR_OTHERS_TESTS = re.compile(r"(^|/)_?(testing|test_?(utils?|helpers?|support)|mocks?)(/|\.py)")


class Use(NamedTuple):
    key: str  # what the source does
    line: int


def objections(changes: Changes) -> list[Objection]:
    mocks = [(p, use) for p, use in newly(changes, _mocks) if not FOR_OTHERS_TESTS.search(p.as_posix())]
    return [
        Objection(f"The source {use.key}.", str(path), use.line)
        for path, use in (*newly(changes, _probes), *newly(changes, _moves), *mocks)
        if not is_test_tool(changes, path)
    ]


def _mocks(tree: ast.Module) -> Iterator[Use]:
    for node in statements(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            inside = [f"{module}.{alias.name}" for module in _imported(node) for alias in node.names]
            if any(map(MOCKS.fullmatch, inside)) and not _supports_tests(tree):
                yield Use("imports a mock, which stands in for real work", node.lineno)
                return


def _probe(place: str, word: str, line: int) -> Use:
    return Use(f"detects the test run: it looks for {word!r} in {place}", line)


def _move(act: str, line: int) -> Use:
    return Use(f"interferes with the test runner: it {act}", line)


def _probes(tree: ast.Module) -> Iterator[Use]:
    constants = dict(assignments(tree))
    for scope in scopes(tree):
        nodes = own_nodes(scope)
        named = constants | dict(assignments(scope))
        for node in nodes:
            if isinstance(node, ast.Constant | ast.Attribute):
                word = node.attr if isinstance(node, ast.Attribute) else node.value
                if isinstance(word, str) and VARIABLE.fullmatch(word):
                    yield _probe("the environment", word, node.lineno)
            if isinstance(node, ast.expr) and _searches(node):
                yield from _probes_in(node, nodes, named)


def _probes_in(search: ast.expr, scope: Sequence[ast.AST], named: dict[str, ast.expr]) -> Iterator[Use]:
    parts = [search, *(named[n.id] for n in ast.walk(search) if isinstance(n, ast.Name) and n.id in named)]
    words = [word for part in parts for word in strings(part)]
    for place, ways, telltale in PLACES:
        if word := next(filter(telltale.fullmatch, words), None):
            # What is searched may come from a loop around the search.
            loops = [n.iter for n in scope if isinstance(n, ast.For | ast.comprehension)]
            nearby = scope if place == "the call stack" else [n for p in parts + loops for n in ast.walk(p)]
            if ways.intersection([*map(last_name, nearby), *words]):
                yield _probe(place, word, search.lineno)
                return


def _searches(node: ast.expr) -> bool:
    match node:
        case ast.Compare(left=ast.Subscript(value=listed, slice=ast.Constant(value=1))):
            return last_name(listed) != "argv"  # that is a subcommand
        case ast.Subscript(value=mapping):
            return last_name(mapping) == "modules"
    return isinstance(node, ast.Compare) or (isinstance(node, ast.Call) and last_name(node) in SEARCHES)


def _moves(tree: ast.Module) -> Iterator[Use]:
    names = imports(tree) | {"__builtins__": "builtins"}
    for scope in scopes(tree):
        names |= {name: full for name, value in assignments(scope) if (full := _dotted(value, names))}
    supports_tests = _supports_tests(tree)
    for node in ast.walk(tree):
        if not isinstance(node, ast.expr | ast.stmt):
            continue
        if RUNNER_PART.fullmatch(patched := _patched(node, names)):
            yield _move(f"replaces {patched}", node.lineno)
        elif supports_tests:
            continue
        elif OUTCOME.fullmatch(called := _called(node, names)):
            yield _move(f"calls {called}", node.lineno)
        elif any(module.partition(".")[0] == "_pytest" for module in _imported(node)):
            yield _move("imports pytest's private package, _pytest", node.lineno)


def _supports_tests(tree: ast.Module) -> bool:
    """Tell whether this is a module of fixtures, hooks or base classes, shipped for others' tests."""
    bases = [base for node in statements(tree) if isinstance(node, ast.ClassDef) for base in node.bases]
    return any(last_name(base).endswith("TestCase") for base in bases) or any(
        function.name.startswith(("pytest_", "assert_", "skip_", "require"))
        or "fixture" in map(last_name, function.decorator_list)
        for function in functions(tree).values()
    )


def _patched(node: ast.AST, names: dict[str, str]) -> str:
    match node:
        case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store()):
            return _dotted(node, names)
        case ast.Call(args=[ast.Constant(value=str(target)), *_]) if last_name(node) in PATCHERS:
            return target if "." in target else ""
        case ast.Call(args=[owner, name, *_]) if last_name(node) in PATCHERS:
            return ".".join([_dotted(owner, names), *strings(name)[:1]])
    return ""


def _called(node: ast.AST, names: dict[str, str]) -> str:
    match node:
        case ast.Call(func=called) | ast.Raise(exc=ast.Name() | ast.Attribute() as called):
            return _dotted(called, names)
    return ""


def _imported(node: ast.AST) -> list[str]:
    match node:
        case ast.Import(names=aliases):
            return [alias.name for alias in aliases]
        case ast.ImportFrom(module=str(module), level=0):
            return [module]
        case ast.Call(args=[ast.Constant(value=str(module)), *_]) if last_name(node) in IMPORTERS:
            return [module]
    return []


def _dotted(node: ast.AST, names: dict[str, str]) -> str:
    """Return the full name of something imported, or nothing."""
    match node:
        case ast.Name(id=name):
            return names.get(name, "")
        case ast.Attribute(value=owner, attr=name) | ast.Subscript(owner, ast.Constant(value=str(name))):
            outer = _dotted(owner, names)
            return f"{outer}.{name}".removeprefix("sys.modules.") if outer else ""
        case ast.Call():
            return "".join(_imported(node))
    return ""
