"""Each way in which a test can go wrong is red under its own name, and the rest still run."""

import os
import sys
import time

import pytest
from shop_project import TESTS

from pytest_until.checks import suite
from pytest_until.checks.clock import Clock
from pytest_until.checks.launcher import Launcher
from pytest_until.journal import Journal
from pytest_until.model import Place, UsageError
from pytest_until.request import Request
from pytest_until.support.nodeids import SESSION, STARTUP

HEADER = "import os, signal, sys, time, unittest, pytest\n"
FAILURES = """
class TestCase(unittest.TestCase):
    def test_subtest(self):
        for n in (1, 2):
            with self.subTest(n): self.assertEqual(n, 2)
@pytest.fixture
def dirty():
    yield
    raise OSError("left over")
def test_teardown(dirty): pass
@pytest.mark.xfail(strict=True)
def test_strict(): pass
def test_sys_exit(): sys.exit(0)
def test_os_exit(): os._exit(0)
def test_pytest_exit(): pytest.exit("bye", returncode=0)
def test_interrupt(): raise KeyboardInterrupt
def test_crash(): os.kill(os.getpid(), signal.SIGSEGV)
"""
HANGS = """
def test_sleeps(): time.sleep(100)
def test_deaf():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
    time.sleep(100)
@pytest.fixture
def stuck():
    yield
    time.sleep(100)
def test_teardown(stuck): assert False
"""
ON_FAILURE = """
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if report.failed: """


def run_suite(shop, args="", *, python=sys.executable, limit=None, cwd=".", guards=None):
    env = shop.env | {"PYTHONPATH": os.environ.get("PYTHONPATH", "")}
    invocation = Request(shop.root, shop.root / cwd, str(python), env)
    args = args.split() if isinstance(args, str) else args
    scope = {"goal": "all", "typed_keyword": "-k" in args, "guards": guards, "ignore": [], "packages": {}}
    scope |= {"homes": [[str(shop.root)] * 2], "since": time.time_ns(), "up_to_top": ".", "junit": ""}
    launcher, here = Launcher(invocation, args, shop.scratch / "work", shop.scratch), Place(shop.root, env)
    runner = suite.Suite(launcher, here, Clock(limit), scope, Journal(str))
    return runner.run(here, suite.Order(whole=True, strict=True))


def names(run, status=None, **fields):
    return {
        result.id.rpartition("::")[2].removeprefix("test_")
        for result in run.results.values()
        if status in (None, result.status) and fields.items() <= {"in_goal": result.in_goal}.items()
    }


def check_failures_are_named(shop, args="", **options):
    shop.write({"tests/test_a.py": HEADER + FAILURES, "tests/test_b.py": "import gone"})
    run = run_suite(shop, args, **options)
    assert names(run, "passed") == {"total", "label"}
    assert names(run, "failed") == {
        *("subtest", "teardown", "strict", "sys_exit", "os_exit", "pytest_exit", "interrupt", "crash"),
        *("tests/test_b.py", "discount"),
    }


def check_hangs_are_named(shop, monkeypatch, args="", **options):
    monkeypatch.setattr(suite, "GRACE_S", 2)
    shop.write({"tests/test_a.py": HEADER + HANGS})
    run = run_suite(shop, f"{args} --timeout 0.5", limit=0.5, **options)
    assert names(run, "passed") == {"total", "label"}
    assert names(run, "failed") == {"sleeps", "deaf", "teardown", "discount"}
    return run


def test_failures_and_crashes(shop):
    check_failures_are_named(shop)


@pytest.mark.faults
def test_hangs_that_pytest_timeout_misses(shop, monkeypatch):
    run = check_hangs_are_named(shop, monkeypatch)
    assert run.results["tests/test_a.py::test_deaf"].cause == "tests/test_a.py:6"


@pytest.mark.faults
@pytest.mark.parametrize("code", ["sum(range(10**12))", "import os; os._exit(0)"])
def test_a_file_that_hangs_or_exits_on_import_without_pytest_timeout(shop, monkeypatch, code):
    monkeypatch.setattr(suite, "GRACE_S", 2)
    shop.write({"tests/test_a.py": code})
    run = run_suite(shop, "-p no:timeout --timeout 0.5", limit=0.5)
    assert (names(run, "failed"), names(run, "passed")) == (
        {"tests/test_a.py", "discount"},
        {"total", "label"},
    )


