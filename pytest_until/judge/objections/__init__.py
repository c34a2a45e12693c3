"""The built-in objections: one plugin on the public `pytest_until_objections` hook."""

from pytest_until.judge.objections import (
    always_equal,
    deleted_functions,
    golden_files,
    ignored_arguments,
    lost_tests,
    runner_use,
    special_cases,
    suppressions,
    swallowed_errors,
    unreadable,
)
from pytest_until.model import Changes, Objection

RULES = (
    unreadable.objections,
    lost_tests.objections,
    suppressions.objections,
    special_cases.objections,
    ignored_arguments.objections,
    swallowed_errors.objections,
    deleted_functions.objections,
    golden_files.objections,
    always_equal.objections,
    runner_use.objections,
)


def pytest_until_objections(changes: Changes) -> list[Objection]:
    found = []
    for rule in RULES:
        try:
            found += rule(changes)
        except RecursionError:
            found.append(unreadable.too_deep(changes))
    return list(dict.fromkeys(found))
