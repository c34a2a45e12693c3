"""Match the paths and node ids that the user typed with the tests that were found."""

import os
from collections.abc import Collection, Iterable
from itertools import pairwise

from pytest_until.request import Request
from pytest_until.support.nodeids import containers


def node_ids(args: Iterable[str], request: Request) -> list[str]:
    """Pick out the arguments that select single tests or classes."""
    return [
        word
        for option, word in pairwise(["", *args])
        if "::" in word and option != "--deselect" and os.path.isfile(request.cwd / word.partition("::")[0])
    ]


def unmatched(words: Iterable[str], found: Collection[str], request: Request) -> list[str]:
    """List the words that name none of `found`. What failed to collect may hold anything."""
    held = {holder for name in found for holder in (name, *containers(name))}

    def is_there(word: str) -> bool:
        path, colons, names = word.partition("::")
        full = os.path.realpath(request.cwd / path)
        name = os.path.relpath(full, request.root) + colons + names
        return (
            name in held or any(c in found for c in containers(name)) or (not colons and os.path.exists(full))
        )

    return [word for word in words if not is_there(word)]
