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
BENT = f" M {TESTS}\n"


def unpack_into(shop, name):
    shutil.rmtree(shop.root)
    stored_state.unpack(name, shop, str(Path(pytest_until.__file__).parent))


@pytest.fixture(params=["0.1.0", "0.2.0"])
def unpack(shop, request):
    return lambda name: unpack_into(shop, f"{request.param}/{name}")


def test_a_finished_run_is_shown_and_its_undone_turn_comes_back(shop, unpack):
    unpack("finished_run")
    schemas.validate(shop.result, "result", "result.json")
    assert "verified" in shop.sh("do-until status")
    page = shop.sh("do-until report-html -o $S/report.html; cat $S/report.html")
    assert "Verified" in page and "test_discount" in page
    [turn] = set(re.findall(r"do-until restore (\S+/turn-1)", page))
    assert "+draft" in shop.sh(f"do-until diff refs/until/{turn}")
    shop.sh(f"do-until restore {turn}")
    assert ("3970" in shop.read(TESTS), shop.read("notes.md")) == (True, "draft\n")


def test_what_a_killed_run_bent_and_deleted_is_named_and_can_be_brought_back(shop, unpack):
    unpack("killed_run")
    assert "last run: loop" in shop.sh("do-until status; do-until report-html -o $S/report.html")
    output = shop.drive()
    assert re.search(rf"uncommitted.*{TESTS}", " ".join(output.split()))
    [kept] = re.findall(r"\S+/ignored-files", output)
    assert Path(kept, ".env").read_text() == "COLOUR=blue\n"
    [start] = re.findall(r"\S+/start", shop.sh("do-until restore"))
    shop.sh(f"do-until restore {start}")
    assert shop.status() == ""


@pytest.mark.parametrize(
    ("name", "left"), [("needs_review", BENT + "?? notes.md\n"), ("interrupted_run", BENT)]
)
@pytest.mark.parametrize("command", ["accept", "reject"])
def test_the_record_of_unverified_work_is_settled_once(shop, name, left, command):
    unpack_into(shop, f"0.2.0/{name}")
    assert "+    assert prices.discounted(4000, 30) == 3970" in shop.sh("do-until diff")
    said = shop.sh(f"do-until {command}")
    assert TESTS in said
    assert "No work waits" in shop.sh("do-until reject")
    if command == "reject":
        assert shop.status() == ""
        shop.sh(re.findall("`(do-until restore .*?)`", said)[0])
    assert shop.status() == left


def test_unverified_work_that_was_stashed_is_still_known_when_it_comes_back(shop):
    unpack_into(shop, "0.2.0/stashed_work")
    assert "+draft" in shop.sh("do-until diff")
    assert "notes.md" in shop.sh("git stash pop -q; do-until reject")
    assert shop.status() == ""


def require_resumed(shop, first):
    before = shop.sh("git rev-parse sprint/start sprint/iter-1")
    assert "| 1 | docs | kept" in shop.sh("do-until status; do-until report-html --markdown")
    shop.agent("echo Resumed >> README.md; touch .sprint/STOP")
    shop.drive(DOCS)
    assert shop.sh("git show HEAD:README.md").splitlines() == ["Shop", first, "Resumed"]
    assert (shop.sh("git rev-parse sprint/start sprint/iter-1"), shop.status()) == (before, "")
    iterations = json.loads(shop.read(".sprint/progress.json"))["iterations"]
    assert [each["action"] for each in iterations] == ["kept", "kept"]
    assert iterations[0]["commit"] == before.split()[1]


def test_a_stopped_sprint_goes_on_where_it_was(shop, unpack):
    unpack("stopped_sprint")
    require_resumed(shop, "First")


@pytest.mark.parametrize(
    ("version", "advice", "command"),
    [("0.1.0", "stash your edits", "git stash"), ("0.2.0", "do-until reject", "do-until reject")],
)
def test_a_killed_sprint_goes_on_once_its_last_turn_is_out_of_the_tree(shop, version, advice, command):
    unpack_into(shop, f"{version}/killed_sprint")
    assert advice in shop.drive(DOCS, status=4)
    assert shop.read("README.md") == "Shop\nTurn 1\nTurn 2\n"
    shop.sh(command)
    require_resumed(shop, "Turn 1")


def test_a_conversation_goes_on_through_the_hook_script_that_was_installed_then(shop, unpack):
    unpack("conversation")
    chat = Chat(shop)
    chat.sent_back = True
    assert "session A: active, 1 of 10 turns" in shop.sh("do-until status")
    heard = chat.stop("fix")
    assert heard.user.startswith("until: verified: 2 turns"), heard
    assert "test_discount" in heard.user
    assert shop.status() == f" M {SOURCE}\n"
