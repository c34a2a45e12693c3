"""Start the child pytest, at once or ahead of time as a standby."""

import json
import os
import shutil
import tempfile
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pytest_until.checks.environments import OWN_PYTHON
from pytest_until.checks.lingering import Lingering
from pytest_until.model import CannotCheck, Place
from pytest_until.request import PYTEST_CONFIGS, Request
from pytest_until.support import process

STANDBY_LIFE_S = 3600
# Loads the recorder by its path. The working folder leaves sys.path, so nothing there can pose as pytest.
BOOT = """
import gc, sys
gc.disable()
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
    child: process.Child | Lingering
    folder: Path
    cwd: Path

    def discard(self) -> None:
        self.child.end(gently=False)
        shutil.rmtree(self.folder, ignore_errors=True)


class Launcher:
    def __init__(
        self, request: Request, args: Sequence[str], folder: Path, cache: Path, *, rsyncs: bool = False
    ) -> None:
        """With `rsyncs`, pytest-xdist sends the tree to its workers."""
        self._rsyncs = rsyncs
        self._request, self._args, self._folder, self._cache = request, args, folder, cache

    def launch(
        self, place: Place, order: str | None, preload: Sequence[str] = (), args: Sequence[str] = ()
    ) -> Launched:
        """With no order, the child stands by until one is written to its folder."""
        self._folder.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="pytest-", dir=self._folder))
        argv, cwd = self._prepare(place, folder, order, preload, os.getpid(), args), self._cwd(place)
        try:
            return Launched(process.Child(argv, cwd=cwd, env=place.env), folder, cwd)
        except FileNotFoundError as error:
            raise CannotCheck(f"the project's interpreter is missing: {error}") from None

    def linger(self, place: Place, preload: Sequence[str]) -> None:
        """Start a standby for a later process."""
        folder = self._lingering_folder()
        shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):  # it would only have saved time
            folder.mkdir()
            Lingering.start(
                self._prepare(place, folder, None, preload, None), self._cwd(place), place.env, folder
            )

    def lingering(self, place: Place) -> Launched | None:
        folder = self._lingering_folder()
        child = Lingering.find(folder)
        return Launched(child, folder, self._cwd(place)) if child else None

    def _lingering_folder(self) -> Path:
        """A standby serves only the command line that it was started with."""
        request = self._request
        started_with = repr((self._args, request.python, request.cwd, request.cwd_on_path))
        return self._folder / f"standby-{zlib.crc32(started_with.encode()):x}"

    def _cwd(self, place: Place) -> Path:
        cwd = Path(os.path.normpath(place.root / os.path.relpath(self._request.cwd, self._request.root)))
        return cwd if cwd.is_dir() else place.root

    def _prepare(
        self,
        place: Place,
        folder: Path,
        order: str | None,
        preload: Sequence[str],
        parent: int | None,
        args: Sequence[str] = (),
    ) -> list[str]:
        """Write what the child reads, and return its command line."""
        request, home, cwd = self._request, self._request.root, self._cwd(place)
        ours = [
            # xdist points a lone path at the worker's copy, and refuses one that it does not send.
            *(["--rootdir", str(place.root)] if self._rsyncs else [f"--rootdir={place.root}"]),
            "-o",
            f"cache_dir={self._cache / 'pytest'}",
            "-o",
            "verbosity_assertions=2",
        ]
        launch = {
            "args": [*args, *ours, *(arg.replace(str(home), str(place.root)) for arg in self._args)],
            "cwd_on_path": request.cwd_on_path,
            "standby": order is None,
            "preload": preload,
            "configs": [str(where / name) for where in {place.root, cwd} for name in PYTEST_CONFIGS],
            "began": time.time_ns() - 20_000_000,  # file times come from a coarser clock
            "expires": time.time() + STANDBY_LIFE_S,
            "parent": parent,
            **{name: str(folder / name) for name in ("order", "records", "stack")},
        }
        (folder / "launch").write_text(json.dumps(launch))
        (folder / "records").touch()
        if order is not None:
            (folder / "order").write_text(order)
        recorder = Path(__file__).with_name("recorder") / "__init__.py"
        return [place.env.get(OWN_PYTHON, request.python), "-c", BOOT, str(recorder), str(folder / "launch")]
