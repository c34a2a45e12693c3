"""Learn of the start only as much as an agent needs to begin, with the help of what earlier runs saw."""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import replace

from pytest_until.checks.records import SuiteRun
from pytest_until.checks.runner import CheckRunner
from pytest_until.checks.suite import Order
from pytest_until.judge import not_judged
from pytest_until.judge.baseline import SMALL_SUITE_S, SUSPECT_S, WHOLE_START, Baseline
from pytest_until.model import Result
from pytest_until.request import typed_paths
from pytest_until.support.nodeids import file_of, matches

# How long the suite runs in its own order first. What fails outside a goal is tolerated only if it was seen.
LEAD_S, SHORT_LEAD_S = 1.0, 0.25


def until_a_target(runner: CheckRunner, baseline: Baseline) -> SuiteRun:
    """Survey the runner's own checkout, and stop once there is work for an agent: a red test, or a task."""
    seen, settings = runner.caches.read(), runner.settings
    hints = [name for name in runner.caches.failures() if not matches(name, settings.known_red)]
    is_selected = has_selection(runner)
    slow = {name: seconds for name, seconds in seen.seconds.items() if seconds > SUSPECT_S / 10}
    watchful = replace(WHOLE_START, suspect_s=0 if runner.clock.given else SUSPECT_S, costs=slow)
    orders = [watchful]
    # Parallel jobs share the targets out, so they need them all.
    if (hints or is_selected or settings.task) and settings.jobs == 1:
        lead_s = LEAD_S if is_selected or settings.task else SHORT_LEAD_S
        orders.insert(0, _first_look(runner, watchful, hints, lead_s))
    for order in orders:
        run = runner.tests(runner.here, order)
        if order.has_workers and not run.partial:  # tests may do otherwise side by side
            continue
        if not run.partial or _gives_work(runner, run, run.results, ()):
            baseline.take(runner, runner.here, run, failed_before=hints)
            if not run.partial or _gives_work(runner, run, baseline.results, baseline.flaky):
                return _with_timings(runner, baseline, run)
    return baseline.survey(runner, runner.here)


def has_selection(runner: CheckRunner) -> bool:
    return bool(typed_paths(runner.args) or runner.suite.scope["typed_keyword"])


def glance(runner: CheckRunner) -> SuiteRun:
    """Give the tests their first second, in a conversation, where the task is known already."""
    return runner.tests(runner.here, replace(_first_look(runner, Order(), (), LEAD_S), red=True))


def _first_look(runner: CheckRunner, order: Order, hints: Collection[str], lead_s: float) -> Order:
    has_task = bool(runner.settings.task)
    return replace(
        order, lead_s=lead_s, hints=hints, red=has_task, serial=True, has_workers=runner.has_workers
    )


def _gives_work(
    runner: CheckRunner, run: SuiteRun, results: Mapping[str, Result], flaky: Collection[str]
) -> bool:
    if runner.settings.task and (run.has_goal or not run.selected):
        return True
    red = (name for name, result in results.items() if result.status == "failed" and result.in_goal)
    excused = {*flaky, *not_judged.names(runner)}
    return any(name not in excused and not matches(name, runner.settings.known_red) for name in red)


def _with_timings(runner: CheckRunner, baseline: Baseline, run: SuiteRun) -> SuiteRun:
    """Take the time of each test that has not run from earlier runs, or guess the suite's from the others."""
    if baseline.complete:
        return run
    seen = runner.caches.read()
    earlier = {name: seen.seconds[name] for name in run.collected if name in seen.seconds}
    if seen.setting == setting(runner, baseline.tree):
        runner.clock.learn(
            Result(name, "passed", s) for name, s in earlier.items() if name not in run.results
        )
    baseline.costs = costs = earlier | baseline.costs
    guess = sum(costs.values()) * len(run.collected) / max(len(costs), 1)
    is_timed = len(costs) >= len(run.collected)
    baseline.suite_seconds = max(guess, baseline.suite_seconds or 0, 0 if is_timed else 2 * SMALL_SUITE_S)
    return run


def setting(runner: CheckRunner, tree: str) -> str:
    """Return a digest of what a run's results depend on, as far as that can be known."""
    request = runner.request
    parts = (tree, runner.args, request.cwd, request.python, runner.goal, runner.memory.packages)
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def remember(runner: CheckRunner, baseline: Baseline, tree: str, results: Mapping[str, Result]) -> None:
    """Keep what a whole run of `tree` showed, for the next command."""
    seen, tests = runner.caches.read(), {n: r for n, r in results.items() if "::" in n or n.endswith(".py")}
    failed = [name for name, result in tests.items() if result.status == "failed"]
    # Tests of files that this run left out are remembered for as long as those are there.
    left_out = set(map(file_of, (*seen.failed, *seen.seconds))) - baseline.collect_seconds.keys()
    files = {file for file in left_out if (runner.here.root / file).exists()}
    others = {name for name in (*seen.failed, *seen.seconds) if name not in tests and file_of(name) in files}
    seen.failed = [*failed, *others.intersection(seen.failed)]
    seen.seconds = {name: seconds for name, seconds in seen.seconds.items() if name in others}
    seen.seconds |= {name: round(r.seconds, 4) for name, r in tests.items() if r.status == "passed"}
    seen.skipped = [name for name, result in tests.items() if result.status == "skipped"]
    seen.targets = {name: [tests[name].message, tests[name].cause] for name in failed if tests[name].in_goal}
    seen.setting, seen.suite_seconds = setting(runner, tree), baseline.suite_seconds or 0
    runner.caches.write(seen)


def as_last_seen(runner: CheckRunner, tree: str) -> Baseline:
    """Return the baseline of a tree on which no agent has worked and nothing has run yet."""
    return Baseline(tree, seen_red=runner.caches.failures(), seen_passing=set(runner.caches.read().seconds))


def remember_the_start(runner: CheckRunner, baseline: Baseline) -> None:
    """Note how the tests stood at the start, for a later run that goes on with its work."""
    red, passed = sorted(baseline.seen_red), sorted(baseline.seen_passing)
    runner.caches.write(replace(runner.caches.read(), red_before=red, passed_before=passed))


def recall_targets(runner: CheckRunner, baseline: Baseline, tree: str) -> dict[str, Result]:
    """Return what was red when a slow suite last ran on this very tree, and take over its timings."""
    seen = runner.caches.read()
    if not seen.targets or seen.suite_seconds < SMALL_SUITE_S or seen.setting != setting(runner, tree):
        return {}
    baseline.costs, baseline.suite_seconds = seen.seconds, seen.suite_seconds
    baseline.list_tests(runner)
    return {
        name: Result(name, "failed", message=message, cause=cause)
        for name, (message, cause) in seen.targets.items()
        if not matches(name, runner.settings.known_red)
    }