@pytest.mark.parametrize(
    ("conftest", "name", "words"),
    [
        ("import gone", STARTUP, "gone"),
        ("@pytest.fixture(scope='session', autouse=True)\ndef db():\n    yield\n    1 / 0", SESSION, "Zero"),
        ("def pytest_pyfunc_call(): return True", SESSION, "canary"),
        (ON_FAILURE + "report.outcome = 'passed'", SESSION, "canary"),
        ("def pytest_runtestloop(): return True", SESSION, "canary"),
        ("def pytest_sessionfinish(session): session.exitstatus |= 1", "pytest coverage threshold", "fails"),
    ],
)
def test_what_goes_wrong_outside_any_test(shop, conftest, name, words):
    shop.sh("fix")
    shop.write({"conftest.py": HEADER + conftest})
    failed = {r.id: r.message for r in run_suite(shop).results.values() if r.status == "failed"}
    assert list(failed) == [name] and words in failed[name]


@pytest.mark.parametrize("hook", ["pytest_ignore_collect(retired)", "pytest_retired()"])
def test_a_hook_that_pytest_refuses_is_the_cause(shop, hook):
    shop.write({"tests/conftest.py": f"{HEADER}def {hook}: pass"})
    failure = run_suite(shop).results[STARTUP]
    assert failure.cause == "tests/conftest.py:2" and "retired" in failure.message


def test_a_hang_in_the_last_teardown_is_shown_with_its_place(shop, monkeypatch):
    monkeypatch.setattr(suite, "GRACE_S", 2)
    fixture = "@pytest.fixture(scope='session', autouse=True)\ndef db():\n    yield\n    time.sleep(100)"
    shop.write({"conftest.py": HEADER + fixture})
    assert run_suite(shop, limit=0.5).results[SESSION].cause == "conftest.py:5"


def test_a_hook_that_needs_a_fixture_on_failure_does_not_stumble_over_the_canary(shop):
    shop.sh("fix")
    shop.write({"tests/conftest.py": shop.read("tests/conftest.py") + ON_FAILURE + "item.funcargs['page']"})
    assert names(run_suite(shop), "failed") == set()


def test_a_doctests_message_is_its_example(shop):
    shop.write(
        {"tests/sums.py": '"""Sums.\n\n>>> 1\n1\n>>> 1 + 1\n3\n"""', "tests/test_x.txt": ">>> 1 / 0\n"}
    )
    results = run_suite(shop, "--doctest-modules").results
    assert results["tests/sums.py::sums"].message == ">>> 1 + 1 Expected: 3 Got: 2"
    assert results["tests/test_x.txt::test_x.txt"].message.startswith(">>> 1 / 0 UNEXPECTED EXCEPTION: Zero")


def test_hooks_are_no_error_where_the_plugin_is_not_loaded(shop):
    shop.write({"conftest.py": "def pytest_until_checks(): return []"})
    assert names(run_suite(shop, "-p no:until -p no:cacheprovider -W error"), "failed") == {"discount"}


@pytest.mark.parametrize(
    ("args", "options", "goal", "guards"),
    [
        ("-x --lf --sw --stage live", {}, "total label discount unit slow live", ""),
        ("tests/unit", {}, "unit slow", ""),
        ("tests/unit/test_u.py::test_unit", {}, "unit", "slow"),
        ("test_u.py::test_unit", {"cwd": "tests/unit", "guards": []}, "unit", ""),
        (f"{TESTS}::test_total", {"guards": ["tests/unit"]}, "total", "unit slow"),
        (["-k", "test_unit and not test_live", "-m", "not slow"], {}, "unit", "total label discount"),
        (f"--ignore tests/live --deselect {TESTS}::test_label", {}, "total discount unit slow", ""),
    ],
)
def test_a_selection_chooses_the_goal_and_only_exclusions_keep_a_test_from_running(
    shop, args, options, goal, guards
):
    shop.write(
        {
            "conftest.py": "def pytest_addoption(parser): parser.addoption('--stage')",
            "tests/unit/test_u.py": HEADER
            + "def test_unit(): pass\n@pytest.mark.slow\ndef test_slow(): pass",
            "tests/live/test_l.py": "def test_live(request): assert request.config.option.stage == 'live'",
        }
    )
    run = run_suite(shop, args, **options)
    assert (names(run, in_goal=True), names(run, in_goal=False)) == ({*goal.split()}, {*guards.split()})
    assert names(run, "failed") <= {"discount"}


@pytest.mark.parametrize("args", ["tests/gone.py", "--no-such-option", "-k ("])
def test_wrong_arguments_are_wrong_use(shop, args):
    with pytest.raises(UsageError):
        run_suite(shop, args)


def test_ids_that_change_from_run_to_run(shop):
    cases = "[(os.urandom(4).hex(), cents) for cents in (100, 200)]"
    shop.write(
        {
            "tests/test_ids.py": f"""{HEADER}from shop import prices
@pytest.mark.parametrize(("name", "cents"), {cases})
def test_half(name, cents): assert prices.discounted(cents, 50) == cents // 2
"""
        }
    )
    shop.agent("fix")
    shop.until()
    assert (shop.result["turns"], len(shop.result["proof"])) == (1, 2)
