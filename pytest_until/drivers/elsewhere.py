"""A copy of the project in which an agent can work while the user's tree stays the user's."""

from pathlib import Path

from pytest_until.checks.suite import Order
from pytest_until.drivers.run import Run
from pytest_until.model import Place
from pytest_until.workspace import runs
from pytest_until.workspace.repository import Repository
from pytest_until.workspace.snapshots import Snapshots
from pytest_until.workspace.trees import Trees


def learn_imports(run: Run, tree: str) -> None:
    """Find out by which paths a copy would still import the user's tree, so that later copies do not."""
    run.bench.tests(run.bench.place("trial", tree), Order(collect_only=True, rest="none", serial=True))


def work_tree(run: Run, name: str, tree: str) -> tuple[Place, Snapshots]:
    """Check `tree` out as a repository of its own, so that not even a kill leaves anything in the user's."""
    place = run.bench.place(name, tree)
    repository = Repository.find(place.root, place.env, run.repository.cache)
    folder = run.folder / runs.WORK / name / ".snapshots"
    return place, Snapshots(Trees(repository, folder, run.trees.objects))


def moved(path: Path, run: Run, place: Place) -> Path:
    """Return where a path of the user's tree is in the copy."""
    root = run.invocation.root
    return place.root / path.relative_to(root) if path.is_relative_to(root) else path
