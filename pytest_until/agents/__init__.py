"""How each coding agent is run, one file each."""

from pytest_until.agents.choice import choose, pytest_until_agents
from pytest_until.agents.patience import work

__all__ = ["choose", "pytest_until_agents", "work"]
