"""`do-until init`."""

import json
import tomllib

import pytest

from pytest_until import schemas
from pytest_until.checks import linters
from pytest_until.checks.project_files import ProjectFiles
from pytest_until.commands.init import proposal, writing
from pytest_until.commands.init.stacks import Stacks
from pytest_until.model import UsageError

MANAGE = {"manage.py": "from django.core.management import execute_from_command_line"}
WORKSPACE = {
    "pyproject.toml": "[tool.uv.workspace]\nmembers = ['libs/*']\nexclude = ['libs/old']\n",
    "libs/core/pyproject.toml": "",
    "libs/core/src/core.py": "",
    "libs/old/pyproject.toml": "",
}
VITEST = json.dumps({"devDependencies": {"vitest": "3"}})
ADDED = {
    "pytest": False,
    "prepare": {"command": "make 'a b' \"c\"", "inputs": ["*.c"]},
    "check": [{"name": "new", "command": "true"}],
}


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.mark.parametrize(
    ("files", "commands"),
    [
        ({}, []),
        ({"pyproject.toml": "[tool.ruff.format]"}, ["ruff check .", "ruff format --check ."]),
        ({"pyproject.toml": "\ufeff[tool.mypy]\r\nfiles = ['x']\r\n"}, ["mypy"]),
        (
            {"pyproject.toml": "[dependency-groups]\ndev = ['Black>=24', 'mypy-extensions']"},
            ["black --check ."],
        ),
        (
            {"pyproject.toml": "[tool.poetry.group.dev.dependencies]\nmypy = '*'", "src/a.py": ""},
            ["mypy src"],
        ),
        ({"pyproject.toml": "[project]\ndependencies = ['black']"}, []),
        (
            {"requirements-dev.txt": "# isort\r\npylint\r\n", "my app.py": "", "test_a.py": ""},
            ["pylint 'my app.py'"],
        ),
        ({"setup.cfg": "[flake8]", "app/__init__.py": "", "tests/__init__.py": ""}, ["flake8 app"]),
        (
            {".pre-commit-config.yaml": "hooks:\n  - id: ruff-format\n  # - id: mypy"},
            ["ruff format --check ."],
        ),
        (WORKSPACE | {"mypy.ini": ""}, ["mypy libs/core/src"]),
    ],
)
def test_tools_are_found_by_what_the_project_says(tmp_path, files, commands):
    write(tmp_path, files)
    assert [use.check.command for use in linters.used(tmp_path)] == commands


@pytest.mark.parametrize(
    ("files", "prepare", "reports", "keeps_pytest"),
    [
        (MANAGE, "", {"django": "TEST-*.xml", "migrations": None}, False),
        (MANAGE | {"pytest.ini": ""}, "", {"django": "TEST-*.xml", "migrations": None}, True),
        (MANAGE | {"requirements.txt": "Pytest_Django==4\r\n"}, "", {"migrations": None}, True),
        ({"site/manage.py": "import django"}, "", {"django": "site/TEST-*.xml", "migrations": None}, False),
        ({"manage.py": "import flask", "examples/manage.py": "import django"}, "", {}, True),
        ({"setup.py": "setup(ext_modules=[])"}, "python setup.py build_ext --inplace --force", {}, True),
        ({"setup.py": "# ext_modules"}, "", {}, True),
        ({"pyproject.toml": "[build-system]\nbuild-backend = 'maturin'"}, "maturin develop", {}, True),
        (WORKSPACE | {"uv.lock": ""}, "uv sync --all-packages --inexact --locked", {}, True),
        ({"tox.ini": "[testenv]\ndeps = pytest"}, "", {"tox": "junit.xml"}, False),
        ({"tox.ini": "[testenv]\ndeps = pytest", "requirements-dev.txt": "pytest"}, "", {}, True),
        ({"tox.ini": "[pytest]\n[flake8]"}, "", {}, True),
        (
            {"package.json": "\ufeff" + VITEST, "package-lock.json": ""},
            "npm ci",
            {"vitest": "junit.xml"},
            False,
        ),
        (
            {"my web/package.json": VITEST, "my web/yarn.lock": "", "tests/test_a.py": ""},
            "(cd './my web' && yarn install --frozen-lockfile)",
            {"vitest in my web": "my web/junit.xml"},
            True,
        ),
        (
            {"a/package.json": VITEST, "b/package.json": VITEST, "pnpm-lock.yaml": ""},
            "pnpm install --frozen-lockfile",
            {"vitest in a": "a/junit.xml", "vitest in b": "b/junit.xml"},
            False,
        ),
        ({"package.json": '{"devDependencies": {"jest": "29"}}'}, "", {}, True),
        ({"package.json": "{}", "node_modules/a/package.json": VITEST}, "", {}, True),
    ],
)
def test_a_stack_gets_the_settings_that_fit(tmp_path, files, prepare, reports, keeps_pytest):
    write(tmp_path, files)
    project = ProjectFiles(tmp_path)
    stacks = Stacks(project)
    table = proposal.settings(list(stacks.suggestions()), stacks, project)
    schemas.validate(table, "settings", "the proposal")
    assert table.get("prepare", {}).get("command", "") == prepare
    assert {check["name"]: check.get("junit") for check in table.get("check", ())} == reports
    assert table.get("pytest", True) is keeps_pytest


