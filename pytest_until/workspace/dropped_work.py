"""An agent that resets, stashes or cleans may throw the user's uncommitted work away. Find it."""

from pytest_until.workspace.trees import Trees


def put_back(
    trees: Trees, committed: str, start: str, current: str, *, after_reset: bool, deletions: bool
) -> str:
    """Return `current` with what `start` had beyond `committed`, wherever the agent dropped that.

    With `deletions`, an untracked file that is gone counts as dropped. Editing one further never does.
    """
    users, agents = trees.diff(committed, start), trees.diff(start, current)
    dropped = [path for path in users if path in agents and agents[path].new == users[path].old]
    deleted = set(trees.deleted(start, current)) if deletions else set()
    mended = trees.taking(current, start, [path for path in dropped if users[path].old or path in deleted])
    if after_reset:
        edited = [path for path in users if path in agents and users[path].old]
        mended = trees.merge(committed, mended, trees.taking(committed, start, edited))[0]
    return mended
