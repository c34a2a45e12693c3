"""Follow the values that a repair supplies through a test. They may feed its subject, and nothing else."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pytest_until.judge.test_changes.modules import mentions, root_of
from pytest_until.judge.test_changes.repairs import ASSERTS
from pytest_until.support.source import bare_name


@dataclass(frozen=True)
class Flow:
    supplied: frozenset[str]
    subjects: frozenset[str]  # names of the project's code

    def reaches_an_expectation(self, *code: ast.stmt) -> bool:
        """`code` is a test with its helpers. A variable of one name counts as one in all of them."""
        flow = self
        for targets, value in (*_assignments(code), *_assignments(code)):  # a helper may come later
            stored = (node for target in targets for node in ast.walk(target))
            names = {bare_name(node) for node in stored} - {"self", "cls", ""}
            flow = Flow(
                flow.supplied | names if flow._is_supplied(value) else flow.supplied,
                flow.subjects | names if flow._has_subject(value) else flow.subjects,
            )
        return any(flow._misuses(node) for part in code for node in ast.walk(part))

    def _has_subject(self, node: ast.AST) -> bool:
        return not self.subjects.isdisjoint(mentions(node))

    def _is_supplied(self, node: ast.AST) -> bool:
        """What is handed to the project's code comes back as its answer."""
        if isinstance(node, ast.Call) and root_of(node) in self.subjects:
            return isinstance(node.func, ast.Attribute) and self._is_supplied(node.func)
        return bare_name(node) in self.supplied or any(map(self._is_supplied, ast.iter_child_nodes(node)))

    def _misuses(self, node: ast.AST) -> bool:
        match node:
            case ast.Assert(test=ast.Compare(left=left, comparators=others)):
                return self._decides([left, *others])
            case ast.Assert(test=claim):
                return self._decides([claim])
            case ast.If(test=control) | ast.While(test=control) | ast.For(iter=control):
                return self._is_supplied(control)
            case ast.ExceptHandler(type=ast.expr() as caught) | ast.Match(subject=caught):
                return self._is_supplied(caught)
            case ast.Call(func=called) if ASSERTS.search(bare_name(called)):
                return self._is_supplied(called) or self._decides([*node.args, *node.keywords])
            case ast.Expr(value=ast.Call() as call) | ast.withitem(context_expr=ast.Call() as call):
                return self._may_check(call)
        # A table of cases holds expected values too.
        return any(
            map(self._is_supplied, [*getattr(node, "decorator_list", ()), *getattr(node, "defaults", ())])
        )

    def _may_check(self, call: ast.Call) -> bool:
        """A call whose result is not used may assert. A supplied object's own methods only prepare it."""
        is_prepared = isinstance(call.func, ast.Attribute) and root_of(call) in self.supplied
        return self._is_supplied(call) and not (is_prepared and not self._has_subject(call))

    def _decides(self, sides: Sequence[ast.AST]) -> bool:
        """A supplied object may be the subject itself, as in `cart.total() == 0`. Sabotage checks that."""
        supplied = [side for side in sides if self._is_supplied(side)]
        if len(supplied) != 1:
            return bool(supplied)
        members = (node for node in ast.walk(supplied[0]) if isinstance(node, ast.Attribute))
        is_asked = any(self._is_supplied(member.value) for member in members)
        return not is_asked or any(map(self._has_subject, sides))


def _assignments(code: Sequence[ast.stmt]) -> Iterator[tuple[list[ast.expr], ast.expr]]:
    for node in (node for part in code for node in ast.walk(part)):
        match node:
            case ast.Assign(targets=targets, value=value):
                yield targets, value
            case ast.AugAssign() | ast.AnnAssign() | ast.NamedExpr() if node.value:
                yield [node.target], node.value
            case ast.withitem(context_expr=value, optional_vars=ast.expr() as target):
                yield [target], value
