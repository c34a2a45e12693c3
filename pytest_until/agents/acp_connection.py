"""Our side of the Agent Client Protocol, spoken by its SDK. The SDK is slow to import."""

import asyncio
import json
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self, cast

import acp
from acp import schema

from pytest_until.agents.client import Event


class Connection:
    """Sends one prompt in a new session, from a thread, and answers the agent's requests for permission.

    The agent's process reads `stdin`, and whoever reads its output passes that to `deliver`.
    """

    def __init__(
        self,
        cwd: str,
        prompt: str,
        model: str | None,
        permits: Callable[[Event], bool],
        on_fault: Callable[[str], None],
    ) -> None:
        self._cwd, self._prompt, self._model = cwd, prompt, model
        self._permits, self._on_fault = permits, on_fault
        reader, writer = os.pipe()
        self.stdin, self._pipe = os.fdopen(reader, "rb"), os.fdopen(writer, "wb")
        self._loop = asyncio.new_event_loop()
        self._incoming: asyncio.Queue[Event | None] = asyncio.Queue()
        self._cancelled = asyncio.Event()
        self._thread = threading.Thread(target=lambda: self._loop.run_until_complete(self._talk()))

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stdin.close()  # frees a write that the agent never read
        self.deliver(None)
        self._thread.join()
        self._loop.close()
        with suppress(BrokenPipeError):
            self._pipe.close()

    def deliver(self, message: Event | None) -> None:
        self._loop.call_soon_threadsafe(self._incoming.put_nowait, message)

    def cancel(self) -> None:
        self._loop.call_soon_threadsafe(self._cancelled.set)

    async def _talk(self) -> None:
        agent = acp.connect_to_agent(cast(acp.Client, self), self)
        try:
            session = await self._open_session(agent)
            cancelling = asyncio.create_task(self._cancel_when_asked(agent, session))
            try:
                await agent.prompt(
                    session_id=session, prompt=[schema.TextContentBlock(type="text", text=self._prompt)]
                )
            finally:
                cancelling.cancel()
        except (acp.RequestError, ConnectionError):
            pass  # the reader of the output has seen the error, or the exit
        except (ValueError, TypeError, AttributeError) as error:
            self._on_fault(f"it does not follow the Agent Client Protocol: {error}")
        finally:
            await agent.close()

    async def _open_session(self, agent: acp.Agent) -> str:
        version = (await agent.initialize(protocol_version=acp.PROTOCOL_VERSION)).protocol_version
        if version != acp.PROTOCOL_VERSION:
            raise ValueError(f"it speaks version {version}, not {acp.PROTOCOL_VERSION}")
        session = await agent.new_session(cwd=self._cwd)
        for option in session.config_options or ():
            if self._model and option.category == "model":
                await agent.set_config_option(option.id, session.session_id, self._model)
        return session.session_id

    async def _cancel_when_asked(self, agent: acp.Agent, session: str) -> None:
        await self._cancelled.wait()
        with suppress(ConnectionError):
            await agent.cancel(session_id=session)

    # The SDK calls the rest: this object is both its client and its transport.

    async def request_permission(
        self,
        session_id: str,
        tool_call: schema.ToolCallUpdate,
        options: list[schema.PermissionOption],
        **_: Any,
    ) -> schema.RequestPermissionResponse:
        """Answer "always" only where there is no "once": the agent may store it in the user's settings."""
        call = tool_call.model_dump(by_alias=True, exclude_none=True)
        offered = {option.kind: option.option_id for option in options}
        if self._permits(call):
            choice = offered.get("allow_once", offered.get("allow_always"))
        else:
            choice = offered.get("reject_once")
        if choice is not None and not self._cancelled.is_set():
            chosen = schema.AllowedOutcome(outcome="selected", option_id=choice)
            return schema.RequestPermissionResponse(outcome=chosen)
        return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))

    async def send(self, message: Event) -> None:
        self._pipe.write(json.dumps(message).encode() + b"\n")
        self._pipe.flush()

    async def receive(self) -> Event | None:
        return await self._incoming.get()

    async def close(self) -> None:
        """The pipe is closed last, by `__exit__`."""
