"""The parts of an environment that sees another's packages, and installs into itself."""

import shlex
from collections.abc import Iterable
from pathlib import Path

# Python reads .pth files in alphabetical order, so the environment's own packages come first.
PTH_FILE = "zz-pytest-until.pth"


def pth_text(folders: Iterable[str | Path]) -> str:
    return "".join(f"import site; site.addsitedir({str(folder)!a})\n" for folder in folders)


def script(python: str | Path, source: str) -> str:
    """Return a program that both sh and Python read. A plain `#!` holds no space, and no long path."""
    return f"#!/bin/sh\n'''exec' {shlex.quote(str(python))} \"$0\" \"$@\"\n' '''\n{source}"
