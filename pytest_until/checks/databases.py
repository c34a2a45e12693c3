"""Decide when pytest-django's `--reuse-db` may not keep the test database."""

import re
from typing import Literal

from pytest_until.checks.memory import Memory
from pytest_until.workspace.snapshots import Snapshots

Fate = Literal["", "new", "new-for-workers", "temporary"]
SCHEMA = re.compile(r"(^|/)(\w*migrations/.*|models(/.*)?)\.(py|sql)$")  # models count with --no-migrations
UNKNOWN = "unknown"


class Database:
    """The test database of the runner's own checkout."""

    def __init__(self, snapshots: Snapshots, start: str, memory: Memory) -> None:
        self._snapshots, self._start, self._memory = snapshots, start, memory

    def distrust(self) -> None:
        self._memory.schema, self._memory.schema_changed = UNKNOWN, True
        self._memory.save()

    def fate(self) -> Fate:
        """Call it before a run. A database that is to be made anew is unknown until `made`."""
        if self._schema() != self._memory.schema:
            self.distrust()
            return "new"
        return "new-for-workers" if self._memory.schema_changed else ""

    def made(self, by_test: str) -> None:
        self._memory.schema, self._memory.database_test = self._schema(), by_test
        self._memory.save()

    def _schema(self) -> str:
        changes = self._snapshots.trees.diff(self._start, self._snapshots.take())
        return "".join(
            f"{path} {new and new.blob}\n" for path, (_, new) in changes.items() if SCHEMA.search(path)
        )
