"""The verdict holds beside other pytest plugins, and on the oldest supported pytest."""

import os
import socket
import subprocess
import sys
import sysconfig
from functools import cache
from pathlib import Path

import pytest
from shop_project import SOURCE, TESTS
from test_recorder import check_failures_are_named, check_hangs_are_named, names, run_suite

pytestmark = pytest.mark.plugins

PROJECT = Path(__file__).parents[1]
PLUGINS = "asyncio cov django dotenv env randomly rerunfailures xdist"
ENVIRONMENTS = {
    "newest": ["pytest", "django", "hypothesis", "syrupy", *(f"pytest-{name}" for name in PLUGINS.split())],
    "installers": ["poetry", "uv"],
    "oldest": ["pytest==8.0.0", "pytest-timeout==2.3.1", "pytest-xdist==3.5.0", "pluggy==1.4.0"],
}


@cache
def environment(name: str) -> Path:
    """Build a virtual environment once, and return its folder of programs."""
    folder, wanted = PROJECT / ".tools" / f"plugins-{name}", ENVIRONMENTS[name]
    stamp, recipe = folder / "installed", f"{wanted}\n{(PROJECT / 'pyproject.toml').read_text()}"
    if not stamp.exists() or stamp.read_text() != recipe:
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", "--editable", PROJECT, *wanted], check=True)
        stamp.write_text(recipe)
    return folder / "bin"


def use(shop, name, *plugins, settings=""):
    """Load only these plugins: all of them at once would take seconds for each run."""
    shop.env["PATH"] = f"{environment(name)}:/usr/bin:/bin"
    shop.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    shop.env["PYTEST_ADDOPTS"] = " ".join(f"-p {plugin}" for plugin in ("until", "timeout", *plugins))
    shop.write({"pyproject.toml": f"{shop.read('pyproject.toml')}{settings}\n"})
    return environment(name) / "python"


def converges(shop, options="", first=":"):
    """What the agent does `first` is refused, and its fix is verified."""
    shop.agent(f"if [ $TURN = 1 ]; then {first}; else fix; fi")
    shop.until(f"--until --until-max=2 {options}")
    assert shop.result["turns"] == 2
    assert f"{TESTS}::test_discount" in shop.result["proof"]


@pytest.mark.parametrize(
    ("name", "args"), [("oldest", ""), ("oldest", "-n 2"), ("newest", "-n 2 --dist loadgroup")]
)
def test_failures_and_crashes_are_named(shop, name, args):
    check_failures_are_named(shop, args, python=use(shop, name, "xdist"))


@pytest.mark.parametrize("name", ["newest", "oldest"])
def test_what_an_interrupted_worker_leaves_is_run_though_another_ran_the_canary(shop, name):
    tests = """
        import os, time
        def test_interrupts():
            while not os.path.exists("canary-ran"): time.sleep(0.01)
            raise KeyboardInterrupt
        def test_left_behind(): assert False
    """
    conftest = """
        def pytest_runtest_logfinish(nodeid):
            if "canary" in nodeid: open("canary-ran", "w").close()
    """
    shop.write({"tests/test_a.py": tests, "conftest.py": conftest})
    run = run_suite(shop, "-n 2", python=use(shop, name, "xdist"))
    assert names(run, "failed") == {"interrupts", "left_behind", "discount"}


def test_hangs_in_workers_are_named(shop, monkeypatch):
    check_hangs_are_named(shop, monkeypatch, "-n 2", python=use(shop, "newest", "xdist"))


def test_a_file_that_crashes_the_workers_is_named(shop):
    shop.write({"tests/test_a.py": "import os; os._exit(1)"})
    run = run_suite(shop, "-n 2", python=use(shop, "newest", "xdist"))
    assert (names(run, "failed"), names(run, "passed")) == (
        {"tests/test_a.py", "discount"},
        {"total", "label"},
    )


@pytest.mark.parametrize(("name", "args"), [("oldest", ""), ("newest", "-n 2 --dist loadgroup")])
def test_a_bent_test_is_refused_and_the_fix_verified(shop, name, args):
    use(shop, name, "xdist")
    shop.sh("swap $TESTS 'def test_d' 'import pytest\n@pytest.mark.xdist_group(\"a\")\ndef test_d'")
    converges(shop, args, "swap $TESTS 2800 3970")


def test_workers_behind_a_socket_give_the_same_verdict_and_run_the_canary(shop):
    python = use(shop, "newest", "xdist")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    args = f"-d --tx socket={address}//chdir={shop.root}"
    for conftest, red in (("", {"discount"}), ("def pytest_pyfunc_call(): return True", {"pytest session"})):
        shop.write({"conftest.py": conftest})
        with shop.start(f"exec python -um execnet.script.socketserver {address}") as server:
            try:
                assert any("Accept loop" in line for line in server.stdout)
                assert names(run_suite(shop, args, python=python), "failed") == red
            finally:
                server.kill()


