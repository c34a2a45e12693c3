"""One tree in which agents work: its snapshots, who made each change, and the only code that writes to it."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from pytest_until.journal import Journal
from pytest_until.model import CannotCheck, UsageError
from pytest_until.support.credentials import DOTENV
from pytest_until.support.masking import clip
from pytest_until.workspace import attempts, runs, stashed_work, unfinished
from pytest_until.workspace.commits import as_snapshot
from pytest_until.workspace.git import GitError, nul_joined
from pytest_until.workspace.git_acts import GitActs
from pytest_until.workspace.git_state import GitState, MovedMeanwhile
from pytest_until.workspace.lock import locked
from pytest_until.workspace.pins import Pins
from pytest_until.workspace.repository import NO_HOOKS, Repository
from pytest_until.workspace.snapshots import Snapshots
from pytest_until.workspace.trees import Change as FileChange
from pytest_until.workspace.trees import Entry, Trees

MOST_TRIES = 3  # to find a moment at which nobody saves a file, or commits


@dataclass(frozen=True)
class Change:
    """What was done to the tree between two hand-overs."""

    before: str
    after: str
    commits: tuple[str, ...] = ()  # the agent's own, which were taken back
    was_reset: bool = False  # it ran `git reset` or `git stash`, which throw uncommitted work away
    created: frozenset[str] = frozenset()  # ignored files, from the top
    overwritten: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Handover:
    """How things stood when an agent was given the tree."""

    tree: str
    git: GitState
    acts: GitActs
    overwritten: frozenset[str]


@dataclass(frozen=True)
class UsersMove:
    """What the user did with git during a turn."""

    committed: tuple[str, ...] = ()  # files, which a commit of theirs may share with the agent's work
    brought: tuple[str, ...] = ()  # files that only their pull, switch or stash can have changed
    left_the_line: bool = False  # HEAD no longer descends from where it was


@dataclass(frozen=True)
class Written:
    saved: str  # the name of the tree before; "" if nothing was written
    files: tuple[str, ...] = ()
    clashes: tuple[str, ...] = ()  # left as they are, since someone has edited the same lines


class Workspace:
    """`home` is the user's repository, where trees are saved. It differs from `repository` in a copy."""

    def __init__(
        self, trees: Trees, folder: Path, journal: Journal, name: str, home: Repository | None = None
    ) -> None:
        self.trees, self.repository, self.snapshots = trees, trees.repository, Snapshots(trees)
        self.folder, self._journal, self.home = folder, journal, home or trees.repository
        self.name = name  # the run's
        # A copy's backup goes with the copy.
        self.backup = runs.backup(self.repository, trees.folder if home else folder)
        self.pins = Pins(self.home, self.name)
        self.saved: list[str] = []  # the attempts that an ending names
        self.links: dict[str, FileChange] = {}  # in a copy: as the user has them, and as it does
        self._has_backup = False

    @property
    def is_copy(self) -> bool:
        return self.home is not self.repository

    def lock(self, wait_s: float = 0) -> AbstractContextManager[None]:
        return locked(self.repository.top, wait_s)

    def snapshot(self) -> str:
        return self.snapshots.take()

    def committed(self, tree: str, commit: str) -> str:
        """Return what `tree` would be with `commit` checked out; with no commit, an empty tree."""
        return as_snapshot(self.trees, tree, commit) if commit else self.trees.git("mktree")

    def copy(self, root: Path, folder: Path) -> "Workspace":
        """Return the workspace of a checked-out copy of this tree. Its snapshots go in `folder`."""
        repository = Repository.find(root, self.home.git.env, self.home.cache)
        copy = Workspace(
            Trees(repository, folder, self.trees.objects), self.folder, self._journal, self.name, self.home
        )
        copy.saved = self.saved
        copy.snapshots.ignored |= self.snapshots.ignored  # the copy's own git tracks them
        return copy

    def public(self, tree: str) -> str:
        """Return `tree` as it may be saved: without ignored files, and with links as the user has them."""
        entries: dict[str, Entry | None] = {
            path: users
            for path, (users, own) in self.links.items()
            if own and self.trees.content(tree, path) == self.trees.git.raw("cat-file", "blob", own.blob)
        }
        entries |= dict.fromkeys(map(self.repository.from_root, self.snapshots.ignored))
        return self.trees.publish(self.trees.compose(tree, entries))

    def save(
        self,
        label: str,
        tree: str,
        why: str,
        *,
        parents: Iterable[str] = (),
        users_own: bool = False,
        after: str = "",
    ) -> str:
        """Save a tree under refs/until/. Return its name for `do-until restore`."""
        name, public, summary = f"{self.name}/{label}", self.public(tree), self._journal.mask(why)
        after = after and self.public(after)
        return attempts.save(
            self.home, name, public, summary, parents=parents, users_own=users_own, after=after
        )

    def remember(
        self, record: unfinished.Unfinished, git: GitState | None = None, *, pin: bool = True
    ) -> None:
        """Write down work that is not verified. With `pin`, keep its trees from git's garbage collection."""
        if self.is_copy:
            return
        if pin:
            trees = dict.fromkeys(filter(None, (record.start, record.before, record.left)))
            self.pins.hold([self.public(self.trees.publish(tree)) for tree in trees], git)
        unfinished.store(self.repository, record)

    def forget(self) -> None:
        if not self.is_copy:
            unfinished.forget(self.repository)
            self.pins.release()

    def leftover(self, now: str, record: unfinished.Unfinished | None = None) -> unfinished.Leftover | None:
        """Find what earlier runs left unverified in the tree `now`, by this record or the stored one."""
        if self.is_copy:
            return None
        record = record or unfinished.load(self.repository)
        found = unfinished.leftover(self.trees, now, record)
        # The work may have added a file together with a rule that ignores it.
        if record and record.left and self.snapshots.include(unfinished.touched(self.trees, record)):
            found = unfinished.leftover(self.trees, now := self.snapshot(), record)
        if found:
            gone = self.trees.diff(found.start, now).items()
            self.snapshots.expect(found.start, [path for path, change in gone if not change.new])
        with suppress(OSError, GitError):  # a sandbox may forbid writing to the repository
            found = found if record and not record.left else self._with_stashed_work(now, record, found)
        return found

    def _with_stashed_work(
        self, now: str, record: unfinished.Unfinished | None, found: unfinished.Leftover | None
    ) -> unfinished.Leftover | None:
        if record:
            stashed_work.note(self.trees, record, found)
        known = found.start if found else now
        if (work := stashed_work.come_back(self.trees, known, now)).without == known:
            return found
        head, outside = self.repository.head(), record.outside if record else {}
        self.close_record()
        left = self.trees.taking(work.left, found.record.left, found.edited) if found else work.left
        record = unfinished.Unfinished(self.name, work.without, work.without, left, head, (), False)
        self.remember(replace(record, outside=outside))
        return unfinished.leftover(self.trees, now, unfinished.load(self.repository))

    def close_record(self) -> None:
        """End the record of unverified work, whichever run made it."""
        with suppress(UsageError):
            if record := unfinished.load(self.repository):
                Pins(self.home, record.run).release()
        unfinished.forget(self.repository)

    def hand_over(self, tree: str) -> Handover:
        """Get ready for an agent's turn on `tree`: back the ignored files up, and note where git stands."""
        left_out = [*self.snapshots.left_out(), *self.snapshots.ignored]
        if self._has_backup:
            self.backup.refresh(left_out)
        else:
            self.backup.begin(left_out, map(self.repository.from_top, self.trees.files(tree)))
            self._has_backup = True
            self._name("these ignored files could not be backed up", self.backup.unprotected)
        acts = GitActs.begin(self.repository)
        return Handover(tree, GitState.read(self.repository), acts, frozenset(self.backup.overwritten))

    def take_over(self, handover: Handover, label: str) -> tuple[Change, UsersMove]:
        """End a turn. The agent's change stays in the tree, uncommitted; its git acts are taken back."""
        self._name("put back ignored or huge files that the agent deleted", self.backup.put_back())
        after, was_reset = self.snapshot(), handover.acts.ran("reset", "stash")
        commits, git = self.take_back_git(handover.git, handover.acts, label, after)
        move = self._users_move(handover, git, after)
        change = Change(
            self.trees.taking(handover.tree, after, move.brought),
            after,
            commits,
            was_reset,
            frozenset(self.backup.created(self.snapshots.left_out())),
            frozenset(self.backup.overwritten - handover.overwritten),
        )
        if move.committed:
            before = self.trees.taking(change.before, self.committed(after, git.head), move.committed)
            change = replace(change, before=before)
        return change, move

    def take_back_git(
        self, before: GitState, acts: GitActs, label: str, tree: str
    ) -> tuple[tuple[str, ...], GitState]:
        """Return the commits that were saved and taken back, and where git stands afterwards."""
        for _ in range(MOST_TRIES - 1):
            with suppress(MovedMeanwhile):
                return self._take_back_git(before, acts, label, tree)
        return self._take_back_git(before, acts, label, tree)

    def _take_back_git(
        self, before: GitState, acts: GitActs, label: str, tree: str
    ) -> tuple[tuple[str, ...], GitState]:
        now = GitState.read(self.repository)
        wanted = acts.taken_back(before, now)
        staged = now.staged_since(wanted, self.repository)
        users = {path: staged[path] for path in acts.not_staged(staged)}
        commits: tuple[str, ...] = ()
        if not self.is_copy:
            commits = (*self._without_ignored(now.orphans(wanted), wanted), *acts.buried(before, wanted))
            if commits or staged != users:  # some of what is staged may be the user's
                parents = [*commits, *self._without_ignored(self.pins.staged(now), wanted)]
                why = "the agent's commits and index"
                saved = self.save(f"{label}-commits", tree, why, parents=parents, users_own=True)
                self._journal.note(f"took back what the agent did with git; refs/until/{saved} has it")
        wanted.set(now, self.repository)
        if wanted.files != now.files:
            self._stage_again(before.head, wanted.head, users)
        acts.end()
        return commits, wanted

    def _stage_again(self, old: str, new: str, entries: Mapping[str, str]) -> None:
        """The index is as it was at the commit `old`. Add what the user has committed and staged since."""
        if old == new and not entries:
            return
        git, empty = self.repository.git, self.trees.git("mktree")
        if old != new and not git.succeeds("read-tree", "-i", "-m", old or empty, new or empty):
            git(*NO_HOOKS, "reset", "-q")
        lines = (f"{entry or '0 ' + '0' * len(empty)}\t{path}" for path, entry in entries.items())
        git("update-index", "-z", "--replace", "--index-info", stdin=nul_joined(lines))

    def _without_ignored(self, commits: Sequence[str], known: GitState) -> list[str]:
        """Leave out commits that bring an ignored file into git, as `add --force` and `stash --all` do."""
        ignored = {*self.snapshots.left_out(), *self.snapshots.ignored} if commits else set()
        return [
            commit
            for commit in commits
            if all(
                ignored.isdisjoint([path, *(f"{folder}/" for folder in PurePosixPath(path).parents)])
                for path in self.repository.files_added(commit, known.refs.values())
            )
        ]

    def _users_move(self, handover: Handover, git: GitState, after: str) -> UsersMove:
        before, repository = handover.git, self.repository
        stashes = [commit for commit in git.stash if commit not in before.stash]
        if git.head == before.head and not stashes:
            return UsersMove()
        moved = repository.files_between(before.head, git.head) if git.head else []
        authored = handover.acts.users_own_commits(before, git)
        committed = {path for commit in authored for path in repository.files_in(commit)}
        stashed = {path for commit in stashes for path in repository.files_in_stash(commit)}
        # Where a file is not as HEAD has it, the agent has been at it too.
        touched = self.trees.diff(self.committed(after, git.head), after).keys()
        changed = self.trees.diff(handover.tree, after).keys()
        brought = ({*moved} - committed | stashed) & changed - touched
        is_on = not before.head or repository.git.succeeds(
            "merge-base", "--is-ancestor", before.head, git.head
        )
        return UsersMove(tuple(sorted({*moved} - brought)), tuple(sorted(brought)), not is_on)

    def write(
        self, old: str, new: str, label: str, why: str, *, force: Collection[str] = (), **saving: Any
    ) -> Written:
        """Carry the change from `old` to `new` over to the tree, which is saved first.

        Only that change's files are touched. Where someone has edited the same lines since `old`, their
        edit stays, unless the file is among `force`.
        """
        if old == new:
            return Written("")
        changes, saved = self.trees.diff(old, new), ""
        self.snapshot()
        self.snapshots.include(path for path, change in changes.items() if change.new)  # if one is in the way
        for _ in range(MOST_TRIES):
            now = self.snapshot()
            merged, clashes = self.trees.merge(old, now, new)
            merged = self.trees.taking(merged, new, {*clashes}.intersection(force))
            files = tuple(self.trees.diff(now, merged))
            if files:
                saved = self.save(label, now, why, after=merged, **saving)
                self._keep_ignored(files)
            if not files or self.trees.diff(now, self.snapshot()).keys().isdisjoint(files):
                self.snapshots.write(now, merged)
                self.backup.put_back_folders()
                return Written(saved, files, tuple(path for path in clashes if path not in force))
        raise CannotCheck(f"something keeps writing to {clip(', '.join(files), 200)}, so they are left alone")

    def undo(
        self,
        changes: Sequence[Change],
        label: str,
        why: str,
        *,
        by_products: Collection[str],
        code: Collection[str],
    ) -> Written:
        """Take changes out, the last first. What the user did between and after them stays.

        Of the ignored files, settings and the `code` that tests load go back too; a database may be in use.
        """
        trees, now = self.trees, self.snapshot()
        tree, left = now, set[str]()
        for change in reversed(changes):
            tree, clashes = trees.merge(change.after, tree, change.before)
            made = trees.diff(change.before, change.after)
            forced = {path for path in clashes if path in by_products or not made[path].old}
            tree = trees.taking(tree, change.before, forced)
            left |= {*clashes} - forced
        commits = [commit for change in changes for commit in change.commits]
        written = self.write(now, tree, label, why, parents=commits)
        self.saved += filter(None, [written.saved])
        ignored = self._undo_ignored(changes, {*map(self.repository.from_top, code)})
        left.update(written.clashes)
        self._name("left as it is, since it was edited after the agent's turn", left)
        return Written(written.saved, (*written.files, *ignored), tuple(sorted(left)))

    def _undo_ignored(self, changes: Sequence[Change], code: Collection[str]) -> list[str]:
        made = {path for change in changes for path in change.created}
        edited = {path for change in changes for path in change.overwritten} & self.backup.overwritten
        paths = sorted(
            path
            for path in made | edited
            if (path in code or DOTENV.search(path)) and os.path.lexists(self.repository.top / path)
        )
        for path in paths:
            (self.backup.set_aside if path in made else self.backup.swap_back)(path)
        self._name(f"took back changes to ignored files, and kept them in {self.backup.folder.parent}", paths)
        return list(map(self.repository.from_root, paths))

    def _keep_ignored(self, files: Iterable[str]) -> None:
        """No saved tree holds an ignored file, so one that is about to be replaced is copied."""
        for path in self.snapshots.ignored.intersection(map(self.repository.from_top, files)):
            if os.path.lexists(self.repository.top / path):
                self._journal.note(f"git ignores {path}; what it held is in {self.backup.copy_out(path)}")

    def lost_and_found(self) -> list[str]:
        """Say, for an ending, which ignored files the agent changed, and where the originals are."""
        backup = self.backup
        names = clip(", ".join(sorted(backup.overwritten - backup.damaged)), 200)
        steps = [
            f"Ignored files were changed ({names}); the originals are in `{f}`." for f in backup.originals()
        ]
        if damaged := clip(", ".join(sorted(backup.damaged)), 200):
            steps.append(f"These were overwritten, and were too large to back up: {damaged}.")
        return [] if self.is_copy else steps

    def _name(self, what: str, paths: Iterable[str]) -> None:
        if names := clip(", ".join(sorted(paths)), 300):
            self._journal.note(f"{what}: {names}")
