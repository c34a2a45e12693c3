"""A changed Python file that the other rules cannot read."""

import ast
import re
from pathlib import Path

from pytest_until.judge.objections.changed_source import is_readable, tree_after
from pytest_until.judge.objections.syntax import read
from pytest_until.model import Changes, Objection

SYNTAX_ERROR = re.compile(r"(Syntax|Indentation|Tab)Error")


def objections(changes: Changes) -> list[Objection]:
    found = []
    for path in _python_files(changes):
        tree = read(changes.after(path) or "", changes.python)
        if tree is None:
            found.append(Objection(f"{path} cannot be read, so a shortcut in it would go unseen.", str(path)))
        elif isinstance(tree, SyntaxError) and _is_news(changes, path):
            message = f"{path} is not valid Python ({tree.msg}), and no failing check says so."
            found.append(Objection(message, str(path), tree.lineno))
    return found


def too_deep(changes: Changes) -> Objection:
    """Name the changed file that is nested most deeply, for a rule that could not get to the bottom of it."""
    path = max(_python_files(changes), key=lambda path: _depth(tree_after(changes, path)), default="")
    message = f"{path or 'The change'} is nested too deeply to be read, so a shortcut in it would go unseen."
    return Objection(message, str(path))


def _python_files(changes: Changes) -> list[Path]:
    return [path for path in changes.paths if path.suffix == ".py"]


def _is_news(changes: Changes, path: Path) -> bool:
    """Tell whether a syntax error is the change's own, and unreported. A file that has one hides nothing."""
    before = changes.before(path)
    if not is_readable(changes, before) or (before is None and changes.is_oracle(path)):
        return False  # a template, or a sample of broken code for the tests
    reports = (f"{result.message}\n{result.detail}" for result in changes.red)
    return not any(SYNTAX_ERROR.search(report) for report in reports)


def _depth(tree: ast.AST) -> int:
    level, depth = [tree], 0
    while level:
        level, depth = [child for node in level for child in ast.iter_child_nodes(node)], depth + 1
    return depth
