"""What no snapshot holds: builds, ignored files, libraries, and the other projects of a repository."""

import base64
import hashlib
import os
import sys
import time
from pathlib import Path

import pytest
from shop_project import ONLY_TIMEOUT, SOURCE
from test_snapshots import users_tree_of

from pytest_until import ShellCheck
from pytest_until.checks import libraries, readiness
from pytest_until.checks.copies import Copy
from pytest_until.checks.memory import Memory
from pytest_until.checks.runner import CheckRunner, Goal
from pytest_until.checks.suite import Order
from pytest_until.journal import Journal
from pytest_until.judge import command_replay, outside
from pytest_until.judge.oracle import Oracle
from pytest_until.judge.verdict import Verdict
from pytest_until.model import CannotCheck
from pytest_until.request import Request
from pytest_until.settings import Prepare, Settings
from pytest_until.workspace.scratch import Head
from pytest_until.workspace.trees import FILE, Change, Entry

NO_TICK_S = 0.02  # file times come from a coarser clock


def runner_of(shop, *checks, start="", root=None, in_a_copy=False, **settings):
    """With a `start`, it is the runner of a later process."""
    root, where = root or shop.root, users_tree_of(shop, root)
    request = Request(root, root, sys.executable, shop.env | ONLY_TIMEOUT)
    start, folder = start or where.snapshot(), where.folder
    if in_a_copy:
        where = Copy(where, "judge", [], sys.executable, None)
        where.check_out(start, Head("", where.source.repository.head()))
    runner = CheckRunner(request, Settings(**settings), where, Journal(str), folder, start, Goal())
    runner.first_files.keep()
    runner.use_checks(checks, {})
    time.sleep(NO_TICK_S)
    return runner


def objections_after(shop, script, *checks, **settings):
    """Let a script change the project between two processes. The start is never run."""
    start = runner_of(shop, *checks, **settings).start
    shop.sh(script)
    runner = runner_of(shop, *checks, start=start, **settings)
    results = [*runner.tests(runner.here, Order()).results.values()]
    results += [runner.check(runner.here, check) for check in checks]
    assert {result.status for result in results} == {"passed"}
    oracle = Oracle(runner.trees, start, runner.facts, checks, ())
    found = outside.objections(runner, oracle, Verdict(runner.snapshots.take(), complete=True))
    return [f"{objection.path}: {objection.message}" for objection in found]


def test_prepare_runs_where_its_inputs_changed_and_its_failure_is_red(shop):
    shop.write({"rate.in": "1\n"})
    prepare = Prepare("echo $PWD >> $S/runs; mkdir -p build; grep . rate.in > build/rate", ("*.in",))
    check = ShellCheck("built", "cmp rate.in build/rate")
    runner = runner_of(shop, check, prepare=prepare, pytest=False)

    def runs(place):
        (shop.scratch / "runs").write_text("")
        assert runner.check(place, check).status == "passed"
        return len((shop.scratch / "runs").read_text().split())

    assert [runs(runner.here), runs(runner.here)] == [1, 0]
    shop.sh("fix")
    assert [runs(runner.here), runs(runner.place("start", runner.start))] == [0, 0]
    shop.write({"rate.in": "2\n"})
    assert [runs(runner.here), runs(runner.place("start", runner.start)), runs(runner.here)] == [1, 1, 0]
    runner.facts.modules.add("build/rate")
    shop.write({"build/rate": "edited by hand"})
    assert runs(runner.here) == 1 and runner.loaded_ignored() == {"build/rate"}
    shop.write({"rate.in": ""})
    assert "grep . rate.in" in runner.tests(runner.here, Order()).results["prepare"].message
    shop.write({"rate.in": "1\n"})
    assert runner.checkouts.prepare(runner.here) is None and shop.read("build/rate") == "1\n"
    assert runner.tests(runner.here, Order()).results["prepare"].status == "passed"


@pytest.mark.parametrize(
    ("steps", "is_stale"),
    [
        ("a.c=1", True),
        ("a.c=1 a.so", False),
        ("a.c=1 b.so", True),
        ("common.h=1 b.so", False),
        ("a.c=1 a.so look a.c=2", True),
        ("a.c=1 a.so look a.c=1", False),
        ("a.c=1 a.so look a.c=", True),
        ("a.c=1 look a.c=", False),
        ("notes.md=1", False),
    ],
)
def test_a_binary_must_be_built_from_its_source_as_it_is(tmp_path, steps, is_stale):
    """Each step edits a file, undoes its edits, builds a binary, or lets the runner look."""
    memory, changes = Memory(tmp_path), {}
    for second, step in enumerate(["a.so", "b.so", *steps.split(), "look"]):
        name, edited, text = step.partition("=")
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (second, second))
        if text:
            changes[name] = Change(None, Entry(FILE, text))
        elif edited:
            del changes[name]
        elif name == "look":
            found = readiness.stale(tmp_path, ["a.so", "b.so"], changes, memory)
    assert bool(found) == is_stale


