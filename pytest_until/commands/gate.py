"""`do-until gate`: the gate, without pytest first loading plugins that the branch's addopts name."""

import argparse
from typing import Any

from pytest_until.frontends import launch


def add_commands(commands: Any) -> None:
    parser = commands.add_parser(
        "gate",
        help="judge this tree once, as `pytest --until-gate` does",
        usage="do-until gate [REF] [options and paths for pytest]",
        prefix_chars="+",  # so that every option reaches `words` as it was typed
        add_help=False,
    )
    parser.add_argument("words", nargs=argparse.REMAINDER)
    parser.set_defaults(run=lambda args: _gate(parser, args.words))


def _gate(parser: argparse.ArgumentParser, words: list[str]) -> int:
    if not launch.STARTS_NOTHING.isdisjoint(words):
        parser.print_usage()
        return 0
    return launch.start(*launch.split(["--until-gate", *words]))
