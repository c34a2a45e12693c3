"""Run tests with `probe.py` loaded, under the same clocks and selection as any other run."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from pytest_until.checks import environments
from pytest_until.guidance.pickers import tools
from pytest_until.model import Lab, Place, Result

MODULE = "pytest_until_probe"


def run(
    lab: Lab, place: Place, ids: Collection[str] | None, **request: object
) -> tuple[Mapping[str, Result], list[Any]]:
    """Return the tests' results, and the answer of each process that ran them."""
    folder = tools.fresh_folder("probe")
    (folder / "request.json").write_text(json.dumps({"root": str(place.root), **request}))
    # coverage.py's sys.monitoring core cannot tell which test ran a line.
    place = Place(place.root, {**place.env, "PYTEST_UNTIL_PROBE": str(folder), "COVERAGE_CORE": "ctrace"})
    place = environments.with_plugins(place, folder, {MODULE: Path(__file__).with_name("probe.py")})
    results = lab.run_tests(place, ids)
    return results, [json.loads(answer.read_bytes()) for answer in folder.glob("answer-*.json")]
