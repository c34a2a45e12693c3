"""Take from an edit of test code only what can be a repair, and lay that over the start's version.

Whether it does repair anything is for the replay to say. What is left out can help no test to pass.
"""

import ast
import builtins
import copy
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pytest_until.judge.test_changes import modules
from pytest_until.judge.test_changes.modules import LOOSE, Import, Module, mentions, name_of
from pytest_until.model import Result
from pytest_until.request import words
from pytest_until.support.source import Function, name_parts

# Spellings that nose, pytest or unittest has dropped, and what took their place.
RESPELT = {
    "setup": {"setup_method", "setup_module", "setup_function"},
    "teardown": {"teardown_method", "teardown_module", "teardown_function"},
    "assertEquals": {"assertEqual"},
    "assertNotEquals": {"assertNotEqual"},
    "assertAlmostEquals": {"assertAlmostEqual"},
    "assertNotAlmostEquals": {"assertNotAlmostEqual"},
    "assertItemsEqual": {"assertCountEqual"},
    "assertRegexpMatches": {"assertRegex"},
    "assertNotRegexpMatches": {"assertNotRegex"},
    "assertRaisesRegexp": {"assertRaisesRegex"},
    "assert_": {"assertTrue"},
    "failUnless": {"assertTrue"},
    "failIf": {"assertFalse"},
    "failUnlessEqual": {"assertEqual"},
    "failIfEqual": {"assertNotEqual"},
    "failUnlessRaises": {"assertRaises"},
}
OF_PYTEST = {"request", "item", "config", "metafunc", "parser", "session", "caplog", "capsys", "recwarn"}
PATCHES = {"setattr", "delattr", "setitem", "delitem", "patch", "__dict__", "__code__", *modules.REFLECTION}
STANDS_IN = {"Mock", "MagicMock", "AsyncMock", "ANY", "SimpleNamespace", "suppress"}
EXCUSES = {"skip", "skipif", "xfail", "importorskip", "exit", "parametrize", "filterwarnings", "flaky"}
DECIDES_OUTCOMES = re.compile(
    r"pytest_(runtest_(makereport|call|protocol|logreport)|pyfunc_call|runtestloop)"
)
ASSERTS = re.compile(r"^_?assert|^(raises|warns|deprecated_call|fail\w*|expect\w*|verify\w*)$")
HARMLESS_SETTINGS = re.compile(r"markers|minversion|required_plugins|pythonpath|asyncio_\w+")
ABOUT_A_VALUE = re.compile(r"assert\b|AssertionError|Failed: (DID NOT|Timeout)|Timeout")


def could_be_repaired(result: Result) -> bool:
    return result.status == "failed" and not ABOUT_A_VALUE.match(result.message)


def blamed_by(results: Iterable[Result]) -> set[str]:
    """Collect the words of errors. A name may be replaced only if an error names it."""
    return {word for result in results for word in re.findall(r"\w+", result.message)}


def settings_repair(old: Mapping[str, Any], new: Mapping[str, Any], blamed: Collection[str]) -> bool:
    """Tell whether pytest's settings differ only in ways that neither choose tests nor excuse them."""
    before, after = (set(words(side.get("addopts"))) for side in (old, new))
    options = all(word.startswith("--strict") for word in after - before) and all(
        set(re.findall(r"\w+", word)) <= {*blamed} for word in before - after
    )
    keys = {key for key in {*old, *new} - {"addopts"} if old.get(key) != new.get(key)}
    return options and all(HARMLESS_SETTINGS.fullmatch(k) or (k in blamed and k not in new) for k in keys)


