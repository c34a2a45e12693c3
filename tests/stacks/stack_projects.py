"""The same small shop on several real stacks. Each takes its settings from docs/stacks.md."""

import re
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from shop_project import FILES, SOURCE, TESTS, Shop
from workflows import PROJECT, stand_in

TOOLS = (PROJECT / ".tools/stacks").resolve()
IGNORED = "__pycache__/\n.venv/\nbuild/\n*.so\n*.egg-info/\nnode_modules/\n.tox/\njunit.xml\nTEST-*.xml\n"
PYTEST = ".venv/bin/python -m pytest -q"
SHOP = {name: text for name, text in FILES.items() if name != ".gitignore"}


def recipe(heading):
    """Return the settings under a heading of docs/stacks.md; "" if it needs none."""
    page = (PROJECT / "docs/stacks.md").read_text()
    section = re.search(rf"^#+ {re.escape(heading)}\n(.*?)(?=^##|\Z)", page, re.M | re.S)[1]
    return "".join(re.findall(r"^```toml\n(.*?)^```", section, re.M | re.S))


def environment(*sites):
    """Return a script that makes .venv with the packages of other environments, which spares an install."""
    lines = "".join(f"import site; site.addsitedir('{site}')\n" for site in sites)
    return f"""
        "{sys.executable}" -m venv --without-pip .venv
        echo "{lines}" > "$(echo .venv/lib/python*/site-packages)/shared.pth"
    """


@dataclass(frozen=True)
class Stack:
    """All but `heading` and `files` are shell text."""

    heading: str  # "" if `files` has the settings
    files: dict[str, str]
    install: str = ""
    build: str = ""
    plain: str = PYTEST  # runs the tests without pytest-until
    run: str = "do-until run"
    source: str = SOURCE
    tests: str = TESTS
    fix: str = "fix"
    break_total: str = "break_total"
    has_database: bool = False


@cache
def npm_registry():
    """npm's cache is keyed by it, and a scratch home has none of the user's settings."""
    return subprocess.check_output(["npm", "config", "get", "registry"], text=True).strip()


class Project(Shop):
    """`do-until` is on the PATH as pipx leaves it, and the project's environment is not active."""

    def __init__(self, scratch, stack, env):
        assert (TOOLS / "installed").exists(), "`make test-stacks` builds what these tests need"
        super().__init__(scratch)
        self.stack = stack
        shutil.rmtree(self.root)
        self.write({".gitignore": IGNORED, "pyproject.toml": "", **stack.files})
        with (self.root / "pyproject.toml").open("a") as file:
            file.write("\n" + recipe(stack.heading) if stack.heading else "")
        self._equip(env)
        self.sh(f"{stack.install}\n{stack.build}\ngit init -q --template=; commit start")

    def _equip(self, env):
        programs = self.scratch / "bin"
        programs.mkdir()
        found = [
            Path(sys.executable).with_name("do-until"),
            TOOLS / "packages/bin/uv",
            TOOLS / "packages/bin/tox",
        ]
        for program in map(Path, [*found, *map(shutil.which, ("node", "npm", "npx"))]):
            (programs / program.name).symlink_to(program)
        (self.home / "uv.toml").write_text(f"no-index = true\nfind-links = ['{TOOLS}/wheels']\n")
        self.env |= env | {
            "PATH": f"{programs}:/usr/bin:/bin",
            "TOOLS": str(TOOLS),
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": str(TOOLS / "wheels"),
            "UV_CONFIG_FILE": str(self.home / "uv.toml"),
            "UV_OFFLINE": "1",
            "UV_PYTHON": str(Path(sys.executable).resolve()),
            "npm_config_cache": str(TOOLS / "node/cache"),
            "npm_config_offline": "true",
            "npm_config_registry": npm_registry(),
        }
        stand_in(self, "docker", DOCKER.format(tools=TOOLS, root=self.root))

    def _named(self, script):
        return f"SRC={self.stack.source} TESTS={self.stack.tests}\n{script}"

    def commit(self, script, branch=""):
        self.sh(self._named(f"{branch and f'git switch -qc {branch}'}\n{script}\ncommit"))

    def loop(self, script, options="--until-max=1", status=0):
        """Run the loop with a scripted agent."""
        self.agent(self._named(script))
        return self.sh(self.stack.run + self.command(options).removeprefix("pytest"), status)

    def gate(self, status=0):
        return self.sh("do-until gate main --until-json=$S/result.json", status)

    def named(self, key):
        """Return the text of the result's `proof` or `findings`."""
        return repr(self.result[key])