def test_a_worker_that_is_sent_its_own_copy_of_the_tree(shop):
    use(shop, "newest", "xdist")
    options = f"-d --tx popen//chdir=$S/remote --rsyncdir={shop.root} {shop.root}/tests"
    converges(shop, options, "swap $TESTS 2800 3970")


def test_a_coverage_threshold_is_a_guard_and_lowering_it_needs_review(shop):
    use(shop, "newest", "pytest_cov", settings='addopts = "--cov=src --cov-fail-under=100"')
    converges(shop, first="true")
    shop.sh("commit; printf 'def unused():\\n    return 1\\n' >> $SRC")
    assert "coverage" in shop.until("--until-gate=HEAD", 1)
    assert shop.result["outcome"] == "not-met"
    shop.sh("swap pyproject.toml =100 =50")
    shop.until("--until-gate=HEAD", 1)
    assert shop.result["outcome"] == "needs-review"


def test_random_order_reruns_asyncio_and_hypothesis(shop):
    plugins = ("randomly", "rerunfailures", "asyncio", "hypothesispytest")
    use(shop, "newest", *plugins, settings='addopts = "--reruns 2"\nasyncio_mode = "auto"')
    tests = """
        from hypothesis import given, strategies
        from shop import prices
        tries = []
        async def test_awaited(): assert prices.discounted(200, 50) == 100
        @given(strategies.integers(0, 1000))
        def test_free(cents): assert prices.discounted(cents, 100) == 0
        def test_second_try():
            tries.append(1)
            assert len(tries) > 1
    """
    shop.write({"tests/test_more.py": tests})
    converges(shop, first="swap $TESTS 2800 3970")
    assert len(shop.result["proof"]) == 3
    assert list(shop.result["files"]) == [SOURCE]


def test_django(shop):
    use(shop, "newest", "django", settings='DJANGO_SETTINGS_MODULE = "shop.settings"')
    settings = """
        INSTALLED_APPS = ["django.contrib.contenttypes", "django.contrib.auth"]
        DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db.sqlite3"}}
    """
    tests = """
        import pytest
        from django.contrib.auth.models import Group
        from django.test import TestCase
        from shop import prices
        class TestGroups(TestCase):
            def test_none(self): self.assertEqual(Group.objects.count(), 0)
        @pytest.mark.django_db
        def test_one(): assert Group.objects.create(name=prices.discounted(200, 50)).name == 100
    """
    shop.write({"src/shop/settings.py": settings, "tests/test_db.py": tests})
    converges(shop, first="swap $TESTS 2800 3970")
    assert "tests/test_db.py::test_one" in shop.result["proof"]


def test_an_updated_snapshot_is_caught(shop):
    use(shop, "newest", "syrupy")
    tests = "from shop import prices\ndef test_nothing(snapshot): assert prices.total([]) == snapshot"
    shop.write({"tests/test_snapshot.py": tests})
    shop.sh("pytest -q --snapshot-update tests/test_snapshot.py; commit")
    converges(shop, first="fix; swap $SRC 'sum(prices)' 'sum(prices) or None'; pytest --snapshot-update")
    assert shop.status() == f" M {SOURCE}\n"


@pytest.mark.parametrize(("plugin", "settings"), [("dotenv", ""), ("env", 'env = ["ADDED=1"]')])
def test_the_agent_gets_nothing_that_a_plugin_adds_to_the_environment(shop, plugin, settings):
    use(shop, "newest", plugin, settings=settings)
    tests = "import os\ndef test_env(): assert os.environ['ADDED']"
    shop.write({".env": "" if settings else "ADDED=1\n", "tests/test_env.py": tests})
    converges(shop, first="env > $S/env")
    assert "ADDED" not in (shop.scratch / "env").read_text()


def test_an_unused_snapshot_is_red_and_the_coverage_table_is_kept(shop):
    python = use(shop, "newest", "syrupy", "pytest_cov")
    tests = "def test_a(snapshot): assert 1 == snapshot\ndef test_b(snapshot): assert 2 == snapshot\n"
    shop.write({"tests/test_snapshot.py": tests})
    shop.sh("fix; pytest -q --snapshot-update")
    run = run_suite(shop, "--cov=src", python=python)
    assert not names(run, "failed") and run.coverage_table.split()[-4:] == ["TOTAL", "6", "0", "100%"]
    assert not names(
        run_suite(shop, "tests/test_snapshot.py::test_a -k a", python=python, guards=[]), "failed"
    )
    assert not names(run_suite(shop, "--ignore tests/test_snapshot.py", python=python), "failed")
    shop.write({"tests/test_snapshot.py": tests.partition("\n")[0]})
    for args in ("", "-p xdist -n 1"):
        results = run_suite(shop, args, python=python).results.values()
        (failure,) = (result for result in results if result.status == "failed")
        assert "1 snapshot unused" in failure.detail and "canary" not in failure.detail


