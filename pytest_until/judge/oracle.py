"""Which files give the checks their meaning, going by what pytest loaded and what each check calls."""

import os
import re
import sys
from collections.abc import Collection, Iterable, Sequence
from typing import Literal

from pytest_until.checks import layout
from pytest_until.checks.records import Facts
from pytest_until.judge import mixed_files
from pytest_until.judge.called import Calls
from pytest_until.judge.usage import Usage, may_be_data
from pytest_until.model import Check, command_of
from pytest_until.request import CONFIG_NAMES
from pytest_until.support import newer_syntax, source
from pytest_until.support.nodeids import matches
from pytest_until.workspace.trees import FILE, Entry, Trees

# test: code that a linter sees as source. mixed: source that holds doctests or tests.
Role = Literal["source", "test", "data", "config", "mixed"]

EVERYTHING: tuple[Role, ...] = ("test", "data", "config", "mixed")
CONFIGURATION: tuple[Role, ...] = ("config",)
FOR_LINTERS: tuple[Role, ...] = ("data", "config")
CONFIG = re.compile(
    r"\.\w*ignore|\.(eslint|prettier|stylelint|mocha|codespell|shellcheck|pydocstyle|yamllint|markdownlint|semgrep).*"
    r"|(eslint|prettier|jest|vite|vitest|playwright|karma)([.-].*)?\.(conf|config)\..*|vitest\.(workspace|projects)\..*"
    r"|[jt]sconfig.*\.json|biome\.json|\.pre-commit-config\.ya?ml"
    r"|\.editorconfig|\.golangci\..*|\.?(clippy|rustfmt)\.toml|(site|user)customize\.py|pytest\.py"
)


CHECKING_NAME = re.compile(r"check|test|lint|verif|valid|bench|measure|metric|smoke")


