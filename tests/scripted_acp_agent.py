"""A scripted agent that speaks the Agent Client Protocol. Its argument is a JSON list of steps.

    ["say", TEXT]   ["call", KIND, COMMAND]   ["update", {...}]   ["wait"]

A call asks for permission, and runs its shell command if it gets it. What it receives goes to $ACP_LOG.
"""

import json
import os
import signal
import subprocess
import sys

OPTIONS = [
    {"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_always", "allow_once", "reject_once")
]
MODELS = {
    "type": "select",
    "id": "m",
    "name": "Model",
    "category": "model",
    "currentValue": os.environ.get("ACP_MODEL", "a"),
    "options": [],
}
RESULTS = {
    "initialize": {"protocolVersion": int(os.environ.get("ACP_VERSION", 1))},
    "session/new": {"sessionId": "s", "configOptions": [MODELS]},
    "session/set_config_option": {"configOptions": [MODELS]},
}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def receive():
    line = sys.stdin.readline() or sys.exit()
    with open(os.environ.get("ACP_LOG", os.devnull), "a") as log:
        log.write(line)
    return json.loads(line)


def update(**fields):
    send(method="session/update", params={"sessionId": "s", "update": fields})


def call(name, kind, command):
    update(
        sessionUpdate="tool_call", toolCallId=name, kind=kind, title="A tool", rawInput={"command": command}
    )
    asked = {"sessionId": "s", "toolCall": {"toolCallId": name}, "options": OPTIONS}
    send(id=name, method="session/request_permission", params=asked)
    if receive().get("result", {}).get("outcome", {}).get("optionId") == "allow_once":
        subprocess.run(command, shell=True, stdin=subprocess.DEVNULL, stdout=sys.stderr)
    update(sessionUpdate="tool_call_update", toolCallId=name, status="completed")


def play(steps):
    for number, step in enumerate(steps):
        match step:
            case ["say", text]:
                update(sessionUpdate="agent_message_chunk", content={"type": "text", "text": text})
            case ["call", kind, command]:
                call(f"call-{number}", kind, command)
            case ["update", fields]:
                update(**fields)
            case ["wait"]:
                receive()
                return {"result": {"stopReason": "cancelled", "usage": {"totalTokens": 9}}}
    return {"result": {"stopReason": "end_turn"}}


signal.signal(signal.SIGINT, signal.SIG_DFL)
print("a banner, which is no message")
while request := receive():
    if request.get("method") == "session/prompt":
        send(id=request["id"], **play(json.loads(sys.argv[1])))
    elif request.get("method") in RESULTS:
        send(id=request["id"], result=RESULTS[request["method"]])
