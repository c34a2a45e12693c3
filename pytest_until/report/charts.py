"""The shapes of the HTML report: figures by turn, and the grid of checks by turn.

Column 0 is the start; column N is the run's Nth finished turn.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from pytest_until.events import Turn
from pytest_until.report import words
from pytest_until.report.run import Run

MOST_ROWS, MOST_LABELS = 60, 14
CELLS = {
    "red": "failing",
    "doubted": "changed, or objected to",
    "gained": "turned green",
    "green": "green",
    "none": "no failure seen",
}


@dataclass(frozen=True)
class Point:
    x: float  # per cent of the chart's width
    y: float  # per cent of its height, from the top
    name: str
    text: str


@dataclass(frozen=True)
class Chart:
    title: str
    tone: str
    points: list[Point]
    low: str
    high: str

    @property
    def path(self) -> str:
        return "M" + "L".join(f"{point.x} {point.y}" for point in self.points)


def charts(run: Run) -> list[Chart]:
    """Chart the tree that stayed: what an undone turn measured is in that turn's evidence."""
    stayed = {column: turn for column, turn in enumerate(run.turns, 1) if turn.action != "undone"}
    red: dict[int, float] = {0: run.survey.target_count} if run.survey else {}
    red |= {column: turn.red_count for column, turn in stayed.items()}
    found = [_chart(run, "Red checks", "bad", red, _figure, from_zero=True)] if any(red.values()) else []
    for name, values in _measures(run).items():
        if len(values) > 1:
            found.append(_chart(run, name, "accent", values, _figure))
    if run.spent_usd is not None:
        spent = [0, *run.spent_by_turn[:-1], run.spent_usd]  # a last review may follow the last turn
        found.append(_chart(run, "Cost so far", "quiet", dict(enumerate(spent)), words.money, from_zero=True))
    return found if run.turns else []


def _measures(run: Run) -> dict[str, dict[int, float]]:
    """Return each measure by column. One that the start did not take begins at its first known value."""
    found = {name: {0: value} for name, value in (run.survey.measures if run.survey else {}).items()}
    for column, turn in enumerate(run.turns, 1):
        for name, value in turn.measures_before.items():
            found.setdefault(name, {0: value})
        for name, value in turn.measures.items() if turn.action != "undone" else ():
            values = found.setdefault(name, {})
            if name in turn.measures_before:
                values.setdefault(column - 1, turn.measures_before[name])
            values[column] = value
    return found


def _figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _chart(
    run: Run,
    title: str,
    tone: str,
    values: dict[int, float],
    say: Callable[[float], str],
    *,
    from_zero: bool = False,
) -> Chart:
    held, last = {}, 0.0
    for column in range(min(values), len(run.turns) + 1):
        held[column] = last = values.get(column, last)
    low, high = 0 if from_zero else min(values.values()), max(values.values())
    points = [
        Point(
            round(100 * column / max(len(run.turns), 1), 2),
            round(100 * (high - value) / (high - low), 2) if high > low else 100,
            words.turn_name(run.turns[column - 1]) if column else "start",
            say(value),
        )
        for column, value in held.items()
    ]
    return Chart(title, tone, points, say(low), say(high))


@dataclass(frozen=True)
class Grid:
    labels: list[str]  # one for each turn; in a long run, most are empty
    rows: dict[str, list[str]]  # keys of CELLS
    left_out: int


def grid(run: Run) -> Grid:
    """Follow every check that was ever red. Those that are still red, then the eventful ones, come first."""
    targets = dict.fromkeys(run.survey.targets if run.survey else ())
    columns = [_cells(turn) for turn in run.turns]
    rows = {}
    for name in dict.fromkeys([*targets, *(name for column in columns for name in column)]):
        row, watched = ["red" if name in targets else "none"], name in targets
        for turn, column in zip(run.turns, columns, strict=True):
            # A guard may not have run, and a long list of red checks is cut short.
            known_green = watched and turn.red_count <= len(turn.red)
            row.append(column.get(name, "green" if known_green else "none"))
            watched = watched or row[-1] == "gained"
        rows[name] = row

    def interest(name: str) -> tuple[bool, int]:
        return rows[name][-1] != "red", -sum(a != b for a, b in pairwise(rows[name]))

    shown = set(sorted(rows, key=interest)[:MOST_ROWS])
    every = 1 if len(columns) <= MOST_LABELS else 5 * (len(columns) // (5 * MOST_LABELS) + 1)
    labels = [str(turn.turn) if turn.turn % every == 0 else "" for turn in run.turns]
    return Grid(labels, {name: row for name, row in rows.items() if name in shown}, len(rows) - len(shown))


def _cells(turn: Turn) -> dict[str, str]:
    found = {f.check: "red" if f.kind in ("red", "broken") else "doubted" for f in turn.findings if f.check}
    return dict.fromkeys(turn.gained, "gained") | dict.fromkeys(turn.red, "red") | found
