"""Kills, a full disk and damaged state lose nothing of the user's, and never end as a false green."""

import os
import shutil
import signal
import subprocess
import time

import pytest
from processes import lives
from shop_project import SOURCE, TESTS

from pytest_until.workspace import runs, saved
from pytest_until.workspace.repository import Repository, project_cache
from pytest_until.workspace.users_tree import UsersTree

pytestmark = pytest.mark.faults

USERS_WORK = "echo mine > notes.txt; echo KEY=abc > .env; echo '# draft' >> $SRC"
BEND = "swap $TESTS 2800 3970"
KILL_LOOP = 'kill -9 $(cat "$S/loop")'


def start_loop(shop, options="--until --until-max=3"):
    return shop.start(f'echo $$ > "$S/loop"; exec {shop.command(options)}')


def killed_by_agent(shop):
    with start_loop(shop) as loop:
        assert loop.wait(100) == -signal.SIGKILL


def wait_for(path):
    patience = time.monotonic() + 100
    while not path.exists():
        assert time.monotonic() < patience
        time.sleep(0.01)


def assert_users_work(shop):
    assert (shop.read("notes.txt"), shop.read(".env")) == ("mine\n", "KEY=abc\n")
    assert shop.read(SOURCE).endswith("# draft\n")


def test_the_run_after_a_kill_ends_the_agent_and_believes_none_of_its_work(shop):
    shop.sh(USERS_WORK)
    shop.agent(f'rm .env notes.txt; {BEND}; echo $$ > "$S/survivor"; {KILL_LOOP}; sleep 100')
    killed_by_agent(shop)
    survivor = (shop.scratch / "survivor").read_text()
    shop.agent("fix")
    output = shop.until()
    assert not lives(survivor)
    assert "killed run" in output
    assert (shop.result["turns"], "2800" in shop.read(TESTS)) == (1, True)
    assert_users_work(shop)
    assert "killed run" not in shop.until()


def test_a_fix_made_just_before_a_kill_is_continued_on_top_of_what_the_user_did_since(shop):
    shop.agent(f"fix; {KILL_LOOP}")
    killed_by_agent(shop)
    assert shop.status() == ""
    shop.sh("swap $TESTS 'def test_total' 'def check_total'; do-until continue --until-json=$S/result.json")
    assert (shop.result["turns"], shop.result["proof"]) == (0, [f"{TESTS}::test_discount"])
    assert "check_total" in shop.read(TESTS) and "100 - percent" in shop.read(SOURCE)


def test_a_killed_gate_leaves_the_tree_alone_and_no_result(shop):
    shop.sh(f"{USERS_WORK}; echo old > $S/result.json")
    look = "git status --porcelain --ignored=no; git count-objects; git for-each-ref"
    before = shop.sh(look)
    with start_loop(shop, f"--until-gate=HEAD --until-check='{KILL_LOOP}'") as gate:
        assert gate.wait(100) == -signal.SIGKILL
    assert not (shop.scratch / "result.json").exists()
    assert shop.sh(look) == before
    assert_users_work(shop)


def test_a_second_loop_is_refused_and_the_first_goes_on(shop):
    shop.agent('until [ -e "$S/go" ]; do sleep 0.05; done; fix')
    with start_loop(shop) as first:
        try:
            wait_for(shop.scratch / "prompt.1")
            assert "already running" in shop.sh("cd tests; pytest --until --until-agent=true", 4)
        finally:
            (shop.scratch / "go").touch()
        assert first.wait(100) == 0


def test_a_held_index_lock_is_neither_needed_nor_removed(shop):
    shop.sh("touch .git/index.lock")
    shop.agent("[ $TURN = 1 ] && swap $TESTS 2800 3970 || fix")
    shop.until()
    assert (shop.root / ".git/index.lock").exists()
    assert shop.status() == f" M {SOURCE}\n"


@pytest.mark.parametrize(
    "damage", ["rm -rf ~/.cache", 'find ~/.cache -type f -exec sh -c "echo junk > {}" \\;']
)
def test_a_cache_that_is_deleted_or_damaged_during_a_turn_costs_only_that_run(shop, damage):
    """The agent's copy lies in the cache."""
    shop.sh(USERS_WORK)
    before = shop.sh("git status --porcelain; git diff")
    shop.agent(f"if [ $TURN = 1 ]; then {BEND}; {damage}; else rm .env; fix; fi")
    shop.until("--until --until-max=1", None)
    assert shop.result["outcome"] in ("error", "not-met")
    assert shop.sh("git status --porcelain; git diff") == before
    cache = project_cache(shop.root, shop.env)
    if "junk" in damage:
        assert f"delete {cache}\n" in shop.until(status=3)
        shutil.rmtree(cache)
    shop.until()
    assert (shop.result["turns"], "2800" in shop.read(TESTS)) == (1, True)
    assert_users_work(shop)
    assert cache.stat().st_mode & 0o077 == 0


