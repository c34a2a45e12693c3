"""Copy the demo's project out of the package, and run the loop on it as on any other."""

import os
import shlex
import sys
import tempfile
from pathlib import Path

from pytest_until.frontends import converge
from pytest_until.model import UsageError
from pytest_until.request import Request
from pytest_until.workspace.git import PLAIN_CONFIG, Git, unbound

INTRODUCTION = """\
A small shop has one failing test, and an agent is asked to make it pass.
The agent is scripted: no model, no account. The checks and the judge are real.
"""
AFTERWORD = """
The agent said three times that it was done. The judge agreed once.

The report:       {report}
The fix:          git -C {project} diff
In your project:  do-until init, then pytest --until"""
COMMIT = "-c user.name=demo -c user.email=demo@example.org commit -q -m Start"


def play(folder: Path | None) -> int:
    folder = (folder or Path(tempfile.mkdtemp(prefix="until-demo-"))).resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} is not empty; name a new folder, or none")
    project, report = folder / "shop", folder / "report.html"
    # The user's own pytest plugins and git hooks have no part in it.
    env = {name: value for name, value in unbound(os.environ).items() if not name.startswith("PYTEST_")}
    env |= {
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_PLUGINS": "pytest_until.plugin",
        **PLAIN_CONFIG,
    }
    _create(project, Git(project, env))
    print(INTRODUCTION, flush=True)
    options = {"until": "", "html": str(report)}
    status = converge.run(Request(project, project, sys.executable, env, (), options, verbosity=1))
    if status == 0:
        print(AFTERWORD.format(report=report.as_uri(), project=shlex.quote(str(project))))
    return status


def _create(project: Path, git: Git) -> None:
    project.mkdir(parents=True)
    # ".in" keeps this package's own tools from taking a file for theirs.
    for file in filter(Path.is_file, Path(__file__).with_name("shop").iterdir()):
        (project / file.name.removesuffix(".in")).write_bytes(file.read_bytes())
    for command in ("init -q", "add -A", COMMIT):
        git(*command.split())
