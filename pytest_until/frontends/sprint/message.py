"""A commit's message: what changed, and the evidence. Its form passes a Conventional Commits hook."""

import textwrap
from collections.abc import Sequence

from pytest_until.frontends.sprint.records import Iteration
from pytest_until.report import words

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
    label = "Evidence" if entry.measured else "Unmeasured"
    paragraphs = [
        _subject(entry, files),
        _wrapped(f"Focus: {entry.item or entry.focus}"),
        _wrapped(f"{label}: {entry.summary}. Checks that passed before and still do: {guards_held}."),
        _listed("Gained:", entry.gained),
        _listed("Changed:", files),
        agents_words.strip() and _wrapped(f"The agent's own account: {agents_words.strip()[:600]}"),
        f"{TRAILER}: {entry.iteration}",
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _subject(entry: Iteration, files: Sequence[str]) -> str:
    if entry.focus == "failing-tests" and entry.gained:
        check = entry.gained[0].rpartition("::")[2]
        what = f"make {check} {'pass' if entry.summary.endswith('turned green') else 'better'}"
    elif entry.measured:
        what = entry.summary.partition(";")[0]
    else:
        what = f"update {words.some(files, 1)}"
    return " ".join(f"{TYPES.get(entry.focus, 'chore')}: {what}".split())[:WIDTH].rstrip(" .")


def _wrapped(text: str) -> str:
    return textwrap.fill(" ".join(text.split()), WIDTH, break_long_words=False, break_on_hyphens=False)


def _listed(title: str, names: Sequence[str]) -> str:
    rest = [f"- and {len(names) - MOST_NAMED} more"] if names[MOST_NAMED:] else []
    return "\n".join([title, *(f"- {name[:200]}" for name in names[:MOST_NAMED]), *rest]) if names else ""


# For trying a commit-msg hook before there is anything to commit.
SAMPLE = write(Iteration(1, "docs", "", "kept", "nothing broke"), ["README.md"], 1)
