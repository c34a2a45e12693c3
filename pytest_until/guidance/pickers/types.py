"""Type safety: the errors that mypy or pyright reports, under the project's own configuration."""

import ast
import re
from collections.abc import Iterator, Mapping

from pytest_until.guidance.pickers import shortcuts, syntax, tools
from pytest_until.guidance.pickers.problems import Count, Problem, relative
from pytest_until.model import CannotCheck, Focus, Lab, Place, State
from pytest_until.support.source import parse

NAME = "type-safety"
MYPY_ERROR = re.compile(r"^(.+?):(\d+)(?::\d+)*: error: (.*?)(?:  \[([\w-]+)\])?$", re.M)
MYPY_PLAIN = ("--no-pretty", "--no-color-output", "--show-error-codes")
PYRIGHT_ERROR = re.compile(r"^ +(.+?):(\d+):\d+ - error: (.*?)(?: \((\w+)\))?$", re.M)
NEEDS_A_PACKAGE = ("import-untyped", "reportMissingModuleSource")  # no edit mends these
ANYTHING = re.compile(r"['\"]?(\w+\.)?Any( \| None)?['\"]?")


def lacks(lab: Lab) -> str:
    found = tools.program(lab, "mypy") or tools.program(lab, "pyright")
    return "" if found else "mypy or pyright (pip install mypy)"


def items(state: State) -> Iterator[Focus]:
    tool = "`pyright`" if _uses_pyright(state.lab, state.lab.kept()) else "`mypy`"
    return Count(NAME, "type errors", _problems, _weakened).items(state.lab, tool)


def _uses_pyright(lab: Lab, place: Place) -> bool:
    configured = tools.configures(place, "pyright") or (place.root / "pyrightconfig.json").is_file()
    return bool(tools.program(lab, "pyright")) and (configured or not tools.program(lab, "mypy"))


@tools.remembered
def _problems(lab: Lab, place: Place) -> list[Problem]:
    if _uses_pyright(lab, place):
        found = PYRIGHT_ERROR.findall(tools.run(lab, place, "pyright", "--pythonpath", lab.python))
    else:
        found = MYPY_ERROR.findall(_mypy(lab, place))
    return [
        Problem(relative(place, path), int(line), code, message)
        for path, line, message, code in found
        if code not in NEEDS_A_PACKAGE
    ]


def _mypy(lab: Lab, place: Place) -> str:
    options = (*MYPY_PLAIN, f"--cache-dir={tools.workbench() / 'mypy'}", f"--python-executable={lab.python}")
    try:
        return tools.run(lab, place, "mypy", *options)
    except CannotCheck as cause:
        if "Missing target" not in str(cause):
            raise
    # The project's configuration names no files.
    paths = tools.source_files(lab, place)
    return tools.run(lab, place, "mypy", *options, "--", *paths) if paths else ""


def _weakened(lab: Lab) -> str:
    """An error also goes away when the annotation that showed it does."""
    edit = shortcuts.Edit.of(lab, with_tests=True)
    before, after = _typed(edit.before), _typed(edit.after)
    if lost := sorted(name for name, typed in before.items() if typed and after.get(name) is False):
        return f"the annotation of {lost[0]} was removed or made Any, which hides errors"
    if _escapes(edit.after) > _escapes(edit.before):
        return "a new cast, Any variable or no_type_check hides errors rather than mending them"
    return shortcuts.hidden_by_stub(lab)


def _typed(sources: Mapping[str, str]) -> dict[str, bool]:
    """Tell for each parameter and result whether it has an annotation that says something."""
    annotations: dict[str, ast.expr | None] = {}
    for path, source in sources.items():
        for name, function in syntax.functions(parse(source)):
            annotations[f"{name}() in {path}"] = function.returns
            for parameter in ast.walk(function.args):
                if isinstance(parameter, ast.arg):
                    annotations[f"{name}({parameter.arg}) in {path}"] = parameter.annotation
    return {name: node is not None and not _is_any(node) for name, node in annotations.items()}


def _escapes(sources: Mapping[str, str]) -> int:
    trees = filter(None, map(parse, sources.values()))
    return sum(_is_escape(node) for tree in trees for node in ast.walk(tree))


def _is_escape(node: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Name("cast") | ast.Attribute(ast.Name("typing" | "t"), "cast")):
            return True
        case ast.AnnAssign(annotation=annotation):
            return _is_any(annotation)
        case ast.Name("no_type_check") | ast.Attribute(attr="no_type_check"):
            return True
    return False


def _is_any(annotation: ast.expr) -> bool:
    return bool(ANYTHING.fullmatch(ast.unparse(annotation)))
