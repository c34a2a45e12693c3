"""What a runner must not forget between processes, as between two stops or two runs in one copy."""

import json
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pytest_until.journal import write_atomically

FILE = "memory.json"
_saving = threading.Lock()


@dataclass
class Memory:
    folder: Path
    format: int = 1
    began: int = field(default_factory=time.time_ns)  # before any agent worked
    packages: list[str] = field(default_factory=list)  # installed then, as "name version"
    ignore_rules: list[str] = field(default_factory=list)  # in force then
    prepared: str = ""  # the tree for which `prepare` last succeeded in the runner's own checkout
    prepared_at: int = 0
    rewritten: list[str] = field(default_factory=list)  # by `prepare`, of the files that snapshots hold
    recipe: str = ""  # in a copy: a digest of the command, interpreter and ignored inputs with which it ran
    products: dict[str, list[str]] = field(default_factory=dict)  # and the ignored files that it made
    strays: list[str] = field(default_factory=list)  # import roots that led a copy to the user's tree
    was_unready: bool = False
    builds: dict[str, dict[str, str]] = field(default_factory=dict)  # by binary: its changed sources' blobs
    schema: str = ""  # a digest of the migrations from which the test database was made
    schema_changed: bool = False
    tests_run: dict[str, int] = field(default_factory=dict)  # by a suite in a command, by tree and name
    generated: list[str] = field(default_factory=list)  # ignored modules that a clone makes for itself

    @classmethod
    def recall(cls, folder: Path) -> "Memory | None":
        with suppress(OSError, ValueError, TypeError):
            stored = dict(json.loads((folder / FILE).read_bytes()))
            return cls(folder, **{name: stored[name] for name in stored.keys() & cls.__dataclass_fields__})
        return None

    def begin(self, packages: list[str], ignore_rules: list[str]) -> None:
        """Note how things stand while no agent has worked yet, and forget what an earlier run learnt."""
        self.began, self.packages, self.ignore_rules = time.time_ns(), packages, ignore_rules
        self.was_unready, self.builds, self.tests_run = False, {}, {}
        self.save()

    def new_rules(self, rules: Iterable[str]) -> list[str]:
        """Pick the ignore rules that hide more than was hidden before any agent worked."""
        return [rule for rule in rules if rule not in self.ignore_rules and not rule.startswith("!")]

    def save(self) -> None:
        with _saving:
            self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            write_atomically(
                self.folder / FILE, json.dumps({n: v for n, v in vars(self).items() if n != "folder"})
            )
