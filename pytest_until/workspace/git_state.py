"""Where git stands: the branch, the refs, the stash and the index; and setting it so again."""

import base64
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from pytest_until.journal import write_atomically
from pytest_until.workspace.git import Git, GitError
from pytest_until.workspace.repository import NO_HOOKS, Repository

FORMAT = 1
STATE_FILES = ("index", "MERGE_HEAD", "MERGE_MSG", "MERGE_MODE", "CHERRY_PICK_HEAD", "REVERT_HEAD")
STATE_FOLDERS = ("rebase-merge", "rebase-apply", "sequencer")


class MovedMeanwhile(GitError):
    """A ref could not be set, and git stands as it did before the attempt."""


@dataclass(frozen=True)
class GitState:
    branch: str  # "" when detached
    refs: dict[str, str]  # HEAD, branches and tags
    stash: dict[str, str]  # each commit's message, newest first
    files: dict[str, tuple[bytes, int]]  # content and time: git judges the index's freshness by it
    under_way: tuple[str, ...]  # a rebase, or a series of picks
    moves: int  # how many entries the log of HEAD has

    @classmethod
    def read(cls, repository: Repository) -> "GitState":
        git, folder = repository.git, repository.git_dir
        listed = dict(line.split(" ", 1)[::-1] for line in git.ask("show-ref", "--head").splitlines())
        files = [folder / name for name in STATE_FILES]
        return cls(
            git.ask("symbolic-ref", "-q", "HEAD"),
            {ref: at for ref, at in listed.items() if ref.startswith(("HEAD", "refs/heads/", "refs/tags/"))},
            stashes(git) if "refs/stash" in listed else {},
            {file.name: (file.read_bytes(), file.stat().st_mtime_ns) for file in files if file.exists()},
            tuple(name for name in STATE_FOLDERS if (folder / name).exists()),
            int(git.ask("rev-list", "-g", "--count", "HEAD", "--") or 0),
        )

    @classmethod
    def load(cls, path: Path) -> "GitState":
        stored = json.loads(path.read_bytes())
        del stored["format"]
        files = {name: (base64.b64decode(text), when) for name, (text, when) in stored["files"].items()}
        return cls(**stored | {"files": files, "under_way": tuple(stored["under_way"])})

    def store(self, path: Path) -> None:
        files = {name: (base64.b64encode(data).decode(), when) for name, (data, when) in self.files.items()}
        write_atomically(path, json.dumps({"format": FORMAT, **asdict(self), "files": files}))

    @property
    def head(self) -> str:
        return self.refs.get("HEAD", "")

    def orphans(self, wanted: "GitState") -> list[str]:
        """List the commits that could be left without a name if git were set to `wanted`."""
        moved = [at for ref, at in self.refs.items() if at != wanted.refs.get(ref)]
        named = {*wanted.refs.values(), *wanted.stash}
        return list(dict.fromkeys(commit for commit in (*moved, *self.stash) if commit not in named))

    def staged_since(self, old: "GitState", repository: Repository) -> dict[str, str]:
        """Map each file that the index has otherwise than `old` to its mode, blob and stage, or to ""."""
        if self.files == old.files:
            return {}
        now, then = self._entries(repository), old._entries(repository)
        return {path: now.get(path, "") for path in {*now, *then} if now.get(path) != then.get(path)}

    def _entries(self, repository: Repository) -> dict[str, str]:
        with self.index(repository) as git:
            rows = (row.partition("\t") for row in git.fields("ls-files", "-z", "--stage"))
            return {path: entry for entry, _, path in rows}

    @contextmanager
    def index(self, repository: Repository) -> Iterator[Git]:
        """Yield a git that reads a copy of this state's index."""
        with tempfile.TemporaryDirectory() as scratch:
            if "index" in self.files:
                Path(scratch, "index").write_bytes(self.files["index"][0])
            yield repository.git.using(GIT_INDEX_FILE=f"{scratch}/index")

    def set(self, now: "GitState", repository: Repository) -> None:
        """Change what differs from `now`, and no file of the work tree."""
        self._set_head(now, repository)
        # Given the old values, git changes none of the refs if someone has moved one since.
        changes = "".join(
            f"delete {ref} {at}\n"
            if not wanted
            else f"update {ref} {wanted} {at}\n"
            if at
            else f"create {ref} {wanted}\n"
            for ref in (self.refs.keys() | now.refs.keys()) - {"HEAD"}
            if (wanted := self.refs.get(ref, "")) != (at := now.refs.get(ref, ""))
        )
        try:
            if changes:
                repository.update_ref("-m", "pytest-until: take back", "--stdin", stdin=os.fsencode(changes))
        except GitError as error:
            now._set_head(self, repository)
            raise MovedMeanwhile(str(error)) from None
        self._set_stash(now, repository)
        for name in {*now.under_way} - {*self.under_way}:
            shutil.rmtree(repository.git_dir / name, ignore_errors=True)
        self.set_files(now, repository)

    def _set_head(self, now: "GitState", repository: Repository) -> None:
        if self.branch and now.branch != self.branch:
            repository.git(*NO_HOOKS, "symbolic-ref", "HEAD", self.branch)
        elif not self.branch and (now.branch or now.head != self.head):
            repository.update_ref("--no-deref", "HEAD", self.head)

    def _set_stash(self, now: "GitState", repository: Repository) -> None:
        for commit in now.stash.keys() - self.stash.keys():
            position = [*stashes(repository.git)].index(commit)
            repository.git(*NO_HOOKS, "stash", "drop", "-q", f"stash@{{{position}}}")
        for commit, message in reversed(self.stash.items()):
            if commit not in now.stash:
                repository.update_ref("--create-reflog", "-m", message, "refs/stash", commit)

    def set_files(self, now: "GitState", repository: Repository) -> None:
        """Set the index, and the marks of a merge that is under way."""
        for name in STATE_FILES:
            file = repository.git_dir / name
            if self.files.get(name) == now.files.get(name):
                continue
            if name not in self.files:
                file.unlink(missing_ok=True)
                continue
            content, written = self.files[name]
            draft = file.with_name(f"{name}.until")
            draft.write_bytes(content)
            os.utime(draft, ns=(written, written))
            draft.replace(file)


def stashes(git: Git) -> dict[str, str]:
    log = git.ask("log", "-g", "--no-show-signature", "--format=%H %gs", "refs/stash", "--")
    return {line.partition(" ")[0]: line.partition(" ")[2] for line in log.splitlines()}
