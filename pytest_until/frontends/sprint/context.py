"""What the parts of a running sprint share."""

from dataclasses import dataclass, field

from pytest_until.frontends.run import Run
from pytest_until.frontends.sprint.pace import Pace
from pytest_until.frontends.sprint.records import Progress
from pytest_until.frontends.sprint.store import STOP, Store
from pytest_until.frontends.sprint.variables import Variables
from pytest_until.frontends.worker import Worker
from pytest_until.judge.verdict import Verdict
from pytest_until.model import AgentRequest

DEFAULT_CAP = 100


@dataclass
class Sprint:
    run: Run
    worker: Worker
    store: Store
    progress: Progress
    variables: Variables
    pace: Pace
    verdict: Verdict = field(default_factory=lambda: Verdict("", complete=False))  # of the last kept tree
    winding_down: bool = False  # after the first Ctrl-C
    overwritten: frozenset[str] = frozenset()  # ignored files that were edited before this iteration

    @property
    def cap(self) -> int:
        return self.run.settings.max or DEFAULT_CAP

    def request(self, text: str = "") -> AgentRequest:
        return self.worker.request(text, max_steps=self.variables.max_steps)

    def asked_to_stop(self) -> str:
        """Return the reason to end with, if the user has asked for that."""
        return "interrupted" if self.winding_down else "stop-file" if self.store.has(STOP) else ""

    def save(self) -> None:
        self.progress.cost_usd, self.progress.tokens = self.worker.cost_usd, self.worker.tokens
        self.store.save(self.progress)
