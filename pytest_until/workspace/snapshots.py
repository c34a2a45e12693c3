"""Snapshots of the working tree, through an index of our own, and putting one back."""

import json
import os
import shutil
import stat
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path, PurePosixPath

from pytest_until.journal import write_atomically
from pytest_until.model import CannotCheck, UsageError
from pytest_until.request import CONFIG_NAMES
from pytest_until.support.folders import MARKERS
from pytest_until.workspace import bytecode, ignore
from pytest_until.workspace.git import Git, GitError, nul_joined
from pytest_until.workspace.repository import Repository
from pytest_until.workspace.trees import FILE, Trees, make_git_dir

LARGEST_FILE = 100 * 1024 * 1024  # larger ones are treated as ignored
MOST_FILES = 500_000
FORMAT = 1


class Snapshots:
    """The first snapshot freezes the ignore rules. A later process that is given the folder goes on."""

    def __init__(self, trees: Trees, repository: Repository, folder: Path) -> None:
        """`repository` is that of the tree to look at: the user's, or a copy's."""
        self.trees, self.repository, self._folder = trees, repository, folder
        self.git = Git(repository.top, trees.git.env).using(
            GIT_DIR=str(folder), GIT_WORK_TREE=str(repository.top)
        )
        self.index = folder / "index"
        self._stored, self._rules_file = folder / "snapshots.json", folder / "info/rules"
        self.rules: list[str] = []  # the user's
        self._skipped: list[str] = []  # caches, environments, huge and unreadable files, as they turn up
        self._modes: dict[str, int] = {}  # as first seen, 0 if usual: git keeps only the executable bit
        self.ignored: set[str] = set()  # from the top: held though git ignores them, since pytest loads them
        self._included: set[str] = set()
        self._placeholders: list[str] = []
        self.latest = ""  # the snapshot that was last taken
        usual = stat.S_IMODE((trees.folder / "HEAD").stat().st_mode)  # as the umask has it
        self._usual_modes = (usual, usual | (usual & 0o444) >> 2)
        if self._stored.exists():
            self._load()

    def _load(self) -> None:
        try:
            stored = json.loads(self._stored.read_bytes())
            if stored["format"] > FORMAT:
                raise UsageError(f"{self._stored} was written by a newer pytest-until; upgrade to go on")
            self.rules, self._skipped = list(stored["rules"]), list(stored["skipped"])
            self._modes, self.ignored = dict(stored["modes"]), set(stored.get("ignored", ()))
        except (ValueError, KeyError, TypeError):
            raise CannotCheck(f"{self._stored} is damaged; delete its folder, and start anew") from None

    def go_on_from(self, tree: str, index: Path, source: "Snapshots") -> None:
        """Take over `index`, with which `tree` was just checked out here, and the rules of its source."""
        make_git_dir(self._folder, source.repository)
        (self._folder / "index.lock").unlink(missing_ok=True)
        shutil.copy2(index, self.index)
        self.rules, self._skipped, self.ignored = source.rules, list(source._skipped), set(source.ignored)
        self.latest, self._included, self._modes = tree, set(), {}
        self._store()

    def take(self) -> str:
        """Return the tree as it is now."""
        if not all(file.exists() for file in (self._stored, self._rules_file, self.index)):
            self._begin()
        try:
            return self._take()
        except GitError:
            if not self.latest:
                raise
        # The index is only a cache. It may be damaged, or name files that `git gc` has dropped.
        self._begin()
        return self._take()

    def _take(self) -> str:
        known_modes = len(self._modes)
        with ThreadPoolExecutor(1) as pool:
            listing = pool.submit(self._untracked)
            fields = self.git.fields("diff-files", "-z", "--name-status")
        touched = dict(zip(fields[1::2], fields[::2], strict=True))
        top = self.repository.top
        # A folder or a pipe may stand where a file was.
        touched |= {
            path: "D" for path, status in touched.items() if status != "D" and not _is_file(top / path)
        }
        self._modes = dict.fromkeys(touched, 0) | self._modes
        if deleted := [path for path, status in touched.items() if status == "D"]:
            self.git("update-index", "-z", "--force-remove", "--stdin", stdin=nul_joined(deleted))
        # What stands in a file's place is only listed once that file has left the index.
        new = self._new_files(
            None if any(os.path.isdir(top / path) for path in deleted) else listing.result()
        )
        self._add([path for path, status in touched.items() if status != "D"] + new)
        if len(self._modes) != known_modes:
            self._store()
        bytecode.drop(top, [*touched, *new], self.git.env)
        if touched or new or not self.latest:
            self.latest = self.git("write-tree")
        return self.latest

    def include(self, paths: Iterable[str]) -> list[str]:
        """Snapshot these files from now on, though they are ignored. Return those that were not yet."""
        if not (asked := set(paths) - self._included):
            return []
        self._included |= asked
        new = sorted(asked.difference(self.trees.files(self.latest or self.take())))
        found = self._storable(
            path for path in map(self.repository.from_top, new) if not path.startswith("..")
        )
        if found:
            self._add_ignored(found)
            self.latest = self.git("write-tree")
        return list(map(self.repository.from_root, found))

    def _add_ignored(self, paths: Collection[str]) -> None:
        """Add these files, and note those that neither git nor a snapshot would take by itself."""
        self._add(paths)
        matching = self.git.fields("ls-files", "-zci", f"--exclude-from={self._rules_file}")
        if ignored := set(matching).intersection(paths):
            self.ignored |= ignored.difference(self._tracked())
            self._store()

    def _tracked(self) -> list[str]:
        repository = self.repository
        return [] if repository.private else repository.git.fields("ls-files", "-z", "--recurse-submodules")

    def write(self, old: str, new: str) -> None:
        """Write the files that differ between the snapshot `old` and `new`, and touch no other."""
        top = self.repository.top
        if not (changed := [self.repository.from_top(path) for path in self.trees.diff(old, new)]):
            return
        folders = {str(folder) for path in changed for folder in PurePosixPath(path).parents[:-1]}
        private = [
            folder for folder in folders if f"{folder}/" in self._modes and not (top / folder).exists()
        ]
        self.git("read-tree", "--reset", "-u", old, new)
        self.latest, self._included = self.git("write-tree"), set()
        bytecode.drop(top, changed, self.git.env)
        for path in changed:
            file = top / path
            if self._modes.get(path) and file.is_file() and not file.is_symlink():
                executable = file.stat().st_mode & stat.S_IXUSR
                file.chmod(self._modes[path] & ~stat.S_IXUSR | executable)
        for folder in (folder for folder in private if (top / folder).is_dir()):
            (top / folder).chmod(self._modes[f"{folder}/"])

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
        make_git_dir(self._folder, self.repository)
        for name in ("index", "index.lock"):
            (self._folder / name).unlink(missing_ok=True)
        if self.latest:  # our folder was damaged during the run
            self.git("read-tree", self.latest)
            return self._store()
        repository, is_first = self.repository, not self._stored.exists()
        tracked = self._tracked()
        if is_first:
            self.rules = ignore.outside_rules(repository)
        self._store(complete=False)
        self.git("read-tree", "--empty")
        self._add(self._storable(tracked))
        options = ("--exclude-per-directory=.gitignore",) if is_first else ()
        self._add(new := self._new_files(None, *options))
        bytecode.drop_misleading(repository.top, [*tracked, *new], self.git.env)
        # A folder's .gitignore may ignore itself.
        hidden = self._untracked(*options, "--exclude=!.gitignore", "--exclude=!conftest.py")
        # An ignored conftest or configuration steers the checks all the same.
        conftests = (name for name in hidden if os.path.basename(name) == "conftest.py")
        steering = self._storable({*conftests, *map(repository.from_top, CONFIG_NAMES)} - {*tracked, *new})
        self._add(steering)
        self.ignored.update(steering)
        if is_first:
            names = [*self.git.fields("ls-files", "-z", "--", ".gitignore", "*/.gitignore"), *hidden]
            files = {name: repository.top / name for name in names if os.path.basename(name) == ".gitignore"}
            self.rules += ignore.flattened(
                {name: file.read_bytes() for name, file in files.items() if not file.is_symlink()}
            )
        return self._store()

    def _store(self, *, complete: bool = True) -> None:
        rules = [*self.rules, *ignore.ALWAYS, *self._skipped]
        draft = self._rules_file.with_suffix(".new")  # with empty rules, `.sprint/` would be committed
        draft.write_bytes(os.fsencode("\n".join(rules) + "\n"))
        draft.replace(self._rules_file)
        if complete:
            stored = {"format": FORMAT, "rules": self.rules, "skipped": self._skipped, "modes": self._modes}
            write_atomically(self._stored, json.dumps(stored | {"ignored": sorted(self.ignored)}))

    def _skip(self, paths: Collection[str]) -> None:
        self._skipped += map(ignore.literal, paths)
        self._store(complete=self._stored.exists())

    def _untracked(self, *options: str) -> list[str]:
        return self.git.fields("ls-files", "-zo", f"--exclude-from={self._rules_file}", *options)

    def _new_files(self, listed: list[str] | None, *options: str) -> list[str]:
        while True:
            listed = self._untracked(*options) if listed is None else listed
            if foreign := self._foreign_folders(listed):
                self._skip(foreign)
            elif nested := [path for path in listed if path.endswith("/")]:
                self._look_inside(nested)
            else:
                return self._storable(listed)
            listed = None

    def _foreign_folders(self, listed: Collection[str]) -> list[str]:
        """Find caches, environments and other worktrees. A folder with known files is none of these."""
        marked = {p[: -len(name) - 1] for name in MARKERS for p in listed if p.endswith(f"/{name}")}
        marked |= {p[:-1] for p in listed if p.endswith("/") and ignore.is_worktree(self.repository.top / p)}
        return [folder for folder in marked if not self.git("ls-files", "--", f":(literal){folder}")]

    def _look_inside(self, repositories: Collection[str]) -> None:
        """Git lists a nested repository's files once the index has one. `_add` drops it again."""
        blob = self.trees.entry(b"").blob
        lines = (f"{FILE} {blob}\t{folder}.until-placeholder" for folder in repositories)
        self.git("update-index", "-z", "--replace", "--index-info", stdin=nul_joined(lines))
        self._placeholders += [f"{folder}.until-placeholder" for folder in repositories]

    def _storable(self, paths: Iterable[str]) -> list[str]:
        kept, beyond_us = [], []
        top = os.path.realpath(self.repository.top)

        @cache
        def is_real(folder: str) -> bool:
            """Git goes through no symlink. A folder's mode is noted on the way."""
            if len(folder) <= len(top):
                return True
            found = os.lstat(folder)
            if stat.S_IMODE(found.st_mode) not in self._usual_modes:
                self._modes.setdefault(f"{folder[len(top) + 1 :]}/", stat.S_IMODE(found.st_mode))
            return stat.S_ISDIR(found.st_mode) and is_real(os.path.dirname(folder))

        for path in paths:
            try:
                found = os.lstat(file := f"{top}/{path}")
            except OSError:
                continue
            is_regular, mode = stat.S_ISREG(found.st_mode), stat.S_IMODE(found.st_mode)
            if found.st_size > LARGEST_FILE or (
                is_regular and not mode & 0o4 and not os.access(file, os.R_OK)
            ):
                beyond_us.append(path)
            elif (is_regular or stat.S_ISLNK(found.st_mode)) and is_real(os.path.dirname(file)):
                kept.append(path)
                if is_regular and mode not in self._usual_modes:
                    self._modes.setdefault(path, mode)
        if len(kept) > MOST_FILES:
            raise UsageError(
                f"{top} has over {MOST_FILES} files that git does not ignore; is it the project?"
            )
        if beyond_us:
            self._skip(beyond_us)
        return kept

    def _add(self, paths: Collection[str]) -> None:
        if paths or self._placeholders:
            listed, self._placeholders = nul_joined([*paths, *self._placeholders]), []
            self.git("update-index", "-z", "--add", "--remove", "--replace", "--stdin", stdin=listed)


def _is_file(path: Path) -> bool:
    return os.path.islink(path) or os.path.isfile(path)
