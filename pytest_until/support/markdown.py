"""The pieces of Markdown that prompts, commit messages and reports share."""

import re
from collections.abc import Sequence


def fenced(text: str, language: str = "") -> str:
    """Return a code block that no backticks in the text can end."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def bullets(items: Sequence[str], most: int) -> str:
    """Return a list of the first items, with one more that counts the rest."""
    rest = [f"and {len(items) - most:,} more"] if len(items) > most else []
    return "\n".join(f"- {item}" for item in [*items[:most], *rest])
