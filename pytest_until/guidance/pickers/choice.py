"""The agent's own choice of one improvement. Only a reviewer can say whether it was worth having."""

from collections.abc import Iterator

from pytest_until.guidance.pickers.offers import Offer
from pytest_until.model import Focus, State

NAME = "own-choice"
BRIEF = """\
Choose the one small improvement that this project's maintainer would most want, and make it. Look at the \
README, the recent history and the TODO comments, and try the project as a new user would. Good choices are \
an error message that hides its cause, a use of a deprecated API, a flaky or very slow test, and a TODO that \
is plainly still wanted. Do not add features, options or dependencies, change the public API, or rename, \
reformat or restructure for taste. Add a test if behaviour changes, and say who is better off. A reviewer \
decides whether it is worth the maintainer's time; if nothing is, change nothing and say so."""


def offers(state: State) -> Iterator[Offer]:
    yield Offer(Focus(NAME, BRIEF, item=NAME, needs="worth"))
