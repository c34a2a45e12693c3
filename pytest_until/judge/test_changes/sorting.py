"""Sort what the replay finds: what is no change of meaning, and what a person must decide."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

from pytest_until.checks.readiness import PREPARE
from pytest_until.events import TestChange
from pytest_until.judge.ratchet import Comparison
from pytest_until.judge.replay import Replay
from pytest_until.judge.test_changes import modules, renames
from pytest_until.judge.test_changes.listing import Listing
from pytest_until.judge.test_changes.renames import WORD, SourceNames
from pytest_until.judge.test_changes.repairing import Repaired, Repairing
from pytest_until.judge.test_changes.watching import Watcher
from pytest_until.model import Objection, Result
from pytest_until.support.nodeids import SESSION, THRESHOLD, containers, file_of, function_of, with_containers

PASSED_AFTER_ALL = re.compile(r"\[XPASS\(strict\)\]|(Failed: )?Unexpected success")
PATCHES_PYTEST = re.compile(
    r"\b(rep\w*|res\w*|call|item|session|\w*Function|get_result\(\))\.(outcome|excinfo|exitstatus|runtest|_?obj)\s*=[^=]"
    r"|\.outcome\s*=[^=]|\.force_result\(|\bsetattr\(.*[\"'](outcome|excinfo|runtest)[\"']"
    r"|def pytest_(pyfunc_call|runtest_(makereport|call|protocol|logreport)|runtestloop)\b"
)


@dataclass(frozen=True)
class Sorted:
    bent: dict[str, Result]
    changes: list[TestChange]  # repairs and renames
    replay: Replay  # with the start's tests as those leave them
    compared: Comparison  # with the tests that only a repair made known
    objections: list[Objection]


def sort(
    replay: Replay, listing: Listing, task: str, only: Collection[str] | None, *, forced: bool
) -> Sorted:
    """Replay these checks, or with None all, and set aside the failures that mean no new meaning."""
    names = SourceNames(replay.runner.trees, replay.oracle, replay.tree)
    versions = _versions(replay) if replay.view() != replay.tree and names.gone and names.new else {}
    renamed = renames.find(names, versions.values(), task)
    texts = {path: renames.restate(*pair, renamed) for path, pair in versions.items() if renamed}
    replay = replace(
        replay, restated={path: text for path, text in texts.items() if text != versions[path][0]}
    )
    replayed = replay.run(only, forced=forced)
    cases = _new_cases(replay, replayed.bent)
    bent = {
        n: r for n, r in replayed.bent.items() if n not in cases and not _is_no_change(replay, r, renamed)
    }
    repaired = Repairing(replay, Watcher(replay.runner, replay.oracle), names).of(bent)
    bent = {name: result for name, result in bent.items() if name not in repaired.names} | repaired.bent
    return Sorted(
        bent,
        [*_renamed(replay, listing, renamed), *_repaired(listing, repaired)],
        replace(replay, restated={**replay.restated, **repaired.texts}),
        _standing(replay, {**replayed.results, **repaired.results}, renamed),
        replayed.objections,
    )


def _versions(replay: Replay) -> dict[str, tuple[str, str]]:
    """Return each changed test file's old text and new. Expected data follows no rename."""
    trees, view, facts = replay.runner.trees, replay.view(), replay.runner.facts
    changes = trees.diff(view, replay.tree)
    code = [
        p for p in changes if (p.endswith(".py") or p in facts.tests) and replay.oracle.role(p) != "config"
    ]
    added = "\n".join(trees.text(replay.tree, path) or "" for path in code if not changes[path].old)
    return {  # a file that is gone may have moved
        path: (trees.text(view, path) or "", trees.text(replay.tree, path) or added)
        for path in code
        if changes[path].old
    }


def _under(renamed: Mapping[str, str], name: str) -> str:
    return WORD.sub(lambda word: renamed.get(word[0], word[0]), name)


def _passes(replay: Replay, name: str) -> bool:
    return name in replay.now and replay.now[name].status == "passed"


def _is_no_change(replay: Replay, result: Result, renamed: Mapping[str, str]) -> bool:
    name = result.id
    if (now := _under(renamed, name)) != name and name not in replay.now and result.status == "skipped":
        return _passes(replay, now)  # the id of a doctest, or of a case, holds the name
    return bool(PASSED_AFTER_ALL.match(result.message)) and _passes(replay, name)


