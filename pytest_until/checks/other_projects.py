"""Run the pytest tests of another project in the same repository."""

import os
from dataclasses import replace
from pathlib import Path

from pytest_until.checks import layout
from pytest_until.checks.clock import Clock
from pytest_until.checks.environments import OWN_PYTHON
from pytest_until.checks.launcher import Launcher
from pytest_until.checks.records import SuiteRun
from pytest_until.checks.runner import CheckRunner
from pytest_until.checks.suite import Order, Suite
from pytest_until.interpreter import find_python
from pytest_until.model import Place

WHOLE_SUITE = {"goal": "all", "typed_keyword": False, "guards": None, "ignore": (), "junit": ""}


def run_tests(runner: CheckRunner, project: str, tree: str) -> SuiteRun:
    """Run them in a copy of `tree`, with that project's own interpreter. `project` is from our root."""
    repository, checkouts = runner.trees.repository, runner.checkouts
    copy, root = runner.place("trial", tree), Path(os.path.normpath(repository.root / project))
    inside = f"{os.path.relpath(root, repository.top)}/".removeprefix("./")
    files = map(repository.from_top, runner.trees.files(tree))
    packages = layout.packages(path.removeprefix(inside) for path in files if path.startswith(inside))
    python = find_python(root, runner.request.env)
    request = replace(runner.request, root=root, cwd=root, python=python, pytest_args=())
    where = {"packages": packages, "up_to_top": os.path.relpath(repository.top, root)}
    launcher = Launcher(request, (), checkouts.folder, checkouts.folder / "other-projects")
    scope, clock = {**runner.suite.scope, **WHOLE_SUITE, **where}, Clock(runner.clock.given)
    suite = Suite(launcher, Place(root, runner.here.env), clock, scope, runner.journal)
    env = checkouts.importing(copy, [f"{project}/{folder}" for folder in layout.import_roots(packages)]).env
    env = {name: value for name, value in env.items() if name != OWN_PYTHON}
    with checkouts.one_at_a_time:
        return suite.run(Place(Path(os.path.normpath(copy.root / project)), env), Order())
