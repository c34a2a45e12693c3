"""Keep secrets out of prompts, logs and results, and control characters out of terminals."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, quote_plus, unquote

MASK = "***"
KEY_LIKE = re.compile(
    r"SECRET|TOKEN|PASSW|PASSPHRASE|CREDENTIAL|APIKEY|PRIVATE|(^|_)(KEY|PASS|PWD(?<!^PWD)|AUTH|DSN|PAT|SALT)(_|$)",
    re.IGNORECASE,
)
ENV_FILES = (".env*", "*.env", "*/.env*", "*/*.env")
URL_PASSWORD = re.compile(r"(://[^\s/:@]{0,200}:)([^\s/]{1,500})(@)")
# Masking "1", "true" or "localhost" everywhere would hide the evidence and no secret.
ORDINARY = re.compile(
    r"true|false|none|null|localhost|127\.0\.0\.1|0\.0\.0\.0|development|production|staging|testing|postgres"
    r"|test|tests|pytest|python|debug|warning|default|enabled|disabled|secret|password",
    re.IGNORECASE,
)
WORD = re.compile(r"[a-z]{1,9}|[A-Z]{1,9}|\d{1,9}")  # as part of a longer name or number, it is chance
SHORTEST_KEY, SHORTEST_OTHER, SHORTEST_PIECE = 4, 6, 4
LONG_SECRET, LONG_SECRETS_PIECE = 128, 16
CONTROL = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
SURROGATE = re.compile("[\ud800-\udfff]")


class Masker:
    """Replaces the values of key-like variables and of `.env` files, and passwords in URLs."""

    def __init__(self, env: Mapping[str, str], folders: Iterable[Path] = ()) -> None:
        self._secrets: set[str] = set()
        self._pieces: set[str] = set()  # of secrets so long that clipping may cut through them
        self._folders = tuple(folders)
        for name, value in env.items():
            self._learn(name, value, secret=bool(KEY_LIKE.search(name)))
        self.read_env_files()

    def read_env_files(self) -> None:
        """Learn the `.env` files as they are now. What was learnt before stays masked."""
        for folder in self._folders:
            for path in (path for pattern in ENV_FILES for path in folder.glob(pattern)):
                with suppress(OSError):
                    if path.is_file() and path.suffix not in (".example", ".sample", ".template", ".dist"):
                        self._read(path)

    def _read(self, path: Path) -> None:
        from dotenv.parser import parse_stream

        with path.open(encoding="utf-8-sig", errors="replace") as stream:
            for entry in parse_stream(stream):
                self._learn(entry.key or "", entry.value or "", secret=True)

    def _learn(self, name: str, value: str, *, secret: bool) -> None:
        is_key = bool(KEY_LIKE.search(name))
        found = [form for match in URL_PASSWORD.finditer(value) for form in (match[2], unquote(match[2]))]
        if secret and not self._names_a_file(value.strip(), is_key=is_key):
            found += [value.strip(), *map(str.strip, value.splitlines())]
        for text in map(printable, found):
            shortest = SHORTEST_KEY if is_key and not text.isdigit() else SHORTEST_OTHER
            if len(text) >= shortest and not ORDINARY.fullmatch(text):
                escaped = (repr(text)[1:-1], repr(text.encode())[2:-1], json.dumps(text)[1:-1])
                self._secrets |= {text, *escaped, quote(text), quote_plus(text)}
                if len(text) >= LONG_SECRET and not re.search(r"\s", text):
                    starts = range(0, len(text) - LONG_SECRETS_PIECE + 1, LONG_SECRETS_PIECE)
                    self._pieces.update(text[start : start + LONG_SECRETS_PIECE] for start in starts)

    def _names_a_file(self, value: str, *, is_key: bool) -> bool:
        """A socket, a key file or the project's own package is no secret, and tracebacks are full of them."""
        if is_key:
            return os.path.isabs(value) and os.path.exists(value)
        names = (value, value.replace(".", "/"), f"{value.replace('.', '/')}.py")
        places = (f"{folder}/{base}" for folder in self._folders for base in (".", "src"))
        return any(os.path.exists(os.path.join(place, name)) for place in places for name in names)

    def __call__(self, text: str) -> str:
        text = printable(text)
        for secret in sorted((s for s in self._secrets | self._pieces if s in text), key=len, reverse=True):
            if WORD.fullmatch(secret):
                alike = r"\d" if secret.isdigit() else "[A-Za-z_]"
                text = re.sub(rf"(?:(?<!{alike})|(?<=\\[nrt])){secret}(?!{alike})", MASK, text)
            else:
                text = text.replace(secret, MASK)
        if self._secrets and "..." in text:
            text = self._mask_shortened(text)
        return URL_PASSWORD.sub(rf"\1{MASK}\3", text)

    def _mask_shortened(self, text: str) -> str:
        """pytest cuts the middle out of long values, which leaves a secret's two ends beside the dots."""
        parts = re.split(r"(\.{3,})", text)
        for secret in self._secrets:
            start, end = secret[:SHORTEST_PIECE], secret[-SHORTEST_PIECE:]
            for number in range(1, len(parts), 2):
                head, tail = parts[number - 1], parts[number + 1]
                sizes = range(len(secret) - 1, SHORTEST_PIECE - 1, -1)
                if start in head[-len(secret) :]:
                    size = next((n for n in sizes if head.endswith(secret[:n])), 0)
                    parts[number - 1] = head[:-size] + MASK if size else head
                if end in tail[: len(secret)]:
                    size = next((n for n in sizes if tail.startswith(secret[-n:])), 0)
                    parts[number + 1] = MASK + tail[size:] if size else tail
        return "".join(parts)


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
