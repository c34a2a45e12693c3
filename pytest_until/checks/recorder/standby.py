"""Wait, with libraries already imported, until the parent says what to run."""

from __future__ import annotations

import gc
import glob
import importlib
import json
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterable
from typing import Any

POLL_S = 0.004


def wait_for_order(launch: dict[str, Any], record: Callable[..., None]) -> dict[str, Any]:
    """Exit instead if anything that is loaded has changed; the parent then starts afresh."""
    if launch["standby"]:
        _preload(launch)
        loaded = [getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())]
        # A folder changes when a package is installed or removed, but not when a .pth file is edited.
        libraries = [path for path in sys.path if "-packages" in path]
        libraries += [file for folder in libraries for file in glob.glob(f"{glob.escape(folder)}/*.pth")]
        stamps = _stamps([*filter(None, loaded), *libraries, *launch["configs"]])
        while not os.path.exists(launch["order"]):
            if time.time() > launch["expires"] or not os.path.exists(launch["records"]):
                os._exit(0)
            if launch["parent"] not in (None, os.getppid()):
                os._exit(0)
            time.sleep(POLL_S)
        importlib.invalidate_caches()
        if _stamps(stamps) != stamps or any(stamp and stamp >= launch["began"] for stamp in stamps.values()):
            os._exit(0)
    gc.freeze()  # what is loaded by now stays, so no collection need walk through it again
    gc.enable()
    with open(launch["order"], "rb") as file:
        order: dict[str, Any] = json.load(file)
    if launch["standby"] and any(name in sys.modules for name in order["new_modules"]):
        os._exit(0)
    record("started")
    return order


def _preload(launch: dict[str, Any]) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name in launch["preload"]:
            if os.path.exists(launch["order"]):
                return  # the agent was quicker
            try:
                importlib.import_module(name)
            except BaseException:
                continue


def _stamps(paths: Iterable[str]) -> dict[str, int | None]:
    """The change time, unlike the modification time, cannot be set back."""
    stamps: dict[str, int | None] = {}
    for path in paths:
        try:
            stamps[path] = os.stat(path).st_ctime_ns
        except (OSError, TypeError):
            stamps[path] = None
    return stamps
