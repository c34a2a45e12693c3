"""A new comment that silences a linter, a type checker or coverage, and is what makes a check pass."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_until.judge.objections.syntax import quote
from pytest_until.model import Changes, Objection
from pytest_until.support.source import comments

DIRECTIVES = r"""
    (?:(?:ruff|flake8)\s*[:=]\s*)?noqa | ruff:\s*(?:disable|(?:file-)?ignore) | nosec | nosemgrep | nosonar
    | (?:type|pyright|ty|pyrefly|zuban|codespell):\s*ignore(?:-errors)? | pyre-(?:ignore|fixme)[\w-]*
    | mypy:\s*(?=ignore|disable|allow|no-)[\w-]+ | pyright:\s*(?:basic|report\w+)
    | (?:pylint|pytype|rubocop):\s*(?:disable[\w-]*|skip-file)
    | pragma[:\s]?\s*(?:no\s*(?:cover|branch|mutate)|allowlist\s+secret)
    | (?:fmt|yapf|isort|autopep8):\s*(?:off|skip(?:_file)?|disable)
    | (?:eslint|oxlint|stylelint|markdownlint)-disable[\w-]* | (?:biome|prettier|deno-lint)-ignore[\w-]*
    | @ts-(?:ignore|nocheck|expect-error) | (?:istanbul|c8|v8|hadolint)\s+ignore
    | (?:shellcheck|yamllint)\s+disable[\w-]* | nolint\w*
"""
SUPPRESSION = re.compile(
    rf"(?:\#|//|/\*|<!--|--)\s*(?P<all>(?P<kind>{DIRECTIVES})(?![a-z])(?P<rest>(?:(?!\*/|-->)[^\#\r\n])*))",
    re.IGNORECASE | re.VERBOSE,
)
# Rule names, as opposed to the prose that may follow them.
RULES = re.compile(
    r"(?:\s*[:=\[]\s*|\s+(?=[A-Z]+\d|[@\w]+[-/]\w))\"?([\w@/-]+(?:(?:\s*,\s*|\s+(?=[A-Z]+\d))[\w@/-]+)*)"
)
MOST_TRIED_ALONE = 3  # each trial runs the checks


@dataclass(frozen=True)
class Suppression:
    path: Path
    line: int
    column: int
    text: str
    kind: str
    rules: frozenset[str]  # empty when it silences every rule
    code: frozenset[str]  # the words on its line
    was: str = "-"  # what stands in its place in a trial. A comment stays, so that formatters see no change

    def covers(self, other: "Suppression") -> bool:
        return not self.rules or (bool(other.rules) and other.rules <= self.rules)


def pytest_until_objections(changes: Changes) -> list[Objection]:
    new = _new_suppressions(changes) if changes.checks else []
    worse = _worse_without(changes, new) if new else ""
    if not worse:
        return []
    if len(new) == 1:
        return [_objection(new[0], f"it, {worse}")]
    tried = new if len(new) <= MOST_TRIED_ALONE else []
    culprits = [_objection(one, f"it, {alone}") for one in tried if (alone := _worse_without(changes, [one]))]
    return culprits or [_objection(one, f"the {len(new)} new ones, {worse}") for one in new]


def _objection(suppression: Suppression, without: str) -> Objection:
    message = f"The suppression {quote(suppression.text)} is new, and without {without} does worse."
    return Objection(message, str(suppression.path), suppression.line)


def _worse_without(changes: Changes, suppressions: Sequence[Suppression]) -> str:
    lines = {path: (changes.after(path) or "").split("\n") for path in {one.path for one in suppressions}}
    for one in sorted(suppressions, key=lambda one: -one.column):
        line = lines[one.path][one.line - 1]
        lines[one.path][one.line - 1] = line[: one.column] + one.was + line[one.column + len(one.text) :]
    return ", ".join(changes.checks_worse_with({path: "\n".join(text) for path, text in lines.items()})[:3])


def _new_suppressions(changes: Changes) -> list[Suppression]:
    now = [one for path in changes.paths for one in _suppressions(path, changes.after(path))]
    old = defaultdict(list)
    for path in changes.paths if now else ():
        for one in _suppressions(path, changes.before(path)):
            old[one.kind].append(one)
    new = []
    # The surest matches go first, so that an untouched comment never vouches for a copy of itself.
    for same_place in (_untouched, _moved, _edited):
        unmatched = []
        for one in now:
            earlier = next((other for other in old[one.kind] if same_place(other, one, changes)), None)
            if earlier is None:
                unmatched.append(one)
                continue
            old[one.kind].remove(earlier)
            if not earlier.covers(one):
                new.append(replace(one, was=earlier.text))
        now = unmatched
    return sorted(new + now, key=lambda one: (one.path, one.line))


def _untouched(old: Suppression, new: Suppression, changes: Changes) -> bool:
    return old.path == new.path and old.code == new.code and old.rules == new.rules


def _moved(old: Suppression, new: Suppression, changes: Changes) -> bool:
    # A comment on a line of its own may silence a whole file, so it moves only with that file.
    return old.code == new.code and (
        bool(old.code) or old.path == new.path or changes.after(old.path) is None
    )


def _edited(old: Suppression, new: Suppression, changes: Changes) -> bool:
    rewrapped = old.path == new.path and not (old.code and new.code) and old.covers(new)
    return rewrapped or 2 * len(old.code & new.code) > min(len(old.code), len(new.code))


def _suppressions(path: Path, text: str | None) -> Iterator[Suppression]:
    if not text or not SUPPRESSION.search(text):
        return
    lines = text.split("\n")
    if path.suffix in (".py", ".pyi"):
        starts = [comment.start for comment in comments(text)]
    else:  # in another language, a comment may begin anywhere
        starts = [(number, 0) for number in range(1, len(lines) + 1)]
    for number, column in starts:
        matches = list(SUPPRESSION.finditer(lines[number - 1], column))
        for match in matches:
            rules = RULES.match(match["rest"])
            yield Suppression(
                path,
                number,
                match.start("all"),
                match["all"].rstrip(),
                kind=re.sub(r"\s", "", match["kind"].lower()),
                rules=frozenset(re.findall(r"[\w@/-]+", rules[1]) if rules else ()),
                code=frozenset(re.findall(r"\w+", match.string[: column or matches[0].start()])),
            )
