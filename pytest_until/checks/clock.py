"""How long one step may take: collecting a file, one test, one check."""

from collections.abc import Iterable

from pytest_until.model import Result

UNKNOWN_S, LEAST_S, FACTOR = 300.0, 30, 10


class Clock:
    default = UNKNOWN_S

    def __init__(self, given: float | None) -> None:
        self.given = given  # the user's --timeout
        self.limits: dict[str, float] = {}

    def learn(self, results: Iterable[Result]) -> None:
        """Take note of how long these steps took at the start."""
        for result in results:
            if result.status == "passed":
                self.limits[result.id] = max(LEAST_S, round(FACTOR * result.seconds))

    def limit(self, name: str) -> float:
        return self.given or self.limits.get(name, self.default)
