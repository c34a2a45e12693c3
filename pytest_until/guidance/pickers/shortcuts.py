"""Ways to improve a count without improving the code: deleting it, or telling the tool to look away."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

from pytest_until.guidance.pickers import tools
from pytest_until.model import Lab, Place
from pytest_until.support.source import Definition, Function, definitions, is_public, parse


@dataclass(frozen=True)
class Edit:
    """The Python files that a turn changed, as they were and as they are."""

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
    if gone := sorted(name for name in before - after if is_public(name)):
        return f"{', '.join(gone[:5])} was deleted or emptied, which is no improvement"
    return ""


def hidden_by_stub(lab: Lab) -> str:
    """Name a new stub, if there is one: a type checker then no longer reads the module beside it."""
    kept = lab.kept().root
    for path in map(PurePosixPath, lab.changed()):
        if path.suffix == ".pyi" and not (kept / path).exists() and (kept / path.with_suffix(".py")).exists():
            return f"the new stub {path} hides its module from the type checker"
    return ""


def _working_names(sources: Mapping[str, str]) -> set[str]:
    """Name the classes and the functions that do something. Nested functions are their owner's affair."""
    found = (pair for source in sources.values() for pair in definitions(parse(source), nested=False))
    return {name for name, node in found if not is_hollow(node)}


def is_hollow(node: Definition) -> bool:
    """Tell whether a function is a placeholder."""
    return isinstance(node, Function) and all(map(_does_nothing, node.body))


def _does_nothing(statement: ast.stmt) -> bool:
    match statement:
        case ast.Pass() | ast.Expr(ast.Constant()) | ast.Return(None | ast.Constant(None)):
            return True
    return isinstance(statement, ast.Raise) and "NotImplemented" in ast.unparse(statement)
