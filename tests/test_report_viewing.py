"""`do-until status`, `watch` and `report-html`, beside real runs."""

import os
import re
import signal

from report_runs import SECRET, needs_review, record
from stop_hook_client import Chat

from pytest_until.events import Finding, Finished, Started
from pytest_until.workspace.repository import project_cache

WAIT_FOR = "until [ -e $S/{} ]; do sleep 0.05; done"


def test_a_run_can_be_followed_from_another_terminal_and_read_afterwards(shop):
    shop.env["API_TOKEN"] = SECRET
    shop.sh("swap $TESTS '== 2800' \"== 2800, __import__('os').environ['API_TOKEN']\"")
    shop.agent(f"touch $S/working; {WAIT_FOR.format('go')}; fix")
    with shop.start(shop.command("--until")) as loop:
        try:
            shop.sh(WAIT_FOR.format("working"))
            here, elsewhere = shop.sh("cd tests; do-until status"), shop.sh("cd; do-until status")
            unfinished = shop.sh("do-until report-html --markdown")
            watcher = shop.start("do-until watch")
            watched = watcher.stdout.readline()
        finally:
            (shop.scratch / "go").touch()
        with watcher:
            watched += watcher.stdout.read()
        progress = re.compile(r"^\.\.\. .*\n", re.MULTILINE)  # each of the two has its own clock
        assert progress.sub("", watched) == progress.sub("", loop.stdout.read())
    assert (loop.returncode, watcher.returncode) == (0, 0)
    assert "running: " in here and "turn 1 of 10 | 1 target left | 2 guards held" in here
    assert here.count("running:") == 1 and "now: the agent works" in here
    assert f"do-until watch {shop.root}" in elsewhere
    assert "Still running" in unfinished

    assert "verified: 1 turn" in shop.sh("do-until status")
    shop.sh("do-until report-html -o $S/report.html")
    page = (shop.scratch / "report.html").read_text()
    assert "<h1>Verified</h1>" in page and "AssertionError: ***" in page and SECRET not in page


def test_a_killed_run_is_not_shown_as_running(shop):
    shop.agent("touch $S/working; while kill -0 $(cat $S/pid); do sleep 0.1; done")
    with shop.start("echo $$ > $S/pid; exec " + shop.command("--until")) as loop:
        shop.sh(WAIT_FOR.format("working"))
        os.kill(loop.pid, signal.SIGKILL)
    assert "stopped without a verdict" in shop.sh("do-until status")
    assert "without a verdict" in shop.sh("do-until watch", 3)


def test_while_a_loop_runs_an_earlier_runs_held_out_failures_are_only_counted(shop):
    runs, start = (
        project_cache(shop.root, shop.env) / "runs",
        Started("converge", str(shop.root), os.getpid()),
    )
    failure = Finding("holdout", "test_unseen", "assert 41 == 42")
    result = Finished("not-met", "stalled", summary="1 of the held-out tests failed", findings=(failure,))
    record(runs / "old/events.jsonl", [start, result])
    assert "test_unseen" in shop.sh("do-until report-html old --markdown")
    record(runs / "new/events.jsonl", [start])
    shown = shop.sh("do-until report-html old --markdown; do-until report-html old -o $S/page; cat $S/page")
    assert shown.count(result.summary) == 2 and "test_unseen" not in shown and "41 == 42" not in shown


def test_status_only_counts_a_conversations_held_out_failures(shop):
    shop.write({"hidden/test_unseen.py": "def test_unseen():\n    assert 0\n"})
    shop.sh("""fix; printf '[tool.pytest-until]\\nholdout = ["hidden"]\\n' >> pyproject.toml; commit""")
    chat = Chat(shop)
    chat.start("pytest", "--max 1")
    chat.stop()
    shown = shop.sh("do-until status")
    assert "1 of the held-out tests failed" in shown and "test_unseen" not in shown


def test_a_run_is_named_by_its_path_and_a_wrong_name_is_refused(shop):
    record(shop.scratch / "old/events.jsonl", needs_review())
    assert "needs-review" in shop.sh("do-until watch $S/old", 1)
    assert "no run is recorded" in shop.sh("do-until status")
    assert "no run is recorded" in shop.sh("do-until watch", 4)
    assert "nowhere" in shop.sh("do-until report-html nowhere", 4)
    assert "not the journal" in shop.sh("do-until report-html pyproject.toml", 4)
