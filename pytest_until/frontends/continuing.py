"""Go on with the work that waits: on `do-until continue`, or when the same run is asked for again."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_until.guidance.agent_report import AgentReport
from pytest_until.judge.verdict import Review
from pytest_until.loop.attempt import Attempt
from pytest_until.loop.landing import record_of
from pytest_until.loop.loop import Loop
from pytest_until.loop.run import Run
from pytest_until.model import AgentReply, Focus, UsageError
from pytest_until.request import Request
from pytest_until.workspace import saved, waiting
from pytest_until.workspace.waiting import Waiting

FOCUS = Focus("continued work", "")
NOTHING = "no work waits here; `do-until restore` lists what is saved"
LATER = "Added later, and it wins where the two differ:"
NOT_IN_PLACE = (
    "no work can go on in place: it waits outside your tree, or HEAD has moved since it was done. "
    "`do-until diff` shows it, and `do-until accept` or `do-until reject` settles it"
)
CLASHES = (
    "The user has since changed the same lines, so part of the earlier work is not in the tree. `{}` shows"
    " that part. Make it again, on top of the user's version."
)


def request_for(
    record: Waiting,
    top: Path,
    options: Mapping[str, Any],
    pytest_args: Sequence[str],
    instruction: str,
    env: Mapping[str, str],
) -> Request:
    """Return the request of the run that left the work, with the options and the instruction added."""
    reports = {
        name: str(Path(options[name]).expanduser().absolute()) for name in ("json", "html") if name in options
    }
    given = {**record.options, **options, **reports, "until": ""}
    for name in ("check", "allow"):
        if name in options:
            given[name] = [*record.options.get(name, ()), *options[name]]
    task = options.get("task") or record.task
    if task := f"{task}\n\n{LATER} {instruction}" if task and instruction else task or instruction:
        given["task"] = task
    if record.in_place:
        given["in-place"] = True
    return Request.make(
        given,
        [*record.pytest_args, *pytest_args],
        cwd=record.folder_in(top),
        python=record.python if record.python and Path(record.python).exists() else None,
        env=env,
        cwd_on_path=record.cwd_on_path,
    )


def waiting_work(run: Run, *, is_asked: bool) -> Waiting | None:
    """Return the work that a run in a copy goes on with, if any."""
    record = waiting.load(run.users.repository, in_place=False)
    if not (record and record.name):
        if is_asked:
            raise UsageError(NOTHING)
        return None
    is_the_same = record.start == run.base.tree and _goal(record) == _goal(record_of(run))
    return record if is_asked or (is_the_same and not record.was_undone) else None


def _goal(record: Waiting) -> tuple[object, ...]:
    selection = [word for word in record.pytest_args if not re.fullmatch("-[qv]+|--verbose|--quiet", word)]
    return record.task, record.cwd, selection, [record.options.get(name) for name in ("check", "guard")]


def attempt(loop: Loop, record: Waiting, instruction: str | None) -> tuple[Attempt, list[tuple[str, str]]]:
    """Put the work on top of the start. Return it as an attempt, and the refs that the agent will need."""
    run, trees, refs = loop.run, loop.trees, []
    remaining = [record.remaining, "The task's latest instruction is new." if instruction else ""]
    clashes: list[str] = []
    if record.in_place:
        after = run.users.snapshot()
        run.journal.note(
            "an earlier run left unverified work in the tree, so this one keeps that run's start"
        )
    else:
        change = next((each for each in saved.listed(run.users.repository) if each.name == record.name), None)
        if not change:
            raise UsageError(NOTHING)
        after, clashes = trees.merge(change.before, loop.tree, change.after)
        run.journal.note(f"going on with the work that waits, {record.name}")
        if clashes:
            refs = [(record.name, change.after)]
            remaining.append(
                CLASHES.format(shlex.join(["git", "show", f"refs/until/{record.name}", "--", *clashes]))
            )
    is_as_it_was = record.start == run.base.tree and not instruction
    is_reviewed = is_as_it_was and (not record.in_place or after == record.tree)
    if not is_reviewed:
        remaining += [f"The reviewer objected: {objection.message}" for objection in record.objections]
    report = AgentReport(tests_changed=record.declared, remaining=" ".join(filter(None, remaining)))
    made = Attempt(
        turn=0,
        focus=FOCUS,
        before=loop.tree,
        after=after,
        kind="continued",
        reply=AgentReply("finished", record.message),
        report=report,
        task=run.settings.task,
        may_be_undone=instruction is None and not record.needs_person,
        was_free=record.is_free,
        is_incomplete=bool(instruction or clashes),
        clashes=tuple(clashes),
    )
    if is_reviewed and record.objections:
        made = replace(made, review=Review(record.objections))
    if record.needs_person and instruction is None:
        made = replace(made, needs_person=True, differences=tuple(record.differences))
    return made, refs
