"""Annotations and a job summary on GitHub Actions."""

import sys
from collections.abc import Mapping
from pathlib import Path

from pytest_until.events import Finding
from pytest_until.report import markdown, words
from pytest_until.report.run import Run
from pytest_until.report.stdout import Stdout
from pytest_until.support.masking import clip

MOST_OF_A_LEVEL = 10  # GitHub shows no more for one step
LONGEST_MESSAGE = 3000
MESSAGE_ESCAPES = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
PROPERTY_ESCAPES = MESSAGE_ESCAPES | str.maketrans({":": "%3A", ",": "%2C"})


def publish(journal: Path, env: Mapping[str, str]) -> None:
    run, out = Run.read(journal), Stdout(sys.stdout)
    if result := run.result:
        root = Path(run.start.root).resolve()
        workspace = Path(env.get("GITHUB_WORKSPACE") or root).resolve()
        for finding in result.findings[:MOST_OF_A_LEVEL]:
            out.write(_annotation(finding, root, workspace))
        if result.outcome != "verified" and not result.findings:
            out.write(_command("error", result.summary, {"title": f"pytest-until: {words.ending(result)}"}))
        for name in result.flaky[:MOST_OF_A_LEVEL]:
            out.write(_command("warning", f"{name} both passed and failed.", {"title": "Flaky test"}))
    if summary := env.get("GITHUB_STEP_SUMMARY"):
        text = markdown.render(journal)
        try:
            with open(summary, "a", encoding="utf-8") as file:
                file.write(f"\n{text}")
        except OSError as error:
            out.write(
                _command("warning", f"cannot write {summary}: {error.strerror}", {"title": "No summary"})
            )


def _annotation(finding: Finding, root: Path, workspace: Path) -> str:
    properties = {}
    file = (root / finding.path).resolve()
    if finding.path and file.is_relative_to(workspace):
        properties["file"] = file.relative_to(workspace).as_posix()
        if finding.line:
            properties["line"] = str(finding.line)
    properties["title"] = words.KIND_MEANINGS[finding.kind]
    said = ": ".join(filter(None, (finding.check, finding.message)))
    return _command("error", f"{said}\n\n{finding.detail}".strip(), properties)


def _command(level: str, message: str, properties: Mapping[str, str]) -> str:
    listed = ",".join(f"{name}={value.translate(PROPERTY_ESCAPES)}" for name, value in properties.items())
    return f"::{level} {listed}::{clip(message, LONGEST_MESSAGE).translate(MESSAGE_ESCAPES)}\n"
