"""The built-in objections. Each is a plugin on the public `pytest_until_objections` hook."""

from pytest_until.judge.objections import always_equal, run_detection, steering, suppressions

PLUGINS = (always_equal, run_detection, steering, suppressions)
