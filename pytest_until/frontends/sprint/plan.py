"""Show what a sprint is about to do and may cost, and ask where there is someone to ask."""

import math
import sys
import time
from collections.abc import Iterable
from dataclasses import replace
from statistics import fmean

from pytest_until.frontends.sprint import backlog_file
from pytest_until.frontends.sprint.opening import Sprint
from pytest_until.guidance import backlog
from pytest_until.guidance.pickers import areas
from pytest_until.report import words

DECLINED = 2  # the exit status
ESTIMATE = "cost estimate: "
# Guesses, for a project that has had no sprint yet.
USUAL_SECONDS, USUAL_USD = 180, (0.2, 2.0)


def record(sprint: Sprint) -> None:
    """Put the plan in the journal, which is only stored if the sprint starts."""
    run, settings, history = sprint.run, sprint.run.settings, sprint.run.history
    has = {"backlog": bool(settings.backlog), "reviewer": bool(sprint.worker.reviewer)}
    wanted = areas.resolve(settings.focus, settings.task, **has)
    names = tuple(area.name for area in areas.usable(wanted, run.judge.lab(run.judge.begin(run.base.tree))))
    plan, start = sprint.worker.plan(sprint.cap, sprint.request()), sprint.started
    plan = replace(plan, start_commit=start.start_commit, branch=start.branch, tags=start.tags)
    run.journal.record(replace(plan, deadline=sprint.pace.ends_at, focus=names))
    if passed_over := [area.name for area in wanted if area.name not in names]:
        run.journal.note(f"passed over, for want of a tool or its configuration: {', '.join(passed_over)}")
    for note in sprint.notes:
        run.journal.note(note)
    if sprint.is_resumed:
        spent = "" if history.cost_usd is None else f" and {words.money(history.cost_usd)}"
        run.journal.note(f"resuming the last sprint, after {words.count(history.count, 'turn')}{spent}")
    run.journal.note(f"{ESTIMATE}{_estimate(sprint)}")


def agreed(sprint: Sprint) -> bool:
    if sprint.run.settings.yes or not (sys.stdin and sys.stdin.isatty()):
        return True
    print("Start the sprint? [y/N] ", end="", flush=True)
    if sys.stdin.readline().strip().lower() in ("y", "yes"):
        return True
    print("Nothing was started.")
    return False


def _estimate(sprint: Sprint) -> str:
    left = max(sprint.cap - sprint.run.history.count, 0)
    if not sprint.worker.agent.reports_cost:
        return f"unknown, as this agent reports no cost; at most {words.count(left, 'turn')}"
    past = [turn for turn in sprint.last.history.turns if turn.cost_usd is not None] if sprint.last else []
    seconds = fmean(each.agent_seconds + each.judge_seconds for each in past) if past else USUAL_SECONDS
    prices = [fmean(each.cost_usd or 0 for each in past)] if past else USUAL_USD
    fitting = (sprint.pace.deadline - time.time()) / (seconds + sprint.variables.cooldown_s + 1)
    if (settings := sprint.run.settings).backlog and not settings.focus:
        fitting = min(
            fitting, sum(not item.done for item in backlog.items(backlog_file.read(settings.backlog)))
        )
    count, budget = min(left, max(round(fitting), 1)), sprint.request().budget_usd
    most = math.inf if budget is None else max(budget, 0)
    total = _span(min(count * price, most) for price in prices)
    basis = f"{_span(prices)} each, as in the last sprint" if past else f"a guess of {_span(prices)} each"
    advice = "; MAX_BUDGET_USD sets a limit" if budget is None else ""
    return f"{total} for about {words.count(count, 'turn')} ({basis}){advice}"


def _span(amounts: Iterable[float]) -> str:
    return " to ".join(dict.fromkeys(map(words.money, amounts)))
