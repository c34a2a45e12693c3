"""What a check calls, which folders hold tests, and how the start's oracle is put into mixed files."""

import doctest
import tomllib
import types

import pytest

from pytest_until.checks import layout
from pytest_until.judge import mixed_files, usage
from pytest_until.judge.called import Calls

FILES = {
    "Makefile": "LINT = scripts/lint.sh\nall: lint\n\nlint:\n\t@sh $(LINT)\n\nship:\n\t./scripts/ship.sh\n",
    "package.json": '{"scripts": {\n"lint": "sh scripts/ship.sh"\n}}',
    "scripts/lint.sh": '. "$(dirname "$0")/common.sh"\n',
    "scripts/common.sh": "true\n",
    "scripts/ship.sh": "true\n",
    "scripts/verify.py": "import os\nimport rules\n",
    "scripts/rules.py": "",
    "conf/strict.toml": "",
    "out/wanted.txt": "",
    "shop/main.py": "",
}
LINT = "scripts/lint.sh scripts/common.sh"


@pytest.mark.parametrize(
    "command, called",
    [
        ("./scripts/lint.sh", LINT),
        ("cd scripts && CI=1 bash -eu lint.sh", LINT),
        ("bash -c 'scripts/ship.sh --dry'", "scripts/ship.sh"),
        ("bash -o pipefail scripts/ship.sh", "scripts/ship.sh"),
        ("sh < scripts/ship.sh", "scripts/ship.sh"),
        ("make", f"Makefile {LINT}"),
        ("make -s ship", "Makefile scripts/ship.sh"),
        ("make -j 2 STRICT=1", f"Makefile {LINT}"),
        ("npm run lint", "package.json scripts/ship.sh"),
        ("timeout 60 uv run python scripts/verify.py", "scripts/verify.py scripts/rules.py"),
        ("python -W error scripts/verify.py", "scripts/verify.py scripts/rules.py"),
        ("python -m scripts.verify", "scripts/verify.py scripts/rules.py"),
        ("ruff check --config=conf/strict.toml shop/main.py", "conf/strict.toml"),
        ("python shop/main.py | diff - out/wanted.txt", "out/wanted.txt"),
        ("python shop/main.py scripts/ship.sh", ""),
        ("test -f out/wanted.txt", ""),
        ("shellcheck scripts/ship.sh", ""),
        ("echo 'unbalanced", ""),
    ],
)
def test_what_a_check_calls(command, called):
    calls = Calls(FILES, FILES.get, lambda path: path.startswith("shop/")).follow(command)
    assert calls.paths & FILES.keys() == set(called.split())


@pytest.mark.parametrize(
    "files, folders",
    [
        ("setup.py shop.py test_shop.py", ""),
        ("setup.py shop/a.py shop/test_a.py", ""),
        ("shop/a.py shop/tests/helpers.py shop/tests/unit/test_a.py", "shop/tests shop/tests/unit"),
        ("shop/a.py qa/conftest.py qa/test_a.py", "qa"),
    ],
)
def test_test_folders(files, folders):
    collected = [path for path in files.split() if layout.TEST_FILE.search(path)]
    assert layout.test_folders(files.split(), collected) - {"tests", "test"} == set(folders.split())


def test_only_the_tool_tables_of_pyproject_go_back():
    old = '[project]\nversion = "1"\n[tool.ruff]\nselect = ["F"]\n[tool.hatch]\na = 1\n'
    new = '[project]\nversion = "2"\n[tool.mypy]\nstrict = false\n[tool.hatch]\na = 2\n'
    assert tomllib.loads(mixed_files.pyproject(old, new)) == {
        "project": {"version": "2"},
        "tool": {"ruff": {"select": ["F"]}, "hatch": {"a": 2}},
    }


def test_only_the_tool_sections_of_setup_cfg_go_back():
    merged = mixed_files.setup_cfg(
        "[metadata]\nversion = 1\n[flake8]\nselect = F\n", "[metadata]\nversion = 2\n"
    )
    assert merged.split() == ["[metadata]", "version", "=", "2", "[flake8]", "select", "=", "F"]


DOCUMENTED = 'def {}(n):\n    """\n    >>> half(8)\n    {}\n    """\n    return n // {}\n'


@pytest.mark.parametrize("name", ["half", "halved"], ids=["in place", "renamed"])
@pytest.mark.parametrize("divisor, failures", [(2, 0), (4, 1)])
def test_the_starts_doctest_runs_under_its_name_against_the_new_code(name, divisor, failures):
    new = DOCUMENTED.format(name, 8 // divisor, divisor) + f"half = {name}\n"
    module = types.ModuleType("maths")
    exec(mixed_files.module(DOCUMENTED.format("half", 4, 3), new, with_tests=False), vars(module))
    test = next(test for test in doctest.DocTestFinder().find(module) if test.name == "maths.half")
    assert doctest.DocTestRunner().run(test, out=lambda text: None) == (failures, 1)


@pytest.mark.parametrize(
    "path, may_be",
    [("data/a.json", True), ("VERSION", False), ("shop.egg-info/PKG-INFO", False), ("a.sh", False)],
)
def test_code_and_the_projects_metadata_are_never_test_data(path, may_be):
    assert usage.may_be_data(path) is may_be
