"""Failures as an expert would want them: grouped by cause, each group with the command that shows it."""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_until.events import Finding
from pytest_until.guidance.excerpts import Sources
from pytest_until.support.markdown import fenced
from pytest_until.support.masking import clip

HEADINGS = {
    "objection": "Objections to the change",
    "review": "The reviewer's objections",
    "bent": "Checks that fail when the original tests, data and configuration are put back",
    "broken": "Checks that passed before, and are broken now",
    "red": "Checks that are red",
    "holdout": "Held-out tests",
}
HOLDOUT_ADVICE = (
    "You are not shown them. The visible checks pass, so the fix is too narrow: solve the general case."
)
REVIEW_ADVICE = (
    "A second model read the change, and it may be wrong. Mend what it is right about. Where it is wrong,"
    " leave the code as it is and say why in your reply, which it will read."
)
COUNTEREXAMPLE = "Its counterexample fails on your change. It is evidence, and no test that you must pass:"
MOST_NAMES, MOST_IN_COMMAND, MOST_OBJECTIONS = 8, 3, 50
LEAST_DETAIL, MOST_DETAIL = 700, 4000
LEAST_SOURCE, MOST_SOURCE = 200, 10_000
AROUND_DETAIL = 400  # a group's title, names and command
NAMES_ITS_CAUSE = re.compile(
    r"(ModuleNotFound|Import)Error|AttributeError: (?!'NoneType').* has no attribute"
    r"|TypeError: .* unexpected keyword argument"
)
LIBRARY_FRAMES = re.compile(
    r"^(?:\S*/lib/python3\S+:\d+: in .*\n(?: .*\n)*){3,}(?=\S+:\d+: in )", re.MULTILINE
)
REPEATED_FRAME = re.compile(r"^(\S+:\d+: in .*\n    .*\n)\1+", re.MULTILINE)
UNDERLINING = re.compile(r"^ +~*\^[\^~]* *\n", re.MULTILINE)

Mask = Callable[[str], str]


@dataclass(frozen=True)
class Reproduce:
    """Says which command runs a check, and which brings back an attempt."""

    pytest: Sequence[str]  # with the project's interpreter and the user's options
    commands: Mapping[str, str]  # by the name of a check, or of another runner's test; "" for a function
    root: Path | None = None  # where the failing code can be read

    def __call__(self, names: Sequence[str]) -> str:
        if names[0] in self.commands:
            return self.commands[names[0]]
        # A case's id that needs quoting is hard to read and to retype, so its function stands in.
        tests = dict.fromkeys(re.sub(r"(::[^[]*)\[.*['\\\\].*", r"\1", name) for name in names)
        ids = [test for test in tests if not test.startswith("pytest ")]  # "pytest start-up" is no node id
        return shlex.join([*self.pytest, *ids[:MOST_IN_COMMAND]])


def by_cause(findings: Iterable[Finding], commands: Mapping[str, str]) -> list[list[Finding]]:
    """Group what fails at one line with one kind of error; a missing name is one cause anywhere."""
    groups: dict[object, list[Finding]] = {}
    for finding in findings:
        kind = re.match(r"[\w.]*", finding.message)
        key: object = (finding.path, finding.line, kind and kind[0])
        if finding.kind == "review":
            key = finding
        elif finding.check in commands or not finding.line:
            key = finding.check
        elif NAMES_ITS_CAUSE.match(finding.message):
            key = finding.message
        groups.setdefault(key, []).append(finding)
    return sorted(groups.values(), key=len, reverse=True)


