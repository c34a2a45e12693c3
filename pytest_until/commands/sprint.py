"""`do-until sprint`."""

import argparse
import os
from pathlib import Path
from typing import Any

from pytest_until.options import INSIDE_TURN, OPTIONS

FLAGS = {"focus": "focus", "max-iterations": "max", "agent": "agent", "model": "model", "yes": "yes"}


def add_commands(commands: Any) -> None:
    parser = commands.add_parser(
        "sprint", help="improve the project until a deadline, a verified commit at a time"
    )
    parser.add_argument(
        "deadline", metavar="DEADLINE", nargs="+", help="06:00, 6am, 2h, 1h30m or an ISO date"
    )
    for flag, key in FLAGS.items():
        parser.add_argument(f"--{flag}", dest=key, **OPTIONS[f"--until-{key}"])
    parser.add_argument("--background", action="store_true", help="detach, and outlive this terminal")
    parser.add_argument("--plan", action="store_true", help="show the plan and its cost; start nothing")
    parser.set_defaults(run=_sprint)


def _sprint(args: argparse.Namespace) -> int:
    from pytest_until.frontends.sprint import background, loop
    from pytest_until.interpreter import find_python
    from pytest_until.model import UsageError
    from pytest_until.request import Request, find_root

    cwd, env = Path.cwd(), dict(os.environ)
    root = find_root(cwd)
    if env.get(INSIDE_TURN) == str(root):
        raise UsageError("a loop is already running here, and this is one of its turns")
    given = {key: value for key in FLAGS.values() if (value := getattr(args, key)) is not None}
    invocation = Request(
        root, cwd, find_python(root, env), env, options={"until": " ".join(args.deadline), **given}
    )
    if args.plan or args.background:
        flags = [f"--{flag}={given[key]}" for flag, key in FLAGS.items() if key in given and key != "yes"]
        return background.run(invocation, flags, only_plan=args.plan)
    return loop.run(invocation)
