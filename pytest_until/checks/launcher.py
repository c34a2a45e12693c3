"""Start the child pytest."""

import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_until.checks.environments import OWN_PYTHON
from pytest_until.model import CannotCheck, Place
from pytest_until.request import Request, typed_paths
from pytest_until.support import process
from pytest_until.support.folders import replace_path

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
    child: process.Child
    folder: Path
    cwd: Path


class Launcher:
    def __init__(
        self, request: Request, args: Sequence[str], folder: Path, cache: Path, *, rsyncs: bool = False
    ) -> None:
        """With `rsyncs`, pytest-xdist sends the tree to its workers."""
        self._rsyncs, self.home = rsyncs, request.root
        if not request.cwd.is_relative_to(request.root):  # a copy may have no such folder
            paths = typed_paths(args)
            args = [os.path.normpath(request.cwd / arg) if arg in paths else arg for arg in args]
        self._request, self._args, self._folder, self._cache = request, args, folder, cache

    def launch(self, place: Place, order: Mapping[str, Any], args: Sequence[str] = ()) -> Launched:
        self._folder.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="pytest-", dir=self._folder))
        argv, cwd = self._prepare(place, folder, order, args), self._cwd(place)
        try:
            return Launched(process.Child(argv, cwd=cwd, env=place.env), folder, cwd)
        except FileNotFoundError as error:
            raise CannotCheck(f"the project's interpreter is missing: {error}") from None

    def _cwd(self, place: Place) -> Path:
        cwd = Path(os.path.normpath(place.root / os.path.relpath(self._request.cwd, self._request.root)))
        return cwd if cwd.is_dir() else place.root

    def _prepare(
        self, place: Place, folder: Path, order: Mapping[str, Any], args: Sequence[str]
    ) -> list[str]:
        """Write what the child reads, and return its command line."""
        request, home = self._request, self._request.root
        ours = [
            # xdist points a lone path at the worker's copy, and refuses one that it does not send.
            *(["--rootdir", str(place.root)] if self._rsyncs else [f"--rootdir={place.root}"]),
            "-o",
            f"cache_dir={self._cache / 'pytest'}",
            "-o",
            "verbosity_assertions=2",
        ]
        launch = {
            "args": [*args, *ours, *(replace_path(arg, {home: place.root}) for arg in self._args)],
            "cwd_on_path": request.cwd_on_path,
            "order": order,
            "records": str(folder / "records"),
            "stack": str(folder / "stack"),
        }
        (folder / "launch").write_text(json.dumps(launch, default=list))
        (folder / "records").touch()
        recorder = Path(__file__).with_name("recorder") / "__init__.py"
        return [place.env.get(OWN_PYTHON, request.python), "-c", BOOT, str(recorder), str(folder / "launch")]
