"""A commit's message: what changed, and the evidence. Its form passes a Conventional Commits hook."""

import re
import textwrap
from collections.abc import Sequence

from pytest_until.guidance import agent_report
from pytest_until.loop.loop import Step
from pytest_until.report import words
from pytest_until.support.markdown import bullets

TYPES = {
    "failing-tests": "fix",
    "bugs": "fix",
    "backlog": "feat",
    "task": "feat",
    "coverage": "test",
    "type-safety": "refactor",
    "lint": "style",
    "performance": "perf",
    "security": "fix",
    "quality": "refactor",
    "docs": "docs",
}
TYPED = re.compile(
    r"(build|chore|ci|docs|feat|fix|perf|refactor|revert|style|test)(\([^()]+\))?(!?):\s*", re.I
)
DOCUMENT = re.compile(r"\.(md|rst|adoc)$|(^|/)docs?/")
TRAILER = "Sprint-Iteration"
WIDTH, LONGEST_SUBJECT, MOST_NAMED = 72, 100, 20
SAMPLE = f"docs: update README.md\n\n{TRAILER}: 1\n"  # for trying a commit-msg hook before there is work


def subject(step: Step, files: Sequence[str], *, said: str, title: str, only_tests: bool) -> str:
    """Return the agent's `SUMMARY`, else the backlog item's `title`. `fix:` and `feat:` need proof."""
    attempt, verdict = step.attempt, step.verdict
    said = " ".join(said.split())
    typed = TYPED.match(said)
    by_files = "docs" if all(map(DOCUMENT.search, files)) else "test" if only_tests else ""
    kind = typed[1].lower() if typed else TYPES.get(attempt.focus.name, "chore")
    lacks_proof = kind in ("fix", "feat") and not (attempt.proof or verdict.gained)
    if lacks_proof or (by_files and not (typed or verdict.gained)):
        kind = by_files or "chore"
    what = said[typed.end() if typed else 0 :] or title or _what(step, files)
    what = what[0].lower() + what[1:] if re.match(r"[A-Z][a-z]+ ", what) else what
    scope = (typed[2] or "") + typed[3] if typed else ""
    return textwrap.wrap(f"{kind}{scope}: {what}", LONGEST_SUBJECT, break_on_hyphens=False)[0].rstrip(" .,;")


def _what(step: Step, files: Sequence[str]) -> str:
    attempt, gained = step.attempt, step.verdict.gained
    if attempt.focus.command:
        return attempt.focus.instructions.partition("\n")[0]
    if gained and not attempt.assessment:
        name, result = next(iter(gained.items()))
        return f"make {name.rpartition('::')[2]} {'pass' if result.status == 'passed' else 'better'}"
    return step.decision.summary.partition(";")[0] if attempt.assessment else f"update {words.some(files, 1)}"


def write(subject: str, step: Step, reply: str, *, is_measured: bool) -> str:
    """Return the whole message. `reply` is the agent's own account of the change."""
    attempt, verdict = step.attempt, step.verdict
    account = agent_report.without_closing_lines(reply)
    held = f"Checks that passed before and still do: {verdict.guards_held}."
    paragraphs = [
        subject,
        account and _wrapped(f"The agent's own account: {textwrap.shorten(account, 700)}"),
        _wrapped(f"{'Evidence' if is_measured else 'Unmeasured'}: {step.decision.summary}. {held}"),
        _listed("Red on the old source, and green now:", attempt.proof or ()),
        _listed("Tests with a new meaning:", sorted(verdict.new_meanings)),
        step.decision.declared and _wrapped(f"The agent's reason: {step.decision.declared[:600]}"),
        f"{TRAILER}: {attempt.turn}",
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _wrapped(text: str) -> str:
    return textwrap.fill(" ".join(text.split()), WIDTH, break_long_words=False, break_on_hyphens=False)


def _listed(title: str, names: Sequence[str]) -> str:
    return f"{title}\n{bullets([name[:200] for name in names], MOST_NAMED)}" if names else ""
