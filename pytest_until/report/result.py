"""The result as JSON, in the form that schemas/result.schema.json describes."""

import json
from dataclasses import asdict
from pathlib import Path

from pytest_until.events import Finished
from pytest_until.report.files import save

FORMAT = 1


def write(path: Path, result: Finished) -> None:
    save(path, json.dumps({"format": FORMAT, "exit_status": result.exit_status, **asdict(result)}, indent=2))
