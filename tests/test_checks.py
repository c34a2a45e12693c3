"""Shell, function and metric checks, and the files in checks/ as people save them."""

import sys

import pytest
from test_snapshots import snapshots_of

from pytest_until import MetricCheck, ShellCheck
from pytest_until.checks import discovery, shell
from pytest_until.checks.clock import Clock
from pytest_until.checks.commands import Commands, last_number
from pytest_until.model import CannotCheck, Place

SAVED = {
    "clean": lambda text: text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "bom-crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "no-last-newline": lambda text: text.rstrip().encode(),
}
SCRIPTS = {
    "check_a.sh": "#!/bin/sh\nif true; then\n  exit {}\nfi\n",
    "check_b c": "#!/usr/bin/env bash\nset -euo pipefail\nexit {}\n",
    "check_d.sh": "status={}\nexit $status\n",
    "check_e.py": "#!/usr/bin/env python\nraise SystemExit({})\n",
    "check_f.py": "def check_it():\n    assert not {}\n",
}


def run_checks(shop, *checks, limit=None):
    snapshots = snapshots_of(shop)
    found = list(discovery.discover(snapshots.trees, snapshots.take()))
    definitions = {check.name: definition for check, definition in found}
    checks = [*checks, *(check for check, _ in found)]
    commands = Commands(checks, definitions, sys.executable, shop.root, ["src"], Clock(limit))
    return {
        check.name.rpartition("::")[2]: commands.run(Place(shop.root, shop.env), check) for check in checks
    }


@pytest.mark.parametrize("saved", SAVED)
def test_check_files_as_people_save_them(shop, saved):
    shop.write({"checks/helper.sh": "exit 1", "checks/check_notes.md": "Not a program."})
    for status, outcome in ((0, "passed"), (3, "failed")):
        for name, text in SCRIPTS.items():
            (shop.root / "checks" / name).write_bytes(SAVED[saved](text.format(status)))
            (shop.root / "checks" / name).chmod(0o755)
        results = run_checks(shop).values()
        assert [result.status for result in results] == [outcome] * len(SCRIPTS)
    assert [result.message for result in results][:4] == ["exit status 3"] * 4


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("check_a.sh", "true", "chmod"),
        ("check_a.sh", "\n", "empty"),
        ("check_a.sh", "# why\rfalse\r", "CR alone"),
        ("check_a.py", "x = 1", "no check_"),
        ("check_a.py", "def", "not valid"),
    ],
)
def test_a_file_that_cannot_be_a_check_is_named(shop, name, text, words):
    shop.write({f"checks/{name}": text})
    with pytest.raises(CannotCheck, match=f"checks/{name}.*{words}"):
        run_checks(shop)


def test_a_function_passes_only_by_returning_nothing_to_report(shop):
    functions = """
        import os, sys
        from shop import prices
        def check_none(): print("no newline", end="")
        def check_source(): return prices.total([1, 2]) == 3
        async def check_awaited(): return "too slow"
        def check_false(): return False
        def check_yields(): yield "a problem"
        def check_exits(): sys.exit(0)
        def check_dies(): os._exit(0)
        def check_helper(argument): return False
        def check_keyword_helper(*, argument): return False
    """
    shop.write({"checks/check_all.py": functions})
    results = run_checks(shop)
    assert [name for name, result in results.items() if result.status == "passed"] == [
        "check_none",
        "check_source",
    ]
    assert (len(results), results["check_awaited"].message) == (7, "too slow")


def test_commands_that_hang_are_missing_or_count_problems(shop):
    assert "hung" in run_checks(shop, ShellCheck("a", "sleep 100"), limit=0.2)["a"].message
    results = run_checks(
        shop,
        ShellCheck("missing", "no-such-program"),
        ShellCheck("module", "python -m no_such_module"),
        ShellCheck("lint", "echo a.py:1: bad; echo b.py:2: bad; false"),
        ShellCheck("reads", "cat"),
    )
    assert all(results[name].message.startswith(shell.CANNOT_RUN) for name in ("missing", "module"))
    assert (results["lint"].value, results["lint"].cause, results["reads"].status) == (2, "a.py:1", "passed")


@pytest.mark.parametrize(
    ("command", "status", "value"),
    [
        ("echo 9", "passed", 9),
        ("echo 11", "failed", 11),
        ("echo none", "failed", None),
        ("echo 1; false", "failed", None),
    ],
)
def test_a_metric_must_give_a_number_that_reaches_its_goal(shop, command, status, value):
    result = run_checks(shop, MetricCheck("size", command, "lower", goal=10))["size"]
    assert (result.status, result.value) == (status, value)


@pytest.mark.parametrize(
    ("output", "number"),
    [
        *[
            ("TOTAL 120 8 93%\r\n", 93),
            ("1,234.5 ms", 1234.5),
            ("12,5", 12.5),
            ("0,125", 0.125),
            ("-.5", -0.5),
        ],
        *[("1.234,5", 1234.5), ("\x1b[32m42\x1b[0m", 42), ("\ufeff7", 7), ("2e-3s", 0.002), ("\u22123", -3)],
        *[("1\u202f234", 1234), ("1_000", 1000), ("on py311", None), ("3 runs: nan", None)],
    ],
)
def test_numbers_as_programs_print_them(output, number):
    assert last_number(output) == number


def test_a_project_with_only_shell_checks_and_a_secret_in_their_output(shop):
    shop.sh("git rm -qr tests pyproject.toml src; commit; echo DB=hunter2-hunter2 > .env")
    shop.agent("cat .env; touch done")
    output = shop.until("--until --until-check='cat .env; test -e done' --until-html=$S/report.html")
    assert "DB=***" in shop.prompt(1)
    # The copies have the .env itself.
    kept = shop.sh("cat $S/report.html $S/result.json; find ~/.cache -type f ! -name .env -exec cat {} +")
    assert "hunter2" not in output + shop.prompt(1) + kept