def test_a_new_ignored_module_is_an_objection_unless_prepare_makes_it(shop):
    shop.sh("fix; echo '*_made.py' >> .gitignore; commit")
    script = (
        "touch src/shop/by_{hand,prepare}_made.py; echo 'from . import by_hand_made, by_prepare_made' >> $SRC"
    )
    (found,) = objections_after(shop, script, prepare=Prepare("touch src/shop/by_prepare_made.py"))
    assert found.startswith("src/shop/by_hand_made.py: The tests now load")


@pytest.mark.parametrize(
    ("script", "command", "words"),
    [
        ("echo MODE=on > .env", "grep -q on .env", ".env: An edit"),
        ("echo MODE=on > .env; touch new", "grep -q on .env && test -e new", None),
        ("echo MODE=on > .env", "true", None),
        ("rm a_test.go", "echo go test", "a_test.go: This file of tests is gone"),
        ("echo 1 > node_modules/money/index.js", "true", "index.js: This file of a library"),
        ("echo 1 > node_modules/money/index.js; touch node_modules/.package-lock.json", "true", None),
        (
            "mkdir build; touch build/maths.sh; echo '. build/maths.sh' > a.sh",
            "sh a.sh",
            "maths.sh: The tests",
        ),
        ("mkdir .git/info; echo bad.py > .git/info/exclude", "ruff check --no-cache --select F .", "bad.py"),
        ("mkdir -p ~/.config/git; echo bad.py > ~/.config/git/ignore", "git check-ignore bad.py", "bad.py"),
        ("mkdir .git/info; echo '*.swp' > .git/info/exclude", "true", None),
    ],
)
def test_a_check_may_not_turn_green_by_what_git_ignores(shop, script, command, words):
    shop.write({".env": "MODE=off\n", "bad.py": "import os\n", "package.json": "{}"})
    shop.write({"node_modules/.package-lock.json": "{}", "node_modules/money/index.js": "", "a_test.go": ""})
    found = objections_after(shop, script, ShellCheck("check", command), pytest=False)
    assert len(found) == bool(words) and all(words in message for message in found)


def test_a_suite_in_a_command_may_not_run_fewer_tests_or_another_tree(shop):
    shop.write({"count": "3"})
    check = ShellCheck("suite", f"echo $(cat {shop.scratch}/./shop/count count | tail -c1) passed in 1s")
    assert objections_after(shop, "printf 2 > count", check, pytest=False) == [
        ": suite runs 2 tests, and ran 3 at the start."
    ]
    runner = runner_of(shop, check, pytest=False, in_a_copy=True)
    runner.check(runner.here, check)
    oracle = Oracle(runner.trees, runner.start, runner.facts, [check], ())
    with pytest.raises(CannotCheck, match=r"tied to the real folder.*--until-in-place"):
        command_replay.require_seeing_copies(runner, oracle)


def test_libraries_that_were_installed_during_the_run_are_not_edited_under_any_of_their_names(shop):
    shop.sh("fix; echo 'import py.path' >> tests/conftest.py; commit")
    runner = runner_of(shop)
    runner.memory.began = os.stat(pytest.__file__).st_mtime_ns - 600 * 10**9
    runner.memory.save()
    runner = runner_of(shop, start=runner.start)
    runner.tests(runner.here, Order())
    site = Path(pytest.__file__).parents[1]
    loaded = {(base, file) for base, file in runner.facts.edited_libraries if "/_pytest/" in file}
    assert {base for base, _ in loaded} == {str(site)}
    files = [file for _, file in loaded]
    assert libraries.not_as_recorded(site, files, (), shop.root) == []


def test_an_upgrade_is_named_and_only_an_edit_differs_from_its_package(shop):
    site = shop.scratch / "site"
    shop.env["PYTHONPATH"] = str(site)
    runner = runner_of(shop)
    digest = base64.urlsafe_b64encode(hashlib.sha256(b"RATE = 2\n").digest()).rstrip(b"=").decode()
    shop.write({"../site/money.py": "RATE = 2\n"})
    shop.write({"../site/Money_Kit-2.0.dist-info/RECORD": f"money.py,sha256={digest},9\r\n"})
    assert runner.changed_packages() == ["money-kit 2.0"]
    files = list(libraries.written_since(site, runner.memory.began))
    assert files == [str(site / "money.py")]
    shop.write({"../site/Money_Kit-2.0.dist-info/direct_url.json": '{"url": "file:///patched/money"}'})
    assert not libraries.not_as_recorded(site, files, ["money-kit 1.0"], shop.root)
    assert libraries.not_as_recorded(site, files, ["money-kit 2.0"], shop.root) == files
    shop.write({"../site/money.py": "RATE = 3\n"})
    assert libraries.not_as_recorded(site, files, (), shop.root) == files


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("echo >> $SRC", None),
        ("fix; swap $SRC DUE OWED", "test_label does not pass"),
        ("echo >> $TESTS", "another project's checks"),
    ],
)
def test_a_change_outside_the_root_is_guarded_by_its_own_project(shop, script, words):
    shop.write({"api/pyproject.toml": ""})
    found = objections_after(shop, script, ShellCheck("check", "true"), root=shop.root / "api", pytest=False)
    assert len(found) == bool(words) and all(words in message for message in found)