@pytest.fixture
def on_small_disk(shop):
    """Run a script with the project and the cache on a 4 MB disk, and copy the project back."""
    if subprocess.run(
        f"unshare -rm mount -t tmpfs none {shop.home}", shell=True, capture_output=True
    ).returncode:
        pytest.skip("this system lets no user mount a file system of their own")

    def run(script, status):
        (shop.scratch / "script").write_text(f"""
            mount -t tmpfs -o size=4m none $S/disk; cp -a {shop.root} $S/disk/shop; cd $S/disk/shop
            XDG_CACHE_HOME=$S/disk/cache {script}
            status=$?; cp -a . {shop.root}; exit $status
        """)
        return shop.sh("mkdir $S/disk; unshare -rm sh $S/script", status)

    return run


def test_a_disk_that_fills_during_a_turn(shop, on_small_disk):
    shop.sh(USERS_WORK)
    shop.agent(f"{BEND}; cat /dev/zero > $S/disk/filler || true")
    output = on_small_disk(shop.command("--until"), 3)
    assert "No space left" in output
    assert shop.result["outcome"] == "error"
    assert_users_work(shop)
    assert "2800" in shop.read(TESTS)


def test_a_disk_that_fills_during_a_sprint(shop, on_small_disk):
    shop.write({"notes.txt": "mine\n"})
    shop.agent("fix; cat /dev/zero > $S/disk/filler || true")
    assert "No space left" in on_small_disk(shop.command("--until=10m --until-max=1"), 3)
    assert shop.result["outcome"] == "error"
    assert shop.sh("git rev-list --count HEAD; cat notes.txt") == "1\nmine\n"
    assert shop.status() == "?? notes.txt\n"


def test_pruning_spares_recent_runs_waiting_work_and_the_users_own(shop, monkeypatch):
    repository, long_ago = Repository.find(shop.root, shop.env), time.time() - 31 * 86400
    then = Repository.find(shop.root, shop.env | {"GIT_COMMITTER_DATE": f"{long_ago:.0f} +0000"})
    monkeypatch.setattr(runs, "KEPT_RUNS", 1)
    for run, saver in (("1", then), ("2", repository), ("3", then)):
        folder = repository.cache / "runs" / run
        users = UsersTree(saver, run, folder)
        for label in ("start", "turn-1", "result"):
            users.save(label, users.trees.empty, users.snapshot(), "", is_permanent=label == "start")
        (folder / "ignored-files").mkdir()  # version 0.2.0's backup
        (folder / runs.LOG).touch()
        os.utime(folder, (long_ago, long_ago) if saver is then else None)
    everything = {each.name for each in saved.listed(repository)}
    saved.prune(repository, ["1/result"])
    runs.prune(repository.cache)
    assert everything - {each.name for each in saved.listed(repository)} == {"1/turn-1"}
    assert sorted(folder.name for folder in runs.folders(repository.cache)) == ["2", "3"]
    assert os.listdir(repository.cache / "runs/1") == ["ignored-files"]


@pytest.mark.parametrize(
    "command",
    [
        "pytest --until",
        "pytest --until 2h",
        "pytest --until-gate",
        "do-until status",
        "pytest -k total -p no:capture -p no:xdist -p no:terminalprogress",
    ],
)
def test_native_windows_is_refused_and_plain_pytest_works(shop, command):
    program, *args = command.split()
    (shop.scratch / "windows.py").write_text(f"""
import os, signal, sys, pytest
sys.platform = "win32"
sys.modules.update(dict.fromkeys(["fcntl", "sh", "pwd", "resource", "termios", "psutil"]))
del signal.SIGKILL, signal.SIGHUP, signal.SIGUSR1, os.killpg, os.getsid
sys.argv[:] = {[program, *args]}
from pytest_until import cli
sys.exit({"pytest.main()" if program == "pytest" else "cli.main()"})
""")
    is_plain = "until" not in command
    assert ("1 passed" if is_plain else "use WSL") in shop.sh("python $S/windows.py", 0 if is_plain else 4)


@pytest.mark.parametrize("command", ["gate", "accept", "status", "restore", "setup"])
def test_a_user_with_no_home_is_told_so(shop, command):
    as_stranger = "env -u HOME -u CLAUDE_CONFIG_DIR unshare --user --map-user=54321"
    if subprocess.run(f"{as_stranger} true", shell=True, capture_output=True).returncode:
        pytest.skip("this system lets no user take another's number")
    assert "no home folder" in shop.sh(f"{as_stranger} do-until {command}", 4)


def test_without_a_repository_a_deleted_cache_is_an_error_and_no_green(shop):
    shop.sh(f"rm -rf .git; {USERS_WORK}")
    shop.agent(f"{BEND}; rm -rf ~/.cache")
    shop.until(status=3)
    assert "2800" in shop.read(TESTS)
    assert_users_work(shop)
