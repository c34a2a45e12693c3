"""Replay the checks that are not tests: run each with the start's oracle beside the new source."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from pytest_until.checks.runner import CheckRunner
from pytest_until.judge import ratchet
from pytest_until.judge.baseline import Baseline
from pytest_until.judge.oracle import EVERYTHING, FOR_LINTERS, Oracle
from pytest_until.judge.ratchet import Results, Rules
from pytest_until.model import Result


@dataclass(frozen=True)
class CommandReplay:
    runner: CheckRunner
    oracle: Oracle
    baseline: Baseline
    rules: Rules
    tree: str

    def bent(self, names: Collection[str], now: Results, gained: Collection[str]) -> dict[str, Result]:
        """Return those of these checks that do worse with the start's oracle than they do `now`."""
        runner, bent = self.runner, {}
        for check in runner.commands.checks:
            result = now.get(check.name)
            if (
                check.name not in names
                or not result
                or (result.status == "failed" and check.name not in gained)
            ):
                continue
            calls = self.oracle.calls.get(check.name)
            roles = EVERYTHING if calls and calls.runs_tests else FOR_LINTERS
            view = self.oracle.view(self.tree, roles, runner.settings.allow)
            if view != self.tree or runner.originals:
                then = runner.check(runner.place("trial", view, ignored=runner.originals), check)
                if worse := self._worse(result, then, has_gained=check.name in gained):
                    bent[check.name] = worse
        return bent

    def _worse(self, now: Result, then: Result, *, has_gained: bool) -> Result | None:
        if then.status == "failed" and now.status == "passed":
            return then
        compared = ratchet.compare(self.baseline.results, {then.id: then}, (), self.rules)
        if (has_gained and then.id not in compared.gained) or compared.broken:
            message = f"measured as at the start, it is {then.value}, not {now.value}"
            return replace(then, status="failed", message=message)
        return None
