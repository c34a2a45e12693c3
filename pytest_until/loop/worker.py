"""The models of a run: who they are, what they are told, what they may spend, and one turn of the agent."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pytest_until import agents
from pytest_until.checks.runner import not_from_the_tree
from pytest_until.events import Spent, Started, TurnStarted
from pytest_until.guidance import agent_report, prompt
from pytest_until.guidance.evidence import Reproduce
from pytest_until.guidance.pickers.failing import PLAIN_FOCUS
from pytest_until.judge import quick, reviewer
from pytest_until.judge.checkpoint import Checkpoint
from pytest_until.judge.reviewer import Reviewer
from pytest_until.judge.verdict import Verdict
from pytest_until.loop import providers
from pytest_until.loop.attempt import Attempt
from pytest_until.loop.run import Run
from pytest_until.loop.workplace import Workplace
from pytest_until.model import (
    Agent,
    AgentReply,
    AgentRequest,
    AgentUnusable,
    CannotCheck,
    Focus,
    State,
    UsageError,
    command_of,
)
from pytest_until.request import without_selection

AGENTS_SHARE = 0.9  # of a budget; the rest is kept for the review
NO_TURN = ("unusable", "limited", "overloaded")
CUT_OFF = "The turn was cut off before the agent had finished. See what is missing, and finish it."


def choose_agent(run: Run) -> Agent:
    settings, request = run.settings, run.request
    agent = agents.choose(settings.agent, run.hooks.agents(), request.env, request.root)
    if settings.budget and not agent.reports_cost:
        raise UsageError(f"a budget cannot be kept: {agent.name} reports no cost")
    if settings.max_tokens and not getattr(agent, "reports_tokens", True):
        raise UsageError(f"a cap on tokens cannot be kept: {agent.name} reports none")
    if not os.access(request.root, os.W_OK):
        raise CannotCheck(f"{request.root} is read-only, so no agent could change it")
    return agent


def choose_reviewer(
    run: Run,
    agent: Agent | None,
    env: Mapping[str, str] | None = None,
    give_up_at: float | None = None,
    conversations_args: Sequence[str] = (),
) -> Reviewer | None:
    """`env` is the reviewer's, where that is not the checks'."""
    settings, request = run.settings, run.request
    known = [*filter(None, [agent]), *run.hooks.agents()] if settings.reviewer else []
    if not (chosen := reviewer.choose(settings.reviewer, agent, known, env or request.env, request.root)):
        return None
    is_the_agent = bool(agent and agent.name == chosen.name)
    model = settings.reviewer_model or (settings.model if is_the_agent else None)
    args = (*conversations_args, *settings.agent_args) if is_the_agent else ()
    provider = providers.for_the_reviewer(run, chosen, args, model)

    def ask(text: str) -> AgentRequest | None:
        made = _request(run, text, share=1)
        is_spent = (chosen.reports_cost and _is_spent(made.budget_usd)) or (
            getattr(chosen, "reports_tokens", True) and _is_spent(made.max_tokens)
        )
        if is_spent:
            return None
        return replace(
            made,
            env=env or made.env,
            model=model,
            extra_args=provider.args,
            allowed_tools=None,
            provider=provider,
            users_root=request.root,
        )

    return Reviewer(chosen, run.runner, run.mask, ask, give_up_at)


def _request(run: Run, text: str, *, share: float) -> AgentRequest:
    settings, history = run.settings, run.history
    return AgentRequest(
        text,
        run.request.root,
        run.runner.users_env,
        settings.timeout,
        settings.model,
        settings.budget and settings.budget * share - (history.cost_usd or 0),
        settings.allowed_tools,
        max_tokens=settings.max_tokens and round(settings.max_tokens * share) - (history.tokens or 0),
        extra_args=settings.agent_args,
        on_activity=run.journal.activity,
    )


def _is_spent(left: float | None) -> bool:
    return left is not None and left <= 1e-9


def reproduce(run: Run, verdict: Verdict, workplace: Workplace) -> Reproduce:
    """Say which command runs each check that the verdict names."""
    runner = run.runner
    known = {check.name: command_of(check) for check in runner.commands.checks}
    known |= {name: command for name in verdict.failing if (command := runner.command_for(name))}
    return Reproduce(
        [workplace.runner.python, "-m", "pytest", *without_selection(runner.args)], known, workplace.root
    )


class Worker:
    def __init__(self, run: Run, agent: Agent, *, give_up_at: float | None = None) -> None:
        self.run, self.agent = run, agent
        self._provider = providers.for_the_agent(run, agent)
        self.reviewer = choose_reviewer(run, agent, give_up_at=give_up_at)

    def request(self, text: str = "", **changes: Any) -> AgentRequest:
        is_paid = self.reviewer and (
            self.reviewer.agent.reports_cost or getattr(self.reviewer.agent, "reports_tokens", True)
        )
        request = _request(self.run, text, share=AGENTS_SHARE if is_paid else 1)
        return replace(request, provider=self._provider, **changes)

    @property
    def is_out_of_budget(self) -> bool:
        request = self.request()
        return _is_spent(request.budget_usd) or _is_spent(request.max_tokens)

    def plan(self, max_turns: int, request: AgentRequest | None = None) -> Started:
        run, request, settings = self.run, request or self.request(), self.run.settings
        return Started(
            mode=run.mode,
            root=str(run.request.root),
            pid=os.getpid(),
            agent=self.agent.name,
            permissions=self.agent.permissions(request),
            billing=self.agent.billing(request.env),
            task=settings.task,
            max_turns=max_turns,
            timeout_s=request.timeout_s,
            budget_usd=settings.budget,
            focus=settings.focus,
            reviewer=self.reviewer.agent.name if self.reviewer else "",
            max_tokens=settings.max_tokens,
            copy="" if run.in_place else str(run.workplace.root),
        )

    def state(self, checkpoint: Checkpoint, **more: Any) -> State:
        run, turns = self.run, self.run.history.turns
        return State(
            run.workplace.root,
            run.history.count + 1,
            tuple(checkpoint.verdict.failing.values()),
            run.judge.lab(checkpoint),
            run.settings.task,
            run.settings.focus,
            picked=tuple(turn.focus for turn in turns),
            tried=tuple(turn.item for turn in turns),
            has_reviewer=bool(self.reviewer),
            **more,
        )

    def pick_focus(self, state: State) -> Focus:
        return self.run.hooks.pick_focus(state) or PLAIN_FOCUS

    def prompt(
        self,
        state: State,
        focus: Focus,
        verdict: Verdict,
        workplace: Workplace,
        extra: Sequence[str] = (),
        users_diff: str = "",
    ) -> str:
        run = self.run
        for package, where in run.runner.facts.installed:  # no turn could change what the tests see
            raise CannotCheck(not_from_the_tree(package, where))
        run.mask.read_env_files()
        return prompt.write(
            state,
            focus,
            verdict.findings(for_agent=True, most=2000),
            run.history.turns,
            reproduce=reproduce(run, verdict, workplace),
            mask=lambda text: workplace.localized(run.mask(text)),
            allow=run.settings.allow,
            extra=[*self._notes(verdict), *extra, *run.hooks.prompt(state, focus)],
            users_diff=users_diff,
            remaining=run.history.remaining,
            in_place=run.in_place,
        )

    def _notes(self, verdict: Verdict) -> list[str]:
        """Return what the agent must know of how the checks are run."""
        notes = []
        if verdict.red and not verdict.complete:
            notes.append(prompt.NOT_ALL_RAN)
        if prepare := self.run.settings.prepare:
            notes.append(prompt.PREPARES.format(prepare.command))
        return notes

    def work(
        self,
        before: str,
        focus: Focus,
        request: AgentRequest,
        *,
        give_up_at: float | None = None,
        called_off: Callable[[], object] | None = None,
    ) -> Attempt:
        """Run one turn in the run's workplace, which was handed the snapshot `before`."""
        run, number, began = self.run, self.run.history.count + 1, time.monotonic()
        run.journal.record(TurnStarted(number, focus.name))
        request = self.placed(request, run.workplace)
        reply = agents.work(
            self.agent, request, run.journal.note, give_up_at=give_up_at, called_off=called_off
        )
        seconds = time.monotonic() - began
        self.count(reply)
        attempt = Attempt(
            turn=number, focus=focus, before=before, after=run.workplace.take(), prompt=request.prompt
        )
        return self.answered(attempt, reply, seconds)

    def placed(self, request: AgentRequest, workplace: Workplace) -> AgentRequest:
        """Return a request for an agent that works in `workplace`."""
        here, users_root = workplace.runner.here, self.run.request.root
        request = replace(request, root=here.root, env=here.env, life_file=workplace.life_file)
        if self.run.in_place:
            return request
        linked = tuple((users_root / name).resolve() for name in workplace.links)
        return replace(request, users_root=users_root, linked_folders=linked)

    def answered(self, attempt: Attempt, reply: AgentReply, seconds: float) -> Attempt:
        """Add the agent's reply to an attempt. A turn that was cut off has not finished its task."""
        report = agent_report.read(reply.message)
        if reply.ending != "finished":
            report = replace(report, remaining=report.remaining or CUT_OFF)
        may_be_quick = not (report.tests_changed or report.blocked or self.run.terms.commits)
        spare_s = quick.spare_seconds(seconds) / attempt.side_by_side if may_be_quick else None
        task = self.run.settings.task
        return replace(attempt, reply=reply, report=report, seconds=seconds, spare_s=spare_s, task=task)

    def count(self, reply: AgentReply) -> None:
        if reply.cost_usd is not None or reply.tokens is not None:
            self.run.journal.record(Spent("agent", reply.cost_usd, reply.tokens))
        if self.run.settings.max_tokens and reply.tokens is None and reply.ending == "finished":
            self.run.journal.note(
                f"{self.agent.name} reported no tokens, so this turn is not counted in the cap"
            )

    def require_usable(self, attempt: Attempt) -> None:
        name, reply = self.agent.name, attempt.reply
        if reply.ending == "unusable":
            raise AgentUnusable(f"{name} cannot work: {reply.error}")
        if reply.denied_tools and attempt.before == attempt.after:
            tools = ", ".join(reply.denied_tools)
            raise AgentUnusable(f"{name} changed nothing, because it was denied these tools: {tools}")


def never_worked(attempt: Attempt) -> bool:
    """Tell whether the agent's service or login kept it from taking the turn at all."""
    return attempt.reply.ending in NO_TURN and attempt.before == attempt.after
