"""Find the checks in `checks/check_*`, as the start had them. Nothing else in that folder is run."""

import ast
import os
import shlex
from codecs import BOM_UTF8
from collections.abc import Iterator

from pytest_until.checks.commands import Definition
from pytest_until.model import CannotCheck, Check, FunctionCheck, ShellCheck
from pytest_until.support.source import decode
from pytest_until.workspace.trees import Trees

NOT_PROGRAMS = (".md", ".txt", ".rst", ".json", ".toml", ".yaml", ".yml", ".orig", ".bak", ".swp", "~")


def discover(trees: Trees, tree: str) -> Iterator[tuple[Check, Definition | None]]:
    for path in trees.files(tree):
        if not path.startswith("checks/check_") or path.count("/") > 1 or path.lower().endswith(NOT_PROGRAMS):
            continue
        source = decode(trees.content(tree, path) or b"")
        functions = _functions(source, path) if path.endswith(".py") else []
        for name in functions:
            definition = Definition(path, source, function=name)
            yield FunctionCheck(f"{path}::{name}", definition), definition
        if not functions:
            if fault := _fault(path, source, is_executable=trees.is_executable(tree, path)):
                raise CannotCheck(f"{path} {fault}")
            yield ShellCheck(path, _command(path, trees.content(tree, path) or b"")), None


def _fault(path: str, source: str, *, is_executable: bool) -> str:
    """Say why a file cannot be run as a check. The shell would pass an empty one, or one long comment."""
    lacks = "has no check_* function and " if path.endswith(".py") else ""
    if not source.strip():
        return "is empty, so it could never fail"
    if "\r" in source and "\n" not in source:
        return "ends its lines with CR alone; save it with LF"
    if not is_executable:
        return f"{lacks}is not executable; run `chmod +x {shlex.quote(path)}`"
    # A symlink's text is its target, which has no line end.
    return f"{lacks}no #! line" if lacks and "\n" in source and not source.startswith("#!") else ""


def _functions(source: str, path: str) -> list[str]:
    try:
        body = ast.parse(source, path).body
    except (SyntaxError, ValueError) as error:
        raise CannotCheck(f"{path} is not valid Python: {error}") from None
    return [
        node.name
        for node in body
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        and node.name.startswith("check_")
        and len(node.args.args) == len(node.args.defaults)  # one with arguments is a helper
        and None not in node.args.kw_defaults
    ]


def _command(path: str, content: bytes) -> str:
    """The system cannot start a script that was saved with CRLF or a byte order mark; its interpreter can."""
    saved = content.partition(b"\n")[0]
    first_line, name = saved.decode("utf-8-sig", errors="replace").strip(), shlex.quote(path)
    if b"\0" in content or not (saved.startswith(BOM_UTF8) or saved.endswith(b"\r")):
        return name
    interpreter = first_line[2:].strip() if first_line.startswith("#!") else "sh"
    if any(os.path.basename(word).endswith("sh") for word in interpreter.split()):
        skipped = len(BOM_UTF8) * saved.startswith(BOM_UTF8)
        return f"{interpreter} -c \"$(tail -c +{skipped + 1} {name} | tr -d '\\r')\" {name}"
    return f"{interpreter} {name}"
