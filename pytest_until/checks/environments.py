"""Select the project's environment, or one in which a copy can install without touching the user's."""

import os
import shutil
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pytest_until.model import CannotCheck, Place
from pytest_until.options import INSIDE_TURN
from pytest_until.support import layering, process

OWN_PYTHON = "PYTEST_UNTIL_PYTHON"  # names a copy's interpreter
PATIENCE_S = 60
# Run by the project's interpreter. It leaves a list of that one's package folders.
MAKE = """
import pathlib, sys, venv
venv.create(sys.argv[1], symlinks=True)
pathlib.Path(sys.argv[1], "below").write_text("\\0".join(p for p in sys.path if p.endswith("-packages")))
"""
FORWARDER = "import runpy\nrunpy.run_path({!a}, run_name='__main__')\n"


def activated(env: Mapping[str, str], python: str) -> dict[str, str]:
    """Return `env` with the programs of this interpreter's environment on PATH, if they are not yet."""
    programs, path = Path(python).parent, env.get("PATH", os.defpath)
    is_environment = any((programs.parent / sign).exists() for sign in ("pyvenv.cfg", "conda-meta"))
    if not is_environment or str(programs) in path.split(os.pathsep):
        return dict(env)
    return {**env, "PATH": f"{programs}{os.pathsep}{path}"}


def layered(folder: Path, python: str, env: Mapping[str, str]) -> Path:
    """Make an environment that sees the packages of `python`, and return its interpreter."""
    own, below = folder / "bin/python", Path(python).parent
    if not any(folder.glob(f"lib/*/site-packages/{layering.PTH_FILE}")) or not own.exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True, exist_ok=True)
        made = process.run([python, "-c", MAKE, str(folder)], cwd=folder, env=env, timeout_s=PATIENCE_S)
        if made.status:
            raise CannotCheck(f"cannot make an environment for a copy of the project: {made.output[-500:]}")
        text = layering.pth_text(filter(None, (folder / "below").read_text().split("\0")))
        (next(folder.glob("lib/*/site-packages")) / layering.PTH_FILE).write_text(text)
        _forward_scripts(below, own)
    return own


def of_a_copy(root: Path, identity: Path, python: Path | None, env: Mapping[str, str]) -> Place:
    """Add the variables that give a copy its own test database and, with `python`, its own packages."""
    # pytest-django adds this to the name of its test database.
    own = {INSIDE_TURN: str(root), "TOX_PARALLEL_ENV": f"until_{zlib.crc32(os.fsencode(identity)):08x}"}
    if python:
        own |= {
            OWN_PYTHON: str(python),
            "VIRTUAL_ENV": str(python.parents[1]),
            "UV_PROJECT_ENVIRONMENT": str(python.parents[1]),
            "PATH": os.pathsep.join([str(python.parent), env.get("PATH", os.defpath)]),
        }
    else:
        own["UV_NO_SYNC"] = "1"
    return Place(root, {**env, **own})


def _forward_scripts(below: Path, own: Path) -> None:
    """Make scripts such as `pip` run with the interpreter `own`, and so install into its environment."""
    for script in below.iterdir():
        with suppress(OSError), script.open("rb") as file:
            head = file.read(1000)
            if head.startswith(b"#!") and os.fsencode(below / "python") in head:
                with own.with_name(script.name).open("x") as forwarder:
                    forwarder.write(layering.script(own, FORWARDER.format(str(script))))
                own.with_name(script.name).chmod(0o755)


def extended(place: Place, separator: str, **additions: str) -> Place:
    """Return the place with text added to the end of some variables."""
    joined = {k: separator.join(filter(None, (place.env.get(k), v))) for k, v in additions.items()}
    return Place(place.root, {**place.env, **joined})


def with_plugins(place: Place, folder: Path, plugins: Mapping[str, Path]) -> Place:
    """Copy each file into `folder` under its module's name, and return the place where pytest loads them."""
    for module, file in plugins.items():
        shutil.copy(file, folder / f"{module}.py")
    place = extended(place, ",", PYTEST_PLUGINS=",".join(plugins))
    return extended(place, os.pathsep, PYTHONPATH=str(folder))
