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


def find(trees: Trees, committed: str, start: str, current: str) -> list[str]:
    """List the files of which `current` has none of the uncommitted work left, whatever else it has there."""
    users = trees.diff(committed, start)
    if not (both := [path for path in trees.diff(start, current) if path in users]):
        return []
    # Taking the user's edits out changes nothing where they are out already.
    without, clashes = trees.merge(start, current, trees.taking(start, committed, both))
    left, deleted = {*clashes, *trees.diff(current, without)}, trees.deleted(start, current)
    return [path for path in both if path not in left and (users[path].old or path in deleted)]
