"""Runs inside the child pytest, as a plugin, and writes what happens there. PYTEST_DONT_REWRITE

The project's interpreter may not have pytest-until, so this package is loaded by its path, under
the name `_until_recorder`, and imports only pytest and the standard library.
"""

from __future__ import annotations

import pytest

from . import canary, isolation
from .database import Database
from .selection import Selection


def pytest_plugin_registered(manager: pytest.PytestPluginManager) -> None:
    """Where pytest-until is not loaded, pytest would refuse a conftest's hooks for it."""
    for name, hook in list(vars(manager.hook).items()):
        if name.startswith("pytest_until_"):
            for implementation in hook.get_hookimpls():
                implementation.optionalhook = True


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    early_config.pluginmanager.register(canary.Unlisted())


def pytest_configure(config: pytest.Config) -> None:
    """A pytest-xdist worker collects and runs; its reports are recorded by the controller."""
    if order := getattr(config, "workerinput", {}).get("until_order"):
        config.pluginmanager.register(Selection(config, order, lambda *record: None))
        config.pluginmanager.register(Database(config, order, lambda *record: None))
        isolation.begin(str(config.rootpath), order)
