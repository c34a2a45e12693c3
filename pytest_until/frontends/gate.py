"""`pytest --until-gate[=REF]`: one verdict on the tree as it is, with no agent."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from pytest_until.checks.runner import Goal
from pytest_until.events import MAX_NAMES, Finished
from pytest_until.guidance.review_prompt import Brief
from pytest_until.judge import reviewer
from pytest_until.judge.checkpoint import Checkpoint
from pytest_until.judge.reviewer import Reviewer
from pytest_until.judge.terms import Terms
from pytest_until.judge.verdict import Review, Verdict
from pytest_until.loop import worker
from pytest_until.loop.run import Run
from pytest_until.model import UsageError
from pytest_until.options import INSIDE_TURN
from pytest_until.report import held_out
from pytest_until.request import Reader, Request, find_root, reader
from pytest_until.support import interrupts
from pytest_until.workspace import runs
from pytest_until.workspace.repository import Repository
from pytest_until.workspace.unfinished import Leftover

FULL_ID, MOST_ALLOWED = 40, 5


def run(request: Request) -> int:
    ref = request.options["gate"].strip()
    if request.options.get("tolerate") and not ref:
        raise UsageError("--until-tolerate lets through what fails at the base too, so the gate needs a base")
    with interrupts.interruptible(), Run(request, "gate", lasting=False) as this:
        workspace = this.workspace
        runs.prune(workspace.repository)
        commit = merge_base(workspace.repository, ref) if ref else ""
        now = workspace.snapshot()
        leftover = None if commit else workspace.leftover(now)
        start = workspace.committed(now, commit) if commit else leftover.start if leftover else now
        if commit:
            if (root := _root_at(this, start, now)) != request.root:
                return run(replace(request, root=root))
            workspace.snapshots.freeze_rules(start)
        this.begin(start)
        this.show()
        status = this.conclude(lambda: _judge(this, ref, ref and f"{ref} ({commit[:12]})", leftover))
        if request.env.get("GITHUB_ACTIONS") == "true":
            from pytest_until.report import github

            github.publish(this.journal.path, request.env)
        return status


def _root_at(this: Run, base: str, now: str) -> Path:
    """A branch that adds or deletes a pytest.ini must not move the root away from the base's policy."""
    request, changed = this.request, this.trees.diff(base, now)

    def read_in(folder: Path) -> Reader:
        def read(name: str) -> str | None:
            path = os.path.relpath(folder / name, request.root)
            return this.trees.text(base, path) if path in changed else reader(folder)(name)

        return read

    root = find_root(request.cwd, request.pytest_args, read_in)
    is_moved = root != request.root and any(not p.startswith("../") for p in this.trees.files(base))
    return root if is_moved else request.root  # a project that the base lacks has its own root


def _judge(this: Run, ref: str, base: str, leftover: Leftover | None) -> Finished:
    """With no base, work that an earlier run left unverified is judged against that run's start."""
    named = _prepare(this, ref, base)
    judge, now = this.judge, this.workspace.snapshot()
    # A person's approval of everything covers what the reviewer would say.
    named = None if "*" in this.settings.allow else named
    if ref or leftover:
        begun, task = judge.begin(this.start), leftover.record.task if leftover else ""

        def begin_review() -> None:
            if named and not leftover and now != this.start and not judge.may_be_refused(now, begun):
                this.exits.callback(named.call_off)
                named.begin(Brief(this.start, now, this.settings.task))

        verdict, known = judge.judge(now, begun, task=task, beside_whole_run=begin_review)
    else:
        verdict, known = judge.survey(this.start)
    if this.runner.coverage_table:
        this.journal.note(this.runner.coverage_table)
    if verdict.outcome == "verified" and verdict.tree != known.start:
        verdict = replace(verdict, review=_review(this, named, known, leftover))
        known = replace(known, verdict=verdict)
    if verdict.outcome == "verified":
        proof = tuple(judge.proof(known))[:MAX_NAMES]
        kept = (
            f"Every check passes{' or is tolerated' * bool(verdict.tolerated)}, and no test of "
            f"{ref} lost its meaning."
        )
        return this.result(known, "green", kept if ref else "Every check is green.", proof=proof)
    steps = tuple(_next_steps(verdict, is_unfinished=bool(leftover)))
    result = this.result(known, "gate", f"{verdict.summary().rstrip('.')}.", next_steps=steps)
    return held_out.unnamed(result) if INSIDE_TURN in this.request.env else result


def _prepare(this: Run, ref: str, base: str) -> Reviewer | None:
    """Make the judge, and the reviewer if one is named. The branch's code runs without the reviewer's key."""
    env: Mapping[str, str] = this.request.env
    this.request = replace(this.request, env=reviewer.without_its_key(env, this.settings.reviewer))
    named: Reviewer | None = None
    try:
        this.prepare(Goal("selection", ()) if ref else Goal(), Terms(red_is_red=bool(ref), is_final=True))
        named = worker.choose_reviewer(this, None, env)
    finally:
        this.announce(base=base, reviewer=named.agent.name if named else "")
    return named


def _review(this: Run, named: Reviewer | None, known: Checkpoint, leftover: Leftover | None) -> Review | None:
    if leftover and leftover.record.objections and not leftover.edited:
        return Review(leftover.record.objections)
    verdict, task = known.verdict, this.settings.task
    flaky = tuple(sorted(verdict.newly_flaky))
    brief = Brief(known.start, verdict.tree, task, test_changes=verdict.test_changes, newly_flaky=flaky)
    return named.review(brief) if named else None


def _next_steps(verdict: Verdict, *, is_unfinished: bool) -> Iterator[str]:
    if verdict.old & verdict.red.keys():
        yield (
            "Some of these fail at the base too, when it runs with this branch's packages "
            "and data. If they are "
            "no fault of the branch, `--until-tolerate`, or `known-red` in the base's "
            "settings, lets them through."
        )
    if verdict.outcome != "needs-review":
        return
    if is_unfinished:
        yield (
            "An earlier run left this change unverified. `do-until accept` keeps it; `do-until "
            "reject` takes it out."
        )
        return
    names = list(dict.fromkeys([*verdict.bent, *(o.check or o.path or "*" for o in verdict.objections)]))
    allow = shlex.join(
        f"--until-allow={name}" for name in (names if 0 < len(names) <= MOST_ALLOWED else ["*"])
    )
    yield f"If a person agrees with this change, run the gate again with `{allow}`."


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
