"""Children have a clock and bounded output, and end with everything that they started."""

import os
import subprocess
import sys
import tracemalloc

import psutil
import pytest

from pytest_until.support import process

DAEMON = "import os, time; os.setsid(); print(os.getpid(), flush=True); open('up', 'w'); time.sleep(100)"


def run(script, folder, **options):
    return process.run(process.shell(script), cwd=folder, env=os.environ, **{"timeout_s": 60, **options})


def lives(pid) -> bool:
    return psutil.pid_exists(int(pid)) and psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE


@pytest.fixture(autouse=True)
def short_grace(monkeypatch):
    monkeypatch.setattr(process, "ESCALATION", [(number, 0.2) for number, _ in process.ESCALATION])


def test_status_input_and_bytes_that_are_no_text(tmp_path):
    ended = run(r"cat; printf '\377' >&2; exit 7", tmp_path, stdin="é" * 100_000)
    assert (ended.status, ended.output, ended.cut_short) == (7, "é" * 100_000 + "\ufffd", False)


def test_a_child_that_ignores_signals_is_killed_when_its_time_is_up(tmp_path):
    script = "trap '' INT TERM; sleep 100 & echo $!; touch up; wait"
    ended = run(script, tmp_path, watch=(tmp_path / "up").exists)
    assert ended.cut_short
    assert not lives(ended.output)
    assert run("sleep 100", tmp_path, timeout_s=0.1).cut_short


@pytest.mark.parametrize("prefix", ["", "env -i"])
def test_a_daemon_ends_with_the_child_that_started_it(tmp_path, prefix):
    if prefix and sys.platform != "linux":
        pytest.skip("only Linux lets a process adopt orphans")
    ended = run(f'{prefix} {sys.executable} -c "{DAEMON}" & until [ -e up ]; do sleep 0.02; done', tmp_path)
    assert (ended.status, lives(ended.output)) == (0, False)


def test_other_children_and_git_in_another_thread_are_left_alone(tmp_path):
    other = process.Child(["sleep", "100"], cwd=tmp_path, env=os.environ)
    command = ["git", "hash-object", "--stdin"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, start_new_session=True, **pipes) as git:
        run("true", tmp_path)
        assert (other.alive(), git.poll()) == (True, None)
        other.end()
        git.communicate()


@pytest.mark.parametrize("flood", ["yes | head -c 60000000", "head -c 60000000 /dev/zero"])
def test_memory_stays_flat_under_a_flood(tmp_path, flood):
    tracemalloc.start()
    ended = run(f"echo first; {flood}; echo last", tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert ended.output.startswith("first\n") and ended.output.endswith("last\n")
    assert "bytes left out" in ended.output
    assert peak < 15_000_000


def test_a_program_that_cannot_start_is_an_os_error(tmp_path):
    with pytest.raises(FileNotFoundError, match="no such program"):
        process.run(["no-such-program"], cwd=tmp_path, env=os.environ, timeout_s=5)
    with pytest.raises(OSError, match=r"could not start.*gone"):
        run("true", tmp_path / "gone")


def test_every_child_of_a_killed_loop_is_found_again(tmp_path):
    loop = """if True:
        import os, pathlib
        from pytest_until.support import process
        process.sign(pathlib.Path("life"))
        print(process.Child(["sleep", "100"], cwd=".", env=os.environ).pid, flush=True)
        os._exit(0)
    """
    pid = subprocess.check_output([sys.executable, "-c", loop], cwd=tmp_path)
    assert lives(pid)
    assert process.end_survivors(tmp_path / "life")
    assert not lives(pid)


@pytest.mark.parametrize("damage", ["", "0", "\0\0\0"])
def test_a_damaged_life_file_ends_nobody(tmp_path, damage):
    child = process.Child(["sleep", "100"], cwd=tmp_path, env=os.environ, life_file=tmp_path / "life")
    token = (tmp_path / "life").read_text()
    (tmp_path / "life").write_text(damage.replace("0", token[0]))
    assert not process.end_survivors(tmp_path / "life")
    assert child.alive()
    child.end()


def test_a_child_hears_a_hangup_as_it_would_in_a_shell(tmp_path):
    ended = process.run(process.shell("kill -HUP $$; echo deaf"), cwd=tmp_path, env=os.environ, timeout_s=60)
    assert (ended.status, ended.output) == (-1, "")
