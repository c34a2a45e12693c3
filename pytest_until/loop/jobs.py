"""`--until-jobs`: one agent for each independent group of failures, each in a copy of its own."""

import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, as_completed, wait
from dataclasses import dataclass, replace

from pytest_until import agents
from pytest_until.checks.copies import Copy
from pytest_until.events import TurnStarted
from pytest_until.guidance import agent_report
from pytest_until.loop.attempt import Attempt
from pytest_until.loop.loop import Loop, Queue, Step
from pytest_until.loop.policy import Decision
from pytest_until.loop.worker import Worker, never_worked
from pytest_until.loop.workplace import AgentsCopy
from pytest_until.model import AgentReply, CannotCheck, Result
from pytest_until.support import interrupts
from pytest_until.support.masking import clip
from pytest_until.support.nodeids import file_of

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
    copy: AgentsCopy
    attempt: Attempt  # as it was handed over
    began: float


class Crew:
    """One round of jobs. Each is merged into the work as it ends, and is judged like any other turn."""

    def __init__(self, loop: Loop, worker: Worker, shares: list[list[str]]) -> None:
        self._loop, self._worker, self._run, self._shares = loop, worker, loop.run, shares
        self._turns = self._run.history.count
        self._made: dict[int, Attempt] = {}  # by turn, as their jobs made them

    def attempts(self) -> Queue:
        """If the round is cut short, each copy still holds its work, and the run's ending saves that."""
        jobs: dict[Future[AgentReply], Job] = {}
        with ThreadPoolExecutor(len(self._shares)) as pool:
            try:
                for number, names in enumerate(self._shares, 1):
                    jobs.update([self._start(pool, number, names)])
                for future in _blocked_last(list(jobs)):
                    interrupts.checkpoint()
                    job = jobs.pop(future)
                    yield from self._merged(self._collect(job, future.result()))
                    job.copy.release()
                    if self._loop.ends == "green":
                        break
            finally:
                with interrupts.cancelling():
                    wait(jobs)
                for future in jobs:
                    if not future.exception():
                        self._worker.count(future.result())

    def _start(
        self, pool: ThreadPoolExecutor, number: int, names: list[str]
    ) -> tuple[Future[AgentReply], Job]:
        worker, loop, run, count = self._worker, self._loop, self._run, len(self._shares)
        name = f"job-{number}"
        copy = AgentsCopy(
            Copy(run.users, name, run.left_out, run.request.python, run.settings.prepare), run.runner
        )
        copy.hand_over(loop.base, loop.tree, name, run.history.saved_trees)
        verdict = replace(loop.verdict, red={name: loop.verdict.red[name] for name in names})
        state = worker.state(replace(loop.checkpoint, verdict=verdict))
        state = replace(state, root=copy.root, turn=self._turns + number, task="")
        focus = worker.pick_focus(state)
        request = worker.placed(worker.request(worker.prompt(state, focus, verdict, copy, [OTHERS])), copy)
        request = replace(
            request,
            env={**request.env, JOB: str(number)},
            budget_usd=request.budget_usd and request.budget_usd / count,
            max_tokens=request.max_tokens and max(request.max_tokens // count, 1),
        )
        run.journal.record(TurnStarted(state.turn, focus.name, number))
        attempt = Attempt(
            turn=0,
            focus=focus,
            before=loop.tree,
            after=loop.tree,
            prompt=request.prompt,
            job=number,
            side_by_side=count,
        )
        return pool.submit(agents.work, worker.agent, request, run.journal.note), Job(
            copy, attempt, time.monotonic()
        )

    def _collect(self, job: Job, reply: AgentReply) -> Attempt:
        self._worker.count(reply)
        attempt = replace(job.attempt, turn=self._turns + 1)
        try:
            attempt = replace(attempt, after=job.copy.take())
        except (CannotCheck, OSError) as error:
            self._run.journal.note(f"job {attempt.job} left its copy unreadable: {error}")
        attempt = self._worker.answered(attempt, reply, time.monotonic() - job.began)
        self._turns += not never_worked(attempt)
        return attempt

    def _merged(self, first: Attempt) -> Queue:
        """Give a job's change, merged into the work.

        A guard that had no time to run may show only later that a job broke it. The jobs merged since are
        undone with that one, so they are merged once more: they are paid for, and not at fault.
        """
        loop, due = self._loop, [first]
        while due and loop.ends != "green":
            made, standing = due.pop(0), [step.attempt.turn for step in loop.steps]
            self._made[made.turn] = made
            if not never_worked(made):
                yield from self._unless_it_clashes(made)
            if not loop.ends:
                self._worker.require_usable(made)
            left = {step.attempt.turn for step in loop.steps}
            undone = [turn for turn in dict.fromkeys([*standing, made.turn]) if turn not in left]
            for again in filter(None, map(self._made.get, undone[1:])):
                if again.after != again.before:
                    due.append(
                        replace(again, reply=replace(again.reply, cost_usd=None, tokens=None), seconds=0)
                    )

    def _unless_it_clashes(self, made: Attempt) -> Queue:
        """A change that cannot be merged is saved, and the next prompt offers it."""
        loop, trees = self._loop, self._loop.trees
        own = trees.taking(
            made.before, made.after, loop.judge.changed(made.before, made.after, loop.checkpoint)
        )
        merged, clashes = trees.merge(made.before, loop.tree, own)
        if not clashes:
            yield replace(made, before=loop.tree, after=merged)
            return
        why = f"it clashes with another job's change to {clip(', '.join(clashes), 200)}"
        facts = {
            "saved": loop.save(f"turn-{made.turn}", own, why),
            "tree": own,
            "taken_out": tuple(trees.diff(made.before, own)),
        }
        loop.record(Step(made, loop.verdict, Decision("undone", why), loop.tree, -1, facts))


def _blocked_last(futures: list[Future[AgentReply]]) -> Iterator[Future[AgentReply]]:
    """What a blocked agent proposes is saved as a whole tree, which should hold the others' gains."""
    blocked = []
    for future in as_completed(futures):
        if agent_report.read(future.result().message).blocked:
            blocked.append(future)
        else:
            yield future
    yield from blocked
