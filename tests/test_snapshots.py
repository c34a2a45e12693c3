"""A snapshot holds the tree byte for byte, whatever is in it and however git is set up."""

import os
import random
import shutil
import stat
from contextlib import suppress
from pathlib import Path

import pytest

from pytest_until.model import CannotCheck, UsageError
from pytest_until.workspace.commits import as_snapshot
from pytest_until.workspace.git import Git
from pytest_until.workspace.repository import Repository
from pytest_until.workspace.scratch import Scratch
from pytest_until.workspace.snapshots import Snapshots
from pytest_until.workspace.users_tree import UsersTree

NAMES = [
    "a",
    "b",
    "c.txt",
    "-rf",
    ":x",
    "*",
    "[a]",
    "a b ",
    "x\ny",
    "é",
    "#x",
    "!x",
    "a\\b",
    "git~1",
    "Icon\r",
]
CONTENTS = [b"", b"a\n", b"b\n", b"a\r\nb\r\n", b"a\r\nb\n", b"\xff\0\xfe", b"$Id$\n", b"\xef\xbb\xbfa"]
SUBMODULE = """
    git init -q $S/lib; (cd $S/lib; echo one > code.py; echo kept > seen.log; commit)
    git -c protocol.file.allow=always submodule add -q $S/lib lib; echo '*.log' >> .gitignore; commit
"""


def users_tree_of(shop, root=None) -> UsersTree:
    return UsersTree(Repository.find(root or shop.root, shop.env), "run", shop.scratch / "run")


def snapshots_of(shop, root=None) -> Snapshots:
    return users_tree_of(shop, root).snapshots


def contents(root: Path) -> dict:
    """Every file's mode and bytes, and every link's target."""
    found = {}
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (Path(folder, name) for name in (*folders, *files) if name != ".git"):
            if path.is_symlink():
                found[str(path.relative_to(root))] = os.readlink(path)
            elif path.is_file():
                found[str(path.relative_to(root))] = (stat.S_IMODE(path.stat().st_mode), path.read_bytes())
    return found


def scramble(root: Path, chance: random.Random, names: list[str], edits: int):
    """Put files, links and folders in each other's places."""
    for _ in range(edits):
        path = root
        for name in chance.choices(names, k=chance.randint(1, 3)):
            if path != root and (path.is_symlink() or not path.is_dir()):
                path.unlink(missing_ok=True)
                path.mkdir()
            path /= name
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)
        if (kind := chance.random()) < 0.7:
            path.write_bytes(chance.choice(CONTENTS))
            path.chmod(chance.choice([0o644, 0o644, 0o755, 0o600, 0o664, 0o700, 0o444]))
        elif kind < 0.85:
            path.symlink_to(chance.choice(["src", "/nowhere", *names]))


@pytest.mark.parametrize("seed", range(6))
def test_restoring_is_exact_after_random_edits(shop, seed):
    chance = random.Random(seed)
    names = chance.sample(NAMES, 4)
    with suppress(OSError):  # some file systems take only UTF-8
        (shop.root / os.fsdecode(b"\xff")).touch()
        names.append(os.fsdecode(b"\xff"))
    shop.write({".gitattributes": "* text=auto ident\n*.txt eol=crlf filter=upper\n"})
    scramble(shop.root, chance, names, 15)
    shop.sh("git config core.autocrlf true; git config filter.upper.clean 'tr a-z A-Z'")
    shop.sh("git config core.protectNTFS false; commit")
    scramble(shop.root, chance, names, 15)
    snapshots, status = snapshots_of(shop), shop.status()
    start, before = snapshots.take(), contents(shop.root)
    for _ in range(3):
        scramble(shop.root, chance, names, 12)
        assert sorted(snapshots.trees.files(snapshots.take())) == sorted(contents(shop.root))
        changed = snapshots.trees.diff(start, snapshots.take())
        snapshots.write(snapshots.take(), start)
        after = contents(shop.root)
        assert after.keys() == before.keys()
        for path, was in before.items():
            # Git does not see a change to nothing but the rights to read and write.
            assert after[path] == was or (path not in changed and after[path][1] == was[1])
        assert snapshots.take() == start
    assert shop.status() == status


