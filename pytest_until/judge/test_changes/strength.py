"""Whether a new test checks anything, going by what it does when it runs."""

import ast
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from pytest_until.judge.test_changes import modules
from pytest_until.judge.test_changes.watching import Lines, Watcher, first_functions
from pytest_until.model import Objection
from pytest_until.support import source
from pytest_until.support.nodeids import file_of, function_of, name_in_module

CHECKS = re.compile(
    r"assert|^(raises|warns|deprecated_call)$|^_?(fail|expect|verify|check|validate)|match|snapshot", re.I
)
# With these a test looks at code, and does not use it.
READS_CODE = {
    *("inspect", "ast", "dis", "open", "read_text", "read_bytes", "hasattr", "callable", "dir", "vars"),
    *("__doc__", "__code__", "__file__", "__annotations__", "__dict__", "__name__"),
}


@dataclass(frozen=True)
class Strength:
    watcher: Watcher
    tree: str

    def checking_nothing(self, ids: Collection[str]) -> Iterator[Objection]:
        """Object if most of these tests pass whatever the source returns."""
        ids = first_functions(ids)
        lines = self.watcher.lines(self.tree, ids)
        silent = {function for function, ran in lines.items() if not self._asserts(ran)}
        tried = {f: ran for f, ran in lines.items() if f not in silent and ran.whole and ran.source}
        noticing = self.watcher.noticing(
            self.tree, [n for n in ids if function_of(n) in tried], tried.values()
        )
        if 2 * len(empty := sorted(silent | (tried.keys() - noticing))) > len(lines):
            others = f" So do {len(empty) - 1} more of the {len(lines)} new tests." if empty[1:] else ""
            message = f"{empty[0]} passes whatever the source returns.{others}"
            line = modules.line_of(self.watcher.runner.trees, self.tree, empty[0])
            yield Objection(message, file_of(empty[0]), line, empty[0])

    def proving(self, ids: Collection[str], seen: Mapping[str, Lines]) -> list[str]:
        """List those of these tests that use the project's code, and assert something.

        What they were `seen` to run on the old source is often enough to tell.
        """
        sure = {name for name in ids if (ran := seen.get(function_of(name))) and self._proves(name, ran)}
        lines = self.watcher.lines(self.tree, [name for name in ids if name not in sure])
        return [
            n
            for n in ids
            if n in sure or function_of(n) not in lines or self._proves(n, lines[function_of(n)])
        ]

    def _proves(self, name: str, ran: Lines) -> bool:
        if not ran.tests:  # a doctest, or another plugin's kind of test
            return bool(ran.source) or not ran.whole
        reach = self.reach(name)
        # A constant, a dataclass or compiled code is used without a line of it being run.
        is_unseen = bool(reach & set(self.watcher.oracle.packages)) and not reach & READS_CODE
        uses = ran.source or not ran.whole or (ran.prepared and not reach & READS_CODE) or is_unseen
        return bool(uses) and self._asserts(ran)

    def reach(self, name: str) -> set[str]:
        return self._module(file_of(name)).reach(name_in_module(name))

    def _module(self, path: str) -> modules.Module:
        return modules.at(self.watcher.runner.trees, self.tree, path)

    def _asserts(self, ran: Lines) -> bool:
        """Tell whether any of the test code that ran holds an assertion."""
        for path in {path for path, _ in ran.tests}:
            module, numbers = self._module(path), [line for file, line in ran.tests if file == path]
            if not (module.is_readable and module.body):
                return True
            entered = (
                node
                for nodes in module.definitions.values()
                for top in nodes
                for node in (top.body if isinstance(top, ast.ClassDef) else [top])
                if any(number in source.span(node) for number in numbers)
            )
            if any(_is_assertion(node) for function in entered for node in source.walk(function, bool)):
                return True
        return not ran.tests


def _is_assertion(node: ast.AST) -> bool:
    match node:
        case ast.Assert(test=claim):
            return any(isinstance(part, ast.Name) for part in ast.walk(claim))
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)) if CHECKS.search(name):
            return not (
                name.startswith("assert")
                and name[6:7].isupper()
                and all(isinstance(a, ast.Constant) for a in node.args)
            )
    return isinstance(node, ast.Raise)
