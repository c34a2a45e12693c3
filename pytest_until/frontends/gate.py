"""`pytest --until-gate[=REF]`: one verdict on the tree as it is, with no agent."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from pytest_until import settings as project_settings
from pytest_until.checks.runner import Goal
from pytest_until.events import Started
from pytest_until.guidance.review_prompt import Brief
from pytest_until.judge import reviewer
from pytest_until.judge.checkpoint import Checkpoint
from pytest_until.judge.reviewer import Reviewer
from pytest_until.judge.terms import Terms
from pytest_until.judge.verdict import Verdict
from pytest_until.loop import worker
from pytest_until.loop.run import Run, Setup
from pytest_until.model import UsageError
from pytest_until.options import INSIDE_TURN
from pytest_until.report import terminal
from pytest_until.report.ending import FAILURES, Ending
from pytest_until.request import Reader, Request, find_root, reader
from pytest_until.support import interrupts
from pytest_until.workspace import runs
from pytest_until.workspace.repository import Repository
from pytest_until.workspace.users_tree import UsersTree

FULL_ID, MOST_ALLOWED = 40, 5


def run(request: Request) -> int:
    ref = request.options["gate"].strip()
    if request.options.get("tolerate") and not ref:
        raise UsageError("--until-tolerate lets through what fails at the base too, so the gate needs a base")
    with ExitStack() as exits:
        exits.enter_context(interrupts.interruptible())
        users = exits.enter_context(UsersTree.open(request, lasting=False))
        runs.prune(users.repository.cache)
        commit = merge_base(users.repository, ref) if ref else ""
        start = users.committed(commit) if commit else users.snapshot()
        if commit:
            if (root := _root_at(request, users, start)) != request.root:
                return run(replace(request, root=root))
            users.snapshots.freeze_rules(start)
        settings = project_settings.load(request, users.trees.text(start, "pyproject.toml"))
        setup = Setup(
            mode="gate",
            settings=settings,
            start=start,
            in_place=True,
            goal=Goal("selection", ()) if ref else Goal(),
            terms=Terms(red_is_red=bool(ref), is_final=True),
        )
        # The branch's code runs without the reviewer's key.
        this = Run.open(
            replace(request, env=reviewer.without_its_key(request.env, settings.reviewer)), users, setup
        )
        this.begin_journal(None)
        this.journal.attach(exits.enter_context(terminal.view(request.verbosity)))
        try:
            ending = _judge(this, ref, _announce(this, request.env, ref and f"{ref} ({commit[:12]})"))
        except FAILURES as error:
            ending = Ending.of_error(error)
        result = this.publish(replace(ending, names_held_out=INSIDE_TURN not in request.env))
        if request.env.get("GITHUB_ACTIONS") == "true":
            from pytest_until.report import github

            github.publish(this.log, request.env)
        return result.exit_status


def _root_at(request: Request, users: UsersTree, base: str) -> Path:
    """A branch that adds or deletes a pytest.ini must not move the root away from the base's policy."""
    trees = users.trees
    changed = trees.diff(base, users.snapshot())

    def read_in(folder: Path) -> Reader:
        def read(name: str) -> str | None:
            path = os.path.relpath(folder / name, request.root)
            return trees.text(base, path) if path in changed else reader(folder)(name)

        return read

    root = find_root(request.cwd, request.pytest_args, read_in)
    is_moved = root != request.root and any(not p.startswith("../") for p in trees.files(base))
    return root if is_moved else request.root  # a project that the base lacks has its own root


def _announce(this: Run, env: Mapping[str, str], base: str) -> Reviewer | None:
    """Record the plan, and return the reviewer if one is to read the change. `env` has its key."""
    named: Reviewer | None = None
    try:
        named = worker.choose_reviewer(this, None, env)
    finally:
        name = named.agent.name if named else ""
        this.journal.record(Started("gate", str(this.request.root), os.getpid(), base=base, reviewer=name))
    # A person's approval of everything covers what the reviewer would say.
    return None if "*" in this.settings.allow else named


def _judge(this: Run, ref: str, named: Reviewer | None) -> Ending:
    try:
        known = _checked(this, ref, named)
        verdict, task = known.verdict, this.settings.task
        if named and verdict.outcome == "verified" and verdict.tree != known.start:
            flaky = tuple(sorted(verdict.newly_flaky))
            brief = Brief(
                known.start, verdict.tree, task, test_changes=verdict.test_changes, newly_flaky=flaky
            )
            verdict = replace(verdict, review=named.review(brief))
            known = replace(known, verdict=verdict)
    finally:
        if named:
            named.call_off()
    if verdict.outcome != "verified":
        ending = this.ending_on(known, "gate", f"{verdict.summary().rstrip('.')}.")
        return replace(ending, next_steps=tuple(_next_steps(verdict)))
    passes = "passes or is tolerated" if verdict.tolerated else "passes"
    summary = (
        f"Every check {passes}, and no test of {ref} lost its meaning." if ref else "Every check is green."
    )
    return replace(this.ending_on(known, "green", summary), proof=this.judge.proof(known))


def _checked(this: Run, ref: str, named: Reviewer | None) -> Checkpoint:
    judge, start, now = this.judge, this.base.tree, this.users.snapshot()
    begun = judge.begin(start)

    def begin_review() -> None:
        if named and now != start and not judge.may_be_refused(now, begun):
            named.begin(Brief(start, now, this.settings.task))

    known = judge.judge(now, begun, beside_whole_run=begin_review)[1] if ref else judge.survey(start)[1]
    if this.runner.coverage_table:
        this.journal.note(this.runner.coverage_table)
    return known


def _next_steps(verdict: Verdict) -> Iterator[str]:
    if verdict.old & verdict.red.keys():
        yield (
            "Some of these fail at the base too, when it runs with this branch's packages "
            "and data. If they are "
            "no fault of the branch, `--until-tolerate`, or `known-red` in the base's "
            "settings, lets them through."
        )
    if verdict.outcome != "needs-review":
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
