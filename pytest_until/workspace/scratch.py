"""Scratch trees: a snapshot checked out elsewhere, as like the user's own tree as it can be made."""

import os
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from pytest_until.workspace import ignore, ignored
from pytest_until.workspace.git import PLAIN_CONFIG, Git, unbound
from pytest_until.workspace.snapshots import Snapshots, drop_bytecode
from pytest_until.workspace.trees import make_git_dir

MOST_COPIES = 5_000  # of ignored files; past that, they are linked
MOST_NEIGHBOURS = 500


class Scratch:
    """One folder, used again for each tree so that only the differences are written."""

    def __init__(self, snapshots: Snapshots, folder: Path) -> None:
        self._snapshots, self._trees, self._repository = snapshots, snapshots.trees, snapshots.repository
        self.top = folder / self._repository.top.name
        self.root = self.top / self._repository.root.relative_to(self._repository.top)
        self._git = Git(self.top, unbound(self._repository.git.env) | PLAIN_CONFIG)

    def check_out(self, tree: str, originals: Mapping[str, Path] | None = None) -> None:
        """`originals` names ignored files, from the top, that are to be copied from another place."""
        git_dir = self.top / ".git"
        if not (git_dir / "index").exists():
            shutil.rmtree(self.top, ignore_errors=True)
            self._make_repository(git_dir)
            self._link_neighbours()
        stale = self._git.fields("diff-index", "-z", "--name-only", tree)
        self._git("clean", "-qffdx", "-e", "__pycache__")
        self._git("read-tree", "--reset", "-u", tree)
        drop_bytecode(self.top, stale, self._git.env)
        links = self._bring_ignored(originals or {})
        rules = [*self._snapshots.rules, *ignore.ALWAYS, *map(ignore.literal, links)]
        (git_dir / "info/exclude").write_bytes(os.fsencode("\n".join(rules) + "\n"))
        self._match_times()

    def rewritten(self) -> list[str]:
        """List the snapshot's files that something has changed here since, from the project's root."""
        return list(map(self._repository.from_root, self._git.fields("diff", "-z", "--name-only")))

    def _make_repository(self, git_dir: Path) -> None:
        make_git_dir(git_dir, self._repository, bare=False)
        (git_dir / "objects/info/alternates").write_bytes(os.fsencode(self._trees.objects))
        # Versions made from tags, and tests that ask git, need the history.
        refs = self._repository.git.ask("show-ref", "--heads", "--tags")
        (git_dir / "packed-refs").write_bytes(os.fsencode(refs and f"{refs}\n"))
        if head := self._repository.head():
            (git_dir / "HEAD").write_text(f"{head}\n")
        with suppress(FileNotFoundError):
            shutil.copy(self._repository.common_dir / "shallow", git_dir)

    def _link_neighbours(self) -> None:
        """A symlink or a test may reach for `../shared`. Without it the copy would look red."""
        with suppress(OSError):
            beside = self._repository.top.parent
            names = [name for name in os.listdir(beside) if not name.startswith(".")]
            for name in names if len(names) <= MOST_NEIGHBOURS else ():
                with suppress(FileExistsError):
                    self.top.with_name(name).symlink_to(beside / name)

    def _bring_ignored(self, originals: Mapping[str, Path]) -> list[str]:
        """Small files are copied, so that a test's writes never reach the user's database."""
        links = []
        found: Iterable[tuple[str, str]] = ignored.walk(self._repository.top, self._snapshots.left_out())
        for count, (path, kind) in enumerate(found):
            source, target = originals.get(path, self._repository.top / path), self.top / path
            if os.path.lexists(target):
                continue
            with suppress(FileNotFoundError, FileExistsError, NotADirectoryError, PermissionError):
                target.parent.mkdir(parents=True, exist_ok=True)
                if kind == "folder":
                    target.mkdir()
                elif kind == "file" and count < MOST_COPIES:
                    shutil.copy2(source, target, follow_symlinks=False)
                else:
                    target.symlink_to(source)
                    links.append(path)
        return links

    def _match_times(self) -> None:
        """A fresh pyproject.toml would have `make` reinstall the user's environment from this copy."""
        for pattern in ("*.toml", "*.lock", "*.txt", "*.cfg", "*.json", "setup.py", "Makefile"):
            for file in self.root.glob(pattern):
                with suppress(OSError):
                    theirs = (self._repository.root / file.name).stat()
                    os.utime(file, ns=(theirs.st_atime_ns, theirs.st_mtime_ns))
