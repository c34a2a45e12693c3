"""`--until-worktree` and `--until-branch` in the plain loop: what it leaves in its copy becomes a branch."""

import shlex
from dataclasses import replace

from pytest_until.events import Finished
from pytest_until.guidance import agent_report
from pytest_until.loop import ending
from pytest_until.loop.loop import Loop
from pytest_until.loop.run import Run
from pytest_until.report import words
from pytest_until.support import interrupts
from pytest_until.support.nodeids import file_of
from pytest_until.workspace.committer import Committer, secret_in

NOTHING_TO_TAKE = (
    "The agent changed no file that git tracks, and a build product in the copy is not brought over."
    " If your own tree is still red, run it again in that tree."
)
USERS_WORK = "Uncommitted work, as pytest-until found it"


class Branch:
    """Make it before the copy is touched: the user's edits to tracked files get a commit of their own."""

    def __init__(self, outer: Run, inner: Run) -> None:
        self._outer, self._inner, home = outer, inner, outer.workspace.home
        self._untracked: set[str] = set()
        self._committer, self._base, self._unfit = None, "", ""
        if home.private:
            return
        self._base = home.head()
        self._committer = Committer.from_copy(inner.workspace, inner.request.env, self._base)
        committed = self._committer.committed(inner.start) if self._base else inner.trees.git("mktree")
        changes = inner.trees.diff(committed, inner.start)
        staged = {*map(home.from_root, home.git.fields("ls-files", "-z"))}
        self._untracked = {path for path, change in changes.items() if not change.old and path not in staged}
        if edited := [path for path in changes if path not in {*self._untracked, *inner.workspace.links}]:
            with_edits = inner.trees.taking(committed, inner.start, edited)
            self._unfit = self._secret(committed, with_edits)
            self._base = self._committer.commit_plainly(edited, USERS_WORK)

    def hand_over(self, loop: Loop, result: Finished) -> Finished:
        """Leave a branch if the work can stand on one, and say how to take the work."""
        outer, inner = self._outer.workspace, self._inner.workspace
        start, tree = loop.checkpoint.start, inner.snapshot()
        inner.save("end", start, "the user's tree, which the run left alone")
        steps = tuple(step for step in result.next_steps if step != ending.DECIDE and "git diff" not in step)
        if not (paths := loop.judge.changed(start, tree, loop.checkpoint)):
            return replace(result, next_steps=(*steps, NOTHING_TO_TAKE) if result.proof else steps)
        take = words.restore(inner.save("result", tree, f"the result: {result.outcome}"))
        if not self._committer or result.reason in ("interrupted", "cannot-check"):
            return replace(
                result, next_steps=(*steps, f"The work is saved; `{take}` brings it into your tree.")
            )
        # What the checks left behind is no part of the work.
        paths = [path for path in paths if any(path in step.attempt.files for step in loop.steps)]
        if unfit := self._unfit or self._secret(start, tree) or self._needs_untracked(loop, paths):
            step = f"There is no branch, since {unfit}. `{take}` brings the work into your tree."
            return replace(result, next_steps=(*steps, step))
        name = self._outer.settings.branch or f"until/{outer.name}"
        commit = self._committer.commit_plainly(paths, self._message(result))
        self._committer.make_branch(name)
        take = (
            f"git merge {shlex.quote(name)}"
            if self._outer.settings.branch or self._git_can_merge(paths)
            else take
        )
        step = f"The work is on the branch {name}; take it with `{take}`."
        return replace(result, next_steps=(*steps, step), branch=name, commit=commit)

    def _secret(self, old: str, new: str) -> str:
        path = secret_in(self._inner.workspace, self._outer.mask, old, new)
        return path and f"{path} holds a secret"

    def _needs_untracked(self, loop: Loop, paths: list[str]) -> str:
        """The user's untracked files stay off the branch, so the work must hold without them."""
        trees, tree = self._inner.trees, loop.verdict.tree
        targets = {file_of(name) for name in loop.verdict.gained}
        workspace = self._inner.workspace
        ignored = {*map(workspace.repository.from_root, workspace.snapshots.ignored)}
        if own := sorted(self._untracked & {*paths, *targets} | ignored.intersection(paths)):
            return f"the work needs your untracked {words.some(own, 3)}"
        used = [path for path in sorted(self._untracked) if path.endswith(".py") or trees.names(tree, path)]
        try:
            check = used and loop.judge.fails_without(used, loop.checkpoint)
        except interrupts.Interrupted:
            return "the run was interrupted"
        return f"{check} fails without your untracked {words.some(used, 3)}" if check else ""

    def _message(self, result: Finished) -> str:
        said = agent_report.read(self._outer.history.message).summary if result.outcome == "verified" else ""
        mended = result.proof and result.outcome == "verified" and f"Make {words.some(result.proof, 1)} pass"
        subject = " ".join((said or mended or f"Work by pytest-until: {result.outcome}").split())[:200]
        return self._outer.mask(f"{subject}\n\n{result.summary}\n")

    def _git_can_merge(self, paths: list[str]) -> bool:
        """It refuses if the user has meanwhile staged anything, or edited these files and not committed."""
        workspace, git = self._outer.workspace, self._outer.workspace.home.git
        if not self._base or not git.succeeds("merge-base", "--is-ancestor", self._base, "HEAD"):
            return False
        now = workspace.snapshot()
        uncommitted = workspace.trees.diff(workspace.committed(now, "HEAD"), now)
        return uncommitted.keys().isdisjoint(paths) and git.succeeds("diff", "--cached", "--quiet")
