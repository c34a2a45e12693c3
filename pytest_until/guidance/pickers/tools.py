"""Find the project's own tools and files, and run the one on the other without leaving a trace."""

import hashlib
import json
import os
import shutil
import tempfile
import tomllib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from pytest_until.model import CannotCheck, Lab, Place
from pytest_until.request import reader
from pytest_until.support import process
from pytest_until.support.masking import clip

TIMEOUT_S = 900
NOT_THE_PRODUCT = {"benchmarks", "doc", "docs", "examples", "migrations", "_vendor", "vendor"}
BUILD_SCRIPTS = {"setup.py", "noxfile.py", "versioneer.py"}
FIND_MODULE = "import importlib.util, sys; sys.exit(importlib.util.find_spec(sys.argv[1]) is None)"

T = TypeVar("T")
_modules: dict[tuple[str, str], bool] = {}


def files(lab: Lab, place: Place) -> list[str]:
    return sorted(path for path in {*lab.files(), *lab.changed()} if (place.root / path).is_file())


def python_files(lab: Lab, place: Place) -> list[str]:
    return [path for path in files(lab, place) if path.endswith(".py")]


def source_files(lab: Lab, place: Place) -> list[str]:
    """List the product's own modules: no tests, examples or build scripts."""
    return [path for path in python_files(lab, place) if _is_product(path) and not lab.is_oracle(path)]


def _is_product(path: str) -> bool:
    return path not in BUILD_SCRIPTS and NOT_THE_PRODUCT.isdisjoint(PurePosixPath(path).parts)


def text(place: Place, path: str) -> str:
    return reader(place.root)(path) or ""


def configures(place: Place, tool: str) -> bool:
    with suppress(tomllib.TOMLDecodeError):
        return tool in tomllib.loads(text(place, "pyproject.toml")).get("tool", {})
    return False


def has_module(lab: Lab, name: str) -> bool:
    if (lab.python, name) not in _modules:
        argv = [lab.python, "-c", FIND_MODULE, name]
        found = process.run(argv, cwd=workbench(), env=lab.here.env, timeout_s=TIMEOUT_S)
        _modules[lab.python, name] = found.status == 0
    return _modules[lab.python, name]


def program(lab: Lab, name: str) -> str | None:
    """Prefer the copy in the project's environment to one on the PATH."""
    folders = [os.path.dirname(lab.python), lab.here.env.get("PATH", os.defpath)]
    return shutil.which(name, path=os.pathsep.join(folders))


def run(lab: Lab, place: Place, name: str, *args: str) -> str:
    """Return what a linter printed. Like all of them, it exits 1 when it found something."""
    argv = [program(lab, name) or name, *args]
    ended = process.run(argv, cwd=place.root, env=place.env, timeout_s=TIMEOUT_S, split_stderr=True)
    if ended.cut_short or ended.status not in (0, 1):
        raise CannotCheck(f"{name} could not run: {clip((ended.stderr + ended.output).strip(), 600)}")
    return ended.output


def report(lab: Lab, place: Place, name: str, *args: str) -> Any:
    """Return the JSON that a linter writes to the file that `{report}` stands for."""
    file = fresh_folder("report") / "report.json"
    run(lab, place, name, *(arg.replace("{report}", str(file)) for arg in args))
    try:
        return json.loads(file.read_bytes())
    except (OSError, ValueError) as cause:
        raise CannotCheck(f"{name} wrote no report: {cause}") from None


def with_env(place: Place, separator: str, **additions: str) -> Place:
    """Return the place with text added to the end of some variables."""
    joined = {k: separator.join(filter(None, (place.env.get(k), v))) for k, v in additions.items()}
    return Place(place.root, {**place.env, **joined})


def remembered(measure: Callable[[Lab, Place], T]) -> Callable[[Lab, Place], T]:
    """Measure a tree once: what one iteration leaves is where the next begins."""
    known: dict[bytes, T] = {}  # the two trees that were asked for last, the latest at the end

    @wraps(measure)
    def lookup(lab: Lab, place: Place) -> T:
        key = _digest(lab.here.root, place.root, files(lab, place))
        known[key] = known.pop(key) if key in known else measure(lab, place)
        for old in list(known)[:-2]:
            del known[old]
        return known[key]

    return lookup


def _digest(project: Path, root: Path, paths: Sequence[str]) -> bytes:
    digest = hashlib.sha256(bytes(project))
    for path in paths:
        with (root / path).open("rb") as file:
            digest.update(os.fsencode(path) + hashlib.file_digest(file, "sha256").digest())
    return digest.digest()


def workbench() -> Path:
    """Return a folder outside the project, for the tools' caches and reports."""
    return Path(_workbench().name)


@cache
def _workbench() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="pytest-until-tools-", ignore_cleanup_errors=True)


def fresh_folder(name: str) -> Path:
    folder = workbench() / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder
