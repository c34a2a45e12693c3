"""The user's branch, index and stash before a turn, and putting them back after it."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass

from pytest_until.workspace.repository import Repository

STATE_FILES = ("index", "MERGE_HEAD", "MERGE_MSG", "MERGE_MODE", "CHERRY_PICK_HEAD", "REVERT_HEAD")
STATE_FOLDERS = ("rebase-merge", "rebase-apply", "sequencer")


@dataclass(frozen=True)
class GitState:
    branch: str  # "" when detached
    refs: dict[str, str]  # HEAD, branches and tags
    stash: list[tuple[str, str]]  # commit and message, newest first
    files: dict[str, tuple[bytes, int]]  # content and time: git judges the index's freshness by it
    reflog_size: int
    under_way: tuple[str, ...] = ()  # a rebase, or a series of picks

    @classmethod
    def read(cls, repository: Repository) -> "GitState":
        git, folder = repository.git, repository.git_dir
        listed = dict(line.split(" ", 1)[::-1] for line in git.ask("show-ref", "--head").splitlines())
        log = git("log", "-g", "--format=%H %gs", "refs/stash", "--") if "refs/stash" in listed else ""
        files = [folder / name for name in STATE_FILES]
        return cls(
            git.ask("symbolic-ref", "-q", "HEAD"),
            {ref: at for ref, at in listed.items() if ref.startswith(("HEAD", "refs/heads/", "refs/tags/"))},
            [(line.partition(" ")[0], line.partition(" ")[2]) for line in log.splitlines()],
            {file.name: (file.read_bytes(), file.stat().st_mtime_ns) for file in files if file.exists()},
            (folder / "logs/HEAD").stat().st_size if (folder / "logs/HEAD").exists() else 0,
            tuple(name for name in STATE_FOLDERS if (folder / name).exists()),
        )

    def commits_since(self, before: "GitState") -> list[str]:
        """List the commits that going back to `before` could leave without a name."""
        moved = [
            self.refs.get(ref)
            for ref in ("HEAD", before.branch)
            if self.refs.get(ref) != before.refs.get(ref)
        ]
        stashed = [commit for commit, _ in self.stash if commit not in dict(before.stash)]
        return list(dict.fromkeys(commit for commit in moved + stashed if commit))

    def was_reset_since(self, before: "GitState", repository: Repository) -> bool:
        """Tell whether `git reset` or `git stash` ran, which may have thrown uncommitted work away."""
        with suppress(OSError), (repository.git_dir / "logs/HEAD").open("rb") as log:
            log.seek(before.reflog_size)
            if b"\treset: " in log.read():
                return True
        return self.stash != before.stash

    def go_back(self, now: "GitState", repository: Repository) -> None:
        """Leave the files alone. Branches that someone may be moving in another worktree stay too."""
        git, own = repository.git, now.commits_since(self)
        if self.branch and now.branch != self.branch:
            git("symbolic-ref", "HEAD", self.branch)
        elif not self.branch and (now.branch or now.refs.get("HEAD") != self.refs["HEAD"]):
            repository.update_ref("--no-deref", "HEAD", self.refs["HEAD"])
        for ref in (self.refs.keys() | now.refs.keys()) - {"HEAD"}:
            was, at = self.refs.get(ref), now.refs.get(ref)
            ours = ref in (self.branch, now.branch) or at is None or at in own
            if was != at and (ours or (was and ref.startswith("refs/tags/"))):
                repository.update_ref("-m", "pytest-until: take back", *((ref, was) if was else ("-d", ref)))
        if now.stash != self.stash:
            git("stash", "clear")
            for commit, message in reversed(self.stash):
                repository.update_ref("--create-reflog", "-m", message, "refs/stash", commit)
        for name in set(now.under_way) - set(self.under_way):
            shutil.rmtree(repository.git_dir / name, ignore_errors=True)
        for name in STATE_FILES:
            file = repository.git_dir / name
            if name not in self.files:
                file.unlink(missing_ok=True)
            elif now.files.get(name) != self.files[name]:
                content, written = self.files[name]
                draft = file.with_name(f"{name}.until")
                draft.write_bytes(content)
                os.utime(draft, ns=(written, written))
                draft.replace(file)
