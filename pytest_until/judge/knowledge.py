"""What a judge has learnt, stored so that a later process can go on from it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_until.checks.runner import CheckRunner
from pytest_until.journal import write_atomically
from pytest_until.judge.baseline import Baseline
from pytest_until.judge.verdict import Verdict
from pytest_until.model import Result

FORMAT = 1
FIELDS = ("id", "status", "seconds", "message", "detail", "cause", "in_goal", "value")
SETS = ("flaky", "unsteady", "order_bound", "volatile")
PLAIN = ("tree", "collected", "collect_seconds", "costs", "complete")


@dataclass(frozen=True)
class Knowledge:
    baseline: Baseline
    previous: Verdict
    in_order: dict[str, Result]
    last_run_whole: str


def store(path: Path, runner: CheckRunner, known: Knowledge) -> None:
    baseline, previous = known.baseline, known.previous
    tables = {"start": baseline.results, "in_order": known.in_order, "red": previous.red}
    tables |= {"broken": previous.broken, "bent": previous.bent, "gained": previous.gained}
    content = {
        "format": FORMAT,
        "baseline": {name: getattr(baseline, name) for name in (*PLAIN, *SETS)},
        "results": {
            name: [_row(result, runner) for result in table.values()] for name, table in tables.items()
        },
        "previous_tree": previous.tree,
        "last_run_whole": known.last_run_whole,
        "facts": vars(runner.facts),
        "libraries": runner.libraries,
    }
    write_atomically(path, json.dumps(content, default=list))


def recall(path: Path, runner: CheckRunner, start: str) -> Knowledge | None:
    """It only saves time, so a file that is missing or damaged means learning it all again."""
    try:
        content = json.loads(path.read_bytes())
        stored = content["baseline"]
        if content["format"] != FORMAT or stored["tree"] != start:
            return None
        tables = {name: _results(rows) for name, rows in content["results"].items()}
        values: dict[str, Any] = {name: stored[name] for name in PLAIN} | {
            name: set(stored[name]) for name in SETS
        }
        baseline, in_order = Baseline(results=tables.pop("start"), **values), tables.pop("in_order")
        previous = Verdict(content["previous_tree"], False, **tables)
        known = Knowledge(baseline, previous, in_order, content["last_run_whole"])
        runner.facts.add(content["facts"])
        runner.libraries = content["libraries"]
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None
    runner.clock.learn(baseline.results.values())
    return known


def _row(result: Result, runner: CheckRunner) -> tuple[Any, ...]:
    name, status, seconds, message, detail, *rest = (getattr(result, name) for name in FIELDS)
    return (
        name,
        status,
        seconds,
        message and runner.journal.mask(message),
        detail and runner.journal.mask(detail),
        *rest,
    )


def _results(rows: list[list[Any]]) -> Any:
    table: Mapping[str, Result] = {row[0]: Result(**dict(zip(FIELDS, row, strict=True))) for row in rows}
    return table
