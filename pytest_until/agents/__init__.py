"""How each coding agent is run, one file each."""

from pytest_until.agents.choice import choose, is_client, pytest_until_agents
from pytest_until.agents.patience import work

__all__ = ["choose", "is_client", "pytest_until_agents", "work"]
