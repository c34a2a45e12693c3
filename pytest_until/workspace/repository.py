"""Where a project lives: its git repository or a private one, and its folder in the user's cache."""

import errno
import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pytest_until.model import CannotCheck, UsageError
from pytest_until.workspace.git import Git, GitError, unbound

ELSEWHERE = "Set XDG_CACHE_HOME to a folder where pytest-until can keep its logs and copies"
UNDER_WAY = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD")
NO_HOOKS = ("-c", f"core.hooksPath={os.devnull}")


@dataclass(frozen=True)
class Repository:
    root: Path  # the project's
    top: Path  # the working tree's: the root, or a folder above it
    git: Git  # the user's own configuration, run at the top
    git_dir: Path
    common_dir: Path
    object_format: str
    private: bool  # the project is in no repository of the user's
    cache: Path  # private to the user, outside the tree

    @classmethod
    def find(cls, root: Path, env: Mapping[str, str], cache: Path | None = None) -> "Repository":
        if "\n" in str(root):
            raise UsageError(f"the path {str(root)!r} has a line break, which git cannot take; rename it")
        git = Git(root, unbound(env) | {"LC_ALL": "C"})
        cache = cache or project_cache(root, env)
        make_cache(cache, root)
        questions = ("--show-toplevel", "--git-dir", "--git-common-dir", "--show-object-format")
        try:
            top, git_dir, common, hashes = git("rev-parse", "--path-format=absolute", *questions).split("\n")
            # A project in an ignored folder is no part of the repository around it.
            if Path(top) == root or not git.ask("-C", top, "check-ignore", str(root)):
                at_top = Git(Path(top), git.env)
                return cls(root, Path(top), at_top, Path(git_dir), Path(common), hashes, False, cache)
        except GitError as error:
            if "not a git repository" not in str(error):
                raise
        store = cache / "repository.git"
        if not (store / "HEAD").exists():
            git("init", "-q", "--bare", "--template=", "--object-format=sha1", str(store))
        return cls(root, root, git.using(GIT_DIR=str(store)), store, store, "sha1", True, cache)

    @property
    def ours(self) -> Path:
        """Our own git directory. It lies inside this worktree's, where no push or other worktree sees it.

        That of a read-only repository lies in the cache.
        """
        if (self.git_dir / "until").exists() or os.access(self.git_dir, os.W_OK):
            return self.git_dir / "until"
        return project_cache(self.root, self.git.env) / "until"

    def branch(self) -> str:
        """Return the ref of the current branch, or "" if HEAD is detached."""
        return self.git.ask("symbolic-ref", "-q", "HEAD")

    def is_mid_merge(self) -> bool:
        """Tell whether a merge, rebase, cherry-pick or revert waits to be finished."""
        if any((self.git_dir / name).exists() for name in ("rebase-merge", "rebase-apply")):
            return True
        return any(self.git.succeeds("rev-parse", "-q", "--verify", name) for name in UNDER_WAY)

    def uncommitted(self) -> list[str]:
        """List the tracked files that are edited or staged."""
        options = ("--porcelain", "--untracked-files=no", "--no-renames", "--ignore-submodules=untracked")
        return [self.from_root(row[3:]) for row in self.git.fields("status", "-z", *options)]

    def head(self) -> str:
        """Return the current commit, or "" if there is none."""
        return self.git.ask("rev-parse", "-q", "--verify", "HEAD^{commit}")

    def files_between(self, old: str, new: str = "HEAD") -> list[str]:
        """List, from the project's root, the files that differ between two commits; "" is no commit."""
        names = self.git.fields("diff-tree", "-r", "-z", "--name-only", old or self.git("mktree"), new, "--")
        return list(map(self.from_root, names))

    def update_ref(self, *args: str, stdin: bytes = b"") -> None:
        self.git(*NO_HOOKS, "update-ref", *args, stdin=stdin)

    def from_top(self, path: str) -> str:
        """Turn a path from the project's root into one from the top, as git wants it."""
        return path if self.top == self.root else os.path.relpath(self.root / path, self.top)

    def from_root(self, path: str) -> str:
        return path if self.top == self.root else os.path.relpath(self.top / path, self.root)


def make_cache(cache: Path, root: Path) -> None:
    """Make a project's private folder, at the start or after someone has deleted it."""
    try:
        cache.mkdir(parents=True, exist_ok=True, mode=0o700)
        if not os.access(cache, os.W_OK):
            raise PermissionError(errno.EACCES, "it is read-only")
    except OSError as error:
        raise CannotCheck(f"cannot write to {cache}: {error.strerror}. {ELSEWHERE}") from None
    if cache.stat().st_mode & 0o077:
        cache.chmod(0o700)
    if cache.is_relative_to(root):  # as in a CI job that can only cache inside its checkout
        (cache / ".gitignore").write_text("*\n")
        (cache / "CACHEDIR.TAG").write_text("Signature: 8a477f597d28d172789f06886806bc55\n")


def cache_home(env: Mapping[str, str]) -> Path:
    home = env.get("XDG_CACHE_HOME") or os.path.join(env.get("HOME") or os.path.expanduser("~"), ".cache")
    if home.startswith("~"):
        raise UsageError(f"this user has no home folder. {ELSEWHERE}")
    return Path(home, "pytest-until").resolve()


def project_cache(root: Path, env: Mapping[str, str]) -> Path:
    return cache_home(env) / hashlib.sha256(os.fsencode(root)).hexdigest()[:16]
