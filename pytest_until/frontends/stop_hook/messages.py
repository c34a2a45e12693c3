"""What the agent and the user are told."""

import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from string import Template

from pytest_until import guidance
from pytest_until.events import Finished
from pytest_until.frontends.stop_hook.protocol import LONGEST_FEEDBACK, fit
from pytest_until.frontends.stop_hook.session import LoopState, Session
from pytest_until.guidance import prompt
from pytest_until.guidance.evidence import describe
from pytest_until.guidance.pickers.failing import PLAIN_FOCUS
from pytest_until.install.clients import program_path
from pytest_until.judge.checkpoint import Checkpoint
from pytest_until.loop import worker
from pytest_until.loop.run import Run
from pytest_until.model import State
from pytest_until.report import lines

MOST_REMINDERS = 3
LONGEST_PART = 1800  # of the task, the question and the findings, so that the evidence has room


def fill(name: str, **parts: object) -> str:
    template = Path(guidance.__file__).with_name("templates") / f"hook-{name}.md"
    return Template(template.read_text(encoding="utf-8")).substitute(parts)


def do_until(client: str = "claude") -> str:
    """Name this program so that the agent's shell finds it. Codex's login shell resets PATH."""
    beside, found = Path(sys.executable).with_name("do-until"), shutil.which("do-until")
    if client == "claude" and found and Path(found).resolve() == beside.resolve():
        return "do-until"
    return program_path()


def introduction(loop: LoopState, allow: Sequence[str]) -> str:
    return fill(
        "start",
        root=loop.root,
        max_turns=loop.max_turns,
        task=_task(loop, 2 * LONGEST_PART),
        checks=fit("\n".join(f"- {reading}" for reading in loop.checks.describe()), LONGEST_PART),
        report=_report(loop, "Finish the work first."),
        rules=_rules(allow),
    )


def feedback(run: Run, loop: LoopState, known: Checkpoint, summary: str, findings: str, count: str) -> str:
    verdict = known.verdict
    state = State(
        run.request.root, loop.turns + 1, tuple(verdict.failing.values()), run.judge.lab(known), loop.task
    )
    extra = run.mask("\n".join(run.hooks.prompt(state, PLAIN_FOCUS)))
    parts = {
        "root": loop.root,
        "summary": fit(run.mask(summary), 300),
        "count": count,
        "task": _task(loop),
        "findings": findings and f"\n# Your findings\n\n{fit(findings, LONGEST_PART)}\n",
        "extra": extra and f"\n{fit(extra, LONGEST_PART // 2)}\n",
        "report": _report(loop, "Mend everything above first."),
        "rules": _rules(run.settings.allow),
    }
    room = max(LONGEST_FEEDBACK - 200 - len(fill("feedback", **parts, evidence="")), 1000)
    evidence = describe(
        verdict.findings(for_agent=True), worker.reproduce(run, verdict, run.workplace), room, run.mask
    )
    return fill("feedback", **parts, evidence=fit(evidence, room))


def question(loop: LoopState) -> str:
    count = loop.reminders
    reminder = f"Reminder {count} of {MOST_REMINDERS}: you have not reported. " if count else ""
    return fill("ask", reminder=reminder, root=loop.root, task=_task(loop), report=_report(loop))


def closing(loop: LoopState, result: Finished) -> str:
    """Return the agent's last prompt. The conversation goes on, so it names no held-out test."""
    return fill("closing", ending=fit(lines.ending_text(result), 2 * LONGEST_PART), task=_task(loop))


def ending(loop: LoopState, result: Finished) -> str:
    text = lines.ending_text(result, name_held_out=True).replace(
        result.outcome, result.outcome.replace("-", " "), 1
    )
    return "\n".join(filter(None, [text, loop.history]))


def _task(loop: LoopState, limit: int = LONGEST_PART) -> str:
    shown = fit(loop.task, limit)
    return shown if shown == loop.task else f"{shown}\n(The whole task is in {Session(loop.session).state}.)"


def _report(loop: LoopState, when: str = "") -> str:
    if not loop.checks.needs_report:
        return ""
    asked = fit("\n".join(f"- {text}" for text in loop.checks.prose), LONGEST_PART)
    command = f"{do_until(loop.client)} report --session {loop.session}"
    question = asked or "- The task is done, every part of it."
    return fill("report", question=question, command=command, when=when and f"{when} ")


def _rules(allow: Sequence[str]) -> str:
    return prompt.rules(task=True, allow=allow, undoes=False).strip()
