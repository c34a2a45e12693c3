"""An agent that resets, stashes or cleans may throw the user's uncommitted work away. Bring it back."""

from pytest_until.frontends.worker import Worker
from pytest_until.judge.verdict import Verdict
from pytest_until.support.masking import clip
from pytest_until.workspace.commits import as_snapshot
from pytest_until.workspace.trees import Trees


def with_users_work(worker: Worker, verdict: Verdict, start_name: str, *, after_reset: bool) -> Verdict:
    """Put it back if the checks do no worse for it; the fix may have been to take an edit out."""
    run = worker.run
    trees, start = run.trees, run.judge.baseline.tree
    if not trees.diff(start, verdict.tree):
        return verdict
    head = run.repository.head()
    committed = as_snapshot(trees, verdict.tree, head) if head else trees.git("mktree")
    current = run.snapshots.take()
    mended = _mended(
        trees,
        committed,
        start,
        current,
        after_reset=after_reset,
        deletions=after_reset or not run.settings.task,
    )
    if not (names := clip(", ".join(trees.diff(current, mended)), 300)):
        return verdict
    worker.restore(mended)
    fixed = [name for name, result in verdict.gained.items() if result.status == "passed"]
    if not run.judge.still_failing(fixed[:1]) and _is_no_worse(again := run.judge.judge(), verdict):
        run.journal.note(f"put back your uncommitted work, which the agent had dropped: {names}")
        return again
    worker.restore(current)
    run.journal.note(
        f"the fix drops uncommitted work of yours ({names}); `do-until restore {start_name}` has it"
    )
    return verdict


def _is_no_worse(one: Verdict, other: Verdict) -> bool:
    return (
        not one.broken
        and one.red.keys() <= other.red.keys()
        and (one.sound or not other.sound)
        and len(one.held_out) <= len(other.held_out)
    )


def _mended(
    trees: Trees, committed: str, start: str, current: str, *, after_reset: bool, deletions: bool
) -> str:
    users, agents = trees.diff(committed, start), trees.diff(start, current)
    dropped = [path for path in users if path in agents and agents[path].new == users[path].old]
    deleted = set(trees.deleted(start, current)) if deletions else set()
    mended = trees.taking(current, start, [path for path in dropped if users[path].old or path in deleted])
    if after_reset:
        edited = [path for path in users if path in agents and users[path].old]
        mended = trees.merge(committed, mended, trees.taking(committed, start, edited))[0]
    return mended
