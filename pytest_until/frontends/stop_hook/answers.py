"""From a hook's input to its reply. No error gets past this."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pytest_until.frontends.stop_hook import failures, protocol
from pytest_until.frontends.stop_hook.protocol import Reply, Stop
from pytest_until.frontends.stop_hook.session import SESSION_ID, Session
from pytest_until.model import UntilError
from pytest_until.support.process_tree import MARKER

NOTHING = "{}"
MENTION = re.compile(r"\s*\$(until|sprint-until)(?:\s+(.*))?\Z", re.DOTALL)


def answer(event: str, client: str, given: bytes) -> str:
    if MARKER in os.environ:
        return NOTHING
    try:
        payload = json.loads(given.decode(errors="replace"))
        return _stop(payload, client) if event == "stop" else _prompt(payload, client)
    except Exception as error:
        reply = Reply(f"nothing was verified: {failures.logged(error)}")
        return (
            protocol.encode_stop(reply, {}, client)
            if event == "stop"
            else protocol.encode_prompt(reply, client)
        )


def _stop(payload: Mapping[str, Any], client: str) -> str:
    name = str(payload.get("session_id"))
    if not SESSION_ID.fullmatch(name) or not (session := Session(name)).marker.exists():
        return NOTHING
    try:
        from pytest_until.frontends.stop_hook import stopping

        reply = stopping.on_stop(session, Stop.read(payload, client))
    except Exception as error:
        reply = failures.end_loop(session, error)
    return protocol.encode_stop(reply, payload, client)


def _prompt(payload: Mapping[str, Any], client: str) -> str:
    """Claude Code hands over a slash command and its text.

    Codex hands over any prompt that holds `$until`.
    """
    from pytest_until.frontends.stop_hook import slash_commands

    typed = MENTION.match(payload.get("prompt") or "")
    command, text = typed.groups() if typed else (payload.get("command_name"), payload.get("command_args"))
    text, cwd = text or "", Path(payload["cwd"]).resolve()
    try:
        match command:
            case "until":
                reply = slash_commands.until(Session(payload["session_id"]), text, cwd, client)
            case "sprint-until":
                reply = slash_commands.sprint_until(text, cwd, client)
            case _:
                return NOTHING
    except UntilError as error:
        reply = Reply(f"nothing was started: {failures.masked(str(error), cwd)}")
    return protocol.encode_prompt(reply, client)
