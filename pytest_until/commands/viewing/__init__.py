"""`do-until status`, `watch` and `report-html`: look at a run from outside it."""

import argparse
from pathlib import Path


def add_commands(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    status = subparsers.add_parser("status", help="show running loops, or how the last run here ended")
    status.set_defaults(run=_status)

    watch = subparsers.add_parser("watch", help="follow a running loop or sprint")
    watch.add_argument("-v", "--verbose", action="count", default=0, help="show more of each turn")
    watch.add_argument("-q", "--quiet", action="count", default=0, help="show less")
    watch.set_defaults(run=_watch)

    report = subparsers.add_parser("report-html", help="write the report of a run")
    report.add_argument("-o", "--output", type=Path, metavar="PATH", help="default: beside the run's journal")
    report.add_argument("--markdown", action="store_true", help="print a summary for a pull request instead")
    report.set_defaults(run=_report)

    for parser in (watch, report):
        meaning = "a run's name, journal or folder, or a project's folder; default: this project's latest run"
        parser.add_argument("which", nargs="?", metavar="RUN", help=meaning)


def _status(args: argparse.Namespace) -> int:
    from pytest_until.commands.viewing.commands import status

    return status()


def _watch(args: argparse.Namespace) -> int:
    from pytest_until.commands.viewing.commands import watch

    return watch(args.which, args.verbose - args.quiet)


def _report(args: argparse.Namespace) -> int:
    from pytest_until.commands.viewing.commands import report

    return report(args.which, args.output, as_markdown=args.markdown)
