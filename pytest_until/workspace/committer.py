"""Make commits in the user's repository from the files of a copy, through the project's filters and hooks."""

import os
import re
import shutil
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pytest_until.model import CannotCheck
from pytest_until.support import process
from pytest_until.support.masking import Masker, clip
from pytest_until.workspace.commits import checked_out
from pytest_until.workspace.git import IDENTITY, nul_joined
from pytest_until.workspace.repository import Repository
from pytest_until.workspace.trees import SYMLINK, Trees

HOOKS = ("pre-commit", "prepare-commit-msg", "commit-msg")
HOOKS_TIMEOUT_S, SIGNING_TIMEOUT_S = 1800, 10
# Through these, gpg and ssh would ask for a passphrase.
WAYS_TO_ASK = ("GPG_TTY", "DISPLAY", "WAYLAND_DISPLAY", "SSH_ASKPASS")
SKIPS_CI = re.compile(r"\[(skip[\s_-]+[\w-]+|[\w-]+[\s_-]skip|no[\s_-]+ci)\]|\*{3}(NO_CI)\*{3}", re.I)
CLOSES_AN_ISSUE = re.compile(
    r"\b((?:clos|resolv)(?:e[sd]?|ing)|fix(?:e[sd]|ing)?|implement(?:s|ed|ing)?)(:\s*|\s+)"
    r"(?=(?:issues?\s+)?(?:[\w./-]*#\d|GH-\d|[A-Z]{2,}-\d|https?://\S+/\d))",
    re.IGNORECASE,
)
WHOLE_INDEX = ("-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false", "-c", "core.fsmonitor=false")


class HookRefused(CannotCheck):
    """One of the project's commit hooks failed."""


def inert(message: str) -> str:
    """Return a commit message in which quoted words neither skip CI nor close an issue."""
    return CLOSES_AN_ISSUE.sub(r"\1\2cf. ", SKIPS_CI.sub(lambda found: f"({found[1] or found[2]})", message))


def secret_in(trees: Trees, mask: Masker, old: str, new: str) -> str:
    """Name a file that no branch may gain as it is in the snapshot `new`, if there is one."""
    mask.read_env_files()
    for path, change in trees.diff(old, new).items():
        text = trees.text(new, path) or ""
        is_secret = not change.old and mask.is_secret_file(trees.repository.from_top(path), text)
        if is_secret or mask.secrets_in(text):
            return path
    return ""


