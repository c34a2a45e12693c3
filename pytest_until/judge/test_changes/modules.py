"""Read a test module as definitions that mention each other, and find those that an edit reaches."""

import ast
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

from pytest_until.support.nodeids import file_of, name_in_module
from pytest_until.support.source import Function, is_docstring, lines_of, parse, span
from pytest_until.workspace.trees import Trees

Import = ast.Import | ast.ImportFrom
# pytest and unittest look these up by name, for every test of the module.
SPECIAL = re.compile(
    r"pytest(mark|_\w+)|(set_?up|tear_?down)(_?module|_function)?|__\w+__|collect_ignore\w*", re.I
)
REFLECTION = {"globals", "locals", "vars", "exec", "eval", "modules", "_getframe", "currentframe"}
LOOSE = ""  # the name of statements that define nothing, and so are there for their effect


def mentions(*nodes: ast.AST) -> set[str]:
    """Collect the names that code may refer to. Fixtures are asked for by parameters and by strings."""
    found: set[str] = set()
    for node in (inner for outer in nodes for inner in ast.walk(outer)):
        match node:
            case ast.Name(id=name) | ast.Attribute(attr=name) | ast.arg(arg=name):
                found.add(name)
            case ast.Constant(value=str(text)) if text.isidentifier():
                found.add(text)
            case ast.alias(name=dotted) | ast.ImportFrom(module=str(dotted)):
                found.update(dotted.split("."))
    return found


