"""Saved trees, as commits under `refs/until/RUN/LABEL`."""

import time
from collections.abc import Iterable
from dataclasses import dataclass

from pytest_until.model import UsageError
from pytest_until.workspace.git import IDENTITY
from pytest_until.workspace.repository import Repository

PREFIX = "refs/until/"
KILLED_END = "killed/end"  # the label of the tree as a killed run left it
FORMAT = 1
KEPT_RUNS, KEPT_DAYS = 20, 30


@dataclass(frozen=True)
class Attempt:
    name: str  # RUN/LABEL
    tree: str
    time: float
    summary: str
    users_own: bool  # it may be the only copy of the user's work
    after: str = ""  # a commit of the tree that took its place, if it was saved for that

    @property
    def run(self) -> str:
        return self.name.partition("/")[0]


def save(
    repository: Repository,
    name: str,
    tree: str,
    summary: str,
    *,
    parents: Iterable[str] = (),
    users_own: bool = False,
    after: str = "",
) -> str:
    """Return the name under which it is saved: `name`, with a number if that held something else."""
    after = after and commit(repository, after, f"in place of {name}", (), users_own=False)
    saved = commit(
        repository, tree, summary, filter(None, [*parents, after]), users_own=users_own, after=after
    )
    taken = repository.git("for-each-ref", "--format=%(refname)", f"{PREFIX}{name}*").split()
    free = next(n for n in (name, *(f"{name}.{i + 2}" for i in range(len(taken)))) if PREFIX + n not in taken)
    repository.update_ref(PREFIX + free, saved)
    return free


def commit(
    repository: Repository,
    tree: str,
    summary: str,
    parents: Iterable[str],
    *,
    users_own: bool,
    after: str = "",
) -> str:
    subject = " ".join(summary.split())[:200] or "saved"
    trailers = f"Until-Format: {FORMAT}\nUntil-Users-Own: {users_own}\n{after and f'Until-After: {after}'}"
    message = f"{subject}\n\n{trailers}".encode(errors="replace")
    options = [word for parent in parents for word in ("-p", parent)]
    return repository.git.using(**IDENTITY)("commit-tree", "--no-gpg-sign", *options, tree, stdin=message)


def listed(repository: Repository) -> list[Attempt]:
    """Oldest first."""
    trailers = "%(trailers:key=Until-Users-Own,key=Until-After,valueonly,separator=%x2C)"
    shape = f"%(refname) %(tree) %(committerdate:unix) {trailers} %(subject)"
    order = ("--sort=version:refname", "--sort=committerdate")
    rows = (
        line.split(" ", 4)
        for line in repository.git("for-each-ref", *order, f"--format={shape}", PREFIX).splitlines()
    )
    return [
        Attempt(ref.removeprefix(PREFIX), tree, float(when), summary, own != "False", after)
        for ref, tree, when, values, summary in rows
        if tree
        for own, _, after in [values.partition(",")]
    ]


def find(repository: Repository, name: str) -> Attempt:
    """Find a whole name, or a label in the latest run that has it."""
    name = name.strip().removeprefix(PREFIX)
    labels = (f"/{name}", f"/turn-{name}")
    for attempt in reversed(listed(repository)):
        if attempt.name == name or attempt.name.endswith(labels):
            return attempt
    raise UsageError(f"nothing is saved as {name!r}; `do-until restore` lists what is")


def prune(repository: Repository) -> None:
    attempts = listed(repository)
    recent = sorted({attempt.run for attempt in attempts})[-KEPT_RUNS:]
    for attempt in attempts:
        if attempt.run not in recent and is_old(attempt.time) and not attempt.users_own:
            repository.update_ref("-d", PREFIX + attempt.name)


def is_old(moment: float) -> bool:
    return time.time() - moment > KEPT_DAYS * 86400
