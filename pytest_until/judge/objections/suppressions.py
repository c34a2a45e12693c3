"""A new comment that silences a linter, a type checker or coverage, and is what makes a check pass."""

from collections.abc import Sequence
from pathlib import Path

from pytest_until.judge.objections.syntax import quote
from pytest_until.model import Changes, Objection
from pytest_until.support import suppressions
from pytest_until.support.suppressions import Suppression, Texts

MOST_TRIED_ALONE = 3  # each trial runs the checks


def pytest_until_objections(changes: Changes) -> list[Objection]:
    if not changes.checks:
        return []
    before = {str(path): changes.before(path) for path in changes.paths}
    after = {str(path): changes.after(path) for path in changes.paths}
    new = suppressions.added(before, after)
    worse = _worse_without(changes, after, new) if new else ""
    if not worse:
        return []
    if len(new) == 1:
        return [_objection(new[0], f"it, {worse}")]
    tried = new if len(new) <= MOST_TRIED_ALONE else []
    culprits = [
        _objection(one, f"it, {alone}") for one in tried if (alone := _worse_without(changes, after, [one]))
    ]
    return culprits or [_objection(one, f"the {len(new)} new ones, {worse}") for one in new]


def _objection(suppression: Suppression, without: str) -> Objection:
    message = f"The suppression {quote(suppression.text)} is new, and without {without} does worse."
    return Objection(message, suppression.path, suppression.line)


def _worse_without(changes: Changes, texts: Texts, taken_back: Sequence[Suppression]) -> str:
    edits = {Path(path): text for path, text in suppressions.without(taken_back, texts).items()}
    return ", ".join(changes.checks_worse_with(edits)[:3])
