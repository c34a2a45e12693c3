"""What earlier runs saw of a project's tests: plain pytest's, and ours. No verdict is ever taken from it."""

import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pytest_until.journal import write_atomically

FORMAT = 1


@dataclass
class LastSeen:
    failed: list[str] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)  # of the tests that passed
    skipped: list[str] = field(default_factory=list)
    red_before: list[str] = field(default_factory=list)  # before any work that is still unverified
    passed_before: list[str] = field(default_factory=list)  # likewise
    # Of the last whole run:
    setting: str = ""  # a digest of its tree, arguments, interpreter and packages
    suite_seconds: float = 0
    targets: dict[str, list[str]] = field(default_factory=dict)  # each one's message and cause


@dataclass(frozen=True)
class Caches:
    ours: Path
    pytests: Path
    mask: Callable[[str], str]

    def read(self) -> LastSeen:
        """It only saves time, so a file that is missing or damaged means that nothing was seen."""
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            content = json.loads(self.ours.read_bytes())
            if content.pop("format") == FORMAT:
                return LastSeen(**content)
        return LastSeen()

    def write(self, seen: LastSeen) -> None:
        with suppress(OSError):
            self.ours.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            write_atomically(self.ours, self.mask(json.dumps({"format": FORMAT, **vars(seen)})))

    def failures(self) -> set[str]:
        """Name the tests that failed when either last ran them."""
        seen, failed = self.read(), self.pytests_failures()
        with suppress(OSError):
            if self.ours.stat().st_mtime_ns > self.pytests.stat().st_mtime_ns:
                failed.difference_update(seen.seconds, seen.skipped)
        return failed.union(seen.failed)

    def pytests_failures(self) -> set[str]:
        """Name the tests that failed when the user's own pytest last ran them."""
        with suppress(OSError, ValueError, AttributeError):
            return set(json.loads(self.pytests.read_bytes()).keys())
        return set()


def pytests_file(root: Path, cache_dir: str | None, env: Mapping[str, str]) -> Path:
    """Return where plain pytest lists the tests that failed."""
    folder = cache_dir or os.path.join(env.get("TOX_ENV_DIR", ""), ".pytest_cache")
    return root / os.path.expandvars(os.path.expanduser(folder)) / "v/cache/lastfailed"
