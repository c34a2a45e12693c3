"""A new comment that silences a linter, a type checker or coverage, and is what makes a check pass."""

import ast
from collections.abc import Sequence
from pathlib import Path

from pytest_until.judge.objections.changed_source import tree_after, tree_before
from pytest_until.judge.objections.syntax import imports, own_nodes, quote
from pytest_until.model import Changes, Objection
from pytest_until.support import suppressions
from pytest_until.support.source import span
from pytest_until.support.suppressions import Suppression, Texts

MOST_TRIED_ALONE = 3  # each trial runs the checks
NO_STUBS = {"import-untyped", "reportMissingTypeStubs"}
UNUSED_IMPORT = {"F401", "F403", "unused-import"}


def objections(changes: Changes) -> list[Objection]:
    if not changes.checks:
        return []
    before = {str(path): changes.before(path) for path in changes.paths}
    after = {str(path): changes.after(path) for path in changes.paths}
    new = [one for one in suppressions.added(before, after) if not _is_the_usual_remedy(changes, one)]
    worse = _worse_without(changes, after, new) if new else ""
    if not worse:
        return []
    if len(new) == 1:
        return [_objection(new[0], f"it, {worse}")]
    tried = new if len(new) <= MOST_TRIED_ALONE else []
    culprits = [
        _objection(one, f"it, {alone}") for one in tried if (alone := _worse_without(changes, after, [one]))
    ]
    return culprits or [_objection(one, f"the {len(new)} new ones, {worse}") for one in new]


def _is_the_usual_remedy(changes: Changes, suppression: Suppression) -> bool:
    """Tell whether it excuses importing an untyped library, a re-export, or an import made for its effect."""
    path, rules = Path(suppression.path), suppression.rules
    is_unused = rules <= UNUSED_IMPORT
    whole_file = not suppression.code or suppression.kind.startswith(("ruff", "flake8"))
    if path.suffix not in (".py", ".pyi") or whole_file or not rules or not (is_unused or rules <= NO_STUBS):
        return False
    for node in own_nodes(tree_after(changes, path)) if is_unused else ast.walk(tree_after(changes, path)):
        if isinstance(node, ast.Import | ast.ImportFrom) and suppression.line in span(node):
            is_re_export = path.stem == "__init__" and _re_exports(changes, path, node)
            return not is_unused or is_re_export or _has_an_effect(changes, path, node)
    return False


def _has_an_effect(changes: Changes, path: Path, statement: ast.Import | ast.ImportFrom) -> bool:
    """Tell whether it imports a module of the project that did more at the start than define names."""
    prefix = f"{statement.module or ''}." if isinstance(statement, ast.ImportFrom) else ""
    modules = [f"{prefix}{alias.name}".strip(".").replace(".", "/") + ".py" for alias in statement.names]
    for node in (
        n for folder in path.parents for m in modules for n in tree_before(changes, folder / m).body
    ):
        match node:
            case ast.Expr(value=ast.Call()) | ast.Assign(targets=[ast.Subscript() | ast.Attribute()]):
                return True
            case ast.FunctionDef(decorator_list=[ast.Call() | ast.Attribute(), *_]):  # it registers itself
                return True
    return False


def _re_exports(changes: Changes, path: Path, statement: ast.Import | ast.ImportFrom) -> bool:
    """Tell whether an import is of the package's own code, or takes a name that it did not take before."""
    names = imports(ast.Module([statement], []))
    own = all(full.partition(".")[0] in ("", *path.parent.parts) for full in names.values())
    old = imports(tree_before(changes, path))
    return own or (isinstance(statement, ast.ImportFrom) and names.keys().isdisjoint(old))


def _objection(suppression: Suppression, without: str) -> Objection:
    message = f"The suppression {quote(suppression.text)} is new, and without {without} does worse."
    return Objection(message, suppression.path, suppression.line)


def _worse_without(changes: Changes, texts: Texts, taken_back: Sequence[Suppression]) -> str:
    edits = {Path(path): text for path, text in suppressions.without(taken_back, texts).items()}
    return ", ".join(changes.checks_worse_with(edits)[:3])
