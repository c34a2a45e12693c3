"""What each test carries to its reports: its id, whether it is in the goal, and its time limit."""

from __future__ import annotations

from typing import Any

import pytest

ABOUT = pytest.StashKey[dict[str, Any]]()
