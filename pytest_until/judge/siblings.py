"""Changes outside the project's root: guarded by their own project's tests, or else left to a person."""

import os
from collections.abc import Iterator

from pytest_until.checks import other_projects
from pytest_until.checks.layout import MANIFESTS
from pytest_until.checks.runner import CheckRunner
from pytest_until.judge.baseline import same_failure
from pytest_until.judge.oracle import Oracle
from pytest_until.model import Objection
from pytest_until.support.nodeids import matches

PROJECT_FILES = (*MANIFESTS, "pytest.ini", "pytest.toml", "tox.ini")
WORKSPACE_LOCKS = ("uv.lock", "poetry.lock", "pdm.lock")
UNGUARDED = "This file is outside the project, and no test of its own project vouches for the change."
MOST_NAMED = 5


def objections(runner: CheckRunner, oracle: Oracle, tree: str) -> Iterator[Objection]:
    projects: dict[str, list[str]] = {}
    for path, change in runner.trees.diff(oracle.start, tree).items():
        is_our_lock = path.replace("../", "") in WORKSPACE_LOCKS
        if not path.startswith("../") or is_our_lock or matches(path, runner.settings.allow):
            continue
        role = oracle.role(path)
        if role == "config" or (change.old and role != "source"):
            message = "This file gives another project's checks their meaning, and was changed or deleted."
            yield Objection(message, path, changes_a_test=True)
        else:
            projects.setdefault(_project_of(runner, oracle.start, path), []).append(path)
    for project, paths in projects.items():
        if not project:
            yield from (Objection(UNGUARDED, path) for path in paths)
        else:
            yield from _guard(runner, project, paths, oracle.start, tree)


def _project_of(runner: CheckRunner, start: str, path: str) -> str:
    """Return the nearest folder that has a project's files, from our root; "" if there is none."""
    repository, folder = runner.trees.repository, runner.trees.repository.from_top(path)
    while folder:
        folder = os.path.dirname(folder)
        names = (repository.from_root(os.path.join(folder, name)) for name in PROJECT_FILES)
        if any(runner.trees.content(start, name) is not None for name in names):
            return repository.from_root(folder or ".")
    return ""


def _guard(runner: CheckRunner, project: str, paths: list[str], start: str, tree: str) -> Iterator[Objection]:
    now, before = (other_projects.run_tests(runner, project, version) for version in (tree, start))
    # With an editable install, the start may have been run with the new code. Then it excuses nothing.
    old = {} if before.facts.strays else before.results
    worse = [
        name
        for name, result in now.results.items()
        if result.status == "failed"
        and not (name in old and old[name].status == "failed" and same_failure(old[name], result))
    ]
    passed = {name for name, result in now.results.items() if result.status == "passed"}
    worse += [
        name for name, result in before.results.items() if result.status == "passed" and name not in passed
    ]
    for name in list(dict.fromkeys(worse))[:MOST_NAMED]:
        why = now.results[name].message.partition("\n")[0] if name in now.results else "it no longer runs"
        yield Objection(f"In the project {project}, {name} does not pass with this change: {why}", paths[0])
    if not (worse or passed):
        yield from (Objection(UNGUARDED, path) for path in paths)
