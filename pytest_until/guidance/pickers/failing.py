"""Red checks. The judge itself is their measure: a turn must gain one."""

from collections.abc import Iterator

from pytest_until.guidance.pickers.offers import Offer
from pytest_until.model import Focus, Result, State
from pytest_until.support.markdown import bullets
from pytest_until.support.masking import clip

NAME = "failing-tests"
PLAIN_FOCUS = Focus(NAME, "Make the checks pass.")  # where no picker says more
MOST_NAMED = 10


def offers(state: State) -> Iterator[Offer]:
    """Yield one item per cause, the one behind most failures first."""
    causes: dict[str, list[Result]] = {}
    for result in state.red:
        causes.setdefault(result.cause or result.id, []).append(result)
    for results in sorted(causes.values(), key=len, reverse=True):
        names = bullets([clip(result.id, 300) for result in results], MOST_NAMED)
        yield Offer(Focus(NAME, f"Fix the cause of this failure:\n{names}", item=results[0].id))
