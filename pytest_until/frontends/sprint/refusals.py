"""Why work that the judge accepts may still not become a commit."""

import re
from collections.abc import Collection

from pytest_until.guidance.pickers import guards
from pytest_until.loop.loop import Loop
from pytest_until.model import command_of
from pytest_until.report import words
from pytest_until.support.nodeids import matches
from pytest_until.workspace.committer import Committer, secret_in
from pytest_until.workspace.trees import name_in_code

WORD = re.compile(r"[\w./-]+")
CONFIGURATION = (".toml", ".cfg", ".ini")


def first(loop: Loop, committer: Committer, paths: Collection[str], users_files: Collection[str]) -> str:
    """Return a reason against committing these paths of the last verdict's tree. Cheap ones go first."""
    run, start = loop.run, loop.checkpoint.start
    tree = run.trees.taking(start, loop.verdict.tree, paths)
    if paths and any(turn.commit and turn.tree == loop.verdict.tree for turn in run.history.turns):
        return "it only goes back to an earlier tree"
    if path := secret_in(run.workspace, run.mask, start, tree):
        return f"it writes a secret into {path}, which a commit would publish"
    return (
        _redefines_a_check(loop, paths)
        or _cannot_be_committed(loop, committer, paths)
        or _leans_on(loop, tree, users_files)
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
    workspace = loop.workspace
    for path in loop.run.trees.diff(loop.checkpoint.start, loop.verdict.tree):
        if workspace.repository.from_top(path) in workspace.snapshots.ignored:
            return f"the tests load {path}, which git ignores, so a commit would not hold it"
    nested = next(filter(committer.is_nested, paths), "")
    return nested and f"{nested} lies in a repository of its own, where a sprint cannot commit"


def _leans_on(loop: Loop, tree: str, users_files: Collection[str]) -> str:
    """Name a check that fails without the user's files that the change mentions."""
    lines = loop.run.trees.patch(loop.checkpoint.start, tree).split("\n")
    added = "\n".join(line for line in lines if line.startswith("+") and not line.startswith("+++ "))
    named = sorted(path for path in users_files if _is_named(path, added))
    check = named and loop.judge.fails_without(named, loop.checkpoint)
    return f"{check} fails without {words.some(named, 3)}, which a commit would not hold" if check else ""


def _is_named(path: str, text: str) -> bool:
    name = name_in_code(path)
    return name in text and bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text))
