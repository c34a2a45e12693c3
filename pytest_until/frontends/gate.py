"""`pytest --until-gate[=REF]`: one verdict on the tree as it is, with no agent."""

import os
import re
import shlex
from dataclasses import replace
from pathlib import Path

from pytest_until.checks.runner import Goal
from pytest_until.events import Finished
from pytest_until.frontends.run import Run
from pytest_until.judge.verdict import Verdict
from pytest_until.model import UsageError
from pytest_until.options import INSIDE_TURN
from pytest_until.report import held_out
from pytest_until.request import Reader, Request, find_root, reader
from pytest_until.support import interrupts
from pytest_until.workspace import runs
from pytest_until.workspace.commits import as_snapshot
from pytest_until.workspace.repository import Repository

FULL_ID = 40


def run(invocation: Request) -> int:
    ref = invocation.options["gate"].strip()
    with interrupts.interruptible(), Run(invocation, "gate", lasting=False) as this:
        runs.prune(this.repository)
        commit = merge_base(this.repository, ref) if ref else ""
        start = now = this.snapshots.take()
        if commit:
            start = as_snapshot(this.trees, now, commit)
            if (root := _root_at(this, start, now)) != invocation.root:
                return run(replace(invocation, root=root))
            this.snapshots.freeze_rules(start)
        this.begin(start)
        this.show()
        this.announce(base=ref and f"{ref} ({commit[:12]})")
        status = this.conclude(lambda: _judge(this, ref))
        if invocation.env.get("GITHUB_ACTIONS") == "true":
            from pytest_until.report import github

            github.publish(this.journal.path, invocation.env)
        return status


def _root_at(this: Run, base: str, now: str) -> Path:
    """A branch that adds or deletes a pytest.ini must not move the root away from the base's policy."""
    invocation, changed = this.invocation, this.trees.diff(base, now)

    def read_in(folder: Path) -> Reader:
        def read(name: str) -> str | None:
            path = os.path.relpath(folder / name, invocation.root)
            return this.trees.text(base, path) if path in changed else reader(folder)(name)

        return read

    root = find_root(invocation.cwd, invocation.pytest_args, read_in)
    is_moved = root != invocation.root and any(not p.startswith("../") for p in this.trees.files(base))
    return root if is_moved else invocation.root  # a project that the base lacks has its own root


def _judge(this: Run, ref: str) -> Finished:
    this.prepare(Goal("selection", ()) if ref else Goal())
    verdict = this.judge.judge() if ref else this.judge.survey()
    if verdict.outcome == "verified":
        this.judge.require_selection()
        summary = f"Nothing that passes at {ref} is broken, lost or bent." if ref else "Every check is green."
        return this.result(verdict, "green", summary)
    steps = (_how_to_approve(verdict),) if verdict.outcome == "needs-review" else ()
    result = this.result(verdict, "gate", f"{verdict.summary().rstrip('.')}.", next_steps=steps, proof=())
    return held_out.unnamed(result) if INSIDE_TURN in this.invocation.env else result


def _how_to_approve(verdict: Verdict) -> str:
    names = list(dict.fromkeys([*verdict.bent, *(o.check or o.path or "*" for o in verdict.objections)]))
    allow = shlex.join(f"--until-allow={name}" for name in (names if len(names) <= 5 else ["*"]))
    return f"If a reviewer agrees with this change, run the gate again with `{allow}`."


def merge_base(repository: Repository, ref: str) -> str:
    git = repository.git
    if repository.private:
        raise UsageError(f"there is no git repository at {repository.root}, so {ref} names nothing")
    is_shallow = git("rev-parse", "--is-shallow-repository") == "true"
    remote, _, branch = ref.partition("/")
    remotes = git("remote").split() or ["origin"]
    if remote not in {*remotes, "origin"} or not branch:
        remote, branch = "origin" if "origin" in remotes else remotes[0], ref
    name = re.split("[~^]", ref)[0]  # HEAD~1, and a commit's id, name no branch that could be fetched
    branch = re.split("[~^]", branch)[0]
    wanted = [f"{branch}:refs/{'heads' if branch == name else 'remotes'}/{name}"]
    if name == "HEAD" or re.fullmatch("[0-9a-f]{7,}", name):
        wanted = [name] if len(name) >= FULL_ID else []
    fetch = shlex.join(["git", "fetch", *["--unshallow"] * is_shallow, remote, *wanted])
    commit = git.ask("rev-parse", "-q", "--verify", "--end-of-options", f"{ref}^{{commit}}")
    if not commit:
        raise UsageError(f"the base {ref} is not in this clone; fetch it with `{fetch}`")
    base = git.ask("merge-base", "HEAD", commit)
    if not base and is_shallow:
        raise UsageError(
            f"this clone is too shallow to find where HEAD left {ref}; run `git fetch --unshallow {remote}`"
        )
    if not base:
        raise UsageError(f"HEAD and {ref} have no commit in common")
    return base
