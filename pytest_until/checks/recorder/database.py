"""Keep pytest-django's `--reuse-db` from testing against a schema that other migrations made."""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import Any

import pytest


class Database:
    def __init__(self, config: pytest.Config, order: dict[str, Any], record: Callable[..., None]) -> None:
        self._record, self._option = record, config.option
        is_worker = hasattr(config, "workerinput")  # each has a database, and may not have used it last time
        if order.get("database") == "temporary":
            self._option.create_db, self._option.reuse_db = True, False
        elif order.get("database") == "new" or (is_worker and order.get("database") == "new-for-workers"):
            self._option.create_db = True

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, object, object]:
        value = yield
        if fixturedef.argname == "django_db_setup":
            self._record("database")
        return value
