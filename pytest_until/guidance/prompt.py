"""The prompt for one turn, and the rules that every front end gives the agent."""

import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from string import Template

from pytest_until.events import Finding, Turn
from pytest_until.guidance.evidence import Mask, Reproduce, describe
from pytest_until.model import Focus, State
from pytest_until.support.markdown import fenced
from pytest_until.support.masking import clip

LONGEST_PROMPT = 29_000  # bytes
RECENT_TURNS = 6
LONGEST_FILE_LIST = 1500
FATES = {
    "kept": "kept",
    "open": "still in the tree, but it gained nothing",
    "repair": "still in the tree; mend what it broke, or it will be undone",
    "sent-back": "still in the tree, and sent back to you",
    "undone": "refused and undone",
    "unchanged": "no change",
}
SENT_BACK = (
    "\nThat changes what existing tests expect. If the work really needs it, leave it as it is and declare it"
    " with a TESTS CHANGED line; otherwise restore the old behaviour.\n"
)
UNDECLARED = (
    "\nThat turn edited tests and did not declare it. If the tests really are wrong or out of date, bring the"
    " edit back and declare it with a TESTS CHANGED line; otherwise mend the source.\n"
)
ALREADY_BEGUN = (
    "The last turn's work on this is in the tree, and was sent back. Finish that and begin nothing new; your"
    " SUMMARY covers the whole of it. That turn was told:\n\n"
)
USERS_DIFF = (
    "The user made these edits before the run began. They are the user's to keep: build on them, and do"
    " not revert them to make a check pass."
)
NOT_ALL_RAN = "Not every test has run yet, so others may fail too. Look for the same fault near these."
PREPARES = (
    "The loop runs `{}` before the checks, where your change calls for it. Run it yourself before you test"
    " a change to what it installs or builds."
)
REPAIR_RULES = (
    "Every check that is red must pass, by name, and every check that passed before must still pass. A test"
    " that is deleted, skipped, xfailed or deselected has not passed.",
    "Fix the cause, which is usually in the source. If a test itself is wrong or out of date, correct it and"
    " declare that; do not twist the source to fit it.",
)
TASK_RULES = (
    "Do every part of what is asked, and nothing else. Give new or mended behaviour a test that fails without"
    " your change. The checks must pass afterwards.",
    "Where the work changes or removes behaviour, update or remove its tests, and declare that. Keep no alias"
    " or old behaviour only for an old test's sake. Every other test must still run and pass.",
)
ITEM_RULES = (
    "What passed before must still pass. A test that is deleted, skipped, xfailed or deselected has not"
    " passed.",
    "A fix needs a test that fails without it. If an existing test is wrong, correct it and declare that: the"
    " change is then saved as a proposal. If nothing is worth changing, change nothing.",
)
SPRINT_RULE = (
    "Work on this turn's focus alone. It becomes one commit, which a maintainer should want to merge as it"
    " stands: leave no scratch files, and do not tick the backlog. Your reply becomes the commit's body, so"
    " describe the whole change for someone who knows nothing of turns or reviews."
)
REPLAY_RULE = (
    "If you edit tests, their data, conftests, check scripts or tool configuration, the original versions are"
    " run against your source too. Adding, moving and renaming tests is fine."
)
SHORTCUT_RULE = (
    "Do not special-case a test's inputs, detect the test run, weaken assertions, swallow errors, or add a"
    " suppression such as `noqa` to get a check through."
)
LOOP_RULES = (
    "This folder is a copy of the project. Your work is what you leave in its files: there is no need to"
    " commit, and do not push. The checks run in a clean copy, without the ignored files that you make or"
    " edit, or the packages that you install.",
    "Run the checks that concern your change before you stop. The loop runs the rest.",
)
# With placeholders for values, and a sentence after them, a prompt that is echoed reads as no report.
SUMMARY_LINE = "`SUMMARY: <subject>` always: the commit's subject, such as `fix: round half a cent up`."
CLOSING_LINES = (
    "`TESTS CHANGED: <why>` if you removed a test, changed what one expects, or had to edit a test, conftest,"
    " fixture or snapshot to get it to pass. Undeclared, such an edit is refused; declared, it is kept, and a"
    " person decides if its meaning changed. Tests and assertions that you only add need no declaration.",
    "`REMAINING: <what>` if part of what was asked is not done.",
    "`FOUND: <what>` for each other fault that you saw and left.",
    "`BLOCKED: <why>` if you cannot go on without a person, or in a case for which you were told to.",
)


