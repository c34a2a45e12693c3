"""Failures as an expert would want them: grouped by cause, each group with the command that shows it."""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_until.events import Finding
from pytest_until.request import reader
from pytest_until.support.masking import clip

HEADINGS = {
    "objection": "Objections to the change",
    "bent": "Checks that fail when the original tests, data and configuration are put back",
    "broken": "Checks that passed before, and are broken now",
    "red": "Checks that are red",
    "holdout": "Held-out tests",
}
HOLDOUT_ADVICE = (
    "You are not shown them. The visible checks pass, so the fix is too narrow: solve the general case."
)
MOST_NAMES, MOST_IN_COMMAND, MOST_CODE_LINES, MOST_OBJECTIONS = 8, 3, 25, 50
LEAST_DETAIL, MOST_DETAIL = 700, 4000
AROUND_DETAIL = 400  # a group's title, names and command
NAMES_ITS_CAUSE = re.compile(
    r"(ModuleNotFound|Import)Error|AttributeError: (?!'NoneType').* has no attribute"
    r"|TypeError: .* unexpected keyword argument"
)
LIBRARY_FRAMES = re.compile(
    r"^(?:\S*/lib/python3\S+:\d+: in .*\n(?: .*\n)*){3,}(?=\S+:\d+: in )", re.MULTILINE
)
REPEATED_FRAME = re.compile(r"^(\S+:\d+: in .*\n    .*\n)\1+", re.MULTILINE)
UNDERLINING = re.compile(r"^\s*[\^~]+\s*\n", re.MULTILINE)

Mask = Callable[[str], str]


@dataclass(frozen=True)
class Reproduce:
    """Says which command runs a check."""

    pytest: Sequence[str]  # with the project's interpreter and the user's options
    commands: Mapping[str, str]  # by check name; "" for a function
    root: Path | None = None  # where the code that leads up to a failure can be read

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
        if finding.check in commands or not finding.line:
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
    parts: list[str] = []
    left_out: list[str] = []
    for kind, heading in HEADINGS.items():
        for number, group in enumerate(groups[kind]):
            text = mask("\n".join(_group(group, reproduce, share, mask)))
            if sum(map(len, parts)) + len(text) > room * 0.85 and parts:
                left_out += [finding.check or finding.message for finding in group]
            else:
                parts.append(f"\n# {heading}\n\n{text}\n" if number == 0 else f"\n{text}\n")
    if left_out:
        parts.append(
            f"\n{len(left_out)} more, without details:\n{clip(mask(', '.join(left_out)), room // 8)}\n"
        )
    return clip("".join(parts), room)


def fenced(text: str, language: str = "") -> str:
    """Return a Markdown code block that no backticks in the text can end."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def _group(group: Sequence[Finding], reproduce: Reproduce, share: int, mask: Mask) -> Iterator[str]:
    first = group[0]
    if first.kind == "holdout":
        yield f"{first.message}. {HOLDOUT_ADVICE}"
    elif first.kind == "objection":
        for each in group[:MOST_OBJECTIONS]:
            yield f"- {each.path}:{each.line or 1}: {each.message}" if each.path else f"- {each.message}"
    else:
        yield from _title(group, mask)
        body = _failure(first, share, mask)
        # A bent check fails only with the original tests, which are not in the tree to be run or read.
        if first.kind != "bent":
            yield from _command(group, reproduce)
            if len(body) < share // 2:
                body += clip(mask(_lead_up(reproduce.root, first)), share // 2)
        yield fenced(body)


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


def _lead_up(root: Path | None, finding: Finding) -> str:
    """Show the function up to the line that failed: `assert 4 != 3` means little by itself."""
    text = reader(root)(finding.path) if root and finding.line and finding.path.endswith(".py") else None
    lines = (text or "").splitlines()[: finding.line][-MOST_CODE_LINES:]
    starts = [n for n, line in enumerate(lines) if re.match(r"\s*(async )?def ", line)]
    if not starts or len(lines) - starts[-1] < 3:
        return ""
    return f"\n\n{finding.path}, up to line {finding.line}:\n" + "\n".join(lines[starts[-1] :])
