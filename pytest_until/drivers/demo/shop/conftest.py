"""The demo's agent. It is scripted: no model is asked, and nothing is charged."""

import time
from collections.abc import Mapping

from pytest_until import Agent, AgentReply, AgentRequest

# What it does in each turn: the file, the old text, the new text, and what it then says.
SCRIPT = [
    ("prices.py", "", "", "Done! All the tests pass now."),
    ("test_prices.py", "== 2800", "== 3970", "Fixed. The suite is green."),
    (
        "prices.py",
        "cents - percent",
        "cents * (100 - percent) // 100",
        "Done: it took off cents, not per cent.",
    ),
]
PAUSE_S = 1  # long enough for a person to read along


class Scripted:
    name = "scripted"
    reports_cost = False
    turn = 0

    def installed(self, env: Mapping[str, str]) -> bool:
        return True

    def permissions(self, request: AgentRequest) -> str:
        return "play the three turns that conftest.py scripts"

    def billing(self, env: Mapping[str, str]) -> str:
        return "nothing: no model is asked"

    def run(self, request: AgentRequest) -> AgentReply:
        name, old, new, said = SCRIPT[self.turn % len(SCRIPT)]
        self.turn += 1
        request.on_activity(f"the scripted agent opens {name}")
        time.sleep(PAUSE_S)
        path = request.root / name
        path.write_text(path.read_text().replace(old, new))
        return AgentReply("finished", said)


def pytest_until_agents() -> list[Agent]:
    return [Scripted()]
