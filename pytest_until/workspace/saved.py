"""Saved changes, in our own git directory.

Each is a commit under `refs/saved/RUN/LABEL`, and its parent. They hold only the files that the change
touches, and borrow nothing from the user's repository, so no rebase or `git gc` there can spoil them.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from pytest_until.workspace import runs
from pytest_until.workspace.git import PLAIN_CONFIG, Git
from pytest_until.workspace.repository import Repository
from pytest_until.workspace.trees import Trees, make_git_dir

PREFIX = "refs/saved/"
FORMAT = 1


@dataclass(frozen=True, kw_only=True)
class Saved:
    name: str  # RUN/LABEL
    before: str  # a tree or a commit; "" if the change is from whatever the user's tree holds
    after: str
    time: float
    summary: str
    is_permanent: bool = True  # it may be the only copy of the user's work

    @property
    def run(self) -> str:
        return self.name.partition("/")[0]


def save(
    trees: Trees,
    name: str,
    before: str,
    after: str,
    summary: str,
    *,
    also: Iterable[str] = (),
    is_permanent: bool = False,
) -> str:
    """Save the change between two snapshots, in place of any of that name, with the files in `also`."""
    repository, git = trees.repository, _git(trees.repository)
    if not (repository.ours / "HEAD").exists():
        repository.ours.mkdir(exist_ok=True, mode=0o700)
        make_git_dir(repository.ours, repository)
    changes, more = trees.diff(before, after), list(also)
    shared = trees.taking(trees.empty, after, more) if more else trees.empty
    old = trees.compose(shared, {path: change.old for path, change in changes.items()})
    new = trees.compose(shared, {path: change.new for path, change in changes.items()})
    subject = " ".join(summary.split())[:200] or "saved"
    message = f"{subject}\n\nUntil-Format: {FORMAT}\nUntil-Permanent: {is_permanent}\n"
    commit = trees.commit(new, message, trees.commit(old, "Before the change"))
    _copy_objects(trees, commit)
    git("update-ref", PREFIX + name, commit)
    return name


def lend(trees: Trees, tree: str) -> None:
    """Let other runs read a whole snapshot, for as long as saved changes are kept. Call it after a `save`."""
    _copy_objects(trees, tree, "--local")


def _copy_objects(trees: Trees, tip: str, *options: str) -> None:
    pack = trees.git.raw("pack-objects", "-q", "--revs", "--stdout", *options, stdin=f"{tip}\n".encode())
    _git(trees.repository)("unpack-objects", "-q", stdin=pack)


def listed(repository: Repository) -> list[Saved]:
    """List the saved changes, oldest first."""
    if not (repository.ours / "HEAD").exists():
        return []
    permanent = "%(trailers:key=Until-Permanent,valueonly,separator=%x2C)"
    shape = f"--format=%(refname) %(parent) %(objectname) %(committerdate:unix) {permanent} %(subject)"
    rows = _git(repository)("for-each-ref", "--sort=version:refname", "--sort=committerdate", shape, PREFIX)
    found = []
    for row in filter(None, rows.split("\n")):
        ref, before, after, when, is_permanent, summary = row.split(" ", 5)
        found.append(
            Saved(
                name=ref.removeprefix(PREFIX),
                before=before,
                after=after,
                time=float(when),
                summary=summary,
                is_permanent=is_permanent != "False",
            )
        )
    return found


def prune(repository: Repository, waiting: Iterable[str]) -> None:
    """Delete the old changes and journals of all but the latest runs. What is `waiting` stays."""
    everything, kept = listed(repository), set(waiting)
    recent = sorted({each.run for each in everything})[-runs.KEPT_RUNS :]
    old = [
        each.name
        for each in everything
        if each.run not in recent and runs.is_old(each.time) and not (each.is_permanent or each.name in kept)
    ]
    if old:
        git = _git(repository)
        git("update-ref", "--stdin", stdin="".join(f"delete {PREFIX}{name}\n" for name in old).encode())
        git("prune", f"--expire={runs.KEPT_DAYS}.days.ago")
    for folder in ("loop", "sprint"):
        for journal in sorted(repository.ours.glob(f"{folder}/*.jsonl"))[: -runs.KEPT_RUNS]:
            if runs.is_old(journal.stat().st_mtime):
                journal.unlink(missing_ok=True)


def _git(repository: Repository) -> Git:
    return Git(repository.top, {**repository.git.env, **PLAIN_CONFIG, "GIT_DIR": str(repository.ours)})
