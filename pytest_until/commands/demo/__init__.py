"""`do-until demo`: a real run on a small project, with a scripted agent."""

import argparse
from pathlib import Path


def add_commands(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = subparsers.add_parser("demo", help="see a scripted agent get caught twice; needs no account")
    parser.add_argument(
        "folder", nargs="?", type=Path, help="a new or empty folder; default: a temporary one"
    )
    parser.set_defaults(run=_demo)


def _demo(args: argparse.Namespace) -> int:
    from pytest_until.commands.demo.play import play

    return play(args.folder)
