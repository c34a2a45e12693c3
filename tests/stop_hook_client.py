"""Calls the installed hooks as Claude Code does, with no client and no model."""

import json
import shlex
import time
from dataclasses import dataclass

import promises

SKIP = "swap $TESTS 'def test_discount' $'import pytest\\n@pytest.mark.skip\\ndef test_discount'"


def wait_until(condition, otherwise=lambda: ""):
    patience = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < patience, otherwise()
        time.sleep(0.05)


@dataclass
class Heard:
    user: str
    agent: str  # empty when the conversation returns to the user


class Chat:
    def __init__(self, shop, session="A"):
        self.shop, self.session, self.sent_back = shop, session, False
        self.settings = shop.home / ".claude/settings.json"
        self.folder = shop.home / ".until/sessions" / session
        if not self.settings.exists():
            shop.sh("do-until setup")

    def command(self, event, **fields):
        [hook] = json.loads(self.settings.read_text())["hooks"][event][0]["hooks"]
        payload = {"session_id": self.session, "cwd": str(self.shop.root), "prompt_id": "1", **fields}
        (self.shop.scratch / "payload").write_text(json.dumps(payload))
        return f'{hook["command"]} < "$S/payload" 2> "$S/stderr"'

    def type(self, line, **fields):
        name, _, text = line.removeprefix("/").partition(" ")
        command = self.command("UserPromptExpansion", command_name=name, command_args=text, **fields)
        self.sent_back = False
        return self.hear(self.shop.sh(command))

    def stop(self, after="", **fields):
        """Let the agent run a shell snippet, and then end its turn."""
        command = self.command("Stop", stop_hook_active=self.sent_back, **fields)
        heard = self.hear(self.shop.sh(f'{{ :\n{after}\n}} > "$S/tools"\n{command}'))
        self.sent_back = bool(heard.agent)
        if heard.user.startswith("until: verified") and self.shop.checks_plain_pytest:
            result = json.loads((self.folder / "log.jsonl").read_text().splitlines()[-1])
            promises.require_plain_pytest_agrees(self.shop, "", result["tolerated"] + result["flaky"])
        return heard

    def hear(self, printed):
        reply = json.loads(printed or "{}")
        context = reply.get("hookSpecificOutput", {}).get("additionalContext", "")
        assert len(context.encode("utf-16-le")) // 2 < 10_000
        return Heard(reply.get("systemMessage") or reply.get("reason", ""), context)

    def start(self, check, options="", status=0):
        """Start a loop as an agent does."""
        return self.shop.sh(self.starting(check, options), status)

    def starting(self, check, options=""):
        files = f'echo "Mend the discount" > $S/action; printf %s {shlex.quote(check)} > $S/check'
        start = f"do-until start --action-file $S/action --check-file $S/check {options}"
        return f"{files}; CLAUDE_CODE_SESSION_ID={self.session} {start}"

    @property
    def state(self):
        return json.loads((self.folder / "state.json").read_text())
