"""`do-until run`, `continue` and `gate`: `--until` and `--until-gate`, with the project's own Python."""

import argparse
from functools import partial
from typing import Any

from pytest_until.frontends import launch
from pytest_until.options import OPTIONS

RUN = (
    "Run a coding agent until the checks pass, as `pytest --until` does. The project's own environment needs"
    " pytest, and not pytest-until. Test paths and node ids choose the goal; pytest's options reach every "
    "run. With a deadline (06:00, 2h), or with --until-backlog, it is a sprint."
)
GATE = (
    "Judge this tree once, with no agent. Every check must pass. With REF, such as origin/main, no test of "
    "the merge base may be lost or changed in meaning either, and the settings are those of that base. Exits"
    " 0 if verified, 1 if not, 3 if the checks could not run, 4 on wrong use, and 5 with nothing to check."
)
CONTINUE = (
    "Put the work that waits on top of your tree, in the copy, and go on with its task and options. TEXT is a"
    " further instruction. All of the work is judged again."
)
USAGE = {
    "run": ("run [DEADLINE] [options] [pytest's options and paths]", RUN),
    "continue": ("continue [TEXT] [options]", CONTINUE),
    "gate": ("gate [REF] [options] [pytest's options and paths]", GATE),
}
GATE_OPTIONS = (
    "tolerate",
    "allow",
    "check",
    "holdout",
    "guard",
    "reviewer",
    "reviewer-model",
    "task",
    "json",
    "html",
)


def add_commands(commands: Any) -> None:
    for name, help in (
        ("run", "run an agent until the checks pass, as `pytest --until` does"),
        ("continue", "go on with the work that waits"),
        ("gate", "judge this tree once, as `pytest --until-gate` does"),
    ):
        # With no dash among its prefixes, every option reaches `words` as it was typed.
        parser = commands.add_parser(name, help=help, prefix_chars="+", add_help=False)
        parser.add_argument("words", nargs=argparse.REMAINDER)
        parser.set_defaults(run=partial(_start, name))


def _start(command: str, args: argparse.Namespace) -> int:
    if not launch.STARTS_NOTHING.isdisjoint(args.words):
        _print_help(command)
        return 0
    if command == "continue":
        return launch.from_continue(args.words)
    return launch.from_command(["--until-gate" if command == "gate" else "--until", *args.words])


def _print_help(command: str) -> None:
    usage, description = USAGE[command]
    parser = argparse.ArgumentParser(usage=f"do-until {usage}", description=description)
    others = [name for name in OPTIONS if name not in ("--until", "--until-gate", "--until-tolerate")]
    for name in [f"--until-{name}" for name in GATE_OPTIONS] if command == "gate" else others:
        parser.add_argument(name, **OPTIONS[name])
    parser.print_help()