class Committer:
    """Commits a snapshot's files, which `copy` has checked out, to the user's repository. No branch moves."""

    def __init__(self, trees: Trees, copy: Repository, env: Mapping[str, str]) -> None:
        self._trees, self._home, self._copy = trees, trees.repository, copy
        self._env = {name: value for name, value in env.items() if name not in WAYS_TO_ASK}

    def obstacle(self, parent: str, committed: str, paths: Collection[str]) -> str:
        """Say why a change to these files cannot be committed on `parent`, whose snapshot is `committed`."""
        home = self._home
        if nested := [path for path in paths if self._is_nested(path)]:
            return f"{nested[0]} lies in a repository of its own, which gets no commit from here"
        # Git reports no difference in these, so `committed` has them as the user's tree does.
        overlooked = (row[2:] for row in home.git.fields("ls-files", "-zv") if row[0] in "Ssh")
        for path in sorted(set(map(home.from_root, overlooked)).intersection(paths)):
            content, name = self._trees.content(committed, path), f"{parent}:{home.from_top(path)}"
            if not home.git.succeeds("cat-file", "-e", name):
                continue
            if content is None:
                return f"{path} is not checked out, as in a sparse checkout, and a commit would replace it"
            if content != home.git.raw("cat-file", "--filters", name):
                return f"{path} has a local edit that git is told to overlook, which a commit would hold"
        return ""

    def _is_nested(self, path: str) -> bool:
        folders = Path(self._home.from_top(path)).parents[:-1]
        return any((self._home.top / folder / ".git").exists() for folder in folders)

    def tree(self, parent: str, snapshot: str, paths: Collection[str]) -> str:
        """Return the tree of the commit `parent`, with these files as the snapshot has them."""
        home, top = self._home, self._copy.top
        with tempfile.TemporaryDirectory(dir=self._copy.git_dir) as scratch:
            # A filter may keep its key or its files in the user's own git directory.
            bound = {
                "GIT_DIR": str(home.git_dir),
                "GIT_WORK_TREE": str(top),
                "GIT_INDEX_FILE": f"{scratch}/index",
            }
            git = replace(home.git, cwd=top).using(**bound)
            git(*WHOLE_INDEX, "read-tree", parent or "--empty")
            listed = nul_joined(home.from_top(path) for path in paths if not self._is_nested(path))
            git(*WHOLE_INDEX, "update-index", "-z", "--add", "--remove", "--replace", "--stdin", stdin=listed)
            for path in paths:
                # In the copy, a link may lead to a stand-in.
                if (self._copy.root / path).is_symlink() and not self._is_nested(path):
                    target = self._trees.content(snapshot, path) or b""
                    blob = git("hash-object", "-w", "--stdin", stdin=target)
                    git(*WHOLE_INDEX, "update-index", "--cacheinfo", SYMLINK, blob, home.from_top(path))
            return git(*WHOLE_INDEX, "write-tree")

    def as_checked_out(self, parent: str, snapshot: str, paths: Collection[str]) -> str:
        """Return the snapshot as a checkout of its commit would be: git may change line ends and modes."""
        home, tree = self._home, self.tree(parent, snapshot, paths)
        rows = (row.split("\t", 1) for row in home.git.fields("ls-tree", "-rz", tree))
        wanted = set(map(home.from_top, paths))
        modes = {path: entry[:6] for entry, path in rows if path in wanted and " blob " in entry}
        entries = checked_out(self._trees, home.git, tree, modes)
        return self._trees.compose(snapshot, {home.from_root(path): each for path, each in entries.items()})

    def commit_plainly(self, parent: str, snapshot: str, paths: Collection[str], message: str) -> str:
        """Return a commit with no signature, in our own name if the user has none."""
        git = self._home.git
        if not git.ask("var", "GIT_COMMITTER_IDENT"):
            git = git.using(**IDENTITY)
        parents = ["-p", parent] if parent else []
        return git(
            "commit-tree",
            "--no-gpg-sign",
            *parents,
            self.tree(parent, snapshot, paths),
            stdin=inert(message).encode(),
        )

    def commit(self, parent: str, tree: str, message: str) -> str:
        """Return a commit in the user's name, signed if they sign. Nobody is there to answer a prompt."""
        signs = self._home.git.ask("config", "--type=bool", "commit.gpgsign") == "true"
        argv = ("git", "commit-tree", "-S" if signs else "--no-gpg-sign", "-p", parent, tree)
        ended = process.run(
            argv,
            cwd=self._home.top,
            env=self._env,
            timeout_s=SIGNING_TIMEOUT_S,
            stdin=message,
            split_stderr=True,
        )
        if not (ended.status or ended.cut_short):
            return ended.output.strip()
        if signs:
            advice = "Signing must work with no prompt: unlock the key, or turn commit.gpgsign off."
            raise CannotCheck(f"git cannot sign a commit: {_why(ended, SIGNING_TIMEOUT_S)} {advice}")
        raise CannotCheck(f"git cannot make a commit: {_why(ended, SIGNING_TIMEOUT_S)}")

    def hooks(self) -> list[Path]:
        """List the project's commit hooks, in the order in which git runs them."""
        folder = (self._home.top / self._home.git("rev-parse", "--git-path", "hooks")).resolve()
        return [folder / name for name in HOOKS if os.access(folder / name, os.X_OK)]

    def of_the_hooks(self, paths: Collection[str]) -> list[str]:
        """Pick out the files that are commit hooks, or lie in their folder."""
        places = set()
        for hook in self.hooks():
            folder = hook.parents[1] if hook.parent.name == "_" else hook.parent  # husky's are one above
            places |= {self._twin(folder), self._twin(hook.resolve())}
        files = {path: Path(os.path.normpath(self._copy.root / path)) for path in paths}
        return [path for path, file in files.items() if any(map(file.is_relative_to, places))]

    def staged_beyond(self, snapshot: str) -> list[str]:
        """List the files that the hooks have staged in the copy, which held `snapshot`."""
        names = self._copy.git.fields("diff-index", "-z", "--cached", "--name-only", snapshot)
        return list(map(self._copy.from_root, names))

    def run_hooks(self, message: str) -> str:
        """Run the project's commit hooks on what is staged in the copy. Return the message as they leave it.

        They run in the copy's own repository, so a hook that stashes or resets cannot reach the user's.
        """
        file = self._copy.git_dir / "COMMIT_EDITMSG"
        file.write_text(inert(message), encoding="utf-8")
        arguments = {"prepare-commit-msg": [str(file), "message"], "commit-msg": [str(file)]}
        if hooks := self.hooks():  # one may ask for the project's configuration
            self._copy.git("config", "include.path", str(self._home.common_dir / "config"))
        for hook in self._in_the_copy(hooks):
            # It may lack a #! line.
            argv = (*process.shell('"$0" "$@"'), str(hook), *arguments.get(hook.name, ()))
            env = {**self._env, "GIT_EDITOR": ":"}
            ended = process.run(argv, cwd=self._copy.top, env=env, timeout_s=HOOKS_TIMEOUT_S)
            if ended.status or ended.cut_short:
                raise HookRefused(f"the {hook.name} hook fails: {_why(ended, HOOKS_TIMEOUT_S)}")
        return file.read_text(encoding="utf-8", errors="replace")

    def _in_the_copy(self, hooks: Sequence[Path]) -> list[Path]:
        """Return the copy's versions of the hooks, which may find the tree to work on by their own path."""
        if not hooks or not hooks[0].is_relative_to(self._home.common_dir):
            return [self._twin(hook) if self._twin(hook).exists() else hook for hook in hooks]
        folder, own = hooks[0].parent, self._copy.git_dir / "hooks"
        shutil.rmtree(own, ignore_errors=True)
        shutil.copytree(folder, own, symlinks=True)
        for link in filter(Path.is_symlink, folder.rglob("*")):
            place, target = own / link.relative_to(folder), link.resolve()
            place.unlink()
            place.symlink_to(self._twin(target) if self._twin(target).exists() else target)
        return [own / hook.name for hook in hooks]

    def _twin(self, file: Path) -> Path:
        """Return where the copy would have a file of this worktree, or of the main one."""
        for top in (self._home.top, self._home.common_dir.parent):
            if file.is_relative_to(top):
                return self._copy.top / file.relative_to(top)
        return file


def _why(ended: process.Exit, timeout_s: float) -> str:
    if ended.cut_short:
        return f"it gave no answer in {timeout_s} s, as if it were waiting for someone."
    return clip((ended.output + ended.stderr).strip() or f"exit status {ended.status}.", 1500)
