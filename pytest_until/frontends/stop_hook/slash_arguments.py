"""What the user typed after /until or /sprint-until. No shell ever sees it, so quotes are optional."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

from pytest_until.frontends.sprint import variables
from pytest_until.model import UsageError
from pytest_until.schemas import nearest

UNTIL_USAGE = '/until [--max N] [--check "..."] [--allow X] "task", /until status, or /until cancel'
SPRINT_USAGE = (
    "/sprint-until DEADLINE [--focus LIST] [--backlog FILE] [--branch NAME] [--max-iterations N] [NAME=value]"
)
LONGEST_TEXT = 100_000
# Keyboards and editors curl quotes, and turn two hyphens into a dash.
CLOSING = {'"': '"', "'": "'", "`": "`", "\u201c": "\u201d", "\u2018": "\u2019"}
OPTION = re.compile(r"(?:--?|[\u2013\u2014])([a-zA-Z][\w-]*)(=?)")
VARIABLE = re.compile(r"([A-Za-z_]\w*)=")
# After a task with no quotes, only what cannot be part of a sentence is an option.
LATE_OPTION = re.compile(r"""\s--(max(-iterations)?[\s=]+\d|(check|allow)(=|\s+["'`\u201c]|\s+\S*[/*:]))""")


@dataclass
class UntilRequest:
    task: str = ""
    checks: list[str] = field(default_factory=list)
    allow: list[str] = field(default_factory=list)
    max_turns: int | None = None


@dataclass
class SprintRequest:
    deadline: str = ""
    options: list[str] = field(default_factory=list)  # as `do-until sprint` takes them
    variables: dict[str, str] = field(default_factory=dict)


def parse_until(text: str) -> UntilRequest:
    request = UntilRequest()
    rest = _until_options(_bounded(text), request)
    if ended := re.match(r"--(\s+|$)", rest):
        request.task = rest[ended.end() :]
    else:
        request.task, late = _split_task(rest)
        if extra := _until_options(late, request):
            raise UsageError(f"cannot place {extra!r}: put the whole task in quotes. Usage: {UNTIL_USAGE}")
    if not request.task.strip() and not request.checks:
        raise UsageError(f"there is no task. Usage: {UNTIL_USAGE}")
    return request


def parse_sprint(text: str) -> SprintRequest:
    request, rest, words = SprintRequest(), _bounded(text), []
    while rest:
        if option := OPTION.match(rest):
            name = _known(
                option[1].lower(), ("focus", "backlog", "branch", "max-iterations", "max"), "--", SPRINT_USAGE
            )
            value, rest = _value(option, rest)
            while value.endswith(",") and rest and not OPTION.match(rest):
                more, rest = _word(rest)
                value += more
            if name.startswith("max"):
                name, value = "max-iterations", str(positive_count(value, f"--{name}"))
            request.options.append(f"--{name}={value}")
        elif variable := VARIABLE.match(rest):
            name = _known(variable[1].upper(), variables.NAMES, "", SPRINT_USAGE)
            request.variables[name], rest = _word(rest[variable.end() :])
        else:
            word, rest = _word(rest)
            words.append(word)
    request.deadline = " ".join(words).strip()
    has_backlog = any(option.startswith("--backlog=") for option in request.options)
    if not (request.deadline or has_backlog) or request.deadline.startswith("-"):
        raise UsageError(f"give a deadline, such as 06:00 or 2h. Usage: {SPRINT_USAGE}")
    return request


def positive_count(value: str, option: str) -> int:
    if not re.fullmatch(r"0*[1-9][0-9]{0,8}", value.strip()):
        raise UsageError(f"{option} takes a whole number from 1 up, not {value!r}")
    return int(value)


def _bounded(text: str) -> str:
    if len(text) > LONGEST_TEXT:
        raise UsageError(f"the text is over {LONGEST_TEXT:,} characters: put it in a file, and name that")
    return text.replace("\r\n", "\n").strip()


def _until_options(rest: str, request: UntilRequest) -> str:
    while option := OPTION.match(rest):
        name = _known(option[1].lower(), ("max", "max-iterations", "check", "allow"), "--", UNTIL_USAGE)
        value, rest = _value(option, rest)
        if name.startswith("max"):
            request.max_turns = positive_count(value, f"--{name}")
        else:
            (request.checks if name == "check" else request.allow).append(value)
    return rest


def _split_task(text: str) -> tuple[str, str]:
    """Return the task, and the options that follow it."""
    if not text.startswith("`") and (quoted := _quoted(text)) and (not quoted[1] or OPTION.match(quoted[1])):
        return quoted
    late = LATE_OPTION.search(text)
    return (text[: late.start()].rstrip(), text[late.start() :].lstrip()) if late else (text, "")


def _known(name: str, known: Collection[str], dashes: str, usage: str) -> str:
    if name in known:
        return name
    near = nearest(name, [dashes + one.lower() for one in known])
    kind = "option" if dashes else "sprint variable"
    raise UsageError(f"there is no {kind} {dashes}{name}{near or '.'} Usage: {usage}")


def _value(option: re.Match[str], text: str) -> tuple[str, str]:
    text = text[option.end() :]
    text = text if option[2] else text.lstrip()
    value, rest = _word(text)
    if not value.strip() or text.startswith("--"):
        raise UsageError(f"--{option[1]} needs a value")
    return value, rest


def _word(text: str) -> tuple[str, str]:
    """Return the first word or quoted phrase, and what follows it."""
    if quoted := _quoted(text):
        return quoted
    if text[:1] in CLOSING:
        raise UsageError(f"the quote that opens {text[:40]!r} is never closed")
    word, *rest = re.split(r"\s+", text, maxsplit=1)
    return word, "".join(rest)


def _quoted(text: str) -> tuple[str, str] | None:
    """A quote closes only at the end of a word, so `'don't stop'` is one phrase."""
    closing = CLOSING.get(text[:1])
    end = closing and re.compile(rf"(?<!\\){closing}(\s+|$)").search(text, 1)
    if not end:
        return None
    inside = text[1 : end.start()].replace(f"\\{closing}", f"{closing}")
    return f"`{inside}`" if closing == "`" else inside, text[end.end() :]
