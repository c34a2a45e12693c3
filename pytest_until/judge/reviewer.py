"""A second, fresh model reads a change before it is verified or committed. It can object, and never grant."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pytest_until import agents, schemas
from pytest_until.agents.quirks import QUIRKS
from pytest_until.checks import layout
from pytest_until.checks.runner import CheckRunner
from pytest_until.checks.suite import Order
from pytest_until.events import Finding, Spent
from pytest_until.guidance import review_prompt
from pytest_until.guidance.review_prompt import Brief
from pytest_until.judge.changes import write_over
from pytest_until.judge.review_folder import Contents, ReviewFolder
from pytest_until.judge.verdict import Review
from pytest_until.model import Agent, AgentReply, AgentRequest, AgentUnusable, Result, UntilError, UsageError
from pytest_until.options import INSIDE_TURN
from pytest_until.support import interrupts
from pytest_until.support.masking import Masker, clip
from pytest_until.support.nodeids import file_of

ROLE = "PYTEST_UNTIL_ROLE"
MOST_OBJECTIONS, COUNTEREXAMPLE = 10, "test_until_review_{}.py"
NOT_COLLECTED = "This test could not be collected, so it may be wrong:"


@dataclass(frozen=True)
class Reply:
    objections: tuple[Mapping[str, Any], ...] = ()
    failure: str = ""


def choose(
    name: str | None, agent: Agent | None, known: Sequence[Agent], env: Mapping[str, str], root: Path
) -> Agent | None:
    """Return the reviewer that is named or, by default, the agent's own built-in client."""
    if name is None:
        return agent if agent and agents.is_client(agent) and agent.installed(env) else None
    if name.lower() == "none":
        return None
    if not name:
        raise UsageError("--until-reviewer is empty; name a client or a command, or say none")
    try:
        return agents.choose(name, known, env, root)
    except AgentUnusable as error:
        raise AgentUnusable(
            f"the reviewer cannot work: {error}".replace("--until-agent", "--until-reviewer")
        ) from None


def without_its_key(env: Mapping[str, str], name: str | None) -> dict[str, str]:
    """Return the environment for checks that must not see the key of the reviewer of this name."""
    if not name or name.lower() == "none":
        return dict(env)
    own = QUIRKS[name.lower()].keys if name.lower() in QUIRKS else ()
    hidden = own or [key for quirks in QUIRKS.values() for key in quirks.keys]  # a command may use any
    return {variable: value for variable, value in env.items() if variable not in hidden}


def read_reply(message: str) -> Reply:
    """Find the last JSON object that has objections. One inside another is only quoted."""
    decoder, found, rest, position = json.JSONDecoder(strict=False), None, 0, 0
    for start in (match.start() for match in re.finditer(r'\{\s*"', message)):
        if start >= position:
            with suppress(ValueError, RecursionError):
                value, position = decoder.raw_decode(message, start)
                found, rest = (value, position) if "objections" in value else (found, rest)
    # An object that is cut short, or badly quoted, must not leave one before or inside it to count.
    after = message[rest:]
    if (
        found is None
        or re.search(r"""objections["']?\s*:\s*\[""", after)
        or after.count("}") > after.count("{")
    ):
        return Reply(failure='it does not end with a JSON object that has "objections"')
    try:
        schemas.validate(found, "review", "its JSON")
    except UsageError as error:
        return Reply(failure=str(error))
    return Reply(tuple(found["objections"][:MOST_OBJECTIONS]))


