"""The examples in the README and under docs/ work as they are written, and nothing public is left out."""

import json
import re
import tomllib
from pathlib import Path

import pytest

from pytest_until import cli, hookspecs, schemas
from pytest_until.frontends.sprint import variables
from pytest_until.guidance.pickers import areas
from pytest_until.options import OPTIONS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
EVERYTHING = "\n".join(path.read_text() for path in PAGES)


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def schema(name):
    return json.loads((ROOT / "pytest_until/schemas" / f"{name}.schema.json").read_text())["properties"]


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


def test_the_example_agent_drives_a_run(shop):
    (block,) = blocks("python", "class Mender")
    agent = block.values[0].replace('["mender"]', '["sh", "-c", "echo mended > NOTES.md"]')
    with (shop.root / "conftest.py").open("a") as file:
        file.write(agent)
    shop.sh(
        "pytest --until --until-agent=mender --until-check='test -f NOTES.md' -k total --until-guard=none"
    )
    assert (shop.root / "NOTES.md").read_text() == "mended\n"


def test_every_option_is_documented_and_every_documented_one_exists():
    option = r"--until(?:-\w+)*"
    assert set(re.findall(option, page("options"))) == set(re.findall(option, EVERYTHING)) == set(OPTIONS)


def test_every_command_is_documented_and_every_documented_one_exists(capsys):
    cli.main([])
    commands = set(re.findall(r"^ {4}([a-z-]+)", capsys.readouterr().out, re.M))
    assert set(re.findall(r"(?:`|^|\$ )do-until ([a-z-]+)", EVERYTHING, re.M)) == commands


SETTINGS, RESULT = schema("settings"), schema("result")
NAMES = {
    "options": [key for key in SETTINGS if f"--until-{key}" not in OPTIONS],
    "endings": [*RESULT["outcome"]["enum"], *RESULT["reason"]["enum"]],
    "sprints": [*variables.NAMES, *areas.BUILT_IN],
    "checks": [name for name in vars(hookspecs) if name.startswith("pytest_until_")],
}


@pytest.mark.parametrize("name", NAMES)
def test_a_page_has_every_name_of_its_subject(name):
    assert NAMES[name]
    assert [word for word in NAMES[name] if not re.search(rf"`{word}[`(]", page(name))] == []


def test_links_lead_to_a_file_and_its_heading():
    def leads_somewhere(source, path, anchor):
        target = source.parent / path if path else source
        if not (anchor and target.exists()):
            return target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
        return anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]

    link = re.compile(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)")
    links = [(source, *found) for source in PAGES for found in link.findall(source.read_text())]
    assert [each for each in links if not leads_somewhere(*each)] == []


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [path.name for path in ROOT.glob("docs/*.md") if f"(docs/{path.name})" not in readme] == []


def test_the_latest_release_in_the_changelog_is_this_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert re.findall(r"^## (\d.*)", (ROOT / "CHANGELOG.md").read_text(), re.M)[0] == version
