"""`--until-jobs`: one agent for each independent group of failures, each in a copy of its own."""

import shutil
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace

from pytest_until import agents, interrupts
from pytest_until.checks.suite import file_of
from pytest_until.drivers import elsewhere
from pytest_until.drivers.worker import Work, Worker
from pytest_until.events import TurnStarted
from pytest_until.guidance.prompt import blocked_because
from pytest_until.judge.verdict import Verdict
from pytest_until.model import AgentReply, Focus, Result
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
    began: float


class Crew:
    def __init__(self, worker: Worker) -> None:
        self._worker, self._run = worker, worker.run

    def work(self, verdict: Verdict, shares: list[list[str]]) -> Iterator[Work]:
        """Yield each job's turn as it ends, merged into the tree. Closing this ends the other jobs."""
        worker, run = self._worker, self._run
        base = worker.look()
        if not run.bench.facts.import_roots:
            elsewhere.learn_imports(run, base)
        jobs: dict[Future[AgentReply], Job] = {}
        with ThreadPoolExecutor(len(shares)) as pool:
            try:
                for number, names in enumerate(shares, 1):
                    jobs.update([self._start(pool, number, _only(verdict, names), base, len(shares))])
                run.bench.suite.stand_by(run.bench.libraries)
                for future in _blocked_last(list(jobs)):
                    interrupts.checkpoint()
                    yield replace(self._merge(jobs.pop(future), future.result()), side_by_side=len(shares))
                    if jobs:
                        run.bench.suite.stand_by(run.bench.libraries)
            finally:
                with interrupts.cancelling():
                    replies = {job: future.result() for future, job in jobs.items()}
                for job, reply in replies.items():
                    self._save_unfinished(job, reply)

    def _start(
        self, pool: ThreadPoolExecutor, number: int, verdict: Verdict, base: str, count: int
    ) -> tuple[Future[AgentReply], Job]:
        worker, run = self._worker, self._run
        place, snapshots = elsewhere.work_tree(run, f"job-{number}", base)
        state = replace(worker.state(verdict), root=place.root, turn=worker.turns + number, task="")
        focus = worker.pick_focus(state)
        prompt = worker.prompt(state, focus, verdict, [OTHERS])
        request = worker.request(prompt, root=place.root, env={**place.env, JOB: str(number)})
        life_file = worker.life_file.with_name(f"job-{number}.{worker.life_file.name}")
        request = replace(
            request, budget_usd=request.budget_usd and request.budget_usd / count, life_file=life_file
        )
        job = Job(number, focus, prompt, snapshots, snapshots.take(), time.monotonic())
        run.journal.record(TurnStarted(state.turn, focus.name, number))
        return pool.submit(agents.work, worker.agent, request, run.journal.note), job

    def _collect(self, job: Job, reply: AgentReply) -> str:
        """Return the job's tree, and be done with its copy: the agent may have done anything to that."""
        self._worker.count(reply)
        after = job.snapshots.take()
        self._worker.turns += reply.ending != "unusable" or after != job.before
        shutil.rmtree(job.snapshots.trees.folder.parent, ignore_errors=True)
        return after

    def _merge(self, job: Job, reply: AgentReply) -> Work:
        worker, run = self._worker, self._run
        seconds, after, before = time.monotonic() - job.began, self._collect(job, reply), worker.look()
        changed = worker.changed_between(job.before, after)
        merged, clashes = run.trees.merge(job.before, before, run.trees.taking(job.before, after, changed))
        work = Work(worker.turns, job.focus.name, before, merged, reply, job.prompt, seconds, job=job.number)
        if clashes:
            return replace(work, before=job.before, after=after, clashes=clashes)
        worker.restore(merged)
        return work

    def _save_unfinished(self, job: Job, reply: AgentReply) -> None:
        if (after := self._collect(job, reply)) != job.before:
            self._run.saved.append(self._run.save(f"job-{job.number}", after, "a job that was never merged"))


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
