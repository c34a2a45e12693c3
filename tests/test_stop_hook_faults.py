"""Bad input, damage and other people's conversations: never a green, and never in silence."""

import json
import os
import signal
import sys
import sysconfig
from pathlib import Path

import pytest
from stop_hook_client import Chat, Heard, wait_until

from pytest_until.interpreter import find_python
from pytest_until.workspace.lock import locked

pytestmark = pytest.mark.faults

WAITS = """\
    import os, pathlib, time
    def test_waits():
        scratch = pathlib.Path(os.environ["S"])
        (scratch / "running").touch()
        patience = time.monotonic() + 90
        while (scratch / "hold").exists() and time.monotonic() < patience:
            time.sleep(0.02)
    """


@pytest.fixture
def chat(shop):
    return Chat(shop)


def test_status_cancel_and_bad_options_cost_no_model_request(shop, chat):
    assert chat.type("/until status") == Heard("until: this conversation has no loop.", "")
    chat.type("/until Mend it")
    for line, cause in [("--max many go", "whole number"), ("--check ./missing.sh go", "not found")]:
        heard = chat.type(f"/until {line}")
        assert (heard.agent, cause in heard.user) == ("", True)
    heard = chat.type("/until Status")
    assert (heard.agent, "task: Mend it" in heard.user) == ("", True)
    assert chat.type("/until cancel").agent == ""
    assert list(chat.folder.parent.iterdir()) == []
    assert "nothing was verified" in chat.stop().user


def test_wrong_use_is_refused_with_its_cause(shop, chat):
    start = "do-until start --action-file pyproject.toml"
    (shop.scratch / "wide").write_text("pytest exits 0", encoding="utf-16")
    for command, cause in [
        (start, "no conversation"),
        (f"{start} --session ../bin", "no session id"),
        ("do-until cancel --session ..", "no session id"),
        (f"{start} --session A --check-file missing", "cannot read missing"),
        (f"{start} --session A --check-file $S/wide", "UTF-16"),
        (f"PYTEST_UNTIL_CHILD=1 {start} --session A", "in a loop already"),
        ("do-until report --session A --verdict approve", "no active loop"),
    ]:
        assert cause in shop.sh(command, 4)
    with locked(shop.root):
        assert "already running" in chat.start("pytest", status=4)
    assert not chat.folder.exists()


def test_files_as_windows_saves_them_bound_to_codex(shop, chat):
    (shop.scratch / "task").write_bytes("\ufeffMend it\r\nfor Zoë\r\n\r\n".encode())
    (shop.scratch / "check").write_bytes("\ufeffPytest tests exits 0 \r\n".encode())
    shop.sh(
        "PYTHONIOENCODING=ascii CODEX_THREAD_ID=A do-until start --action-file $S/task --check-file $S/check"
    )
    assert (chat.state["task"], chat.state["checks"]["selection"]) == ("Mend it\nfor Zoë", ["tests"])
    printed = shop.sh(chat.command("Stop").replace(" < ", " codex < "))
    assert json.loads(printed).keys() == {"decision", "reason", "systemMessage"}


def test_an_agent_that_a_loop_started_is_left_alone(chat):
    chat.start("pytest")
    assert chat.stop("export PYTEST_UNTIL_CHILD=1") == Heard("", "")
    assert chat.state["turns"] == 0


def test_a_read_only_repository_is_no_obstacle(shop, chat, monkeypatch):
    if os.geteuid() == 0:  # root writes anywhere, unless it gives that up
        plain = "setpriv --bounding-set=-dac_override --inh-caps=-dac_override "
        command = chat.command
        monkeypatch.setattr(chat, "command", lambda *args, **fields: plain + command(*args, **fields))
    shop.sh("chmod a-w .git")
    chat.type("/until --check pytest Mend it")
    assert chat.stop("fix").user.startswith("until: verified")
    assert not (shop.root / ".git/until").exists()


def test_removing_the_hook_cancels_the_loops_that_it_held(shop, chat):
    chat.start("pytest")
    assert "session A: the loop was cancelled" in shop.sh("do-until setup --remove")
    assert not chat.folder.exists()


@pytest.mark.parametrize(
    "damage", ["rm -r $A", "echo '{' > $A/state.json", "swap $A/state.json '[]' null", "rm -r $A/work"]
)
def test_damaged_state_is_an_error_that_the_user_sees(shop, chat, damage):
    shop.write({"notes.txt": "only the snapshot has this"})
    chat.start("pytest")
    heard = chat.stop(f"fix; A={chat.folder}; {damage}")
    assert not heard.agent
    assert "nothing was verified" in heard.user
    assert "Traceback" in (shop.home / ".until/last-error.log").read_text()
    assert chat.stop() == Heard("", "")


