"""The pytest plugin. Unless it is asked for, it adds options and hook names, and does nothing else."""

from collections.abc import Generator

import pytest

from pytest_until import hookspecs
from pytest_until.options import OPTIONS


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("until", "keep a coding agent working until the checks pass")
    for name, spec in OPTIONS.items():
        # Values are checked when the run starts, where a refusal also removes an older result.
        group.addoption(name, **{key: value for key, value in spec.items() if key != "type"})


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, args: list[str]
) -> Generator[None, None, None]:
    """Take the run over before any conftest is imported: that code is what is about to be judged."""
    if any(arg.startswith(("--until", "@")) for arg in args):
        from pytest_until.frontends.launch import from_pytest

        if (status := from_pytest(early_config, args)) is not None:
            raise SystemExit(status)
    return (yield)