@dataclass
class Repair:
    """One module's repair. `origin` tells where an import leads.

    That is a library, the project, something new in the project, or a changed helper of the tests.
    """

    old: Module
    new: Module
    blamed: Collection[str]
    origin: Callable[[Import], str]
    is_taken: Callable[[str], bool]  # the start's tests have something of this name in another file
    is_shared: bool  # a conftest or a helper: other files use its definitions

    def body(self) -> list[ast.stmt]:
        """Return the start's statements, mended, with the new definitions that they need."""
        body = self._mended(self.old.body, self.new.body)
        added = [node for node in self.new.body if self._may_be_added(node)]
        asked = mentions(*body) - set(map(name_of, body))
        needed = self.new.reach(*(name_of(node) for node in added if self._was_missed(node, asked)))
        added = [node for node in added if name_of(node) in needed]
        at = max((n + 1 for n, node in enumerate(body) if isinstance(node, Import)), default=0)
        at = min([at, *(n for n, node in enumerate(body) if isinstance(node, Function | ast.ClassDef))])
        return [*body[:at], *added, *body[at:]]

    def _was_missed(self, node: ast.stmt, asked: Collection[str]) -> bool:
        """An error must name what is added. An import need not, unless `import *` may bring its name."""
        name = name_of(node)
        if isinstance(node, Import) and name in asked:
            return name in self.blamed or not any(old.names[0].name == "*" for old in self.old.imports)
        is_wanted = name in asked or self.is_shared or modules.is_fixture(node)
        return _registers_markers(node) or (is_wanted and name in self.blamed)

    def _mended(self, old: list[ast.stmt], new: list[ast.stmt]) -> list[ast.stmt]:
        by_name: dict[str, list[ast.stmt]] = {}
        for node in new:
            by_name.setdefault(name_of(node), []).append(node)
        mended = []
        for node in old:
            names = (name_of(node), *RESPELT.get(name_of(node), ()))
            heirs = [heir for name in names for heir in by_name.get(name, ())]
            if heirs or not self._is_dead_import(node):
                mended.append(next(filter(None, (self._successor(node, heir) for heir in heirs)), node))
        return mended

    def _is_dead_import(self, node: ast.stmt) -> bool:
        is_missed = name_of(node) != LOOSE and not hasattr(builtins, name_of(node))
        return isinstance(node, Import) and is_missed and not mentions(node).isdisjoint(self.blamed)

    def _successor(self, old: ast.stmt, new: ast.stmt) -> ast.stmt | None:
        if isinstance(old, Import) and isinstance(new, Import):
            same_thing = old.names[0].name.rpartition(".")[2] == new.names[0].name.rpartition(".")[2]
            origins = {self.origin(old), self.origin(new)}
            is_broken = self._is_dead_import(old) and origins in ({"project"}, {"library"})
            return new if same_thing and is_broken else None
        if isinstance(old, ast.ClassDef) and isinstance(new, ast.ClassDef):
            merged = copy.copy(
                new if self._same([old.bases, old.keywords], [new.bases, new.keywords]) else old
            )
            merged.decorator_list = (new if self._marks_hold(old, new) else old).decorator_list
            merged.body = self._mended(old.body, new.body)
            return merged
        if isinstance(old, Function) and isinstance(new, Function):
            return new if self._function_holds(old, new) or self._hook_holds(old, new) else None
        return new if self._same(old, new) else None

    def _function_holds(self, old: Function, new: Function) -> bool:
        """It has the same statements. It may have gained imports of libraries, marks and fixtures."""
        kept = set(map(ast.dump, modules.statements(old.body)))
        bodies = [
            [
                node
                for node in modules.statements(side.body)
                if ast.dump(node) in kept or not (isinstance(node, Import) and self._is_plain_import(node))
            ]
            for side in (old, new)
        ]
        before, after = ({one.arg for one in side.args.args} for side in (old, new))
        swapped = dict(zip(sorted(before - after), sorted(after - before), strict=False))
        return (
            before - after <= {*self.blamed}
            and after - before <= {*self.blamed, *swapped.values(), "method", "module", "function"}
            and (after - before).isdisjoint(self.old.definitions.keys() - self._fixtures)
            and self._same(old.args.defaults, new.args.defaults)
            and self._marks_hold(old, new)
            and self._same(bodies[0], bodies[1], swapped)
        )

    @property
    def _fixtures(self) -> set[str]:
        return {name_of(node) for node in self.old.body if modules.is_fixture(node)}

    def _marks_hold(self, old: Function | ast.ClassDef, new: Function | ast.ClassDef) -> bool:
        before, after = old.decorator_list, new.decorator_list
        lost = [mark for mark in before if not any(self._same(mark, other) for other in after)]
        gained = [mark for mark in after if not any(self._same(other, mark) for other in before)]
        return all(map(self._is_unknown_mark, lost)) and all(self._was_lacking(m, old.name) for m in gained)

    def _was_lacking(self, mark: ast.expr, owner: str) -> bool:
        """An error names the mark, as for asyncio, or the function that should be a fixture or a hook."""
        name = (name_parts(getattr(mark, "func", mark)) or ("",))[-1]
        if name in ("fixture", "hookimpl"):
            return owner in self.blamed or owner in RESPELT
        return "mark" in mentions(mark) and name in self.blamed and name not in EXCUSES

    def _is_unknown_mark(self, mark: ast.expr) -> bool:
        name = getattr(getattr(mark, "func", mark), "attr", "")
        is_refused = name in self.blamed or {"Marks", "fixtures"} <= {*self.blamed}
        return "mark" in mentions(mark) and name != "parametrize" and is_refused

    def _hook_holds(self, old: Function, new: Function) -> bool:
        """A hook that pytest refuses may be rewritten, with no new value and no more statements."""
        if not old.name.startswith("pytest_") or DECIDES_OUTCOMES.fullmatch(old.name):
            return False
        is_no_more = _values(new) <= _values(old) and _length(new) <= _length(old) and not self._patches(new)
        return old.name in self.blamed and is_no_more and not (mentions(new) - mentions(old)) & EXCUSES

    def _same(self, old: object, new: object, swapped: Mapping[str, str] | None = None) -> bool:
        """Compare code, allowing for another spelling of what a library no longer has."""
        if isinstance(old, list) and isinstance(new, list):
            return len(old) == len(new) and all(
                self._same(*pair, swapped) for pair in zip(old, new, strict=True)
            )
        if not (isinstance(old, ast.AST) and isinstance(new, ast.AST)):
            return type(old) is type(new) and old == new
        if self._is_respelt(old, new, swapped or {}):
            return True
        return type(old) is type(new) and all(
            self._same(getattr(old, name, None), getattr(new, name, None), swapped) for name in old._fields
        )

    def _is_respelt(self, old: ast.AST, new: ast.AST, swapped: Mapping[str, str]) -> bool:
        was, now = name_parts(old), name_parts(new)
        if not (was and now) or was == now:
            return False
        if was[:-1] == now[:-1] and now[-1] in RESPELT.get(was[-1], ()):
            return True
        if len(was) == 1:  # a name that was not defined, or a fixture that is not there
            return was[0] in self.blamed and (now[-1] == was[0] or (swapped.get(was[0]),) == now)
        is_library = self._is_library(self.old, was[0]) and self._is_library(self.new, now[0])
        is_inert = not {*now} & (EXCUSES | STANDS_IN) and not ASSERTS.search(was[-1])
        return is_library and not {*was[1:]}.isdisjoint(self.blamed) and (was[-1] == now[-1] or is_inert)

    def _is_library(self, module: Module, name: str) -> bool:
        if nodes := module.definitions.get(name):
            return all(isinstance(node, Import) and self.origin(node) == "library" for node in nodes)
        return name in OF_PYTEST or hasattr(builtins, name)

    def _is_plain_import(self, node: Import) -> bool:
        """It brings no name of the old module's, or of Python's, another meaning."""
        is_new = name_of(node) not in self.old.definitions and not hasattr(builtins, name_of(node))
        return is_new and self.origin(node) != "helper" and not mentions(node) & STANDS_IN

    def _may_be_added(self, node: ast.stmt) -> bool:
        name = name_of(node)
        if name == LOOSE or name in self.old.definitions or hasattr(builtins, name):
            return False
        if isinstance(node, Import):
            return not mentions(node) & STANDS_IN
        if _registers_markers(node):
            return True
        is_for_tests = name.lower().startswith("test") and not modules.is_fixture(node)
        overrides = modules.is_fixture(node) and name not in self.blamed and self.is_taken(name)
        return not (is_for_tests or overrides or modules.is_automatic(node) or self._patches(node))

    def _patches(self, node: ast.stmt) -> bool:
        """It may replace a part of the project, or hand out code of its own to stand for one."""
        imported = modules.imported_names(node, *self.new.imports) - {"os"}
        inner = (n for n in ast.walk(node) if n is not node or isinstance(node, ast.ClassDef))
        fakes = any(isinstance(n, Function | ast.ClassDef | ast.Lambda) for n in inner)
        return (
            fakes
            or bool(mentions(node) & (PATCHES | STANDS_IN))
            or modules.writes_into(node, {*imported, "request"})
        )


def _values(code: ast.AST) -> set[str]:
    return {repr(node.value) for node in ast.walk(code) if isinstance(node, ast.Constant)}


def _length(code: ast.AST) -> int:
    return sum(isinstance(node, ast.stmt) for node in ast.walk(code))


def _registers_markers(node: ast.stmt) -> bool:
    if not (isinstance(node, Function) and node.name == "pytest_configure"):
        return False
    return all(
        ast.unparse(line).startswith("config.addinivalue_line('markers', ")
        for line in modules.statements(node.body)
    )
