"""The examples in the README and under docs/ work as they are written."""

import re
from pathlib import Path

import pytest

from pytest_until import schemas
from pytest_until.options import OPTIONS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language, containing):
    return [
        pytest.param(block, id=f"{page.name}-{number}")
        for page in PAGES
        for number, block in enumerate(
            re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)
        )
        if containing in block
    ]


def loop_commands():
    """Those that start a loop with no deadline; a scripted agent takes the real one's place."""
    lines = (
        line.partition("  #")[0].strip()
        for block in blocks("sh", "")
        for line in block.values[0].splitlines()
    )
    return sorted(
        {line for line in lines if re.match(r"pytest --until( |$)(?!\d)", line) and "-agent" not in line}
    )


@pytest.mark.parametrize("block", blocks("toml", "[tool.pytest-until]"))
def test_settings_are_accepted(block):
    import tomllib

    schemas.validate(tomllib.loads(block)["tool"]["pytest-until"], "settings", "the example")


@pytest.mark.parametrize(
    "block", [b for b in blocks("toml", "check") + blocks("python", "# conftest.py") if "checks.md" in b.id]
)
def test_example_checks_and_hooks_drive_a_run(shop, block):
    with (shop.root / ("conftest.py" if "# conftest.py" in block else "pyproject.toml")).open("a") as file:
        file.write(block)
    shop.agent("fix")
    shop.until()
    assert "Never use floats" in shop.prompt(1) or "notes" in shop.result["proof"]


@pytest.mark.parametrize("command", loop_commands())
def test_example_commands_fix_the_sample_project(shop, command):
    shop.agent("fix")
    shop.until(command.removeprefix("pytest "))
    assert shop.result["turns"] == 1


def test_every_option_is_documented_and_every_documented_one_exists():
    mentioned = {name for page in PAGES for name in re.findall(r"--until(?:-\w+)*", page.read_text())}
    assert mentioned == set(OPTIONS)


def test_every_documented_command_exists(shop):
    named = {
        name for page in PAGES for name in re.findall(r"(?:`|^)do-until ([a-z-]+)", page.read_text(), re.M)
    }
    assert named <= set(re.findall(r"^ {4}([a-z-]+)", shop.sh("do-until --help"), re.M))


def test_links_lead_somewhere():
    links = [
        (page, link) for page in PAGES for link in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    ]
    assert [link for page, link in links if not (page.parent / link).exists()] == []