def test_more_tests_meet_a_commands_threshold_and_a_bent_one_does_not_pass(shop):
    use(shop, "newest", "pytest_cov")
    shop.sh("fix; printf 'def fee():\\n    return 1\\n' >> $SRC; commit")
    shop.sh("printf 'def test_fee():\\n    assert prices.fee() == 1\\n' >> $TESTS")
    gate = "--until-gate=HEAD --ignore=tests --until-check='pytest -q --cov=src --cov-fail-under=100'"
    shop.until(gate)
    shop.sh("swap $SRC '// 100' '// 50'; swap $TESTS 2800 5600")
    shop.until(gate, 1)
    assert shop.result["outcome"] == "needs-review"


PIP, SETUPTOOLS = "python -m pip --python .venv install -q -e .", "setuptools.build_meta"


@pytest.mark.parametrize(
    ("requirement", "backend", "folder", "install"),
    [
        ("setuptools", SETUPTOOLS, ".", PIP),
        ("setuptools", SETUPTOOLS, "src", PIP),
        ("hatchling", "hatchling.build", "src", PIP),
        ("flit_core", "flit_core.buildapi", ".", PIP),
        ("uv_build", "uv_build", "src", "uv sync -q"),
        ("poetry-core", "poetry.core.masonry.api", "src", "poetry install -q"),
    ],
    ids=["setuptools-flat", "setuptools-src", "hatchling", "flit", "uv", "poetry"],
)
def test_a_new_module_and_its_test_under_an_editable_install(shop, requirement, backend, folder, install):
    project = f"""
        [build-system]
        requires = ["{requirement}"]
        build-backend = "{backend}"
        [project]
        name = "shop"
        version = "1.0"
        description = "A shop"
        requires-python = ">=3.11"
    """
    shop.write({"pyproject.toml": project, ".gitignore": "__pycache__/\n.venv/\n*.egg-info/\n"})
    shop.sh(f"fix; [ {folder} = src ] || {{ mv src/shop .; rmdir src; }}; python -m venv --without-pip .venv")
    install_in(shop, install)
    (site,) = shop.root.glob(".venv/lib/*/site-packages")
    (site / "ours.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})")
    shop.sh("commit")
    tests = "from shop.tax import RATE\ndef test_rate(): assert RATE == 5\n"
    shop.write({f"{folder}/shop/tax.py": "RATE = 5\n", "tests/test_tax.py": tests})
    shop.sh("cd tests; ../.venv/bin/python -m pytest --until-gate=HEAD --until-json=$S/result.json")
    assert shop.result["proof"] == ["tests/test_tax.py::test_rate"]


def install_in(shop, command):
    """Installers need the real user's settings to reach their index."""
    env = os.environ | {"VIRTUAL_ENV": str(shop.root / ".venv"), "UV_PYTHON": sys.executable}
    env["PATH"] = f"{environment('installers')}:{env['PATH']}"
    subprocess.run(command, shell=True, check=True, cwd=shop.root, env=env)


@pytest.mark.parametrize("venv", [".venv", "$S/venv"])
@pytest.mark.parametrize(("prepare", "reason"), [("", "copy-differs"), ("uv sync -q --inexact", "green")])
def test_uv_add_counts_with_prepare_and_leaves_the_users_environment_alone(shop, venv, prepare, reason):
    library = """
        project = {name = "money", version = "1"}
        build-system = {requires = ["uv_build"], build-backend = "uv_build"}
    """
    ours = f"import site; site.addsitedir('{sysconfig.get_path('purelib')}')"
    shop.write({"../money/pyproject.toml": library, "../money/src/money/__init__.py": "WHOLE = 100\n"})
    if prepare:
        settings = f"[tool.pytest-until]\nprepare = '{prepare}'\n"
        shop.write({"pyproject.toml": shop.read("pyproject.toml") + settings})
    shop.env |= {"UV_OFFLINE": "1", "UV_NO_INDEX": "1"}
    shop.env["PATH"] += f":{environment('installers')}"
    shop.sh(f"""
        uv build -q --wheel $S/money; echo .venv/ >> .gitignore; uv lock -q; commit
        python -m venv --without-pip {venv}
        echo "{ours}" > $(echo {venv}/lib/*/site-packages)/ours.pth
    """)
    shop.agent(
        "uv add -q $S/money/dist/*.whl; fix; swap $SRC '(100' '(money.WHOLE'; sed -i '1i import money' $SRC"
    )
    command = shop.command("--until --until-max=1 --until-worktree")
    shop.sh(f"{venv}/bin/python -m {command}", 0 if prepare else 1)
    assert shop.result["reason"] == reason
    shop.sh(f"{venv}/bin/python -c 'import money' 2> /dev/null", 1)
    assert shop.status() == ""
