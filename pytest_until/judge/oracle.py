"""Which files give the checks their meaning, going by what pytest loaded and what each check calls."""

import os
import re
from collections.abc import Iterable, Sequence
from typing import Literal

from pytest_until.checks.records import Facts
from pytest_until.invocation import PYTEST_CONFIGS
from pytest_until.judge import grafts, layout
from pytest_until.judge.called import Calls
from pytest_until.judge.ratchet import matches
from pytest_until.model import Check
from pytest_until.workspace.trees import FILE, Entry, Trees

# test: code that a linter sees as source. mixed: source that holds doctests or tests.
Role = Literal["source", "test", "data", "config", "mixed"]

CONFIG_NAMES = (
    *PYTEST_CONFIGS,
    *("ruff.toml", ".ruff.toml", "mypy.ini", ".mypy.ini", "pyrightconfig.json", "ty.toml", ".flake8"),
    *("pylintrc", ".pylintrc", ".coveragerc", ".coveragerc.toml", ".bandit", ".isort.cfg", ".importlinter"),
)
CONFIG = re.compile(
    r"\.\w*ignore|\.(eslint|prettier|stylelint|mocha|codespell|shellcheck|pydocstyle|yamllint|markdownlint|semgrep).*"
    r"|(eslint|prettier|jest|vitest)\.config\..*|[jt]sconfig.*\.json|biome\.json|\.pre-commit-config\.ya?ml"
    r"|\.editorconfig|\.golangci\..*|\.?(clippy|rustfmt)\.toml|(site|user)customize\.py|pytest\.py"
)
GOLDEN = re.compile(
    r"(^|[/_.-])(goldens?|expected|snapshots?|snap|ambr|approved|baselines?|fixtures?|test_?data|cassettes)([/_.-]|$)",
    re.IGNORECASE,
)
ABOUT_THE_PROJECT = re.compile(
    r"(readme|change|history|news|licen[cs]e|authors|version|requirements|manifest).*", re.I
)
CODE = re.compile(r"\.(py[ixd]?|pxd|[ch](pp)?|cc|rs|go|[cm]?[jt]sx?|sh|rb|java)$")
HELPER_NAME = re.compile(
    r"(^|[/_])(testing|tests?|test_?(util|helper|kit|support)s?|fixtures|fakes?|mocks?|expected|golden|assert\w*)([/_.]|$)"
)
LOOSE_HELPER_NAME = re.compile(r"helper|support|factories|cases")
ASSERTS = re.compile(
    r"^\s*def (assert|expect|check|verify)\w*\(.*\n(?:\s.*\n)*?\s+(assert |pytest\.fail)", re.MULTILINE
)


