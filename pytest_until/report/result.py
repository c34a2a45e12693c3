"""The result as JSON, in the form that schemas/result.schema.json describes."""

import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from pytest_until.events import Finished
from pytest_until.report.files import save

FORMAT = 1


def render(result: Finished) -> str:
    return json.dumps({"format": FORMAT, "exit_status": result.exit_status, **asdict(result)}, indent=2)


def write(path: Path, result: Finished) -> None:
    save(path, render(result))


def remove(path: Path) -> None:
    """Delete the file if it is a result of ours. Anything else there may be the user's."""
    with suppress(OSError, ValueError, TypeError):
        if path.is_file() and {"format", "outcome", "exit_status"} <= set(json.loads(path.read_bytes())):
            path.resolve().unlink()
