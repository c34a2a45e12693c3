"""Put a report where the user asked for it."""

from pathlib import Path

from pytest_until.journal import write_atomically
from pytest_until.model import UsageError


def save(path: Path, text: str) -> None:
    try:
        if path.exists() and not path.is_file():
            path.write_text(text + "\n", encoding="utf-8")  # /dev/stdout or a pipe, which must stay one
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path.resolve(), text + "\n")
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error
