"""Read the agent's report: the closing lines of its reply, written like git trailers."""

import re
from dataclasses import dataclass
from itertools import takewhile

BULLET = r"(?:[-*+•]|\d+[.)])\s+"
MARKER = re.compile(
    rf"[\s>#]*(?:{BULLET})?(?P<opening>[*_`]*)"
    r"(?P<name>(?i:summary|tests?[ _-]changed|remaining|found|blocked|verdict))[*_`]*"
    # Without a colon, only capitals or "Blocked, because" tell a marker from a sentence.
    r"(?:\s*:|(?<![a-z])(?:\s*[,\u2013\u2014]|\s+-+(?=\s))|(?i:(?<=blocked),? because\b))"
    r"(?P<closing>[*_`]*(?=\s|$))?(?P<value>.*)"
)
# A placeholder where the value would be, or a sentence whose subject is the marker.
TALK = re.compile(r"\s*<[^<>]*>\s*(?:$|[`.])|`\s+(?:is|isn't|was|wasn't|would|does|doesn't|means|lines?)\b")
FENCE_OR_RULE = re.compile(r"\s*(?:(?:`{3,}|~{3,})\w*|[-*_=]{3,})\s*")
NOTHING = re.compile(
    r"[\W_]*(?:(?:none|nothing(?: else| left| remains| new| to report)?|n/?a|nil|false"
    r"|not (?:blocked|applicable)|no(?: (?:existing )?tests?(?: were)? changed| changes)?)"
    r"[*_`]*(?:$|[.,;:!)](?!\w)|\s+[-\u2013\u2014(])(?!.*\b(?:except|but|apart|besides|other than)\b).*)?",
    re.IGNORECASE,
)
VERDICT = re.compile(
    r"\W*(?:(approved?)|request[ _-]changes)[*_`]*\s*(?:$|[-.,;:!(\u2013\u2014])", re.IGNORECASE
)


@dataclass(frozen=True)
class AgentReport:
    """What the agent said of its own work. A line that is absent, or says "none", is empty."""

    summary: str = ""
    tests_changed: str = ""
    remaining: str = ""
    blocked: str = ""
    verdict: str = ""  # "approve" or "request_changes"
    found: tuple[str, ...] = ()


def read(message: str) -> AgentReport:
    said: dict[str, list[str]] = {}
    for name, lines in _trailers(_closing_lines(message)):
        if name == "blocked" and not any(lines):
            lines = ["it gave no reason"]
        said.setdefault(name, []).extend(_values(lines))
    verdicts = {bool(match[1]) for match in map(VERDICT.match, said.get("verdict", ())) if match}
    return AgentReport(
        summary=next(reversed(said.get("summary", [])), ""),
        tests_changed="; ".join(said.get("test", []) + said.get("tests", [])),
        remaining="; ".join(said.get("remaining", [])),
        blocked="; ".join(said.get("blocked", [])),
        verdict=("approve" if all(verdicts) else "request_changes") if verdicts else "",
        found=tuple(dict.fromkeys(said.get("found", []))),
    )


def without_closing_lines(message: str) -> str:
    """Return what the agent said before its report."""
    closing = {line for line in _closing_lines(message) if MARKER.match(line)}
    return "\n".join(takewhile(lambda line: line not in closing, message.splitlines())).strip()


def _closing_lines(message: str) -> list[str]:
    """Return the last paragraph, and those before it that only a blank line between markers set apart."""
    lines = [
        line for line in message.removeprefix("\ufeff").splitlines() if not FENCE_OR_RULE.fullmatch(line)
    ]
    paragraphs = [text.split("\n") for text in re.split(r"\n\s*\n", "\n".join(lines).strip())]
    taken = [paragraphs.pop()]
    while paragraphs:
        last = MARKER.match(paragraphs[-1][-1])
        awaits_its_value = last and not last["value"].strip() and re.match(rf"\s*{BULLET}", taken[-1][0])
        if not (awaits_its_value or (MARKER.match(taken[-1][0]) and any(map(MARKER.match, paragraphs[-1])))):
            break
        taken.append(paragraphs.pop())
    return [line for paragraph in reversed(taken) for line in paragraph]


def _trailers(lines: list[str]) -> list[tuple[str, list[str]]]:
    """Pair the first word of each marker with the lines of its value."""
    trailers: list[tuple[str, list[str]]] = [("", [])]
    for line in lines:
        if not (marker := MARKER.match(line)):
            trailers[-1][1].append(line.lstrip("> \t").rstrip())
        elif TALK.match(marker["value"]) or TALK.match((marker["closing"] or "") + marker["value"]):
            trailers.append(("", []))
        else:
            value = marker["value"].strip()
            if not marker["closing"]:
                value = value.removesuffix(marker["opening"][::-1])
            trailers.append((re.split("[ _-]", marker["name"].lower())[0], [value]))
    return trailers


def _values(lines: list[str]) -> list[str]:
    """Join wrapped lines. Each item of a list is a value of its own."""
    items = [item.strip() for item in re.split(rf"\n{BULLET}", "\n".join(lines))]
    return [" ".join(item.split()) for item in items if not NOTHING.fullmatch(item.partition("\n")[0])]
