"""The environment variables that tune a sprint."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_until.model import UsageError
from pytest_until.request import Request

NAMES = (
    "ALLOWED_TOOLS",
    "COOLDOWN",
    "ITER_TIMEOUT_SEC",
    "MAX_BUDGET_USD",
    "MAX_NO_CHANGE_ITERS",
    "MAX_TURNS",
    "PROMPT_TEMPLATE",
    "VERBOSE_FLAG",
)
ALLOWED_TOOLS = "Edit,Write,Bash,Read,Glob,Grep,Agent"
LONGEST_TEMPLATE = 16_000


@dataclass(frozen=True)
class Variables:
    """None leaves the choice to the project's settings."""

    cooldown_s: float = 5
    max_steps: int = 50
    timeout_s: float | None = None
    budget_usd: float | None = None
    stall_limit: int = 3
    template: str | None = None
    allowed_tools: str | None = None
    quiet: bool = False


def read(env: Mapping[str, str], folder: Path) -> Variables:
    """An empty variable is as good as none, except that an empty VERBOSE_FLAG means quiet."""
    default = Variables()
    cooldown_s = _number(env, "COOLDOWN", may_be_zero=True)
    return Variables(
        cooldown_s=default.cooldown_s if cooldown_s is None else cooldown_s,
        max_steps=_count(env, "MAX_TURNS") or default.max_steps,
        timeout_s=_number(env, "ITER_TIMEOUT_SEC"),
        budget_usd=_number(env, "MAX_BUDGET_USD", prefix="$"),
        stall_limit=_count(env, "MAX_NO_CHANGE_ITERS") or default.stall_limit,
        template=_template(env.get("PROMPT_TEMPLATE", "").strip(), folder),
        allowed_tools=env.get("ALLOWED_TOOLS", "").strip() or None,
        quiet=not env.get("VERBOSE_FLAG", "--verbose").strip(),
    )


def applied(variables: Variables, request: Request) -> Request:
    """The command line wins over the environment, and that over the project's settings."""
    given = {
        "timeout": variables.timeout_s,
        "budget": variables.budget_usd,
        "allowed-tools": variables.allowed_tools,
    }
    options = {name: value for name, value in given.items() if value is not None} | dict(request.options)
    return replace(request, options=options, verbosity=request.verbosity or -variables.quiet)


def _number(
    env: Mapping[str, str], name: str, *, may_be_zero: bool = False, prefix: str = ""
) -> float | None:
    if not (text := env.get(name, "").strip()):
        return None
    try:
        number = float(text.removeprefix(prefix))
    except ValueError:
        number = math.nan
    if not (0 < number < math.inf or (may_be_zero and number == 0)):
        raise UsageError(f"{name} must be a number {'from 0 up' if may_be_zero else 'above 0'}, not {text!r}")
    return number


def _count(env: Mapping[str, str], name: str) -> int | None:
    number = _number(env, name)
    if number is not None and not number.is_integer():
        raise UsageError(f"{name} must be a whole number, not {env[name]!r}")
    return None if number is None else int(number)


def _template(name: str, folder: Path) -> str | None:
    if not name:
        return None
    try:
        with (folder / Path(name).expanduser()).open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(LONGEST_TEMPLATE + 1)
    except (OSError, RuntimeError) as cause:
        raise UsageError(f"PROMPT_TEMPLATE must name a file that can be read: {cause}") from None
    if len(text.encode()) > LONGEST_TEMPLATE:
        raise UsageError(f"PROMPT_TEMPLATE {name} is over {LONGEST_TEMPLATE} bytes; a prompt has little room")
    return text
