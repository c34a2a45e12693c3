"""Scratch trees: a snapshot checked out elsewhere, as like the user's own tree as it can be made."""

import os
import re
import shutil
from collections.abc import Collection
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from pytest_until.support.folders import is_environment
from pytest_until.workspace import bytecode, ignore
from pytest_until.workspace.copying import remove
from pytest_until.workspace.git import PLAIN_CONFIG, Git, GitError, nul_joined, unbound
from pytest_until.workspace.snapshots import LARGEST_FILE, Snapshots
from pytest_until.workspace.stand_ins import StandIns
from pytest_until.workspace.trees import SYMLINK, borrow_objects, make_git_dir

# A line that climbs to a parent folder, and the names on it: `../shared`, `ROOT.parent / "shared"`.
CLIMBING = ("../", '".."', "'..'", ".parent", "pardir", "dirname")
NAMES = (re.compile(r"\.\./(?=([\w.@+-]+))"), re.compile(r"""["'/](?=([^"'/\n]+)["'/])"""))
PROSE = (":!*.md", ":!*.rst")
MOST_PATHSPECS = 200
OWN = ".until-"  # begins the names of what we keep beside a copy


class Head(NamedTuple):
    """What HEAD is in a copy's own repository."""

    branch: str  # a whole ref, or "" for none
    commit: str


