"""Turn judged work into a commit that holds exactly a judged tree."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace

from pytest_until.frontends.sprint import git_commit, users_files
from pytest_until.frontends.worker import Work, Worker
from pytest_until.workspace.commits import as_snapshot
from pytest_until.workspace.git_state import GitState

GIT_REFUSED = "git refused the commit"


@dataclass
class Landing:
    """`work` grows by what the hooks rewrite, so that an undo takes that back too."""

    worker: Worker
    work: Work
    users_files: Collection[str]
    judge_again: Callable[[Work], str]  # returns why the tree is refused, or ""

    def commit(self, message: str) -> str:
        """Return why there is no commit, or "" if there is one. Unless there is, git is left as it was."""
        repository = self.worker.run.repository
        position, refusal = GitState.read(repository), "interrupted"
        try:
            refusal = self._try(position, message, may_retry=True)
        finally:
            if refusal:
                position.go_back(GitState.read(repository), repository)
        return refusal

    def _try(self, position: GitState, message: str, *, may_retry: bool) -> str:
        run, trees, judged = self.worker.run, self.worker.run.trees, self.work.after
        before = run.snapshots.take()
        refusal = git_commit.commit(run, self.worker.changed(self.work), message)
        now = run.snapshots.take()
        # A file that a hook merely leaves lying about is no rewrite.
        rewritten = self._ours(path for path, change in trees.diff(before, now).items() if change.old)
        self.work = replace(self.work, after=trees.taking(judged, now, rewritten))
        if not refusal:
            paths = self._committed(position)
            committed = as_snapshot(trees, now, "HEAD")
            if not (may_retry and set(rewritten) & trees.diff(committed, now).keys()):
                return self._accept(judged, committed, [*paths, *rewritten])
        elif not (may_retry and rewritten):
            return f"{GIT_REFUSED}: {refusal}"
        position.go_back(GitState.read(run.repository), run.repository)
        return self._judged_again() or self._try(position, message, may_retry=False)

    def _committed(self, position: GitState) -> list[str]:
        """List the commit's files, once those of the user's that a hook added are out of it."""
        run = self.worker.run
        paths = git_commit.files_between(run.repository, position.refs["HEAD"])
        added = set(paths) - set(self.worker.changed(self.work))
        if foreign := {p for p in added if p in self.users_files or users_files.is_backed_up(self.worker, p)}:
            git_commit.leave_out(run, foreign)
        return [path for path in paths if path not in foreign]

    def _accept(self, judged: str, committed: str, paths: list[str]) -> str:
        run, trees = self.worker.run, self.worker.run.trees
        paths = self._ours([*paths, *self.worker.changed(self.work)])
        self.work = replace(self.work, after=trees.taking(judged, committed, paths))
        self.worker.restore(trees.taking(run.snapshots.take(), committed, paths))
        return "" if self.work.after == judged else self._judged_again()

    def _judged_again(self) -> str:
        refusal = self.judge_again(self.work)
        return refusal and f"after the commit hooks changed it, {refusal}"

    def _ours(self, paths: Iterable[str]) -> list[str]:
        volatile = self.worker.run.judge.baseline.volatile
        return [path for path in paths if path not in self.users_files and path not in volatile]
