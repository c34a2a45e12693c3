"""`do-until accept` and `do-until reject`."""

import argparse
from typing import Any

ABOUT = (
    "A run that is interrupted, or that ends as needs-review, leaves its change in the tree, "
    "and the next run judges that change against the old start. "
)


def add_commands(commands: Any) -> None:
    for name, help, more in (
        (
            "accept",
            "keep the work that a run left unverified",
            "This ends that: the next run starts from the tree as it is.",
        ),
        (
            "reject",
            "take that work out of the tree",
            "This saves the tree, and takes the change out. Your later edits stay.",
        ),
    ):
        commands.add_parser(name, help=help, description=ABOUT + more).set_defaults(
            run=_decide, decision=name
        )


def _decide(args: argparse.Namespace) -> int:
    from pytest_until.frontends.stop_hook.session import active_around
    from pytest_until.loop import resolving
    from pytest_until.model import UsageError
    from pytest_until.request import Request
    from pytest_until.support.masking import printable

    request = Request.make(python="")
    if session := active_around(request.root):
        raise UsageError(
            f"a conversation's loop is active here, so its work is not finished; "
            f"`do-until cancel --session {session.id}` ends it"
        )
    print(printable(getattr(resolving, args.decision)(request)))
    return 0
