"""Keep a coding agent working until falsifiable checks pass."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_until.model import (
        Agent,
        AgentReply,
        AgentRequest,
        Changes,
        Focus,
        FunctionCheck,
        MetricCheck,
        Objection,
        ShellCheck,
        State,
    )

__all__ = [
    "Agent",
    "AgentReply",
    "AgentRequest",
    "Changes",
    "Focus",
    "FunctionCheck",
    "MetricCheck",
    "Objection",
    "ShellCheck",
    "State",
]


def __getattr__(name: str) -> object:
    # Every pytest run imports this package, so the classes load only when they are asked for.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import importlib

    return getattr(importlib.import_module("pytest_until.model"), name)
