"""Make and advance the user's branches."""

import time
from contextlib import suppress
from pathlib import Path

from pytest_until.model import CannotCheck, UsageError
from pytest_until.workspace import bytecode
from pytest_until.workspace.git import Git, GitError
from pytest_until.workspace.repository import NO_HOOKS, Repository

HEADS = "refs/heads/"
LOCK_PATIENCE_S = 10


def require_new(repository: Repository, name: str) -> None:
    if repository.private or not repository.head():
        raise UsageError("--until-branch works in a copy of HEAD, so it needs a git repository with a commit")
    if (
        name.startswith("-")
        or name == "HEAD"
        or not repository.git.succeeds("check-ref-format", HEADS + name)
    ):
        raise UsageError(f"--until-branch: git does not take {name!r} as a branch's name")
    for ref in repository.git("for-each-ref", "--format=%(refname:lstrip=2)", HEADS).splitlines():
        if f"{ref}/".startswith(f"{name}/") or name.startswith(f"{ref}/"):
            raise UsageError(f"--until-branch makes a new branch, and {ref} exists; choose another name")


def require_unlocked(repository: Repository) -> None:
    """Raise if the index stays locked, so that no commit could reach the user's tree."""
    if (lock := _wait_for_the_index(repository.git)).exists():
        raise CannotCheck(
            f"git cannot commit while {lock} exists. A git command that was killed leaves it behind: "
            "if none is running, delete it and start the sprint again."
        )


def tip(repository: Repository, ref: str) -> str:
    """Return the commit of a branch, or "" if there is no such branch. With no `ref`, HEAD's."""
    return repository.git.ask("rev-parse", "-q", "--verify", ref or "HEAD")


def advance(repository: Repository, ref: str, parent: str, commit: str) -> str:
    """Move a branch from `parent` to `commit`, or make it there. Return why git refused, if it did.

    With no `ref`, it is the detached HEAD. Where the branch is checked out, the files follow.
    """
    now = tip(repository, ref)
    try:
        if not now:
            repository.update_ref("-m", "pytest-until: new branch", ref, commit, "")
        elif now != parent or (not ref and repository.branch()):
            return "it has moved"
        elif worktree := _worktree_of(repository, ref):
            _fast_forward(repository, Git(worktree, repository.git.env), parent, commit)
        else:  # unlike `update-ref`, this refuses a branch that is being rebased or bisected
            repository.git(*NO_HOOKS, "branch", "--force", "--no-track", ref.removeprefix(HEADS), commit)
    except GitError as error:
        return " ".join(str(error).split())
    return ""


def _worktree_of(repository: Repository, ref: str) -> Path | None:
    if not ref:
        return repository.top
    path = repository.git("for-each-ref", "--format=%(worktreepath)", ref)
    return Path(path) if path else None


def _wait_for_the_index(git: Git) -> Path:
    """Return the path of the index's lock. An editor that runs `git status` holds that for a moment."""
    lock = Path(git("rev-parse", "--path-format=absolute", "--git-path", "index.lock"))
    with suppress(FileNotFoundError):
        patience = min(lock.stat().st_mtime, time.time()) + LOCK_PATIENCE_S
        while lock.exists() and time.time() < patience:
            time.sleep(0.1)
    return lock


def _fast_forward(repository: Repository, git: Git, parent: str, commit: str) -> None:
    _wait_for_the_index(git)
    options = ("--ff-only", "--quiet", "--no-autostash", "--no-overwrite-ignore", "--no-squash")
    git(*NO_HOOKS, "-c", "gc.auto=0", "merge", *options, commit)
    changed = map(repository.from_top, repository.files_between(parent, commit))
    bytecode.drop(git.cwd, changed, git.env)
