"""Open what versions 0.1.0 and 0.2.0 stored. No other module knows their ways."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_until import journal
from pytest_until.events import Event, Finding, Finished, Spent, Started, Turn
from pytest_until.model import UsageError
from pytest_until.workspace import runs, saved, waiting
from pytest_until.workspace.repository import Repository
from pytest_until.workspace.saved import Saved
from pytest_until.workspace.users_tree import UsersTree
from pytest_until.workspace.waiting import Waiting

PREFIX = "refs/until/"
ENDS = ("end", "killed/end")  # the labels of the tree as a run left it


def saved_trees(repository: Repository) -> list[Saved]:
    """List the whole trees under `refs/until/`, each as a change from the tree that took its place."""
    after = "%(trailers:key=Until-After,valueonly,separator=%x2C)"
    shape = f"--format=%(refname:lstrip=2) %(tree) %(committerdate:unix) {after} %(subject)"
    listing = repository.git("for-each-ref", "--sort=version:refname", shape, PREFIX)
    rows = [row.split(" ", 4) for row in listing.split("\n") if row]
    trees = {name: tree for name, tree, *_ in rows}
    found = []
    for name, tree, when, replacement, summary in rows:
        run, _, label = name.partition("/")
        if tree and label not in ENDS:
            end, killed_end = (trees.get(f"{run}/{each}", "") for each in ENDS)
            before = end or replacement or killed_end
            found.append(Saved(name=name, before=before, after=tree, time=float(when), summary=summary))
    return found


def adopt_unverified_work(tree: UsersTree) -> None:
    """Turn 0.2.0's record of unverified work in the tree, or in a stash, into a record of work in place."""
    repository = tree.repository
    paths = [repository.git_dir / f"until-{name}.json" for name in ("unfinished", "stashed")]
    if not any(path.exists() for path in paths):
        return
    record, stashed = map(_read, paths)
    changes = [(work["without"], work["left"]) for work in stashed.get("work", ())]
    if record:
        left = record["left"] or tree.snapshot()
        touched = {*map(repository.from_root, record["paths"])}
        if all(map(tree.trees.exists, (record["start"], record["before"], left))):
            touched.update(tree.trees.diff(record["before"], left))
            changes.append((tree.trees.taking(left, record["start"], touched), left))
    for number, (start, left) in enumerate(changes, 1):
        if start != left and tree.trees.exists(start) and tree.trees.exists(left):
            run = record.get("run", tree.run)
            name = saved.save(tree.trees, f"{run}/unverified-{number}", start, left, "unverified work")
            work = Waiting(run=run, start=start, tree=left, name=name, in_place=True, ended_on=left)
            said = {key: record.get(key, "") for key in ("task", "message", "declared", "head")}
            objections = tuple(Finding(**each) for each in record.get("objections", ()))
            waiting.store(repository, replace(work, objections=objections, **said))
    for path in paths:
        path.unlink(missing_ok=True)


def notes_on_killed_runs(repository: Repository) -> Iterator[str]:
    """Say, once, where a killed run kept ignored files, and the copies in which its agents worked."""
    for folder in sorted({life.parent for life in repository.cache.glob("runs/*/*.alive")}):
        if any(folder.glob("ignored-files/*")):
            kept = folder / "ignored-files"
            yield f"a killed run kept your ignored files, as they were before it, in {kept}"
        for snapshots in sorted(folder.glob(f"{runs.WORK}/**/.snapshots")):
            yield f"a killed run left work in {snapshots.parent / repository.top.name}"
        for life in folder.glob("*.alive"):
            life.unlink()


def adopt_sprint(repository: Repository, journals: Path) -> None:
    """Give a sprint that can be resumed a journal in `journals`, from its log and its `progress.json`."""
    path = repository.cache / "sprint/progress.json"
    if not (progress := _read(path)):
        return
    log = repository.cache / "runs" / progress["run"] / runs.LOG
    if progress["status"] in ("running", "stopped") and log.exists():
        logged = [event for _, event in journal.read(log)]
        events: list[Event] = [event for event in logged if not isinstance(event, Finished | Spent)]
        events.append(Spent("agent", progress["cost_usd"], progress["tokens"]))
        adopted = journal.Journal(str)
        for event in events:
            adopted.record(_completed(event, progress))
        adopted.store_in(journals / f"{progress['run']}.jsonl")
    path.replace(path.with_name("progress.adopted.json"))


def _completed(event: Event, progress: dict[str, Any]) -> Event:
    """Add to an event what only `progress.json` held."""
    if isinstance(event, Started):
        return replace(event, **{key: progress[key] for key in ("start_commit", "branch", "tags")})
    iterations = {each["iteration"]: each for each in progress["iterations"]}
    if not isinstance(event, Turn) or not (known := iterations.get(event.turn)):
        return event
    event = replace(event, item=known["item"], tree=known["tree"])
    if known["blocked"] and not event.blocked:
        event = replace(event, blocked="the agent said that it is blocked")
    if known["measure"] and None not in (known["before"], known["after"]):
        before, after = ({known["measure"]: known[side]} for side in ("before", "after"))
        event = replace(event, measures_before=before, measures={**event.measures, **after})
    return event


def adopt_conversation(log: Path, path: Path) -> None:
    """Give an active conversation a journal at `path`. It had only its log."""
    if not path.exists():
        path.touch(0o600)
        path.write_bytes(log.read_bytes())


def _read(path: Path) -> dict[str, Any]:
    with suppress(FileNotFoundError):
        try:
            return dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError):
            raise UsageError(f"{path} is damaged; delete it to go on") from None
    return {}
