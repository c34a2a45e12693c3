"""A scripted model on loopback, so that the real agent clients run with no account and no network.

It speaks the APIs of Anthropic, OpenAI and Gemini. Each request of the agent's conversation takes the next
step of the script. When the steps are used up, the model says that it has nothing to add.
A review has a script of its own, and by default no objection.
"""

import itertools
import json
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

TOKENS_IN, TOKENS_OUT = 1000, 50  # of every reply
_serial = itertools.count(1)


@dataclass
class Say:
    """End the model's turn with this text."""

    text: str


@dataclass
class Call:
    """Call one of the client's tools by its own name."""

    tool: str
    arguments: dict


@dataclass
class Run:
    """Run a shell command, with whichever tool the client has for that."""

    command: str


@dataclass
class Read:
    """Read a file, with whichever tool the client has for that."""

    path: Path


@dataclass
class Write:
    """Write a file, with whichever tool the client has for that."""

    path: Path
    text: str


@dataclass
class Refuse:
    """Answer with an HTTP error; with `forever`, every later request too. `extra` joins the error object."""

    status: int
    message: str
    kind: str = "api_error"
    forever: bool = False
    headers: dict = field(default_factory=dict)
    extra: dict = field(default_factory=dict)


class Anthropic:
    history = "messages"

    def reply(self, step, request):
        number = next(_serial)
        if isinstance(step, Call):
            block = {"type": "tool_use", "id": f"toolu_{number}", "name": step.tool, "input": step.arguments}
            blank, change = (
                {"input": {}},
                {"type": "input_json_delta", "partial_json": json.dumps(step.arguments)},
            )
        else:
            block = {"type": "text", "text": step.text}
            blank, change = {"text": ""}, {"type": "text_delta", "text": step.text}
        end = {"stop_reason": "tool_use" if isinstance(step, Call) else "end_turn"}
        usage = {"input_tokens": TOKENS_IN, "output_tokens": TOKENS_OUT}
        message = {
            "id": f"msg_{number}",
            "type": "message",
            "role": "assistant",
            "model": request["model"],
            "usage": usage,
        }
        if not request.get("stream"):
            return message | end | {"content": [block]}
        return [
            {"type": "message_start", "message": message | {"content": []}},
            {"type": "content_block_start", "index": 0, "content_block": block | blank},
            {"type": "content_block_delta", "index": 0, "delta": change},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": end, "usage": usage},
            {"type": "message_stop"},
        ]

    def error(self, step):
        return {"type": "error", "error": {"type": step.kind, "message": step.message, **step.extra}}


class OpenAI:
    history = "input"

    def reply(self, step, request):
        name = f"scripted_{next(_serial)}"
        if isinstance(step, Call):
            item = {
                "type": "function_call",
                "call_id": name,
                "name": step.tool,
                "arguments": json.dumps(step.arguments),
            }
        else:
            item = {
                "type": "message",
                "role": "assistant",
                "content": [{"type": "output_text", "text": step.text}],
            }
        usage = {
            "input_tokens": TOKENS_IN,
            "output_tokens": TOKENS_OUT,
            "total_tokens": TOKENS_IN + TOKENS_OUT,
        }
        return [
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": name, "usage": usage}},
        ]

    def error(self, step):
        return {"error": {"type": step.kind, "code": step.kind, "message": step.message, **step.extra}}


class Gemini:
    history = "contents"

    def __init__(self, streamed):
        self.streamed = streamed

    def reply(self, step, request):
        if isinstance(step, Call):
            part = {"functionCall": {"name": step.tool, "args": step.arguments}}
        else:
            part = {"text": step.text}
        reply = {
            "candidates": [{"finishReason": "STOP", "content": {"role": "model", "parts": [part]}}],
            "usageMetadata": {
                "promptTokenCount": TOKENS_IN,
                "candidatesTokenCount": TOKENS_OUT,
                "totalTokenCount": TOKENS_IN + TOKENS_OUT,
            },
        }
        return [reply] if self.streamed else reply

    def error(self, step):
        return {"error": {"code": step.status, "status": step.kind, "message": step.message, **step.extra}}


ENDPOINTS = {
    "messages": Anthropic(),
    "responses": OpenAI(),
    "streamGenerateContent": Gemini(streamed=True),
    "generateContent": Gemini(streamed=False),
}


class ScriptedModel:
    """Serves inside a `with` block. `requests` has the conversation's requests, `told` their new text.

    `tools` turns a `Run`, a `Read` or a `Write` into a `Call` of the client's own tool. A step may be a
    function that returns one. `heard` has every request, also those of reviews and for titles.
    """

    def __init__(self, tools):
        self.tools, self.steps = tools, deque()
        self.requests, self.told, self.heard = [], [], []
        self.review_steps, self.reviews = deque(), []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()

    def script(self, *steps):
        self.steps.extend(steps)

    def next_step(self, api, request):
        # Codex's default model gets its tools as an entry of the conversation.
        if not request.get("tools") and not any("tools" in entry for entry in request[api.history]):
            return Say("ok")  # a title, a summary or a probe: no part of the conversation
        if any('{"objections"' in text for text in _texts(request[api.history])):
            self.reviews.append("\n".join(_texts(request)))
            return self._step(self.review_steps, '{"objections": []}')
        self.requests.append(request)
        fresh = itertools.takewhile(lambda entry: not _is_the_models(entry), reversed(request[api.history]))
        self.told.append("\n".join(_texts(list(fresh)[::-1])))
        return self._step(self.steps, "I have nothing to add.")

    def _step(self, steps, otherwise):
        if not steps:
            return Say(otherwise)
        step = steps[0] if getattr(steps[0], "forever", False) else steps.popleft()
        step = step() if callable(step) else step
        return self.tools[type(step)](step) if type(step) in self.tools else step


def _is_the_models(entry):
    return entry.get("role") in ("assistant", "model") or entry.get("type") == "function_call"


def _texts(value):
    if isinstance(value, str):
        return [value]
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [text for member in members for text in _texts(member)]


class _Handler(BaseHTTPRequestHandler):
    """Other methods get the base class's 501, so as a proxy it lets nothing leave the machine."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        api = ENDPOINTS.get(self.path.split("?")[0].replace(":", "/").rsplit("/")[-1])
        if api is None:
            return self._answer(404, {})
        request = json.loads(body)
        self.server.model.heard.append(f"{self.path}\n{self.headers}\n{json.dumps(request)}")
        step = self.server.model.next_step(api, request)
        if isinstance(step, Refuse):
            return self._answer(step.status, api.error(step), step.headers)
        return self._answer(200, api.reply(step, request))

    def _answer(self, status, content, headers=None):
        if isinstance(content, list):
            kind = "text/event-stream"
            text = "".join(
                (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
                for event in content
            )
        else:
            kind, text = "application/json", json.dumps(content)
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in {"Content-Type": kind, "Content-Length": len(text), **(headers or {})}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass
