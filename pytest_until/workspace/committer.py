"""Commit a workspace's files to the user's repository, with their configuration, filters and hooks."""

import os
import re
import time
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from pytest_until.model import CannotCheck, UsageError
from pytest_until.support import interrupts, process
from pytest_until.support.masking import Masker, clip
from pytest_until.workspace.commits import as_snapshot
from pytest_until.workspace.git import IDENTITY, nul_joined
from pytest_until.workspace.git_state import GitState
from pytest_until.workspace.repository import NO_HOOKS, Repository
from pytest_until.workspace.trees import SUBMODULE
from pytest_until.workspace.workspace import Workspace, Written

HOOKS_TIMEOUT_S, SIGNING_TIMEOUT_S, LOCK_PATIENCE_S = 1800, 10, 10
# Through these, gpg and ssh would ask for a passphrase.
WAYS_TO_ASK = ("GPG_TTY", "DISPLAY", "WAYLAND_DISPLAY", "SSH_ASKPASS")
SKIPS_CI = re.compile(r"\[(skip[\s_-]+[\w-]+|[\w-]+[\s_-]skip|no[\s_-]+ci)\]|\*{3}(NO_CI)\*{3}", re.I)
CLOSES_AN_ISSUE = re.compile(
    r"\b((?:clos|resolv)(?:e[sd]?|ing)|fix(?:e[sd]|ing)?|implement(?:s|ed|ing)?)(:\s*|\s+)"
    r"(?=(?:issues?\s+)?(?:[\w./-]*#\d|GH-\d|[A-Z]{2,}-\d|https?://\S+/\d))",
    re.IGNORECASE,
)


class IndexLocked(CannotCheck):
    """Nothing is wrong with the work, but it cannot be committed until the user removes the lock."""


def inert(message: str) -> str:
    """Return a commit message in which quoted words neither skip CI nor close an issue."""
    return CLOSES_AN_ISSUE.sub(r"\1\2cf. ", SKIPS_CI.sub(lambda found: f"({found[1] or found[2]})", message))


def require_new_branch(repository: Repository, name: str) -> None:
    if repository.private or not repository.head():
        raise UsageError("--until-branch works in a copy of HEAD, so it needs a git repository with a commit")
    if (
        name.startswith("-")
        or name == "HEAD"
        or not repository.git.succeeds("check-ref-format", f"refs/heads/{name}")
    ):
        raise UsageError(f"--until-branch: git does not take {name!r} as a branch's name")
    for ref in repository.git("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads").splitlines():
        if f"{ref}/".startswith(f"{name}/") or name.startswith(f"{ref}/"):
            raise UsageError(f"--until-branch makes a new branch, and {ref} exists; choose another name")


def secret_in(workspace: Workspace, mask: Masker, old: str, new: str) -> str:
    """Name a file that no branch may gain as it is in the snapshot `new`, if there is one."""
    trees = workspace.trees
    mask.read_env_files()
    for path, change in trees.diff(old, new).items():
        text = trees.text(new, path) or ""
        is_secret = not change.old and mask.is_secret_file(workspace.repository.from_top(path), text)
        if is_secret or mask.secrets_in(text):
            return path
    return ""


