"""Scratch trees: a snapshot checked out elsewhere, as like the user's own tree as it can be made."""

import os
import re
import shutil
from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path

from pytest_until.support.folders import is_environment
from pytest_until.workspace import bytecode, ignore
from pytest_until.workspace.git import PLAIN_CONFIG, Git, nul_joined, unbound
from pytest_until.workspace.snapshots import LARGEST_FILE, Snapshots
from pytest_until.workspace.stand_ins import StandIns
from pytest_until.workspace.trees import SYMLINK, make_git_dir

# A line that climbs to a parent folder, and the names on it: `../shared`, `ROOT.parent / "shared"`.
CLIMBING = ("../", '".."', "'..'", ".parent", "pardir", "dirname")
NAMES = (re.compile(r"\.\./(?=([\w.@+-]+))"), re.compile(r"""["'/](?=([^"'/\n]+)["'/])"""))
PROSE = (":!*.md", ":!*.rst")
MOST_PATHSPECS = 200


class Scratch:
    """One folder, used again for each tree so that only the differences are written."""

    def __init__(self, snapshots: Snapshots, folder: Path) -> None:
        self._snapshots, self._trees, self._repository = snapshots, snapshots.trees, snapshots.repository
        self._folder, self.top = folder, folder / self._repository.top.name
        self.root = self.top / self._repository.root.relative_to(self._repository.top)
        self._git = Git(self.top, unbound(self._repository.git.env) | PLAIN_CONFIG)
        self._mentioned: set[str] | None = None
        self._environments: dict[Path, Path] = {}
        self._links: dict[str, Path] = {}  # the snapshot's own that lead out of this folder, and where to
        self.left_out: list[str] = []  # from the top: the ignored files that could not be copied

    def check_out(
        self, tree: str, originals: Mapping[str, Path] | None = None, *, bare: bool = False
    ) -> None:
        """`originals` names ignored files, from the top, that are to be copied from another place.

        A `bare` tree has the snapshot's files and nothing else: no history, and each symlink as a plain file.
        """
        if bare:
            self._check_out_bare(tree)
            return
        git_dir = self.top / ".git"
        if not (git_dir / "index").exists():
            shutil.rmtree(self.top, ignore_errors=True)
            self._links = {}
            self._make_repository(git_dir)
            self._add_history(git_dir)
        self._mark_links("--no-skip-worktree")
        stale = self._git.fields("diff-index", "-z", "--name-only", tree)
        self._git("read-tree", "--reset", "-u", tree)
        bytecode.drop(self.top, stale, self._git.env)
        ignored = self._snapshots.left_out()
        self._bring_stand_ins(ignored, originals or {}, self._neighbours(stale))
        # A huge file or an environment is left out of snapshots though no rule may name it.
        unnamed = [ignore.literal(path.rstrip("/")) for path in ignored if self._is_beyond_snapshots(path)]
        rules = [*self._snapshots.rules, *ignore.ALWAYS, *unnamed]
        (git_dir / "info/exclude").write_bytes(os.fsencode("\n".join(rules) + "\n"))
        self._match_times()

    def stand_in(self, path: str) -> str:
        """Return this tree's own version of a path in the user's virtual environment, or else `path`."""
        if os.path.isabs(path):
            for above in (Path(path), *Path(path).parents):
                if own := self._environments.get(above.resolve()):
                    return str(own / Path(path).relative_to(above))
        return path

    def rewritten(self) -> list[str]:
        """List the snapshot's files that something has changed here since, from the project's root."""
        return list(map(self._repository.from_root, self._git.fields("diff", "-z", "--name-only")))

    def _make_repository(self, git_dir: Path) -> None:
        make_git_dir(git_dir, self._repository, bare=False)
        (git_dir / "objects/info/alternates").write_bytes(os.fsencode(self._trees.objects))

    def _add_history(self, git_dir: Path) -> None:
        """Versions made from tags, and tests that ask git, need it."""
        refs = self._repository.git.ask("show-ref", "--heads", "--tags")
        (git_dir / "packed-refs").write_bytes(os.fsencode(refs and f"{refs}\n"))
        if head := self._repository.head():
            (git_dir / "HEAD").write_text(f"{head}\n")
        with suppress(FileNotFoundError):
            shutil.copy(self._repository.common_dir / "shallow", git_dir)

    def _check_out_bare(self, tree: str) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        git_dir = self.top / ".git"
        self._make_repository(git_dir)
        self._git("-c", "core.symlinks=false", "read-tree", "--reset", "-u", tree)
        # An empty repository stays, or git would look for one in the folders above.
        for name in ("index", "objects/info/alternates"):
            (git_dir / name).unlink()
        self._mentioned, self._environments, self._links, self.left_out = None, {}, {}, []

    def _bring_stand_ins(
        self, ignored: Collection[str], originals: Mapping[str, Path], neighbours: Collection[Path]
    ) -> None:
        top = self._repository.top
        plan = StandIns(self._folder, top, self._repository.cache)
        plan.add({f"{top.name}/{path}".rstrip("/"): top / path for path in ignored})
        plan.add({f"{top.name}/{path}": source for path, source in originals.items()})
        plan.add({neighbour.name: neighbour for neighbour in neighbours})
        self._links = self._links_that_lead_out()
        targets = [plan.add_link(f"{top.name}/{path}", target) for path, target in self._links.items()]
        here = [f"{top.name}/{path}" for path in self._git.fields("ls-files", "-zo", "--directory")]
        links = [path.name for path in self._folder.iterdir() if path.is_symlink()]
        plan.prune({*here, *links, *chain(*targets), *(neighbour.name for neighbour in neighbours)})
        plan.write()
        self._mark_links("--skip-worktree")  # or `git checkout` would bring the way out back
        self._environments = plan.environments
        self.left_out = sorted(
            path.removeprefix(f"{top.name}/") if path.startswith(f"{top.name}/") else f"../{path}"
            for path in plan.left_out
        )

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
        """List what lies beside the user's tree and is named in it. Without that, the copy would look red."""
        top, names = self._repository.top, set()
        with suppress(OSError):
            names = {name for name in os.listdir(top.parent) if not name.startswith(".")} - {top.name}
        if not names:
            return []
        if self._mentioned is None or len(changed) > MOST_PATHSPECS:
            self._mentioned = self._mentions(["."])
        elif changed:
            self._mentioned |= self._mentions([f":(literal){path}" for path in changed])
        return [top.parent / name for name in sorted(names & self._mentioned)]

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
                    os.utime(file, ns=(theirs.st_atime_ns, theirs.st_mtime_ns))
