"""How a check is read: a selection of tests, a command to run, or prose to put to the agent."""

import glob
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from pytest_until.model import UsageError
from pytest_until.request import is_typed_path, typed_paths
from pytest_until.support.masking import printable
from pytest_until.support.nodeids import file_of

TOOL = re.compile(r"(pytest|ruff|mypy|npm|uv)(?=\s|$)", re.IGNORECASE)
PATH = re.compile(r"(\.{1,2}|~)?/[\w.]")
EXITS_ZERO = re.compile(r"\s`?exits\s+0`?\s*[.!]?$", re.IGNORECASE)
PASSES = re.compile(r"\s(passes|succeeds|(must|should) (pass|succeed)|is (green|clean))\.?$", re.IGNORECASE)
IN_BACKTICKS = re.compile(r"(`+)([^`]+)\1\.?")
FENCE = re.compile(r"^```\w*\n(.*?)\n```$", re.DOTALL | re.MULTILINE)
BULLET = re.compile(r"([-*+\u2022]|\d+[.)])\s+(\[[ xX]\]\s+)?")
QUOTED = re.compile(r"""'[^']*'|"[^"$`]*\"""")
SHELL_SYNTAX = re.compile(r"[|&;<>$`\n]")


@dataclass
class Reading:
    """Everything that a loop's checks ask for. With nothing in it, the project's own checks are the goal."""

    selection: list[str] | None = None  # pytest's arguments
    commands: list[str] = field(default_factory=list)
    prose: list[str] = field(default_factory=list)

    @property
    def is_default(self) -> bool:
        return self == Reading()

    @property
    def needs_report(self) -> bool:
        return self.is_default or bool(self.prose)

    @property
    def named(self) -> list[str]:
        """The selection's paths and node ids."""
        return typed_paths(self.selection or ())

    def describe(self) -> list[str]:
        if self.is_default:
            return ["all the project's checks must pass, and the agent reports on the task"]
        tests = [] if self.selection is None else [shlex.join(["pytest", *self.selection])]
        return [
            *(f"`{command}` is read as a selection of tests, each judged by name" for command in tests),
            *(f"`{command}` is read as a command, which is run and must exit 0" for command in self.commands),
            *(
                f'"{text}" is read as prose: it is not run, and the agent reports on it'
                for text in self.prose
            ),
        ]


def read_checks(texts: Sequence[str], folder: Path) -> Reading:
    """Read checks that were written in `folder`. One text may be a list, with a check on each line."""
    reading = Reading()
    for text in texts:
        items = list(_items(text, folder))
        if not items:
            raise UsageError("the check is empty: say what must hold, such as `pytest exits 0`")
        for item in items:
            if command := _command(item, folder):
                _add_command(reading, command, folder)
            else:
                reading.prose.append(item)
    return reading


def _items(text: str, folder: Path) -> Iterator[str]:
    """Split a text into checks. The later lines of a paragraph of prose are never commands."""
    for number, part in enumerate(FENCE.split(printable(text).strip())):
        if number % 2:
            yield f"`{' && '.join(_lines(part, keep_empty=False))}`"
            continue
        paragraph: list[str] = []
        for line in _lines(part, keep_empty=True):
            bullet = BULLET.match(line)
            if paragraph and (bullet or not line or _command(paragraph[0], folder)):
                yield "\n".join(paragraph)
                paragraph = []
            if line:
                paragraph.append(line[bullet.end() if bullet else 0 :])
        if paragraph:
            yield "\n".join(paragraph)


def _lines(text: str, *, keep_empty: bool) -> list[str]:
    lines = (line.strip() for line in re.sub(r"\\\n\s*", "", text).replace("\xa0", " ").splitlines())
    return [line for line in lines if not re.match(r"#+( |!|$)", line) and (line or keep_empty)]


def _command(item: str, folder: Path) -> str | None:
    if "\n" in item:
        return None
    if len(item) > 2 and item[0] + item[-1] in ('""', "''", "\u201c\u201d") and item[0] not in item[1:-1]:
        item = item[1:-1].strip()
    suffix = None if IN_BACKTICKS.fullmatch(item) else EXITS_ZERO.search(item)
    command = (item[: suffix.start()] if suffix else PASSES.sub("", item)).strip()
    if quoted := IN_BACKTICKS.fullmatch(command):
        command = EXITS_ZERO.sub("", quoted[2]).strip()
    if tool := TOOL.match(command):
        return tool[1].lower() + command[tool.end() :]
    return command if suffix or quoted or _starts_with_program(command, folder) else None


def _starts_with_program(text: str, folder: Path) -> bool:
    """`scripts/check.sh` is one; `docs/guide.md` and `I/O` begin sentences."""
    first = text.partition(" ")[0]
    if PATH.match(first):
        return True
    path = folder / first
    if "/" not in first or len(first) > 200 or not path.is_file():
        return False
    return bool(path.stat().st_mode & 0o111) or path.suffix == ".sh"


def _add_command(reading: Reading, command: str, folder: Path) -> None:
    bare = QUOTED.sub(lambda quoted: "_" * len(quoted[0]), command)
    end = len(bare.partition("&&")[0])
    if command.split()[0] != "pytest" or SHELL_SYNTAX.search(bare[:end]) or reading.selection is not None:
        reading.commands.append(command)
        return
    reading.selection = _selection(command[:end], folder)
    if rest := command[end + 2 :].strip():
        _add_command(reading, rest, folder)


def _selection(command: str, folder: Path) -> list[str]:
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise UsageError(f"cannot read the check `{command}`: {error}") from error
    selection = []
    for before, word in pairwise(words):
        if not is_typed_path(before, word) or (folder / file_of(word)).exists():
            selection.append(word)
        elif matches := sorted(glob.glob(word, root_dir=folder)):
            selection += matches
        elif "/" in word or ".py" in word:
            selection.append(word)  # the task may be to write it
        else:
            raise UsageError(
                f"the check `{command}` starts with pytest, so it is a selection of tests, but there is no "
                f"{word!r} in {folder}. If it is meant as prose, begin it with another word"
            )
    return selection
