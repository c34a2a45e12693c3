"""Select the project's environment, or one in which a copy can install without touching the user's."""

import os
import shlex
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pytest_until.model import CannotCheck, Place
from pytest_until.support import process

OWN_PYTHON = "PYTEST_UNTIL_PYTHON"  # names a copy's interpreter
PATIENCE_S = 60
# Run by the project's interpreter. The .pth file is read last, so the new environment's packages win.
MAKE = """
import glob, site, sys, venv
venv.create(sys.argv[1], symlinks=True)
below = [path for path in sys.path if path.endswith("-packages")]
with open(glob.glob(glob.escape(sys.argv[1]) + "/lib/*/site-packages")[0] + "/zz_below.pth", "w") as file:
    file.write("".join(f"import site; site.addsitedir({path!a})\\n" for path in below))
"""
# Both a shell script and a Python one, so that a copy of a copy can forward it in turn.
FORWARDER = """#!/bin/sh
'''exec' {python} "$0" "$@"
' '''
import runpy
runpy.run_path({script!a}, run_name="__main__")
"""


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
    if not own.exists():
        folder.mkdir(parents=True, exist_ok=True)
        made = process.run([python, "-c", MAKE, str(folder)], cwd=folder, env=env, timeout_s=PATIENCE_S)
        if made.status:
            raise CannotCheck(f"cannot make an environment for a copy of the project: {made.output[-500:]}")
        _forward_scripts(below, own)
    return own


def selecting(python: Path, env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that lead the tests and the installers to this interpreter's environment."""
    return {
        OWN_PYTHON: str(python),
        "VIRTUAL_ENV": str(python.parents[1]),
        "UV_PROJECT_ENVIRONMENT": str(python.parents[1]),
        "PATH": os.pathsep.join([str(python.parent), env.get("PATH", os.defpath)]),
    }


def _forward_scripts(below: Path, own: Path) -> None:
    """Make scripts such as `pip` run with the interpreter `own`, and so install into its environment."""
    for script in below.iterdir():
        with suppress(OSError), script.open("rb") as file:
            head = file.read(1000)
            if head.startswith(b"#!") and os.fsencode(below / "python") in head:
                with own.with_name(script.name).open("x") as forwarder:
                    forwarder.write(FORWARDER.format(python=shlex.quote(str(own)), script=str(script)))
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