@pytest.mark.parametrize("seed", range(8))
def test_frozen_ignore_rules_agree_with_git(shop, seed):
    chance = random.Random(seed)
    names = ["a", "b", "c.txt", *chance.sample(NAMES[3:], 2)]
    scramble(shop.root, chance, names, 60)
    parts = [*names, "*", "**", "*.txt", "?", "[ab]", "\\*", "\\#x", "\\!x", ".gitignore", "a b\\ "]
    folders = [Path(folder) for folder, _, _ in os.walk(shop.root) if ".git" not in Path(folder).parts]
    (shop.root / ".git/info").mkdir()
    files = [
        *(folder / ".gitignore" for folder in chance.choices(folders, k=8)),
        shop.root / ".git/info/exclude",
    ]
    for file in files:
        rules = (
            chance.choice(["", "", "!", "/", "!/"])
            + "/".join(chance.choices(parts, k=chance.choice([1, 1, 1, 2])))
            + chance.choice(["", "", "/", "  ", "\r"])
            for _ in range(chance.randint(1, 4))
        )
        file.write_text(chance.choice(["", "\ufeff"]) + "\n".join(rules))
    snapshots = snapshots_of(shop)
    expected = sorted(snapshots.repository.git.fields("ls-files", "-zco", "--exclude-standard"))
    start = snapshots.take()
    assert sorted(snapshots.trees.files(start)) == expected
    for file in files:
        file.write_text("")
    assert sorted(snapshots.trees.files(snapshots.take())) == expected
    untracked = snapshots.repository.git.fields("ls-files", "-zo")
    snapshots.trees.git("update-index", "--force-remove", "--", *untracked)
    assert sorted(snapshots.trees.files(snapshots.take())) == expected


def test_a_deep_folder_that_ignores_itself_stays_out(shop):
    shop.write({"data/private/.gitignore": "*\n", "data/private/key": "hidden\n"})
    snapshots = snapshots_of(shop)
    start = snapshots.take()
    assert snapshots.take() == start
    snapshots.write(snapshots.take(), start)
    assert shop.read("data/private/key") == "hidden\n"


def test_an_edit_of_the_same_size_in_the_same_second_is_seen_and_runs(shop):
    snapshots, ask = snapshots_of(shop), "cd src; python -c 'from shop.prices import *; print(total([1, 2]))'"
    start = snapshots.take()
    assert shop.sh(ask) == "3\n"
    shop.sh("touch -r $SRC $S/time; break_total; touch -r $S/time $SRC")
    assert snapshots.take() != start
    assert shop.sh(ask) == "2\n"
    snapshots.write(snapshots.take(), start)
    assert shop.sh(f"touch -r $S/time $SRC; {ask}") == "3\n"


def test_ignored_configuration_is_part_of_the_start(shop):
    shop.write({".gitignore": "ruff.toml\nlocal.toml\n", "ruff.toml": "", "local.toml": ""})
    snapshots = snapshots_of(shop)
    files = snapshots.trees.files(snapshots.take())
    assert ("ruff.toml" in files, "local.toml" in files) == (True, False)


@pytest.mark.parametrize(
    ("setup", "file"),
    [
        (SUBMODULE, "lib/code.py"),
        (SUBMODULE, "lib/seen.log"),
        ("git init -q inner; echo one > inner/file", "inner/file"),
        ("git init -q inner; cd inner; echo one > file; commit", "inner/file"),
        ("echo one > file; commit; git update-index --assume-unchanged file", "file"),
        ("mkdir build; echo one > build/file; git add -f build; commit", "build/file"),
        ("echo one > file; commit; git sparse-checkout set --sparse-index src", "file"),
        ("echo one > file; git config core.splitIndex true; commit", "file"),
        ("echo one > file; rm -rf .git; git init -q --object-format=sha256; commit", "file"),
        ("echo one > file; rm -rf .git; git init -q", "file"),
        ("echo one > file; rm -rf .git", "file"),
    ],
    ids=lambda text: text.strip()[-30:],
)
def test_an_edit_is_seen_and_undone(shop, setup, file):
    shop.sh(setup)
    snapshots, before = snapshots_of(shop), contents(shop.root)
    start = snapshots.take()
    (shop.root / file).write_text("two\n")
    assert list(snapshots.trees.diff(start, snapshots.take())) == [file]
    snapshots.write(snapshots.take(), start)
    assert contents(shop.root) == before
    scratch = Scratch(snapshots, shop.scratch / "copy")
    scratch.check_out(start)
    assert contents(scratch.root) == before


def test_a_pipe_or_a_repository_in_the_place_of_a_file(shop):
    snapshots = snapshots_of(shop)
    start = snapshots.take()
    shop.sh("rm $SRC $TESTS; mkfifo $SRC; git init -q $TESTS; cd $TESTS; echo one > file; commit")
    changed = snapshots.trees.diff(start, snapshots.take())
    assert sorted(changed) == ["src/shop/prices.py", "tests/test_prices.py", "tests/test_prices.py/file"]


