"""Find the project's own tools and files, and run the one on the other without leaving a trace."""

import hashlib
import json
import shlex
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from pytest_until.checks import linters
from pytest_until.interpreter import module_probe
from pytest_until.journal import write_atomically
from pytest_until.model import CannotCheck, Lab, Place
from pytest_until.support import process, source
from pytest_until.support.masking import clip, printable

TIMEOUT_S = 900
FORMAT = 1  # of what is stored in the cache
PROSE = (".md", ".rst")
NOT_THE_PRODUCT = {"benchmarks", "doc", "docs", "examples", "migrations", "_vendor", "vendor"}
BUILD_SCRIPTS = {"setup.py", "noxfile.py", "versioneer.py"}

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
    """Return a file's text, or "" if it is not there."""
    file = place.root / path
    return source.decode(file.read_bytes()) if file.is_file() else ""


def has_module(lab: Lab, name: str) -> bool:
    if (lab.python, name) not in _modules:
        argv = module_probe(lab.python, name)
        found = process.run(argv, cwd=workbench(), env=lab.here.env, timeout_s=TIMEOUT_S)
        _modules[lab.python, name] = found.status == 0
    return _modules[lab.python, name]


def program(lab: Lab, name: str) -> str | None:
    return linters.program(name, lab.python, lab.here.env)


def linters_of(lab: Lab) -> dict[str, linters.Use]:
    """Return by name the linters and type checkers that the kept tree uses, and that are installed."""
    return {use.check.name: use for use in linters.used(lab.kept().root) if program(lab, use.program)}


def run(lab: Lab, place: Place, name: str, *args: str) -> str:
    """Return what a linter printed. It exits 1 when it found something, and with more when it cannot run."""
    status, output = attempt(lab, place, name, *args)
    if status not in (0, 1):
        raise CannotCheck(f"{name} could not run: {clip(output.strip(), 600)}")
    return output


def attempt(lab: Lab, place: Place, name: str, *args: str) -> tuple[int, str]:
    """Return a linter's exit status and all that it printed, however long."""
    file = fresh_folder("output") / "output"
    command = f"{shlex.join([program(lab, name) or name, *args])} > {shlex.quote(str(file))} 2>&1"
    plain = {"NO_COLOR": "1", "RUFF_NO_CACHE": "true", "RUFF_OUTPUT_FORMAT": "concise"}
    env = {**place.env, **plain, "MYPY_CACHE_DIR": str(workbench() / f"mypy-{digest(str(place.root))}")}
    ended = process.run(process.shell(command), cwd=place.root, env=env, timeout_s=TIMEOUT_S)
    if ended.cut_short:
        raise CannotCheck(f"{name} did not end within {TIMEOUT_S} s")
    return ended.status, printable(file.read_text(errors="replace"))


def report(lab: Lab, place: Place, name: str, *args: str) -> Any:
    """Return the JSON that a linter writes to the file that `{report}` stands for."""
    file = fresh_folder("report") / "report.json"
    run(lab, place, name, *(arg.replace("{report}", str(file)) for arg in args))
    try:
        return json.loads(file.read_bytes())
    except (OSError, ValueError) as cause:
        raise CannotCheck(f"{name} wrote no report: {cause}") from None


def remembered(measure: Callable[[Lab, Place], T]) -> Callable[[Lab, Place], T]:
    """Measure a tree once: what one turn leaves is where the next begins."""
    known: dict[str, T] = {}  # the two trees that were asked for last, the latest at the end

    @wraps(measure)
    def lookup(lab: Lab, place: Place) -> T:
        key = digest(str(lab.here.root), digests(lab, place))
        known[key] = known.pop(key) if key in known else measure(lab, place)
        for old in list(known)[:-2]:
            del known[old]
        return known[key]

    return lookup


def digests(lab: Lab, place: Place) -> dict[str, str]:
    """Return a digest of each file that can change a measure."""
    found = {}
    for path in files(lab, place):
        if not path.endswith(PROSE):
            with (place.root / path).open("rb") as file:
                found[path] = hashlib.file_digest(file, "sha256").hexdigest()[:16]
    return found


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def load(lab: Lab, name: str) -> dict[str, Any]:
    """Return what `store` kept, in this command or an earlier one. What cannot be read is measured again."""
    with suppress(OSError, ValueError):
        return dict(json.loads((lab.cache / f"{name}.v{FORMAT}.json").read_bytes()))
    return {}


def store(lab: Lab, name: str, value: dict[str, Any]) -> None:
    with suppress(OSError):  # it would only have saved time
        write_atomically(lab.cache / f"{name}.v{FORMAT}.json", json.dumps(value, separators=(",", ":")))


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
