"""`sprint/start` and `sprint/iter-N`: tags, or plain refs where a tag would not do."""

import os
import re
import time
from collections.abc import Mapping

from pytest_until.checks.layout import MANIFESTS
from pytest_until.request import reader
from pytest_until.workspace.repository import NO_HOOKS, Repository

TAGS, REFS = "refs/tags/sprint", "refs/sprint"
OF_A_WORKTREE = "refs/worktree/sprint"  # all worktrees share the others
OURS = re.compile(r"refs/(?:tags/|worktree/)?sprint/(start|iter-\d+)")
VERSION_FROM_TAGS = re.compile(
    r"setuptools[-_]scm|use_scm_version|hatch[-_]vcs|flit[-_]scm|versioneer|versioningit|dunamai|\bpbr\b"
    r"|dynamic[-_]versioning|git[-_]versioning|vcs[-_]versioning|source\s*=\s*.(?:scm|vcs)\b|git.{1,4}describe",
    re.IGNORECASE,
)


def choose_prefix(repository: Repository) -> str:
    if repository.git_dir != repository.common_dir:
        return OF_A_WORKTREE
    # A tag holds for every package in the repository, so all of them are asked.
    tracked = repository.git.fields("ls-files", "-z", "--", *(f"*{name}" for name in MANIFESTS))
    versioned = any(VERSION_FROM_TAGS.search(reader(repository.top)(path) or "") for path in tracked)
    name_taken = repository.git.succeeds("show-ref", "--verify", "-q", TAGS)
    return REFS if versioned or name_taken else TAGS


def short(prefix: str) -> str:
    """Return the name by which git commands know these refs."""
    return prefix.removeprefix("refs/").removeprefix("tags/")


def archive(repository: Repository, prefix: str) -> str:
    """Move an earlier sprint's tags, all or none. Return what their names now begin with, if it had any."""
    places = [prefix] if prefix == OF_A_WORKTREE else [TAGS, REFS]
    rows = repository.git("for-each-ref", "--format=%(refname) %(objectname)", *places).splitlines()
    old = {ref: target for ref, target in map(str.split, rows) if OURS.fullmatch(ref)}
    name, commands = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}", []
    for ref, target in old.items():
        twin = "-tag" if ref.startswith(TAGS) and ref.replace(TAGS, REFS) in old else ""
        commands += [
            f"create {prefix}-archive/{name}/{ref.rpartition('/')[2]}{twin} {target}",
            f"delete {ref}",
        ]
    _transact(repository, commands)
    return f"{short(prefix)}-archive/{name}/" if old else ""


def place(repository: Repository, prefix: str, commits: Mapping[str, str]) -> None:
    _transact(repository, [f"update {prefix}/{name} {commit}" for name, commit in commits.items()])


def _transact(repository: Repository, commands: list[str]) -> None:
    if commands:
        repository.git(*NO_HOOKS, "update-ref", "--stdin", stdin="\n".join([*commands, ""]).encode())
