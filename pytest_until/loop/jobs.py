"""`--until-jobs`: one agent for each independent group of failures, each in a copy of its own."""

import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, as_completed, wait
from dataclasses import dataclass, replace

from pytest_until import agents
from pytest_until.events import TurnStarted
from pytest_until.guidance import agent_report
from pytest_until.loop import copies
from pytest_until.loop.attempt import Attempt
from pytest_until.loop.loop import Loop, Step
from pytest_until.loop.policy import Decision
from pytest_until.loop.worker import Worker, never_worked
from pytest_until.model import AgentReply, CannotCheck, Focus, Result
from pytest_until.support import interrupts
from pytest_until.support.masking import clip
from pytest_until.support.nodeids import file_of
from pytest_until.workspace.git_acts import GitActs
from pytest_until.workspace.workspace import Change, Workspace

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
    workspace: Workspace
    before: str
    acts: GitActs
    began: float


class Crew:
    """One round of jobs. Each is merged into the tree as it ends, and is judged there like any other turn."""

    def __init__(self, loop: Loop, worker: Worker, shares: list[list[str]]) -> None:
        self._loop, self._worker, self._run, self._shares = loop, worker, loop.run, shares
        self._turns = self._run.history.count
        self._waiting: list[Attempt] = []  # as their jobs made them, still to be merged
        self._merged: dict[int, Attempt] = {}  # the same, by turn

    def work(self) -> None:
        loop = self._loop
        base = loop.look()
        jobs: dict[Future[AgentReply], Job] = {}
        with ThreadPoolExecutor(len(self._shares)) as pool:
            try:
                for number, names in enumerate(self._shares, 1):
                    jobs.update([self._start(pool, number, names, base)])
                for future in _blocked_last(list(jobs)):
                    interrupts.checkpoint()
                    self._waiting.append(self._collect(jobs.pop(future), future.result()))
                    self._land()
                    if loop.ends == "green":
                        break
            finally:
                self._save_unmerged(jobs)

    def _start(
        self, pool: ThreadPoolExecutor, number: int, names: list[str], base: str
    ) -> tuple[Future[AgentReply], Job]:
        worker, run, known, count = self._worker, self._run, self._loop.checkpoint, len(self._shares)
        place, workspace, before = copies.make(run, f"job-{number}", base)
        verdict = replace(known.verdict, red={name: known.verdict.red[name] for name in names})
        state = worker.state(replace(known, verdict=verdict))
        state = replace(state, root=place.root, turn=self._turns + number, task="")
        focus, acts = worker.pick_focus(state), GitActs.begin(workspace.repository)
        prompt = worker.prompt(state, focus, verdict, [OTHERS])
        request = worker.request(prompt, root=place.root, env={**place.env, **acts.env, JOB: str(number)})
        request = replace(
            request,
            budget_usd=request.budget_usd and request.budget_usd / count,
            max_tokens=request.max_tokens and max(request.max_tokens // count, 1),
            life_file=run.folder / f"job-{number}.alive",
        )
        run.exits.callback((run.folder / f"job-{number}.alive").unlink, missing_ok=True)
        run.journal.record(TurnStarted(state.turn, focus.name, number))
        job = Job(number, focus, prompt, workspace, before, acts, time.monotonic())
        return pool.submit(agents.work, worker.agent, request, run.journal.note), job

    def _collect(self, job: Job, reply: AgentReply) -> Attempt:
        """Return the job's change, and be done with its copy: the agent may have done anything to that."""
        self._worker.count(reply)
        change = Change(job.before, job.before)
        try:
            change = replace(change, after=job.workspace.snapshot(), was_reset=job.acts.ran("reset", "stash"))
        except (CannotCheck, OSError) as error:
            self._run.journal.note(f"job {job.number} left its copy unreadable: {error}")
        job.acts.end()
        copies.remove(self._run, job.workspace.trees.folder.parent)
        report, seconds = agent_report.read(reply.message), time.monotonic() - job.began
        attempt = Attempt(self._turns + 1, job.focus, change, "turn", reply, report, job.prompt, seconds)
        self._turns += not never_worked(attempt)
        return replace(attempt, job=job.number, side_by_side=len(self._shares))

    def _land(self) -> None:
        """Merge the changes that wait, one at a time.

        A guard that had no time to run may show only later that a job broke it. The jobs merged since are
        undone with that one, so they are merged once more: they are paid for, and not at fault.
        """
        loop = self._loop
        while self._waiting and loop.ends != "green":
            made, standing = self._waiting[0], [step.attempt.turn for step in loop.steps]
            attempt = made if never_worked(made) else self._merge(made)
            self._merged[made.turn] = self._waiting.pop(0)
            if attempt.clashes:
                self._save_clash(attempt)
            elif not never_worked(attempt):
                loop.step(attempt)
            if not loop.ends:
                self._worker.require_usable(attempt)
            left = {step.attempt.turn for step in loop.steps}
            undone = [turn for turn in dict.fromkeys([*standing, made.turn]) if turn not in left]
            for again in filter(None, map(self._merged.get, undone[1:])):
                if again.change.after != again.change.before:
                    reply = replace(again.reply, cost_usd=None, tokens=None)
                    self._waiting.append(replace(again, reply=reply, seconds=0))

    def _merge(self, attempt: Attempt) -> Attempt:
        loop, trees, change = self._loop, self._run.trees, attempt.change
        before = loop.look()
        own = trees.taking(
            change.before, change.after, loop.judge.changed(change.before, change.after, loop.checkpoint)
        )
        merged, clashes = trees.merge(change.before, before, own)
        if clashes:
            return replace(attempt, clashes=tuple(clashes))
        loop.tree = merged
        loop.remember(before, pin=True)  # first, since a kill may come at any moment
        loop.workspace.write(before, merged, f"before-turn-{attempt.turn}", "before a job's work was merged")
        return replace(attempt, change=replace(change, before=before, after=merged))

    def _save_clash(self, attempt: Attempt) -> None:
        """A change that cannot be merged is saved; the next prompt offers it."""
        loop = self._loop
        why = f"it clashes with another job's change to {clip(', '.join(attempt.clashes), 200)}"
        saved = loop.workspace.save(f"turn-{attempt.turn}", attempt.change.after, why)
        loop.workspace.saved.append(saved)
        loop.record(Step(attempt, loop.verdict, Decision("undone", why), -1), {"saved": saved})

    def _save_unmerged(self, jobs: Mapping[Future[AgentReply], Job]) -> None:
        with interrupts.cancelling():
            wait(jobs)
        for future, job in jobs.items():
            reply = AgentReply("failed") if future.exception() else future.result()
            self._waiting.append(self._collect(job, reply))
        if changes := {f"job-{each.job}": (each.change.before, each.change.after) for each in self._waiting}:
            run = self._run
            run.workspace.saved += copies.save_on_top(run, run.folder, run.workspace.snapshot(), changes)


def _blocked_last(futures: list[Future[AgentReply]]) -> Iterator[Future[AgentReply]]:
    """What a blocked agent proposes is saved as a whole tree, which should hold the others' gains."""
    blocked = []
    for future in as_completed(futures):
        if agent_report.read(future.result().message).blocked:
            blocked.append(future)
        else:
            yield future
    yield from blocked
