"""The `--until*` options: one table for pytest's help and for reading a command line."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any

# Holds the root of the tree that a loop is working on. There, pytest is plain pytest.
INSIDE_TURN = "PYTEST_UNTIL_INSIDE"


def positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def read(text: str) -> float:
        try:
            if 0 < (number := kind(text.strip().removeprefix("$"))) < float("inf"):
                return number
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"{text!r} is not a {'whole ' * (kind is int)}number above 0")

    return read


def _option(help: str, metavar: str | None = None, **more: Any) -> dict[str, Any]:
    return {"help": help, "default": None, **more, **({"metavar": metavar} if metavar else {})}


OPTIONS = {
    "--until": _option(
        "run a coding agent until the checks pass; with a deadline (06:00, 2h), keep improving till then",
        "DEADLINE",
        nargs="?",
        const="",
    ),
    "--until-gate": _option(
        "judge this tree once, with no agent; with REF, against the merge base", "REF", nargs="?", const=""
    ),
    "--until-agent": _option(
        "claude, codex, gemini, opencode, copilot, qwen, acp:COMMAND or a shell command"
        " (default: the first client installed)",
        "A",
    ),
    "--until-model": _option("the model that the agent uses", "M"),
    "--until-reviewer": _option(
        "a client, a shell command or 'none', to read each change (default: the agent's client)", "R"
    ),
    "--until-reviewer-model": _option("the model that the reviewer uses", "M"),
    "--until-task": _option("what to do, beyond making red checks green", "TEXT"),
    "--until-check": _option("a shell command that must exit 0; repeatable", "CMD", action="append"),
    "--until-backlog": _option("a Markdown task list for a sprint to work through", "FILE"),
    "--until-branch": _option("work in a copy of HEAD, and leave this new branch", "NAME"),
    "--until-tolerate": _option(
        "let the gate pass checks that fail in the same way at its base", action="store_true"
    ),
    "--until-focus": _option("areas to work on, in order, separated by commas", "LIST"),
    "--until-max": _option("the most turns (default: 10; in a sprint, 100)", "N", type=positive(int)),
    "--until-budget": _option("the most to spend on the whole run", "USD", type=positive(float)),
    "--until-max-tokens": _option("the most tokens to use in the whole run", "N", type=positive(int)),
    "--until-timeout": _option(
        "seconds for one turn of the agent (default: 1200)", "S", type=positive(float)
    ),
    "--until-allow": _option(
        "a glob or node id of tests that may be changed or removed; repeatable", "X", action="append"
    ),
    "--until-holdout": _option("tests that the agent is not shown; repeatable", "PATH", action="append"),
    "--until-guard": _option(
        "where the tests that must stay green are, or 'none'; repeatable", "PATH", action="append"
    ),
    "--until-yes": _option("do not ask before a sprint", action="store_true"),
    "--until-worktree": _option("leave the work on a new branch, and not in your tree", action="store_true"),
    "--until-in-place": _option(
        "work in your own tree, for tests that cannot run in a copy", action="store_true"
    ),
    "--until-jobs": _option("run this many agents at once", "N", type=positive(int)),
    "--until-json": _option("write the result here", "PATH"),
    "--until-html": _option("write the report here", "PATH"),
}


def split(args: Sequence[str], is_value: Callable[[str, str], bool]) -> tuple[dict[str, Any], list[str]]:
    """Return our options, by their names in pyproject.toml, and the arguments that are pytest's.

    `is_value(option, word)` tells `--until 2h` from `--until tests/`. Raises argparse.ArgumentError.
    """
    ours: list[str] = []
    rest: list[str] = []
    words = list(args)
    while words:
        word = words.pop(0)
        spec = OPTIONS.get(word)
        if spec is None or "metavar" not in spec:
            (ours if word.partition("=")[0] in OPTIONS else rest).append(word)
        elif "nargs" not in spec:
            ours.append(f"{word}={words.pop(0)}" if words and not words[0].startswith("--") else word)
        else:
            follows = words and not words[0].startswith("-") and is_value(word, words[0])
            ours.append(f"{word}={words.pop(0) if follows else ''}")
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for name, spec in OPTIONS.items():
        parser.add_argument(name, dest=name[2:].removeprefix("until-"), **spec)
    return {key: value for key, value in vars(parser.parse_args(ours)).items() if value is not None}, rest
