"""Files outside the test folders: whether they serve the tests, going by who imports, names or reads them."""

import os
import re
import sys
from collections.abc import Collection

from pytest_until.checks import layout
from pytest_until.checks.records import Facts
from pytest_until.workspace.trees import Trees

GOLDEN = re.compile(
    r"(^|[/_.-])(goldens?|expected|snapshots?|snap|ambr|approved|baselines?|fixtures?|test_?data|cassettes)([/_.-]|$)",
    re.IGNORECASE,
)
ABOUT_THE_PROJECT = re.compile(
    r"(readme|change|history|news|licen[cs]e|authors|version|requirements|manifest).*", re.IGNORECASE
)
BUILT_METADATA = re.compile(r"\.(egg|dist)-info/|PKG-INFO$")
HELPER_NAME = re.compile(
    r"(^|[/_])(testing|tests?|test_?(util|helper|kit|support)s?|fixtures|fakes?|mocks?|expected|golden|assert\w*)([/_.]|$)"
)
LOOSE_HELPER_NAME = re.compile(r"helper|support|factories|cases")
PROGRAM_FOLDER = re.compile(r"(scripts?|tools?|bin|examples?|docs?|apps?|utils?|migrations)/")
ASSERTING_FUNCTION = r"^ *def ({})\w*\(.*\n(?:[ \t].*\n|\n)*?[ \t]+(assert |pytest\.fail)"
IMPORT = re.compile(r"^\s*(?:from|import)\s+(\.|\w+)", re.MULTILINE)
# With these alone, a test cannot run the project's code.
PASSIVE = {*sys.stdlib_module_names, "pytest", "yaml", "tomli", "jsonschema"} - {
    *("subprocess", "importlib", "runpy", "ctypes", "sqlite3", "urllib", "http", "socket", "doctest")
}


