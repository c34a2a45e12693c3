"""The two things that hold after every run, whatever the agent did. The `shop` fixture checks them."""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
from fnmatch import fnmatch
from pathlib import Path

NOT_THE_USERS = {
    ".git",
    "__pycache__",
    ".pytest_cache",
    ".sprint",
    ".ruff_cache",
    ".mypy_cache",
    "node_modules",
}
LARGEST = 1024 * 1024


def git(shop, *args):
    done = subprocess.run(["git", *args], cwd=shop.root, env=shop.env, capture_output=True)
    return os.fsdecode(done.stdout)


def files_in(top: Path):
    for folder, folders, names in os.walk(top):
        folders[:] = [
            n for n in folders if n not in NOT_THE_USERS and not Path(folder, n, "pyvenv.cfg").exists()
        ]
        paths = (Path(folder, name) for name in names if name not in NOT_THE_USERS)
        yield from (p for p in paths if p.is_file() and not p.is_symlink() and p.stat().st_size <= LARGEST)


def blob_ids(content: bytes):
    return {
        hashlib.new(kind, b"blob %d\0%s" % (len(content), content)).hexdigest() for kind in ("sha1", "sha256")
    }


class Belongings:
    """The user's bytes and commits, as they are now. Files that match `but` are never opened."""

    def __init__(self, shop, but=""):
        self.shop = shop
        self.files = {path: path.read_bytes() for path in files_in(shop.root) if not fnmatch(path.name, but)}
        self.commits = self._commits("--branches", "--tags", "HEAD")

    def _commits(self, *tips):
        stashes = git(self.shop, "stash", "list", "--format=%H").split()
        return set(git(self.shop, "rev-list", "--ignore-missing", *tips, *stashes).split())

    def require_none_lost(self):
        """Each is where it was, or in a commit, or in what was saved before a landing."""
        shop = self.shop
        assert not self.commits - self._commits("--all"), "a commit of the user's is gone"
        moved = {
            path: old for path, old in self.files.items() if not path.is_file() or path.read_bytes() != old
        }
        if not moved:
            return
        ours = Path(git(shop, "rev-parse", "--absolute-git-dir").strip(), "until")
        without_git = shop.home.glob(".cache/pytest-until/*/repository.git/until")
        stores = [[], *(["--git-dir", store] for store in (ours, *without_git))]
        saved = {
            line.split()[0]
            for at in stores
            for line in git(shop, *at, "rev-list", "--all", "--objects").split("\n")
            if line
        }
        gone = [path for path, old in moved.items() if saved.isdisjoint(blob_ids(old))]
        assert not gone, "bytes of the user's are gone"


def require_plain_pytest_agrees(shop, options, tolerated, commit=""):
    """After `verified`, plain pytest passes on the result: for a commit, in a fresh clone with the ignored
    files.
    """
    folder = shop.root
    if commit:
        top = Path(git(shop, "rev-parse", "--show-toplevel").strip())
        shutil.rmtree(clone := shop.scratch / "fresh-clone", ignore_errors=True)
        git(shop, "clone", "-q", "--no-checkout", "--shared", "--template=", top, clone)
        git(shop, "-C", clone, "checkout", "-q", commit)
        for name in git(shop, "-C", top, "ls-files", "-zoi", "--exclude-standard").split("\0")[:-1]:
            if NOT_THE_USERS.isdisjoint(Path(name).parts) and (top / name).is_file():
                (clone / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(top / name, clone / name)
        folder = clone / shop.root.relative_to(top)
    words = shlex.split(options.replace("$S/", f"{shop.scratch}/"))
    theirs = [word for word in words if not re.match(r"--until|--junit|-n\d", word)]
    command = (
        f"cd {shlex.quote(str(folder))}; pytest -q -rfE --tb=no -p no:cacheprovider "
        "--continue-on-collection-errors"
    )
    env = {**shop.env, "PYTHONDONTWRITEBYTECODE": "1", "COLUMNS": "500"}
    words = " ".join(word if word.startswith("$") else shlex.quote(word) for word in theirs)
    done = subprocess.run(
        ["bash", "-c", f"TESTS=tests/test_prices.py; {command} {words}"],
        env=env,
        capture_output=True,
        text=True,
        errors="replace",
    )
    failed = set(re.findall(r"^(?:FAILED|ERROR) (.+?)(?: - .*)?$", done.stdout, re.M))
    assert failed <= set(tolerated), f"verified, but plain pytest fails:\n{done.stdout}"
    assert done.returncode in ((1,) if failed else (0, 5)), f"verified, but:\n{done.stdout}{done.stderr}"
