"""A person's word on saved work: accept it, reject it, look at it, or bring it back."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from pytest_until import settings
from pytest_until.frontends.stop_hook.session import active_around
from pytest_until.loop import recovery
from pytest_until.loop.landing import prepare_after_writing
from pytest_until.model import UsageError
from pytest_until.report import words
from pytest_until.request import Request, reader
from pytest_until.support.masking import printable
from pytest_until.workspace import earlier_versions, lock, saved, waiting
from pytest_until.workspace.saved import Saved
from pytest_until.workspace.users_tree import UsersTree, Written
from pytest_until.workspace.waiting import Waiting

NOTHING = "No work waits here."


@dataclass(frozen=True)
class Answer:
    text: str
    status: int = 0


@contextmanager
def opened(request: Request) -> Iterator[UsersTree]:
    with UsersTree.open(request) as users:
        recovery.before_a_command(users)
        yield users


def listed(users: UsersTree) -> list[Saved]:
    """List everything that is saved in this worktree, oldest first."""
    everything = [*earlier_versions.saved_trees(users.repository), *saved.listed(users.repository)]
    return sorted(everything, key=lambda each: each.time)


def find(users: UsersTree, name: str) -> Saved:
    """Find a whole name, or a label in the latest run that has it."""
    name = name.strip().removeprefix(earlier_versions.PREFIX)
    for each in reversed(listed(users)):
        if each.name == name or each.name.endswith((f"/{name}", f"/turn-{name}")):
            return each
    raise UsageError(f"nothing is saved as {name!r}; `do-until restore` lists what is")


def _to_decide_on(users: UsersTree) -> list[Waiting]:
    """List the records, the latest first. A conversation that is still at work has left nothing yet."""
    is_at_work = active_around(users.repository.root)
    return [record for record in waiting.records(users.repository) if not (is_at_work and record.in_place)]


def latest(users: UsersTree) -> Waiting | None:
    """Return the record of the latest run that left work, or else of the latest run."""
    records = _to_decide_on(users)
    if not records and (session := active_around(users.repository.root)):
        raise UsageError(
            "a conversation's loop is active here, so its work is not finished; "
            f"`do-until cancel --session {session.id}` ends it"
        )
    return next((record for record in records if record.name), records[0] if records else None)


@contextmanager
def _deciding(request: Request) -> Iterator[tuple[UsersTree, Waiting | None]]:
    """Give the latest record, and keep any run that could change it from starting."""
    with opened(request) as users:
        record, repository = latest(users), users.repository
        is_in_place = record and record.in_place
        with lock.locked(repository.top) if is_in_place else lock.one_of_its_kind(repository, "loop"):
            yield users, record


def accept(request: Request) -> Answer:
    with _deciding(request) as (users, record):
        if not record:
            return Answer(NOTHING)
        answer = Answer(NOTHING)
        if record.name:
            change = find(users, record.name)
            files, steps = words.some(list(users.trees.diff(change.before, change.after)), 20), list[str]()
            if not record.in_place:
                if users.repository.is_mid_merge() and users.repository.head() != record.head:
                    return Answer("Nothing was written: finish or abort your merge or rebase first.", 1)
                written, steps = _write(users, record, change.before, change.after, "before-accept")
                if written.clashes:
                    return _clash(
                        written, "`do-until continue` has an agent merge it; the work goes on waiting"
                    )
            answer = Answer("\n".join([f"Accepted, and still uncommitted: {files}", *steps]))
        waiting.forget(users.repository, in_place=record.in_place)
        return answer


def reject(request: Request) -> Answer:
    with _deciding(request) as (users, record):
        if not record:
            return Answer(NOTHING)
        answer = Answer(NOTHING)
        if record.name and record.in_place:
            change = find(users, record.name)
            written, steps = _write(users, record, change.after, change.before, "before-reject")
            if written.clashes:
                return _clash(written, "Take it out yourself, or keep it with `do-until accept`")
            taken = (
                f"Taken out: {words.some(written.files, 20) or 'nothing, as it is no longer in your tree'}"
            )
            answer = Answer("\n".join([taken, f"`{words.restore(record.name)}` brings it back.", *steps]))
        elif record.name:
            answer = Answer(f"Dropped. `{words.restore(record.name)}` still has it.")
        waiting.forget(users.repository, in_place=record.in_place)
        return answer


def _clash(written: Written, advice: str) -> Answer:
    return Answer(
        f"Nothing was written: the work clashes with your {words.some(written.clashes, 20)}. {advice}.", 1
    )


def diff(request: Request, name: str | None) -> bytes | None:
    """Return a saved change as a patch: by default the one that waits, if any does."""
    with opened(request) as users:
        name = name or next((record.name for record in _to_decide_on(users) if record.name), "")
        if not name:
            return None
        change = find(users, name)
        return users.trees.git.raw("diff-tree", "-p", "-M", "--binary", _before(users, change), change.after)


def restore(request: Request, name: str, typed: Sequence[str]) -> Answer:
    """Merge a saved change into the tree, over whatever clashes. With paths, take those files whole."""
    with opened(request) as users:
        change = find(users, name)
        before, after = _before(users, change), change.after
        if typed:
            before = users.snapshot()
            after = users.trees.taking(before, change.after, _files_among(request, users, change, typed))
        written, steps = _write(users, None, before, after, "before-restore", overwrite=True)
    if written.clashes and not written.files:
        return _clash(written, "Git does not hold that, so it could not be saved: move it away first")
    if not written.files:
        return Answer(f"The tree already has {change.name}.")
    lines = [f"Restored {change.name}: {', '.join(written.files)}"]
    if written.clashes:
        lines.append(f"It replaced later edits to {', '.join(written.clashes)}.")
    lines.append(f"`{words.restore(written.saved)}` goes back to the tree as it just was.")
    return Answer("\n".join([*lines, *steps]))


def _before(users: UsersTree, change: Saved) -> str:
    if change.before:
        return change.before
    now = users.snapshot()
    return users.trees.compose(now, dict.fromkeys(map(users.repository.from_root, users.snapshots.ignored)))


def _files_among(request: Request, users: UsersTree, change: Saved, typed: Sequence[str]) -> list[str]:
    files, found = users.trees.files(change.after), []
    for word in typed:
        path = os.path.relpath(request.cwd / word, request.root)
        if not (inside := [file for file in files if path == "." or f"{file}/".startswith(f"{path}/")]):
            raise UsageError(f"{change.name} has no file at {word}")
        found += inside
    return found


def _write(
    users: UsersTree, record: Waiting | None, before: str, after: str, label: str, *, overwrite: bool = False
) -> tuple[Written, list[str]]:
    """Write a change, and run the `prepare` of the record's project. Return what is left to do."""
    request = Request.make(cwd=record.folder_in(users.repository.top) if record else None)
    prepare = None
    with suppress(UsageError):  # a bad setting must not keep the user from their work
        prepare = settings.load(request, reader(request.root)("pyproject.toml")).prepare
    written = users.write(before, after, label, label.replace("-", " "), overwrite=overwrite)
    files = [os.path.relpath(users.repository.root / path, request.root) for path in written.files]
    return written, prepare_after_writing(request, prepare, files)


def ask(request: Request) -> None:
    with suppress(EOFError, KeyboardInterrupt):
        answer = input("Accept the change, reject it, or decide later? [a/r/L] ").strip().lower()
        if decide := {"a": accept, "accept": accept, "r": reject, "reject": reject}.get(answer):
            print(printable(decide(request).text))
