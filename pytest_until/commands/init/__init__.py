"""`do-until init`: propose settings from the tools that a project already uses."""

import argparse

DESCRIPTION = """\
Read this project's files, and print the [tool.pytest-until] settings that fit it.
Run it anywhere in the project. Tools are taken from the project's own environment,
such as .venv, or else from PATH. Tests that pytest finds need no setting.

It proposes:
  checks          for the linters and type checkers in use; each is run once
  JUnit checks    for Django's `manage.py test`, tox, and package.json's test runner
  prepare         to rebuild extensions, sync a uv workspace or install node packages
  pytest = false  where other runners have all the tests

It runs no test, build or install, and leaves alone what is set already."""
EPILOG = """\
example:
  do-until init           # look
  do-until init --write   # add the settings
  do-until gate           # run every check once, with no agent"""


def add_commands(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = subparsers.add_parser(
        "init",
        help="propose this project's [tool.pytest-until] settings",
        description=DESCRIPTION,
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "--write", action="store_true", help="add them to pyproject.toml; no byte that is there changes"
    )
    parser.set_defaults(run=_init)


def _init(args: argparse.Namespace) -> int:
    from pytest_until.commands.init.proposal import propose

    propose(write=args.write)
    return 0
