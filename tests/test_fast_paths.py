"""The quick run never changes a verdict."""

import itertools
import os
import random
import re
import sys
import time
from contextlib import contextmanager

import pytest
from shop_project import TESTS

from pytest_until.loop.run import Run, Setup
from pytest_until.model import Result
from pytest_until.request import Request
from pytest_until.settings import Settings
from pytest_until.workspace.users_tree import UsersTree

PARTS = ("a", "b", "c")
# Edits of one size, with the old modification time, so that stale bytecode would show.
VALUES = {
    "src/shop/{}.py": "VALUE = {}\n",
    "src/shop/{}.txt": "{}\n",
    "../site-packages/library_{}.py": "VALUE = {}\n",
}
TEST = """
    import library_{0}, shop
    from shop import {0}

    def test_code(): assert {0}.VALUE == 1
    def test_data(): assert shop.read("{0}") == "1\\n"
    def test_library(): assert library_{0}.VALUE == 1
"""


def set_value(shop, pattern, part, value):
    path = shop.root / pattern.format(part)
    before = path.stat() if path.exists() else None
    shop.write({pattern.format(part): VALUES[pattern].format(value)})
    if before and "site-packages" not in pattern:
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    elif before:
        os.utime(path, (before.st_atime, before.st_mtime + 2))


def failures_of_a_cold_run(shop):
    copy = "cold=$(mktemp -d $S/cold.XXXX); cp -R . $S/site-packages $cold; cd $cold"
    run = "find . -name '*.pyc' -delete; PYTHONPATH=site-packages pytest -q -rf --tb=no"
    return set(re.findall(r"^FAILED (\S+)", shop.sh(f"{copy}; {run}", None), re.M))


@contextmanager
def opened(shop, env, args=(), in_place=False):
    request = Request(shop.root, shop.root, sys.executable, env, args)
    with UsersTree.open(request) as users:
        start, commit = users.snapshot(), users.repository.head()
        setup = Setup(
            mode="converge", settings=Settings(), start=start, commit=commit, in_place=in_place, plugins=()
        )
        yield Run.open(request, users, setup)


def judged_quickly(run, known):
    """Judge the shop's tree as if it were an agent's work."""
    tree = run.users.snapshot()
    if run.runner.copy:
        run.runner.copy.check_out(tree, run.base.head)
    return run.judge.judge(tree, known, spare_s=0)


@pytest.mark.parametrize(("seed", "in_place"), [(0, False), (1, True)])
def test_the_fast_path_agrees_with_a_cold_whole_run(shop, quick_runs, seed, in_place):
    chance = random.Random(seed)
    shop.sh("rm -r tests/*")
    shop.write({"src/shop/__init__.py": "def read(name): return open(f'{__path__[0]}/{name}.txt').read()"})
    values = {(pattern, part): 1 for pattern in VALUES for part in PARTS}
    values |= dict.fromkeys(chance.sample([key for key in values if "library" not in key[0]], 2), 0)
    values["../site-packages/library_{}.py", "a"] = 0
    for key, value in values.items():
        set_value(shop, *key, value)
    shop.write({f"tests/test_{part}.py": TEST.format(part) for part in PARTS})
    env = shop.env | {"PYTHONPATH": str(shop.scratch / "site-packages")}
    with opened(shop, env, in_place=in_place) as run:
        _, known = run.judge.survey(run.base.tree)
        for turn in itertools.count():
            time.sleep(1.05)  # the agent's turn; git tells times apart by the second
            key = chance.choice([key for key, value in values.items() if not value])
            values[key] = 1 if chance.random() < 0.8 else 0
            set_value(shop, *key, values[key])
            if turn == 1:  # it also breaks a guard, which a quick run need not reach
                key = chance.choice([key for key, value in values.items() if value and "src" in key[0]])
                values[key] = 0
                set_value(shop, *key, 0)
            fast, known = judged_quickly(run, known)
            cold = failures_of_a_cold_run(shop)
            assert bool(fast.failing) == bool(cold) and fast.failing.keys() <= cold
            assert not fast.complete or fast.failing.keys() == cold
            if not cold:
                assert fast.green
                break


def test_what_a_quick_run_leaves_uncollected_is_not_lost_and_runs_before_green(shop, quick_runs):
    guard = "class Test{0}:\n    def test_it(self): assert prices.total([{0}, 1]) == {0} + 1\n"
    shop.write({TESTS: shop.read(TESTS) + "".join(map(guard.format, range(200)))})
    with opened(shop, shop.env) as run:
        _, known = run.judge.survey(run.base.tree)
        shop.sh("swap $SRC 'sum(prices)' 'sum(prices) + (199 in prices)'")
        quick, known = judged_quickly(run, known)
        assert quick.sound and not quick.complete
        shop.sh("fix")
        assert list(judged_quickly(run, known)[0].broken) == [f"{TESTS}::Test199::test_it"]


@pytest.mark.parametrize(("args", "advised"), [((), True), (("-n2",), False)])
def test_a_long_serial_suite_is_told_what_workers_would_save(shop, monkeypatch, args, advised):
    monkeypatch.setattr(os, "cpu_count", lambda: 4)
    with opened(shop, shop.env, args) as run:
        advice = run.runner.xdist_advice(Result(f"t.py::t{n}", "passed", 5) for n in range(8))
    assert ("up to 30 s" in advice) == advised
