"""Find the user's uncommitted work that an agent has taken out."""

from difflib import SequenceMatcher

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
    """List the files from which `current` has deleted the uncommitted work, whatever else it did to them."""
    users, agents = trees.diff(committed, start), trees.diff(start, current)
    if not (both := [path for path in agents if path in users]):
        return []
    deleted, patch = trees.deleted(start, current), trees.patch(start, current).splitlines()
    added = {line[1:].strip() for line in patch if line.startswith("+")}

    def is_dropped(path: str) -> bool:
        if not users[path].old:
            return path in deleted
        if agents[path].new == users[path].old:
            return True
        old, theirs, now = (_lines(trees, tree, path) for tree in (committed, start, current))
        own = set(theirs).difference(old)
        if not own or not own.isdisjoint([*now, *added]):  # some of it is there, or has moved
            return False
        # A line that was replaced has been mended.
        edits = SequenceMatcher(None, theirs, now).get_opcodes()
        return any(kind == "delete" and own.intersection(theirs[i:j]) for kind, i, j, _, _ in edits)

    return list(filter(is_dropped, both))


def _lines(trees: Trees, tree: str, path: str) -> list[str]:
    return [line.strip() for line in (trees.text(tree, path) or "").splitlines() if line.strip()]
