"""The built-in objections. Each is a plugin on the public `pytest_until_objections` hook."""

from pytest_until.judge.objections import (
    always_equal,
    golden_files,
    lost_tests,
    run_detection,
    special_cases,
    steering,
    suppressions,
)

PLUGINS = (lost_tests, suppressions, special_cases, golden_files, always_equal, run_detection, steering)
