"""Tests as data: what each one asserts, and for which cases."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pytest_until.judge.objections.assertions import Demand, Step, claim, is_used, live_steps
from pytest_until.judge.objections.facts import Facts, Module, Side, stored_names
from pytest_until.judge.objections.syntax import (
    Function,
    assignments,
    definitions,
    functions,
    is_docstring,
    last_name,
    parameters,
    parse,
    truth,
)

DEEPEST_HELPER = 3


@dataclass(frozen=True)
class Assertion:
    facts: Facts
    demand: Demand
    code: ast.AST | str = field(compare=False)
    sides: tuple[Facts, ...] = field(default=(), compare=False)  # of a comparison


@dataclass(frozen=True)
class Case:
    """One row of `parametrize`, or of a table that the test loops over."""

    facts: Facts
    code: ast.AST = field(compare=False)


@dataclass(eq=False)
class Test:
    """A function of the test code, or a doctest. Its `facts` leave out the cases."""

    path: Path
    name: str
    line: int
    facts: Facts = field(default_factory=Facts)
    assertions: list[Assertion] = field(default_factory=list)
    cases: list[Case] = field(default_factory=list)
    steps: list[str] = field(default_factory=list)  # its statements, whatever their formatting
    handed_over: list[Facts] = field(default_factory=list)  # to imported functions that may be helpers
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
        _follow(test, module, function, local, ())
        yield test


def _parametrize(test: Test, module: Module, mark: ast.Call) -> dict[str, Facts]:
    """Add the mark's cases. Return its parameters, which stand for the whole table if that has no rows."""
    given = [*mark.args, *(word.value for word in mark.keywords if word.arg in ("argnames", "argvalues"))]
    if len(given) < 2:
        return {}
    names, table = given[:2]
    test.cases += (cases := _cases(module, table, {}))
    varied = " ".join(map(str, module.facts(names, {}).values)).replace(",", " ")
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

    for name, line, docstring in _docstrings(side, path, text):
        test, local = Test(path, name, line), dict[str, Facts]()
        with suppress(ValueError):  # doctest refuses it too
            for example in doctest.DocTestParser().get_examples(docstring):
                code = parse(example.source)
                test.steps.append(ast.dump(code) + example.want)
                facts = side.module(path).facts(code, local)
                local |= dict.fromkeys(stored_names(code), facts)
                if example.want and not example.options.get(doctest.SKIP):
                    facts = Facts.join([facts, _printed(side.module(path), example.want)])
                    test.assertions.append(Assertion(facts, Demand.EXACT, f">>> {example.source}"))
                test.facts = Facts.join([test.facts, facts])
        if test.assertions:
            yield test


def _printed(module: Module, text: str) -> Facts:
    shown = [line.value for line in parse(text).body if isinstance(line, ast.Expr)]
    values = Facts.join(module.facts(value, {}) for value in shown).values
    return Facts(values=values or frozenset([text.strip()]))


def _docstrings(side: Side, path: Path, text: str) -> Iterator[tuple[str, int, str]]:
    if path.suffix != ".py":
        yield path.name, 1, text
        return
    parts = [] if path.stem == "__init__" else [path.stem]
    for folder in path.parents:
        if not folder.name or side.read(folder / "__init__.py") is None:
            break
        parts.insert(0, folder.name)
    yield ".".join(parts), 1, ast.get_docstring(parse(text)) or ""
    for name, node in definitions(parse(text)):
        yield ".".join([*parts, *name.split("::")]), node.lineno, ast.get_docstring(node) or ""


