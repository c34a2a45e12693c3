"""The shape of a project, from its list of files: its packages, and its test folders."""

import os
import re
from collections.abc import Collection, Iterable
from pathlib import PurePosixPath

MANIFESTS = ("pyproject.toml", "setup.cfg", "setup.py")
TEST_MODULES = ("test_*.py", "*_test.py")  # what pytest collects by default
SOURCE_ROOTS = ("src", "lib", "python")
NOT_PACKAGES = re.compile(
    r"tests?|testing|docs?|examples?|scripts|tools|benchmarks?|checks|conftest|setup|noxfile|tasks"
)
TEST_FILE = re.compile(
    r"(^|/)(test_[^/]*|[^/]*_test|tests)\.py$|[._](test|spec)\.([cm]?[jt]sx?|go|rb|sh)$"
    r"|(^|/)((vitest|jest|tests?)[.-]setup|setup-?[Tt]ests|__mocks__/.*)\.[cm]?[jt]sx?$"
)
CODE = re.compile(r"\.(py[ixd]?|pxd|[ch](pp)?|cc|rs|go|[cm]?[jt]sx?|sh|rb|java)$")
ALWAYS_TESTS = re.compile(r"tests?|__tests__", re.IGNORECASE)
AMBIGUOUS_FOLDER = re.compile(r"specs?|e2e|unit|integration|functional|acceptance", re.IGNORECASE)
TESTS_IF_FULL = re.compile(
    rf"testing|{AMBIGUOUS_FOLDER.pattern}|tests?[_-].*|.*tests|.*[_-]test",
    re.IGNORECASE,
)


def packages(files: Iterable[str]) -> dict[str, str]:
    """Map each top-level package or module of the project to the folder that it is imported from."""
    found = {}
    for path in files:
        if path.endswith(".py"):
            first, *rest = path.split("/", 2)
            if first in SOURCE_ROOTS and rest and rest[0] != "__init__.py":
                found[rest[0].removesuffix(".py")] = first
            elif rest in ([], ["__init__.py"]):
                found.setdefault(first.removesuffix(".py"), ".")
    return {
        n: root for n, root in found.items() if not (NOT_PACKAGES.fullmatch(n) or TEST_FILE.search(f"{n}.py"))
    }


def is_test_module(path: str, *more: str) -> bool:
    """Tell whether pytest collects a file of this name by default, or it matches one of `more`."""
    return any(map(PurePosixPath(path).match, (*TEST_MODULES, *more)))


def import_roots(found: dict[str, str]) -> list[str]:
    return sorted(set(found.values()) - {"."}) or ["."]


def folders_of(path: str) -> Iterable[str]:
    while (path := os.path.dirname(path)).strip("/") and not path.endswith(".."):
        yield path


def test_folders(files: Collection[str], collected: Collection[str]) -> set[str]:
    """Find the folders in which everything is oracle. One where tests stand beside source is not."""
    tests = {path for path in files if TEST_FILE.search(path)} | set(collected)
    direct = {os.path.dirname(path) for path in tests} - {""}
    others = {
        os.path.dirname(p)
        for p in files
        if p.endswith(".py") and p not in tests and not p.endswith("conftest.py")
    }
    with_source = {folder for other in others for folder in folders_of(f"{other}/")}
    holding = {folder for path in direct for folder in folders_of(f"{path}/")}
    only_tests = {os.path.dirname(path) for path in collected if path.endswith(".py")} - with_source - {""}
    return (
        {folder for folder in holding if ALWAYS_TESTS.fullmatch(os.path.basename(folder))}
        | {folder for folder in direct if TESTS_IF_FULL.fullmatch(os.path.basename(folder))}
        | only_tests
        | {"tests", "test"}
    )
