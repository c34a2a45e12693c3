"""The child's main program: start pytest, and run what the parent ordered."""

from __future__ import annotations

import atexit
import faulthandler
import gc
import json
import os
import signal
import sys
from collections.abc import Generator
from typing import Any

import pytest

from . import canary, isolation, tracebacks
from .database import Database
from .reports import Reports
from .selection import Selection

# They would make a run stop early, leave tests out, or wait for a person.
NEUTRAL = {
    "maxfail": 0,
    "lf": False,
    "failedfirst": False,
    "newfirst": False,
    "stepwise": False,
    "stepwise_skip": False,
    "stepwise_reset": False,
    "usepdb": False,
    "trace": False,
    "looponfail": False,
    "testmon": False,
    "color": "no",
    "reportchars": "N",
    "no_header": True,
    "disable_warnings": True,
}


class Conductor:
    def __init__(self, launch: dict[str, Any]) -> None:
        self.launch = launch
        self.order: dict[str, Any] = launch["order"]
        self._records = os.open(launch["records"], os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        self.pid = os.getpid()

    def record(self, *fields: object) -> None:
        if os.getpid() == self.pid:  # a test may fork
            os.write(self._records, (json.dumps(fields) + "\n").encode())

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config, parser: pytest.Parser, args: list[str]
    ) -> Generator[None, None, None]:
        """Plugins are loaded, and none of the project is."""
        gc.freeze()  # what is loaded by now stays, so no collection need walk through it again
        gc.enable()
        self.record("started")
        self.order["sys_path"] = list(sys.path)
        isolation.begin(str(early_config.rootpath), self.order)
        if not early_config.pluginmanager.hasplugin("cacheprovider"):
            parser.addini("cache_dir", "set by the parent, so it must be known")
        has_timeout = any(arg.partition("=")[0] == "--timeout" for arg in args)
        known = early_config.known_args_namespace
        if not self.order["whole"] and getattr(known, "cov_source", None):
            known.no_cov = True
            args.append("--no-cov")
        try:
            yield
            if has_timeout and not hasattr(parser.parse_known_args([]), "timeout"):
                parser.addoption("--timeout")  # the parent keeps this clock without pytest-timeout
        except BaseException as error:
            cause = getattr(error, "cause", error)
            if not isinstance(cause, pytest.UsageError):
                self.record("startup-error", *tracebacks.at_startup(cause))
            raise

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        """A hook that pytest does not know is only refused after the collection."""
        if tracebacks.rejected_plugin(excinfo.value):
            self.record("startup-error", *tracebacks.at_startup(excinfo.value))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        option = vars(config.option)
        option.update({name: value for name, value in NEUTRAL.items() if name in option})
        option["no_summary"] = not self.order["whole"]  # there, plugins say why they fail a session
        if option.get("randomly_seed") == "default":
            option["randomly_seed"] = self.order["seed"]  # "in the suite's order" needs one order
        option["xmlpath"] = self.order["junit"] or None  # the user's own path, wherever the tests run
        if self.order["serial"] and "numprocesses" in option and not option["tx"]:
            option.update(numprocesses=0, dist="no", distload=False)
        reports = Reports(config, self.order, self.record)
        config.pluginmanager.register(reports)
        config.pluginmanager.register(Selection(config, self.order, self.record))
        config.pluginmanager.register(Database(config, self.order, self.record))
        status = yield
        if option.get("xmlpath"):
            canary.hide_in_junit(option["xmlpath"])
        return status


def main(launch: dict[str, Any]) -> None:
    conductor = Conductor(launch)
    stack = os.open(launch["stack"], os.O_WRONLY | os.O_CREAT, 0o600)
    faulthandler.register(signal.SIGUSR1, file=stack, all_threads=False)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.argv = ["pytest", *launch["args"]]
    if launch["cwd_on_path"]:
        sys.path.insert(0, os.getcwd())
    status = pytest.main(["-p", "_until_recorder", *launch["args"]], plugins=[conductor])
    conductor.record("exit", int(status))
    # Tearing down a large interpreter takes long, and a test's stray thread would block it for ever.
    gc.disable()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)