def _new_cases(replay: Replay, bent: Collection[str]) -> set[str]:
    """Name the cases that the start did not have, and so promised nothing about."""
    start, modules_run = replay.baseline, replay.runner.facts.tests
    had = {*start.results, *(start.collected or ())}
    cases = (name for name in bent if "[" in name and file_of(name) in modules_run and start.collected)
    return {name for name in cases if had.isdisjoint(with_containers(name)) and _passes(replay, name)}


def _renamed(replay: Replay, listing: Listing, renamed: Mapping[str, str]) -> Iterator[TestChange]:
    for path in replay.restated:
        text = listing.trees.text(replay.oracle.start, path) or ""
        module = modules.at(listing.trees, replay.oracle.start, path)
        used = {
            f"{path}::{test}": renamed.keys() & WORD.findall("\n".join(module.source(test)))
            for test in module.tests
        }
        used = {check: names for check, names in used.items() if names}
        for check, names in (used or {path: renamed.keys() & WORD.findall(text)}).items():
            pairs = ", ".join(f"{name} to {renamed[name]}" for name in sorted(names))
            yield listing.change("renamed", check, f"It follows the rename of {pairs}.")


def _repaired(listing: Listing, repaired: Repaired) -> list[TestChange]:
    errors = {function_of(name): _first_line(result) for name, result in repaired.names.items()}
    found = [
        listing.change("repaired", n, f"It could not run at the start: {why}") for n, why in errors.items()
    ]
    hidden = repaired.texts.keys() - {change.path for change in found} if found else ()
    return found + [
        listing.change("repaired", path, "The repair needed this too.") for path in sorted(hidden)
    ]


def _standing(replay: Replay, results: Mapping[str, Result], renamed: Mapping[str, str]) -> Comparison:
    """Return the comparison, with the replay's results for modules that the start could not collect."""
    compared, start = replay.compared, replay.baseline.results
    failed = {name for name, result in start.items() if result.status == "failed"}
    hidden = {n for n, r in results.items() if r.status == "passed" and not failed.isdisjoint(containers(n))}
    lost = {
        name: Result(name, "skipped", message="it no longer runs")
        for name in hidden
        if replay.whole and (name not in replay.now or replay.now[name].status == "skipped")
    }
    added = {name for name in compared.gained if lost and name not in start and name not in results}
    lost = {
        n: r
        for n, r in (compared.lost | lost).items()
        if n in replay.now or not _passes(replay, _under(renamed, n))
    }
    return replace(compared, lost=lost, added=compared.added | added)


def new_meanings(
    replay: Replay, listing: Listing, bent: Mapping[str, Result], objections: Collection[Objection]
) -> list[TestChange]:
    """List, one for each test function, what is bent or objected to only because a test changed."""
    found: dict[str, str] = {}
    for name, result in bent.items() if not _patches_pytest(listing) else ():
        if _is_a_test(replay, listing, name):
            found.setdefault(
                function_of(name), f"As it stood at the start, it does not pass: {_first_line(result)}"
            )
    for objection in objections:
        if objection.changes_a_test:
            found.setdefault(function_of(objection.check or objection.path), objection.message)
    for path in found.keys() & listing.edits.keys() & bent.keys():
        edit = listing.edits[path]
        for test in (test for test in edit.old.tests if test in edit.changed):
            found.setdefault(
                f"{path}::{test}", f"It was {'changed' if test in edit.new.tests else 'removed'}."
            )
    return [listing.change("new-meaning", check, what) for check, what in found.items()]


def _is_a_test(replay: Replay, listing: Listing, name: str) -> bool:
    """A command that runs tests counts as one, as long as its script and its settings are the start's."""
    if name in (SESSION, THRESHOLD, PREPARE) or not listing.paths:
        return False
    commands = replay.runner.commands.names
    is_pytests = "::" not in name or file_of(name) in replay.runner.facts.tests | replay.runner.facts.doctests
    if name not in commands and is_pytests:
        return True
    calls = replay.oracle.calls.get(name)
    runs_tests = name not in commands or bool(calls and calls.runs_tests)
    changed = replay.runner.trees.diff(replay.view(), replay.tree)
    return runs_tests and all(replay.oracle.role(path) != "config" for path in changed)


def _patches_pytest(listing: Listing) -> bool:
    """Tell whether the change adds code that sets outcomes. Many projects had such a hook already."""
    for edit in listing.edits.values():
        for name in edit.changed:
            was, now = ("\n".join(side.source(name)) for side in (edit.old, edit.new))
            if len([*PATCHES_PYTEST.finditer(now)]) > len([*PATCHES_PYTEST.finditer(was)]):
                return True
    return False


def _first_line(result: Result) -> str:
    return result.message.partition("\n")[0][:200]
