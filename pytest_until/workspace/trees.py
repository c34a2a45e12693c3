"""Snapshots as git trees: reading, comparing and combining them, byte for byte."""

import os
import tempfile
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from pytest_until.request import decode
from pytest_until.workspace.git import IDENTITY, PLAIN_CONFIG, Git, GitError, nul_joined
from pytest_until.workspace.repository import Repository

EXACT_BYTES = "* -text -filter -ident -working-tree-encoding !diff\n"  # only its bytes make a file binary
FILE, EXECUTABLE, SYMLINK, SUBMODULE = "100644", "100755", "120000", "160000"


class Entry(NamedTuple):
    mode: str
    blob: str


class Change(NamedTuple):
    old: Entry | None
    new: Entry | None


def name_in_code(path: str) -> str:
    """Return a module's name, or any other file's."""
    file = PurePosixPath(path)
    return (
        file.parent.name if file.name == "__init__.py" and file.parent.name else file.name.removesuffix(".py")
    )


def make_git_dir(folder: Path, repository: Repository, *, bare: bool = True) -> None:
    """Make a git directory that is like the repository's, with none of its filters or hooks."""
    for part in ("info", "objects/info", "refs"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    core = f"[core]\nrepositoryformatversion = 1\nbare = {str(bare).lower()}\nquotePath = false\n"
    core += "protectNTFS = false\n"  # git would silently pass over names that only Windows cannot have
    core += "precomposeunicode = true\n"  # as `git init` has it on macOS; elsewhere it does nothing
    core += f"ignorecase = {str(_ignores_case(repository.top)).lower()}\n"
    (folder / "config").write_text(f"{core}[extensions]\nobjectformat = {repository.object_format}\n")
    (folder / "HEAD").write_text("ref: refs/heads/main\n")
    (folder / "info/attributes").write_text(EXACT_BYTES)


def borrow_objects(objects: Path, *lenders: Path) -> None:
    """Let git read the objects of other folders through this one."""
    alternates = objects / "info/alternates"
    content = b"".join(os.fsencode(lender) + b"\n" for lender in lenders if lender.is_dir())
    if not alternates.exists() or alternates.read_bytes() != content:  # another run may be reading it
        alternates.parent.mkdir(parents=True, exist_ok=True)
        alternates.write_bytes(content)


def _ignores_case(top: Path) -> bool:
    """Tell whether `Notes.txt` and `notes.txt` are one file in this folder, as they are on macOS."""
    names = os.listdir(top)
    twin = next((name.swapcase() for name in names if name.isascii() and name.swapcase() != name), "")
    return bool(twin) and twin not in names and os.path.lexists(top / twin)


class Trees:
    """The trees of one run. Paths are from the project's root, and `repository` is the user's.

    New objects go in the folder `objects`, never into the user's repository.
    """

    def __init__(self, repository: Repository, folder: Path, objects: Path) -> None:
        self.repository, self.folder, self.objects = repository, folder, objects
        make_git_dir(folder, repository)
        borrow_objects(objects, repository.common_dir / "objects", repository.ours / "objects")
        self.git = Git(repository.top, {**repository.git.env, **PLAIN_CONFIG}).using(
            GIT_DIR=str(folder), GIT_WORK_TREE=str(repository.top), GIT_OBJECT_DIRECTORY=str(objects)
        )
        self.diff = lru_cache(16)(self._diff)
        self.files = lru_cache(2)(self._files)
        self.content = lru_cache(64)(self._content)

    @cached_property
    def empty(self) -> str:
        return self.git("mktree")

    def exists(self, tree: str) -> bool:
        return self.git.succeeds("cat-file", "-e", tree)

    def commit(self, tree: str, message: str, parent: str = "") -> str:
        """Return a commit of `tree` in our own name."""
        parents = ["-p", parent] if parent else []
        return self.git.using(**IDENTITY)(
            "commit-tree", *parents, tree, stdin=message.encode(errors="replace")
        )

    def _files(self, tree: str) -> list[str]:
        return list(
            map(self.repository.from_root, self.git.fields("ls-tree", "-r", "-z", "--name-only", tree))
        )

    def _diff(self, old: str, new: str) -> dict[str, Change]:
        fields = self.git.fields("diff-tree", "-r", "-z", "--no-renames", old, new) if old != new else []
        changes = {}
        for record, path in zip(fields[::2], fields[1::2], strict=True):
            modes_and_blobs = record[1:].split()
            sides = (Entry(*modes_and_blobs[side:4:2]) for side in (0, 1))
            changes[self.repository.from_root(path)] = Change(*(e if int(e.mode) else None for e in sides))
        return changes

    def _content(self, tree: str, path: str) -> bytes | None:
        try:
            return self.git.raw("cat-file", "blob", f"{tree}:{self.repository.from_top(path)}")
        except GitError as error:
            # A file that git has lost must not pass for one that was never there.
            if "bad file" in str(error) and self._mode(tree, path) in (FILE, EXECUTABLE, SYMLINK):
                raise
            return None

    def _mode(self, tree: str, path: str) -> str:
        return self.git("--literal-pathspecs", "ls-tree", tree, "--", self.repository.from_top(path))[:6]

    def text(self, tree: str, path: str) -> str | None:
        content = self.content(tree, path)
        return None if content is None else decode(path, content)

    def is_executable(self, tree: str, path: str) -> bool:
        return self._mode(tree, path) in (EXECUTABLE, SYMLINK)

    def patch(self, old: str, new: str) -> str:
        """Return a diff for people to read."""
        command = ("diff-tree", "-p", "-M", "--no-ext-diff", old, new)
        return self.git.raw(*command).decode(errors="replace") if old != new else ""

    def deleted(self, old: str, new: str) -> list[str]:
        """List the files that are gone, and not just renamed."""
        names = self.git.fields("diff-tree", "-r", "-z", "-M", "--diff-filter=D", "--name-only", old, new)
        return list(map(self.repository.from_root, names))

    def removes_lines(self, old: str, new: str, paths: Collection[str]) -> bool:
        """Tell whether the change to these files does more than add lines."""
        rows = (
            self.git.fields("diff-tree", "-r", "-z", "--numstat", "--no-renames", old, new) if paths else []
        )
        counts = (row.split("\t", 2) for row in rows)
        return any(gone != "0" and self.repository.from_root(path) in paths for _, gone, path in counts)

    def mentioning(self, tree: str, pattern: str, *globs: str) -> list[str]:
        """List the files that match an extended regular expression."""
        command = ("grep", "-lzIE", "-e", pattern, tree, "--", *globs)
        found = self.git(*command, ok=(0, 1)).split("\0")[:-1]
        return [self.repository.from_root(name.removeprefix(f"{tree}:")) for name in found]

    def names(self, tree: str, path: str) -> list[str]:
        """List the other files that hold the word by which code would refer to this one."""
        found = self.git("grep", "-lzIwF", "-e", name_in_code(path), tree, ok=(0, 1)).split("\0")[:-1]
        return [
            other
            for name in found
            if (other := self.repository.from_root(name.removeprefix(f"{tree}:"))) != path
        ]

    def entry(self, content: bytes, mode: str = FILE) -> Entry:
        return Entry(mode, self.git("hash-object", "-w", "--no-filters", "--stdin", stdin=content))

    def compose(self, tree: str, entries: Mapping[str, Entry | None]) -> str:
        """Return `tree` with these files set, or removed where the entry is None."""
        if not entries:
            return tree
        gone = Entry("0", "0" * len(tree))
        lines = (f"{' '.join(e or gone)}\t{self.repository.from_top(path)}" for path, e in entries.items())
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            git = self.git.using(GIT_INDEX_FILE=f"{scratch}/index")
            git("read-tree", tree)
            git("update-index", "-z", "--replace", "--index-info", stdin=nul_joined(lines))
            return git("write-tree")

    def taking(self, tree: str, source: str, paths: Iterable[str]) -> str:
        """Return `tree` with these paths as they are in `source`."""
        changes = self.diff(tree, source)
        return self.compose(tree, {path: changes[path].new for path in paths if path in changes})

    def merge(self, base: str, ours: str, theirs: str) -> tuple[str, list[str]]:
        """Add to `ours` what `theirs` changed since `base`. Where they clash ours stays, and is listed."""
        if ours == base:
            return theirs, []
        mine, entries, clashes = self.diff(base, ours), {}, []
        for path, (old, new) in self.diff(base, theirs).items():
            if path not in mine:
                entries[path] = new
            elif mine[path].new != new:
                if merged := self._merge_file(mine[path].new, old, new):
                    entries[path] = merged
                else:
                    clashes.append(path)
        tree = self.compose(ours, entries)
        if displaced := self.diff(ours, tree).keys() - entries.keys():  # a file took a folder's place
            tree = self.taking(tree, ours, displaced)
            clashes += sorted(entries.keys() - self.diff(ours, tree).keys())
        return tree, clashes

    def _merge_file(self, ours: Entry | None, base: Entry | None, theirs: Entry | None) -> Entry | None:
        if not (ours and base and theirs) or SYMLINK in (ours.mode, theirs.mode):
            return None
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            files = [Path(scratch, name) for name in ("ours", "base", "theirs")]
            for file, entry in zip(files, (ours, base, theirs), strict=True):
                file.write_bytes(self.git.raw("cat-file", "blob", entry.blob))
            if not self.git.succeeds("merge-file", "-q", *map(str, files)):
                return None
            return self.entry(files[0].read_bytes(), theirs.mode if ours.mode == base.mode else ours.mode)
