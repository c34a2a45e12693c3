"""From a command line to the right front end, and from an error to a short message."""

import argparse
import gc
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_until import options
from pytest_until.model import UntilError, UsageError

if TYPE_CHECKING:
    import pytest

STARTS_NOTHING = {"-h", "--help", "--version", "-V", "--co", "--collect-only", "--collectonly"}
STARTS_NOTHING |= {
    "--fixtures",
    "--fixtures-per-test",
    "--funcargs",
    "--markers",
    "--setup-plan",
    "--cache-show",
}


def guarded(main: Callable[[], int]) -> int:
    try:
        if sys.platform == "win32":
            raise UsageError("pytest-until runs on Linux and macOS; on Windows, use WSL")
        return main()
    except (UntilError, OSError) as error:
        from pytest_until.support.masking import Masker

        print(f"ERROR: {Masker(os.environ, [Path.cwd()])(str(error))}", file=sys.stderr)
        return error.exit_status if isinstance(error, UntilError) else UntilError.exit_status
    except KeyboardInterrupt:
        return 2


def from_pytest(config: "pytest.Config", args: list[str]) -> int | None:
    """Return the exit status, or None to let pytest run as it always does."""
    import pytest

    from pytest_until.request import words

    typed = list(config.invocation_params.args)
    try:
        given, rest = split(args)
        # A branch controls addopts, so the gate heeds only what the CI job says.
        trusted, trusted_rest = split([*words(os.environ.get("PYTEST_ADDOPTS")), *typed])
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None
    chosen, others = (trusted, trusted_rest) if "gate" in trusted else (given, rest)
    inside = os.environ.get(options.INSIDE_TURN)
    is_inside = inside and any(path.is_relative_to(inside) for path in (config.rootpath, Path.cwd()))
    stray = [name for name in ("task", "check", "focus", "jobs", "worktree") if name in trusted]
    if stray and not is_inside and not chosen.keys() & {"until", "gate"}:
        raise pytest.UsageError(f"--until-{stray[0]} does nothing by itself; add --until")
    if is_inside or not chosen.keys() & {"until", "gate"} or not STARTS_NOTHING.isdisjoint(others):
        known = config.known_args_namespace
        known.file_or_dir += [word for word in (known.until, known.until_gate) if word in rest]
        args[:] = rest
        return None
    # pytest would rewrite the assertions of every module of ours that is imported from here on.
    rewriter: object = config.pluginmanager.rewrite_hook
    sys.meta_path[:] = [hook for hook in sys.meta_path if hook is not rewriter]
    gc.freeze()
    by_module = os.path.basename(sys.argv[0]) == "__main__.py" or "" in sys.path
    return guarded(lambda: start(chosen, split(typed)[1], cwd_on_path=by_module))


def split(args: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    try:
        return options.split(args, _is_value)
    except argparse.ArgumentError as error:
        raise UsageError(str(error)) from None


def _is_value(option: str, word: str) -> bool:
    if os.path.exists(word.partition("::")[0]) or ".py" in word:
        return False
    if option == "--until-gate":
        return True
    from pytest_until.frontends.sprint.deadline import looks_like_deadline

    return looks_like_deadline(word)


def start(given: Mapping[str, Any], pytest_args: Sequence[str], *, cwd_on_path: bool = True) -> int:
    from pytest_until.request import Request, find_root
    from pytest_until.support import process

    cwd = Path.cwd()
    flags = [arg for arg in pytest_args if arg.startswith("-") and not arg[1:].strip("qv")]
    loud = "".join(flags).count("v") + pytest_args.count("--verbose")
    quiet = "".join(flags).count("q") + pytest_args.count("--quiet")
    env = process.launch_environment()
    root = find_root(cwd, pytest_args)
    invocation = Request(root, cwd, sys.executable, env, tuple(pytest_args), given, cwd_on_path, loud - quiet)
    if "gate" in given:
        if "until" in given:
            raise UsageError("--until-gate judges once, with no agent, so it cannot be used with --until")
        from pytest_until.frontends import gate

        return gate.run(invocation)
    if given["until"]:
        if "jobs" in given or "worktree" in given:
            raise UsageError("a sprint works in your tree, so it takes no --until-jobs or --until-worktree")
        from pytest_until.frontends.sprint import loop

        return loop.run(invocation)
    from pytest_until.frontends import converge

    return converge.run(invocation)
