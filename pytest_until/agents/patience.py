"""One turn of an agent. Overload and usage limits are waited out, and are no turns."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from pytest_until.model import Agent, AgentReply, AgentRequest
from pytest_until.support import interrupts

OVERLOAD_WAITS_S = (1, 4, 15, 30, 60, 120, 240, 300, 300, 300, 300)
# For a limit that names no reset time, or outlasts it. The sum covers a daily quota.
LIMIT_WAITS_S = (5, 60, 300, *[900] * 100)
CLOCK_SKEW_S = 1

Number = TypeVar("Number", int, float)


def work(
    agent: Agent,
    request: AgentRequest,
    note: Callable[[str], None],
    *,
    give_up_at: float | None = None,
    called_off: Callable[[], object] | None = None,
) -> AgentReply:
    """Run the agent until its service lets it finish. The reply has the cost of all attempts.

    It ends "overloaded" or "limited" only if the wait would pass `give_up_at` or is `called_off`, or
    the budget or the tokens are spent.
    """
    waits = {"overloaded": iter(OVERLOAD_WAITS_S), "limited": iter(LIMIT_WAITS_S)}
    reply = AgentReply("interrupted")
    try:
        while True:
            attempt = agent.run(request)
            reply = replace(
                attempt,
                cost_usd=_sum(reply.cost_usd, attempt.cost_usd),
                tokens=_sum(reply.tokens, attempt.tokens),
            )
            if reply.ending not in waits:
                return reply
            request = replace(
                request,
                budget_usd=_left(request.budget_usd, attempt.cost_usd),
                max_tokens=_left(request.max_tokens, attempt.tokens),
            )
            if 0 in (request.budget_usd, request.max_tokens):
                return reply
            wait_s = next(waits[reply.ending], None)
            if wait_s is None:
                return replace(
                    reply, ending="unusable", error=f"still refused after many tries: {reply.error}"
                )
            resume_at, why = _plan(reply, wait_s)
            if give_up_at is not None and resume_at >= give_up_at:
                note(f"{agent.name} {why}; there is no time left to wait: {reply.error}")
                return reply
            note(f"{agent.name} {why}; trying again at {_clock(resume_at)}: {reply.error}")
            if not interrupts.sleep_until(resume_at, unless=called_off):
                return reply
    except interrupts.Interrupted:
        return replace(reply, ending="interrupted")


def _plan(reply: AgentReply, wait_s: float) -> tuple[float, str]:
    now = time.time()
    if reply.ending == "overloaded":
        return now + wait_s, "is overloaded or cannot be reached"
    if reply.resets_at is None or reply.resets_at <= now:
        return now + wait_s, "has reached a usage limit"
    why = f"has reached a usage limit that resets at {_clock(reply.resets_at)}"
    return reply.resets_at + CLOCK_SKEW_S, why


def _clock(epoch: float) -> str:
    then = time.localtime(epoch)
    return time.strftime("%H:%M:%S" if then[:3] == time.localtime()[:3] else "%H:%M on %a %d %b", then)


def _left(cap: Number | None, used: Number | None) -> Number | None:
    return None if cap is None else max(cap - (used or 0), 0)


def _sum(before: Number | None, more: Number | None) -> Number | None:
    return before if more is None else (before or 0) + more
