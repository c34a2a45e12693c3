"""Decide when pytest-django's `--reuse-db` may not keep the test database."""

import hashlib
import re
from typing import Literal

from pytest_until.checks.memory import Memory
from pytest_until.workspace.snapshots import Snapshots

Fate = Literal["", "new", "new-for-workers", "temporary"]
SCHEMA = re.compile(r"(^|/)(\w*migrations/.*|models(/.*)?)\.(py|sql)$")  # models count with --no-migrations
UNKNOWN = "unknown"


class Database:
    """The test database of the runner's own checkout."""

    def __init__(self, snapshots: Snapshots, memory: Memory, *, made_from: str | None) -> None:
        """The user's database is taken to be `made_from` a snapshot. A copy's is known by `memory`."""
        self._snapshots, self._memory = snapshots, memory
        if made_from and not memory.schema:
            memory.schema = self._schema(made_from)

    def fate(self) -> Fate:
        """Call it before a run. A database that is to be made anew is unknown until `made`."""
        if self._schema() != self._memory.schema:
            self._memory.schema, self._memory.schema_changed = UNKNOWN, True
            self._memory.save()
            return "new"
        return "new-for-workers" if self._memory.schema_changed else ""

    def made(self) -> None:
        self._memory.schema = self._schema()
        self._memory.save()

    def _schema(self, tree: str = "") -> str:
        """Return a digest of a snapshot's migrations, and of the packages, which bring their own."""
        trees = self._snapshots.trees
        files = trees.diff(trees.empty, tree or self._snapshots.take())
        schema = [(path, change.new) for path, change in files.items() if SCHEMA.search(path)]
        return hashlib.sha256(repr((schema, self._memory.packages)).encode()).hexdigest()