def _follow(
    test: Test, module: Module, function: Function, local: dict[str, Facts], callers: tuple[Function, ...]
) -> None:
    """Add what a function asserts, in its own body or through helpers."""
    local = dict.fromkeys(stored_names(function), Facts()) | local
    tables: dict[str, ast.expr] = {}
    for statement, branch in live_steps(function.body):
        if isinstance(statement, Function | ast.ClassDef):
            inner = [statement] if isinstance(statement, Function) else functions(statement).values()
            for one in inner if is_used(statement, function) else ():
                _follow(test, module, one, local | dict.fromkeys(parameters(one), Facts()), callers)
            test.steps.append(statement.name)
            local[statement.name] = module.facts_of_definition(statement)
        elif isinstance(statement, ast.For) and (cases := _cases(module, statement.iter, tables)):
            test.cases += cases
        else:
            parts = _own_parts(statement)
            facts = Facts.join(module.facts(part, local) for part in parts if not _is_name_being_set(part))
            test.steps += [] if is_docstring(statement) else map(ast.dump, parts)
            _add_assertions(test, module, (statement, branch), local, (*callers, function))
            local |= dict.fromkeys((name for part in parts for name in stored_names(part)), facts)
            if isinstance(statement, ast.Assign) and _is_table(statement.value):
                tables |= dict.fromkeys(stored_names(statement), statement.value)
            else:
                test.facts = Facts.join([test.facts, facts])


def _own_parts(statement: ast.stmt) -> list[ast.AST]:
    """List a statement's expressions, without the blocks under it or an assertion's message."""
    if isinstance(statement, ast.Assert):
        return [statement.test]
    return [part for part in ast.iter_child_nodes(statement) if isinstance(part, ast.expr | ast.withitem)]


def _add_assertions(
    test: Test, module: Module, step: Step, local: dict[str, Facts], callers: tuple[Function, ...]
) -> None:
    statement, branch = step
    # A helper that can be read counts for what it does, whatever its name promises.
    if not (isinstance(statement, ast.Expr) and _helper(module, statement.value)):
        if claimed := claim(statement, branch):
            test.assertions.append(_assertion(module, statement, *claimed, local))
        elif isinstance(statement, ast.Expr):
            test.handed_over += _arguments(module, statement.value, local)
    if len(callers) <= DEEPEST_HELPER:
        for node in (node for part in _own_parts(statement) for node in ast.walk(part)):
            if isinstance(node, ast.Call):
                _follow_call(test, module, node, local, callers)


def _assertion(
    module: Module, statement: ast.stmt, about: ast.AST, demand: Demand, local: dict[str, Facts]
) -> Assertion:
    compared = (about.left, *about.comparators) if isinstance(about, ast.Compare) else ()
    sides = tuple(module.facts(side, local) for side in compared)
    if sides and sides[0] == sides[1] and sides[0].names:  # a result, compared with itself
        demand = Demand.LOOSE
    return Assertion(module.facts(about, local), demand, statement, sides)


def _arguments(module: Module, call: ast.expr, local: dict[str, Facts]) -> list[Facts]:
    if isinstance(call, ast.Call) and len(call.args) > 1 and module.facts(call.func, local).names:
        is_fixture = module.lookup(call.func)  # or else it is imported
        parts = [call] if is_fixture else [*call.args, *call.keywords]
        return [Facts.join(module.facts(part, local) for part in parts)]
    return []


def _follow_call(
    test: Test, module: Module, call: ast.Call, local: dict[str, Facts], callers: tuple[Function, ...]
) -> None:
    if (found := _helper(module, call)) and found[1] not in callers:
        home, helper = found
        names = [name for name in parameters(helper) if name not in ("self", "cls")]
        given = dict(zip(names, call.args, strict=False)) | {k.arg or "": k.value for k in call.keywords}
        bound = dict.fromkeys(names, Facts()) | {name: module.facts(a, local) for name, a in given.items()}
        for rest in filter(None, (helper.args.vararg, helper.args.kwarg)):
            bound[rest.arg] = Facts.join(module.facts(a, local) for a in (*call.args, *call.keywords))
        _follow(test, home, helper, bound, callers)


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
            cases.append(Case(Facts.join(module.facts(part, {}) for part in parts), row))
    return cases
