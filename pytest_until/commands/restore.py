"""`do-until restore`: list the saved attempts, or bring one back."""

import argparse
import os
import time
from pathlib import Path
from typing import Any


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("restore", help="list the saved attempts, or bring one back")
    parser.add_argument(
        "name", nargs="?", help="a name from the list; `turn-2` or `2` means the latest run's"
    )
    parser.set_defaults(run=_restore)


def _restore(args: argparse.Namespace) -> int:
    from pytest_until.frontends.run import Run
    from pytest_until.request import Request, find_root
    from pytest_until.support.masking import printable
    from pytest_until.workspace import attempts
    from pytest_until.workspace.lock import locked

    cwd = Path.cwd()
    with Run(Request(find_root(cwd), cwd, "", dict(os.environ)), "converge") as run:
        saved = attempts.listed(run.repository)
        if not args.name:
            for attempt in (attempt for attempt in saved if not attempt.name.endswith("/end")):
                when = time.strftime("%Y-%m-%d %H:%M", time.localtime(attempt.time))
                print(f"{attempt.name}  {when}  {printable(attempt.summary)}")
            print("`do-until restore NAME` brings one back." if saved else "Nothing is saved here.")
            return 0
        wanted = attempts.find(run.repository, args.name)
        run.exits.enter_context(locked(run.repository.top))
        # An ignored file that stands in the way must be saved too.
        run.snapshots.take()
        run.snapshots.include(run.trees.files(wanted.tree))
        current = run.snapshots.take()
        # What the user did after the run stays, wherever it does not clash with the attempt.
        of_the_run = {attempt.name: attempt.tree for attempt in saved if attempt.run == wanted.run}
        end = of_the_run.get(f"{wanted.run}/end", current)
        # The user may have gone on from another of its trees, after an earlier restore.
        end = min([end, *of_the_run.values()], key=lambda tree: len(run.trees.diff(tree, current)))
        tree, clashes = run.trees.merge(end, wanted.tree, current)
        if tree == current:
            print(f"The tree already has {wanted.name}.")
            return 0
        before = run.save("before-restore", current, f"before restoring {wanted.name}", users_own=True)
        run.snapshots.restore(tree)
        print(printable(f"Restored {wanted.name}: {', '.join(run.trees.diff(current, tree))}"))
        if clashes:
            print(printable(f"It replaced later edits to {', '.join(clashes)}."))
        print(f"`do-until restore {before}` goes back to the tree as it just was.")
        return 0
