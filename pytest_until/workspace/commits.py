"""A commit as a snapshot: the bytes that checking it out would put on disk."""

import os
import tempfile
from pathlib import Path

from pytest_until.workspace.git import nul_joined
from pytest_until.workspace.trees import SUBMODULE, SYMLINK, Entry, Trees


def as_snapshot(trees: Trees, now: str, commit: str) -> str:
    """Start from the snapshot `now`, and take from `commit` only the files that git says differ.

    So line endings, filters, sparse checkouts and submodules never show up as changes.
    """
    repository, git = trees.repository, trees.repository.git
    fields = git.fields("diff", "-z", "--raw", "--no-renames", "--no-relative", "--ignore-submodules", commit)
    modes = {path: record[1:7] for record, path in zip(fields[::2], fields[1::2], strict=True)}
    untracked = [
        path for path in git.fields("ls-files", "-zo", "--exclude-standard") if not path.endswith("/")
    ]
    entries: dict[str, Entry | None] = dict.fromkeys([*modes, *untracked])
    if wanted := [path for path, mode in modes.items() if int(mode) and mode != SUBMODULE]:
        with tempfile.TemporaryDirectory(dir=trees.folder) as scratch:
            reading = git.using(GIT_INDEX_FILE=f"{scratch}/index")
            reading("-c", "core.splitIndex=false", "read-tree", "--no-sparse-checkout", commit)
            reading("checkout-index", "-z", "--stdin", f"--prefix={scratch}/files/", stdin=nul_joined(wanted))
            copies = [Path(scratch, str(number)) for number in range(len(wanted))]
            for path, copy in zip(wanted, copies, strict=True):
                file = Path(scratch, "files", path)
                if modes[path] == SYMLINK and file.is_symlink():
                    copy.write_bytes(os.fsencode(file.readlink()))
                else:
                    file.rename(copy)
            listed = os.fsencode("".join(f"{copy}\n" for copy in copies))
            blobs = trees.git("hash-object", "-w", "--no-filters", "--stdin-paths", stdin=listed).split()
        entries |= {path: Entry(modes[path], blob) for path, blob in zip(wanted, blobs, strict=True)}
    return trees.compose(now, {repository.from_root(path): entry for path, entry in entries.items()})
