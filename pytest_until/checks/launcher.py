"""Start the child pytest, at once or ahead of time as a standby."""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_until import process
from pytest_until.invocation import PYTEST_CONFIGS, Invocation
from pytest_until.model import CannotCheck, Place

STANDBY_LIFE_S = 3600
# Loads the recorder by its path. The working folder leaves sys.path, so nothing there can pose as pytest.
BOOT = """
import sys
sys.path[:] = filter(None, sys.path)
import importlib.util, json
with open(sys.argv[2], "rb") as file:
    launch = json.load(file)
spec = importlib.util.spec_from_file_location("_until_recorder", sys.argv[1])
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules[spec.name])
importlib.import_module("_until_recorder.main").main(launch)
"""


@dataclass
class Launched:
    child: process.Child
    folder: Path
    cwd: Path

    def discard(self) -> None:
        self.child.end(gently=False)
        shutil.rmtree(self.folder, ignore_errors=True)


class Launcher:
    def __init__(self, invocation: Invocation, args: Sequence[str], folder: Path, cache: Path) -> None:
        self._invocation, self._args, self._folder, self._cache = invocation, args, folder, cache

    def launch(self, place: Place, order: str | None, preload: Sequence[str] = ()) -> Launched:
        """With no order, the child stands by until one is written to its folder."""
        invocation, home = self._invocation, self._invocation.root
        self._folder.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="pytest-", dir=self._folder))
        cwd = Path(os.path.normpath(place.root / os.path.relpath(invocation.cwd, home)))
        cwd = cwd if cwd.is_dir() else place.root
        ours = [
            f"--rootdir={place.root}",
            "-o",
            f"cache_dir={self._cache / 'pytest'}",
            "-o",
            "verbosity_assertions=2",
        ]
        launch = {
            "args": [*ours, *(arg.replace(str(home), str(place.root)) for arg in self._args)],
            "cwd_on_path": invocation.cwd_on_path,
            "standby": order is None,
            "preload": preload,
            "configs": [str(where / name) for where in {place.root, cwd} for name in PYTEST_CONFIGS],
            "began": time.time_ns() - 20_000_000,  # file times come from a coarser clock
            "expires": time.time() + STANDBY_LIFE_S,
            "parent": os.getpid(),
            **{name: str(folder / name) for name in ("order", "records", "stack")},
        }
        (folder / "launch").write_text(json.dumps(launch))
        (folder / "records").touch()
        if order is not None:
            (folder / "order").write_text(order)
        recorder = Path(__file__).with_name("recorder") / "__init__.py"
        argv = [invocation.python, "-c", BOOT, str(recorder), str(folder / "launch")]
        try:
            return Launched(process.Child(argv, cwd=cwd, env=place.env), folder, cwd)
        except FileNotFoundError as error:
            raise CannotCheck(f"the project's interpreter is missing: {error}") from None
