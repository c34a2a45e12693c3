"""Documentation. It has no measure, so the items only say where to begin."""

import ast
from collections.abc import Iterator

from pytest_until.guidance.pickers import syntax, tools
from pytest_until.model import Focus, State
from pytest_until.support.source import parse

NAME = "docs"
MOST_NAMED = 15
ANYTHING = "Make one improvement to the documentation: correct what is out of date, or add what a user lacks."


def items(state: State) -> Iterator[Focus]:
    lab, kept = state.lab, state.lab.kept()
    if not any(path.lower().startswith("readme") for path in tools.files(lab, kept)):
        yield Focus(
            NAME, "Write a short README: what this is, and how to install and use it.", item="docs:README"
        )
    for path in tools.source_files(lab, kept):
        bare = [
            f"`{name}`"
            for name, node in syntax.definitions(parse(tools.text(kept, path)))
            if not (name.startswith("_") or "." in name or ast.get_docstring(node))
        ]
        if bare:
            instructions = (
                f"Write docstrings for {', '.join(bare[:MOST_NAMED])} in {path}. Change no behaviour."
            )
            yield Focus(NAME, instructions, item=f"{NAME}:{path}")
    yield Focus(NAME, ANYTHING)
