"""Why work that the judge accepts may still not become a commit."""

import re
from collections.abc import Collection

from pytest_until.guidance.pickers import guards
from pytest_until.loop.loop import Loop
from pytest_until.model import command_of
from pytest_until.support.nodeids import matches
from pytest_until.workspace.committer import Committer, secret_in

WORD = re.compile(r"[\w./-]+")
CONFIGURATION = (".toml", ".cfg", ".ini")


def first(loop: Loop, committer: Committer) -> str:
    """Return a reason against committing the work that stands. Cheap ones go first."""
    run, paths = loop.run, list(loop.trees.diff(loop.base.tree, loop.work))
    if paths and any(turn.commit and turn.tree == loop.verdict.tree for turn in run.history.turns):
        return "it only goes back to an earlier tree"
    if path := secret_in(loop.trees, run.mask, loop.base.tree, loop.work):
        return f"it writes a secret into {path}, which a commit would publish"
    return (
        _redefines_a_check(loop, paths)
        or _cannot_be_committed(loop, committer, paths)
        or (guards.worse(loop.judge.lab(loop.checkpoint)) if paths else "")
    )


def _redefines_a_check(loop: Loop, paths: Collection[str]) -> str:
    """Name a changed check script. Once committed, it would be the oracle of every later turn."""
    commands = map(command_of, loop.run.runner.commands.checks)
    named = {word.removeprefix("./") for command in commands for word in WORD.findall(command)}
    for path in named.intersection(paths):
        role = loop.judge.oracle(loop.checkpoint).role(path)
        is_script = role == "config" and not path.endswith(CONFIGURATION)
        if is_script and not matches(path, loop.run.settings.allow):
            return f"it changes the check script {path}, which stays as the sprint found it"
    return ""


def _cannot_be_committed(loop: Loop, committer: Committer, paths: Collection[str]) -> str:
    users = loop.run.users
    for path in paths:
        if users.repository.from_top(path) in users.snapshots.ignored:
            return f"the tests load {path}, which git ignores, so a commit would not hold it"
    for path in committer.of_the_hooks(paths):
        if not matches(path, loop.run.settings.allow):
            return f"it changes the commit hook {path}, which stays as the sprint found it"
    return committer.obstacle(loop.base.commit, loop.base.committed, paths)
