"""The backlog: a Markdown task list, read as people type it and ticked without touching another byte."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher

from markdown_it import MarkdownIt

from pytest_until.model import UsageError

BOX = re.compile(r"\[([ \xa0]*|[ ]*[xX][ ]*)\](?![(\[])")  # `[x](url)` is a link
LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n|\Z)")  # as Markdown counts lines


@dataclass(frozen=True)
class Item:
    """A box and what belongs to it. `key` is the title, numbered from its second use on."""

    key: str
    title: str
    text: str  # the title and the indented text, without the box
    done: bool


@dataclass(frozen=True)
class _Box:
    item: Item
    mark: range  # where the text between the brackets lies in the file
    owner: str  # the key of the outermost open box that holds this one; its own if there is none


def items(text: str) -> list[Item]:
    """List the items in order. The boxes inside an open item are its steps, and no items of their own."""
    return [box.item for box in _boxes(text) if box.owner == box.item.key]


def require_items(text: str, name: str) -> None:
    """Refuse a file that has no box, open or ticked."""
    if not items(text):
        raise UsageError(
            f"the backlog {name} has no item. Write one per line, outside code blocks and comments:\n\n"
            "  - [ ] Add a --quiet option\n"
            "    Any details go below it, indented."
        )


def ticked(text: str, key: str) -> str:
    """Tick an item and its steps. A key that is no longer there changes nothing."""
    boxes = (box for box in _boxes(text) if key in (box.owner, box.item.key) and not box.item.done)
    return _marked(text, {box.mark: "x" for box in boxes})


def without_new_ticks(before: str, after: str) -> str:
    """Return `after`, with each box that was open in `before` open again."""
    old, new = _boxes(before), _boxes(after)
    gained = _ticks(new) - _ticks(old)
    marks = {
        now.mark: before[was.mark.start : was.mark.stop]
        for was, now in _pairs(old, new)
        if now.item.done and not was.item.done and gained[now.item.title]
    }
    return _marked(after, marks)


def _ticks(boxes: Iterable[_Box]) -> Counter[str]:
    return Counter(box.item.title for box in boxes if box.item.done)


def _pairs(old: list[_Box], new: list[_Box]) -> Iterator[tuple[_Box, _Box]]:
    """Match boxes by key, and a reworded one by its place."""
    was, now = ({box.item.key: box for box in boxes} for boxes in (old, new))
    yield from ((was[key], now[key]) for key in was.keys() & now.keys())
    for kind, a, a_end, b, b_end in SequenceMatcher(None, list(was), list(now), autojunk=False).get_opcodes():
        if kind == "replace":
            gone = (box for box in old[a:a_end] if box.item.key not in now)
            yield from zip(gone, (box for box in new[b:b_end] if box.item.key not in was), strict=False)


def _marked(text: str, marks: Mapping[range, str]) -> str:
    parts, end = [], 0
    for mark in sorted(marks, key=lambda mark: mark.start):
        parts += [text[end : mark.start], marks[mark]]
        end = mark.stop
    return "".join([*parts, text[end:]])


def _boxes(text: str) -> list[_Box]:
    lines = list(LINE.finditer(text))
    boxes: list[_Box] = []
    uses: Counter[str] = Counter()
    owner, owner_end = "", 0
    for first, end in _list_entries(text):
        found = BOX.search(text, lines[first].start())
        assert found
        below = textwrap.dedent("\n".join(line[0].rstrip() for line in lines[first + 1 : end]))
        whole = f"{text[found.end() : lines[first].end()].strip()}\n{below}".strip()
        if not (title := " ".join(whole.partition("\n")[0].split())):
            continue
        key = title
        while uses[key]:
            uses[title] += 1
            key = f"{title} ({uses[title]})"
        uses[key] = 1
        item = Item(key, title, whole, done=bool(found[1].strip()))
        if first >= owner_end:
            owner, owner_end = key, 0 if item.done else end
        boxes.append(_Box(item, range(*found.span(1)), owner))
    return boxes


def _list_entries(text: str) -> Iterator[tuple[int, int]]:
    """Yield the line of the box and the end line of each list entry that begins with a box."""
    parser = MarkdownIt("commonmark").disable(["reference", "inline"])
    tokens = parser.parse(text.removeprefix("\ufeff"))
    for entry, block, inline in zip(tokens, tokens[1:], tokens[2:], strict=False):
        begins_with_text = (
            entry.type == "list_item_open" and inline.type == "inline" and not block.markup.strip("-=")
        )
        if begins_with_text and entry.map and block.map and BOX.match(inline.content):
            yield block.map[0], entry.map[1]
