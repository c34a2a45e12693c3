"""The published JSON schemas, and validation against them."""

import json
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pytest_until.model import UsageError


def load(name: str) -> dict[str, Any]:
    schema: dict[str, Any] = json.loads(Path(__file__).with_name(f"{name}.schema.json").read_bytes())
    return schema


def validate(value: object, name: str, where: str) -> None:
    """Raise a UsageError that names the key at fault, and the nearest known one if it is misspelt."""
    import jsonschema

    error = jsonschema.exceptions.best_match(jsonschema.Draft202012Validator(load(name)).iter_errors(value))
    if error is None:
        return
    where = " ".join([where, ".".join(map(str, error.absolute_path))]).strip()
    if error.validator == "additionalProperties" and isinstance(error.schema, dict):
        known = error.schema["properties"]
        key = next(key for key in dict(error.instance) if key not in known)
        raise UsageError(f"{where}: unknown key {key!r}{nearest(key, known)}")
    raise UsageError(f"{where}: {error.message[:300]}")


def nearest(name: str, known: Any) -> str:
    close = get_close_matches(name.lower(), list(known), n=1, cutoff=0.4)
    return f"; did you mean {close[0]!r}?" if close else ""
