"""Turn pytest's reports into one record for each test."""

from __future__ import annotations

import re
from collections.abc import Callable, Generator
from itertools import takewhile
from pathlib import Path
from typing import Any

import pytest

from . import canary

LONGEST_TRACEBACK, LONGEST_OUTPUT, LONGEST_MESSAGE = 20_000, 4_000, 4_000
DOCTEST_OUTCOMES = ("expected", "differences", "unexpected exception")
# Workers may be on other machines, so they are sent this package before they start pytest.
INSTALL = """
import atexit, os, shutil, sys, tempfile
folder = tempfile.mkdtemp()
atexit.register(shutil.rmtree, folder, True)
os.mkdir(os.path.join(folder, "_until_recorder"))
for name, source in channel.receive().items():
    with open(os.path.join(folder, "_until_recorder", name), "wb") as file:
        file.write(source)
sys.path.insert(0, folder)
import _until_recorder
sys.path.remove(folder)
"""


class Reports:
    def __init__(self, config: pytest.Config, order: dict[str, Any], record: Callable[..., None]) -> None:
        self._config, self._order, self._record = config, order, record
        self._open: dict[str, list[Any]] = {}
        self._failures = 0
        self._has_plan = False
        self._session: Any = None
        self._handed_out: set[str] = set()  # to workers, and not finished yet

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._failures += report.failed
            about = getattr(report, "until", {})
            self._record(
                "result", report.nodeid, report.outcome, 0, about.get("goal", True), *_explain(report)
            )

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        if self._config.pluginmanager.hasplugin("dsession"):
            self._record("running", nodeid, None, True)

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed and report.nodeid.endswith(f"::{canary.NAME}"):
            self._forget(report)
        else:
            self._failures += report.failed and not hasattr(report, "wasxfail")
        reports = self._open.setdefault(report.nodeid, [])
        reports.append(report)
        if report.when == "setup" and hasattr(report, "node"):
            about = getattr(report, "until", {})
            self._record("running", report.nodeid, about.get("limit"), about.get("goal", True))
        if self._order["suspect_s"] and report.when != "teardown":
            self._tell_of_call(report)
        if report.when not in ("setup", "call"):  # the teardown, or a worker's crash
            self._close(report.nodeid, self._open.pop(report.nodeid))

    def _tell_of_call(self, report: pytest.TestReport) -> None:
        """Say when a test of the goal is called that has no limit of its own, and is not known to be slow."""
        about, order = getattr(report, "until", {}), self._order
        if (
            about.get("goal")
            and about["limit"] == order["default_limit"]
            and about["id"] not in order["costs"]
        ):
            self._record("calling", report.nodeid, report.when == "setup" and report.passed)

    def _forget(self, report: pytest.TestReport) -> None:
        """With the canary counted, no session would pass, and a plugin's failing one would not show."""
        self._session.testsfailed -= not hasattr(report, "wasxfail")
        terminal = self._config.pluginmanager.getplugin("terminalreporter")
        failed = getattr(terminal, "stats", {}).get("failed", [])
        failed[:] = [other for other in failed if other is not report]

    def _close(self, nodeid: str, reports: list[Any]) -> None:
        # Subtests report under their parent's id, and the parent may then say that it passed.
        own = {report.when: report for report in reports if not hasattr(report, "context")}
        failed = next((report for report in reports if report.failed), None)
        call = own.get("call")
        passed = call is not None and call.passed and not hasattr(call, "wasxfail")
        status = "failed" if failed else "passed" if passed else "skipped"
        self._record("finished", nodeid)
        self._handed_out.discard(nodeid)
        if nodeid.endswith(f"::{canary.NAME}"):
            self._record("canary", bool(call.failed if call else not own.get("setup", reports[0]).passed))
            # Fixtures of the session are torn down after the last test, which is the canary.
            if reports[-1].failed:
                self._record("teardown-error", *_explain(reports[-1]))
            return
        about: dict[str, Any] = next(
            (report.until for report in reports if getattr(report, "until", None)), {}
        )
        if about.get("left_out"):
            return
        name, seconds = about.get("id", nodeid), sum(report.duration for report in reports)
        if any(report.outcome == "rerun" for report in reports):
            self._record("retried", name)
        why = _explain(failed or call or reports[0]) if status != "passed" else ("", "")
        self._record("result", name, status, seconds, about.get("goal", True), *why)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        status = session.exitstatus
        self._config.option.tbstyle = "no"  # the summary is wanted only for what plugins add to it
        yield
        # pytest-cov reports a missed threshold by counting one more failure; others set the exit status.
        vetoed = session.testsfailed > self._failures or session.exitstatus not in (status, 0)
        self._record("dropped", len(self._handed_out))
        self._record("end", vetoed, bool(getattr(self._config.option, "cov_fail_under", None)))

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_newgateway(self, gateway: Any) -> None:
        self._record("distributed")
        channel = gateway.remote_exec(INSTALL)
        channel.send({path.name: path.read_bytes() for path in Path(__file__).parent.glob("*.py")})
        channel.waitclose()

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["until_order"] = self._order

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        if not self._has_plan:  # a crashed worker's successor collects again
            self._has_plan, self._handed_out = True, set(ids)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        for kind, content in getattr(node, "workeroutput", {}).get("until", {}).items():
            self._record(kind, content)


def _explain(report: Any) -> tuple[str, str]:
    """Return a failure's message, and its traceback with what the test printed."""
    if isinstance(report.longrepr, tuple):
        return report.longrepr[2][:LONGEST_MESSAGE], ""
    if not report.failed:
        return f"xfailed {getattr(report, 'wasxfail', '')}".strip(), ""
    text = re.sub(r"\A\[gw\d+\] .*\n", "", report.longreprtext)  # which worker ran it is chance
    text = getattr(report, "until", {}).get("traceback") or text
    raised = "\n".join(line[1:].strip() for line in text.splitlines() if line.startswith("E "))
    message = getattr(getattr(report.longrepr, "reprcrash", None), "message", "") or raised or text
    if example := _failed_example(report):
        message = example
    printed = "".join(
        f"\n--- {title} ---\n{_ends(body, LONGEST_OUTPUT)}" for title, body in report.sections[-3:]
    )
    return _ends(message, LONGEST_MESSAGE), _ends(text, LONGEST_TRACEBACK) + printed


def _failed_example(report: Any) -> str:
    """A doctest's report begins with numbered context. Return its last example, and what came of it."""
    lines = report.longreprtext.splitlines() if "[doctest]" in str(report.location[2]) else []
    outcome = next((n for n, line in enumerate(lines) if line.lower().startswith(DOCTEST_OUTCOMES)), 0)
    examples = [line[line.index(">>>") :] for line in lines[:outcome] if ">>>" in line]
    said = takewhile(lambda line: line and not line.startswith("Traceback"), lines[outcome:])
    return " ".join(" ".join([examples[-1], *said]).split()) if examples else ""


def _ends(text: str, limit: int) -> str:
    """Cut between words: half of a secret could not be masked."""
    if len(text) <= limit:
        return text
    head, tail = text[: limit // 2].rpartition(" ")[0], text[-limit // 2 :].partition(" ")[2]
    return f"{head}\n[...]\n{tail}"