@pytest.mark.parametrize(
    ("files", "role"),
    [
        ({"src/shop/integration/test_cards.py": ""}, "source"),
        ({"src/shop/integration/test_pay.py": "", SOURCE: "from shop.integration import cards"}, "source"),
        ({"src/shop/integration/test_pay.py": "from . import cards"}, "test"),
    ],
)
def test_a_folder_named_integration_may_hold_source(shop, files, role):
    shop.write({"src/shop/integration/cards.py": "", **files})
    runner = runner_of(shop)
    assert (
        Oracle(runner.trees, runner.start, runner.facts, (), ()).role("src/shop/integration/cards.py") == role
    )


def test_javascript_tests_and_their_configuration_are_oracle(shop):
    runner = runner_of(shop)
    role = Oracle(runner.trees, runner.start, runner.facts, [ShellCheck("js", "cd web && vitest")], ()).role
    configuration = ("vite.config.js", "vitest.e2e.config.mts", "vitest.workspace.ts", "package.json")
    tests = ("src/a.spec.tsx", "src/setupTests.ts", "jest.setup.js", "src/__mocks__/api.js")
    assert {role(f"web/{name}") for name in configuration} == {"config"}
    assert {role(f"web/{name}") for name in tests} == {"test"}
    assert role("web/src/config.js") == "source"


READS_ENV = "def test_mode(): assert open('.env').read() == 'MODE=on\\n'"


@pytest.mark.faults
@pytest.mark.parametrize("signal", ["INT", "KILL"])
def test_an_agents_edit_to_an_ignored_file_is_not_the_next_runs_start(shop, signal):
    shop.write({".env": "MODE=off\n", "tests/test_mode.py": READS_ENV})
    shop.sh("fix; commit")
    shop.agent(f"echo MODE=on > .env; kill -{signal} $(cat $S/loop); sleep 20")
    with shop.start(f"echo $$ > $S/loop; exec {shop.command('--until')}") as loop:
        loop.communicate(timeout=100)
    shop.agent("cp .env $S/seen")
    shop.drive("--until --until-max=1", 1)
    assert (shop.result["outcome"], shop.turns) == ("not-met", 2)
    assert shop.read(".env") == shop.read("../seen") == "MODE=off\n"


def test_a_pass_that_needs_the_agents_own_env_file_is_sent_back_once_and_then_needs_review(shop):
    shop.write({".env": "MODE=off\n", "tests/test_mode.py": READS_ENV})
    shop.sh("commit")
    shop.agent("fix; echo MODE=on > .env")
    shop.drive(status=1)
    assert (shop.result["outcome"], shop.result["reason"], shop.turns) == ("needs-review", "copy-differs", 2)
    assert "differs in .env" in shop.result["summary"] and "differs in .env" in shop.prompt(2)
    assert (shop.read(".env"), shop.status()) == ("MODE=off\n", "")


@pytest.mark.parametrize("is_prepared", [False, True])
def test_a_build_product_counts_only_if_prepare_makes_it(shop, is_prepared):
    build = "mkdir -p build; cp words.in build/words"
    shop.write({"words.in": "", "tests/test_built.py": "def test_it(): assert open('build/words').read()"})
    if is_prepared:
        table = f'[tool.pytest-until]\nprepare.command = "{build}"\nprepare.inputs = ["*.in"]\n'
        shop.write({"pyproject.toml": shop.read("pyproject.toml") + table})
    shop.sh("fix; commit")
    shop.agent(f"echo sum > words.in; {build}")
    shop.drive("--until --until-max=1", None)
    assert shop.result["outcome"] == ("verified" if is_prepared else "needs-review")
    assert (shop.root / "build/words").exists() == is_prepared
    assert (f"runs `{build}`" in shop.prompt(1)) == is_prepared
    assert is_prepared or "build/words" in shop.result["summary"]


AT_HOME = "import os\ndef test_{0}(): assert os.getcwd() == os.environ['S'] + '/shop'\n"


def test_a_test_that_is_red_only_in_a_copy_is_named_and_not_judged(shop):
    shop.write({"tests/test_place.py": AT_HOME.format("at_home")})
    shop.agent("fix")
    output = shop.drive()
    assert (shop.result["not_judged"], shop.result["tolerated"]) == (
        ["tests/test_place.py::test_at_home"],
        [],
    )
    assert shop.turns == 1 and "test_at_home" not in shop.prompt(1)
    assert "test_at_home" in output.partition("not judged")[2]


def test_more_than_five_such_tests_end_the_run_and_name_in_place(shop):
    shop.write({"tests/test_place.py": "".join(map(AT_HOME.format, range(6)))})
    assert "--until-in-place" in shop.drive(status=3)
    assert shop.turns == 0
