"""The scripts and command files that setup writes. What stood in their way is kept, and put back."""

import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from os.path import lexists
from pathlib import Path

from pytest_until.install.clients import PROMPT_SCRIPT, STOP_SCRIPT, Client
from pytest_until.install.home import until_home

SIGNATURE = "Written by pytest-until's `do-until setup`"
ASIDE = "set-aside-by-do-until"


@dataclass(frozen=True)
class Spot:
    """A path that must hold our `source`, or, without one, nothing at all."""

    base: Path
    name: str
    source: str = ""

    @property
    def path(self) -> Path:
        return self.base / self.name

    @property
    def aside(self) -> Path:
        return self.base / ASIDE / self.name

    def wanted(self) -> str:
        text = (Path(__file__).parent / "files" / self.source).read_text(encoding="utf-8")
        return text.replace("@SIGNATURE@", SIGNATURE).replace("@PYTHON@", shlex.quote(sys.executable))

    def found(self) -> str:
        return self.path.read_text(encoding="utf-8", errors="replace") if self.path.is_file() else ""

    def is_ours(self) -> bool:
        return SIGNATURE in self.found()

    def claim(self) -> Iterator[str]:
        if lexists(self.path) and not self.is_ours():
            self._set_aside()
            yield f"moved {self.path} to {self.aside}"
        if not self.source:
            return
        if self.found() != self.wanted():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.write_text(self.wanted(), encoding="utf-8")
            yield f"wrote {self.path}"
        if self.source.endswith(".sh"):
            self.path.chmod(0o755)

    def release(self) -> Iterator[str]:
        if self.is_ours():
            self.path.unlink()
            yield f"removed {self.path}"
        if lexists(self.aside) and lexists(self.path):
            yield f"left {self.aside} where it is, since {self.path} exists again"
        elif lexists(self.aside):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(self.aside, self.path)
            remove_empty(self.aside.parent, self.base / ASIDE)
            yield f"put back {self.path}"

    def _set_aside(self) -> None:
        self.aside.parent.mkdir(parents=True, exist_ok=True)
        if lexists(self.aside):
            older = (Path(f"{self.aside}.{number}") for number in count(1))
            self.aside.rename(next(path for path in older if not lexists(path)))
        shutil.move(self.path, self.aside)


def scripts() -> list[Spot]:
    return [Spot(until_home(), f"bin/{name}", f"{name}.sh") for name in (STOP_SCRIPT, PROMPT_SCRIPT)]


def commands(client: Client) -> list[Spot]:
    """A skill wins over a command of its name, so those spots must be empty."""
    return [
        spot
        for name in client.commands
        for spot in (
            Spot(client.folder, f"commands/{name}.md", f"{name}.md"),
            Spot(client.folder, f"skills/{name}"),
        )
    ]


def remove_empty(*folders: Path) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()