class Reviewer:
    """`request` makes the agent's request for a prompt, with what is left of the budget."""

    def __init__(
        self,
        agent: Agent,
        runner: CheckRunner,
        mask: Masker,
        request: Callable[[str], AgentRequest | None],
        give_up_at: float | None = None,
    ) -> None:
        self.agent, self._runner, self._mask = agent, runner, mask
        self._request, self._give_up_at = request, give_up_at
        self._folder = ReviewFolder(agent, runner, mask)
        self._early: tuple[Brief, Future[Reply]] | None = None
        self._pool = ThreadPoolExecutor(1)

    def begin(self, brief: Brief) -> None:
        """Start reading now, beside a whole run. `review` uses the reply if the brief still holds by then."""
        if not self._early:
            self._early = brief, self._pool.submit(self._ask, brief, self._contents(brief))

    def call_off(self) -> None:
        """End a review that was begun for a tree which needs none after all."""
        if early := self._early:
            self._early = None
            with interrupts.cancelling():
                wait([early[1]])

    def review(self, brief: Brief) -> Review:
        """Ask, and run each objection's test. If one passes, the reviewer is told so once."""
        if self._early and self._early[0] == brief:
            (_, early), self._early = self._early, None
            reply = early.result()
        else:
            self.call_off()
            reply = self._ask(brief, self._contents(brief))
        standing, refuted = self._put_to_the_test(reply, brief)
        if refuted and not standing:
            brief = replace(brief, refuted=tuple(refuted))
            reply = self._ask(brief, self._contents(brief))
            standing, _ = self._put_to_the_test(reply, brief)
        interrupts.checkpoint()
        return Review(tuple(standing), reply.failure)

    def _contents(self, brief: Brief) -> Contents:
        return self._folder.contents(brief.start, brief.tree)

    def _ask(self, brief: Brief, contents: Contents) -> Reply:
        """No valid reply gets one more try."""
        self._runner.journal.activity(f"{self.agent.name} reviews the change")
        failure = ""
        with self._folder.checked_out(contents) as root:
            for _ in range(2):
                prompt = self._mask(review_prompt.write(brief, contents.patch, contents.withheld, failure))
                if not (request := self._request(prompt)):
                    return Reply(failure="the budget left nothing for a review")
                reply = self._run(request, root)
                if reply.ending not in ("finished", "failed", "timed-out"):
                    return Reply(failure=f"the reviewer could not work: {reply.error or reply.ending}")
                read = read_reply(reply.message) if reply.ending == "finished" else None
                if read and not read.failure:
                    return read
                failure = read.failure if read else clip(reply.error, 300) or reply.ending
        return Reply(failure=f"the reviewer gave no valid reply: {failure}")

    def _run(self, request: AgentRequest, root: Path) -> AgentReply:
        journal = self._runner.journal
        env = {**request.env, ROLE: "reviewer", INSIDE_TURN: str(root)}
        request = replace(request, root=root, env=env, read_only=True, private_folder=self._folder.path)
        reply = agents.work(self.agent, request, journal.note, give_up_at=self._give_up_at)
        if reply.cost_usd is not None or reply.tokens is not None:
            journal.record(Spent("reviewer", reply.cost_usd, reply.tokens))
        return reply

    def _put_to_the_test(self, reply: Reply, brief: Brief) -> tuple[list[Finding], list[Finding]]:
        """Return the objections that stand, and those whose test passes."""
        standing, refuted = [], []
        for number, objection in enumerate(reply.objections, 1):
            why = clip(objection["why"], 2000)
            finding = Finding("review", "", why, objection.get("path") or "", objection.get("line"))
            if not (source := (objection.get("test") or "").strip()):
                standing.append(finding)
                continue
            path = os.path.join(self._tests_folder(brief), COUNTEREXAMPLE.format(number))
            test = f"# {path}\n{source}\n"
            results = self._run_test(path, test, brief.tree)
            failed = next((result for result in results if result.status == "failed"), None)
            if failed and "::" in failed.id:
                standing.append(replace(finding, test=test, detail=failed.detail or failed.message))
            elif failed:
                detail = f"{clip(test, 3000)}\n{NOT_COLLECTED}\n{failed.detail or failed.message}"
                standing.append(replace(finding, detail=detail))
            elif any(result.status == "passed" for result in results):
                refuted.append(replace(finding, test=test))
            else:
                standing.append(finding)
        return standing, refuted

    def _tests_folder(self, brief: Brief) -> str:
        """Return the folder whose fixtures a counterexample gets: that of the tests nearest the change."""
        runner = self._runner
        known = sorted(runner.facts.tests.intersection(runner.trees.files(brief.tree)))
        visible = (path for path in known if not self._folder.is_held_out(path))
        tests = list(filter(layout.TEST_FILE.search, visible))
        near = {*(file_of(red.check) for red in brief.was_red), *runner.trees.diff(brief.start, brief.tree)}
        folders = Counter(map(os.path.dirname, [path for path in tests if path in near] or tests))
        return max(folders, key=folders.__getitem__, default="")

    def _run_test(self, path: str, source: str, tree: str) -> list[Result]:
        """Run a counterexample. It gets no more time than the project's slowest test."""
        runner, clock, usual = self._runner, self._runner.clock, self._runner.clock.default
        place = runner.place("trial", tree)
        write_over(place.root, {path: source})
        clock.default = min(usual, max(clock.limits.values(), default=usual))
        try:
            results = runner.tests(place, Order(paths=[path], serial=True)).results
        except UntilError as error:  # a model's test must not end the run
            runner.journal.note(f"the reviewer's test could not be run: {clip(str(error), 300)}")
            return []
        finally:
            clock.default = usual
        return [result for name, result in results.items() if file_of(name) == path]
