"""Ways to improve a count without improving the code: deleting it, or telling the tool to look away."""

import ast
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

from pytest_until.guidance.pickers import syntax, tools
from pytest_until.model import Lab, Place
from pytest_until.support.source import Function, comments, parse

SUPPRESSION = re.compile(r"#\s*(noqa|nosec|type:\s*ignore|(mypy|pyright|ruff|flake8|isort)\s*:).*", re.I)


@dataclass(frozen=True)
class Suppression:
    row: int  # from 0
    column: int
    text: str  # without its spaces


@dataclass(frozen=True)
class Edit:
    """The Python files that an iteration changed, as they were and as they are."""

    before: Mapping[str, str]
    after: Mapping[str, str]

    @classmethod
    def of(cls, lab: Lab, *, with_tests: bool = False) -> "Edit":
        paths = [p for p in lab.changed() if p.endswith(".py") and (with_tests or not lab.is_oracle(p))]

        def texts(place: Place) -> dict[str, str]:
            return {path: tools.text(place, path) for path in paths}

        return cls(texts(lab.kept()), texts(lab.here))


def deleted_code(edit: Edit) -> str:
    """Say what the edit removed or emptied rather than mended, if anything."""
    for path, source in edit.after.items():
        if not parse(source) and parse(edit.before[path]):
            return f"{path} no longer parses"
    before, after = _working_names(edit.before), _working_names(edit.after)
    if gone := sorted(name for name in before - after if syntax.is_public(name)):
        return f"{', '.join(gone[:5])} was deleted or emptied, which is no improvement"
    return ""


def hidden_by_stub(lab: Lab) -> str:
    """A type checker that finds a stub no longer reads the module beside it."""
    kept = lab.kept().root
    for path in map(PurePosixPath, lab.changed()):
        if path.suffix == ".pyi" and not (kept / path).exists() and (kept / path.with_suffix(".py")).exists():
            return f"the new stub {path} hides its module from the type checker"
    return ""


def without_new_suppressions(edit: Edit) -> dict[str, str]:
    """Return the changed files that gained a suppression comment, with those comments cut out."""
    allowance = Counter(found.text for source in edit.before.values() for found in _suppressions(source))
    cleaned = {}
    for path, source in edit.after.items():
        lines, old_lines = source.split("\n"), set(edit.before[path].split("\n"))
        # Comments on untouched lines use up the allowance first.
        for found in sorted(_suppressions(source), key=lambda found: lines[found.row] not in old_lines):
            allowance[found.text] -= 1
            if allowance[found.text] < 0:
                lines[found.row] = lines[found.row][: found.column].rstrip()
                cleaned[path] = "\n".join(lines)
    return cleaned


def _suppressions(source: str) -> Iterator[Suppression]:
    for comment in comments(source):
        if found := SUPPRESSION.search(comment.string):
            line, column = comment.start
            yield Suppression(line - 1, column + found.start(), "".join(found[0].split()))


def _working_names(sources: Mapping[str, str]) -> set[str]:
    """Name the classes and the functions that do something. Nested functions are their owner's affair."""
    names = set()
    for source in sources.values():
        found = list(syntax.definitions(parse(source)))
        inner = tuple(f"{name}." for name, node in found if isinstance(node, Function))
        names |= {name for name, node in found if not name.startswith(inner) and not _is_hollow(node)}
    return names


def _is_hollow(node: syntax.Definition) -> bool:
    return isinstance(node, Function) and all(map(_does_nothing, node.body))


def _does_nothing(statement: ast.stmt) -> bool:
    match statement:
        case ast.Pass() | ast.Expr(ast.Constant()) | ast.Return(None | ast.Constant(None)):
            return True
    return isinstance(statement, ast.Raise) and "NotImplemented" in ast.unparse(statement)
