"""`do-until sprint`."""

import argparse
import os
from typing import Any

from pytest_until.options import INSIDE_TURN, OPTIONS

# Each flag, and its name among the settings.
FLAGS = {"max-iterations": "max"} | {
    name: name
    for name in (
        "focus",
        "backlog",
        "branch",
        "agent",
        "model",
        "reviewer",
        "reviewer-model",
        "budget",
        "yes",
    )
}
ABOUT = (
    "Work until a deadline, or until a backlog is done. Each turn becomes a verified commit, or is undone. "
    "`touch .sprint/STOP` ends it after the current turn. Nothing is pushed."
)


def add_commands(commands: Any) -> None:
    parser = commands.add_parser(
        "sprint", help="improve the project until a deadline, a verified commit at a time", description=ABOUT
    )
    meaning = "06:00, 6am, 2h, 1h30m or an ISO date; then any NAME=value, such as MAX_BUDGET_USD=5"
    parser.add_argument("words", metavar="DEADLINE", nargs="*", help=meaning)
    for flag, key in FLAGS.items():
        parser.add_argument(f"--{flag}", dest=key, **OPTIONS[f"--until-{key}"])
    parser.add_argument("--background", action="store_true", help="detach, and outlive this terminal")
    parser.add_argument("--plan", action="store_true", help="show the plan and its cost; start nothing")
    parser.set_defaults(run=_sprint)


def _sprint(args: argparse.Namespace) -> int:
    from pytest_until.frontends.sprint import background, night, variables
    from pytest_until.model import UsageError
    from pytest_until.request import Request

    assigned = dict(word.split("=", 1) for word in args.words if "=" in word)
    for name in assigned.keys() - variables.NAMES:
        raise UsageError(f"there is no sprint variable {name}; there are {', '.join(variables.NAMES)}")
    given = {key: value for key in FLAGS.values() if (value := getattr(args, key)) is not None}
    deadline = " ".join(word for word in args.words if "=" not in word)
    request = Request.make({"until": deadline, **given}, env={**os.environ, **assigned})
    if (inside := request.env.get(INSIDE_TURN)) and request.cwd.is_relative_to(inside):
        raise UsageError("a loop is already running here, and this is one of its turns")
    if args.plan or args.background:
        flags = [f"--{flag}={given[key]}" for flag, key in FLAGS.items() if key in given and key != "yes"]
        return background.run(request, flags, only_plan=args.plan)
    return night.run(request)
