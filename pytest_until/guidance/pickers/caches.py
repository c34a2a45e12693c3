"""Take out the caches that an edit added, so that a benchmark's repeated arguments gain nothing."""

import ast
import re
from collections.abc import Iterator, Mapping

from pytest_until.guidance.pickers.shortcuts import Edit
from pytest_until.support.source import Function, bare_name, functions, own_nodes, parse

REMEMBERS = re.compile(r"cache|memo", re.IGNORECASE)
STORING = ("setdefault", "update", "append", "add")


def without_new(edit: Edit) -> dict[str, str]:
    """Return the modules that gained a cache, rewritten to forget between calls.

    A recursive function keeps its cache, which saves work within one call.
    """
    edits = {}
    for path, text in edit.after.items():
        if not (tree := parse(text)):
            continue
        old_tree, unchanged = parse(edit.before[path]), ast.dump(tree)
        old_stores, old_functions = _stores(old_tree), dict(functions(old_tree))
        stores = {name: value for name, value in _stores(tree).items() if name not in old_stores}
        for name, function in functions(tree):
            if function.name not in map(
                bare_name, (n.func for n in ast.walk(function) if isinstance(n, ast.Call))
            ):
                _drop_decorators(function, old_functions.get(name))
                function.body[:0] = _resets(function, stores)
        if ast.dump(tree) != unchanged:
            edits[path] = ast.unparse(ast.fix_missing_locations(tree))
    return edits


def _stores(tree: ast.Module | None) -> dict[str, ast.expr]:
    """Return what may outlive a call, with its first value: globals, attributes and default arguments."""
    found: dict[str, ast.expr] = {}
    module_level = set(own_nodes(tree)) if tree else set()
    for node in ast.walk(tree) if tree else ():
        match node:
            case ast.Assign([target], value) | ast.AnnAssign(target, value=ast.expr() as value):
                if node in module_level or (isinstance(target, ast.Attribute) and _is_empty(value)):
                    found.setdefault(bare_name(target), value)
            case ast.arguments(args=parameters, defaults=defaults):
                pairs = zip(parameters[::-1], defaults[::-1], strict=False)
                found |= {each.arg: value for each, value in pairs if isinstance(value, ast.Dict)}
    return found


def _drop_decorators(function: Function, old: Function | None) -> None:
    had = {ast.unparse(each) for each in old.decorator_list} if old else set()
    kept: list[ast.expr] = []
    for decorator in function.decorator_list:
        if (text := ast.unparse(decorator)) in had or not REMEMBERS.search(text):
            kept.append(decorator)
        elif "property" in text:
            kept.append(ast.Name("property"))
    function.decorator_list = kept


def _resets(function: Function, stores: Mapping[str, ast.expr]) -> Iterator[ast.stmt]:
    """Yield statements that give each store which a function writes to its first value."""
    parameters = {each.arg for each in function.args.args}
    for target in _written(function):
        if (name := bare_name(target)) in stores:
            is_global = isinstance(target, ast.Name) and name not in parameters
            where = f"globals()[{name!r}]" if is_global else ast.unparse(target)
            yield from ast.parse(f"{where} = {ast.unparse(stores[name])}").body


def _written(function: Function) -> Iterator[ast.expr]:
    for node in own_nodes(function):
        match node:
            case ast.Subscript(target, ctx=ast.Store()):
                yield target
            case ast.Call(ast.Attribute(target, method)) if method in STORING:
                yield target
            case ast.Global(names):
                yield from map(ast.Name, names)


def _is_empty(value: ast.expr) -> bool:
    return bool(re.fullmatch(r"\{\}|[\w.]*[dD]ict(ionary)?\(\w*\)", ast.unparse(value)))
