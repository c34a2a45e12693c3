"""`--until-worktree`: the loop runs in a copy, and what it leaves becomes a branch."""

import copy
import os
import shlex
from dataclasses import replace

from pytest_until.checks.runner import CheckRunner, Goal
from pytest_until.events import Finished
from pytest_until.frontends import elsewhere
from pytest_until.frontends.run import Run
from pytest_until.judge.judge import Judge
from pytest_until.model import Place
from pytest_until.workspace import runs
from pytest_until.workspace.commits import as_snapshot
from pytest_until.workspace.git import IDENTITY, nul_joined
from pytest_until.workspace.trees import SUBMODULE

NOTHING_TO_TAKE = (
    "The agent changed no file that git tracks, and a build product in the copy is not brought over."
    " If your own tree is still red, run it again without `--until-worktree`."
)


class Worktree:
    """`inner` is the user's run, moved to the copy. Its journal, hooks and saved attempts stay shared."""

    def __init__(self, outer: Run) -> None:
        self._outer = outer
        elsewhere.learn_imports(outer, outer.start)
        place, snapshots, start = elsewhere.work_tree(outer, "worktree", outer.start)
        outer.exits.callback(elsewhere.point_installs_home, outer, outer.folder / runs.WORK)
        inner = self.inner = copy.copy(outer)
        inner.snapshots, inner.trees, inner.repository = snapshots, snapshots.trees, snapshots.repository
        self._move(place)
        inner.start = start
        work = outer.folder / runs.WORK / elsewhere.IN_WORKTREE
        inner.runner = CheckRunner(
            inner.invocation, inner.settings, snapshots, inner.journal, work, inner.start, Goal()
        )
        inner.runner.copy_of(outer.runner)
        inner.exits.callback(inner.runner.suite.close)
        inner.judge = Judge(inner.runner, inner.hooks, inner.start)
        self._base = self._commit_users_work()
        outer.journal.note(f"working in {place.root}; your own tree stays yours")

    def _move(self, place: Place) -> None:
        outer, inner = self._outer, self.inner
        home, settings = outer.invocation, outer.settings
        cwd = elsewhere.moved(home.cwd, outer, place) if home.cwd.is_relative_to(home.root) else place.root
        args = [
            _moved_arg(arg, outer, place, rebase=not home.cwd.is_relative_to(home.root))
            for arg in home.pytest_args
        ]
        inner.invocation = replace(home, root=place.root, cwd=cwd, env=place.env, pytest_args=tuple(args))
        inner.settings = replace(
            settings,
            guard=settings.guard and tuple(elsewhere.moved(path, outer, place) for path in settings.guard),
            holdout=tuple(elsewhere.moved(path, outer, place) for path in settings.holdout),
        )

    def _commit_users_work(self) -> str:
        """Return the commit that the fix will stand on; "" if there is none."""
        outer, head = self._outer, self._outer.repository.head()
        if outer.repository.private:
            return ""
        committed = as_snapshot(outer.trees, outer.start, head) if head else outer.trees.git("mktree")
        paths = list(outer.trees.diff(committed, outer.start))
        return self._commit(head, paths, "Uncommitted work, as pytest-until found it") if paths else head

    def _commit(self, parent: str, paths: list[str], message: str) -> str:
        """Commit the copy's files through the user's own git, so that its filters and line endings apply."""
        repository, top = self._outer.repository, self.inner.repository.top
        index = self._outer.folder / runs.WORK / "branch-index"
        known = {} if repository.git.ask("var", "GIT_COMMITTER_IDENT") else IDENTITY
        where = {"GIT_DIR": str(repository.git_dir), "GIT_WORK_TREE": str(top), "GIT_INDEX_FILE": str(index)}
        git = replace(repository.git, cwd=top).using(**where, **known)
        git("-c", "core.splitIndex=false", "read-tree", "--no-sparse-checkout", parent or "--empty")
        staged = git.fields("ls-files", "-z", "--stage")
        submodules = tuple(line.partition("\t")[2] + "/" for line in staged if line.startswith(SUBMODULE))
        names = [path for path in map(repository.from_top, paths) if not path.startswith(submodules)]
        ignored = repository.git(
            "check-ignore", "-z", "--stdin", stdin=nul_joined(names), ok=(0, 1, 128)
        ).split("\0")
        git(
            "update-index",
            "-z",
            "--add",
            "--remove",
            "--replace",
            "--stdin",
            stdin=nul_joined(set(names) - set(ignored)),
        )
        return git(
            "commit-tree", "--no-gpg-sign", *["-p", parent] * bool(parent), "-m", message, git("write-tree")
        )

    def hand_over(self, result: Finished) -> Finished:
        """Leave a branch, and say how to take it."""
        outer, inner = self._outer, self.inner
        start, tree = inner.judge.baseline.tree, inner.snapshots.take()
        outer.save("end", start, "the user's tree, which the run left alone")
        steps = tuple(step for step in result.next_steps if "git diff" not in step and "/start`" not in step)
        if not (paths := list(inner.trees.diff(start, tree))):
            return replace(result, next_steps=(*steps, NOTHING_TO_TAKE) if result.proof else steps)
        take = f"do-until restore {outer.save('result', tree, f'the result: {result.outcome}')}"
        if outer.repository.private or result.reason in ("interrupted", "cannot-check"):
            return replace(
                result, next_steps=(*steps, f"The work is saved; `{take}` brings it into your tree.")
            )
        branch = f"until/{outer.folder.name}"
        message = outer.mask(f"Work by pytest-until: {result.outcome}\n\n{result.summary}")
        outer.repository.update_ref(f"refs/heads/{branch}", self._commit(self._base, paths, message))
        if self._git_can_merge(paths):
            take = f"git merge {shlex.quote(branch)}"
        return replace(
            result, next_steps=(*steps, f"The work is on the branch {branch}; take it with `{take}`.")
        )

    def _git_can_merge(self, paths: list[str]) -> bool:
        """It refuses if the user has meanwhile staged anything, or edited these files and not committed."""
        outer, git = self._outer, self._outer.repository.git
        if not self._base or not git.succeeds("merge-base", "--is-ancestor", self._base, "HEAD"):
            return False
        now = outer.snapshots.take()
        uncommitted = outer.trees.diff(as_snapshot(outer.trees, now, "HEAD"), now)
        return uncommitted.keys().isdisjoint(paths) and git.succeeds("diff", "--cached", "--quiet")


def _moved_arg(arg: str, outer: Run, place: Place, *, rebase: bool) -> str:
    path = outer.invocation.cwd / arg
    if rebase and not arg.startswith("-") and os.path.exists(str(path).partition("::")[0]):
        arg = os.path.normpath(path)
    return arg.replace(str(outer.invocation.root), str(place.root))
