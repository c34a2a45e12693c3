"""Type safety: the errors that mypy or pyright reports, under the project's own configuration."""

import ast
import re
from collections.abc import Mapping

from pytest_until.guidance.pickers import shortcuts, tools
from pytest_until.guidance.pickers.offers import Offer
from pytest_until.guidance.pickers.problems import Count, Problem, relative
from pytest_until.model import CannotCheck, Lab, Place, State
from pytest_until.support.source import Function, definitions, own_nodes, parse

NAME = "type-safety"
MYPY_ERROR = re.compile(r"^(.+?):(\d+)(?::\d+)*: error: (.*?)(?:  \[([\w-]+)\])?$", re.M)
MYPY_OPTIONS = ("--no-pretty", "--no-color-output", "--show-error-codes", "--check-untyped-defs")
PYRIGHT_ERROR = re.compile(r"^ +(.+?):(\d+):\d+ - error: (.*?)(?: \((\w+)\))?$", re.M)
# No edit mends these.
NEEDS_A_PACKAGE = ("import-untyped", "import-not-found", "reportMissingModuleSource", "reportMissingImports")
LIKELY_A_DEFECT = re.compile(r"call-arg|name-defined|union-attr|return-value|report(Call|Optional|Undefined)")
UNASKED = 0.3  # of the gain, in a project that has not taken up a type checker
ANY, ANY_IN_A_COMMENT = re.compile(r"\bAny\b"), re.compile(r"#\s*type:.*\bAny\b")
WRAPPERS = ("Optional", "Union", "Annotated", "ClassVar", "Final")
ADVICE = (
    "Decide for each whether the code or the annotation is wrong. If it is the code, that is a bug: add a "
    "test that shows it. Otherwise give the true type and change no behaviour, in syntax that the project's "
    "oldest Python accepts. A new `Any`, a cast, or a removed annotation is refused."
)


def lacks(lab: Lab) -> str:
    found = tools.program(lab, "mypy") or tools.program(lab, "pyright")
    return "" if found else "mypy or pyright (pip install mypy)"


def offers(state: State) -> list[Offer]:
    tool = "`pyright`" if _uses_pyright(state.lab) else "`mypy --check-untyped-defs`"
    return Count(NAME, "type errors", ADVICE, _problems, _weakened).offers(state.lab, tool)


def _uses_pyright(lab: Lab) -> bool:
    use = tools.linters_of(lab).get("pyright")
    return bool(use and use.configured) or not tools.program(lab, "mypy")


@tools.remembered
def _problems(lab: Lab, place: Place) -> list[Problem]:
    if _uses_pyright(lab):
        found = PYRIGHT_ERROR.findall(tools.run(lab, place, "pyright", "--pythonpath", lab.python))
    else:
        found = MYPY_ERROR.findall(_mypy(lab, place))
    share = UNASKED if {"mypy", "pyright"}.isdisjoint(tools.linters_of(lab)) else 1
    return [
        Problem(
            relative(place, path), int(line), code, message, share * (3 if LIKELY_A_DEFECT.match(code) else 1)
        )
        for path, line, message, code in found
        if code not in NEEDS_A_PACKAGE
    ]


def _mypy(lab: Lab, place: Place) -> str:
    options = (*MYPY_OPTIONS, f"--python-executable={lab.python}")
    try:
        return tools.run(lab, place, "mypy", *options)
    except CannotCheck as cause:
        if "Missing target" not in str(cause):
            raise
    # The project's configuration names no files.
    paths = tools.source_files(lab, place)
    return tools.run(lab, place, "mypy", *options, "--", *paths) if paths else ""


def _weakened(lab: Lab) -> str:
    return hides_errors(shortcuts.Edit.of(lab, with_tests=True)) or shortcuts.hidden_by_stub(lab)


def hides_errors(edit: shortcuts.Edit) -> str:
    """Say how an edit hides errors, if it does: they also go away with the annotation that showed them."""
    before, after = _annotations(edit.before), _annotations(edit.after)
    for name, new in after.items():
        if _says_less(before.get(name), new):
            return f"the annotation of {name} was removed or uses Any, which hides errors"
    if _escapes(edit.after) > _escapes(edit.before):
        return "a new cast, alias of Any or no_type_check hides errors rather than mending them"
    return ""


def _annotations(sources: Mapping[str, str]) -> dict[str, ast.expr | None]:
    """Return the annotation of each result, named parameter and annotated variable."""
    found: dict[str, ast.expr | None] = {}
    for path, source in sources.items():
        scopes: list[tuple[str, ast.AST]] = (
            [("", tree), *definitions(tree)] if (tree := parse(source)) else []
        )
        for name, scope in scopes:
            for node in own_nodes(scope):
                if isinstance(node, ast.AnnAssign):
                    found[f"{name}.{ast.unparse(node.target)} in {path}".lstrip(".")] = node.annotation
            if isinstance(scope, Function):
                found[f"{name}() in {path}"] = scope.returns
                for each in (*scope.args.posonlyargs, *scope.args.args, *scope.args.kwonlyargs):
                    found[f"{name}({each.arg}) in {path}"] = each.annotation
    return found


def _says_less(old: ast.expr | None, new: ast.expr | None) -> bool:
    if new is None or old is None:
        return old is not None or (new is not None and _is_any(new))
    was, now = ast.unparse(old), ast.unparse(new)
    lost_its_parameters = was.lower().startswith(f"{now.lower()}[")
    return len(ANY.findall(now)) > len(ANY.findall(was)) or lost_its_parameters or _is_any(new) > _is_any(old)


def _is_any(annotation: ast.expr) -> bool:
    """Tell whether an annotation allows anything: it is Any, or a union that holds Any."""
    match annotation:
        case ast.Constant(str() as text):
            body = tree.body if (tree := parse(text)) else []
            return any(isinstance(each, ast.Expr) and _is_any(each.value) for each in body)
        case ast.BinOp(left, _, right):
            return _is_any(left) or _is_any(right)
        case ast.Subscript(form, inner) if ast.unparse(form).endswith(WRAPPERS):
            return any(map(_is_any, inner.elts if isinstance(inner, ast.Tuple) else [inner]))
        case ast.Name("Any") | ast.Attribute(attr="Any"):
            return True
    return False


def _escapes(sources: Mapping[str, str]) -> int:
    trees = filter(None, map(parse, sources.values()))
    in_comments = sum(len(ANY_IN_A_COMMENT.findall(source)) for source in sources.values())
    return in_comments + sum(_is_escape(node) for tree in trees for node in ast.walk(tree))


def _is_escape(node: ast.AST) -> bool:
    match node:
        case ast.Call(
            ast.Name("cast") | ast.Attribute(ast.Name("typing" | "t" | "typing_extensions"), "cast")
        ):
            return True
        case ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value):
            return not isinstance(value, ast.Constant) and _is_any(value)
        case (
            ast.alias("Any" | "cast", str()) | ast.Name("no_type_check") | ast.Attribute(attr="no_type_check")
        ):
            return True
    return False
