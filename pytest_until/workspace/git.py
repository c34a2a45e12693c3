"""Calls to git. They are short and many, so they skip the supervision that other children get."""

import os
import signal
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from pytest_until.model import CannotCheck
from pytest_until.support import process_tree

TIMEOUT_S = 600
FROM_A_TERMINAL = (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTERM)
IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "pytest-until"), ("EMAIL", "pytest-until@localhost"))
}
PLAIN_CONFIG = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


class GitError(CannotCheck):
    pass


@dataclass(frozen=True)
class Git:
    cwd: Path
    env: Mapping[str, str] = field(default_factory=dict)

    def using(self, **env: str) -> "Git":
        return Git(self.cwd, {**self.env, **env})

    def raw(self, *args: str, stdin: bytes = b"", ok: Iterable[int] = (0,)) -> bytes:
        done = self._run(args, stdin)
        if -done.returncode in FROM_A_TERMINAL:  # it came in the instant before git had a session of its own
            done = self._run(args, stdin)
        if done.returncode not in ok:
            command = next(word for word in args if word != "-c" and "=" not in word)
            raise GitError(f"git {command} failed: {done.stderr.decode(errors='replace').strip()[-600:]}")
        return done.stdout

    def _run(self, args: Iterable[str], stdin: bytes) -> subprocess.CompletedProcess[bytes]:
        env = {**self.env, "GIT_OPTIONAL_LOCKS": "0"}
        try:  # Ctrl-C must not cut a snapshot or an undo in half
            return process_tree.run_apart(["git", *args], self.cwd, env, stdin, TIMEOUT_S)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise GitError(f"git could not run: {error}") from None

    def __call__(self, *args: str, stdin: bytes = b"", ok: Iterable[int] = (0,)) -> str:
        return os.fsdecode(self.raw(*args, stdin=stdin, ok=ok)).removesuffix("\n")

    def ask(self, *args: str) -> str:
        """Return the answer, or "" where git says no."""
        return self(*args, ok=(0, 1, 128))

    def succeeds(self, *args: str) -> bool:
        try:
            self.raw(*args)
        except GitError:
            return False
        return True

    def fields(self, *args: str, stdin: bytes = b"") -> list[str]:
        """Run a command that was given `-z`."""
        return self(*args, stdin=stdin).split("\0")[:-1]


def nul_joined(items: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{item}\0" for item in items))


def unbound(env: Mapping[str, str]) -> dict[str, str]:
    """Drop the variables that tie git to one repository, as a commit hook inherits them."""
    if not any(name.startswith("GIT_") for name in env):
        return dict(env)
    return {name: value for name, value in env.items() if name not in _local_variables()}


@cache
def _local_variables() -> frozenset[str]:
    names = Git(Path("/"), os.environ)("rev-parse", "--local-env-vars").split()
    # CI images pass safe.directory this way.
    return frozenset(name for name in names if not name.startswith("GIT_CONFIG_"))
