"""`do-until diff`, `accept`, `reject` and `restore`."""

import argparse
import sys
import time
from typing import Any

DIFF = (
    "Print a saved change as a patch, for `git apply` at the top of the repository."
    " By default it is the work that waits."
)
ACCEPT = (
    "Merge the work that waits into your tree, uncommitted. If it clashes with your own edits, nothing is"
    " written, and it goes on waiting. Work that was done in place is in your tree already, and stays."
)
REJECT = (
    "Drop the work that waits. It stays saved, and `do-until restore` lists it."
    " Work that was done in place is taken out of your tree."
)
RESTORE = (
    "With no NAME, list the saved changes. With one, save the files that it touches, and merge it into your"
    " tree. Your own edits stay, unless they clash."
)
NAME = "from `do-until restore`; `turn-2` or `2` is the latest run's"


def add_commands(commands: Any) -> None:
    diff = commands.add_parser("diff", help="print the work that waits, as a patch", description=DIFF)
    diff.add_argument("name", nargs="?", metavar="NAME", help=NAME)
    diff.set_defaults(run=_diff)
    accept = commands.add_parser("accept", help="land the work that waits", description=ACCEPT)
    accept.set_defaults(run=_decide, decision="accept")
    reject = commands.add_parser("reject", help="drop the work that waits", description=REJECT)
    reject.set_defaults(run=_decide, decision="reject")
    restore = commands.add_parser(
        "restore",
        help="list the saved changes, or bring one back",
        description=RESTORE,
        usage="do-until restore [NAME [-- PATH ...]]",
    )
    restore.add_argument("name", nargs="?", metavar="NAME", help=NAME)
    restore.add_argument(
        "paths", nargs="*", metavar="PATH", help="bring back only these files or folders, whole"
    )
    restore.set_defaults(run=_restore)


def _diff(args: argparse.Namespace) -> int:
    from pytest_until.frontends import deciding
    from pytest_until.request import Request
    from pytest_until.support.masking import printable

    patch = deciding.diff(Request.make(python=""), args.name)
    if patch is None:
        print(deciding.NOTHING, file=sys.stderr)
    elif sys.stdout.isatty():
        print(printable(patch.decode(errors="replace")), end="")
    else:
        sys.stdout.buffer.write(patch)
    return 0


def _decide(args: argparse.Namespace) -> int:
    from pytest_until.frontends import deciding
    from pytest_until.request import Request
    from pytest_until.support.masking import printable

    decide = deciding.accept if args.decision == "accept" else deciding.reject
    answer = decide(Request.make(python=""))
    print(printable(answer.text))
    return answer.status


def _restore(args: argparse.Namespace) -> int:
    from pytest_until.frontends import deciding
    from pytest_until.request import Request
    from pytest_until.support.masking import printable

    request = Request.make(python="")
    if args.name:
        answer = deciding.restore(request, args.name, args.paths)
        print(printable(answer.text))
        return answer.status
    with deciding.opened(request) as users:
        everything = deciding.listed(users)
    for each in everything:
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(each.time))
        print(f"{each.name}  {when}  {printable(each.summary)}")
    print("`do-until restore NAME` brings one back." if everything else "Nothing is saved here.")
    return 0
