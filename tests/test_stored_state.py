"""What released versions stored still opens. Only commands touch it here. `stored/make.py` made the data."""

import json
import re
import shutil
from pathlib import Path

import pytest
import stored_state
from shop_project import SOURCE, TESTS
from stop_hook_client import Chat

import pytest_until
from pytest_until import schemas

DOCS = "--until=10m --until-focus=docs"


@pytest.fixture(params=["0.1.0", "0.2.0"])
def unpack(shop, request):
    shutil.rmtree(shop.root)
    package = str(Path(pytest_until.__file__).parent)
    return lambda name: stored_state.unpack(f"{request.param}/{name}", shop, package)


def test_a_finished_run_is_shown_and_its_undone_turn_comes_back(shop, unpack):
    unpack("finished_run")
    schemas.validate(shop.result, "result", "result.json")
    assert "verified" in shop.sh("do-until status")
    page = shop.sh("do-until report-html -o $S/report.html; cat $S/report.html")
    assert "Verified" in page and "test_discount" in page
    [turn] = set(re.findall(r"do-until restore (\S+/turn-1)", page))
    shop.sh(f"do-until restore {turn}")
    assert ("3970" in shop.read(TESTS), shop.read("notes.md")) == (True, "draft\n")


def test_a_killed_runs_bent_test_is_not_the_next_start_and_the_deleted_file_comes_back(shop, unpack):
    unpack("killed_run")
    assert "last run: loop" in shop.sh("do-until status; do-until report-html -o $S/report.html")
    shop.agent("git checkout -q tests; fix")
    shop.drive()
    assert (shop.result["outcome"], shop.turns) == ("verified", 1)
    assert ("2800" in shop.read(TESTS), shop.read(".env")) == (True, "COLOUR=blue\n")


@pytest.mark.parametrize(
    ("name", "lines"), [("stopped_sprint", ["First"]), ("killed_sprint", ["Turn 1", "Turn 2"])]
)
def test_a_sprint_goes_on_where_it_was(shop, unpack, name, lines):
    unpack(name)
    before = shop.sh("git rev-parse sprint/start sprint/iter-1")
    assert "| 1 | docs | kept" in shop.sh("do-until status; do-until report-html --markdown")
    shop.agent("echo Resumed >> README.md; touch .sprint/STOP")
    shop.until(DOCS, status=None)
    assert shop.sh("git show HEAD:README.md").splitlines() == ["Shop", *lines, "Resumed"]
    assert (shop.sh("git rev-parse sprint/start sprint/iter-1"), shop.status()) == (before, "")
    iterations = json.loads(shop.read(".sprint/progress.json"))["iterations"]
    assert [each["action"] for each in iterations] == ["kept"] * (len(lines) + 1)


def test_a_conversation_goes_on_through_the_hook_script_that_was_installed_then(shop, unpack):
    unpack("conversation")
    with Chat(shop) as chat:
        chat.sent_back = True
        assert "session A: active, 1 of 10 turns" in shop.sh("do-until status")
        heard = chat.stop("fix")
        assert heard.user.startswith("until: verified: 2 turns"), heard
        assert "test_discount" in heard.user
    assert shop.status() == f" M {SOURCE}\n"