PACKAGES = TOOLS / "packages/lib" / f"python{sysconfig.get_python_version()}" / "site-packages"

# `compose run` works in the folder that is mounted. `compose exec` works in the one that was.
DOCKER = """
folder='{root}'
while [ "$1" != app ]; do
    if [ "$1" = --volume ]; then folder=${{2%:*}}; fi
    shift
done
shift
cd "$folder" && exec env -i PATH='{tools}/packages/bin' "$@"
"""

DJANGO = Stack(
    "Django with pytest-django",
    {
        "manage.py": """\
            import os

            from django.core.management import execute_from_command_line

            os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")
            execute_from_command_line()
            """,
        "shop/__init__.py": "",
        "shop/settings.py": """\
            import os

            INSTALLED_APPS = ["shop"]
            DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
            NAME = os.environ["DATABASE"]
            DATABASES = {"default": {"ENGINE": "django.db.backends.postgresql", "NAME": NAME}}
            """,
        "shop/models.py": """\
            from django.db import models


            class Item(models.Model):
                cents = models.IntegerField()


            def discounted(item, percent):
                cents = item.cents
                return cents - percent


            def total():
                prices = Item.objects.values_list("cents", flat=True)
                return sum(prices)
            """,
        "tests/__init__.py": "",
        TESTS: """\
            from django.test import TestCase

            from shop.models import Item, discounted, total


            class Prices(TestCase):
                def test_total(self):
                    Item.objects.bulk_create([Item(cents=300), Item(cents=450)])
                    self.assertEqual(total(), 750)

                def test_discount(self):
                    self.assertEqual(discounted(Item.objects.create(cents=4000), 30), 2800)
            """,
    },
    # This environment has pytest-until too, so pytest-django is loaded in the process that drives.
    install=environment(PACKAGES, sysconfig.get_path("purelib"))
    + f"""
        "$PSQL" -q postgres -c "CREATE DATABASE $DATABASE"
        .venv/bin/python manage.py makemigrations shop
        {PYTEST} -k total
    """,
    run=".venv/bin/python -m pytest --until",
    source="shop/models.py",
    has_database=True,
)

DJANGO_RUNNER = replace(
    DJANGO,
    heading="Django with its own runner",
    install=environment("$S/site")
    + f"""
        mkdir $S/site; ln -s "{PACKAGES}"/* $S/site; rm $S/site/*pytest*
        "$PSQL" -q postgres -c "CREATE DATABASE $DATABASE"
        .venv/bin/python manage.py makemigrations shop
    """,
    plain=".venv/bin/python manage.py test --noinput",
    run="do-until run",
)

EXTENSION = Stack(
    "A C extension",
    {
        "pyproject.toml": '[tool.pytest.ini_options]\npythonpath = ["."]\n',
        "setup.py": """\
            from setuptools import Extension, setup

            setup(name="shop", packages=["shop"], ext_modules=[Extension("shop.prices", ["shop/prices.c"])])
            """,
        "shop/__init__.py": "",
        "shop/prices.c": """\
            #include <Python.h>

            static PyObject *discounted(PyObject *self, PyObject *args) {
                long cents, percent;
                if (!PyArg_ParseTuple(args, "ll", &cents, &percent)) return NULL;
                return PyLong_FromLong(cents - percent);
            }

            static PyObject *total(PyObject *self, PyObject *args) {
                long first, second;
                if (!PyArg_ParseTuple(args, "ll", &first, &second)) return NULL;
                return PyLong_FromLong(first + second);
            }

            static PyMethodDef methods[] = {
                {"discounted", discounted, METH_VARARGS}, {"total", total, METH_VARARGS}, {NULL}
            };
            static PyModuleDef module = {PyModuleDef_HEAD_INIT, "prices", NULL, -1, methods};

            PyMODINIT_FUNC PyInit_prices(void) { return PyModule_Create(&module); }
            """,
        TESTS: """\
            from shop import prices


            def test_total():
                assert prices.total(300, 450) == 750


            def test_discount():
                assert prices.discounted(4000, 30) == 2800
            """,
    },
    install=environment(PACKAGES),
    build=".venv/bin/python setup.py -q build_ext --inplace --force",
    source="shop/prices.c",
    fix="swap $SRC 'cents - percent' 'cents * (100 - percent) / 100'",
    break_total="swap $SRC 'first + second' second",
)

