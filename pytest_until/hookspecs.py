"""The hooks. Write them in the root conftest.py, in a test folder's, or in a pytest plugin.

They are loaded once, as they were at the start. An implementation takes only the arguments it needs.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from collections.abc import Iterable

    from pytest_until.events import Finished, Turn
    from pytest_until.model import Agent, Changes, Check, Focus, Objection, State

hookspec = pluggy.HookspecMarker("pytest")


@hookspec
def pytest_until_checks() -> Iterable[Check] | None:
    """Return checks to run beside the tests. Every plugin's list is used."""


@hookspec
def pytest_until_agents() -> Iterable[Agent] | None:
    """Return agents that `--until-agent` can name. One of yours replaces a built-in of its name."""


@hookspec(firstresult=True)
def pytest_until_pick_focus(state: State) -> Focus | None:
    """Choose what the next turn works on. The first answer wins; the built-in picker is last."""


@hookspec
def pytest_until_prompt(state: State, focus: Focus) -> str | None:
    """Return text to add to the next prompt. Every plugin's text is used."""


@hookspec
def pytest_until_objections(changes: Changes) -> Iterable[Objection | str] | None:
    """Return reasons for a person to look at a change. They can veto a verdict, never grant one."""


@hookspec
def pytest_until_turn_finished(turn: Turn) -> None:
    """Hear of a turn, once it has been kept or undone."""


@hookspec
def pytest_until_finished(result: Finished) -> None:
    """Hear of the run's result."""
