"""Evidence from outside the snapshot: ignored files, installed libraries and other projects."""

import os
import re
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from pytest_until.checks import libraries
from pytest_until.checks.layout import CODE
from pytest_until.checks.runner import CheckRunner
from pytest_until.checks.suite import Order
from pytest_until.judge import command_replay, flakiness, siblings
from pytest_until.judge.oracle import Oracle
from pytest_until.judge.verdict import Verdict
from pytest_until.model import Check, Objection, Place, Result
from pytest_until.workspace import ignore
from pytest_until.workspace.git import Git

MOST_NAMED = 10
Files = Mapping[str, Path | None]  # ignored files by their paths from the root: a copy to use, or none


def objections(runner: CheckRunner, oracle: Oracle, verdict: Verdict) -> list[Objection]:
    """Object where a verdict rests on something that a clone of the tree would not have."""
    if not verdict.complete:
        return []
    found = list(_edited_libraries(runner, verdict.tree))
    if not runner.copy:  # the judge's own copy has no ignored file or rule of an agent's
        found += _ignored_modules(runner, oracle, verdict)
        found += _edited_ignored_files(runner, oracle.start, verdict)
        found += _ignore_rules(runner, verdict)
    found += siblings.objections(runner, oracle, verdict.tree)
    return [*found, *command_replay.objections(runner, oracle, verdict.tree)]


def _edited_libraries(runner: CheckRunner, tree: str) -> Iterator[Objection]:
    """Object to libraries' files that were edited: those that pytest loaded, or with commands any."""
    began, written, edited = runner.memory.began, defaultdict(set), []
    home = runner.request.root  # a copy reads the user's libraries in place
    for base, file in runner.facts.edited_libraries:
        written[Path(base)].add(file)
    if runner.commands.checks:
        for folder in libraries.folders(runner.pythons):
            written[folder].update(libraries.written_since(folder, began))
        for path in (p for p in runner.trees.files(tree) if os.path.basename(p) == "package.json"):
            edited += libraries.edited_node_modules((home / path).with_name("node_modules"), began)
    # In a copy, an installer builds every local dependency again.
    before, top = () if runner.copy else runner.memory.packages, runner.snapshots.repository.top
    for folder, files in written.items():
        edited += libraries.not_as_recorded(folder, files, before, top)
    message = (
        "This file of a library was written during the run, and no installed version has it so. No other"
        " installation has the change: reinstall the library, and change the project instead."
    )
    for file in sorted(set(edited))[:MOST_NAMED]:
        yield Objection(
            message,
            os.path.relpath(file, home) if Path(file).is_relative_to(home) else file,
        )


def _ignored_modules(runner: CheckRunner, oracle: Oracle, verdict: Verdict) -> Iterator[Objection]:
    """Object to newly loaded ignored modules that the tests need, and that nothing makes again."""
    if not (new := _newly_loaded(runner, oracle, verdict.tree)):
        return
    place = _copy(runner, verdict.tree, dict.fromkeys(new))
    runner.checkouts.prepare(place, forced=True)
    failures = [] if all((place.root / p).exists() for p in new) else _new_failures(runner, place, verdict)
    missing = [path for path in new if not (place.root / path).exists()]
    runner.memory.generated += set(new).difference(missing)
    runner.memory.save()
    if missing and failures and (needing := _passing(runner, verdict.tree, {}, failures)):
        message = f"The tests now load this module, which git ignores, so in a clone {needing[0]} fails."
        yield from (Objection(message, path, 1) for path in missing)


def _newly_loaded(runner: CheckRunner, oracle: Oracle, tree: str) -> list[str]:
    """List the ignored modules that came during the run, or that only the new source imports."""
    modules, root = set(runner.facts.modules), runner.here.root
    if runner.commands.checks:  # a command does not say what it loads
        changed = "\n".join(
            runner.trees.text(tree, p) or "" for p in runner.trees.diff(oracle.start, tree) if CODE.search(p)
        )
        named = set(re.findall(r"[\w-]+", changed))
        modules.update(p for p in (runner.first_files.new_code() if named else ()) if Path(p).stem in named)
    ignored = modules.difference(runner.trees.files(tree) if modules else (), runner.memory.generated)
    return [
        path
        for path in sorted(ignored)
        if (root / path).is_file()
        if oracle.is_newly_imported(path, tree)
        or (runner.first_files.is_new(path) and (root / path).stat().st_ctime_ns > runner.memory.began)
    ]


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
    """Object if a check passes only for a new rule outside the tree: linters skip what git ignores."""
    checks = [check for check in runner.commands.checks if check.name not in verdict.failing]
    rules = ignore.outside_rules(runner.snapshots.repository) if checks else []
    if not (new := runner.memory.new_rules(rules)):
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
