"""Where an agent works: in a copy of its own, or in place."""

import json
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, replace
from functools import cached_property

from pytest_until.checks.copies import Copy
from pytest_until.checks.runner import CheckRunner
from pytest_until.checks.suite import Order
from pytest_until.journal import write_atomically
from pytest_until.judge import flakiness
from pytest_until.judge.verdict import Verdict
from pytest_until.model import Result
from pytest_until.report import words
from pytest_until.support.folders import replace_path
from pytest_until.workspace.copying import remove
from pytest_until.workspace.scratch import OWN, Head
from pytest_until.workspace.users_tree import UsersTree

FORMAT = 1
HANDOVER, LIFE = f"{OWN}turn.json", f"{OWN}agent.alive"
IN_PLACE_LIFE = "in-place.alive"


@dataclass(frozen=True, kw_only=True)
class Base:
    """What work is a change of: the user's tree as the run found it, or a sprint's last commit."""

    tree: str
    commit: str  # the user's, beneath it; "" if they have none
    committed: str  # the snapshot of that commit
    head: Head  # of the copies' own repositories

    @classmethod
    def of(cls, users: UsersTree, tree: str, *, commit: str, committed: str, branch: str) -> "Base":
        """Whatever `tree` has beyond the commit is a commit in the copies, so that no reset drops it."""
        own = commit
        if not commit or users.trees.git("rev-parse", f"{commit}^{{tree}}") != tree:
            own = users.trees.commit(tree, "The working tree, as pytest-until found it\n", commit)
        return cls(
            tree=tree,
            commit=commit,
            committed=committed,
            head=Head(branch or ("" if commit else "refs/heads/main"), own),
        )


@dataclass(frozen=True, kw_only=True)
class Handover:
    """It lies beside a copy for as long as that may hold work which is saved nowhere else."""

    run: str
    label: str
    start: str
    before: str  # the snapshot that the agent was given
    format: int = FORMAT


class InPlace:
    """The user's own tree."""

    links: Collection[str] = ()

    def __init__(self, runner: CheckRunner, users: UsersTree) -> None:
        self.runner, self.root = runner, runner.request.root
        self.life_file = users.repository.cache / IN_PLACE_LIFE

    def hand_over(self, base: Base, tree: str, label: str, refs: Iterable[tuple[str, str]] = ()) -> None:
        """Do nothing: the tree is as it is."""

    def take(self) -> str:
        return self.runner.snapshots.take()

    def release(self) -> None:
        self.life_file.unlink(missing_ok=True)

    def localized(self, text: str) -> str:
        return text


class AgentsCopy:
    """Whatever changes in it is the agent's. `links` are names in its root for the user's folders."""

    def __init__(self, copy: Copy, judges: CheckRunner, links: Collection[str] = ()) -> None:
        self._copy, self._judges, self.links = copy, judges, links
        self.root, self.life_file = copy.root, copy.folder / LIFE
        self._base: Base | None = None  # None while it holds nothing that a later turn may keep

    @cached_property
    def runner(self) -> CheckRunner:
        return self._judges.for_another(self._copy)

    def hand_over(self, base: Base, tree: str, label: str, refs: Iterable[tuple[str, str]] = ()) -> None:
        """Make the copy hold `tree`, ready for its tests. After an undo, nothing else of the agent's is left.

        `refs` name saved attempts for the agent to look at, each with its tree or commit.
        """
        copy = self._copy
        if base != self._base:
            copy.check_out(base.tree, base.head)
            self._base = base
        copy.mend()
        copy.snapshots.write(copy.snapshots.take(), tree)
        for name in self.links:
            remove(self.root / name)
            (self.root / name).symlink_to(self._judges.request.root / name)
        for name, target in refs:
            copy.snapshots.repository.git.succeeds("update-ref", f"refs/until/{name}", target)
        self.runner.facts.add(vars(self._judges.facts))
        self.runner.checkouts.prepare(self.runner.here)  # the judge reports a failure
        handover = Handover(run=copy.source.run, label=label, start=base.tree, before=tree)
        write_atomically(copy.folder / HANDOVER, json.dumps(asdict(handover)))

    def take(self) -> str:
        return self._copy.snapshots.take()

    def release(self) -> None:
        """Call it once the turn's work is saved, or kept elsewhere."""
        for name in (HANDOVER, LIFE):
            (self._copy.folder / name).unlink(missing_ok=True)

    def discard(self) -> None:
        self._base = None

    def localized(self, text: str) -> str:
        """Return a prompt with this copy's paths in place of the user's and the judge's."""
        copy, judges = self._copy, self._judges.snapshots.repository
        moves = {
            copy.source.repository.top: copy.top,
            judges.top.parent: copy.folder,
            copy.folder: copy.folder,
        }
        return replace_path(text, moves)

    def own_files(self) -> list[str]:
        """List the ignored files that were made or edited here, unless `prepare` or a check makes them."""
        if not (self._base and (judges := self._judges.copy) and (files := self._copy.changed_files())):
            return []
        products = map(judges.source.repository.from_root, judges.memory.products)
        return sorted(set(files).difference(self.links, products, judges.changed_files()))

    def what_makes_them_pass(self, red: Collection[str]) -> tuple[str, ...]:
        """Name the ignored files and packages that only this copy has, if all these checks pass here."""
        if not (red and self._base):
            return ()
        self._copy.mend()
        files = [path for path in self._copy.changed_files() if path not in self.links]
        differences = (*files, *self._own_packages())
        if not differences:
            return ()
        results = self.runner.only(self.runner.here, red)
        is_missing = any("::" in name and name not in flakiness.passing(results, red) for name in red)
        return () if is_missing or flakiness.failing(results, red) else differences

    def failures_with_its_versions(self, verdict: Verdict) -> dict[str, Result]:
        """Run every check here, if the agent has installed another version of one of the judge's packages."""
        if not (self._base and self._judges.copy and (own := self._own_packages())):
            return {}
        judges = self._judges.copy.packages()
        if not (others := [package for package in own if package.rpartition(" ")[0] in judges]):
            return {}
        runner = self.runner
        results = runner.tests(runner.here, Order()).results
        results |= {check.name: runner.check(runner.here, check) for check in runner.commands.checks}
        known = {*verdict.failing, *verdict.tolerated, *verdict.flaky, *verdict.unseen}
        lead = f"with {words.some(others, 3)}, as installed in the agent's copy:"
        return {
            name: replace(result, message=f"{lead} {result.message}", detail=f"{lead}\n{result.detail}")
            for name, result in results.items()
            if result.status == "failed" and name not in known
        }

    def _own_packages(self) -> list[str]:
        """List the packages that the agent installed, and that the judge lacks in that version."""
        if not ((installed := self._copy.installed()) and self._judges.copy):
            return []
        return sorted(installed.difference(map(" ".join, self._judges.copy.packages().items())))


Workplace = InPlace | AgentsCopy