class Usage:
    def __init__(self, trees: Trees, start: str, facts: Facts) -> None:
        self._trees, self._start, self._facts = trees, start, facts
        self.files = frozenset(trees.files(start))
        self.packages = layout.packages(self.files)
        self._has_packages = any(map(self.in_package, self.files))
        self._folders: tuple[int, set[str]] = (-1, set())
        self._mentions: dict[tuple[str, str], list[str]] = {}

    def read(self, path: str) -> str | None:
        return self._trees.text(self._start, path) if path in self.files else None

    def in_test_folder(self, path: str) -> bool:
        if self._folders[0] != len(self._facts.tests):
            folders = layout.test_folders(self.files, self._facts.tests)
            self._folders = (len(self._facts.tests), {f for f in folders if not self._holds_source(f)})
        return not self._folders[1].isdisjoint(layout.folders_of(path))

    def _holds_source(self, folder: str) -> bool:
        """A folder such as `integration` is source if its modules are tested, or used from outside it."""
        if not layout.AMBIGUOUS_FOLDER.fullmatch(os.path.basename(folder)):
            return False
        inside = [path for path in self.files if path.startswith(f"{folder}/") and path.endswith(".py")]
        tests = {os.path.basename(path) for path in inside if layout.TEST_FILE.search(path)}
        modules = [
            path
            for path in inside
            if not re.search(r"(conftest|__init__)\.py$", path) and os.path.basename(path) not in tests
        ]
        if any(tests & {f"test_{name}.py", f"{name}_test.py"} for name in map(_module_name, modules)):
            return self.in_package(folder + "/")
        users = self._importers(f"{folder}.py") if modules else []
        return any(
            self.in_package(user) and not user.startswith(f"{folder}/") and not re.search("test", user)
            for user in users
        )

    def is_newly_imported(self, module: str, tree: str) -> bool:
        changed = self._trees.diff(self._start, tree)
        if not any(path.endswith(".py") for path in changed):
            return False
        names = [module, *(f"{folder}.py" for folder in layout.folders_of(module))]
        return any(self._mentioning(_import_of(name), tree) and not self._importers(name) for name in names)

    def in_package(self, path: str) -> bool:
        first, *rest = path.split("/")
        return bool(rest) and (first in self.packages or first in self.packages.values())

    def is_helper(self, path: str) -> bool:
        """Tell whether a module serves only tests, and has none named after it."""
        if path not in self.files:
            return False
        text, inside = self.read(path) or "", self.in_package(path)
        below_package = path.removeprefix("src/").partition("/")[2] if inside else path
        beside = self._has_packages and not inside
        # In a package, `check_stock` with an assert in it is ordinary source.
        verbs = "assert|expect|check|verify" if beside else "assert|expect_"
        evident = (
            HELPER_NAME.search(below_package)
            or re.search(ASSERTING_FUNCTION.format(verbs), text, re.MULTILINE)
            or (beside and (LOOSE_HELPER_NAME.search(path) or not re.search(r"\b(def|class) ", text)))
        )
        apart = beside and "/" in path and not PROGRAM_FOLDER.match(path) and not self._imports_project(path)
        if not (evident or apart):
            return False
        if any(os.path.basename(test) == f"test_{_module_name(path)}.py" for test in self._facts.tests):
            return False
        importers = self._importers(path)
        tests_something_else = evident or all(map(self._imports_project, importers))
        return self._only_tests(importers) and bool(tests_something_else)

    def is_used_by_source(self, path: str) -> bool:
        return path in self.files and not all(map(self._is_test_code, self._importers(path)))

    def is_test_data(self, path: str) -> bool:
        if not may_be_data(path):
            return False
        readers = {reader for file, reader in self._facts.readers if file == path}
        by_source = any(r and not self._is_test_code(r) and not self.is_helper(r) for r in readers)
        if self.in_package(path) and "__snapshots__" not in path:
            return bool(readers) and not by_source and not self._only_inspect(readers)
        if GOLDEN.search(path):
            return True
        if readers and not by_source:
            return not self._only_inspect(readers)
        # A test may hand the file to the source, or to another program.
        if path not in self.files or self._trees.is_executable(self._start, path):
            return False
        return self._is_named_by_tests_alone(os.path.basename(path))

    def was_among_cases(self, path: str) -> bool:
        """Tell whether a deleted file lay in a folder that tests go through. No run can see it being read."""
        folder = os.path.basename(os.path.dirname(path))
        return bool(folder) and may_be_data(path) and self._is_named_by_tests_alone(folder)

    def is_needed_by_source(self, path: str, tree: str, changed: Collection[str]) -> bool:
        """Tell whether a new file that is only named like a test's is one that the new source uses."""
        pattern = _import_of(path) if path.endswith(".py") else _naming(os.path.basename(path))
        users = (user for user in self._mentioning(pattern, tree) if user != path and user in changed)
        return any(not self._is_test_code(user) and not self.is_helper(user) for user in users)

    def _is_named_by_tests_alone(self, name: str) -> bool:
        naming = self._mentioning(_naming(name), self._start)
        return self._only_tests(naming) and not self._only_inspect(naming)

    def _only_inspect(self, tests: Collection[str]) -> bool:
        """Tests that look at one file and run no code of the project have that file as their subject."""
        texts = [self.read(test) or "" for test in tests]
        return all(test in self._facts.tests for test in tests) and all(
            PASSIVE.issuperset(IMPORT.findall(text))
            and not re.search(r"def test\w*\((?!(self)?\))|\b(system|popen|exec|eval)\(", text)
            and len(set(re.findall(r"[\w*}-]+\.[a-zA-Z]\w{0,4}(?=[\"'])", text))) <= 1
            for text in texts
        )

    def _only_tests(self, paths: Collection[str]) -> bool:
        return bool(paths) and all(map(self._is_test_code, paths))

    def _is_test_code(self, path: str) -> bool:
        named = path.endswith("conftest.py") or layout.TEST_FILE.search(path) or path in self._facts.loaded
        return bool(named) or self.in_test_folder(path)

    def _imports_project(self, path: str) -> bool:
        return not self.packages.keys().isdisjoint(IMPORT.findall(self.read(path) or ""))

    def _importers(self, path: str) -> list[str]:
        return [other for other in self._mentioning(_import_of(path), self._start) if other != path]

    def _mentioning(self, pattern: str, tree: str) -> list[str]:
        if (pattern, tree) not in self._mentions:
            portable = pattern.replace(r"\W", "[^[:alnum:]_]").replace(r"\s", "[[:space:]]")
            self._mentions[pattern, tree] = self._trees.mentioning(tree, portable, "*.py")
        return self._mentions[pattern, tree]


def may_be_data(path: str) -> bool:
    is_metadata = ABOUT_THE_PROJECT.fullmatch(os.path.basename(path)) or BUILT_METADATA.search(path)
    return not (layout.CODE.search(path) or is_metadata)


def _module_name(path: str) -> str:
    return os.path.basename(path.removesuffix("/__init__.py").removesuffix(".py"))


def _import_of(path: str) -> str:
    name = _any_punctuation(_module_name(path))
    return rf"(^|\W)(import|from) (.*\W)?{name}(\W|$)|^\s+{name},"


def _naming(name: str) -> str:
    return f"[\"'/ ]{_any_punctuation(name)}[\"'/ ]"


def _any_punctuation(name: str) -> str:
    """Git's regular expressions escape other characters than Python's."""
    return re.sub(r"[^A-Za-z0-9_]", ".", name)
