"""Find the user's uncommitted work that an agent has taken out."""

from pytest_until.workspace.trees import Trees


def put_back(trees: Trees, committed: str, start: str, current: str, *, deletions: bool) -> str:
    """Return `current` with what `start` had beyond `committed`, wherever the agent dropped that.

    With `deletions`, an untracked file that is gone counts as dropped. Editing one further never does.
    """
    users, agents = trees.diff(committed, start), trees.diff(start, current)
    dropped = [path for path in users if path in agents and agents[path].new == users[path].old]
    deleted = set(trees.deleted(start, current)) if deletions else set()
    return trees.taking(current, start, [path for path in dropped if users[path].old or path in deleted])