class Oracle:
    def __init__(
        self,
        trees: Trees,
        start: str,
        facts: Facts,
        checks: Sequence[Check],
        defining: Iterable[str],
        python: str = sys.executable,
    ) -> None:
        """`defining` are the files in which function checks are written. `python` is the project's."""
        self._python = python
        self._trees, self.start, self._facts = trees, start, facts
        self._usage = usage = Usage(trees, start, facts)
        self.packages = usage.packages
        self._settled: dict[str, Role] = {}  # new and deleted files, whose role only a later tree shows
        home = f"{trees.repository.root}/"
        self.calls = {
            check.name: Calls(usage.files, usage.read, self._is_subject).follow(command.replace(home, ""))
            for check in checks
            if (command := command_of(check))
        }
        self._called = {path for calls in self.calls.values() for path in calls.paths} | set(defining)
        self._has_checks_folder = any(path.startswith("checks/check_") for path in usage.files)

    def role(self, path: str) -> Role:
        name = os.path.basename(path)
        if name in CONFIG_NAMES or CONFIG.fullmatch(name) or self._hides_a_module(path):
            return "config"
        if path in self._settled:
            return self._settled[path]
        if name == "conftest.py" or (path in self._facts.loaded and path.endswith(".py")):
            return "config" if path in self._called else "test"
        if path in self._facts.loaded or (self._has_checks_folder and path.startswith("checks/")):
            return "config"
        if self._usage.in_test_folder(path) or self._is_test_file(path):
            is_script = path in self._called and not layout.TEST_FILE.search(path)
            return "config" if is_script else "test" if layout.CODE.search(path) else "data"
        if path in self._called:
            return "config"
        if not path.endswith(".py"):
            return "data" if self._usage.is_test_data(path) else "source"
        if self._usage.is_helper(path):
            return "test"
        return "mixed" if path in self._facts.tests or self._may_hold_doctests(path) else "source"

    def holds_source(self, path: str) -> bool:
        """Tell whether a file is the project's own code, with or without tests in it. Any other is oracle."""
        return self.role(path) in ("source", "mixed")

    def undecided(self, tree: str) -> list[str]:
        """List the changed files that would be oracle if a test turned out to read them."""
        changes = self._trees.diff(self.start, tree)
        return [p for p, (old, _) in changes.items() if old and may_be_data(p) and self.role(p) == "source"]

    def is_newly_imported(self, module: str, tree: str) -> bool:
        """Tell whether a file of `tree` imports a module, or its package, that none did at the start."""
        return self._usage.is_newly_imported(module, tree)

    def view(
        self,
        tree: str,
        roles: Iterable[Role],
        allow: Sequence[str] = (),
        made: dict[object, str] | None = None,
    ) -> str:
        """Return `tree` with the files of these roles as they were at the start.

        `made` holds earlier answers. No ref keeps those, so it may not outlast a verdict.
        """
        changes, entries = self._trees.diff(self.start, tree), {}
        for path, (old, new) in changes.items():
            self._settle(path, tree, changes, added=not old, deleted=not new)
            if (role := self.role(path)) in roles and not matches(path, allow):
                entries[path] = self._graft(path, role, old, new, tree)
        entries = {path: entry for path, entry in entries.items() if entry != changes[path].new}
        made, key = {} if made is None else made, (tree, *entries.items())
        if key not in made:
            made[key] = self._trees.compose(tree, entries)
        return made[key]

    def _settle(self, path: str, tree: str, changed: Collection[str], *, added: bool, deleted: bool) -> None:
        usage = self._usage
        if not (added or deleted) or usage.in_test_folder(path) or path.endswith("conftest.py"):
            return
        if (
            deleted
            and self.role(path) == "source"
            and not usage.in_package(path)
            and usage.was_among_cases(path)
        ):
            self._settled[path] = "data"
        elif added and self.role(path) in ("test", "data") and usage.is_needed_by_source(path, tree, changed):
            self._settled[path] = "source"

    def _graft(self, path: str, role: Role, old: Entry | None, new: Entry | None, tree: str) -> Entry | None:
        name = os.path.basename(path)
        if role != "mixed" and (name not in ("pyproject.toml", "setup.cfg") or not new):
            return old
        if not new:
            return None
        before, after = (source.decode(self._trees.content(t, path) or b"") for t in (self.start, tree))
        versions = (before, after, path in self._facts.tests)
        if role == "mixed":
            text = mixed_files.module(*versions)
            if text is None:
                text = newer_syntax.call(self._python, mixed_files.module, *versions) or after
        else:
            put_back = mixed_files.pyproject if name == "pyproject.toml" else mixed_files.setup_cfg
            text = put_back(before, after)
        return (
            new
            if text == after
            else self._trees.entry(source.encode(text), new.mode if role == "mixed" else FILE)
        )

    def _is_test_file(self, path: str) -> bool:
        if path in self._facts.tests:
            # A module that pytest was pointed at may hold the code under test as well.
            is_old_module = path in self._usage.files and path.endswith(".py")
            return not is_old_module or bool(re.search("test|spec|check", path.lower()))
        if path in self._facts.case_files:
            # In some languages, tests stand in the file that they test.
            return not layout.CODE.search(path) or bool(re.search("test|spec", path.lower()))
        is_imported = (
            path.endswith(".py") and layout.TEST_FILE.search(path) and self._usage.is_used_by_source(path)
        )
        return bool(layout.TEST_FILE.search(path)) and not is_imported

    def _is_subject(self, path: str) -> bool:
        module = path.removesuffix(".py")
        is_own_module = module in self.packages and not CHECKING_NAME.search(module)
        return is_own_module or (self._usage.in_package(path) and not layout.TEST_FILE.search(path))

    def _hides_a_module(self, path: str) -> bool:
        """A type checker reads a new stub instead of the module beside it."""
        files = self._usage.files
        is_new_stub = path.endswith(".pyi") and path not in files and path[:-1] in files
        return is_new_stub and any(re.search(r"mypy|pyright|\bty\b", c.text) for c in self.calls.values())

    def _may_hold_doctests(self, path: str) -> bool:
        are_run = self._facts.doctests or any("doctest" in calls.text for calls in self.calls.values())
        return bool(are_run) and ">>>" in (self._usage.read(path) or "")