MEMBER = """\
    [build-system]
    requires = ["hatchling"]
    build-backend = "hatchling.build"

    [project]
    version = "1.0"
    requires-python = ">=3.11"
    """
# The test of `total` is in the other member.
WORKSPACE = Stack(
    "A uv workspace",
    {
        "pyproject.toml": """\
            [dependency-groups]
            dev = ["pytest"]

            [tool.uv]
            workspace.members = ["packages/*"]
            sources.shop.workspace = true
            """,
        "packages/shop/pyproject.toml": MEMBER + 'name = "shop"\n',
        "packages/shop/src/shop/__init__.py": "",
        f"packages/shop/{SOURCE}": FILES[SOURCE],
        "packages/till/pyproject.toml": MEMBER + 'name = "till"\n    dependencies = ["shop"]\n',
        "packages/till/src/till/__init__.py": """\
            from shop import prices


            def due(cart, percent=None):
                cents = prices.total(cart)
                return cents if percent is None else prices.discounted(cents, percent)
            """,
        "packages/till/tests/test_till.py": """\
            import till


            def test_total():
                assert till.due([300, 450]) == 750


            def test_discount():
                assert till.due([4000], 30) == 2800
            """,
    },
    install="uv sync -q --all-packages",
    source=f"packages/shop/{SOURCE}",
    tests="packages/till/tests/test_till.py",
)

VITEST = Stack(
    "vitest",
    {
        "src/prices.js": """\
            export const discounted = (cents, percent) => cents - percent;
            export const total = (prices) => prices.reduce((sum, price) => sum + price, 0);
            """,
        "src/prices.test.js": """\
            import { expect, test } from "vitest";
            import { discounted, total } from "./prices.js";

            test("test_total", () => expect(total([300, 450])).toBe(750));
            test("test_discount", () => expect(discounted(4000, 30)).toBe(2800));
            """,
        "src/empty.test.js": """\
            import { expect, test } from "vitest";
            import { total } from "./prices.js";

            test("test_empty", () => expect(total([])).toBe(0));
            """,
    },
    install='cp "$TOOLS"/node/package*.json .; npm ci --silent',
    plain="npx --no -- vitest run",
    source="src/prices.js",
    tests="src/prices.test.js",
    fix="swap $SRC 'cents - percent' 'cents * (100 - percent) / 100'",
    break_total="swap $SRC 'sum + price' 'Math.max(sum, price)'",
)

NPM = Stack(
    "",
    {
        "pyproject.toml": """\
            [tool.pytest-until]
            pytest = false
            prepare = {command = "npm ci && pwd >> $S/installs", inputs = ["package-lock.json"]}
            check = [{name = "prices", command = "node check.js"}]
            """,
        "package.json": '{"name": "shop"}',
        "vendor/tax/package.json": '{"name": "tax", "version": "1.0.0"}',
        "vendor/money/package.json": '{"name": "money", "version": "1.0.0"}',
        "vendor/money/index.js": "exports.whole = Math.floor;\n",
        "prices.js": 'exports.discounted = (cents, percent) => require("money").whole(cents - percent);\n',
        "check.js": 'require("assert").equal(require("./prices").discounted(4000, 30), 2800);\n',
    },
    source="prices.js",
)

OLD_PYTHON = Stack(
    "Python 3.10, or a project without pytest-until",
    SHOP | {"src/shop/__init__.py": "import sys\n\nassert sys.version_info[:2] == (3, 10)\n"},
    install='"$TOOLS/old-python/bin/python" -m venv --without-pip --system-site-packages .venv',
)

TOX = Stack(
    "tox",
    SHOP | {"tox.ini": "[testenv]\nskip_install = true\ndeps = pytest\ncommands = pytest {posargs:tests}\n"},
    plain="tox run -e py",
)

CONTAINER = Stack("Tests in a container", SHOP, plain="docker compose exec app pytest")
RUNNING_CONTAINER = replace(CONTAINER, heading="A container that is running already")
