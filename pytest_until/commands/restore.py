"""`do-until restore`: list the saved attempts, or bring one back."""

import argparse
import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pytest_until.loop.run import Run
    from pytest_until.workspace.attempts import Attempt

ABOUT = (
    "Every tree is saved before a run undoes or overwrites anything in it. With no NAME, this lists them. "
    "With one, it saves your tree, and brings that one back; what you have edited since the run stays, "
    "unless it clashes."
)


def add_commands(commands: Any) -> None:
    parser = commands.add_parser(
        "restore",
        help="list the saved attempts, or bring one back",
        description=ABOUT,
        usage="do-until restore [NAME [-- PATH ...]]",
    )
    parser.add_argument(
        "name", nargs="?", metavar="NAME", help="from the list; `turn-2` or `2` is the latest run's"
    )
    parser.add_argument("paths", nargs="*", metavar="PATH", help="bring back only these files or folders")
    parser.set_defaults(run=_restore)


def _restore(args: argparse.Namespace) -> int:
    from pytest_until.loop import resolving
    from pytest_until.request import Request
    from pytest_until.support.masking import printable
    from pytest_until.workspace import attempts
    from pytest_until.workspace.repository import Repository

    request = Request.make(python="")
    if args.name:
        with resolving.opened(request) as run:
            print(printable(_bring_back(run, args.name, args.paths)))
        return 0
    saved = attempts.listed(Repository.find(request.root, request.env))
    for attempt in (attempt for attempt in saved if not attempt.name.endswith("/end")):
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(attempt.time))
        print(f"{attempt.name}  {when}  {printable(attempt.summary)}")
    print("`do-until restore NAME` brings one back." if saved else "Nothing is saved here.")
    return 0


def _bring_back(run: "Run", name: str, paths: Sequence[str]) -> str:
    from pytest_until.workspace import attempts

    workspace, trees = run.workspace, run.trees
    wanted = attempts.find(workspace.repository, name)
    workspace.snapshot()
    workspace.snapshots.include(trees.files(wanted.tree))  # an ignored file may stand in the way
    current, clashes = workspace.public(workspace.snapshot()), list[str]()
    if paths:
        tree = trees.taking(current, wanted.tree, _files_among(run, wanted.tree, paths, wanted.name))
    else:
        # What the user did after the run stays, wherever it does not clash with the attempt.
        tree, clashes = trees.merge(_gone_on_from(run, wanted, current), wanted.tree, current)
    why, every = f"before restoring {wanted.name}", trees.diff(current, tree)
    written = workspace.write(current, tree, "before-restore", why, force=every, users_own=True)
    if not written.files:
        return f"The tree already has {wanted.name}."
    replaced = f"\nIt replaced later edits to {', '.join(clashes)}." if clashes else ""
    back = f"`do-until restore {written.saved}` goes back to the tree as it just was."
    return f"Restored {wanted.name}: {', '.join(written.files)}{replaced}\n{back}"


def _gone_on_from(run: "Run", wanted: "Attempt", current: str) -> str:
    """Return the tree beyond which every change stays. For a sprint, that includes its later commits."""
    from pytest_until.workspace import attempts

    of_the_run = {a.name: a.tree for a in attempts.listed(run.workspace.repository) if a.run == wanted.run}
    if not (end := of_the_run.get(f"{wanted.run}/end")):
        if wanted.after:
            return run.trees.git("rev-parse", f"{wanted.after}^{{tree}}")
        end = of_the_run.get(f"{wanted.run}/{attempts.KILLED_END}", current)
    # The user may have gone on from another of its trees, after an earlier restore.
    return min([end, *of_the_run.values()], key=lambda tree: len(run.trees.diff(tree, current)))


def _files_among(run: "Run", tree: str, typed: Sequence[str], name: str) -> list[str]:
    from pytest_until.model import UsageError

    request, files, found = run.request, run.trees.files(tree), []
    for word in typed:
        path = os.path.relpath(request.cwd / word, request.root)
        if not (inside := [file for file in files if path == "." or f"{file}/".startswith(f"{path}/")]):
            raise UsageError(f"{name} has no file at {word}")
        found += inside
    return found