class Committer:
    """`repository` sees the workspace's files, and has the branch as its HEAD."""

    def __init__(self, workspace: Workspace, repository: Repository, env: Mapping[str, str]) -> None:
        self._workspace, self.repository = workspace, repository
        bound = {
            name: value for name, value in repository.git.env.items() if name in ("GIT_DIR", "GIT_WORK_TREE")
        }
        self._env = {name: value for name, value in env.items() if name not in WAYS_TO_ASK} | bound

    @classmethod
    def from_copy(cls, copy: Workspace, env: Mapping[str, str], commit: str) -> "Committer":
        """Commit from a copy, by a git directory that shares the user's and is not registered there."""
        home, folder = copy.home, copy.trees.folder.with_name(".commits")
        folder.mkdir(exist_ok=True)
        (folder / "commondir").write_bytes(os.fsencode(home.common_dir))
        (folder / "HEAD").write_text(f"{commit}\n" if commit else f"ref: refs/heads/{copy.name}\n")
        git = replace(home.git, cwd=copy.repository.top).using(
            GIT_DIR=str(folder), GIT_WORK_TREE=str(copy.repository.top)
        )
        git("-c", "core.splitIndex=false", "read-tree", "--no-sparse-checkout", commit or "--empty")
        linked = replace(home, root=copy.repository.root, top=copy.repository.top, git=git, git_dir=folder)
        return cls(copy, linked, env)

    def make_branch(self, name: str) -> None:
        """Put HEAD on a branch of this name, and make that if it is not there."""
        repository, ref = self.repository, f"refs/heads/{name}"
        if not repository.git.succeeds("show-ref", "--verify", "-q", ref):
            repository.update_ref("-m", "pytest-until: new branch", ref, repository.head(), "")
        repository.git(*NO_HOOKS, "symbolic-ref", "HEAD", ref)

    def committed(self, tree: str, commit: str = "HEAD") -> str:
        """Return what the snapshot `tree` of the workspace would be with `commit` checked out."""
        return as_snapshot(self._workspace.trees, tree, commit, self.repository.git)

    def uncommitted(self) -> list[str]:
        """List the tracked files that are edited or staged."""
        options = (
            "-z",
            "--porcelain",
            "--untracked-files=no",
            "--no-renames",
            "--ignore-submodules=untracked",
        )
        return [self.repository.from_root(row[3:]) for row in self.repository.git.fields("status", *options)]

    def foreign(self, tree: str) -> set[str]:
        """List a snapshot's files that are untracked, edited, or hidden as by `assume-unchanged`."""
        rows = self.repository.git.fields("ls-files", "-zv")
        plain = {self.repository.from_root(row[2:]) for row in rows if row.startswith("H ")}
        submodules = self._submodules()
        files = (path for path in self._workspace.trees.files(tree) if path not in plain)
        return {path for path in files if not self.repository.from_top(path).startswith(submodules)} | {
            *self.uncommitted()
        }

    def _submodules(self) -> tuple[str, ...]:
        rows = self.repository.git.fields("ls-files", "-z", "--stage")
        return tuple(row.partition("\t")[2] + "/" for row in rows if row.startswith(SUBMODULE))

    def is_nested(self, path: str) -> bool:
        """Tell whether a file lies in a repository of its own, to which no commit of ours could go."""
        folders = Path(self.repository.from_top(path)).parents[:-1]
        return any(
            (self._workspace.home.top / folder / ".git").exists()
            or (self.repository.top / folder / ".git").exists()
            for folder in folders
        )

    def _stage(self, paths: Collection[str]) -> None:
        listed = nul_joined(map(self.repository.from_top, paths))
        self.repository.git("update-index", "-z", "--add", "--remove", "--replace", "--stdin", stdin=listed)

    def commit_plainly(self, paths: Collection[str], message: str) -> str:
        """Commit these files as they are, with no hook and no signature, and return the commit."""
        repository, parent = self.repository, self.repository.head()
        self._stage([path for path in paths if not self.is_nested(path)])
        git = repository.git.using(**({} if repository.git.ask("var", "GIT_COMMITTER_IDENT") else IDENTITY))
        parents = ["-p", parent] if parent else []
        commit = git(
            "commit-tree", "--no-gpg-sign", *parents, git("write-tree"), stdin=inert(message).encode()
        )
        repository.update_ref("--no-deref", "HEAD", commit)
        return commit

    def commit(self, paths: Collection[str], message: str) -> str:
        """Run `git commit` as the user would, with nobody there to answer.

        Return why git refused, if it did.
        """
        self._require_signature()  # a cached passphrase may have expired since the last commit
        self._wait_for_the_index()
        self._stage(paths)
        return self._run("git", "commit", "--quiet", "--cleanup=whitespace", f"--file={self._file(message)}")

    def take_back(self, before: GitState, mark: str) -> None:
        """Put HEAD and the index back after our own commit, whose message has `mark`, or a try at one."""
        repository, now = self.repository, GitState.read(self.repository)
        if now.head != before.head:
            if mark not in repository.git("log", "-1", "--no-show-signature", "--format=%B"):
                return  # the user has committed meanwhile
            repository.update_ref("-m", "pytest-until: take back", "HEAD", f"{now.head}^", now.head)
        before.set_files(now, repository)

    def leave_out(self, paths: Collection[str]) -> None:
        """Take files out of the last commit that a hook added, or that the user had staged."""
        listed = nul_joined(map(self.repository.from_top, paths))
        options = ("--quiet", "--pathspec-from-file=-", "--pathspec-file-nul")
        git, staged = self.repository.git, self.repository.git("rev-parse", "HEAD")
        self._workspace.save(
            "staged", git("rev-parse", "HEAD^{tree}"), "what was staged", parents=[staged], users_own=True
        )
        git(*NO_HOOKS, "--literal-pathspecs", "reset", "HEAD^", *options, stdin=listed)
        if refusal := self._run(
            "git", *NO_HOOKS, "commit", "--quiet", "--amend", "--no-edit", "--allow-empty"
        ):
            raise CannotCheck(
                f"a commit hook adds files of yours, and git could not take them out: {refusal}"
            )

    def require_working(self, message: str) -> Written:
        """Raise if no commit could succeed, whatever it held.

        What the hooks rewrite is saved and put back.
        """
        repository, workspace = self.repository, self._workspace
        self._wait_for_the_index()
        self._require_signature()
        hooks = {"pre-commit": [], "commit-msg": [str(self._file(message))]}
        paths = {
            name: repository.top / repository.git("rev-parse", "--git-path", f"hooks/{name}")
            for name in hooks
        }
        if not (present := [name for name in hooks if os.access(paths[name], os.X_OK)]):
            return Written("")
        tree, before = workspace.snapshot(), GitState.read(repository)
        try:
            for name in present:
                # Through the shell, since it may lack a #! line.
                command = (*process.shell('"$0" "$@"'), str(paths[name]), *hooks[name])
                # A formatter fails once, having mended what it found.
                if self._run(*command) and (refusal := self._run(*command)):
                    raise CannotCheck(f"the {name} hook fails on the unchanged tree: {refusal}")
        finally:
            before.set_files(GitState.read(repository), repository)
            now = workspace.snapshot()
            edited = [path for path, change in workspace.trees.diff(tree, now).items() if change.old]
            written = workspace.write(
                now, workspace.trees.taking(now, tree, edited), "hooks", "after the commit hooks"
            )
        return written

    def _wait_for_the_index(self) -> None:
        """An editor that runs `git status` locks it for a moment, which must not end the night."""
        lock = self.repository.git_dir / "index.lock"
        try:
            held_since = min(lock.stat().st_mtime, time.time())
        except FileNotFoundError:
            return
        interrupts.sleep_until(held_since + LOCK_PATIENCE_S, unless=lambda: not lock.exists())
        if lock.exists():
            raise IndexLocked(
                f"git cannot commit while {lock} exists. A git command that was killed leaves it behind: "
                "if none is running, delete it and start the sprint again."
            )

    def _require_signature(self) -> None:
        """Make a commit that nothing points to: it needs the user's name, and key if they sign."""
        signs = self.repository.git.ask("config", "--type=bool", "commit.gpgsign") == "true"
        trial = ("git", "commit-tree", "-S" if signs else "--no-gpg-sign", "-m", "trial", "HEAD^{tree}")
        refusal = self._run(*trial, timeout_s=SIGNING_TIMEOUT_S)
        if refusal and signs:
            advice = "Signing must work with no prompt: unlock the key, or turn commit.gpgsign off."
            raise CannotCheck(f"git cannot sign a commit: {refusal} {advice}")
        if refusal:
            raise CannotCheck(f"git cannot make a commit: {refusal}")

    def _file(self, message: str) -> Path:
        path = self._workspace.trees.folder / "commit-message"
        path.write_text(inert(message), encoding="utf-8")
        return path

    def _run(self, *argv: str, timeout_s: float = HOOKS_TIMEOUT_S) -> str:
        ended = process.run(argv, cwd=self.repository.top, env=self._env, timeout_s=timeout_s)
        if ended.cut_short:
            return f"it gave no answer in {timeout_s} s, as if it were waiting for someone."
        return clip(ended.output.strip() or f"exit status {ended.status}.", 1500) if ended.status else ""