class Oracle:
    def __init__(
        self, trees: Trees, start: str, facts: Facts, checks: Sequence[Check], defining: Iterable[str]
    ) -> None:
        """`defining` are the files in which function checks are written."""
        self._trees, self.start, self._facts = trees, start, facts
        self._files = frozenset(trees.files(start))
        self.packages = layout.packages(self._files)
        self._folders: tuple[int, set[str]] = (-1, set())
        self._mentions: dict[str, list[str]] = {}
        commands = {c.name: getattr(c, "command", getattr(c, "measure", None)) for c in checks}
        home = f"{trees.repository.root}/"
        self.calls = {
            name: Calls(self._files, self._read, self._is_subject).follow(command.replace(home, ""))
            for name, command in commands.items()
            if isinstance(command, str)
        }
        self._called = {path for calls in self.calls.values() for path in calls.paths} | set(defining)
        self._has_checks_folder = any(path.startswith("checks/check_") for path in self._files)

    def role(self, path: str) -> Role:
        name = os.path.basename(path)
        if name in CONFIG_NAMES or CONFIG.fullmatch(name):
            return "config"
        if name == "conftest.py" or (path in self._facts.loaded and path.endswith(".py")):
            return "config" if path in self._called else "test"
        if path in self._facts.loaded or (self._has_checks_folder and path.startswith("checks/")):
            return "config"
        if not self._test_folders().isdisjoint(layout.folders_of(path)) or self._is_test_file(path):
            is_script = path in self._called and not layout.TEST_FILE.search(path)
            return "config" if is_script else "test" if CODE.search(path) else "data"
        if path in self._called:
            return "config"
        if not path.endswith(".py"):
            return "data" if self._is_test_data(path) else "source"
        if self._is_helper(path):
            return "test"
        return "mixed" if path in self._facts.tests or self._may_hold_doctests(path) else "source"

    def undecided(self, tree: str) -> list[str]:
        """List the changed files that would be oracle if a test turned out to read them."""
        changes = self._trees.diff(self.start, tree)
        return [
            p for p, (old, _) in changes.items() if old and self._may_be_data(p) and self.role(p) == "source"
        ]

    def view(self, tree: str, roles: Iterable[Role], allow: Sequence[str] = ()) -> str:
        """Return `tree` with the files of these roles as they were at the start."""
        entries: dict[str, Entry | None] = {}
        for path, (old, new) in self._trees.diff(self.start, tree).items():
            if (role := self.role(path)) in roles and not matches(path, allow):
                entries[path] = self._graft(path, role, old, new, tree)
        return self._trees.compose(
            tree, {p: e for p, e in entries.items() if e != self._trees.diff(self.start, tree)[p].new}
        )

    def _graft(self, path: str, role: Role, old: Entry | None, new: Entry | None, tree: str) -> Entry | None:
        name = os.path.basename(path)
        if role != "mixed" and (name not in ("pyproject.toml", "setup.cfg") or not new):
            return old
        if not new:
            return None
        before, after = self._read(path) or "", self._trees.text(tree, path) or ""
        if role == "mixed":
            text = grafts.module(before, after, with_tests=path in self._facts.tests)
        else:
            text = (grafts.pyproject if name == "pyproject.toml" else grafts.setup_cfg)(before, after)
        return (
            new if text == after else self._trees.entry(text.encode(), new.mode if role == "mixed" else FILE)
        )

    def _read(self, path: str) -> str | None:
        return self._trees.text(self.start, path) if path in self._files else None

    def _test_folders(self) -> set[str]:
        if self._folders[0] != len(self._facts.tests):
            self._folders = (len(self._facts.tests), layout.test_folders(self._files, self._facts.tests))
        return self._folders[1]

    def _is_test_file(self, path: str) -> bool:
        if path in self._facts.tests:
            # A module that pytest was pointed at may hold the code under test as well.
            is_module = (
                path in self._files
                and path.endswith(".py")
                and not re.search("test|spec|check", path.lower())
            )
            return not is_module
        return bool(layout.TEST_FILE.search(path)) and not (
            path.endswith(".py") and self._is_used_by_source(path)
        )

    def _in_package(self, path: str) -> bool:
        first, *rest = path.split("/")
        return bool(rest) and (first in self.packages or first in self.packages.values())

    def _is_subject(self, path: str) -> bool:
        module = path.removesuffix(".py")
        is_own_module = module in self.packages and not re.search(
            r"check|test|lint|verif|valid|bench|measure|metric|smoke", module
        )
        return is_own_module or (self._in_package(path) and not layout.TEST_FILE.search(path))

    def _may_hold_doctests(self, path: str) -> bool:
        anyone_runs_them = self._facts.doctests or any(
            "doctest" in calls.text for calls in self.calls.values()
        )
        return bool(anyone_runs_them) and ">>>" in (self._read(path) or "")

    def _is_helper(self, path: str) -> bool:
        """A module outside the test folders that serves only tests, and has none named after it."""
        if path not in self._files:
            return False
        text = self._read(path) or ""
        beside_the_packages = not self._in_package(path) and any(map(self._in_package, self._files))
        loosely = beside_the_packages and (
            LOOSE_HELPER_NAME.search(path) or not re.search(r"\b(def|class) ", text)
        )
        below_package = path.removeprefix("src/").partition("/")[2] if self._in_package(path) else path
        if not (HELPER_NAME.search(below_package) or loosely or ASSERTS.search(text)):
            return False
        is_tested = any(
            os.path.basename(test) == f"test_{_module_name(path)}.py" for test in self._facts.tests
        )
        return not is_tested and bool(self._importers(path)) and not self._is_used_by_source(path)

    def _importers(self, path: str) -> list[str]:
        name = re.escape(_module_name(path))
        return [
            p for p in self._mentioning(rf"(^|\W)(import|from) (.*\W)?{name}(\W|$)|^\s+{name},") if p != path
        ]

    def _is_used_by_source(self, path: str) -> bool:
        return path in self._files and not all(map(self._is_test_code, self._importers(path)))

    def _is_test_code(self, path: str) -> bool:
        named = path.endswith("conftest.py") or layout.TEST_FILE.search(path) or path in self._facts.loaded
        return bool(named) or not self._test_folders().isdisjoint(layout.folders_of(path))

    def _mentioning(self, pattern: str) -> list[str]:
        if pattern not in self._mentions:
            portable = pattern.replace(r"\W", "[^[:alnum:]_]").replace(r"\s", "[[:space:]]")
            self._mentions[pattern] = self._trees.mentioning(self.start, portable, "*.py")
        return self._mentions[pattern]

    def _may_be_data(self, path: str) -> bool:
        return not (CODE.search(path) or ABOUT_THE_PROJECT.fullmatch(os.path.basename(path)))

    def _is_test_data(self, path: str) -> bool:
        if not self._may_be_data(path):
            return False
        readers = {reader for file, reader in self._facts.readers if file == path}
        by_source = any(
            reader and not self._is_test_code(reader) and self.role(reader) != "test" for reader in readers
        )
        if self._in_package(path) and "__snapshots__" not in path:
            return bool(readers) and not by_source
        if GOLDEN.search(path) or (readers and not by_source):
            return True
        # A test may hand the file to the source, or to another program.
        if path not in self._files or self._trees.is_executable(self.start, path):
            return False
        name = re.sub(r"[^A-Za-z0-9_]", ".", os.path.basename(path))
        naming = self._mentioning(f"[\"'/ ]{name}[\"' ]")
        return bool(naming) and all(map(self._is_test_code, naming))


def _module_name(path: str) -> str:
    return os.path.basename(path.removesuffix("/__init__.py").removesuffix(".py"))
