"""Tests as data: what each one asserts, and for which cases."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pytest_until.judge.objections.assertions import (
    ASSERTING,
    EXPECTING,
    Claim,
    Demand,
    claim,
    is_used,
    live_steps,
    own_parts,
    strictest,
)
from pytest_until.judge.objections.facts import Facts, Module, Side, stored_names
from pytest_until.judge.objections.syntax import (
    Function,
    assignments,
    definitions,
    excerpt,
    functions,
    last_name,
    parse,
    shape,
    truth,
)
from pytest_until.judge.objections.tolerances import Tolerance, tolerance
from pytest_until.support import source
from pytest_until.support.source import is_docstring, parameters

DEEPEST_HELPER = 3
OBSERVERS = ("caplog", "capsys", "capsysbinary", "capfd", "capfdbinary", "recwarn")
Local = dict[str, Facts]  # what each variable stands for


@dataclass(frozen=True)
class Code:
    """A statement or an expression, and the text of its file. A doctest's example has only its text."""

    node: ast.stmt | ast.expr | None
    text: str | None

    @property
    def as_written(self) -> str:
        return excerpt(self.node, self.text) if self.node else self.text or ""

    @cached_property
    def shape(self) -> str:
        parts = own_parts(self.node) if isinstance(self.node, ast.stmt) else filter(None, [self.node])
        return " ".join(map(shape, parts)) or self.as_written


@dataclass(frozen=True)
class Assertion:
    facts: Facts
    demand: Demand
    code: Code = field(compare=False)
    sides: tuple[Facts, ...] = field(default=(), compare=False)  # of a comparison
    tolerance: Tolerance | None = field(default=None, compare=False)
    compares: Facts = field(default=Facts(), compare=False)  # its facts, without those of the tolerance


@dataclass(frozen=True)
class Case:
    """One row of `parametrize`, or of a table that the test loops over."""

    facts: Facts
    code: Code = field(compare=False)


@dataclass(frozen=True)
class Handover:
    """A use of something that may assert on a test's behalf, such as a method, a decorator or a fixture."""

    use: Facts
    covers: Facts = field(compare=False)  # with the code that it wraps
    demand: Demand = Demand.EXACT


@dataclass(eq=False)
class Test:
    """A function of the test code, or a doctest. Its `facts` leave out the cases."""

    path: Path
    name: str
    line: int
    facts: Facts = field(default_factory=Facts)
    assertions: list[Assertion] = field(default_factory=list)
    cases: list[Case] = field(default_factory=list)
    rows: list[Local] = field(default_factory=list)  # what the parameters stand for in each `parametrize` row
    by_row: list[Assertion] = field(default_factory=list)  # those whose tolerance the row gives
    steps: list[str] = field(default_factory=list)  # its statements, whatever their formatting
    handed_over: list[Handover] = field(default_factory=list)
    may_fail: bool = False  # marked xfail, with no condition and not strictly
    builds_a_suite: bool = False  # unittest's `test_suite()`, which pytest mistakes for a test

    @property
    def id(self) -> str:
        return f"{self.path.as_posix()}::{self.name}"


def read_functions(side: Side, path: Path) -> Iterator[Test]:
    module = side.module(path)
    classes = dict(definitions(module.tree))
    declared = [value for name, value in assignments(module.tree) if name == "pytestmark"]
    everywhere = [mark for value in declared for mark in getattr(value, "elts", [value])]
    for name, function in functions(module.tree).items():
        builds_a_suite = name == "test_suite" and isinstance(function.body[-1], ast.Return)
        test = Test(path, name, function.lineno, builds_a_suite=builds_a_suite)
        owner = classes.get(name.rpartition("::")[0])
        local = {name: Facts() for name in parameters(function) if not module.find(name)}
        marks = [*function.decorator_list, *(owner.decorator_list if owner else ()), *everywhere]
        test.may_fail = any(map(_excuses, marks))
        for mark in marks:
            if isinstance(mark, ast.Call) and last_name(mark) == "parametrize":
                local |= _parametrize(test, module, mark)
        reader = _Reader(test)
        reader.follow(module, function, local, ())
        test.facts = Facts.join(reader.facts)
        fixtures = [ast.Name(name) for name in parameters(function)]
        for wrapper in (*marks, *fixtures):
            test.handed_over += _handovers(module, wrapper, {}, test.facts)
        yield test


