"""Read pytest's node ids, and the names of the things that can fail in a run besides its tests."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

STARTUP, SESSION, THRESHOLD = "pytest start-up", "pytest session", "pytest coverage threshold"


def file_of(nodeid: str) -> str:
    return nodeid.partition("::")[0]


def function_of(nodeid: str) -> str:
    """Return a test's id without its case."""
    return nodeid.partition("[")[0] if "::" in nodeid else nodeid


def name_in_module(nodeid: str) -> str:
    """Return a test's name without its file and its case, such as `TestCart::test_empty`."""
    return function_of(nodeid).partition("::")[2]


def unit_of(nodeid: str) -> str:
    """Return the class or function, at the top of its module, that holds a test."""
    return "::".join(nodeid.partition("[")[0].split("::")[:2])


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Match a node id or a path against globs and node ids. What names a container names its contents."""
    names = with_containers(name)[:-1]
    return any(p.rstrip("/") == n or fnmatchcase(n, p) for p in patterns for n in names)


def containers(name: str) -> list[str]:
    """List what holds a test, from its function out to the whole run."""
    function = function_of(name)
    found = [function] if function != name else []
    while cut := max(function.rfind("::"), function.rfind("/"), 0):
        function = function[:cut]
        found.append(function)
    return [*found, STARTUP]


def with_containers(name: str) -> list[str]:
    """List a name and what holds it: a result under any of them speaks for it."""
    return [name, *containers(name)]