class Scratch:
    """One folder, used again for each tree so that only the differences are written.

    `snapshots` are those of the tree whose ignored files it gets.
    """

    def __init__(self, snapshots: Snapshots, folder: Path) -> None:
        self._snapshots, self._trees, self._repository = snapshots, snapshots.trees, snapshots.repository
        self._folder, self.top = folder, folder / self._repository.top.name
        self.root = self.top / self._repository.root.relative_to(self._repository.top)
        self.git_dir = self.top / ".git"
        self._git = Git(self.top, unbound(self._repository.git.env) | PLAIN_CONFIG)
        self._mentioned: set[str] | None = None
        self._plan = self._new_plan()
        self._links: dict[str, Path] = {}  # the snapshot's own that lead out of this folder, and where to

    @property
    def left_out(self) -> list[str]:
        """List, from the top, the ignored files that could not be copied."""
        return sorted({os.path.relpath(path, self.top.name) for path in self._plan.left_out})

    def check_out(self, tree: str) -> None:
        if not (self.git_dir / "index").exists():
            shutil.rmtree(self.top, ignore_errors=True)
            self.renew_repository(Head("", self._repository.head()))
        self.write(tree, self._snapshots.left_out(), (), keep_caches=False)

    def renew_repository(self, head: Head, index: Path | None = None) -> None:
        """Replace this tree's repository with one that has only the user's history.

        `index` is the one with which the files here were last looked at.
        """
        remove(self.git_dir)
        self._make_repository()
        # Versions made from tags, and tests that ask git, need the history.
        shape, kinds = "--format=%(objectname) %(refname)", ("refs/heads", "refs/remotes", "refs/tags")
        (self.git_dir / "packed-refs").write_bytes(self._repository.git.raw("for-each-ref", shape, *kinds))
        with suppress(FileNotFoundError):
            shutil.copy(self._repository.common_dir / "shallow", self.git_dir)
        if head.branch:
            self._git("symbolic-ref", "HEAD", head.branch)
            with suppress(GitError):  # the user has since made a branch whose name is in the way
                self._git("update-ref", "HEAD", head.commit)
        elif head.commit:
            (self.git_dir / "HEAD").write_text(f"{head.commit}\n")
        self._links = {}
        if index:
            shutil.copy2(index, self.git_dir / "index")
            marked = (row[2:] for row in self._git.fields("ls-files", "-zt") if row.startswith("S "))
            self._links = dict.fromkeys(marked, self.top)

    def write(
        self, tree: str, ignored: Collection[str], products: Collection[str], *, keep_caches: bool
    ) -> None:
        """Make the folder hold `tree`, and stand-ins for the `ignored` files. Paths are from the top."""
        self._mark_links("--no-skip-worktree")
        stale = self._git.fields("diff-index", "-z", "--name-only", tree)
        self._git("read-tree", "--reset", "-u", tree)
        bytecode.drop(self.top, stale, self._git.env)
        places = self._plan_stand_ins(ignored, self._neighbours(stale))
        self._plan.prune(places, self._in_folder(products), keep_caches=keep_caches)
        self.bring_back_missing(products)
        self._mark_links("--skip-worktree")  # or `git checkout` would bring the way out back
        # A huge file or an environment is left out of snapshots though no rule may name it.
        unnamed = [ignore.literal(path.rstrip("/")) for path in ignored if self._is_beyond_snapshots(path)]
        rules = [*self._snapshots.rules, *ignore.ALWAYS, *unnamed]
        (self.git_dir / "info/exclude").write_bytes(os.fsencode("\n".join(rules) + "\n"))
        self._match_times()

    def bring_back_missing(self, products: Collection[str]) -> None:
        """Make the stand-ins that are not there."""
        self._plan.write(self._in_folder(products))

    def check_out_bare(self, tree: str) -> None:
        """Write the snapshot's files and nothing else: no history, and each symlink as a plain file."""
        shutil.rmtree(self._folder, ignore_errors=True)
        self._make_repository()
        self._git("-c", "core.symlinks=false", "read-tree", "--reset", "-u", tree)
        # An empty repository stays, or git would look for one in the folders above.
        for name in ("index", "objects/info/alternates"):
            (self.git_dir / name).unlink()

    def stand_in(self, path: str) -> str:
        """Return this tree's own version of a path in the user's virtual environment, or else `path`."""
        if os.path.isabs(path):
            for above in (Path(path), *Path(path).parents):
                if own := self._plan.environments.get(above.resolve()):
                    return str(own / Path(path).relative_to(above))
        return path

    def rewritten(self) -> list[str]:
        """List the snapshot's files that something has changed here since, from the project's root."""
        return list(map(self._repository.from_root, self._git.fields("diff", "-z", "--name-only")))

    def _make_repository(self) -> None:
        make_git_dir(self.git_dir, self._repository, bare=False)
        borrow_objects(self.git_dir / "objects", self._trees.objects)

    def _new_plan(self) -> StandIns:
        return StandIns(
            self._folder, self._repository.top, self._trees.repository.top, self._repository.cache
        )

    def _in_folder(self, paths: Collection[str]) -> set[str]:
        return {os.path.normpath(f"{self.top.name}/{path}") for path in paths}

    def _plan_stand_ins(self, ignored: Collection[str], neighbours: Collection[Path]) -> set[str]:
        """Plan what lies beside the snapshot. Return the places in the folder where it goes or went."""
        top, plan = self._repository.top, self._new_plan()
        plan.add({f"{top.name}/{path}".rstrip("/"): top / path for path in ignored})
        plan.add({neighbour.name: neighbour for neighbour in neighbours})
        self._plan, self._links = plan, self._links_that_lead_out()
        targets = [plan.add_link(f"{top.name}/{path}", target) for path, target in self._links.items()]
        here = [f"{top.name}/{path}" for path in self._git.fields("ls-files", "-zo", "--directory")]
        beside = [name for name in os.listdir(self._folder) if name != top.name and not name.startswith(OWN)]
        return {*here, *beside, *chain(*targets)}

    def _links_that_lead_out(self) -> dict[str, Path]:
        """Find the snapshot's symlinks through which a write would reach a file outside this copy."""
        entries, folder = self._git.fields("ls-files", "-zs"), self._folder.resolve()
        links = (entry.partition("\t")[2] for entry in entries if entry.startswith(SYMLINK))
        targets = {path: Path(os.path.realpath(self.top / path)) for path in links}
        return {
            path: target
            for path, target in targets.items()
            if not (target.is_relative_to(folder) or target.is_char_device())
            and os.access(target if target.exists() else target.parent, os.W_OK)
            and (target.exists() or os.path.isabs(os.readlink(self.top / path)))
        }

    def _mark_links(self, option: str) -> None:
        if self._links:
            self._git("update-index", "-z", option, "--stdin", stdin=nul_joined(self._links))

    def _is_beyond_snapshots(self, path: str) -> bool:
        with suppress(OSError):
            file = self._repository.top / path
            return file.is_symlink() or is_environment(file) or file.stat().st_size > LARGEST_FILE
        return False

    def _neighbours(self, changed: Collection[str]) -> list[Path]:
        """List what lies beside the user's tree and is named in it, and the nearest `.env` above it."""
        top, names = self._repository.top, set()
        dotenv = [folder / ".env" for folder in top.parents if os.path.isfile(folder / ".env")][:1]
        with suppress(OSError):
            names = {name for name in os.listdir(top.parent) if not name.startswith(".")} - {top.name}
        if not names:
            return dotenv
        if self._mentioned is None or len(changed) > MOST_PATHSPECS:
            self._mentioned = self._mentions(["."])
        elif changed:
            self._mentioned |= self._mentions([f":(literal){path}" for path in changed])
        return [*dotenv, *(top.parent / name for name in sorted(names & self._mentioned))]

    def _mentions(self, pathspecs: Collection[str]) -> set[str]:
        patterns = (part for pattern in CLIMBING for part in ("-e", pattern))
        texts = [self._git.ask("grep", "-IhF", *patterns, "--", *pathspecs, *PROSE)]
        texts += (value for value in self._repository.git.env.values() if "../" in value)
        for file in self._repository.root.glob(".env*"):
            if file.is_file() and os.access(file, os.R_OK):
                texts += (line for line in file.read_text(errors="replace").split("\n") if "../" in line)
        for entry in self._git.fields("ls-files", "-zs", "--", *pathspecs):
            if entry.startswith(SYMLINK):
                texts.append(os.readlink(self.top / entry.partition("\t")[2]) + "/")
        return {name for text in texts for pattern in NAMES for name in pattern.findall(text)}

    def _match_times(self) -> None:
        """A fresh pyproject.toml would have `make` reinstall the user's environment from this copy."""
        for pattern in ("*.toml", "*.lock", "*.txt", "*.cfg", "*.json", "setup.py", "Makefile"):
            for file in self.root.glob(pattern):
                with suppress(OSError):
                    theirs = (self._repository.root / file.name).stat()
                    if file.stat().st_mtime_ns != theirs.st_mtime_ns:
                        os.utime(file, ns=(theirs.st_atime_ns, theirs.st_mtime_ns))