@pytest.mark.parametrize("ending", ["SIGKILL", "SIGTERM", "cancel"])
def test_a_stop_that_is_cut_short_verifies_nothing_and_costs_nothing(shop, chat, ending):
    shop.write({"tests/test_waits.py": WAITS})
    chat.start("pytest")
    with shop.start(f"fix; touch $S/hold; exec {chat.command('Stop')}") as hook:
        wait_until((shop.scratch / "running").exists)
        if ending == "cancel":
            shop.sh("do-until cancel --session A")
        else:
            hook.send_signal(getattr(signal, ending))
            hook.wait()
        (shop.scratch / "hold").unlink()
        printed = hook.communicate()[0]
    assert ending == "SIGKILL" or "nothing was verified" in printed
    if ending == "cancel":
        assert not chat.folder.exists()
    else:
        assert chat.stop().user.startswith("until: verified: 1 turn")


def test_a_check_that_hangs_is_red_within_the_clients_timeout(shop, chat):
    shop.sh(f"swap {chat.settings} 3600 8")
    chat.start("sleep 600 exits 0")
    heard = chat.stop()
    assert "Checks that are red" in heard.agent
    assert "hung" in heard.agent or "did not finish" in heard.agent


def make_venv(shop, folder, *, with_pytest=True):
    """Its pytest is ours, linked package by package, so that it has no pytest-until."""
    shop.sh(f"python -m venv --without-pip {folder}")
    [packages] = (shop.root / folder).glob("lib/*/site-packages")
    for path in Path(sysconfig.get_path("purelib")).iterdir() if with_pytest else ():
        if path.name.split("-")[0] in (
            "pytest",
            "_pytest",
            "pluggy",
            "iniconfig",
            "packaging",
            "pygments",
            "py.py",
        ):
            (packages / path.name).symlink_to(path)
    return packages


def test_tests_run_with_the_projects_own_interpreter(shop, chat):
    (make_venv(shop, ".venv") / "only_here.py").touch()
    test = """\
        import importlib.util, only_here
        def test_own():
            assert not importlib.util.find_spec("pytest_until")
        """
    shop.write({"tests/test_own.py": test})
    shop.checks_plain_pytest = False  # the one on PATH is another
    assert ".venv/bin/python" in chat.start("pytest\n`python -c 'import only_here'`")
    assert "test_own" not in chat.stop().agent
    assert chat.stop("fix").user.startswith("until: verified")


def test_the_order_in_which_environments_are_tried(shop):
    def found(**env):
        return os.path.relpath(find_python(shop.root, {**shop.env, **env}), shop.root)

    make_venv(shop, ".venv", with_pytest=False)
    assert os.path.samefile(shop.root / found(), sys.executable)
    assert not found().startswith(".venv")
    make_venv(shop, "../active")
    active = {"VIRTUAL_ENV": str(shop.scratch / "active")}
    assert found(**active) == "../active/bin/python"
    make_venv(shop, "../managed")
    shop.write({"poetry.lock": "", "../tools/poetry": f"#!/bin/sh\necho {shop.scratch}/managed\n"})
    (shop.scratch / "tools/poetry").chmod(0o755)
    assert found(**active, PATH=str(shop.scratch / "tools")) == "../managed/bin/python"
    make_venv(shop, "py311")
    assert found(**active) == "py311/bin/python"


def test_doctor_plays_a_loop_and_names_what_is_in_the_way(shop):
    assert "do-until setup" in shop.sh("do-until doctor", 1)
    other = {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "say done"}]}]}}
    shop.write({".claude/settings.json": json.dumps(other)})
    said = shop.sh("do-until setup; do-until doctor")
    assert "held a red sample project" in said
    assert "may conflict: say done" in said
    assert list((shop.home / ".until/sessions").iterdir()) == []
    broken = shop.sh("swap ~/.until/bin/do-until-hook-stop armed unarmed; do-until doctor", 1)
    assert "did not hold a red project" in broken


def test_old_conversations_are_pruned_but_not_the_npm_tools(shop, chat):
    chat.start("pytest")
    shop.write({"../home/.until/sessions/theirs/state.json": '{"iteration": 2}'})
    shop.sh("touch -t 202001010000 ~/.until/sessions/* ~/.until/armed/*")
    Chat(shop, "B").start("pytest")
    assert sorted(os.listdir(chat.folder.parent)) == ["B", "theirs"]
    assert chat.stop() == Heard("", "")
