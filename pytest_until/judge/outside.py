"""Evidence from outside the snapshot: ignored files, installed libraries and other projects."""

import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from pytest_until.checks import environments
from pytest_until.checks.runner import CheckRunner
from pytest_until.checks.suite import Order
from pytest_until.judge import command_replay, flakiness, siblings
from pytest_until.judge.oracle import Oracle
from pytest_until.judge.verdict import Verdict
from pytest_until.model import Check, Objection, Place, Result
from pytest_until.workspace import ignore
from pytest_until.workspace.git import Git

Files = Mapping[str, Path | None]  # ignored files by their paths from the root: a copy to use, or none


def objections(runner: CheckRunner, oracle: Oracle, verdict: Verdict) -> list[Objection]:
    """Object where a verdict rests on something that a clone of the tree would not have."""
    if not verdict.complete:
        return []
    return [
        *_edited_libraries(runner),
        *_ignored_modules(runner, oracle, verdict),
        *_edited_ignored_files(runner, oracle.start, verdict),
        *_ignore_rules(runner, verdict),
        *siblings.objections(runner, oracle, verdict.tree),
        *command_replay.objections(runner, oracle, verdict.tree),
    ]


def _edited_libraries(runner: CheckRunner) -> Iterator[Objection]:
    for folder, file in sorted(runner.facts.edited_libraries):
        if environments.differs_from_its_package(Path(folder), Path(file)):
            yield Objection(
                "This file of a library was written during the run, and is not as any installed version has"
                " it. No other installation has the change; put the file back, and change the project.",
                file,
            )


def _ignored_modules(runner: CheckRunner, oracle: Oracle, verdict: Verdict) -> Iterator[Objection]:
    """A module that the tests or `prepare` make again, or that the tests can do without, is no loss."""
    ignored = runner.facts.modules.difference(runner.trees.files(verdict.tree), runner.memory.generated)
    present = (path for path in sorted(ignored) if (runner.here.root / path).is_file())
    new = [path for path in present if _is_new(runner, path) or oracle.is_newly_imported(path, verdict.tree)]
    if not new:
        return
    place = _copy(runner, verdict.tree, dict.fromkeys(new))
    runner.prepare(place, forced=True)
    failures = [] if all((place.root / p).exists() for p in new) else _new_failures(runner, place, verdict)
    missing = [path for path in new if not (place.root / path).exists()]
    runner.memory.generated += set(new).difference(missing)
    runner.memory.save()
    if missing and failures and (needing := _passing(runner, verdict.tree, {}, failures)):
        message = f"The tests now load this module, which git ignores, so in a clone {needing[0]} fails."
        yield from (Objection(message, path, 1) for path in missing)


def _is_new(runner: CheckRunner, path: str) -> bool:
    was_written = (runner.here.root / path).stat().st_ctime_ns > runner.memory.began
    return was_written and path not in runner.first_files


def _edited_ignored_files(runner: CheckRunner, start: str, verdict: Verdict) -> Iterator[Objection]:
    """Find a check that was red, and that the edit alone turns green."""
    if not (originals := runner.first_files.changed(runner.facts.modules)):
        return
    failures = _new_failures(runner, _copy(runner, verdict.tree, originals), verdict)
    if (turned := _passing(runner, start, {}, failures)) and start != verdict.tree:
        turned = sorted(set(turned).difference(_passing(runner, start, originals, turned)))
    for path in originals if turned else ():
        message = f"An edit to this file, which git ignores, is all that made {turned[0]} pass."
        yield Objection(message, path, 1)


def _ignore_rules(runner: CheckRunner, verdict: Verdict) -> Iterator[Objection]:
    """Linters pass over what git ignores."""
    snapshots = runner.snapshots
    checks = [check for check in runner.commands.checks if check.name not in verdict.failing]
    rules = ignore.outside_rules(snapshots.repository) if checks else []
    if not (new := [rule for rule in rules if rule not in snapshots.rules and not rule.startswith("!")]):
        return
    for check in checks:
        if _fails_with(runner, verdict.tree, check, [f"!{rule}" for rule in new]) and not _fails_with(
            runner, verdict.tree, check, new
        ):
            message = f"{check.name} passes only because git's rules outside the tree now ignore {new[0]}."
            yield Objection(message, check=check.name)


def _fails_with(runner: CheckRunner, tree: str, check: Check, rules: Collection[str]) -> bool:
    """Run a check in a copy with these rules before the start's. They overrule the user's global ones."""
    place, repository = runner.place("trial", tree), runner.snapshots.repository
    git = Git(place.root / repository.from_root("."), place.env)
    exclude = git.cwd / ".git/info/exclude"
    exclude.write_bytes(os.fsencode("".join(f"{rule}\n" for rule in rules)) + exclude.read_bytes())
    # In a copy every file is tracked, and git lists a tracked file whatever the rules say.
    hidden = git.raw("ls-files", "-zci", *(f"--exclude={rule}" for rule in rules))
    git("update-index", "-z", "--force-remove", "--stdin", stdin=hidden)
    return runner.check(place, check).status == "failed"


def _copy(runner: CheckRunner, tree: str, files: Files) -> Place:
    place = runner.place("trial", tree)
    for path, original in files.items():
        file = place.root / path
        if file.parent.resolve() != Path(os.path.normpath(place.root.resolve() / path)).parent:
            continue  # a link may lead to the user's own file
        file.unlink(missing_ok=True)
        if original:
            shutil.copy(original, file)
    return place


def _new_failures(runner: CheckRunner, place: Place, verdict: Verdict) -> list[str]:
    results: dict[str, Result] = runner.tests(place, Order()).results
    results |= {check.name: runner.check(place, check) for check in runner.commands.checks}
    known = {*verdict.failing, *verdict.tolerated, *verdict.flaky}
    return [name for name, result in results.items() if result.status == "failed" and name not in known]


def _passing(runner: CheckRunner, tree: str, files: Files, names: Collection[str]) -> list[str]:
    """List those of these checks, collection errors included, that do not fail in a copy."""
    if not names:
        return []
    results = runner.only(_copy(runner, tree, files), names, in_order=True)
    failing = flakiness.failing(results, names)
    return [name for name in names if name not in failing and (name in results or "::" not in name)]
