"""Add settings to pyproject.toml, and change no byte that the user wrote."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomli_w

from pytest_until.model import UsageError
from pytest_until.settings import TABLE

HEADER = re.compile(rb"^(?:\xef\xbb\xbf)?[ \t]*\[[^][\n]*pytest-until[\"' \t]*\].*\n", re.MULTILINE)


def as_toml(table: Mapping[str, Any]) -> str:
    values, checks = _parts(table)
    return "\n".join(filter(None, (values and f"{TABLE}\n{values}", checks)))


def add(file: Path, table: Mapping[str, Any]) -> None:
    try:
        before = file.read_bytes() if file.exists() else b""
        for after in _placings(before, table):
            with suppress(tomllib.TOMLDecodeError):
                if table.keys() <= _settings(after).keys():
                    _grow_into(file, after)
                    return
    except OSError as error:
        raise UsageError(f"cannot write {file}: {error.strerror}") from error
    raise UsageError(f"{file} has its settings in a form that cannot be added to; add these by hand")


def _grow_into(file: Path, content: bytes) -> None:
    """Claim the room with blank lines first, so that a full disk leaves the user's text whole."""
    with file.open("ab") as end:
        end.write(b"\n" * (len(content) - end.tell()))
    with file.open("r+b") as whole:
        whole.write(content)


def _parts(table: Mapping[str, Any]) -> tuple[str, str]:
    """Return the lines that belong under the table's header, and the checks, which can stand anywhere."""
    values = "pytest = false\n" if "pytest" in table else ""
    for key, value in table.get("prepare", {}).items():
        values += f"prepare.{key} = {_inline(value)}\n"
    checks = (f"[[tool.pytest-until.check]]\n{tomli_w.dumps(check)}" for check in table.get("check", ()))
    return values, "\n".join(checks)


def _inline(value: str | list[str]) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    return tomli_w.dumps({"_": value}).removeprefix("_ = ").rstrip()


def _placings(before: bytes, table: Mapping[str, Any]) -> Iterator[bytes]:
    """Yield the file with everything at its end, and then with the values under each likely header."""
    line_end = b"\r\n" if b"\r\n" in before else b"\n"

    def lines(text: str) -> bytes:
        return text.encode().replace(b"\n", line_end)

    if before and not before.endswith(b"\n"):
        before += line_end
    yield before + lines("\n" * bool(before) + as_toml(table))
    values, checks = _parts(table)
    for header in HEADER.finditer(before):
        yield (
            before[: header.end()] + lines(values) + before[header.end() :] + lines(checks and f"\n{checks}")
        )


def _settings(content: bytes) -> dict[str, Any]:
    found: dict[str, Any] = tomllib.loads(content.decode("utf-8-sig", "replace"))["tool"]["pytest-until"]
    return found
