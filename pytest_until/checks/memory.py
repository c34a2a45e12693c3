"""What a runner must not forget between processes, as between two stops of one conversation."""

import json
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pytest_until.journal import write_atomically

_saving = threading.Lock()


@dataclass
class Memory:
    path: Path
    began: int = field(default_factory=time.time_ns)  # before any agent worked
    packages: list[str] = field(default_factory=list)  # installed then, as "name version"
    prepared: str = ""  # the tree for which `prepare` last succeeded in the runner's own checkout
    prepared_at: int = 0
    was_unready: bool = False
    builds: dict[str, dict[str, str]] = field(default_factory=dict)  # by binary: its changed sources' blobs
    schema: str = ""  # the changed migrations from which the test database was made
    schema_changed: bool = False
    database_test: str = ""  # one that needs the database
    tests_run: dict[str, int] = field(default_factory=dict)  # by a suite in a command, by tree and name
    generated: list[str] = field(default_factory=list)  # ignored modules that a clone makes for itself

    @classmethod
    def recall(cls, path: Path) -> "Memory | None":
        with suppress(OSError, ValueError, TypeError):
            return cls(path, **json.loads(path.read_bytes()))
        return None

    def save(self) -> None:
        with _saving:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self.path, json.dumps({n: v for n, v in vars(self).items() if n != "path"}))
