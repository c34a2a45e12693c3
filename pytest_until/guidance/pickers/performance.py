"""Performance: pytest-benchmark tests and metric checks, compared in interleaved runs."""

import json
import math
import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import median

from pytest_until.checks import environments
from pytest_until.guidance.pickers import caches, shortcuts, tools
from pytest_until.guidance.pickers.offers import FLOOR, Offer
from pytest_until.model import Assessment, Focus, Lab, MetricCheck, Place, State
from pytest_until.request import reader

NAME = "performance"
ROUNDS = 7
NOISE_FACTOR = 2
TIMING_MARGIN = 0.03  # of the time: where a process lands in memory moves it this much
USES_BENCHMARK = re.compile(r"def \w+\([^)]*\bbenchmark\b")
BENCHMARK_OPTIONS = ("--benchmark-enable", "--benchmark-only", "--benchmark-max-time=0.2")
SCRIPT = re.compile(r"benchmarks/timing_\w+\.py")  # prints its seconds last
WORTH_TUNING_S, METRIC_GAIN = 1e-4, 4
ADVICE = (
    "Profile first, change no behaviour, and keep the code as readable as it is. The gain must hold for "
    "other input too: it is measured without any cache that you add between calls, and with the benchmarks "
    "as they are now. The work is kept only if the gain exceeds the noise of repeated runs. If there is no "
    "gain worth its code, change nothing and end with `BLOCKED:` and what the profile showed."
)
WRITE_ONE = (
    "This project has no benchmark, so write the first: {form} Time what users wait for most, through the "
    "public API, on varied input of a realistic size that takes 10 to 200 ms. Change no other code."
)
AS_A_TEST = "a test that uses pytest-benchmark's `benchmark` fixture, beside the other tests."
AS_A_SCRIPT = "the script benchmarks/timing_main.py, which prints the best time of a few runs, in seconds."

Samples = dict[str, list[float]]


def offers(state: State) -> Iterator[Offer]:
    """Yield the project's metrics, then each benchmark once, the slowest first; with neither, write one."""
    lab = state.lab
    metrics, timings = _metrics(lab), _timings(lab)
    benchmarks = tuple(name for name in timings if not SCRIPT.fullmatch(name))
    for name, check in metrics.items():
        yield Offer(
            _focus(name, f"Make the metric `{name}` {check.direction}.", check, benchmarks), METRIC_GAIN
        )
    for name in sorted(timings, key=lambda name: -timings[name]):
        aim = f"Speed up the code that the benchmark {name} runs. It takes {timings[name]:.3g} s."
        focus = _focus(name, aim, None if name in benchmarks else _as_metric(lab, name), benchmarks)
        if focus.item not in state.tried:
            yield Offer(focus, FLOOR + math.log10(max(timings[name], 1e-9) / WORTH_TUNING_S))
    if not metrics and not timings:
        has_plugin = tools.has_module(lab, "pytest_benchmark")
        brief = WRITE_ONE.format(form=AS_A_TEST if has_plugin else AS_A_SCRIPT)
        focus = Focus(NAME, brief, item=f"{NAME}:first-benchmark", assess=_assess_first)
        yield Offer(focus, FLOOR if has_plugin else 0)


def _focus(name: str, aim: str, metric: MetricCheck | None, benchmarks: Sequence[str]) -> Focus:
    assess = partial(_assess, name, metric, benchmarks)
    return Focus(NAME, f"{aim} {ADVICE}", item=f"{NAME}:{name}", assess=assess)


def clear_gain(before: Sequence[float], after: Sequence[float], margin: float) -> tuple[bool, float]:
    """Tell whether `after` is higher beyond doubt, and return the noise: the spread without its extremes."""
    noise = max(ordered[-2] - ordered[1] for ordered in (sorted(before), sorted(after)))
    wins = sum(new > old for old, new in zip(before, after, strict=True))
    gain = median(after) - median(before)
    needed = noise if min(after) > max(before) else NOISE_FACTOR * noise
    return wins >= len(before) - 1 and gain > max(needed, margin), noise


def _metrics(lab: Lab) -> dict[str, MetricCheck]:
    return {check.name: check for check in lab.checks if isinstance(check, MetricCheck)}


def _benchmark_files(lab: Lab, place: Place) -> list[str]:
    # Telling a file's role may take a search of the whole tree, so that comes last.
    return [
        path
        for path in tools.python_files(lab, place)
        if SCRIPT.fullmatch(path) or (USES_BENCHMARK.search(tools.text(place, path)) and lab.is_oracle(path))
    ]