def statements(body: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    """Yield a block's statements without its docstring, and with one import for each name."""
    for node in body:
        if isinstance(node, ast.Import):
            yield from (ast.copy_location(ast.Import([alias]), node) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (
                ast.copy_location(ast.ImportFrom(node.module, [a], node.level), node) for a in node.names
            )
        elif not is_docstring(node):
            yield node


def name_of(node: ast.stmt) -> str:
    """Return the one name that a statement defines, or LOOSE."""
    match node:
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            return name
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return name
        case ast.ImportFrom(module="__future__") | ast.ImportFrom(names=[ast.alias(name="*")]):
            return LOOSE
        case ast.Import(names=[alias]) | ast.ImportFrom(names=[alias]):
            return alias.asname or alias.name.partition(".")[0]
    return LOOSE


def root_of(node: ast.AST) -> str:
    """Return the name that a chain of attributes, items and calls begins with."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""


def writes_into(code: ast.AST, names: Collection[str]) -> bool:
    """Tell whether code sets or deletes an attribute or an item of one of these names."""
    return any(
        isinstance(node, ast.Attribute | ast.Subscript)
        and not isinstance(node.ctx, ast.Load)
        and root_of(node) in names
        for node in ast.walk(code)
    )


def imports_in(*code: ast.AST) -> list[Import]:
    """List the imports at any depth, one for each name."""
    imports = (node for part in code for node in ast.walk(part) if isinstance(node, Import))
    return [node for node in statements(imports) if isinstance(node, Import)]


def imported_names(*code: ast.AST) -> set[str]:
    return set(map(name_of, imports_in(*code)))


def is_test(node: ast.stmt) -> bool:
    return isinstance(node, Function) and node.name.startswith("test") and not is_fixture(node)


def is_fixture(node: ast.stmt) -> bool:
    return isinstance(node, Function) and any(
        "fixture" in name and name != "usefixtures" for name in _marks(node)
    )


def is_automatic(node: ast.stmt) -> bool:
    """Tell whether pytest applies a definition to tests that never mention it."""
    keywords = (k for mark in getattr(node, "decorator_list", ()) for k in getattr(mark, "keywords", ()))
    return bool(SPECIAL.fullmatch(name_of(node))) or any(k.arg in ("autouse", "name") for k in keywords)


def _marks(node: Function) -> set[str]:
    return mentions(*(getattr(mark, "func", mark) for mark in node.decorator_list))


def _run_at_import(node: ast.stmt) -> list[ast.AST]:
    if isinstance(node, Function):
        return [*node.decorator_list, *node.args.defaults, *filter(None, node.args.kw_defaults)]
    if isinstance(node, ast.ClassDef):
        inner = (part for member in node.body for part in _run_at_import(member))
        return [
            *node.decorator_list,
            *node.keywords,
            *(b for b in node.bases if isinstance(b, ast.Call)),
            *inner,
        ]
    return [] if isinstance(node, Import) else [node]


class Module:
    """Definitions by name. A test method is one of its own, as `Class::test`; the rest is its class's."""

    def __init__(self, text: str) -> None:
        tree = parse(text)
        self.is_readable, self._lines = tree is not None, lines_of(text)
        self.body = list(statements(tree.body)) if tree else []
        self.definitions: dict[str, list[ast.stmt]] = defaultdict(list)
        for node in self.body:
            if isinstance(node, ast.ClassDef):
                self._add_class(node)
            else:
                self.definitions[name_of(node)].append(node)
        self.definitions = dict(self.definitions)
        self._mentions: dict[str, set[str]] = {}

    def _add_class(self, node: ast.ClassDef) -> None:
        members = list(statements(node.body))
        shell = ast.ClassDef(**{name: getattr(node, name) for name in node._fields})
        shell.body = [member for member in members if not is_test(member)]
        self.definitions[node.name].append(ast.copy_location(shell, node))
        for member in filter(is_test, members):
            self.definitions[f"{node.name}::{name_of(member)}"].append(member)

    def source(self, name: str) -> list[str]:
        """Return a definition's lines, with its decorators."""
        spans = (span(node, decorated=True) for node in self.definitions.get(name, ()))
        return [line for numbers in spans for line in self._lines[numbers[0] - 1 : numbers[-1]]]

    def code(self, name: str) -> list[str]:
        """Return a definition in a form that ignores its layout and comments."""
        return [ast.dump(node) for node in self.definitions.get(name, ())]

    def mentioned_by(self, name: str) -> set[str]:
        if name not in self._mentions:
            self._mentions[name] = mentions(*self.definitions.get(name, ())) | {name.partition("::")[0]}
        return self._mentions[name]

    def reach(self, *names: str) -> set[str]:
        """Collect all that these definitions mention, at first hand or through others."""
        found, waiting = set(names), list(names)
        while waiting:
            more = self.mentioned_by(waiting.pop()) - found
            found |= more
            waiting += more & self.definitions.keys()
        return found

    @property
    def tests(self) -> list[str]:
        return [name for name, nodes in self.definitions.items() if is_test(nodes[-1])]

    @property
    def imports(self) -> list[Import]:
        return [node for node in self.body if isinstance(node, Import)]


@lru_cache(16)
def read(text: str | None) -> Module:
    return Module(text or "")


def at(trees: Trees, tree: str, path: str) -> Module:
    """Read a file of a tree. One that is not there, or is not Python, is empty."""
    return read(trees.text(tree, path) if path.endswith(".py") else None)


def line_of(trees: Trees, tree: str, nodeid: str) -> int | None:
    nodes = at(trees, tree, file_of(nodeid)).definitions.get(name_in_module(nodeid))
    return nodes[-1].lineno if nodes else None


@dataclass(frozen=True)
class Edit:
    """Two versions of one module. One that is not there is empty."""

    old: Module
    new: Module

    @cached_property
    def changed(self) -> set[str]:
        """Name the definitions that were added, removed or rewritten."""
        old, new = self.old, self.new
        return {
            name
            for name in {*old.definitions, *new.definitions}
            if (old.source(name) != new.source(name) or name == LOOSE or _is_import(old, name))
            and old.code(name) != new.code(name)
        }

    @cached_property
    def has_tests(self) -> bool:
        return bool(self.old.tests or self.new.tests)

    @cached_property
    def added_tests(self) -> list[str]:
        return [name for name in self.new.tests if name not in self.old.definitions]

    @cached_property
    def changed_code(self) -> list[ast.stmt]:
        sides = (self.old, self.new)
        return [node for side in sides for name in self.changed for node in side.definitions.get(name, ())]

    @cached_property
    def _at_import(self) -> list[ast.AST]:
        return [part for node in self.changed_code for part in _run_at_import(node)]

    @property
    def is_contained(self) -> bool:
        """Only definitions changed, and those that stayed are in their order."""
        kept = [
            [name for name in side.definitions if name not in self.changed] for side in (self.old, self.new)
        ]
        binds = any(
            isinstance(n, ast.NamedExpr | ast.Global) for part in self._at_import for n in ast.walk(part)
        )
        return (
            self.old.is_readable
            and self.new.is_readable
            and kept[0] == kept[1]
            and not (
                binds or {LOOSE, "pytest_plugins"} & self.changed or REFLECTION & mentions(*self._at_import)
            )
        )

    @cached_property
    def _altered(self) -> set[str]:
        """Add to the changed names the module's own objects that changed code may alter at import."""
        called = mentions(*(n for part in self._at_import for n in ast.walk(part) if isinstance(n, ast.Call)))
        own = {
            name
            for name in self.new.reach(*called & self.new.definitions.keys()) & self.old.definitions.keys()
            if isinstance(self.old.definitions[name][-1], ast.Assign | ast.AnnAssign | ast.ClassDef)
        }
        return own | self.changed | {name.rpartition("::")[2] for name in self.changed}

    @cached_property
    def reaches_all(self) -> bool:
        """The edit reaches something that applies to every test, such as an automatic fixture."""
        return not (self.old.is_readable and self.new.is_readable) or any(
            not self._altered.isdisjoint(side.reach(name))
            for side in (self.old, self.new)
            for name, nodes in side.definitions.items()
            if name == LOOSE or any(map(is_automatic, nodes))
        )

    def reaches(self, name: str) -> bool:
        """Tell whether the test of this name may run other code than it did."""
        parts = name.split("::")
        # An inherited test is defined under another class's name.
        homes = [name] if name in self.old.definitions else self._namesakes(parts[-1])
        return self.reaches_all or not self._altered.isdisjoint(self.old.reach(parts[0], *homes))

    def _namesakes(self, last: str) -> list[str]:
        return [last, *(name for name in self.old.definitions if name.endswith(f"::{last}"))]

    def reached(self, ids: Collection[str]) -> list[str]:
        reached = {name for name in set(map(name_in_module, ids)) if self.reaches(name)}
        return [nodeid for nodeid in ids if name_in_module(nodeid) in reached]


def edits(trees: Trees, old: str, new: str, paths: Iterable[str]) -> dict[str, Edit]:
    """Pair the versions that two trees have of these files, as far as they are Python."""
    return {path: Edit(at(trees, old, path), at(trees, new, path)) for path in paths if path.endswith(".py")}


def _is_import(module: Module, name: str) -> bool:
    return any(isinstance(node, Import) for node in module.definitions.get(name, ()))
