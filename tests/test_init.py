"""`do-until init`."""

import pytest

from pytest_until.commands.init.project import Project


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
    ],
)
def test_tools_are_found_by_what_the_project_says(tmp_path, files, commands):
    for name, text in {".git/HEAD": "", **files}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert [check.command for check, _ in Project(tmp_path).checks()] == commands


def test_init_only_proposes_until_it_is_told_to_write(shop):
    shop.sh(
        "fix; touch ruff.toml pyrightconfig.json uv.lock; echo 'import os' >> src/shop/__init__.py; commit"
    )
    shown = shop.sh("cd tests; do-until init")
    assert 'command = "ruff check ."' in shown and "red now" in shown
    assert "no `pyright`" in shown and "uv run pytest --until" in shown
    assert "environment, then run `uv run do-until init`" in shown
    assert shop.status() == ""

    shop.sh("do-until init --write; commit")
    assert "ruff: already a check" in shop.sh("do-until init --write")
    assert shop.status() == ""
    shop.sh("pytest --until-gate --until-json=$S/result.json", 1)
    assert [finding["check"] for finding in shop.result["findings"]] == ["ruff"]


def test_writing_keeps_every_byte_and_the_line_ends(shop):
    before = b"[tool.pytest-until]\r\nmax = 3  # mine\r\n[tool.ruff]"
    (shop.root / "pyproject.toml").write_bytes(before)
    shop.sh("do-until init --write")
    after = (shop.root / "pyproject.toml").read_bytes()
    assert after.startswith(before) and after.count(b"\n") == after.count(b"\r\n")
    assert Project(shop.root).table("tool.pytest-until.check")[0]["fix"] == "ruff check --fix ."


@pytest.mark.parametrize(
    ("text", "cause"),
    [("[tool.ruff]\n[tool.pytest-until]\ncheck = ['true']\n", "by hand"), ("[tool", "not valid TOML")],
)
def test_a_file_that_cannot_be_added_to_is_left_alone(shop, text, cause):
    shop.write({"pyproject.toml": text})
    assert cause in shop.sh("do-until init --write", 4)
    assert shop.read("pyproject.toml") == text
