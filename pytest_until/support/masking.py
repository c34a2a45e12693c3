"""Keep secrets out of prompts, logs, results and commits, and control characters out of terminals."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import quote, quote_plus

from pytest_until.support import credentials
from pytest_until.support.credentials import URL_PASSWORD, Source
from pytest_until.support.secret_scan import Scanner

MASK = "***"
WORD = re.compile(r"[a-z]{1,9}|[A-Z]{1,9}|\d{1,9}")  # as part of a longer name or number, it is chance
SHORTEST_PIECE = 4
LONG_SECRET, LONG_SECRETS_PIECE = 128, 16
CONTROL = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
SURROGATE = re.compile("[\ud800-\udfff]")


class Masker:
    """Replaces the secrets of the environment and of the projects in `folders`, and passwords in URLs.

    A value that `commit` holds when the masker is made is no secret. Later commits change nothing.
    """

    def __init__(self, env: Mapping[str, str], folders: Iterable[Path] = (), commit: str = "HEAD") -> None:
        self._scanner = Scanner(env, folders, commit)
        self._spellings: dict[str, set[str]] = {}
        self._spell_out()

    def read_env_files(self) -> None:
        """Learn the settings files as they are now. What was learnt before stays masked."""
        self._scanner.scan()
        self._spell_out()

    def read_edited(self, path: str, text: str) -> None:
        """Learn the secrets of an uncommitted edit that may no longer be in the tree."""
        self._scanner.read_edited(path, text)
        self._spell_out()

    def __call__(self, text: str) -> str:
        text = printable(text)
        for spelling in sorted(self._found_in(text), key=len, reverse=True):
            text = re.sub(_pattern(spelling), MASK, text)
        if "..." in text:
            text = self._mask_shortened(text)
        return URL_PASSWORD.sub(rf"\1{MASK}\3", text)

    def secrets_in(self, text: str) -> bool:
        """Tell whether a text holds a known secret."""
        return bool(self._found_in(printable(text)))

    def is_secret_file(self, path: str, text: str) -> bool:
        """Tell whether a new file must be kept out of commits and reviews. `path` is from the top."""
        source = credentials.source_of(path)
        if self.secrets_in(text) or (source is not None and credentials.DOTENV.search(path)):
            return True
        found = credentials.private_key_lines(text)
        if source is not None:
            values = credentials.in_file(path, text, source if source == Source.SECRETS else Source.DATA)
            # A test's settings may well hold a made-up password.
            found |= values if source == Source.SECRETS else set(filter(credentials.looks_random, values))
        return bool(self._scanner.confirmed(found))

    def _spell_out(self) -> None:
        new = self._scanner.candidates.difference(self._spellings)
        # A new dictionary, since other threads may be masking.
        self._spellings = self._spellings | {value: _spellings(value) for value in new}

    def _found_in(self, text: str) -> set[str]:
        found = {
            value: shown
            for value, spellings in self._spellings.items()
            if (shown := [each for each in spellings if each in text and re.search(_pattern(each), text)])
        }
        return {spelling for value in self._scanner.confirmed(found) for spelling in found[value]}

    def _mask_shortened(self, text: str) -> str:
        """pytest cuts the middle out of long values, which leaves a secret's two ends beside the dots."""
        parts = re.split(r"(\.{3,})", text)
        for value, spellings in self._spellings.items():
            for spelling in sorted(spellings, key=len, reverse=True):
                if spelling[:SHORTEST_PIECE] in text or spelling[-SHORTEST_PIECE:] in text:
                    masked = _without_ends(parts, spelling)
                    if masked != parts and self._scanner.confirmed([value]):
                        parts = masked
        return "".join(parts)


def _spellings(secret: str) -> set[str]:
    """List the forms in which output shows a secret, and pieces of one that clipping may cut through."""
    text = printable(secret)
    forms = {text, repr(text)[1:-1], repr(text.encode())[2:-1], json.dumps(text)[1:-1]}
    forms |= {quote(text), quote_plus(text)}
    if len(text) >= LONG_SECRET and not re.search(r"\s", text):
        starts = range(0, len(text) - LONG_SECRETS_PIECE + 1, LONG_SECRETS_PIECE)
        forms.update(text[start : start + LONG_SECRETS_PIECE] for start in starts)
    return {form for form in forms if len(form) >= SHORTEST_PIECE}


def _pattern(spelling: str) -> str:
    if not WORD.fullmatch(spelling):
        return re.escape(spelling)
    alike = r"\d" if spelling.isdigit() else "[A-Za-z_]"
    return rf"(?:(?<!{alike})|(?<=\\[nrt])){spelling}(?!{alike})"


def _without_ends(parts: list[str], secret: str) -> list[str]:
    """Mask a secret's start before each row of dots, and its end after. The dots are the odd parts."""
    parts = list(parts)
    sizes = range(len(secret) - 1, SHORTEST_PIECE - 1, -1)
    for number in range(1, len(parts), 2):
        head, tail = parts[number - 1], parts[number + 1]
        if secret[:SHORTEST_PIECE] in head[-len(secret) :]:
            size = next((n for n in sizes if head.endswith(secret[:n])), 0)
            parts[number - 1] = head[:-size] + MASK if size else head
        if secret[-SHORTEST_PIECE:] in tail[: len(secret)]:
            size = next((n for n in sizes if tail.startswith(secret[-n:])), 0)
            parts[number + 1] = MASK + tail[size:] if size else tail
    return parts


def printable(text: str) -> str:
    """Drop what could steer a terminal, and what no encoder accepts."""
    return SURROGATE.sub("\ufffd", CONTROL.sub("", text))


def clip(text: str, limit: int) -> str:
    """Shorten to about `limit` characters. The end gets most of the room: causes come last."""
    if len(text) <= limit:
        return text
    head = limit // 4
    # Cutting inside a word could leave half of a secret, which masking would not know.
    start = re.sub(r"\S{1,200}\Z", "", text[:head])
    end = re.sub(r"\A\S{1,200}", "", text[head - limit :])
    return f"{start}\n[... {len(text) - limit} characters left out ...]\n{end}"
