"""From a command line to the right front end, and from an error to a short message."""

import argparse
import gc
import os
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_until import options
from pytest_until.model import UntilError, UsageError

if TYPE_CHECKING:
    import pytest

    from pytest_until.request import Request

STARTS_NOTHING = {"-h", "--help", "--version", "-V", "--co", "--collect-only", "--collectonly"}
STARTS_NOTHING |= {
    "--fixtures",
    "--fixtures-per-test",
    "--funcargs",
    "--markers",
    "--setup-plan",
    "--cache-show",
}


NEED_A_RUN = (
    "agent",
    "task",
    "check",
    "focus",
    "jobs",
    "worktree",
    "in-place",
    "backlog",
    "branch",
    "reviewer",
    "tolerate",
)


def guarded(main: Callable[[], int]) -> int:
    if sys.platform == "win32":  # most of our modules cannot even be imported there
        print("ERROR: pytest-until runs on Linux and macOS; on Windows, use WSL", file=sys.stderr)
        return UsageError.exit_status
    from pytest_until.support.interrupts import Interrupted

    try:
        status = main()
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # as after `| head`. Python flushes again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (UntilError, OSError) as error:
        from pytest_until.support.masking import Masker

        print(f"ERROR: {Masker(os.environ, [Path.cwd()])(str(error))}", file=sys.stderr)
        return error.exit_status if isinstance(error, UntilError) else UntilError.exit_status
    except (KeyboardInterrupt, Interrupted):
        return 2


def from_pytest(config: "pytest.Config", args: list[str]) -> int | None:
    """Return the exit status, or None to let pytest run as it always does."""
    import pytest

    try:
        typed = _with_files_read(config.invocation_params.args)
        with _leaving_no_old_result(typed):
            given, rest = split(_with_files_read(args))
            # A branch controls addopts, so the gate heeds only what the CI job says.
            trusted, trusted_rest = split([*shlex.split(os.environ.get("PYTEST_ADDOPTS", "")), *typed])
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None
    chosen, others = (trusted, trusted_rest) if "gate" in trusted else (given, rest)
    is_inside, is_asked = _is_inside_a_turn(config.rootpath), chosen.keys() & {"until", "gate"}
    if (stray := [name for name in NEED_A_RUN if name in trusted]) and not (is_inside or is_asked):
        raise pytest.UsageError(f"--until-{stray[0]} does nothing by itself; add --until")
    if is_inside or not is_asked or not STARTS_NOTHING.isdisjoint(others):
        known = config.known_args_namespace
        known.file_or_dir += [word for word in (known.until, known.until_gate) if word in rest]
        args[:] = rest
        return None
    # pytest would rewrite the assertions of every module of ours that is imported from here on.
    rewriter: object = config.pluginmanager.rewrite_hook
    sys.meta_path[:] = [hook for hook in sys.meta_path if hook is not rewriter]
    gc.freeze()
    by_module = os.path.basename(sys.argv[0]) == "__main__.py" or "" in sys.path
    return guarded(lambda: start(chosen, split(typed)[1], python=sys.executable, cwd_on_path=by_module))


def from_command(args: Sequence[str]) -> int:
    """Start what `do-until run` or `do-until gate` asks for, with the project's own interpreter."""
    with _leaving_no_old_result(args):
        given, rest = split(_with_files_read(args))
    if "gate" not in given and _is_inside_a_turn(Path.cwd()):
        raise UsageError("a loop is already running here, and this is one of its turns")
    return start(given, rest)


def from_continue(args: Sequence[str]) -> int:
    """Start what `do-until continue` asks for. Its first plain word is the instruction."""
    from pytest_until.frontends import continuing, converge, deciding
    from pytest_until.request import Request
    from pytest_until.support import process

    with _leaving_no_old_result(args):
        given, rest = split(args)
        instruction = rest.pop(0).strip() if rest and not rest[0].startswith("-") else ""
        if stray := given.keys() & {"until", "gate", "backlog", "tolerate"}:
            raise UsageError(f"`do-until continue` goes on with a loop, so it takes no {min(stray)} option")
        with deciding.opened(Request.make(python="")) as users:
            record = deciding.latest(users)
        if not (record and record.name):
            raise UsageError(continuing.NOTHING)
        top, env = users.repository.top, process.launch_environment()
        request = continuing.request_for(record, top, given, rest, instruction, env)
        if not request.root.is_relative_to(top):
            raise UsageError(f"the run that left the work named paths in {request.root}, and this is {top}")
        return converge.run(request, instruction)


def _is_inside_a_turn(root: Path) -> bool:
    inside = os.environ.get(options.INSIDE_TURN)
    return bool(inside) and any(path.is_relative_to(inside or "") for path in (root, Path.cwd()))


def _with_files_read(args: Sequence[str]) -> list[str]:
    """Replace each `@FILE` with the arguments in it, one a line, as pytest does."""
    if not any(arg.startswith("@") for arg in args):
        return list(args)
    parser = argparse.ArgumentParser(add_help=False, fromfile_prefix_chars="@", prefix_chars="\0")
    parser.add_argument("words", nargs="*")
    return list(parser.parse_args(args).words)


@contextmanager
def _leaving_no_old_result(args: Sequence[str]) -> Iterator[None]:
    """A run that is refused writes no result, so an older one at its path would pass for this run's."""
    try:
        yield
    except UntilError:
        from pytest_until.report import result
        from pytest_until.request import find_root, option_value, own_table, reader

        with suppress(UntilError):
            if typed := option_value(args, "--until-json"):
                result.remove(Path(os.path.expanduser(typed.strip())))
            elif isinstance(stored := own_table(reader(root := find_root(Path.cwd()))).get("json"), str):
                result.remove(root / os.path.expanduser(stored))
        raise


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


def start(
    given: Mapping[str, Any],
    pytest_args: Sequence[str],
    *,
    python: str | None = None,
    cwd_on_path: bool = True,
) -> int:
    from pytest_until.request import Request
    from pytest_until.support import process

    with _leaving_no_old_result([f"--until-json={given['json']}"] if "json" in given else []):
        env = process.launch_environment()
        return _front_end(given)(
            Request.make(given, pytest_args, python=python, env=env, cwd_on_path=cwd_on_path)
        )


def _front_end(given: Mapping[str, Any]) -> "Callable[[Request], int]":
    if "gate" in given:
        if "until" in given:
            raise UsageError("--until-gate judges once, with no agent, so it cannot be used with --until")
        from pytest_until.frontends import gate

        return gate.run
    if "tolerate" in given:
        raise UsageError("--until-tolerate is for the gate; a loop tolerates what is red outside its goal")
    if given["until"] or "backlog" in given:
        from pytest_until.frontends.sprint import night

        return night.run
    from pytest_until.frontends import converge

    return converge.run
