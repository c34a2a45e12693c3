"""Find the project's files that define hooks, and cut from each what its hooks do not need.

A conftest often imports the code under test, which may be broken, slow to import, or the very
change that is about to be judged.
"""

import ast
import os
import re
from collections.abc import Iterable, Iterator, Sequence

from pytest_until.checks.layout import folders_of
from pytest_until.model import UsageError
from pytest_until.support.source import span
from pytest_until.workspace.trees import Trees

PREFIX = "pytest_until_"
NEVER_COLLECTED = re.compile(r"(^|/)(\.[^./]|(build|dist|node_modules|venv)/)")


def conftests(trees: Trees, tree: str) -> list[str]:
    """Outermost first, as pytest loads them."""
    found = [path for path in trees.files(tree) if path == "conftest.py" or path.endswith("/conftest.py")]
    return sorted((path for path in found if not path.startswith("../")), key=lambda path: path.count("/"))


def is_for_the_tests(conftest: str, test_paths: Sequence[str]) -> bool:
    folder = os.path.dirname(conftest)
    if not folder or re.match(r"test[^/]*(/|$)", folder):
        return True
    if not test_paths:
        return not NEVER_COLLECTED.search(conftest)
    above = {"."} | set(folders_of(conftest))
    return any(path in above or folder in folders_of(path) for path in map(os.path.normpath, test_paths))


def plugin_names(conftest_texts: Iterable[str], args: Sequence[str]) -> Iterator[str]:
    """Yield the modules that `pytest_plugins` and `-p` name."""
    for text in conftest_texts:
        for listed in re.findall(
            r"^pytest_plugins\b[^=\n]*=\s*(\[[^\]]*\]|\([^)]*\)|.*)", text, re.MULTILINE
        ):
            yield from re.findall(r"[\"']([\w.]+)[\"']", listed)
    yield from re.findall(r"(?:^| )-p ?([\w.]+)(?= |$)", " ".join(args))


def only_hooks(source: str, path: str) -> str:
    """Blank out the definitions and imports that no hook reaches. Line numbers stay."""
    try:
        body = ast.parse(source, path).body
    except (SyntaxError, ValueError) as error:
        raise UsageError(f"{path} is not valid Python: {error}") from None
    optional = {
        node: names for node in body if (names := _defines(node)) and not any(PREFIX in n for n in names)
    }
    needed = [node for node in body if node not in optional]
    for node in needed:  # grows as uses are found
        used = {name.id for name in ast.walk(node) if isinstance(name, ast.Name)}
        reached = [other for other, names in optional.items() if names & used]
        needed += reached
        for other in reached:
            del optional[other]
    lines = source.replace("\r\n", "\n").split("\n")
    shared = {line for node in needed for line in span(node, decorated=True)}
    for node in optional:
        if shared.isdisjoint(span(node, decorated=True)):
            for line in span(node, decorated=True):
                lines[line - 1] = ""
    return "\n".join(lines)


def _defines(node: ast.stmt) -> set[str]:
    """Return the names that a statement only binds; none if it may do more."""
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            registers = [
                d
                for d in node.decorator_list
                if not re.search("fixture|hookimpl|dataclass|contextmanager", ast.unparse(d))
            ]
            return set() if registers else {node.name}
        case ast.ImportFrom(module="__future__") | ast.ImportFrom(names=[ast.alias(name="*")]):
            return set()
        case ast.Import() | ast.ImportFrom():
            return {(alias.asname or alias.name).partition(".")[0] for alias in node.names}
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return {name}
    return set()