def _as_metric(lab: Lab, script: str) -> MetricCheck:
    return MetricCheck(script, shlex.join([lab.python, script]), "lower")


def _timings(lab: Lab) -> dict[str, float]:
    """Return the kept tree's seconds by benchmark. They only rank the items, so older ones will do."""
    kept = lab.kept()
    key = tools.digest([(path, tools.text(kept, path)) for path in _benchmark_files(lab, kept)])
    if not (timings := tools.load(lab, "benchmarks").get(key)):
        timings = _time_all(lab, kept)
        tools.store(lab, "benchmarks", {key: timings})
    return dict(timings)


def _time_all(lab: Lab, place: Place) -> dict[str, float]:
    files = _benchmark_files(lab, place)
    scripts = [path for path in files if SCRIPT.fullmatch(path)]
    modules = [path for path in files if path not in scripts]
    timings = _time(lab, place, modules) if modules and tools.has_module(lab, "pytest_benchmark") else {}
    values = {script: lab.run_check(place, _as_metric(lab, script)).value for script in scripts}
    return timings | {script: value for script, value in values.items() if value}


def _assess_first(lab: Lab) -> Assessment:
    if changed := [path for path in shortcuts.Edit.of(lab).after if not SCRIPT.fullmatch(path)]:
        return Assessment(False, f"it changes {changed[0]}, and only a benchmark was asked for")
    if not (timings := _time_all(lab, lab.current(kept_config=True))):
        return Assessment(False, "there is still no benchmark that runs and gives a time")
    return Assessment(True, ", ".join(f"{name} takes {seconds:.3g} s" for name, seconds in timings.items()))


def _time(lab: Lab, place: Place, ids: Collection[str]) -> dict[str, float]:
    folder = tools.fresh_folder("benchmark")
    report = folder / "report.json"
    options = [*BENCHMARK_OPTIONS, f"--benchmark-json={report}", f"--benchmark-storage={folder}"]
    results = lab.run_tests(environments.extended(place, " ", PYTEST_ADDOPTS=shlex.join(options)), ids)
    entries = json.loads(reader(folder)(report.name) or "{}").get("benchmarks", [])
    passed = {result.id for result in results.values() if result.status == "passed"}
    return {each["fullname"]: each["stats"]["min"] for each in entries if each["fullname"] in passed}


def _assess(name: str, metric: MetricCheck | None, benchmarks: Sequence[str], lab: Lab) -> Assessment:
    edit = shortcuts.Edit.of(lab)
    if shortcut := shortcuts.deleted_code(edit):
        return Assessment(False, shortcut)
    forgetful = caches.without_new(edit)
    before, after = _interleaved(lab, metric, benchmarks, forgetful)
    for each in (name, *before):
        if not len(before.get(each, ())) == len(after.get(each, ())) == ROUNDS:
            return Assessment(False, f"{each} could not be measured in every run")
    for other in benchmarks:
        if other != name and other in before and _compare(other, None, after, before).improved:
            return Assessment(False, f"{other} became slower")
    assessment = _compare(name, metric, before, after)
    note = f", measured without the new cache in {', '.join(forgetful)}" if forgetful else ""
    return replace(assessment, evidence=assessment.evidence + note)


def _interleaved(
    lab: Lab, metric: MetricCheck | None, benchmarks: Sequence[str], edits: Mapping[str, str]
) -> tuple[Samples, Samples]:
    """Measure both trees with the kept tree's benchmarks, in turn, so that drift falls on both alike."""
    kept = lab.kept()
    measuring = (path for path in lab.changed() if SCRIPT.fullmatch(path) or lab.is_oracle(path))
    oracle = {path: tools.text(kept, path) for path in measuring if (kept.root / path).is_file()}
    before: Samples = {}
    after: Samples = {}
    sides = [(kept, before), (lab.current({**edits, **oracle}, kept_config=True), after)]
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
    own = None if SCRIPT.fullmatch(name) else metric  # the project's, in a unit that we do not know
    margin = own.margin if own else TIMING_MARGIN * old
    improved, noise = clear_gain([sign * v for v in before[name]], [sign * v for v in after[name]], margin)
    unit = "" if own else " s"
    evidence = (
        f"{name} went from {old:.4g}{unit} to {new:.4g}{unit} (noise {noise:.2g}, {ROUNDS} interleaved runs)"
    )
    return Assessment(improved, evidence if improved else f"{evidence}: no clear gain", name, old, new)