def _parametrize(test: Test, module: Module, mark: ast.Call) -> Local:
    """Add the mark's cases. Return its parameters, which stand for the whole table if that has no rows."""
    given = [*mark.args, *(word.value for word in mark.keywords if word.arg in ("argnames", "argvalues"))]
    if len(given) < 2:
        return {}
    names, table = given[:2]
    test.cases += (cases := _cases(module, table, {}))
    listed = (module.facts(name, {}).values for name in getattr(names, "elts", [names]))
    varied = " ".join(str(value) for values in listed for value in values).replace(",", " ")
    for row in (case.code.node for case in cases):
        cells = getattr(row, "elts", None) or getattr(row, "args", [row])
        test.rows.append(
            {name: module.facts(cell, {}) for name, cell in zip(varied.split(), cells, strict=False)}
        )
    return dict.fromkeys(varied.split(), Facts() if cases else module.facts(table, {}))


def _excuses(mark: ast.expr) -> bool:
    given = [*mark.args, *mark.keywords] if isinstance(mark, ast.Call) else []
    return last_name(mark) == "xfail" and all(
        isinstance(one, ast.keyword)
        and (one.arg == "reason" or (one.arg == "strict" and not truth(one.value)))
        for one in given
    )


def read_doctests(side: Side, path: Path) -> Iterator[Test]:
    text = side.read(path) or ""
    if ">>>" not in text:
        return
    import doctest  # slow to import, and seldom needed

    for name, line, docstring in docstrings(side, path, text):
        test, local = Test(path, name, line), dict[str, Facts]()
        parts = []
        with suppress(ValueError):  # doctest refuses it too
            for example in doctest.DocTestParser().get_examples(docstring):
                code = _snippet(example.source)
                test.steps.append(shape(code) + example.want)
                facts = side.module(path).facts(code, local)
                local |= dict.fromkeys(stored_names(code), facts)
                if example.want and not example.options.get(doctest.SKIP):
                    facts = Facts.join([facts, _printed(side.module(path), example.want)])
                    test.assertions.append(
                        Assertion(facts, Demand.EXACT, Code(None, f">>> {example.source}"))
                    )
                parts.append(facts)
        test.facts = Facts.join(parts)
        if test.assertions:
            yield test


def _snippet(text: str) -> ast.Module:
    return source.parse(text) or ast.Module([], [])


def _printed(module: Module, text: str) -> Facts:
    shown = [line.value for line in _snippet(text).body if isinstance(line, ast.Expr)]
    values = Facts.join(module.facts(value, {}) for value in shown).values
    return Facts(values=values or frozenset([text.strip()]))


def docstrings(side: Side, path: Path, text: str) -> Iterator[tuple[str, int, str]]:
    if path.suffix != ".py":
        yield path.name, 1, text
        return
    parts = [] if path.stem == "__init__" else [path.stem]
    for folder in path.parents:
        if not folder.name or side.read(folder / "__init__.py") is None:
            break
        parts.insert(0, folder.name)
    yield ".".join(parts), 1, ast.get_docstring(parse(text, side.python)) or ""
    for name, node in definitions(parse(text, side.python)):
        yield ".".join([*parts, *name.split("::")]), node.lineno, ast.get_docstring(node) or ""


