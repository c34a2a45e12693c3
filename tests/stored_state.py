"""Packs a shop's project, home and result file into one JSON file, and unpacks that anywhere.

Absolute paths, the cache folder's name and seconds since the epoch become placeholders. File times are kept
as ages, so the state is as fresh at every unpacking as it was when it was packed.
"""

import base64
import hashlib
import json
import os
import re
import sys
import time
import zlib
from pathlib import Path

FOLDER = Path(__file__).with_name("stored")
# Bytecode and waiting interpreters are no state.
LEFT_OUT = re.compile(r"__pycache__|\.pytest_cache|/standby-|/understudy|/work/pytest-")
EPOCH = re.compile(r"(?<![\w.])\d{10}(?=(?:\d{9})?\b)")  # also the seconds of a time in nanoseconds
DAY_S = 86400


def pack(shop, python: str, package: str) -> dict:
    now, places = int(time.time()), _places(shop, python, package)

    def with_placeholders(text):
        for name, value in places.items():
            text = text.replace(value, name)
        return EPOCH.sub(
            lambda t: f"@NOW{int(t[0]) - now:+}@" if abs(int(t[0]) - now) < DAY_S else t[0], text
        )

    entries = {}
    for path in sorted([*shop.root.rglob("*"), *shop.home.rglob("*"), *shop.scratch.glob("result.json")]):
        name, found = str(path.relative_to(shop.scratch)), path.lstat()
        if LEFT_OUT.search(name) or path.is_symlink():
            continue
        entry = {"mode": f"{found.st_mode & 0o777:o}", "age": round(now - found.st_mtime, 3)}
        if path.is_file():
            content = path.read_bytes()
            if b"\0" not in content and content.decode(errors="replace").encode() == content:
                entry["text"] = plain = with_placeholders(content.decode())
            else:
                entry["base64"] = base64.b64encode(content).decode()
                is_object = re.search("objects/../", name)
                plain = (zlib.decompress(content) if is_object else content).decode(errors="replace")
            for value in (*places.values(), str(shop.scratch.parent) + "/", sys.base_prefix):
                assert value not in plain, f"{name} still holds {value}"
        entries[with_placeholders(name)] = entry
    return entries


def unpack(name: str, shop, package: str):
    """Write a stored state over a shop whose project folder is gone."""
    now, places = int(time.time()), _places(shop, sys.executable, package)

    def filled(text):
        for placeholder, value in places.items():
            text = text.replace(placeholder, value)
        return re.sub(r"@NOW([+-]\d+)@", lambda offset: str(now + int(offset[1])), text)

    stored = json.loads((FOLDER / f"{name}.json").read_text())
    entries = {shop.scratch / filled(path): entry for path, entry in stored.items()}
    for path, entry in entries.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        if "text" in entry:
            text = filled(entry["text"])
            path.write_bytes((_signed_again(text) if '"checksum"' in text else text).encode())
        elif "base64" in entry:
            path.write_bytes(base64.b64decode(entry["base64"]))
        else:
            path.mkdir(exist_ok=True)
    for path, entry in entries.items():
        path.chmod(int(entry["mode"], 8))
        os.utime(path, (now - entry["age"],) * 2)


def _places(shop, python, package):
    return {
        "@PYTHON@": python,
        "@PACKAGE@": package,
        "@ENVIRONMENT@": str(Path(python).parent.parent),
        "@SCRATCH@": str(shop.scratch),
        "@PROJECT@": hashlib.sha256(os.fsencode(shop.root)).hexdigest()[:16],
    }


def _signed_again(text):
    """Give a conversation's state the checksum that version 0.1.0 would have, with these paths in it."""
    stored = json.loads(text)
    fields = {name: value for name, value in stored.items() if name not in ("format", "checksum")}
    stored["checksum"] = hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()[:16]
    return json.dumps(stored, indent=2) + "\n"
