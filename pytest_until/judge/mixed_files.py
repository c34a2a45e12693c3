"""Files that are part oracle and part source: put the start's oracle into the new file.

A newer Python may run this module, so at import it needs only the standard library.
"""

import ast
import configparser
import io
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

# These tables say how to build the project, not what its checks mean.
PACKAGING = ("poetry", "setuptools", "setuptools_scm", "hatch", "flit", "pdm", "uv", "maturin")
# Doctest names a test after its key in the module. The key here spells the name of a function that was
# moved or renamed, and hashes differently, so that it does not replace what is now imported under it.
HOMELESS_DOCTESTS = """
for _until_name, _until_text in {!r}.items():
    def _until_holder(): ...
    _until_holder.__doc__ = _until_text
    globals()[type("Name", (str,), dict(__hash__=object.__hash__))(_until_name)] = _until_holder
del _until_holder
"""
Scope = ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef


def pyproject(old: str, new: str) -> str:
    """Only `[tool]` is oracle."""
    try:
        before, after = tomllib.loads(old), tomllib.loads(new)
    except tomllib.TOMLDecodeError:
        return old
    tools = {name: table for name, table in before.get("tool", {}).items() if name not in PACKAGING}
    tools |= {name: table for name, table in after.get("tool", {}).items() if name in PACKAGING}
    if tools == after.get("tool", {}):
        return new
    import tomli_w

    return tomli_w.dumps(after | {"tool": tools})


def setup_cfg(old: str, new: str) -> str:
    before, after, merged = (configparser.ConfigParser(interpolation=None, strict=False) for _ in range(3))
    try:
        before.read_string(old)
        after.read_string(new)
    except configparser.Error:
        return old
    for parser, packaging in ((after, True), (before, False)):
        for name in parser.sections():
            if name.startswith(("metadata", "options", "egg_info")) == packaging:
                merged[name] = parser[name]
    if merged == after:
        return new
    merged.write(text := io.StringIO())
    return text.getvalue()


@lru_cache(maxsize=16)
def module(old: str, new: str, with_tests: bool) -> str | None:
    """Put back the doctests, and `with_tests` the test functions that stand beside the source.

    Return None if this Python cannot read both texts.
    """
    with suppress(SyntaxError, ValueError, RecursionError):
        before, after = ast.parse(old), ast.parse(new)
        old_tests, new_tests = (
            list(filter(_is_test, tree.body)) if with_tests else [] for tree in (before, after)
        )
        if differs := list(map(ast.dump, old_tests)) != list(map(ast.dump, new_tests)):
            after.body = [node for node in after.body if not _is_test(node)] + old_tests
        scopes, homeless = dict(_scopes(after)), {}
        for name, scope in _scopes(before):
            examples = _examples(scope)
            if name in scopes and examples and examples != _examples(scopes[name]):
                has_docstring, differs = ast.get_docstring(scopes[name]) is not None, True
                scopes[name].body[:has_docstring] = scope.body[:1]
            elif examples and name not in scopes and not _is_test(scope):
                homeless[name.strip(".")] = ast.get_docstring(scope)
        if homeless:
            after.body += ast.parse(HOMELESS_DOCTESTS.format(homeless)).body
        return ast.unparse(after) if differs or homeless else new
    return None


def _is_test(node: ast.AST) -> bool:
    bases = [ast.unparse(base) for base in getattr(node, "bases", ())]
    return getattr(node, "name", "").lower().startswith("test") or any("TestCase" in base for base in bases)


def _examples(scope: Scope) -> str:
    return "".join((ast.get_docstring(scope) or "").partition(">>>")[1:])


def _scopes(node: Any, name: str = "") -> Iterator[tuple[str, Scope]]:
    if isinstance(node, Scope):
        # A property's setter shares its name.
        role = [
            d.attr
            for d in getattr(node, "decorator_list", ())
            if getattr(d, "attr", "") in ("setter", "deleter")
        ]
        name = ".".join([name, getattr(node, "name", ""), *role])
        yield name, node
    for child in ast.iter_child_nodes(node):
        # Doctest does not look inside functions.
        if not isinstance(child, ast.expr) and not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield from _scopes(child, name)
