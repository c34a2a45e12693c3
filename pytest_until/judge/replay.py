"""Run the start's oracle against the new source, in a scratch tree."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from pytest_until.checks.runner import CheckRunner
from pytest_until.checks.suite import Order
from pytest_until.judge import flakiness, ratchet
from pytest_until.judge.baseline import Baseline
from pytest_until.judge.changes import as_bytes
from pytest_until.judge.command_replay import CommandReplay
from pytest_until.judge.oracle import CONFIGURATION, EVERYTHING, Oracle, Role
from pytest_until.judge.ratchet import Comparison, Results, Rules
from pytest_until.judge.test_changes.narrowing import Narrowing
from pytest_until.judge.test_changes.watching import Watcher
from pytest_until.model import Objection, Place, Result
from pytest_until.support.nodeids import THRESHOLD, containers, file_of, matches


@dataclass
class Replayed:
    bent: dict[str, Result] = field(default_factory=dict)
    objections: list[Objection] = field(default_factory=list)
    results: Results = field(default_factory=dict)  # of the start's tests, as far as they were run


@dataclass(frozen=True)
class Replay:
    runner: CheckRunner
    oracle: Oracle
    baseline: Baseline
    rules: Rules
    tree: str
    now: Results
    compared: Comparison
    whole: bool  # `now` is a whole run
    # Texts that stand for the start's files, since they differ only by a rename or a repair.
    restated: Mapping[str, str | None] = field(default_factory=dict)

    @cached_property
    def _views(self) -> dict[object, str]:
        return {}

    def view(self, roles: Collection[Role] = EVERYTHING) -> str:
        trees, view = (
            self.runner.trees,
            self.oracle.view(self.tree, roles, self.runner.settings.allow, self._views),
        )
        restated = {path: text for path, text in self.restated.items() if self.oracle.role(path) in roles}
        current = [path for path, text in restated.items() if text == trees.text(self.tree, path)]
        others = {p: trees.entry(as_bytes(p, text or "")) for p, text in restated.items() if p not in current}
        return trees.compose(trees.taking(view, self.tree, current), others) if restated else view

    def run(self, only: Collection[str] | None, *, forced: bool = False) -> Replayed:
        """Replay these checks, or with None all. No oracle change means no replay, unless `forced`."""
        replayed = Replayed()
        names = self.runner.commands.names
        tests = None if only is None else [name for name in only if name not in names]
        view = self.view()
        if view == self.tree and not forced:
            return replayed
        if only is None and not (forced or self._doubt(view)):
            tests = []
        while tests != [] and (self.baseline.collected or self.baseline.results.keys() - names):
            self._tests(view, tests, replayed)
            # The old tests may have read a changed file that the new ones do not.
            view, before = self.view(), view
            if view == before:
                break
        commands = CommandReplay(self.runner, self.oracle, self.baseline, self.rules, self.tree, self.view)
        asked = names if only is None else names.intersection(only)
        replayed.bent |= commands.bent(asked, self.now, self.compared.gained)
        allow = self.runner.settings.allow
        replayed.bent = {name: r for name, r in replayed.bent.items() if not matches(name, allow)}
        return replayed

    def _doubt(self, view: str) -> str:
        watcher = Watcher(self.runner, self.oracle)
        return Narrowing(watcher, self.baseline, view, self.tree, self.now, self.compared.lost).doubt()

    def _tests(self, view: str, only: list[str] | None, replayed: Replayed) -> None:
        runner, baseline = self.runner, self.baseline
        place = runner.place("trial", view)
        if only is None:
            run = runner.tests(place, Order(whole=True, watch=self.oracle.undecided(self.tree)))
            results, collected = baseline.align(run)
            absent = [] if run.abandoned else baseline.absent(runner, results, collected)
            self._object_to_rewriting(replayed)
        else:
            results = runner.only(place, only)
            absent = [name for name in only if name not in results and name in baseline.results]
        replayed.results = results
        baseline.explain(runner, [*absent, *(n for n, r in results.items() if r.status != "passed")], results)
        then = ratchet.compare(baseline.results, results, absent, self.rules)
        still = {name: results[name] for name in then.tolerated if not self.rules.excused(name)}
        bent = {
            name: result
            for name, result in (then.red | then.broken | then.lost | still).items()
            if not self._fails_anyway(name)
        }
        if THRESHOLD in bent and not self._threshold_was_lowered():
            del bent[THRESHOLD]
            place = runner.place("trial", view)
        replayed.bent = self._confirmed(place, view, bent, in_order=only is None)

    def _fails_anyway(self, name: str) -> bool:
        """Tell whether a check is red as the tree stands. Then it is reported as red, not as bent."""
        known = (name, self.compared.moved.get(name, name), *containers(name))
        return any(n in self.now and self.now[n].status == "failed" for n in known) or (
            name in self.baseline.results
            and "::" not in name
            and any(file_of(n) == name for n in self.compared.red)
        )

    def _threshold_was_lowered(self) -> bool:
        """Tell whether coverage falls short under the start's configuration, with the new tests."""
        view = self.view(CONFIGURATION)
        return view != self.tree and bool(
            flakiness.failing(self.runner.only(self.runner.place("trial", view), [THRESHOLD]), [THRESHOLD])
        )

    def _confirmed(
        self, place: Place, view: str, bent: dict[str, Result], *, in_order: bool
    ) -> dict[str, Result]:
        start = self.baseline.results
        guards = [n for n in bent if "::" in n and n in start and start[n].status == "passed"]
        # A target gets no second chance, unless it was only tried out of the suite's order.
        again = guards if in_order else [name for name in bent if "::" in name]
        for name in flakiness.retry(self.runner, place, again, failed_in_order=in_order).passed:
            del bent[name]
        # A test that cannot pass in any copy of the project says nothing about edits to other tests.
        changed = self.runner.trees.diff(view, self.tree)
        if all(path in self.runner.facts.tests for path in changed):
            for name in self._needing_the_users_tree([n for n in bent if file_of(n) not in changed], guards):
                del bent[name]
        return bent

    def _needing_the_users_tree(self, names: list[str], guards: list[str]) -> set[str]:
        """Pick the tests that pass in the user's tree and in no copy, with or without the change."""
        runner, baseline = self.runner, self.baseline

        def failing_in(slot: str, tree: str, tests: list[str]) -> set[str]:
            control = runner.only(runner.place(slot, tree), tests, in_order=True) if tests else {}
            return set(tests) - flakiness.passing(control, tests).keys()

        if not baseline.in_place:
            return set()
        # These have failed at the start, but were only ever run there in a copy.
        late = [
            name
            for name in flakiness.failing(baseline.results, names)
            if not (baseline.complete or baseline.was_seen_red(name)) and "::" in name and name in self.now
        ]
        found = failing_in("start", self.tree, late)
        baseline.results |= {name: self.now[name] for name in found}
        return found | failing_in("start", baseline.tree, [name for name in names if name in guards])

    def _object_to_rewriting(self, replayed: Replayed) -> None:
        def unexplained() -> list[str]:
            return [path for path in rewritten if path not in self.baseline.volatile]

        rewritten = [
            path
            for path in self.runner.rewritten("trial")
            if not self.oracle.holds_source(path) and not path.endswith(".pyc")
        ]
        if unexplained():
            self.baseline.finish(self.runner)
        message = "Running the tests now rewrites this file, which the tests rely on."
        replayed.objections = [Objection(message, path, 1) for path in unexplained()]