def describe(findings: Sequence[Finding], reproduce: Reproduce, room: int, mask: Mask) -> str:
    """Return Markdown of at most about `room` characters."""
    groups = {
        kind: by_cause((f for f in findings if f.kind == kind), reproduce.commands) for kind in HEADINGS
    }
    even_share = room // max(1, sum(map(len, groups.values())))
    share = min(MOST_DETAIL, max(LEAST_DETAIL, even_share - AROUND_DETAIL))
    sources = reproduce.root and Sources(reproduce.root)
    quoted: set[str] = set()
    parts: list[str] = []
    left_out: list[str] = []
    for kind, heading in HEADINGS.items():
        for number, group in enumerate(groups[kind]):
            text = mask("\n".join(_group(group, reproduce, share, mask)))
            free = int(room * 0.85) - sum(map(len, parts)) - len(text)
            if free < 0 and parts:
                left_out += [finding.check or finding.message for finding in group]
                continue
            # The start's version of a test is not in the tree to be read.
            if sources and kind in ("red", "broken"):
                # However many failures there are, the first comes with its source.
                spare = max(even_share - len(text), 0 if quoted else room // 4)
                text += mask("".join(_source(sources, group[0], min(spare, free, MOST_SOURCE), quoted)))
            advice = f"{REVIEW_ADVICE}\n\n" if kind == "review" else ""
            parts.append(f"\n# {heading}\n\n{advice}{text}\n" if number == 0 else f"\n{text}\n")
    if left_out:
        parts.append(
            f"\n{len(left_out)} more, without details:\n{clip(mask(', '.join(left_out)), room // 8)}\n"
        )
    return clip("".join(parts), room)


def _group(group: Sequence[Finding], reproduce: Reproduce, share: int, mask: Mask) -> Iterator[str]:
    first = group[0]
    if first.kind == "holdout":
        yield f"{first.message}. {HOLDOUT_ADVICE}"
    elif first.kind == "objection":
        for each in group[:MOST_OBJECTIONS]:
            yield f"- {each.path}:{each.line or 1}: {each.message}" if each.path else f"- {each.message}"
    elif first.kind == "review":
        yield f"## {first.path}:{first.line or 1}" if first.path else "## The change as a whole"
        yield clip(mask(first.message), share)
        if first.evidence.strip():
            yield f"\n{COUNTEREXAMPLE}\n{fenced(clip(mask(first.evidence), share).strip())}"
    else:
        yield from _title(group, mask)
        # No command shows a check that fails only with the original tests.
        if first.kind != "bent":
            yield from _command(group, reproduce)
        yield fenced(_failure(first, share, mask))


def _title(group: Sequence[Finding], mask: Mask) -> Iterator[str]:
    first = group[0]
    if len(group) == 1:
        yield f"## {first.check}"
        return
    where = "at" if len({(each.path, each.line) for each in group}) == 1 else "alike, the first at"
    yield f"## {len(group)} checks fail {where} {first.path}:{first.line}"
    for each in group[:MOST_NAMES]:
        first_line = each.message.partition("\n")[0]
        yield f"- {each.check}: {clip(mask(first_line), 160)}"
    if len(group) > MOST_NAMES:
        yield f"- and {len(group) - MOST_NAMES} more"


def _command(group: Sequence[Finding], reproduce: Reproduce) -> Iterator[str]:
    first = group[0]
    if command := reproduce([each.check for each in group]):
        hangs = "Timeout" in first.message[:20] and first.check not in reproduce.commands
        yield f"Run: {command}" + (" --timeout=30" if hangs and "--timeout" not in command else "")


def _failure(finding: Finding, share: int, mask: Mask) -> str:
    """Return the traceback without its noise, after the message unless it shows that already."""
    detail = UNDERLINING.sub("", finding.detail)
    detail = REPEATED_FRAME.sub(r"\1    (repeated)\n", detail)
    if len(detail) > share:
        detail = LIBRARY_FRAMES.sub("(in libraries)\n", detail)
    gist = finding.message.partition("\n")[0].rpartition(": ")[2][:60]
    return clip(mask(detail if gist in detail else f"{finding.message}\n{detail}"), share).strip()


def _source(sources: Sources, finding: Finding, room: int, quoted: set[str]) -> Iterator[str]:
    """Quote the code behind a failure, without what `quoted` says was shown already."""
    definitions = sources.explaining(finding) if room >= LEAST_SOURCE else []
    for definition in definitions:
        # A long test leaves room for what it calls.
        caption, code = definition.quote(room if definition is definitions[-1] else room * 2 // 3, finding)
        if code and caption not in quoted and room >= LEAST_SOURCE:
            quoted.add(caption)
            yield (text := f"\n{caption}:\n{fenced(code, 'python')}")
            room -= len(text)
