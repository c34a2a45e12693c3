"""A person's word on work that a run left unverified: accept it, or take it out."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pytest_until.checks import outside_work
from pytest_until.loop import recovery
from pytest_until.loop.run import Run
from pytest_until.model import UsageError
from pytest_until.report import words
from pytest_until.request import Request
from pytest_until.support.masking import printable

NOTHING = "No unverified work waits here."


def accept(request: Request) -> str:
    """Take the tree as it is, so that the next run starts from it."""
    with opened(request) as run:
        workspace, leftover = run.workspace, None
        with suppress(UsageError):  # this is the way out of a damaged record
            leftover = workspace.leftover(workspace.snapshot())
        workspace.close_record()
    return f"Accepted, and still uncommitted: {words.some(leftover.names, 20)}" if leftover else NOTHING


def reject(request: Request) -> str:
    """Save the tree, and take the work out. The user's edits since then stay."""
    with opened(request) as run:
        workspace, trees = run.workspace, run.trees
        if not (leftover := workspace.leftover(workspace.snapshot())):
            return NOTHING
        left = leftover.record.left
        without = trees.taking(left, leftover.start, leftover.paths)
        written = workspace.write(left, without, "rejected", "before `do-until reject`", users_own=True)
        lines = []
        if written.files:
            workspace.save("end", workspace.snapshot(), "after `do-until reject`")
            lines += [
                f"Taken out: {words.some(written.files, 20)}",
                f"`{words.restore(written.saved)}` brings it back.",
            ]
        if stuck := written.clashes or (not written.files and leftover.edited):
            lines.append(
                f"Left as it is, since you have edited it: {words.some(stuck, 20)}. "
                "`do-until accept` keeps it."
            )
        if leftover.outside:
            lines.append(
                f"Left as it is, since git does not hold it: {words.some(leftover.outside, 20)}. Change it "
                "back yourself, or keep it with `do-until accept`."
            )
            if (originals := outside_work.originals(request)).is_dir():
                lines.append(f"The originals of ignored files are in {originals}.")
        if not (stuck or leftover.outside):
            workspace.close_record()
    return "\n".join(lines)


def ask(request: Request) -> None:
    with suppress(EOFError, KeyboardInterrupt):
        answer = input("Accept the change, reject it, or decide later? [a/r/L] ").strip().lower()
        if decide := {"a": accept, "accept": accept, "r": reject, "reject": reject}.get(answer):
            print(printable(decide(request)))


@contextmanager
def opened(request: Request) -> Iterator[Run]:
    """Lock the tree, which no run's agent can therefore do, and clear up after any run that was killed."""
    with Run(request, "converge") as run, run.workspace.lock():
        with suppress(UsageError):
            for note in recovery.recover(run):
                print(printable(note))
        yield run
