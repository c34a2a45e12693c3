"""`do-until init`: propose checks from the tools that a project already uses."""

import argparse


def add_commands(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = subparsers.add_parser("init", help="propose this project's [tool.pytest-until] checks")
    parser.add_argument("--write", action="store_true", help="add the proposal to pyproject.toml")
    parser.set_defaults(run=_init)


def _init(args: argparse.Namespace) -> int:
    from pytest_until.commands.init.proposal import propose

    propose(write=args.write)
    return 0
