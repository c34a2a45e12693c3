"""Performance: pytest-benchmark tests and metric checks, compared in interleaved runs."""

import json
import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from statistics import median

from pytest_until.guidance.pickers import shortcuts, tools
from pytest_until.model import Assessment, Focus, Lab, MetricCheck, Place, State
from pytest_until.request import reader

NAME = "performance"
ROUNDS = 7
NOISE_FACTOR = 2
TIMING_MARGIN = 0.03  # of the time: where a process lands in memory moves it this much
USES_BENCHMARK = re.compile(r"def \w+\([^)]*\bbenchmark\b")
BENCHMARK_OPTIONS = ("--benchmark-enable", "--benchmark-only", "--benchmark-max-time=0.2")

Samples = dict[str, list[float]]


def lacks(lab: Lab) -> str:
    if _metrics(lab) or _has_benchmarks(lab):
        return ""
    return "a pytest-benchmark test or a MetricCheck to measure. Add one, or describe the work in other words"


def items(state: State) -> Iterator[Focus]:
    lab = state.lab
    timings = _benchmarks(lab, lab.kept()) if _has_benchmarks(lab) else {}
    aims = {name: f"Make the metric `{name}` {check.direction}." for name, check in _metrics(lab).items()}
    for name in sorted(timings):
        aims[name] = f"Speed up the code that the benchmark {name} runs. It takes {timings[name]:.3g} s."
    for name, aim in aims.items():
        instructions = (
            f"{aim} Profile first, and change no behaviour. The work is kept only if the gain exceeds the "
            "noise of repeated runs. Changes to the benchmarks themselves do not count."
        )
        yield Focus(NAME, instructions, item=f"{NAME}:{name}", assess=partial(_assess, name, tuple(timings)))


def clear_gain(before: Sequence[float], after: Sequence[float], margin: float) -> tuple[bool, float]:
    """Tell whether `after` is higher beyond doubt, and return the noise: the spread without its extremes."""
    noise = max(ordered[-2] - ordered[1] for ordered in (sorted(before), sorted(after)))
    wins = sum(new > old for old, new in zip(before, after, strict=True))
    gain = median(after) - median(before)
    needed = noise if min(after) > max(before) else NOISE_FACTOR * noise
    return wins >= len(before) - 1 and gain > max(needed, margin), noise


def _metrics(lab: Lab) -> dict[str, MetricCheck]:
    return {check.name: check for check in lab.checks if isinstance(check, MetricCheck)}


def _has_benchmarks(lab: Lab) -> bool:
    # Telling a file's role may take a search of the whole tree, so that comes last.
    files = tools.python_files(lab, lab.here)
    using = (path for path in files if USES_BENCHMARK.search(tools.text(lab.here, path)))
    return any(map(lab.is_oracle, using)) and tools.has_module(lab, "pytest_benchmark")


@tools.remembered
def _benchmarks(lab: Lab, place: Place) -> dict[str, float]:
    return _time(lab, place, None)


def _time(lab: Lab, place: Place, ids: Collection[str] | None) -> dict[str, float]:
    folder = tools.fresh_folder("benchmark")
    report = folder / "report.json"
    options = [*BENCHMARK_OPTIONS, f"--benchmark-json={report}", f"--benchmark-storage={folder}"]
    results = lab.run_tests(tools.with_env(place, " ", PYTEST_ADDOPTS=shlex.join(options)), ids)
    entries = json.loads(reader(folder)(report.name) or "{}").get("benchmarks", [])
    passed = {result.id for result in results.values() if result.status == "passed"}
    return {each["fullname"]: each["stats"]["min"] for each in entries if each["fullname"] in passed}


def _assess(name: str, benchmarks: Sequence[str], lab: Lab) -> Assessment:
    if shortcut := shortcuts.deleted_code(shortcuts.Edit.of(lab)):
        return Assessment(False, shortcut)
    metric = _metrics(lab).get(name)
    before, after = _interleaved(lab, metric, benchmarks)
    for each in (name, *before):
        if not len(before.get(each, ())) == len(after.get(each, ())) == ROUNDS:
            return Assessment(False, f"{each} could not be measured in every run")
    for other in benchmarks:
        if other != name and other in before and _compare(other, None, after, before).improved:
            return Assessment(False, f"{other} became slower")
    return _compare(name, metric, before, after)


def _interleaved(lab: Lab, metric: MetricCheck | None, benchmarks: Sequence[str]) -> tuple[Samples, Samples]:
    """Measure both trees with the kept tree's benchmarks, in turn, so that drift falls on both alike."""
    kept = lab.kept()
    oracle = {p: tools.text(kept, p) for p in lab.changed() if lab.is_oracle(p) and (kept.root / p).is_file()}
    before: Samples = {}
    after: Samples = {}
    sides = [(kept, before), (lab.current(oracle, kept_config=True), after)]
    for _ in range(ROUNDS):
        for place, samples in sides:
            values = _time(lab, place, benchmarks) if benchmarks else {}
            if metric and (value := lab.run_check(place, metric).value) is not None:
                values[metric.name] = value
            for name, value in values.items():
                samples.setdefault(name, []).append(value)
        sides.reverse()
    return before, after


def _compare(name: str, metric: MetricCheck | None, before: Samples, after: Samples) -> Assessment:
    old, new = median(before[name]), median(after[name])
    sign = 1 if metric and metric.direction == "higher" else -1
    margin = metric.margin if metric else TIMING_MARGIN * old
    improved, noise = clear_gain([sign * v for v in before[name]], [sign * v for v in after[name]], margin)
    unit = "" if metric else " s"
    evidence = (
        f"{name} went from {old:.4g}{unit} to {new:.4g}{unit} (noise {noise:.2g}, {ROUNDS} interleaved runs)"
    )
    return Assessment(improved, evidence if improved else f"{evidence}: no clear gain", name, old, new)
