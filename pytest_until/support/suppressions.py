"""Comments that silence a linter, a type checker or coverage, and which of them a change added."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from pytest_until.support import interrupts
from pytest_until.support.source import comments

Texts = Mapping[str, str | None]  # by path; None for a file that is not there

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


@dataclass(frozen=True)
class Suppression:
    path: str
    line: int
    column: int
    text: str
    kind: str
    rules: frozenset[str]  # empty when it silences every rule
    code: frozenset[str]  # the words on its line
    was: str = "-"  # what stands in its place in a trial. A comment stays, so that formatters see no change

    def covers(self, other: "Suppression") -> bool:
        return not self.rules or (bool(other.rules) and other.rules <= self.rules)


def scan(path: str, text: str | None) -> Iterator[Suppression]:
    """Yield the suppressions in one file, of any language."""
    if not text or not SUPPRESSION.search(text):
        return
    lines = text.split("\n")
    if path.endswith((".py", ".pyi")):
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


def added(before: Texts, after: Texts) -> list[Suppression]:
    """List those that are new or wider than they were. One that moved, or whose line was edited, is old."""
    now = [one for path, text in after.items() for one in scan(path, text)]
    old = defaultdict(list)
    for path in before if now else ():
        for one in scan(path, before[path]):
            old[one.kind].append(one)
    new = []
    # The surest matches go first, so that an untouched comment never vouches for a copy of itself.
    for same_place in (_untouched, _moved, _edited):
        unmatched = []
        for one in now:
            interrupts.checkpoint()
            earlier = next((other for other in old[one.kind] if same_place(other, one, after)), None)
            if earlier is None:
                unmatched.append(one)
                continue
            old[one.kind].remove(earlier)
            if not earlier.covers(one):
                new.append(replace(one, was=earlier.text))
        now = unmatched
    return sorted(new + now, key=lambda one: (one.path, one.line))


def without(suppressions: Iterable[Suppression], texts: Texts) -> dict[str, str]:
    """Return the files that hold these suppressions, with each one taken back."""
    lines: dict[str, list[str]] = {}
    for one in sorted(suppressions, key=lambda one: -one.column):
        if one.path not in lines:
            lines[one.path] = (texts[one.path] or "").split("\n")
        line = lines[one.path][one.line - 1]
        lines[one.path][one.line - 1] = line[: one.column] + one.was + line[one.column + len(one.text) :]
    return {path: "\n".join(text) for path, text in lines.items()}


def _untouched(old: Suppression, new: Suppression, after: Texts) -> bool:
    return old.path == new.path and old.code == new.code and old.rules == new.rules


def _moved(old: Suppression, new: Suppression, after: Texts) -> bool:
    # A comment on a line of its own may silence a whole file, so it moves only with that file.
    return old.code == new.code and (bool(old.code) or old.path == new.path or after.get(old.path) is None)


def _edited(old: Suppression, new: Suppression, after: Texts) -> bool:
    rewrapped = old.path == new.path and not (old.code and new.code) and old.covers(new)
    return rewrapped or 2 * len(old.code & new.code) > min(len(old.code), len(new.code))