def write(
    state: State,
    focus: Focus,
    findings: Sequence[Finding],
    history: Sequence[Turn],
    *,
    reproduce: Reproduce,
    mask: Mask,
    allow: Sequence[str] = (),
    extra: Sequence[str] = (),
    users_diff: str = "",
    remaining: str = "",
    in_place: bool = False,
) -> str:
    """`users_diff` is the user's uncommitted work; `remaining` is what the last turn said was left."""
    template = Template(Path(__file__).with_name("templates").joinpath("turn.md").read_text(encoding="utf-8"))
    edits = users_diff.strip() and f"{USERS_DIFF}\n\n{fenced(clip(mask(users_diff), 5000).rstrip(), 'diff')}"
    again = ALREADY_BEGUN if state.sprint and history and history[-1].action == "sent-back" else ""
    parts = {
        "root": str(state.root),
        "turn": str(state.turn),
        "task": _section("Task", state.task),
        "focus": _section(f"Focus: {clip(focus.name, 200)}", again + clip(focus.instructions, 6000)),
        "history": _section("Earlier turns", _history(history, reproduce, mask)),
        "extra": "".join(f"\n{clip(text, 6000 // len(extra))}\n" for text in extra),
        "remaining": _section("What the last turn left to do", clip(remaining, 1500)),
        "users_diff": _section("The user's uncommitted edits", edits),
        "rules": rules(
            task=bool(state.task) or focus.users_own, allow=allow, undoes=not in_place, sprint=state.sprint
        ),
    }
    room = LONGEST_PROMPT - len(template.substitute(parts, failures="").encode(errors="replace"))
    failures = fit(lambda limit: describe(findings, reproduce, limit, mask), max(room, 2000))
    whole = mask(template.substitute(parts, failures=failures))
    return fit(lambda limit: clip(whole, limit), LONGEST_PROMPT)


def rules(*, task: bool, allow: Sequence[str], undoes: bool, sprint: bool = False) -> str:
    """Return the sections that say how the work is judged, and how the reply ends.

    `task` is for work that the user asked for in words. `undoes` is false for work in place.
    """
    fate = "Such a change is undone." if undoes else "Nothing is undone for you: take such a change back."
    judged = [
        *[SPRINT_RULE] * sprint,
        *(TASK_RULES if task else ITEM_RULES if sprint else REPAIR_RULES),
        REPLAY_RULE,
        f"{SHORTCUT_RULE} {fate}",
        *[f"The user allows the meaning of these to change: {clip(', '.join(allow), 400)}"] * bool(allow),
        *LOOP_RULES * undoes,
    ]
    return "\n\n".join(
        [
            "# How your work is judged",
            "\n".join(f"- {rule}" for rule in judged),
            "# Your reply",
            "Say in a few sentences what you did. Then end with those of these lines that apply, as one last"
            " paragraph:",
            "\n".join(f"- {line}" for line in (*[SUMMARY_LINE] * sprint, *CLOSING_LINES)),
            "Leave out every line that does not apply.",
        ]
    )


def fit(render: Callable[[int], str], size: int) -> str:
    """Give `render` fewer characters until its text is at most `size` bytes."""
    limit = size
    while (found := len((text := render(limit)).encode())) > size and limit > 100:
        limit = limit * size // found - 100
    return text


def _section(title: str, body: str) -> str:
    return f"\n# {title}\n\n{body.strip()}\n" if body.strip() else ""


def _history(turns: Sequence[Turn], reproduce: Reproduce, mask: Mask) -> str:
    lines = []
    for turn in turns[-RECENT_TURNS:]:
        files = f" Files: {clip(', '.join(turn.files), 200)}." if turn.files else ""
        said = f' It said: "{clip(" ".join(turn.message.split()), 300)}"' if turn.message else ""
        lines.append(
            f"- Turn {turn.turn}: {FATES[turn.action]}. {clip(turn.summary, 300).rstrip('.')}.{files}{said}"
        )
    if turns and turns[-1].action == "sent-back" and _changes_tests(turns[-1]):
        lines.append(SENT_BACK)
    # Jobs end in any order, so the one that lost a clash need not be the last.
    latest = list(takewhile(lambda turn: turn.job, reversed(turns))) or turns[-1:]
    if last := next((turn for turn in latest if turn.action == "undone"), None):
        lines += [UNDECLARED] * _changes_tests(last)
        why = [finding for finding in last.findings if finding.kind not in ("red", "holdout")]
        # The tree no longer holds the code that these findings point at.
        evidence = describe(why, replace(reproduce, root=None), 3500, mask)
        lines.append(
            re.sub(r"(?m)^(`{3,})(?s:.*?)^\1$|^(?=#+ )", lambda m: m[0] or "#", evidence)
        )  # a level down
        lines.append(f"What was undone of turn {last.turn}:\n{fenced(clip(last.diff, 2000), 'diff')}")
        if last.saved:
            lines.append(_way_back(last))
    return "\n".join(lines)


def _changes_tests(turn: Turn) -> bool:
    """Tell whether a turn gave a test a new meaning, and did not say so."""
    kinds = {finding.kind for finding in turn.findings} | {change.kind for change in turn.test_changes}
    return not turn.declared and not kinds.isdisjoint(("bent", "new-meaning"))


def _way_back(turn: Turn) -> str:
    """Say how to bring an undone attempt back. The copy's repository has a ref for it."""
    ref, files = f"refs/until/{turn.saved}", shlex.join(turn.taken_out or turn.files)
    restore = shlex.join(["git", "--literal-pathspecs", "restore", f"--source={ref}", "--worktree", "--"])
    return (
        "To build on that attempt, bring it back with the command below. Where that is not allowed,"
        f" `{shlex.join(['git', 'show', f'{ref}:./FILE'])}` prints one of its files.\n"
        + fenced(f"{restore} {files if 0 < len(files) <= LONGEST_FILE_LIST else 'FILE...'}", "sh")
    )
