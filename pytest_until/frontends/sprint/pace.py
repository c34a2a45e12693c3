"""When to stop the agent, so that its work can still be judged before the deadline."""

import math
import time
from dataclasses import dataclass, field
from statistics import median

SHORTEST_TURN_S, LONGEST_USELESS_TURN_S = 1, 60
CHECK_RUNS = 3  # the whole run, the replay, and a second try of what changed colour
SLACK_S = 4  # for ending the agent, and for the commit
UNKNOWN_MEASURE_S = 60
HEADROOM = 1.5


@dataclass
class Pace:
    deadline: float
    _settling_s: dict[str, float] = field(default_factory=dict)  # the slowest so far, by focus
    _agent_s: list[float] = field(default_factory=list)

    @property
    def ends_at(self) -> float | None:
        """A sprint that ends with its backlog has no deadline."""
        return None if math.isinf(self.deadline) else self.deadline

    def stop_agent_at(self, checks_s: float, focus: str = "", *, measured: bool = False) -> float:
        left = max(self.deadline - time.time(), 0)
        usual = CHECK_RUNS * checks_s + min(SLACK_S, 1 + left / 8)
        if focus in self._settling_s:
            return self.deadline - max(usual, HEADROOM * self._settling_s[focus])
        guess = min(UNKNOWN_MEASURE_S + checks_s, left / 4) if measured else 0
        return self.deadline - usual - guess

    def has_time(self, stop_agent_at: float) -> bool:
        """Tell whether a turn is worth paying for: an agent needs a fair share of its usual time."""
        needed = min(median(self._agent_s or [0]) / 4, LONGEST_USELESS_TURN_S)
        return stop_agent_at - time.time() > max(needed, SHORTEST_TURN_S)

    def learn(self, focus: str, agent_s: float, settling_s: float) -> None:
        self._agent_s = [*self._agent_s[-20:], agent_s]
        self._settling_s[focus] = max(settling_s, self._settling_s.get(focus, 0))
