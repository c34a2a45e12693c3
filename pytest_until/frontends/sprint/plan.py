"""Show what a sprint is about to do and may cost, and ask where there is someone to ask."""

import math
import sys
import time
from collections.abc import Iterable
from statistics import fmean

from pytest_until.frontends.sprint.context import Sprint
from pytest_until.frontends.sprint.records import Progress
from pytest_until.guidance.pickers import areas
from pytest_until.report import words

DECLINED = 2  # the exit status
ESTIMATE = "cost estimate: "
# Guesses, for a project that has had no sprint yet.
USUAL_SECONDS, USUAL_USD = 180, (0.2, 2.0)


def show(sprint: Sprint, earlier: Progress | None) -> None:
    run, settings, progress = sprint.run, sprint.run.settings, sprint.progress
    wanted = areas.resolve(settings.focus, settings.task)
    usable = areas.usable(wanted, run.judge.lab)
    names = tuple(area.name for area in usable)
    sprint.worker.announce(sprint.cap, sprint.request(), deadline=sprint.pace.deadline, focus=names)
    if passed_over := [area.name for area in wanted if area.name not in names]:
        run.journal.note(f"passed over, for want of a tool or a benchmark: {', '.join(passed_over)}")
    if progress is earlier:
        spent = "" if progress.cost_usd is None else f" and {words.money(progress.cost_usd)}"
        run.journal.note(
            f"resuming the last sprint, after {words.count(len(progress.iterations), 'iteration')}{spent}"
        )
    run.journal.note(f"{ESTIMATE}{_estimate(sprint, earlier)}")


def agreed(sprint: Sprint) -> bool:
    if sprint.run.settings.yes or not (sys.stdin and sys.stdin.isatty()):
        return True
    print("Start the sprint? [y/N] ", end="", flush=True)
    if sys.stdin.readline().strip().lower() in ("y", "yes"):
        return True
    print("Nothing was started.")
    return False


def _estimate(sprint: Sprint, earlier: Progress | None) -> str:
    left = max(sprint.cap - len(sprint.progress.iterations), 0)
    if not sprint.worker.agent.reports_cost:
        return f"unknown, as this agent reports no cost; at most {words.count(left, 'iteration')}"
    past = [each for each in earlier.iterations if each.cost_usd is not None] if earlier else []
    seconds = fmean(each.seconds for each in past) if past else USUAL_SECONDS
    prices = [fmean(each.cost_usd or 0 for each in past)] if past else USUAL_USD
    fitting = (sprint.pace.deadline - time.time()) / (seconds + sprint.variables.cooldown_s + 1)
    count, budget = min(left, max(round(fitting), 1)), sprint.request().budget_usd
    most = math.inf if budget is None else max(budget, 0)
    total = _span(min(count * price, most) for price in prices)
    basis = f"{_span(prices)} each, as in the last sprint" if past else f"a guess of {_span(prices)} each"
    advice = "; MAX_BUDGET_USD sets a limit" if budget is None else ""
    return f"{total} for about {words.count(count, 'iteration')} ({basis}){advice}"


def _span(amounts: Iterable[float]) -> str:
    return " to ".join(dict.fromkeys(map(words.money, amounts)))
