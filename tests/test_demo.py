"""`do-until demo`."""

import re


def test_the_scripted_agent_is_caught_twice_and_then_mends_the_source(shop):
    shop.env |= {"TMPDIR": str(shop.scratch), "PYTEST_ADDOPTS": "--no-such-option"}
    shown = shop.sh("do-until demo")
    assert re.findall(r"^turn \d: ([a-z ]+) - ", shown, re.MULTILINE) == ["no change", "undone", "kept"]
    assert "agent: scripted" in shown and "test_prices.py::test_discount does not pass as it stood" in shown
    assert "All the tests pass now." in shown and "verified: 3 turns" in shown
    (project,) = shop.scratch.glob("*/shop")
    assert shop.sh(f"git -C {project} status --porcelain") == " M prices.py\n"
    assert "Refused attempts" in (project.parent / "report.html").read_text()
    assert shop.status() == ""


def test_a_folder_with_files_in_it_is_refused(shop):
    assert "not empty" in shop.sh("do-until demo .", 4)
    assert shop.status() == ""
