"""Children have a clock and bounded output, and end with everything that they started."""

import os
import signal
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from processes import lives
from stop_hook_client import wait_until

from pytest_until.support import interrupts, process, process_tree

DAEMON = "import os, time; os.setsid(); print(os.getpid(), flush=True); open('up', 'w'); time.sleep(100)"


def run(script, folder, **options):
    return process.run(process.shell(script), cwd=folder, env=os.environ, **{"timeout_s": 60, **options})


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


def test_other_children_and_a_helper_in_another_thread_are_left_alone(tmp_path):
    other = process.Child(["sleep", "100"], cwd=tmp_path, env=os.environ)
    command = ["sh", "-c", "touch up; until [ -e go ]; do sleep 0.01; done"]
    with ThreadPoolExecutor(1) as pool:
        helper = pool.submit(process_tree.run_apart, command, tmp_path, os.environ, b"", 60)
        run("until [ -e up ]; do sleep 0.01; done", tmp_path)
        (tmp_path / "go").touch()
        assert (other.alive(), helper.result().returncode) == (True, 0)
    other.end()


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


def test_the_next_run_finds_the_children_of_a_loop_that_was_killed_with_its_watchdog(tmp_path):
    loop = """if True:
        import os, pathlib
        from pytest_until.support import process, watchdog
        child = process.Child(["sleep", "100"], cwd=".", env=os.environ, life_file=pathlib.Path("life"))
        print(child.pid, flush=True)
        watchdog._watchdog.kill(), watchdog._watchdog.wait()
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


KILLED_DRIVER = """
import os, pathlib, signal
from pytest_until.support import process

here = pathlib.Path.cwd()

def die_once_it_is_up():
    if (here / "up").exists():
        os.kill(os.getpid(), signal.SIGKILL)

agent = "trap '' INT TERM; echo $$ >stubborn; (env -i sleep 99 & echo $! >unmarked); touch up; sleep 99"
process.run(process.shell(agent), cwd=here, env=os.environ, timeout_s=100, watch=die_once_it_is_up)
"""


def test_a_killed_driver_takes_its_children_along(tmp_path):
    driver = subprocess.run([sys.executable, "-c", KILLED_DRIVER], cwd=tmp_path, capture_output=True)
    assert driver.returncode == -signal.SIGKILL, driver.stderr
    children = [(tmp_path / name).read_text() for name in ("stubborn", "unmarked")]
    wait_until(lambda: not any(map(lives, children)))


def test_quit_interrupts_like_the_other_signals():
    with interrupts.interruptible(), pytest.raises(interrupts.Interrupted):
        signal.raise_signal(signal.SIGQUIT)
        interrupts.checkpoint()


@pytest.mark.parametrize("error", [SystemError, psutil.AccessDenied])
def test_children_end_where_environments_cannot_be_read(tmp_path, monkeypatch, error):
    def refuse(self):
        raise error

    monkeypatch.setattr(psutil.Process, "environ", refuse)
    assert "PATH" in process.launch_environment()
    ended = run("sleep 100 & echo $!", tmp_path, life_file=tmp_path / "life")
    assert not lives(ended.output)
    assert not process.end_survivors(tmp_path / "life")


def test_a_child_can_be_answered_while_it_runs(tmp_path):
    reader, writer = os.pipe()
    with open(reader, "rb") as stdin, open(writer, "wb", buffering=0) as answers:
        script = 'echo who; read -r name; echo "hello $name"'
        ended = run(script, tmp_path, stdin=stdin, on_line=lambda line: answers.write(b"you\n"))
    assert ended.output == "who\nhello you\n"
