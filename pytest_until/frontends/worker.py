"""One agent at work in the user's tree: its turns, what they cost, and taking them back."""

import os
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, cast

from pytest_until import agents
from pytest_until.checks.runner import not_from_the_tree
from pytest_until.events import MAX_NAMES, Action, Finished, Turn, TurnStarted
from pytest_until.frontends.keeper import Keeper
from pytest_until.frontends.run import Run
from pytest_until.guidance import prompt
from pytest_until.judge.verdict import Verdict
from pytest_until.model import (
    Agent,
    AgentReply,
    AgentRequest,
    AgentUnusable,
    CannotCheck,
    Focus,
    State,
    UsageError,
)
from pytest_until.support import interrupts
from pytest_until.support.masking import clip
from pytest_until.workspace import runs
from pytest_until.workspace.git_state import GitState

LONGEST_DIFF, REMEMBERED_TURNS = 40_000, 10
STANDBY_DELAY_S = 0.05


@dataclass(frozen=True)
class Work:
    """What an agent did in one turn."""

    turn: int
    focus: str
    before: str
    after: str
    reply: AgentReply
    prompt: str = ""
    seconds: float = 0.0
    commits: Sequence[str] = ()  # its own, which were taken back
    reset: bool = False  # it ran `git reset` or `git stash`
    job: int | None = None
    side_by_side: int = 1  # how many agents worked during its seconds
    clashes: Sequence[str] = ()  # files in which a job's change could not be merged


