"""What the clients send to a hook, and what they accept in reply."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pytest_until.install.clients import CLIENTS
from pytest_until.install.inspection import stop_timeout_s

# Claude Code shows the model only the first 2,000 of 10,000 or more. It counts UTF-16 units.
LONGEST_FEEDBACK = 9_800
USUAL_BLOCK_CAP = 8


@dataclass(frozen=True)
class Reply:
    """With text for the agent, the conversation goes on. Without, it returns to the user."""

    to_user: str = ""
    to_agent: str = ""


@dataclass(frozen=True)
class Stop:
    """The agent wants to end its turn."""

    last_words: str
    was_sent_back: bool  # since the user's last prompt
    background_tasks: int  # and wake-ups that it has scheduled
    block_cap: int | None  # how often in a row the client lets a hook send back an agent that only talks
    timeout_s: float
    cwd: str
    provider_args: tuple[str, ...] = ()  # what gives another run of the client this conversation's model

    @classmethod
    def read(cls, payload: Mapping[str, Any], client: str) -> "Stop":
        cap = os.environ.get("CLAUDE_CODE_STOP_HOOK_BLOCK_CAP", "").strip()
        return cls(
            payload.get("last_assistant_message") or "",
            bool(payload.get("stop_hook_active")),
            len(payload.get("background_tasks") or ()) + len(payload.get("session_crons") or ()),
            (int(cap) or None if cap.isdecimal() else USUAL_BLOCK_CAP) if client == "claude" else None,
            stop_timeout_s(CLIENTS[client]()),
            payload.get("cwd") or "",
            tuple(_provider_args(payload, client)),
        )


def _provider_args(payload: Mapping[str, Any], client: str) -> Iterator[str]:
    """Yield the arguments that choose the conversation's model and provider.

    The user may have chosen both as they started the client. Claude Code's hooks inherit its provider.
    """
    if model := payload.get("model"):
        yield f"--model={model}" if client == "claude" else f"--config=model={json.dumps(model)}"
    if client == "codex":
        with (
            suppress(OSError, LookupError, TypeError, ValueError),
            open(payload["transcript_path"], "rb") as log,
        ):
            name = json.loads(log.readline())["payload"]["model_provider"]
            yield f"--config=model_provider={json.dumps(name)}"


def encode_stop(reply: Reply, payload: Mapping[str, Any], client: str) -> str:
    """Context costs half the tokens of a block. Clients too old to know it send no `prompt_id`."""
    fields: dict[str, object] = {"systemMessage": _for_user(reply)} if reply.to_user else {}
    if reply.to_agent and client == "claude" and "prompt_id" in payload:
        fields |= _context("Stop", reply)
    elif reply.to_agent:
        fields |= {"decision": "block", "reason": fit(reply.to_agent)}
    return json.dumps(fields)


def encode_prompt(reply: Reply, client: str) -> str:
    """A blocked prompt shows its reason to the user, and costs no model request."""
    if not reply.to_agent:
        return json.dumps({"decision": "block", "reason": _for_user(reply)})
    return json.dumps(
        {
            "systemMessage": _for_user(reply),
            **_context("UserPromptExpansion" if client == "claude" else "UserPromptSubmit", reply),
        }
    )


def fit(text: str, limit: int = LONGEST_FEEDBACK) -> str:
    """Shorten masked text from the middle, to at most `limit` units."""
    units = text.encode("utf-16-le", errors="replace")
    if len(units) <= 2 * limit:
        return text
    gap = "\n[... shortened ...]\n"
    half = (limit - len(gap)) // 2 * 2
    head, tail = (part.decode("utf-16-le", errors="ignore") for part in (units[:half], units[-half:]))
    return re.sub(r"\S{1,80}\Z", "", head) + gap + re.sub(r"\A\S{1,80}", "", tail)


def _for_user(reply: Reply) -> str:
    return fit(f"until: {reply.to_user}")


def _context(event: str, reply: Reply) -> dict[str, object]:
    return {"hookSpecificOutput": {"hookEventName": event, "additionalContext": fit(reply.to_agent)}}
