"""What the user asked for: the items of a backlog, or a task."""

from collections.abc import Iterator

from pytest_until.guidance import backlog
from pytest_until.guidance.pickers.offers import Offer
from pytest_until.model import Focus, State

BACKLOG, TASK = "backlog", "task"
ITEM = """\
Do this item of the maintainer's backlog:

{text}

Do all of it, and no other item. Follow the conventions of the code around it. If it changes what the code \
does, add tests that fail without your change, and update the docs that it makes wrong. Leave the backlog's \
boxes alone: the loop ticks this one when the work is kept. Where a detail is open, choose as the project \
does elsewhere, and say what you chose. If it needs a decision that only the maintainer can make, change \
nothing and end with `BLOCKED:` and your question."""
STEP = "Take the next step of the task: one change that is complete in itself, with its tests."


def backlog_offers(state: State) -> Iterator[Offer]:
    for item in backlog.items(state.backlog or ""):
        if not item.done:
            yield Offer(
                Focus(BACKLOG, ITEM.format(text=item.text), item=f"{BACKLOG}:{item.key}", users_own=True)
            )


def task_offers(state: State) -> Iterator[Offer]:
    yield Offer(Focus(TASK, STEP, users_own=True))