class Worker:
    def __init__(self, run: Run, agent: Agent | None = None) -> None:
        self.run, settings, env = run, run.settings, run.invocation.env
        self.agent = agent or agents.choose(settings.agent, run.hooks.agents(), env, run.invocation.root)
        if settings.budget and not self.agent.reports_cost:
            raise UsageError(f"a budget cannot be kept: {self.agent.name} reports no cost")
        if not os.access(run.invocation.root, os.W_OK):
            raise CannotCheck(f"{run.invocation.root} is read-only, so no agent could change it")
        self.turns = 0
        self.cost_usd: float | None = None
        self.tokens: int | None = None
        self.history: list[Turn] = []
        self.life_file = run.folder / runs.LIFE
        self.keeper = Keeper(run)
        self.backup = self.keeper.backup
        run.exits.callback(lambda: self.life_file.unlink(missing_ok=True))

    def request(self, text: str = "", **changes: Any) -> AgentRequest:
        run, settings = self.run, self.run.settings
        request = AgentRequest(
            text,
            run.invocation.root,
            run.runner.here.env,
            settings.timeout,
            settings.model,
            settings.budget and settings.budget - (self.cost_usd or 0),
            settings.allowed_tools,
            on_activity=run.journal.activity,
            life_file=self.life_file,
        )
        return replace(request, **changes)

    def announce(self, max_turns: int, request: AgentRequest | None = None, **plan: Any) -> None:
        request, settings = request or self.request(), self.run.settings
        caps = {"max_turns": max_turns, "timeout_s": request.timeout_s, "budget_usd": settings.budget}
        about = {"permissions": self.agent.permissions(request), "billing": self.agent.billing(request.env)}
        what = {"agent": self.agent.name, "task": settings.task, "focus": settings.focus}
        self.run.announce(**what | about | caps | plan)

    @property
    def out_of_budget(self) -> bool:
        return bool(self.run.settings.budget and (self.cost_usd or 0) >= self.run.settings.budget - 1e-9)

    def state(self, verdict: Verdict, **more: Any) -> State:
        run, failing = self.run, tuple(verdict.failing.values())
        return State(
            run.invocation.root,
            self.turns + 1,
            failing,
            run.judge.lab,
            run.settings.task,
            run.settings.focus,
            **more,
        )

    def pick_focus(self, state: State) -> Focus:
        return self.run.hooks.pick_focus(state) or Focus("failing-tests", "Make the checks pass.")

    def prompt(self, state: State, focus: Focus, verdict: Verdict, extra: Sequence[str] = ()) -> str:
        run = self.run
        run.mask.read_env_files()
        return prompt.write(
            state,
            focus,
            verdict.findings(for_agent=True, most=2000),
            self.history,
            reproduce=run.reproduce,
            mask=run.mask,
            allow=run.settings.allow,
            extra=[*extra, *run.hooks.prompt(state, focus)],
        )

    def look(self) -> str:
        """Return the tree before a turn."""
        for package, where in self.run.runner.facts.installed:
            raise CannotCheck(not_from_the_tree(package, where))
        return self.keeper.look()

    def work(
        self,
        focus: Focus,
        request: AgentRequest,
        *,
        give_up_at: float | None = None,
        called_off: Callable[[], object] | None = None,
    ) -> Work:
        """Run one turn. Afterwards its change is in the tree, uncommitted, and git is as the user had it."""
        run, before = self.run, self.look()
        position = GitState.read(run.repository)
        self.keeper.pin(before, position)
        run.journal.record(TurnStarted(self.turns + 1, focus.name))
        began = time.monotonic()
        with self._standing_by():
            reply = agents.work(
                self.agent, request, run.journal.note, give_up_at=give_up_at, called_off=called_off
            )
        seconds = time.monotonic() - began
        self.count(reply)
        after, now = self.keeper.after_turn(), GitState.read(run.repository)
        if reply.ending not in ("unusable", "limited", "overloaded") or after != before:
            self.turns += 1
        commits, reset = now.commits_since(position), now.was_reset_since(position, run.repository)
        work = Work(self.turns, focus.name, before, after, reply, request.prompt, seconds, commits, reset)
        if commits and run.repository is run.home:
            run.save(
                f"turn-{work.turn}-commits", after, "the agent's own commits", parents=commits, users_own=True
            )
        if reply.ending != "interrupted" or give_up_at:
            position.go_back(now, run.repository)
        return work

    @contextmanager
    def _standing_by(self) -> Iterator[None]:
        """Start the next test runs' interpreters once the agent is under way, and not before it."""

        def start() -> None:
            with suppress(OSError, CannotCheck):  # the cold start will report it
                self.run.runner.suite.stand_by(self.run.runner.libraries)

        timer = threading.Timer(STANDBY_DELAY_S, start)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()

    def count(self, reply: AgentReply) -> None:
        if reply.cost_usd is not None:
            self.cost_usd = round((self.cost_usd or 0) + reply.cost_usd, 6)
        if reply.tokens is not None:
            self.tokens = (self.tokens or 0) + reply.tokens

    def changed(self, work: Work) -> list[str]:
        return self.changed_between(work.before, work.after)

    def changed_between(self, old: str, new: str) -> list[str]:
        """Leave out the files that every run of the tests writes."""
        return [
            path for path in self.run.trees.diff(old, new) if path not in self.run.judge.baseline.volatile
        ]

    def require_usable(self, work: Work) -> None:
        name, reply = self.agent.name, work.reply
        if reply.ending == "unusable":
            raise AgentUnusable(f"{name} cannot work: {reply.error}")
        if reply.denied_tools and not self.changed(work):
            tools = ", ".join(reply.denied_tools)
            raise AgentUnusable(f"{name} changed nothing, because it was denied these tools: {tools}")

    def undo(self, works: Sequence[Work], why: str) -> str:
        """Save the tree, then take these turns back; the user's edits between them stay. Return its name."""
        run = self.run
        current = run.snapshots.take()
        commits = [commit for work in works for commit in work.commits if run.repository is run.home]
        saved = run.save(f"turn-{works[-1].turn}", current, why, parents=commits)
        self.keeper.take_back(current, [(work.before, work.after) for work in works])
        run.saved.append(saved)
        gone = {work.turn for work in works}  # or later prompts would say that they still stand
        self.history = [
            replace(t, action="undone", saved=saved) if t.turn in gone else t for t in self.history
        ]
        return saved

    def restore(self, tree: str) -> None:
        self.keeper.restore(tree)

    def record(
        self,
        work: Work,
        verdict: Verdict,
        action: Action,
        summary: str,
        gained: Collection[str] = (),
        **more: Any,
    ) -> Turn:
        """Write the turn to the journal, remember it for later prompts, and tell the hooks."""
        run, reply = self.run, work.reply
        self.keeper.after_verdict()
        if reply.ending == "timed-out":
            summary += " (the agent ran out of time)"
        elif reply.ending == "failed":
            why = clip(reply.error.strip(), 200)
            summary += f" (the agent failed{why and f': {why}'})"
        fields: dict[str, Any] = {
            "gained": tuple(gained)[:MAX_NAMES],
            "red": tuple(verdict.failing)[:MAX_NAMES],
            "red_count": len(verdict.failing),
            "guards_held": verdict.guards_held,
            "findings": verdict.findings(for_agent=True, most=10),
            "measures": verdict.measures,
            "files": tuple(self.changed(work))[:MAX_NAMES],
            "prompt": work.prompt,
            "diff": clip(run.trees.patch(work.before, work.after), LONGEST_DIFF),
            "message": clip(reply.message, 4000),
            "agent_seconds": work.seconds,
            "judge_seconds": verdict.seconds,
            "cost_usd": reply.cost_usd,
            "tokens": reply.tokens,
            "job": work.job,
        }
        turn = cast(Turn, run.journal.record(Turn(work.turn, work.focus, action, summary, **fields | more)))
        self.history = [*self.history, replace(turn, prompt="")][-REMEMBERED_TURNS:]
        run.hooks.tell("turn_finished", turn=turn)
        interrupts.checkpoint()
        return turn

    def tally(self, result: Finished) -> Finished:
        steps = result.next_steps
        for folder in self.backup.originals():
            names = clip(", ".join(sorted(self.backup.overwritten)), 200)
            steps += (f"Ignored files were changed ({names}); the originals are in `{folder}`.",)
        return replace(result, turns=self.turns, cost_usd=self.cost_usd, tokens=self.tokens, next_steps=steps)
