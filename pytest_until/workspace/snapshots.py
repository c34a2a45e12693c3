"""Snapshots of the working tree, through an index of our own, and putting one back."""

import json
import os
import stat
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pytest_until.journal import write_atomically
from pytest_until.model import UsageError
from pytest_until.workspace import ignore
from pytest_until.workspace.git import nul_joined
from pytest_until.workspace.trees import FILE, Trees, make_git_dir

LARGEST_FILE = 100 * 1024 * 1024  # larger ones are treated as ignored
MOST_FILES = 500_000
USUAL_MODES = (0o644, 0o664, 0o755, 0o775)
FORMAT = 1


class Snapshots:
    """The first snapshot freezes the ignore rules. A later process that is given the folder goes on."""

    def __init__(self, trees: Trees) -> None:
        self.trees, self.repository, self.git = trees, trees.repository, trees.git
        self._stored, self._rules_file = trees.folder / "snapshots.json", trees.folder / "info/rules"
        self.rules: list[str] = []  # the user's
        self._skipped: list[str] = []  # caches, environments and huge files, as they turn up
        self._modes: dict[str, int] = {}  # git keeps only the executable bit
        self._included: set[str] = set()
        self._placeholders: list[str] = []
        self._last = ""
        if self._stored.exists():
            stored = json.loads(self._stored.read_bytes())
            self.rules, self._skipped, self._modes = stored["rules"], stored["skipped"], stored["modes"]

    def take(self) -> str:
        """Return the tree as it is now."""
        if not self._stored.exists() or not (self.trees.folder / "index").exists():
            self._begin()
        with ThreadPoolExecutor(1) as pool:
            listing = pool.submit(self._new_files)
            fields = self.git.fields("diff-files", "-z", "--name-status")
        touched = dict(zip(fields[1::2], fields[::2], strict=True))
        if deleted := [path for path, status in touched.items() if status == "D"]:
            self.git("update-index", "-z", "--force-remove", "--stdin", stdin=nul_joined(deleted))
        new = listing.result()
        self._add([path for path, status in touched.items() if status != "D"] + new)
        drop_bytecode(self.repository.top, [*touched, *new], self.git.env)
        if touched or new or not self._last:
            self._last = self.git("write-tree")
        return self._last

    def include(self, paths: Iterable[str]) -> list[str]:
        """Snapshot these files from now on, though they are ignored. Return those that were not yet."""
        if not (asked := set(paths) - self._included):
            return []
        self._included |= asked
        new = sorted(asked.difference(self.trees.files(self._last or self.take())))
        if stored := self._storable(
            path for path in map(self.repository.from_top, new) if not path.startswith("..")
        ):
            self._add(stored)
            self._last = self.git("write-tree")
        return new

    def restore(self, tree: str) -> None:
        """Make the working tree equal to a snapshot. Ignored files stay as they are."""
        changed = [self.repository.from_top(path) for path in self.trees.diff(self.take(), tree)]
        if changed:
            self.git("read-tree", "--reset", "-u", tree)
            self._last, self._included = tree, set()
            drop_bytecode(self.repository.top, changed, self.git.env)
        for path in changed:
            file = self.repository.top / path
            if path in self._modes and file.is_file() and not file.is_symlink():
                executable = file.stat().st_mode & stat.S_IXUSR
                file.chmod(self._modes[path] & ~stat.S_IXUSR | executable)

    def left_out(self) -> list[str]:
        """List, from the top, what snapshots do not hold. A whole folder ends in a slash."""
        return self.git.fields("ls-files", "-zo", "--directory")

    def freeze_rules(self, tree: str) -> None:
        """Use the ignore rules of this tree from now on."""
        names = [path for path in self.trees.files(tree) if os.path.basename(path) == ".gitignore"]
        texts = {self.repository.from_top(path): self.trees.content(tree, path) or b"" for path in names}
        self.rules = ignore.outside_rules(self.repository) + ignore.flattened(texts)
        self._store()

    def _begin(self) -> None:
        make_git_dir(self.trees.folder, self.repository)
        if self._last:  # the folder was deleted under us
            self.git("read-tree", self._last)
            return self._store()
        tracked = [] if self.repository.private else self.repository.git.fields("ls-files", "-z")
        self.rules = ignore.outside_rules(self.repository)
        self._store(complete=False)
        self.git("read-tree", "--empty")
        self._add(self._storable(tracked))
        self._add(self._new_files("--exclude-per-directory=.gitignore"))
        # A folder's .gitignore may ignore itself.
        names = self.git.fields("ls-files", "-z", "--", ".gitignore", "*/.gitignore")
        names += [f"{path}.gitignore" if path.endswith("/") else path for path in self.left_out()]
        # An ignored conftest steers the tests all the same.
        self._add(self._storable(name for name in names if os.path.basename(name) == "conftest.py"))
        files = {name: self.repository.top / name for name in names if os.path.basename(name) == ".gitignore"}
        self.rules += ignore.flattened({name: f.read_bytes() for name, f in files.items() if f.is_file()})
        return self._store()

    def _store(self, *, complete: bool = True) -> None:
        rules = [*self.rules, *ignore.ALWAYS, *self._skipped]
        self._rules_file.write_bytes(os.fsencode("\n".join(rules) + "\n"))
        if complete:
            stored = {"format": FORMAT, "rules": self.rules, "skipped": self._skipped, "modes": self._modes}
            write_atomically(self._stored, json.dumps(stored))

    def _skip(self, paths: Collection[str]) -> None:
        self._skipped += map(ignore.literal, paths)
        self._store(complete=self._stored.exists())

    def _new_files(self, *options: str) -> list[str]:
        while True:
            listed = self.git.fields("ls-files", "-zo", f"--exclude-from={self._rules_file}", *options)
            if foreign := self._foreign_folders(listed):
                self._skip(foreign)
            elif nested := [path for path in listed if path.endswith("/")]:
                self._look_inside(nested)
            else:
                return self._storable(listed)

    def _foreign_folders(self, listed: Collection[str]) -> list[str]:
        """Find caches, environments and other worktrees. A folder with known files is none of these."""
        marked = {p[: -len(name) - 1] for name in ignore.MARKERS for p in listed if p.endswith(f"/{name}")}
        for folder in (path[:-1] for path in listed if path.endswith("/")):
            link = self.repository.top / folder / ".git"
            if (
                link.is_file()
                and b"/worktrees/" in link.read_bytes()
                and b"/modules/" not in link.read_bytes()
            ):
                marked.add(folder)
        return [folder for folder in marked if not self.git("ls-files", "--", f":(literal){folder}")]

    def _look_inside(self, repositories: Collection[str]) -> None:
        """Git lists a nested repository's files once the index has one. `_add` drops it again."""
        blob = self.trees.entry(b"").blob
        lines = (f"{FILE} {blob}\t{folder}.until-placeholder" for folder in repositories)
        self.git("update-index", "-z", "--replace", "--index-info", stdin=nul_joined(lines))
        self._placeholders += [f"{folder}.until-placeholder" for folder in repositories]

    def _storable(self, paths: Iterable[str]) -> list[str]:
        kept, huge = [], []
        top = os.fspath(self.repository.top)
        for path in paths:
            try:
                found = os.lstat(f"{top}/{path}")
            except (FileNotFoundError, NotADirectoryError):
                continue
            if found.st_size > LARGEST_FILE:
                huge.append(path)
            elif stat.S_ISLNK(found.st_mode) or stat.S_ISREG(found.st_mode):
                kept.append(path)
                if stat.S_ISREG(found.st_mode) and stat.S_IMODE(found.st_mode) not in USUAL_MODES:
                    self._modes.setdefault(path, stat.S_IMODE(found.st_mode))
        if len(kept) > MOST_FILES:
            raise UsageError(
                f"{top} has over {MOST_FILES} files that git does not ignore; is it the project?"
            )
        if huge:
            self._skip(huge)
        return kept

    def _add(self, paths: Collection[str]) -> None:
        if paths or self._placeholders:
            listed, self._placeholders = nul_joined([*paths, *self._placeholders]), []
            self.git("update-index", "-z", "--add", "--remove", "--replace", "--stdin", stdin=listed)


def drop_bytecode(top: Path, paths: Iterable[str], env: Mapping[str, str]) -> None:
    """Python trusts a cached file whose source has the same size and was saved in the same second."""
    stems: dict[str, set[str]] = {}
    for folder, name in (os.path.split(path) for path in paths if path.endswith(".py")):
        stems.setdefault(folder, set()).add(name.partition(".")[0])
    prefix = env.get("PYTHONPYCACHEPREFIX")
    for folder, changed in stems.items():
        cache = Path(prefix, *top.parts[1:], folder) if prefix else top / folder / "__pycache__"
        for cached in cache.glob("*.pyc"):
            if cached.name.partition(".")[0] in changed:
                cached.unlink(missing_ok=True)
