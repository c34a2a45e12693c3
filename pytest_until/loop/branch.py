"""`--until-worktree` and `--until-branch` in the plain loop: the work goes on a new branch."""

import shlex
from dataclasses import replace

from pytest_until.guidance import agent_report
from pytest_until.loop.loop import Loop
from pytest_until.report import words
from pytest_until.report.ending import Ending, Landing
from pytest_until.support.nodeids import file_of
from pytest_until.workspace import branches
from pytest_until.workspace.committer import Committer, secret_in

USERS_WORK = "Uncommitted work, as pytest-until found it"


def make(loop: Loop, ending: Ending, landing: Landing) -> tuple[Ending, Landing]:
    """Commit the work, after the user's edits to tracked files, unless it cannot stand on a branch."""
    run, base, work = loop.run, loop.base, loop.work
    home, paths = run.users.repository, list(loop.trees.diff(base.tree, work))
    uncommitted = loop.trees.diff(base.committed, base.tree)
    staged = {*map(home.from_root, home.git.fields("ls-files", "-z"))}
    untracked = {path for path, change in uncommitted.items() if not change.old and path not in staged}
    edited = [path for path in uncommitted if path not in untracked]
    committer = Committer(loop.trees, run.runner.snapshots.repository, run.runner.users_env)
    if unfit := _why_not(loop, committer, paths, edited, untracked):
        return ending, replace(landing, next_steps=[f"There is no branch, since {unfit}."])
    parent = base.commit
    if edited:
        loop.show_judge(base.tree)
        parent = committer.commit_plainly(parent, base.tree, edited, USERS_WORK)
    loop.show_judge(work)
    commit = committer.commit_plainly(parent, work, paths, _message(loop, ending))
    name = run.settings.branch or f"until/{run.users.run}"
    if refusal := branches.advance(home, branches.HEADS + name, "", commit):
        return ending.after_a_clash(f"The branch {name} could not be made: {refusal}."), landing
    take = words.restore(f"{run.users.run}/result")
    if run.settings.branch or _git_can_merge(loop, parent, paths):
        take = f"git merge {shlex.quote(name)}"
    steps = [f"The work is on the branch {name}; take it with `{take}`."]
    if ending.outcome in ("not-met", "blocked"):  # nothing waits, so the usual advice would start afresh
        ending = replace(ending, next_steps=())
        steps.append("It is not finished. To go on from there, take it and run again.")
    return ending, replace(landing, branch=name, commit=commit, next_steps=steps)


def _why_not(
    loop: Loop, committer: Committer, paths: list[str], edited: list[str], untracked: set[str]
) -> str:
    run, base, trees = loop.run, loop.base, loop.trees
    home = run.users.repository
    if home.private:
        return "the project is in no git repository"
    if path := secret_in(
        trees, run.mask, base.committed, trees.taking(base.committed, loop.work, [*edited, *paths])
    ):
        return f"{path} holds a secret"
    if obstacle := committer.obstacle(base.commit, base.committed, paths):
        return obstacle
    if check := _broken_by_git(loop, committer, paths):
        return f"{check} fails with the line ends or modes that git would give the files"
    # The user's untracked files stay off the branch, so the work must hold without them.
    targets = {file_of(name) for name in loop.verdict.gained}
    ignored = {*map(home.from_root, run.users.snapshots.ignored)}
    if own := sorted(untracked & {*paths, *targets} | ignored.intersection(paths)):
        return f"the work needs your untracked {words.some(own, 3)}"
    used = [path for path in sorted(untracked) if path.endswith(".py") or trees.names(loop.work, path)]
    if used and (check := loop.judge.fails_without(used, loop.checkpoint)):
        return f"{check} fails without your untracked {words.some(used, 3)}"
    return ""


def _broken_by_git(loop: Loop, committer: Committer, paths: list[str]) -> str:
    """Name a check that fails only on a checkout of the work's commit, if one does."""
    loop.show_judge(loop.work)
    committed = committer.as_checked_out(loop.base.commit, loop.work, paths)
    if committed == loop.work:
        return ""
    verdict, _ = loop.whole_verdict(loop.trees.taking(loop.tree, committed, paths), loop.run.settings.task)
    return min(verdict.failing.keys() - loop.verdict.failing.keys(), default="")


def _message(loop: Loop, ending: Ending) -> str:
    report = agent_report.read(loop.run.history.message)
    subject = f"Work by pytest-until: {ending.outcome}"
    if ending.outcome == "verified" and (report.summary or ending.proof):
        subject = report.summary or f"Make {words.some(ending.proof, 1)} pass"
    return loop.run.mask(f"{' '.join(subject.split())[:200]}\n\n{ending.summary}\n")


def _git_can_merge(loop: Loop, parent: str, paths: list[str]) -> bool:
    """Git refuses if the user has meanwhile staged anything, or edited these files and not committed."""
    users, git = loop.run.users, loop.run.users.repository.git
    if not parent or not git.succeeds("merge-base", "--is-ancestor", parent, "HEAD"):
        return False
    uncommitted = users.trees.diff(users.committed("HEAD"), users.snapshot())
    return uncommitted.keys().isdisjoint(paths) and git.succeeds("diff", "--cached", "--quiet")
