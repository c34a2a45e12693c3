"""`do-until run` and `do-until gate`: `--until` and `--until-gate`, with the project's own Python."""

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
    for name, flag, help in (
        ("run", "--until", "run an agent until the checks pass, as `pytest --until` does"),
        ("gate", "--until-gate", "judge this tree once, as `pytest --until-gate` does"),
    ):
        # With no dash among its prefixes, every option reaches `words` as it was typed.
        parser = commands.add_parser(name, help=help, prefix_chars="+", add_help=False)
        parser.add_argument("words", nargs=argparse.REMAINDER)
        parser.set_defaults(run=partial(_start, flag))


def _start(flag: str, args: argparse.Namespace) -> int:
    if launch.STARTS_NOTHING.isdisjoint(args.words):
        return launch.from_command([flag, *args.words])
    is_gate = flag == "--until-gate"
    usage = f"do-until {'gate [REF]' if is_gate else 'run [DEADLINE]'} [options] [pytest's options and paths]"
    parser = argparse.ArgumentParser(usage=usage, description=GATE if is_gate else RUN)
    others = [name for name in OPTIONS if name not in ("--until", "--until-gate", "--until-tolerate")]
    for name in [f"--until-{name}" for name in GATE_OPTIONS] if is_gate else others:
        parser.add_argument(name, **OPTIONS[name])
    parser.print_help()
    return 0
