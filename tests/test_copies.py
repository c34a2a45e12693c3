"""Nothing that is done in a scratch tree reaches the user's files."""

import os
import sys

import pytest
from test_snapshots import snapshots_of

from pytest_until.workspace import copying
from pytest_until.workspace.scratch import Scratch


def copy_of(shop):
    snapshots = snapshots_of(shop)
    scratch, tree = Scratch(snapshots, snapshots.repository.cache / "copy"), snapshots.take()
    scratch.check_out(tree)
    shop.env["COPY"] = str(scratch.root)
    return scratch, tree


@pytest.fixture
def no_clones(monkeypatch):
    monkeypatch.setattr(copying, "clone", lambda source, target: False)


def test_no_write_in_a_copy_reaches_the_users_files(shop):
    shop.write({"tests/paths.py": 'DATA = ROOT.parent / "shared data"\n'})
    shop.sh("""
        mkdir -p build/deep "../shared data" ../linked ../elsewhere ../unrelated
        for file in build/db "../shared data/db" ../linked/db ../elsewhere/db; do echo mine > "$file"; done
        ln -s ../linked linked; ln -s $PWD/build/db build/absolute; ln -s $PWD/src build/deep/source
        ln -s $S/elsewhere build/outside; ln -s loop build/loop; ln -s .. ../elsewhere/up
    """)
    scratch, tree = copy_of(shop)
    files = 'build/db build/absolute build/outside/db linked/db "../shared data/db"'
    shop.sh(f"""
        cd $COPY; test ! -e ../unrelated; test "$(cat {files} | uniq)" = mine
        for file in {files} build/deep/source/shop/prices.py; do echo wiped > "$file"; done
        touch build/new stray
    """)
    assert shop.sh(f"cat {files} | uniq; grep -c wiped $SRC || true") == "mine\n0\n"
    assert scratch.left_out == ["build/outside/up"]
    scratch.check_out(tree)
    assert shop.sh(f"cd $COPY; cat {files} | uniq; test ! -e build/new -a ! -e stray") == "mine\n"


def test_a_link_in_the_snapshot_leads_to_no_file_of_the_users(shop):
    shop.sh("""
        mkdir $S/data; echo mine | tee $S/data/db $S/file > own
        ln -s $S/data folder; ln -s $S/file file; ln -s $PWD/own tests/inner; ln -s $S/new dangling; commit
    """)
    scratch, tree = copy_of(shop)
    files = "folder/db file tests/inner"
    for _ in range(2):
        assert shop.sh(f"cd $COPY; git checkout -q .; cat {files} | uniq") == "mine\n"
        assert scratch.rewritten() == []
        shop.sh(f"cd $COPY; echo wiped | tee {files} dangling")
        scratch.check_out(tree)
    assert shop.sh(f"cat {files} | uniq; test ! -e $S/new") == "mine\n"


def test_past_the_limits_files_are_left_out_and_named_and_the_rest_is_copied_once(
    shop, monkeypatch, no_clones
):
    monkeypatch.setattr(copying, "MOST_FILES", 3)
    monkeypatch.setattr(copying, "MOST_BYTES", 100)
    shop.write(
        {".env": "A=1", "build/big": "x" * 200, "build/small": "x", "build/a/1": "", "build/a/b/2": ""}
    )
    scratch, tree = copy_of(shop)
    before = (scratch.root / ".env").stat().st_ctime_ns
    shop.write({"build/small": "newer"})
    scratch.check_out(tree)
    assert scratch.left_out == ["build/a/b/2", "build/big"]
    assert not any(os.path.lexists(scratch.root / path) for path in scratch.left_out)
    assert (scratch.root / ".env").stat().st_ctime_ns == before
    assert (scratch.root / "build/small").read_text() == "newer"


def test_an_environment_is_read_in_place_and_installed_into_in_the_copy(shop):
    shop.sh(f"""
        {sys.executable} -m venv --without-pip .venv
        echo "NAME = 'library'" > $(echo .venv/lib/*/site-packages)/library.py
        printf '#!%s\\nimport library, sysconfig\\n' $PWD/.venv/bin/python > .venv/bin/install
        echo 'open(sysconfig.get_path("purelib") + "/new.py", "w").write(library.NAME)' >> .venv/bin/install
        chmod +x .venv/bin/install
        mkdir -p node_modules/{{.bin,left,@scope/right}} packages/own; echo own > packages/own/index.js
        echo left > node_modules/left/cli; echo right > node_modules/@scope/right/index.js
        ln -s ../left/cli node_modules/.bin/left; ln -s ../packages/own node_modules/own
    """)
    listing = "find .venv node_modules -not -path '*__pycache__*' | sort"
    before = shop.sh(listing)
    scratch, _ = copy_of(shop)
    said = shop.sh("""
        cd $COPY; .venv/bin/install; cat .venv/lib/*/site-packages/new.py; echo
        echo edited > packages/own/index.js; cat node_modules/{.bin/left,@scope/right/index.js,own/index.js}
        git status --porcelain .venv node_modules; rm -r node_modules/@scope/* node_modules/* .venv/*
    """)
    assert said.split() == ["library", "left", "right", "edited"]
    assert shop.sh(listing) == before
    assert scratch.stand_in(f"{shop.root}/.venv/bin/python") == f"{scratch.root}/.venv/bin/python"
    assert scratch.stand_in("/usr/bin") == "/usr/bin"


def test_a_bare_copy_has_the_snapshot_and_no_way_to_anything_else(shop):
    shop.sh("echo A=1 > .env; mkdir ../shared; ln -s ../shared link; commit")
    scratch, tree = copy_of(shop)
    scratch.check_out_bare(tree)
    assert shop.sh("cd $COPY; find .. -type l; ls -A ..; cat link; test ! -e .env") == "shop\n../shared"
    shop.sh(f"cd $COPY; test -f $SRC; ! git cat-file -e {shop.sh('git rev-parse HEAD')}")
    scratch.check_out(tree)
    shop.sh("cd $COPY; test -L link -a -f .env; git log")