def test_a_huge_file_an_environment_and_a_cache_inside_the_tree_are_left_out(shop):
    shop.env["XDG_CACHE_HOME"] = str(shop.root / ".cache")
    shop.write({"env/pyvenv.cfg": "", "env/lib/module.py": ""})
    with (shop.root / "huge.bin").open("wb") as file:
        file.truncate(1024**3)
    snapshots = snapshots_of(shop)
    (snapshots.repository.cache / "journal").touch()
    start = snapshots.take()
    assert snapshots.trees.files(start) == shop.sh("git ls-files").split()
    snapshots.write(snapshots.take(), snapshots.trees.git("mktree"))
    assert (shop.root / "huge.bin").stat().st_size == 1024**3


def test_a_commit_as_a_snapshot_has_the_submodule_as_it_was(shop):
    shop.sh(SUBMODULE + "cd lib; echo two > code.py; commit; cd ..; commit")
    snapshots = snapshots_of(shop)
    now = snapshots.take()
    base = as_snapshot(snapshots.trees, now, "HEAD~")
    assert list(snapshots.trees.diff(base, now)) == ["lib/code.py"]
    assert snapshots.trees.text(base, "lib/code.py") == "one\n"


def test_a_commit_as_a_snapshot_differs_by_neither_line_endings_nor_a_sparse_checkout(shop):
    shop.sh("""
        echo '*.txt text eol=crlf' > .gitattributes; mkdir far; echo one > far/file; echo one > a.txt; commit
        echo two | tee far/file > a.txt; commit; git sparse-checkout set src tests
        rm tests/data/label.txt; git checkout -q tests
    """)
    snapshots = snapshots_of(shop)
    now = snapshots.take()
    base = as_snapshot(snapshots.trees, now, "HEAD~")
    assert list(snapshots.trees.diff(base, now)) == ["a.txt"]
    assert snapshots.trees.content(base, "a.txt") == b"one\r\n"


def test_content_is_none_only_for_what_is_no_file(shop):
    shop.write({"x\ny": "odd"})
    snapshots = snapshots_of(shop)
    start = snapshots.take()
    found = [snapshots.trees.content(start, path) for path in ("x\ny", "src", "gone", "../outside")]
    assert found == [b"odd", None, None, None]


@pytest.mark.parametrize("name", ["index", "index.lock", "config", "info/rules"])
def test_our_own_git_folder_may_be_damaged_during_a_run(shop, name):
    snapshots = snapshots_of(shop)
    start = snapshots.take()
    file = snapshots.trees.folder / name
    file.unlink() if name == "info/rules" else file.write_bytes(b"\0[junk")
    shop.write({"new": "", ".env": ""})
    assert list(snapshots.trees.diff(start, snapshots.take())) == ["new"]


@pytest.mark.parametrize(
    ("text", "error", "words"),
    [("{", CannotCheck, "damaged"), ("[]", CannotCheck, "damaged"), ('{"format": 9}', UsageError, "newer")],
)
def test_stored_rules_that_cannot_be_read_are_named(shop, text, error, words):
    snapshots = snapshots_of(shop)
    snapshots.take()
    (snapshots.trees.folder / "snapshots.json").write_text(text)
    with pytest.raises(error, match=words):
        snapshots_of(shop)


def test_a_signal_that_hits_git_as_it_starts_fails_nothing(shop):
    shop.write({"../bin/git": '#!/bin/sh\nrm "$0"; kill -TERM $$\n'})
    shop.sh("chmod +x $S/bin/git")
    git = Git(shop.root, shop.env | {"PATH": f"{shop.scratch}/bin:{shop.env['PATH']}"})
    assert git("branch") == "* main"


def test_a_rename_that_only_changes_case_is_written_back(shop):
    """Set TMPDIR to a case-insensitive disk, as macOS has, for this to show most."""
    shop.sh("echo notes > Notes.txt; mkdir Docs; echo page > Docs/page.md; commit")
    snapshots = snapshots_of(shop)
    start = snapshots.take()
    shop.sh(
        "for n in Notes.txt Docs; do mv $n moved; mv moved ${n,}; done; echo edited | tee notes.txt docs/*"
    )
    snapshots.write(snapshots.take(), start)
    assert (shop.read("Notes.txt"), shop.read("Docs/page.md")) == ("notes\n", "page\n")
    assert "Notes.txt" in os.listdir(shop.root)