class _Reader:
    """Adds to a test what its function asserts, in its own body or through helpers."""

    def __init__(self, test: Test) -> None:
        self._test = test
        self.facts: list[Facts] = []

    def follow(self, module: Module, function: Function, given: Local, callers: tuple[Function, ...]) -> None:
        local = dict.fromkeys(stored_names(function), Facts()) | given
        tables: dict[str, ast.expr] = {}
        for statement, branch in live_steps(function.body):
            if isinstance(statement, Function | ast.ClassDef):
                inner = [statement] if isinstance(statement, Function) else functions(statement).values()
                for one in inner if is_used(statement, function) else ():
                    self.follow(module, one, local | dict.fromkeys(parameters(one), Facts()), callers)
                self._test.steps.append(statement.name)
                local[statement.name] = module.facts_of_definition(statement)
            elif isinstance(statement, ast.For) and (cases := _cases(module, statement.iter, tables)):
                self._test.cases += cases
            else:
                facts = self._step(module, statement, claim(statement, branch), local, (*callers, function))
                if isinstance(statement, ast.Assign) and _is_table(statement.value):
                    tables |= dict.fromkeys(stored_names(statement), statement.value)
                else:
                    self.facts.append(facts)

    def _step(
        self,
        module: Module,
        statement: ast.stmt,
        claimed: Claim | None,
        local: Local,
        callers: tuple[Function, ...],
    ) -> Facts:
        test, parts = self._test, own_parts(statement)
        facts = stored = Facts.join(
            module.facts(part, local) for part in parts if not _is_name_being_set(part)
        )
        test.steps += [] if is_docstring(statement) else map(shape, parts)
        # A helper that can be read counts for what it does, whatever its name promises.
        if claimed and not (isinstance(statement, ast.Expr) and _helper(module, statement.value)):
            test.assertions.append(made := _assertion(module, statement, *claimed, local))
            if not made.tolerance and made.demand > Demand.LOOSE and isinstance(claimed[0], ast.expr):
                test.by_row += (_assertion(module, statement, *claimed, local | row) for row in test.rows)
        if isinstance(statement, ast.With | ast.AsyncWith):
            for item in statement.items:
                if EXPECTING.fullmatch(last_name(item.context_expr)):
                    stored = module.facts(statement, local)  # what it catches comes from its block
                elif _may_assert(module, item.context_expr) is not None:
                    test.handed_over += _handovers(
                        module, item.context_expr, local, module.facts(statement, local)
                    )
        elif isinstance(statement, ast.Expr):
            test.handed_over += _handovers(module, statement.value, local, Facts())
            test.handed_over += [] if claimed else _arguments(module, statement.value, local)
        for node in (node for part in parts for node in ast.walk(part)):
            if isinstance(node, ast.Call) and len(callers) <= DEEPEST_HELPER:
                self._follow_call(module, node, local, callers)
        if isinstance(statement, ast.Expr) and not claimed:
            local |= {name: facts for name in OBSERVERS if name in local}  # they report on the last call
        local |= dict.fromkeys((name for part in parts for name in stored_names(part)), stored)
        return facts

    def _follow_call(
        self, module: Module, call: ast.Call, local: Local, callers: tuple[Function, ...]
    ) -> None:
        if (found := _helper(module, call)) and found[1] not in callers:
            home, helper = found
            names = [name for name in parameters(helper) if name not in ("self", "cls")]
            given = dict(zip(names, call.args, strict=False)) | {k.arg or "": k.value for k in call.keywords}
            bound = dict.fromkeys(names, Facts()) | _numeric_defaults(home, helper)
            bound |= {name: module.facts(a, local) for name, a in given.items()}
            for rest in filter(None, (helper.args.vararg, helper.args.kwarg)):
                bound[rest.arg] = Facts.join(module.facts(a, local) for a in (*call.args, *call.keywords))
            self.follow(home, helper, bound, callers)


def _numeric_defaults(module: Module, function: Function) -> Local:
    """A tolerance may be among them."""
    args = function.args
    pairs = [
        *zip(args.args[::-1], args.defaults[::-1], strict=False),
        *zip(args.kwonlyargs, args.kw_defaults, strict=True),
    ]
    facts = {arg.arg: module.facts(value, {}) for arg, value in pairs if value}
    return {name: f for name, f in facts.items() if any(type(value) in (int, float) for value in f.values)}


