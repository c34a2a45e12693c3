"""All that the judge knows between two verdicts, and storing it for a later process."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pytest_until.checks.runner import CheckRunner
from pytest_until.journal import write_atomically
from pytest_until.judge.baseline import Baseline
from pytest_until.judge.evidence import Evidence
from pytest_until.judge.verdict import Verdict
from pytest_until.model import Result

FORMAT = 1
FIELDS = ("id", "status", "seconds", "message", "detail", "cause", "in_goal", "value")
SETS = ("flaky", "unsteady", "order_bound", "volatile")
PLAIN = ("tree", "collected", "collect_seconds", "costs", "complete")


@dataclass(frozen=True)
class Checkpoint:
    """The judge learns on a copy of `baseline`, so one that was handed out never changes."""

    baseline: Baseline
    verdict: Verdict  # the last
    best: Verdict  # the last that gained something and broke nothing; its gains are guarded
    sound_tree: str  # the last on which every guard held
    whole_tree: str  # the last on which every check ran
    whole: Evidence = field(default_factory=lambda: Evidence({}, whole=False))  # what that run showed
    whole_seconds: float = 0.0
    in_order: Mapping[str, Result] = field(default_factory=dict)  # failures, as whole runs saw them

    @classmethod
    def at(cls, baseline: Baseline) -> "Checkpoint":
        """Return the checkpoint of a start that has no verdict yet."""
        unknown = Verdict(baseline.tree, complete=False)
        return cls(baseline, unknown, unknown, baseline.tree, baseline.tree)

    @property
    def start(self) -> str:
        return self.baseline.tree

    def back_to(self, verdict: Verdict, best: Verdict) -> "Checkpoint":
        """After an undo, go on from an earlier verdict. What was learnt of the start stays."""
        return replace(self, verdict=verdict, best=best)


def store(path: Path, runner: CheckRunner, checkpoint: Checkpoint) -> None:
    baseline, last = checkpoint.baseline, checkpoint.verdict
    tables = {"start": baseline.results, "in_order": checkpoint.in_order, "red": last.red}
    tables |= {
        "broken": last.broken,
        "bent": last.bent,
        "gained": last.gained,
        "best": checkpoint.best.gained,
    }
    content = {
        "format": FORMAT,
        "baseline": {
            name: getattr(baseline, name)
            for name in (*PLAIN, *SETS, "seen_red", "seen_passing", "suite_seconds")
        },
        "results": {
            name: [_row(result, runner) for result in table.values()] for name, table in tables.items()
        },
        "previous_tree": last.tree,
        "last_run_whole": checkpoint.whole_tree,
        "whole_seconds": checkpoint.whole_seconds,
        "facts": vars(runner.facts),
    }
    write_atomically(path, json.dumps(content, default=list))


def recall(path: Path, runner: CheckRunner, start: str) -> Checkpoint | None:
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
        # The first release tolerated whatever failed at the start.
        failed = [name for name, result in tables["start"].items() if result.status == "failed"]
        values |= {
            "seen_red": set(stored.get("seen_red", failed)),
            "seen_passing": set(stored.get("seen_passing", ())),
            "suite_seconds": stored.get("suite_seconds"),
        }
        known = replace(
            Checkpoint.at(Baseline(results=tables.pop("start"), **values)),
            in_order=tables.pop("in_order"),
            best=Verdict("", False, gained=tables.pop("best", {})),
            verdict=Verdict(content["previous_tree"], False, **tables),
            whole_tree=content["last_run_whole"],
            whole_seconds=content.get("whole_seconds", 0.0),
        )
        runner.facts.add(content["facts"])
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None
    runner.clock.learn(known.baseline.results.values())
    return known


def _row(result: Result, runner: CheckRunner) -> tuple[Any, ...]:
    mask = runner.journal.mask
    name, status, seconds, message, detail, *rest = (getattr(result, name) for name in FIELDS)
    return name, status, seconds, message and mask(message), detail and mask(detail), *rest


def _results(rows: list[list[Any]]) -> Any:
    return {row[0]: Result(**dict(zip(FIELDS, row, strict=True))) for row in rows}
