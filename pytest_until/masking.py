"""Keep secrets out of prompts, logs and results, and control characters out of terminals."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import quote

MASK = "***"
KEY_LIKE = re.compile(
    r"SECRET|TOKEN|PASSW|PASSPHRASE|CREDENTIAL|APIKEY|PRIVATE|(^|_)(KEY|PASS|PWD(?<!^PWD)|AUTH|DSN|PAT|SALT)(_|$)",
    re.IGNORECASE,
)
URL_PASSWORD = re.compile(r"(://[^\s/:@]{0,200}:)([^\s/]{1,500})(@)")
# Masking "1", "true" or "localhost" everywhere would hide the evidence and no secret.
ORDINARY = re.compile(
    r"true|false|none|null|localhost|development|production|staging|testing|postgres|127\.0\.0\.1|0\.0\.0\.0",
    re.IGNORECASE,
)
SHORTEST_KEY, SHORTEST_OTHER, SHORTEST_PIECE = 4, 6, 4
CONTROL = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
SURROGATE = re.compile("[\ud800-\udfff]")


class Masker:
    """Replaces the values of key-like variables and of `.env` files, and passwords in URLs."""

    def __init__(self, env: Mapping[str, str], folders: Iterable[Path] = ()) -> None:
        self._secrets: set[str] = set()
        self._folders = tuple(folders)
        for name, value in env.items():
            self._learn(name, value, secret=bool(KEY_LIKE.search(name)) and not value.startswith("/tmp/"))
        self.read_env_files()

    def read_env_files(self) -> None:
        """Learn the `.env` files as they are now. What was learnt before stays masked."""
        for folder in self._folders:
            for path in (*folder.glob(".env*"), *folder.glob("*.env")):
                if path.is_file() and path.suffix not in (".example", ".sample", ".template"):
                    self._read(path)

    def _read(self, path: Path) -> None:
        from dotenv.parser import parse_stream

        with path.open(encoding="utf-8-sig", errors="replace") as stream:
            for entry in parse_stream(stream):
                self._learn(entry.key or "", entry.value or "", secret=True)

    def _learn(self, name: str, value: str, *, secret: bool) -> None:
        found = [match[2] for match in URL_PASSWORD.finditer(value)]
        if secret:
            found += [value.strip(), *value.splitlines()]
        shortest = SHORTEST_KEY if KEY_LIKE.search(name) else SHORTEST_OTHER
        for text in found:
            if len(text) >= (max(shortest, SHORTEST_OTHER) if text.isdigit() else shortest):
                self._secrets |= set() if ORDINARY.fullmatch(text) else {text, repr(text)[1:-1], quote(text)}

    def __call__(self, text: str) -> str:
        text = printable(text)
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, MASK)
        if self._secrets and "..." in text:
            text = re.sub(r"[^\s'\"]+", self._mask_shortened, text)
        return URL_PASSWORD.sub(rf"\1{MASK}\3", text)

    def _mask_shortened(self, word: re.Match[str]) -> str:
        """pytest cuts the middle out of long values, which leaves a secret's two ends."""
        head, dots, tail = word[0].partition("...")
        if not dots:
            return head
        for secret in self._secrets:
            sizes = range(min(len(secret), len(word[0])), SHORTEST_PIECE - 1, -1)
            if size := next((n for n in sizes if head.endswith(secret[:n])), 0):
                head = head[:-size] + MASK
            if size := next((n for n in sizes if tail.startswith(secret[-n:])), 0):
                tail = MASK + tail[size:]
        return head + dots + tail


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
