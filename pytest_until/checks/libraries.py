"""Installed libraries: which there are, and which of their files were edited in place."""

import base64
import csv
import hashlib
import json
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from pytest_until.checks.layout import CODE

NOT_IN_ANY_PACKAGE = ("_virtualenv.py",)  # comes with a new environment
INSTALL_STAMPS = (".package-lock.json", ".modules.yaml", ".yarn-integrity", ".yarn-state.yml")


def folders(pythons: Iterable[str]) -> list[Path]:
    """Return the folders in which packages are installed for these interpreters."""
    prefixes = sorted({Path(python).parent.parent for python in pythons})
    return [folder for prefix in prefixes for folder in prefix.glob("lib/python*/*-packages")]


def installed(pythons: Iterable[str], env: Mapping[str, str]) -> list[str]:
    """List the packages, as "name version"."""
    given = map(Path, filter(None, env.get("PYTHONPATH", "").split(os.pathsep)))
    return sorted(
        {_name(info) for folder in (*folders(pythons), *given) for info in folder.glob("*.dist-info")}
    )


def own_packages(environment: Path, *, with_links: bool = False) -> list[str]:
    """List what is installed in a virtual environment or `node_modules` itself, as "name version".

    A stand-in has links to the user's packages, which count only `with_links`.
    """
    found = [_name(info) for info in environment.glob("lib/*/site-packages/*.dist-info")]
    if environment.name == "node_modules":
        for folder in (*environment.glob("[!.@]*"), *environment.glob("@*/*")):
            if with_links or not folder.is_symlink():
                with suppress(OSError, ValueError, LookupError, TypeError):
                    version = json.loads((folder / "package.json").read_bytes())["version"]
                    found.append(f"{folder.relative_to(environment)} {version}")
    return sorted(found)


def _name(info: Path) -> str:
    return info.stem.replace("-", " ", 1).replace("_", "-").lower()


def written_since(folder: Path, time_ns: int) -> Iterator[str]:
    """Find the code in a folder of libraries that was written after this time, past caches and links."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                if not entry.name.startswith((".", "__pycache__")) or entry.name == ".pnpm":
                    yield from written_since(Path(entry), time_ns)
            elif CODE.search(entry.name) and entry.stat(follow_symlinks=False).st_mtime_ns > time_ns:
                yield entry.path


def not_as_recorded(
    folder: Path, files: Collection[str], before: Collection[str], project: Path
) -> list[str]:
    """List those of these files whose content the RECORD of no package in the folder vouches for.

    One of the versions that were installed `before` vouches for nothing if it now comes from a local build
    outside the `project`.
    """
    doubtful = {os.path.relpath(file, folder): file for file in files if os.path.isfile(file)}
    for record in folder.glob("*.dist-info/RECORD") if doubtful else ():
        if _name(record.parent) in before and _is_built_elsewhere(record.parent, project):
            continue
        for row in csv.reader(record.read_text(encoding="utf-8", errors="replace").splitlines()):
            algorithm, _, recorded = "".join(row[1:2]).partition("=")
            if algorithm in hashlib.algorithms_guaranteed and row[0] in doubtful:
                digest = hashlib.new(algorithm, (folder / row[0]).read_bytes()).digest()
                if base64.urlsafe_b64encode(digest).rstrip(b"=").decode() == recorded:
                    del doubtful[row[0]]
    return sorted(file for name, file in doubtful.items() if name not in NOT_IN_ANY_PACKAGE)


def _is_built_elsewhere(info: Path, project: Path) -> bool:
    with suppress(OSError, ValueError, KeyError):
        origin = json.loads((info / "direct_url.json").read_bytes())
        is_ours = f"{origin['url']}/".startswith(f"{project.as_uri()}/")
        return origin["url"].startswith("file:") and not (
            is_ours or origin.get("dir_info", {}).get("editable")
        )
    return False


def edited_node_modules(folder: Path, since_ns: int) -> list[str]:
    """List the code that was written after npm, pnpm or yarn stamped the folder as installed."""
    stamps = [(folder / name).stat().st_mtime_ns for name in INSTALL_STAMPS if (folder / name).exists()]
    return sorted(written_since(folder, max([since_ns, *stamps]))) if stamps else []
