"""A commit's message: what changed, and the evidence. Its form passes a Conventional Commits hook."""

import textwrap
from collections.abc import Sequence

from pytest_until.drivers.sprint.records import Iteration

TYPES = {
    "failing-tests": "fix",
    "coverage": "test",
    "type-safety": "refactor",
    "lint": "style",
    "performance": "perf",
    "security": "fix",
    "quality": "refactor",
    "docs": "docs",
}
TRAILER = "Sprint-Iteration"
WIDTH, MOST_NAMED = 72, 20


def write(entry: Iteration, files: Sequence[str], guards_held: int, agents_words: str = "") -> str:
    more = f" and {len(files) - 1} more" if files[1:] else ""
    what = entry.summary.split(";")[0] if entry.measured else f"update {files[0]}{more}"
    if entry.focus == "failing-tests" and entry.gained:
        what = (
            f"make {entry.gained[0].rpartition('::')[2]} {'pass' if 'green' in entry.summary else 'better'}"
        )
    subject = " ".join(f"{TYPES.get(entry.focus, 'chore')}: {what}".split())[:WIDTH].rstrip(" .")
    label = "Evidence" if entry.measured else "Unmeasured"
    paragraphs = [
        subject,
        _wrapped(f"Focus: {entry.item or entry.focus}"),
        _wrapped(f"{label}: {entry.summary}. Checks that passed before and still do: {guards_held}."),
        _listed("Gained:", entry.gained),
        _listed("Changed:", files),
        agents_words.strip() and _wrapped(f"The agent's own account: {agents_words.strip()[:600]}"),
        f"{TRAILER}: {entry.iteration}",
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _wrapped(text: str) -> str:
    return textwrap.fill(" ".join(text.split()), WIDTH, break_long_words=False, break_on_hyphens=False)


def _listed(title: str, names: Sequence[str]) -> str:
    rest = [f"- and {len(names) - MOST_NAMED} more"] if names[MOST_NAMED:] else []
    return "\n".join([title, *(f"- {name[:200]}" for name in names[:MOST_NAMED]), *rest]) if names else ""


# For trying a commit-msg hook before there is anything to commit.
SAMPLE = write(Iteration(1, "docs", "", "kept", "nothing broke"), ["README.md"], 1)
