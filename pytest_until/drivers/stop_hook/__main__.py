"""What the hook scripts run: `python -m pytest_until.drivers.stop_hook stop|prompt CLIENT`.

Whatever happens, it prints one JSON object and exits 0. A client ignores a reply that follows a stray line,
and takes exit status 2 for a block.
"""

import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pytest_until import process
from pytest_until.drivers.stop_hook import failures, protocol
from pytest_until.drivers.stop_hook.protocol import Reply, Stop
from pytest_until.drivers.stop_hook.session import SESSION_ID, Session
from pytest_until.model import UntilError


def main(event: str, client: str) -> None:
    with os.fdopen(os.dup(1), "w") as channel:
        os.dup2(2, 1)  # the project's hooks may print
        try:
            payload = json.loads(sys.stdin.buffer.read().decode(errors="replace"))
            if process.MARKER in os.environ:
                answer = "{}"
            else:
                answer = stop(payload, client) if event == "stop" else prompt(payload)
        except Exception as error:
            reply = Reply(f"nothing was verified: {failures.logged(error)}")
            answer = (
                protocol.encode_stop(reply, {}, client) if event == "stop" else protocol.encode_prompt(reply)
            )
        channel.write(answer)


def stop(payload: Mapping[str, Any], client: str) -> str:
    name = str(payload.get("session_id"))
    if not SESSION_ID.fullmatch(name) or not (session := Session(name)).marker.exists():
        return "{}"
    try:
        from pytest_until.drivers.stop_hook import stopping

        reply = stopping.on_stop(session, Stop.read(payload, client))
    except Exception as error:
        reply = failures.end_loop(session, error)
    return protocol.encode_stop(reply, payload, client)


def prompt(payload: Mapping[str, Any]) -> str:
    from pytest_until.drivers.stop_hook import slash_commands

    text, cwd = payload.get("command_args") or "", Path(payload["cwd"]).resolve()
    try:
        match payload["command_name"]:
            case "until":
                reply = slash_commands.until(Session(payload["session_id"]), text, cwd)
            case "sprint-until":
                reply = slash_commands.sprint_until(text, cwd)
            case _:
                return "{}"
    except UntilError as error:
        reply = Reply(f"nothing was started: {failures.masked(str(error), cwd)}")
    return protocol.encode_prompt(reply)


if __name__ == "__main__":
    main(*sys.argv[1:3])
