"""A commit as a snapshot: the bytes that checking it out would put on disk."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from pytest_until.workspace.git import Git, nul_joined
from pytest_until.workspace.trees import SUBMODULE, Entry, Trees


def as_snapshot(trees: Trees, now: str, commit: str) -> str:
    """Start from the snapshot `now`, and take from `commit` only the files that git says differ.

    So line endings, filters and sparse checkouts never show up as changes.
    """
    repository = trees.repository
    entries = _differences(trees, repository.git, commit)
    return trees.compose(now, {repository.from_root(path): entry for path, entry in entries.items()})


def _differences(trees: Trees, git: Git, commit: str) -> dict[str, Entry | None]:
    """Return what `commit` has wherever the work tree of `git` has something else."""
    options = ("-z", "--raw", "--no-abbrev", "--no-renames", "--no-relative", "--ignore-submodules=none")
    fields = git.fields("diff", *options, commit, "--")
    old = {
        path: Entry(*record[1:].split()[0:3:2])
        for record, path in zip(fields[::2], fields[1::2], strict=True)
    }
    if old and git.ask("config", "--bool", "core.sparseCheckout") == "true":
        for row in git.fields("ls-files", "-zt"):
            if row.startswith("S "):  # it is not checked out, so no snapshot has it
                old.pop(row[2:], None)
    untracked = [
        path for path in git.fields("ls-files", "-zo", "--exclude-standard") if not path.endswith("/")
    ]
    entries: dict[str, Entry | None] = dict.fromkeys([*old, *untracked])
    for path, (mode, at) in old.items():
        inner = Git(git.cwd / path, git.env)
        # A clone may lack the submodule's earlier commit. Then its files count as they are now.
        if mode == SUBMODULE and (inner.cwd / ".git").exists() and inner.succeeds("cat-file", "-e", at):
            entries |= {f"{path}/{name}": entry for name, entry in _differences(trees, inner, at).items()}
    files = {path: entry.mode for path, entry in old.items() if int(entry.mode) and entry.mode != SUBMODULE}
    return entries | (checked_out(trees, git, commit, files) if files else {})


def checked_out(trees: Trees, git: Git, commit: str, modes: Mapping[str, str]) -> dict[str, Entry]:
    """Return the files in `modes` as checking out a commit or a tree would write them."""
    with tempfile.TemporaryDirectory(dir=trees.folder) as scratch:
        reading = git.using(GIT_INDEX_FILE=f"{scratch}/index")
        plain = ("-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false")
        reading(*plain, "read-tree", commit)
        reading(
            *plain, "checkout-index", "-z", "--stdin", f"--prefix={scratch}/files/", stdin=nul_joined(modes)
        )
        copies = {path: Path(scratch, str(number)) for number, path in enumerate(modes)}
        for path, copy in copies.items():
            file = Path(scratch, "files", path)
            if file.is_symlink():
                copy.write_bytes(os.fsencode(file.readlink()))
            else:
                file.rename(copy)
        listed = os.fsencode("".join(f"{copy}\n" for copy in copies.values()))
        blobs = trees.git("hash-object", "-w", "--no-filters", "--stdin-paths", stdin=listed).split()
    return {path: Entry(mode, blob) for (path, mode), blob in zip(modes.items(), blobs, strict=True)}
