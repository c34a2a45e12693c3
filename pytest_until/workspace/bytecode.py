"""Python trusts a cached file whose source has the same size and was saved in the same second."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

SOURCE_TIME = slice(8, 12)  # in a cached file's header


def drop(top: Path, paths: Iterable[str], env: Mapping[str, str]) -> None:
    """Delete the caches of files that have changed."""
    for _, cached in _caches(top, paths, env):
        Path(cached).unlink(missing_ok=True)


def drop_misleading(top: Path, paths: Iterable[str], env: Mapping[str, str]) -> None:
    """Delete the caches that Python would trust, though their source was saved after them."""
    for source, cached in _caches(top, paths, env):
        with suppress(OSError):
            saved = os.stat(source)
            if saved.st_mtime_ns >= os.stat(cached).st_mtime_ns:
                header = Path(cached).read_bytes()
                if int.from_bytes(header[SOURCE_TIME], "little") == int(saved.st_mtime):
                    os.unlink(cached)


def _caches(top: Path, paths: Iterable[str], env: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    names: dict[str, dict[str, str]] = {}
    for folder, name in (os.path.split(path) for path in paths if path.endswith(".py")):
        names.setdefault(folder, {})[name.partition(".")[0]] = name
    prefix = env.get("PYTHONPYCACHEPREFIX")
    for folder, by_stem in names.items():
        cached_in = Path(prefix, *top.parts[1:], folder) if prefix else top / folder / "__pycache__"
        for cached in cached_in.glob("*.pyc"):
            if name := by_stem.get(cached.name.partition(".")[0], ""):
                yield os.path.join(top, folder, name), str(cached)
