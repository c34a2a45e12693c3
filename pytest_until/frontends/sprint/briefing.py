"""A turn's prompt: the usual one, with the sprint's rules and learnings, in the user's template."""

import re
import time

from pytest_until.frontends.sprint import deadline, learnings
from pytest_until.frontends.sprint.folder import FOLDER
from pytest_until.frontends.sprint.opening import Sprint
from pytest_until.guidance.prompt import LONGEST_PROMPT, fit
from pytest_until.judge.verdict import Verdict
from pytest_until.model import Focus, State
from pytest_until.report import words
from pytest_until.support.masking import clip

PLACEHOLDER = re.compile(r"\{\{\s*(\w+)\s*\}\}|\$\{(\w+)\}|\$([A-Z_]+)")
RULES = """\
# This is a sprint

Make ONE improvement, the one under "Focus", and stop within {time_left}. It becomes a commit if it is \
verified, and is undone otherwise. Red checks outside the focus can wait. Add what later turns should \
know to `{folder}/learnings.md`. Create `{folder}/DONE` only if nothing at all is left worth doing."""


def write(sprint: Sprint, state: State, focus: Focus, verdict: Verdict, seconds: float) -> str:
    digest = sprint.run.mask(learnings.digest(sprint.folder.path))
    extra = RULES.format(time_left=words.duration(seconds), folder=FOLDER)
    if digest:
        extra += f"\n\n# Learnings\n\n{digest}"
    usual = sprint.worker.prompt(state, focus, verdict, sprint.run.workplace, [extra])
    if (template := sprint.variables.template) is None:
        return usual
    values = {
        "ITERATION": str(state.turn),
        "MAX_ITERATIONS": str(sprint.cap),
        "FOCUS": focus.name,
        "INSTRUCTIONS": focus.instructions,
        "LEARNINGS": digest,
        "DEADLINE": deadline.describe(ends_at) if (ends_at := sprint.pace.ends_at) else "none",
        "TIME_REMAINING": words.duration(ends_at - time.time()) if ends_at else "no limit",
        "PROJECT_DIR": str(state.root),
    }
    if "PROMPT" not in map(_name, PLACEHOLDER.finditer(template)):
        template += "\n\n{{PROMPT}}"

    def render(limit: int) -> str:
        known = values | {"PROMPT": clip(usual, limit)}
        return sprint.run.mask(PLACEHOLDER.sub(lambda found: known.get(_name(found), found[0]), template))

    whole = fit(render, LONGEST_PROMPT)
    return fit(lambda limit: clip(whole, limit), LONGEST_PROMPT)


def _name(found: re.Match[str]) -> str:
    return (found[1] or found[2] or found[3]).upper()