def _assertion(
    module: Module, statement: ast.stmt, about: ast.AST, demand: Demand, local: Local
) -> Assertion:
    def number(node: ast.expr) -> float | None:
        names, values = module.facts(node, local)
        value = next(iter(values)) if len(values) == 1 and not names else None
        return value if isinstance(value, int | float) and not isinstance(node, ast.BinOp) else None

    compared = (about.left, *about.comparators) if isinstance(about, ast.Compare) else ()
    sides = tuple(module.facts(side, local) for side in compared)
    if sides and sides[0] == sides[1] and sides[0].names:  # a result, compared with itself
        demand = Demand.LOOSE
    facts = module.facts(about, local)
    allowed = tolerance(about, number) if isinstance(about, ast.expr) and demand > Demand.LOOSE else None
    compares = module.facts(about, local, allowed.stated_by) if allowed and allowed.stated_by else facts
    return Assertion(facts, demand, Code(statement, module.text), sides, allowed, compares)


def _arguments(module: Module, call: ast.expr, local: Local) -> list[Handover]:
    """Return what a call gives to something that cannot be followed: a fixture's result, or an import."""
    if not isinstance(call, ast.Call) or len(call.args) + len(call.keywords) < 2 or _helper(module, call):
        return []
    parts = [call] if module.lookup(call.func) else [*call.args, *call.keywords]
    given = Facts.join(module.facts(part, local) for part in parts)
    return [Handover(given, given)] if module.facts(call.func, local).names else []


def _definition(module: Module, use: ast.expr) -> tuple[Module, ast.AST] | None:
    """Find what a use names in the test code. A method is found by its name alone."""
    called = use.func if isinstance(use, ast.Call) else use
    return module.lookup(called) or (module.find(called.attr) if isinstance(called, ast.Attribute) else None)


def _may_assert(module: Module, use: ast.expr) -> Demand | None:
    if found := _definition(module, use):
        return strictest(found[1])
    return Demand.EXACT if ASSERTING.fullmatch(name := last_name(use)) or EXPECTING.fullmatch(name) else None


def _handovers(module: Module, use: ast.expr, local: Local, wrapped: Facts) -> list[Handover]:
    use = use.value if isinstance(use, ast.Await) else use
    found = _definition(module, use)
    if (demand := _may_assert(module, use)) is None or not (found or any(wrapped)):
        return []
    own = Facts.join([module.facts(use, local), *([found[0].facts(found[1], {})] if found else [])])
    return [Handover(own, Facts.join([own, wrapped]), demand)]


def _helper(module: Module, call: ast.expr) -> tuple[Module, Function] | None:
    found = module.lookup(call.func) if isinstance(call, ast.Call) else None
    if found and isinstance(found[1], Function) and "fixture" not in map(last_name, found[1].decorator_list):
        return found[0], found[1]
    return None


def _is_name_being_set(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store)


def _is_table(node: ast.expr) -> bool:
    return isinstance(node, ast.List | ast.Tuple) and any(isinstance(row, ast.Tuple) for row in node.elts)


def _cases(module: Module, table: ast.AST, tables: dict[str, ast.expr]) -> list[Case]:
    if last_name(table) in tables:
        table = tables[last_name(table)]
    elif found := module.lookup(table):
        module, table = found
    if not isinstance(table, ast.List | ast.Tuple | ast.Set):
        return []
    cases = []
    for row in table.elts:
        marks = row.keywords if isinstance(row, ast.Call) and last_name(row) == "param" else None
        parts = row.args if isinstance(row, ast.Call) and marks is not None else [row]
        if not any(last_name(node) in ("skip", "xfail") for mark in marks or () for node in ast.walk(mark)):
            cases.append(Case(Facts.join(module.facts(part, {}) for part in parts), Code(row, module.text)))
    return cases
