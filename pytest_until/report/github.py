"""Annotations and a job summary on GitHub Actions."""

import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from pytest_until.events import Finished
from pytest_until.report import changed_tests, markdown, words
from pytest_until.report.run import Run
from pytest_until.report.stdout import Stdout
from pytest_until.support.masking import clip
from pytest_until.support.nodeids import file_of

MOST_OF_A_LEVEL = 10  # GitHub shows no more for one step
LONGEST_MESSAGE = 3000
MESSAGE_ESCAPES = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
PROPERTY_ESCAPES = MESSAGE_ESCAPES | str.maketrans({":": "%3A", ",": "%2C"})


def publish(journal: Path, env: Mapping[str, str]) -> None:
    run, out = Run.read(journal), Stdout(sys.stdout)
    if result := run.result:
        root = Path(run.start.root).resolve()
        workspace = Path(env.get("GITHUB_WORKSPACE") or root).resolve()
        unmet = _command("error", result.summary, {"title": f"pytest-until: {words.ending(result)}"})
        errors = list(_errors(result, root, workspace)) or [unmet] * (result.outcome != "verified")
        out.write("".join([*errors[:MOST_OF_A_LEVEL], *list(_warnings(result))[:MOST_OF_A_LEVEL]]))
    if summary := env.get("GITHUB_STEP_SUMMARY"):
        text = markdown.render(journal)
        try:
            with open(summary, "a", encoding="utf-8") as file:
                file.write(f"\n{text}")
        except OSError as error:
            out.write(
                _command("warning", f"cannot write {summary}: {error.strerror}", {"title": "No summary"})
            )


def _errors(result: Finished, root: Path, workspace: Path) -> Iterator[str]:
    def place(path: str, line: int | None = None) -> dict[str, str]:
        file = (root / path).resolve()
        if not (path and file.is_relative_to(workspace)):
            return {}
        return {"file": file.relative_to(workspace).as_posix()} | ({"line": str(line)} if line else {})

    for finding in changed_tests.other_findings(result):
        title = words.KIND_MEANINGS[finding.kind] + (f" ({words.OLD})" if finding.old else "")
        said = ": ".join(filter(None, (finding.check, finding.message)))
        properties = place(finding.path, finding.line) | {"title": title}
        yield _command("error", f"{said}\n\n{finding.evidence}".strip(), properties)
    # One that the user allowed is no error.
    for change in changed_tests.new_meanings(result) if result.outcome != "verified" else ():
        path = change.path or (file_of(change.check) if "::" in change.check else "")
        said = f"{change.check}: {change.what}\n\n{changed_tests.as_diff(change)}".strip()
        yield _command("error", said, place(path) | {"title": "This test has a new meaning"})


def _warnings(result: Finished) -> Iterator[str]:
    for question in result.questions:
        title = words.QUESTIONS[question.kind].capitalize()
        yield _command("warning", f"{question.item}: {question.why}", {"title": title})
    for name in result.flaky:
        yield _command("warning", f"{name} both passed and failed.", {"title": "Flaky test"})


def _command(level: str, message: str, properties: Mapping[str, str]) -> str:
    listed = ",".join(f"{name}={value.translate(PROPERTY_ESCAPES)}" for name, value in properties.items())
    return f"::{level} {listed}::{clip(message, LONGEST_MESSAGE).translate(MESSAGE_ESCAPES)}\n"