@pytest.mark.parametrize("text", ["{", "[]", '{"scripts": 3}'])
def test_a_broken_package_json_is_named(tmp_path, text):
    write(tmp_path, {"web/package.json": text})
    with pytest.raises(UsageError, match=r"web/package\.json"):
        list(Stacks(ProjectFiles(tmp_path)).suggestions())


@pytest.mark.parametrize(
    "before",
    [
        b"",
        b"[tool.ruff]",
        b"[tool.pytest-until]",
        b"\xef\xbb\xbf[tool.pytest-until]  # mine\r\nmax = 3\r\n[tool.ruff]\r\n# caf\xe9",
        b"[[tool.pytest-until.check]]\ncommand = 'old'\n",
        b"text = '''\n[tool.pytest-until]\n'''\n [ tool.'pytest-until' ]\nmax = 3\n",
    ],
)
def test_writing_keeps_every_byte_and_the_line_ends(tmp_path, before):
    file = tmp_path / "pyproject.toml"
    file.write_bytes(before)
    writing.add(file, ADDED)
    after = file.read_bytes()
    rest = iter(after.splitlines())
    assert all(line in rest for line in before.splitlines())
    assert after.count(b"\r\n") == (after.count(b"\n") if b"\r" in before else 0)

    expected, found = (tomllib.loads(text.decode("utf-8-sig", "replace")) for text in (before, after))
    ours = expected.setdefault("tool", {}).setdefault("pytest-until", {})
    ours |= ADDED | {"check": ours.get("check", []) + ADDED["check"]}
    assert found == expected


@pytest.mark.parametrize("text", ["[tool.pytest-until]\ncheck = ['true']\n", "tool.pytest-until = {max = 1}"])
def test_a_file_that_cannot_be_added_to_is_left_alone(tmp_path, text):
    write(tmp_path, {"pyproject.toml": text})
    with pytest.raises(UsageError, match="by hand"):
        writing.add(tmp_path / "pyproject.toml", ADDED)
    assert (tmp_path / "pyproject.toml").read_text() == text


def test_init_only_proposes_until_it_is_told_to_write(shop):
    shop.sh("fix; touch ruff.toml pyrightconfig.json; echo 'import os' >> src/shop/__init__.py; commit")
    outside = "tools=$(dirname $(command -v do-until)); PATH=/usr/bin:/bin; $tools/do-until"
    shown = shop.sh(f"cd tests; {outside} init")
    assert 'command = "ruff check ."' in shown and "red now" in shown and "no `pyright`" in shown
    assert shop.status() == ""

    shop.sh("do-until init --write; commit")
    assert "ruff: already a check" in shop.sh("do-until init --write")
    assert shop.status() == ""
    shop.sh(f"{outside} gate --until-json=$S/result.json", 1)
    assert [finding["check"] for finding in shop.result["findings"]] == ["ruff"]

    shop.write({"pyproject.toml": "[tool"})
    assert "not valid TOML" in shop.sh("do-until init --write", 4)
