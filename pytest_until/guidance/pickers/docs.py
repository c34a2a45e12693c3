"""Documentation. It has no measure, so the items say where a reader is worst off."""

import ast
from collections.abc import Iterator

from pytest_until.guidance.pickers import live_code, tools
from pytest_until.guidance.pickers.offers import Offer
from pytest_until.model import Focus, State
from pytest_until.support.source import is_public

NAME = "docs"
MOST_NAMED = 8
README = "Write a short README: what this is, how to install it, and one example that you have run."
CHECK = (
    "Check {path} against the code, as a new user would: run its examples and commands, and look up the "
    "names, options and defaults that it gives. Correct what is wrong or out of date, and leave the wording "
    "of the rest alone. Where the code is at fault, report that on a `FOUND:` line. Change no behaviour."
)
DOCSTRINGS = (
    "Write docstrings for {names} in {path}, in the style of the project's others. Say what a caller cannot "
    "tell from the name and signature: units, edge cases, what is raised. Check each claim by running the "
    "code, and leave out a function about which there is nothing to add. Change no behaviour."
)
ANYTHING = (
    "Make one improvement to the documentation: correct what is wrong or out of date, or add what a user "
    "lacks. Run any example that you write. Do not reword what is already right."
)


def offers(state: State) -> Iterator[Offer]:
    """Yield each page and module once, and then an item that never runs out."""
    for focus in _items(state):
        if focus.item not in state.tried:
            yield Offer(focus)
    yield Offer(Focus(NAME, ANYTHING))


def _items(state: State) -> Iterator[Focus]:
    lab, kept = state.lab, state.lab.kept()
    if readme := next((path for path in tools.files(lab, kept) if path.lower().startswith("readme")), None):
        yield Focus(NAME, CHECK.format(path=readme), item=f"{NAME}:{readme}")
    else:
        yield Focus(NAME, README, item=f"{NAME}:README")
    bare = {
        path: [each for each in found if _needs_a_docstring(each)]
        for path, found in live_code.functions(lab, kept).items()
    }
    for path in sorted(filter(bare.get, bare), key=lambda path: -sum(each.weight for each in bare[path])):
        most_used = sorted(bare[path], key=lambda each: -each.weight)[:MOST_NAMED]
        names = ", ".join(f"`{each.name}`" for each in most_used)
        yield Focus(NAME, DOCSTRINGS.format(names=names, path=path), item=f"{NAME}:{path}")


def _needs_a_docstring(function: live_code.Live) -> bool:
    return is_public(function.name) and "." not in function.name and not ast.get_docstring(function.node)
