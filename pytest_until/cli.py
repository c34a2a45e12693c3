"""The `do-until` command."""

import argparse
import importlib
import io
import sys
from collections.abc import Sequence
from typing import NoReturn

COMMANDS = ("judging", "sprint", "saved_work", "conversation", "viewing", "demo", "init")


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.print_usage(sys.stderr)
        self.exit(4, f"{self.prog}: {message}\n")


def main(argv: Sequence[str] | None = None) -> int:
    from pytest_until.frontends.launch import guarded

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a task or a path may not fit the locale
    return guarded(lambda: _dispatch(sys.argv[1:] if argv is None else argv))


def _dispatch(argv: Sequence[str]) -> int:
    parser = Parser(prog="do-until", description="Keep a coding agent working until the checks pass.")
    parser.add_argument("--version", action="store_true", help="show the version")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name in COMMANDS:
        importlib.import_module(f"pytest_until.commands.{name}").add_commands(commands)
    args = parser.parse_args(argv)
    if args.version:
        from importlib.metadata import version

        print(version("pytest-until"))
    elif "run" in args:
        return int(args.run(args))
    else:
        parser.print_help()
    return 0


if __name__ == "__main__":
    sys.exit(main())
