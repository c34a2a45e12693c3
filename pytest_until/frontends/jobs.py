"""`--until-jobs`: one agent for each independent group of failures, each in a copy of its own."""

import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, as_completed, wait
from contextlib import suppress
from dataclasses import dataclass, replace

from pytest_until import agents
from pytest_until.events import TurnStarted
from pytest_until.frontends import elsewhere
from pytest_until.frontends.worker import Work, Worker
from pytest_until.guidance.prompt import blocked_because
from pytest_until.judge.verdict import Verdict
from pytest_until.model import AgentReply, CannotCheck, Focus, Result
from pytest_until.support import interrupts
from pytest_until.support.nodeids import file_of
from pytest_until.workspace.git_state import GitState
from pytest_until.workspace.snapshots import Snapshots

JOB = "PYTEST_UNTIL_JOB"
OTHERS = "Other agents are working on the other red checks at the same time. Change only what yours need."


def groups(failing: Mapping[str, Result], most: int) -> list[list[str]]:
    """Checks belong together if they share a file, or fail at the same line of the project."""
    leaders: dict[str, str] = {}

    def leader(key: str) -> str:
        while (above := leaders.setdefault(key, key)) != key:
            leaders[key] = key = leaders.setdefault(above, above)
        return key

    for name, result in failing.items():
        if result.cause:
            leaders[leader(file_of(name))] = leader(f"at {result.cause}")
    found: dict[str, list[str]] = {}
    for name in failing:
        found.setdefault(leader(file_of(name)), []).append(name)
    shares: list[list[str]] = [[] for _ in range(min(most, len(found)))]
    for group in sorted(found.values(), key=len, reverse=True):
        min(shares, key=len).extend(group)
    return shares


@dataclass(frozen=True, eq=False)
class Job:
    number: int
    focus: Focus
    prompt: str
    snapshots: Snapshots
    before: str
    position: GitState
    began: float


class Crew:
    def __init__(self, worker: Worker) -> None:
        self._worker, self._run = worker, worker.run
        self._waiting: list[Work] = []  # changes as their jobs made them, still to be merged
        self._merged: dict[int, Work] = {}  # by turn

    def work(self, verdict: Verdict, shares: list[list[str]]) -> Iterator[Work]:
        """Yield each job's turn as it ends, merged into the tree. Closing this ends the other jobs."""
        worker, run = self._worker, self._run
        base = worker.look()
        if not run.runner.facts.import_roots:
            elsewhere.learn_imports(run, base)
        jobs: dict[Future[AgentReply], Job] = {}
        with ThreadPoolExecutor(len(shares)) as pool:
            try:
                for number, names in enumerate(shares, 1):
                    jobs.update([self._start(pool, number, _only(verdict, names), base, len(shares))])
                run.runner.suite.stand_by(run.runner.libraries)
                for future in _blocked_last(list(jobs)):
                    interrupts.checkpoint()
                    change = self._collect(jobs.pop(future), future.result())
                    self._waiting.append(replace(change, side_by_side=len(shares)))
                    yield from self._land()
                    if jobs:
                        self._pin()
                        run.runner.suite.stand_by(run.runner.libraries)
            finally:
                self._save_unmerged(jobs)

    def _start(
        self, pool: ThreadPoolExecutor, number: int, verdict: Verdict, base: str, count: int
    ) -> tuple[Future[AgentReply], Job]:
        worker, run = self._worker, self._run
        place, snapshots, before = elsewhere.work_tree(run, f"job-{number}", base)
        state = replace(worker.state(verdict), root=place.root, turn=worker.turns + number, task="")
        focus = worker.pick_focus(state)
        prompt = worker.prompt(state, focus, verdict, [OTHERS])
        request = worker.request(prompt, root=place.root, env={**place.env, JOB: str(number)})
        life_file = worker.life_file.with_name(f"job-{number}.{worker.life_file.name}")
        request = replace(
            request, budget_usd=request.budget_usd and request.budget_usd / count, life_file=life_file
        )
        position = GitState.read(snapshots.repository)
        job = Job(number, focus, prompt, snapshots, before, position, time.monotonic())
        run.journal.record(TurnStarted(state.turn, focus.name, number))
        return pool.submit(agents.work, worker.agent, request, run.journal.note), job

    def _collect(self, job: Job, reply: AgentReply) -> Work:
        """Return the job's change, and be done with its copy: the agent may have done anything to that."""
        worker, copy = self._worker, job.snapshots.repository
        worker.count(reply)
        try:
            after = job.snapshots.take()
        except (CannotCheck, OSError) as error:
            self._run.journal.note(f"job {job.number} left its copy unreadable: {error}")
            after = job.before
        reset = False
        with suppress(CannotCheck, OSError):
            reset = GitState.read(copy).was_reset_since(job.position, copy)
        worker.turns += reply.ending != "unusable" or after != job.before
        elsewhere.remove(self._run, job.snapshots.trees.folder.parent)
        seconds = time.monotonic() - job.began
        work = Work(worker.turns, job.focus.name, job.before, after, reply, job.prompt, seconds)
        return replace(work, reset=reset, job=job.number)

    def _land(self) -> Iterator[Work]:
        """Merge the changes that wait, one at a time.

        A guard that had no time to run may show only later that a job broke it. The jobs merged since are
        undone with that one, so they are merged once more: they are paid for, and not at fault.
        """
        while self._waiting:
            change, work = self._waiting[0], self._merge(self._waiting[0])
            self._merged[change.turn] = self._waiting.pop(0)
            standing = [turn for turn, undone in self._is_undone().items() if not undone]
            yield work
            undone = list(filter(self._is_undone().get, dict.fromkeys([*standing, change.turn])))
            for again in filter(None, map(self._merged.get, undone[1:])):
                if again.after != again.before:
                    reply = replace(again.reply, cost_usd=None, tokens=None)
                    self._waiting.append(replace(again, reply=reply, seconds=0))

    def _is_undone(self) -> dict[int, bool]:
        """By turn, oldest first."""
        return {turn.turn: turn.action == "undone" for turn in self._worker.history}

    def _merge(self, change: Work) -> Work:
        worker, trees = self._worker, self._run.trees
        before, own = self._pin(), trees.taking(change.before, change.after, worker.changed(change))
        merged, clashes = trees.merge(change.before, before, own)
        if clashes:
            return replace(change, clashes=clashes)
        worker.life_file.touch()
        worker.restore(merged)
        return replace(change, before=before, after=merged)

    def _pin(self) -> str:
        """Return the tree. After a kill, the next run judges whatever was merged into it since."""
        tree = self._worker.look()
        self._worker.keeper.pin(tree, GitState.read(self._run.repository))
        return tree

    def _save_unmerged(self, jobs: Mapping[Future[AgentReply], Job]) -> None:
        with interrupts.cancelling():
            wait(jobs)
        for future, job in jobs.items():
            reply = AgentReply("failed") if future.exception() else future.result()
            self._waiting.append(self._collect(job, reply))
        if changes := {f"job-{work.job}": (work.before, work.after) for work in self._waiting}:
            run = self._run
            run.saved += elsewhere.save_on_top(run, run.folder, run.snapshots.take(), changes)


def _blocked_last(futures: list[Future[AgentReply]]) -> Iterator[Future[AgentReply]]:
    """What a blocked agent proposes is saved as a whole tree, which should hold the others' gains."""
    blocked = []
    for future in as_completed(futures):
        if blocked_because(future.result().message):
            blocked.append(future)
        else:
            yield future
    yield from blocked


def _only(verdict: Verdict, names: list[str]) -> Verdict:
    return replace(verdict, red={name: verdict.red[name] for name in names})
